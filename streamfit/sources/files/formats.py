"""Opening a file with the reader of its format, which its content tells and not its name."""

import contextlib
import logging
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from streamfit.batches import Messages, Table
from streamfit.config.files import FileOptions
from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StreamfitError
from streamfit.sources.files import row_hashes, text
from streamfit.sources.files.inputs import Input

if TYPE_CHECKING:
    from streamfit.sources.files.recording import Recording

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


class OpenFile(NamedTuple):
    contents: Iterator[bytes]
    """By which it is recognised."""
    pieces: Callable[[int], Iterator[Piece]]
    """Gives its rows beyond a known length of content."""
    recording: "Recording | None" = None


@dataclass(frozen=True)
class Opener:
    options: FileOptions
    columns: Callable[[], ColumnSelection]
    schemas: dict[Any, Any]
    hashed: bool
    """Whether the pieces of a binary file come with their content."""

    def open(
        self, file: Input, resources: contextlib.ExitStack
    ) -> Generator[None, None, OpenFile | None]:
        """Pause while a pipe is silent. An empty file gives None."""
        for head in text.head_of(file.blocks(), is_file=file.is_file):
            if not head:
                yield None
        return self._open(file, head, resources) if head else None

    def _open(self, file: Input, head: bytes, resources: contextlib.ExitStack) -> OpenFile:
        for magic, cure in _UNREADABLE.items():
            if head.startswith(magic):
                raise StreamfitError(f"{file.name} is {cure}")
        read: Callable[[bool], Iterator[tuple[Messages | Table, bytes, float]]]
        recording = None
        if head.startswith(_PARQUET_MAGIC):
            from streamfit.sources.files.parquet import read_parquet

            opened = resources.enter_context(file.seekable(_PARQUET_MAGIC))
            read = partial(read_parquet, opened, file.name, self.columns())
        elif head.startswith(_RECORDING_MAGIC):
            from streamfit.sources.files.recording import Recording

            opened = resources.enter_context(file.seekable(_RECORDING_MAGIC))
            recording = Recording(opened, file.name, self.schemas)
            read = recording.read
        else:
            return self._open_text(file, head)

        def pieces(known: int) -> Iterator[Piece]:
            to_skip = known // row_hashes.HASH_BYTES
            for payload, content, file.share_read in read(self.hashed):
                yield payload[to_skip:] if to_skip < len(payload) else None, content
                to_skip = max(to_skip - len(payload), 0)

        return OpenFile((content for _, content, _ in read(True)), pieces, recording)

    def _open_text(self, file: Input, head: bytes) -> OpenFile:
        encoding = self.options.encoding or text.encoding_of(head, file.name)
        # One byte more, so that a short file's last line joins the others even without a line end.
        head_size = len(next(text.as_utf8(iter([head]), encoding))) + file.is_file

        def lines(last_time: bool) -> Iterator[bytes]:
            blocks = text.as_utf8(file.blocks(last_time=last_time), encoding)
            return text.whole_lines(blocks, file.name, head_size)

        if text.is_json(head):
            from streamfit.sources.files.json_lines import read_json_lines

            return OpenFile(lines(False), partial(read_json_lines, lines(True), file.name))
        from streamfit.sources.files.delimited import read_delimited

        read = partial(read_delimited, lines(True), file.name, self.options, self.columns())
        return OpenFile(lines(False), read)
