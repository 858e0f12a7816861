"""Files of JSON Lines in which each line begins with its `number`, and the numbers rise.

What is no regular file, or does not exist, counts as empty.
"""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

_NUMBER = re.compile(rb'\{"number": (\d{1,18}), ')
_ENOUGH = 32
"""The bytes of a line that hold its number."""


def size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def first_number(path: Path) -> int | None:
    return _number(_read(path, 0, _ENOUGH))


def last_number(path: Path) -> int:
    """0 if the last line has none."""
    with _lines_from_the_end(path) as lines:
        return next((number or 0 for _, number, is_torn in lines if not is_torn), 0)


def ends_within_a_line(path: Path) -> bool:
    return _read(path, size(path) - 1, 1) not in (b"", b"\n")


def count_lines(path: Path) -> int:
    step = 1 << 20
    return sum(_read(path, start, step).count(b"\n") for start in range(0, size(path), step))


def cut_after(path: Path, last: int) -> bool:
    """Cut off the lines beyond a number, and any that a crash tore. Say whether there were some."""
    length = None
    with _lines_from_the_end(path) as lines:
        for start, number, is_torn in lines:
            if not (is_torn if number is None else number > last):
                break
            length = start
    if length is not None:
        os.truncate(path, length)
    return length is not None


def _number(start: bytes) -> int | None:
    return int(match[1]) if (match := _NUMBER.match(start)) else None


def _is_torn(start: bytes) -> bool:
    """Whether a line ends before its number does. After a power cut, it may go on with zeros."""
    return b'{"number": '.startswith(start.partition(b"\0")[0].rstrip(b"0123456789,"))


def _read(path: Path, start: int, count: int) -> bytes:
    if not size(path):
        return b""
    with path.open("rb") as file:
        return os.pread(file.fileno(), count, start)


@contextlib.contextmanager
def _lines_from_the_end(path: Path) -> Iterator[Iterator[tuple[int, int | None, bool]]]:
    """Each line's start, its number, and whether it is torn."""

    def lines(data: mmap.mmap) -> Iterator[tuple[int, int | None, bool]]:
        end = len(data)
        while end:
            start = data.rfind(b"\n", 0, end - 1) + 1
            head = data[start : min(start + _ENOUGH, end)]
            number = _number(head)
            yield start, number, number is None and _is_torn(head)
            end = start

    if not size(path):
        yield iter(())
        return
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield lines(data)
