"""Knowing a file by its content, so that none of its rows is learned twice.

What has been read of a file is remembered as a fingerprint: checksums of its first 64, 256, 1024,
... bytes, and of all that was read. A file resumes after the longest fingerprint that it matches to
the end. So its name does not matter, it may have grown, and a file that only begins like another is
new. The early checksums let such a file be told apart without reading, or waiting for, all of it.

A merge hands out rows later than it reads them, and a recording's in another order. A file that
it is part way through has a *bookmark*: the fingerprint of what was read, and counts of the rows
that were handed out.
"""

from collections import Counter
from collections.abc import Generator, Iterator
from typing import Any

import crc32c

Fingerprint = list[list[int]]
"""Pairs of a length and the CRC-32C of the content up to it."""

MOST_FINGERPRINTS = 10_000


class Bookmark:
    """How far one file has been read. Rows are counted by partition, beyond the length `start`."""

    def __init__(self, start: int = 0, saved: dict[str, Any] | None = None) -> None:
        self.start: int = saved["start"] if saved else start
        self.read: Counter[int] = Counter()
        self.handed_out = Counter({int(p): n for p, n in saved["rows"].items()} if saved else {})
        self._saved = saved
        self._marks: Fingerprint = []
        self._size = self._crc = 0

    @property
    def fingerprint(self) -> Fingerprint:
        return [*self._marks, [self._size, self._crc]]

    @property
    def is_settled(self) -> bool:
        """Whether the fingerprint says it all."""
        return self._size > 0 and self.read == self.handed_out and not self._is_catching_up

    @property
    def _is_catching_up(self) -> bool:
        return self._saved is not None and self._size < self._saved["fingerprint"][-1][0]

    def as_dict(self) -> dict[str, Any] | None:
        if self._is_catching_up:
            return self._saved
        if self.is_settled or not self.handed_out.total():
            return None
        rows = {str(partition): count for partition, count in self.handed_out.items()}
        return {"fingerprint": self.fingerprint, "start": self.start, "rows": rows}

    def extend(self, content: bytes) -> None:
        """Note that more of the file has been read."""
        rest = memoryview(content)
        while rest:
            mark = 64 * 4 ** len(self._marks)
            part, rest = rest[: mark - self._size], rest[mark - self._size :]
            self._size += len(part)
            self._crc = crc32c.crc32c(part, self._crc)
            if self._size == mark:
                self._marks = [*self._marks, [mark, self._crc]]


class Fingerprints:
    """Those of the files that a state has read, and the bookmarks of the ones being read."""

    def __init__(self, position: dict[str, Any] | None) -> None:
        self._known: list[Fingerprint] = list((position or {}).get("files", []))
        self._unfinished: list[dict[str, Any]] = list((position or {}).get("bookmarks", []))
        self._open: list[Bookmark] = []

    def position(self) -> dict[str, Any]:
        settled = (bookmark.fingerprint for bookmark in self._open if bookmark.is_settled)
        new = [fingerprint for fingerprint in settled if fingerprint not in self._known]
        unsettled = filter(None, (bookmark.as_dict() for bookmark in self._open))
        return {"files": [*self._known, *new], "bookmarks": [*self._unfinished, *unsettled]}

    def open(self, contents: Iterator[bytes], again: bool) -> Generator[None, None, Bookmark]:
        """Find where a file goes on, pausing after each piece of it that this reads."""
        saved = {tuple(each["fingerprint"][-1]): each for each in self._unfinished}
        candidates = [*self._known, *(each["fingerprint"] for each in self._unfinished)]
        longest: tuple[int, ...] = (0, 0)
        for longest in _recognise([] if again else candidates, contents):  # noqa: B007
            yield None
        bookmark = Bookmark(longest[0])
        if unfinished := saved.get(longest):
            self._unfinished.remove(unfinished)
            if all(tuple(fingerprint[-1]) != longest for fingerprint in self._known):
                bookmark = Bookmark(saved=unfinished)
        self._open.append(bookmark)
        return bookmark

    def close(self, bookmark: Bookmark) -> None:
        """All the file's rows have been handed out."""
        self._open.remove(bookmark)
        if bookmark.is_settled and bookmark.fingerprint not in self._known:
            self._known = [*self._known, bookmark.fingerprint][-MOST_FINGERPRINTS:]


def _recognise(
    fingerprints: list[Fingerprint], contents: Iterator[bytes]
) -> Iterator[tuple[int, ...]]:
    """After each piece of a file, give the last mark of the longest fingerprint that it matches."""
    # The marks that each candidate has yet to pass, the nearest last.
    candidates = [fingerprint[::-1] for fingerprint in fingerprints]
    known: tuple[int, ...] = (0, 0)
    size = crc = 0
    while candidates and (content := next(contents, None)) is not None:
        view, start = memoryview(content), size
        crcs = {}
        end = start + len(content)
        for mark in [*sorted({m for c in candidates for m, _ in c if m < end}), end]:
            crc = crcs[mark] = crc32c.crc32c(view[size - start : mark - start], crc)
            size = mark
        for marks in candidates:
            last = tuple(marks[0])
            while marks and crcs.get(marks[-1][0]) == marks[-1][1]:
                marks.pop()
            if not marks:
                known = max(known, last)
        candidates = [marks for marks in candidates if marks and marks[-1][0] > end]
        yield known
