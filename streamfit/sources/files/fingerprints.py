"""Knowing a file by its content, so that none of its rows is learned twice.

What has been read of a file is remembered as a fingerprint: checksums of its first 64, 256, 1024,
... bytes, and of all that was read. A file resumes after the longest fingerprint that it matches to
the end. So its name does not matter, it may have grown, and a file that only begins like another is
new. The early checksums let such a file be told apart without reading, or waiting for, all of it.
"""

from collections.abc import Iterator
from typing import Any

import crc32c

Fingerprint = list[list[int]]
"""Pairs of a length and the CRC-32C of the content up to it."""

MOST_FINGERPRINTS = 10_000


class Fingerprints:
    """The fingerprints of the files that a state has read, and of the one being read."""

    def __init__(self, position: dict[str, Any] | None) -> None:
        self._known: list[Fingerprint] = list((position or {}).get("files", []))
        self._marks: Fingerprint = []
        self._size = self._crc = 0

    def position(self) -> dict[str, Any]:
        fingerprint = [*self._marks, [self._size, self._crc]]
        is_new = self._size > 0 and fingerprint not in self._known
        return {"files": [*self._known, fingerprint] if is_new else self._known}

    def next_file(self) -> None:
        self._known = self.position()["files"][-MOST_FINGERPRINTS:]
        self._marks, self._size, self._crc = [], 0, 0

    def extend(self, content: bytes) -> None:
        """Note that more of the current file has been read."""
        rest = memoryview(content)
        while rest:
            mark = 64 * 4 ** len(self._marks)
            part, rest = rest[: mark - self._size], rest[mark - self._size :]
            self._size += len(part)
            self._crc = crc32c.crc32c(part, self._crc)
            if self._size == mark:
                self._marks = [*self._marks, [mark, self._crc]]

    def recognise(self, contents: Iterator[bytes]) -> Iterator[int]:
        """Compare a file with the fingerprints, giving the length known so far after each piece."""
        # The marks that each candidate has yet to pass, the nearest last.
        candidates = [fingerprint[::-1] for fingerprint in self._known]
        known = size = crc = 0
        while candidates and (content := next(contents, None)) is not None:
            view, start = memoryview(content), size
            crcs = {}
            end = start + len(content)
            for mark in [*sorted({m for c in candidates for m, _ in c if m < end}), end]:
                crc = crcs[mark] = crc32c.crc32c(view[size - start : mark - start], crc)
                size = mark
            for marks in candidates:
                length = marks[0][0]
                while marks and crcs.get(marks[-1][0]) == marks[-1][1]:
                    marks.pop()
                if not marks:
                    known = max(known, length)
            candidates = [marks for marks in candidates if marks and marks[-1][0] > end]
            yield known
