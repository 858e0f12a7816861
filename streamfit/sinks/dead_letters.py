"""The dead-letter file: the newest rejected events, as JSON Lines.

Users rename, delete and empty this file, and it is rotated, so its length cannot tell which letters
came after a checkpoint. Letters are numbered instead, and the checkpoint has the last number. Those
beyond it were written before a crash, for events that will be read again, and are cut off.
"""

import contextlib
import errno
import glob
import io
import logging
import math
import os
import stat
import threading
from collections.abc import Sequence
from pathlib import Path

from streamfit.batches import Reject
from streamfit.sinks.numbered_lines import (
    count_lines,
    cut_after,
    ends_within_a_line,
    first_number,
    last_number,
    size,
)
from streamfit.sinks.rejects import dead_letter_line
from streamfit.sinks.sink import Changes, Sink
from streamfit.state.folder import sync
from streamfit.state.state import Metadata
from streamfit.throttle import Throttle

log = logging.getLogger(__name__)


class DeadLetterFile(Sink):
    """A file that reaches half the cap becomes `<its name>.old`, in place of the one before.

    No failure to write stops the service: those letters are dropped, and counted.
    """

    def __init__(self, path: Path, name: str, metadata: Metadata, cap: float) -> None:
        # A link is followed, since renaming it would leave its file behind.
        self._path = path.resolve() if path.is_file() or not path.exists() else path
        self._older = self._path.with_name(f"{self._path.name}.old")
        self._name, self._room = name, cap / 2
        self._file: io.FileIO | None = None
        self._closing = threading.Lock()
        """Keeps the file open while another thread syncs it."""
        self._log = Throttle(log)
        self._dropped = 0
        self._number = self._recover(metadata)
        """That of the last letter that was written."""
        try:
            self._open()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise

    def _recover(self, metadata: Metadata) -> int:
        """Undo what came after the checkpoint, and give the number of the last letter."""
        path, older = self._path, self._older
        if (mark := metadata.output_marks.get(self._name)) is None:
            # Format version 1 has only a length, and its letters have no numbers.
            if path.is_file() and metadata.output_sizes.get(self._name, math.inf) < size(path):
                os.truncate(path, metadata.output_sizes[self._name])
            return max(last_number(path), last_number(older)) or count_lines(path)
        number = mark.get("number", 0)
        if (first := first_number(older)) is not None:  # A rotation since may have deleted some.
            metadata.dead_letters_dropped += max(0, min(first, number + 1) - mark.get("oldest", 0))
        for renamed in path.parent.glob(f"{glob.escape(path.stem)}*"):
            with contextlib.suppress(OSError):
                if renamed not in (path, older) and _inode(renamed.stat()) == mark.get("inode"):
                    cut_after(renamed, number)
        cut_after(path, number)
        if cut_after(older, number) and not size(path):
            with contextlib.suppress(OSError):
                older.replace(path)
        return number

    def cut(self, metadata: Metadata) -> None:
        self._close()
        self._number = self._recover(metadata)

    def rejected(self, rejects: Sequence[Reject]) -> int:
        dropped, unwritten = self._dropped, len(rejects)
        try:
            file = self._open()
            room, lines = self._room - _length(file), list[bytes]()
            for reject in rejects:
                line = dead_letter_line(reject, self._number + len(lines) + 1)
                if len(line) > self._room:
                    unwritten -= 1
                    self._drop(1, "one is too large for the cap, so raise --dead-letter-mb")
                    continue
                if len(line) > room and _is_regular(file):
                    unwritten -= len(lines)
                    self._append(file, lines)
                    file, room, lines = self._rotate(), self._room, []
                    line = dead_letter_line(reject, self._number + 1)
                lines.append(line)
                room -= len(line)
            self._append(file, lines)
        except OSError as error:
            self._drop_for(error, unwritten)
        return self._dropped - dropped

    def _append(self, file: io.FileIO, lines: list[bytes]) -> None:
        """Write as many whole letters as there is room for."""
        data, written = b"".join(lines), 0
        try:
            while written < len(data):
                written += file.write(memoryview(data)[written:])
            self._number += len(lines)
        except OSError as error:
            if torn := written - (data.rfind(b"\n", 0, written) + 1):
                with contextlib.suppress(OSError):
                    file.truncate(_length(file) - torn)
            self._number += (whole := data.count(b"\n", 0, written))
            self._drop_for(error, len(lines) - whole)

    def _open(self) -> io.FileIO:
        """The file that has the name now, which is a new one if ours was renamed or deleted."""
        if self._file is not None:
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(self._path.stat(), os.fstat(self._file.fileno())):
                    return self._file
            self._close()
        self._file = file = self._path.open("ab", buffering=0)
        if _is_regular(file):
            with contextlib.suppress(OSError):
                sync(self._path.parent)
                if ends_within_a_line(self._path):
                    file.write(b"\n")
        return file

    def _rotate(self) -> io.FileIO:
        self._close()
        deleted = count_lines(self._older)
        try:
            self._path.replace(self._older)
        except OSError:  # Such as a file that is mounted by itself into a container.
            deleted = count_lines(self._path)
            os.truncate(self._path, 0)
        self._drop(deleted, "the oldest make room, since --dead-letter-mb is reached")
        return self._open()

    def _drop_for(self, error: OSError, count: int) -> None:
        self._drop(count, f"it cannot be written ({error.strerror})")

    def _drop(self, count: int, why: str) -> None:
        self._dropped += count
        if count and self._room:
            self._log.warn(f"dropping dead letters from {self._path}", why)

    def flush(self, metadata: Metadata, changes: Changes) -> None:
        mark = {"number": self._number, "oldest": self._number + 1}
        with contextlib.suppress(OSError):
            mark["inode"] = _inode(os.fstat(self._open().fileno()))
            numbers = (first_number(path) or 1 for path in (self._older, self._path) if size(path))
            mark["oldest"] = next(numbers, mark["oldest"])
        metadata.output_marks[self._name] = mark
        metadata.output_sizes.pop(self._name, None)

    def sync(self) -> None:
        with self._closing:
            try:
                if self._file is not None and _is_regular(self._file):
                    os.fsync(self._file.fileno())
            except OSError as error:
                self._log.warn(f"the last letters in {self._path} may be lost", str(error.strerror))

    def _close(self) -> None:
        self.sync()
        with self._closing, contextlib.suppress(OSError):
            file, self._file = self._file, None
            if file is not None:
                file.close()

    def close(self) -> None:
        self._close()
        if self._dropped:
            log.warning("%s dead letters were dropped from %s", f"{self._dropped:,}", self._path)


def _is_regular(file: io.FileIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _length(file: io.FileIO) -> int:
    return os.fstat(file.fileno()).st_size


def _inode(status: os.stat_result) -> int:
    return status.st_ino % 2**63
