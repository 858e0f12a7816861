"""Files and pipes as a source of batches.

Files are read in turn, as parts of one stream. With late labels, those that hold only labels are
a second stream, which is merged with the first as a topic of labels would be.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from streamfit.batches import Batch, Messages, Payload, Table
from streamfit.config.files import FileOptions
from streamfit.decoding.decoder import Decoder
from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StoppedError, StreamfitError
from streamfit.sources.files import merging, roles, unread
from streamfit.sources.files.fingerprints import Fingerprints
from streamfit.sources.files.formats import Opener
from streamfit.sources.files.inputs import Input
from streamfit.sources.files.unread import Rows
from streamfit.sources.order import JoinOrder

log = logging.getLogger(__name__)


class FileSource:
    """Reads files, resuming each that `position` remembers, unless `again`.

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
        self._fingerprints = Fingerprints(position)
        self._again = again
        self._remember = remember
        self._sizes = [_size(path) for path in paths]
        self._bytes_read = [0.0] * len(paths)
        self.schemas = {} if schemas is None else schemas
        """The schemas that recordings keep, filled in before the messages that need them."""
        self._opener = Opener(options, columns, self.schemas, hashed=remember)
        self.partitions: int | None = None
        """How many partitions the topic of the last recording had."""

    def batches(self, stop: threading.Event) -> Iterator[Batch]:
        return self._batches(self._in_turn(stop), stop)

    def batches_for_join(
        self, stop: threading.Event, decoder: Decoder, order: JoinOrder
    ) -> Iterator[Batch]:
        """The batches of features and late labels, which may be in separate files."""
        if not order.has_labels:
            return self._batches(self._in_turn(stop, order), stop)
        return self._batches(self._for_join(stop, decoder, order), stop)

    def _batches(
        self, payloads: Generator[Payload | None], stop: threading.Event
    ) -> Iterator[Batch]:
        with contextlib.suppress(StoppedError), contextlib.closing(payloads):
            for payload in payloads:
                progress = sum(self._bytes_read) / sum(self._sizes) if all(self._sizes) else None
                yield Batch(payload, self._fingerprints.position(), progress=progress)
                if stop.is_set():
                    return

    def _in_turn(
        self, stop: threading.Event, order: JoinOrder | None = None, labels: Sequence[int] = ()
    ) -> Generator[Payload | None]:
        for index in range(len(self._paths)):
            for rows in self._read(index, stop, order, index in labels, is_merged=False):
                yield None if rows is None else rows.hand_out()

    def _for_join(
        self, stop: threading.Event, decoder: Decoder, order: JoinOrder
    ) -> Generator[Payload | None]:
        found, indices = None, range(len(self._paths))
        if len(self._paths) > 1 and all(
            path != "-" and Path(path).is_file() for path in self._paths
        ):
            survey = decoder.survey()
            found = yield from roles.find(indices, lambda i: self._peek(i, stop), survey, order)
            if found:
                decoder.adopt(survey.plan)
                decoder.advisor.labels_come_apart = True
        elif len(self._paths) > 1:  # A pipe may never end, so it cannot be looked through first.
            decoder.advisor.labels_come_apart = True
        if found and not found.orders:
            log.warning(
                "a file has no times, so features and labels are read one after the other, and the"
                " costs are not those of a live run: name the fields with --time and --label-time"
            )
        if not (found and found.orders):
            yield from self._in_turn(stop, order, found.labels if found else ())
            return

        def stream(of_labels: bool) -> Iterator[Rows | None]:
            for index, own_order in found.orders.items():
                if (index in found.labels) == of_labels:
                    yield from self._read(index, stop, own_order, of_labels, is_merged=True)

        yield from merging.merge(stream(of_labels=False), stream(of_labels=True))

    def _peek(self, index: int, stop: threading.Event) -> Generator[Messages | Table | None]:
        """All of a file's rows, whether or not they were read before."""
        with contextlib.ExitStack() as resources:
            file = resources.enter_context(contextlib.closing(Input(self._paths[index], stop)))
            if opened := (yield from replace(self._opener, hashed=False).open(file, resources)):
                yield from (payload or None for payload, _ in opened.pieces(0))

    def _read(
        self,
        index: int,
        stop: threading.Event,
        order: JoinOrder | None,
        are_labels: bool,
        is_merged: bool,
    ) -> Iterator[Rows | None]:
        """A file's new rows, which must be handed out before the next are asked for."""
        with contextlib.ExitStack() as resources:
            file = resources.enter_context(contextlib.closing(Input(self._paths[index], stop)))
            if not (opened := (yield from self._opener.open(file, resources))):
                log.warning("%s is empty", file.name)
                return
            bookmark = yield from self._fingerprints.open(opened.contents, self._again)
            if bookmark.start or bookmark.handed_out:
                log.info("%s was read before: only rows beyond that are learned", file.name)
            if recording := opened.recording:
                self.partitions = recording.partitions
            if (
                order
                and recording
                and (is_merged or recording.partitions > 1 or bookmark.handed_out)
            ):
                pieces = unread.of_recording(recording, file, bookmark, self._remember, order)
            else:
                pieces = unread.in_file_order(opened, bookmark, self._remember)
                pieces = unread.ranked(pieces, order) if order and is_merged else pieces
            for rows in pieces:
                self._bytes_read[index] = file.share_read * self._sizes[index]
                if rows and are_labels:
                    rows = replace(rows, payload=replace(rows.payload, are_labels=True))
                yield rows
            self._fingerprints.close(bookmark)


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
