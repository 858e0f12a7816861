"""Reading and decoding on a thread of their own.

The next batches are made ready while the loop works on the current one. The kernels release the
GIL, so the two overlap.
"""

import contextlib
import queue
import threading
from collections.abc import Iterator, Mapping

from streamfit.batches import Batch, Decoded
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StoppedError
from streamfit.sources.source import TaskId

_READ_AHEAD = 2

Step = tuple[Batch, Decoded | None]


class ReadAhead:
    """`stop` is what ends `batches`, and any wait of the decoders."""

    def __init__(
        self, batches: Iterator[Batch], decoders: Mapping[TaskId, Decoder], stop: threading.Event
    ) -> None:
        self._stop, self.has_ended = stop, False
        self._steps: queue.Queue[Step | BaseException | None] = queue.Queue(_READ_AHEAD)
        arguments = batches, decoders
        threading.Thread(target=self._read, args=arguments, name="reader", daemon=True).start()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.get, None)

    def get(self, timeout: float | None = None) -> Step | None:
        """The next step, or None at the end or the timeout. Raises what reading has raised."""
        try:
            step = self._steps.get(timeout=timeout)
        except queue.Empty:
            return None
        self.has_ended |= not isinstance(step, tuple)
        if isinstance(step, BaseException):
            raise step
        return step

    def close(self) -> None:
        """Stop, and drop what was read ahead."""
        self._stop.set()
        while not self.has_ended:
            with contextlib.suppress(Exception):
                self.get()

    def _read(self, batches: Iterator[Batch], decoders: Mapping[TaskId, Decoder]) -> None:
        ending = None
        try:
            for batch in batches:
                payload = batch.payload
                decoded = None if payload is None else decoders[batch.task].decode(payload)
                self._steps.put((batch, decoded))
        except StoppedError:
            pass
        except BaseException as error:
            ending = error
        self._steps.put(ending)
