"""Files and pipes as a source of batches. A file's content tells its format, not its name."""

import contextlib
import dataclasses
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from streamfit.batches import Batch, Messages, Table
from streamfit.config.files import FileOptions
from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StoppedError, StreamfitError
from streamfit.sources.files import row_hashes, text
from streamfit.sources.files.fingerprints import Fingerprints
from streamfit.sources.files.inputs import Input

log = logging.getLogger(__name__)

_PARQUET_MAGIC = b"PAR1\x15"
_RECORDING_MAGIC = b"\xff\xff\xff\xff"
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive or an Excel workbook: unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"BZh91AY": "compressed with bzip2: pipe it through bzcat",
    b"\xfd7zXZ": "compressed with xz: pipe it through xzcat",
    b"\x1f\x8b": "compressed twice: pipe it through zcat",
    b"ARROW1": "an Arrow file: save it as Parquet",
}

Piece = tuple[Messages | Table | None, bytes]
"""Some rows, and the content that is used up with them."""
_Passes = tuple[Iterator[bytes], Callable[[int], Iterator[Piece]]]
"""A file's content, by which it is recognised, and its rows beyond a known length of content."""


class FileSource:
    """Reads files in turn, resuming each that `position` remembers, unless `again`.

    `columns` is asked before each file, and its answer holds for the whole of that file. Where no
    position will be saved, `remember=False` spares the work of knowing files by their content.
    """

    def __init__(
        self,
        paths: Sequence[str],
        options: FileOptions,
        position: dict[str, Any] | None = None,
        again: bool = False,
        columns: Callable[[], ColumnSelection] = ColumnSelection,
        remember: bool = True,
        schemas: dict[Any, Any] | None = None,
    ) -> None:
        self._paths = paths
        self._options = options
        self._fingerprints = Fingerprints(position)
        self._again = again
        self._remember = remember
        self._columns = columns
        self._sizes = [_size(path) for path in paths]
        self.schemas = {} if schemas is None else schemas
        """The schemas that recordings keep, filled in before the messages that need them."""
        self.partitions: int | None = None
        """How many partitions the topic of the last recording had."""

    def batches(self, stop: threading.Event) -> Iterator[Batch]:
        with contextlib.suppress(StoppedError):
            for index, path in enumerate(self._paths):
                with contextlib.closing(Input(path, stop)) as file:
                    for payload in self._payloads(file):
                        progress = self._progress(index, file.share_read)
                        yield Batch(payload, self._fingerprints.position(), progress=progress)
                        if stop.is_set():
                            return
                self._fingerprints.next_file()

    def _progress(self, index: int, share: float) -> float | None:
        if not all(self._sizes):
            return None
        return (sum(self._sizes[:index]) + share * self._sizes[index]) / sum(self._sizes)

    def _payloads(self, file: Input) -> Iterator[Messages | Table | None]:
        for head in text.head_of(file.blocks(), is_file=file.is_file):
            if not head:
                yield None
        if not head:
            log.warning("%s is empty", file.name)
            return
        with contextlib.ExitStack() as resources:
            contents, pieces = self._open(file, head, resources)
            known = 0
            if not self._again:
                for known in self._fingerprints.recognise(contents):  # noqa: B007
                    yield None
            if known:
                log.info("%s was read before: only rows beyond that are learned", file.name)
            for payload, content in pieces(known):
                if self._remember:
                    self._fingerprints.extend(content)
                yield payload

    def _open(self, file: Input, head: bytes, resources: contextlib.ExitStack) -> _Passes:
        for magic, cure in _UNREADABLE.items():
            if head.startswith(magic):
                raise StreamfitError(f"{file.name} is {cure}")
        read: Callable[[bool], Iterator[tuple[Messages | Table, bytes, float]]]
        if head.startswith(_PARQUET_MAGIC):
            from streamfit.sources.files.parquet import read_parquet

            opened = resources.enter_context(file.seekable(_PARQUET_MAGIC))
            read = partial(read_parquet, opened, file.name, self._columns())
        elif head.startswith(_RECORDING_MAGIC):
            from streamfit.sources.files.recording import Recording

            opened = resources.enter_context(file.seekable(_RECORDING_MAGIC))
            recording = Recording(opened, file.name, self.schemas)
            read, self.partitions = recording.read, recording.partitions
        else:
            return self._open_text(file, head)

        def pieces(known: int) -> Iterator[Piece]:
            to_skip = known // row_hashes.HASH_BYTES
            for payload, content, file.share_read in read(self._remember):
                yield _from_row(payload, to_skip), content
                to_skip = max(to_skip - len(payload), 0)

        return (content for _, content, _ in read(True)), pieces

    def _open_text(self, file: Input, head: bytes) -> _Passes:
        encoding = self._options.encoding or text.encoding_of(head, file.name)
        # One byte more, so that a short file's last line joins the others even without a line end.
        head_size = len(next(text.as_utf8(iter([head]), encoding))) + file.is_file

        def lines(last_time: bool) -> Iterator[bytes]:
            blocks = text.as_utf8(file.blocks(last_time=last_time), encoding)
            return text.whole_lines(blocks, file.name, head_size)

        if text.is_json(head):
            from streamfit.sources.files.json_lines import read_json_lines

            return lines(False), partial(read_json_lines, lines(True), file.name)
        from streamfit.sources.files.delimited import read_delimited

        read = partial(read_delimited, lines(True), file.name, self._options, self._columns())
        return lines(False), read


def _from_row(payload: Messages | Table, row: int) -> Messages | Table | None:
    if row >= len(payload):
        return None
    if isinstance(payload, Table):
        return Table(payload.frame[row:], payload.source, payload.lines[row:])
    columns = ("values", "keys", "headers", "timestamps", "partitions", "offsets", "sources")
    return dataclasses.replace(payload, **{c: getattr(payload, c)[row:] for c in columns})


def _size(path: str) -> int:
    """A file's size, or 0 for a pipe. A wrong path is refused before any file is learned."""
    if path == "-":
        return 0
    try:
        if Path(path).is_dir():
            raise StreamfitError(f"{path} is a folder: name the files in it, as in {path}/*.csv")
        return Path(path).stat().st_size
    except OSError as error:
        raise StreamfitError(f"cannot read {path}: {error.strerror}") from None
