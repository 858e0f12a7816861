"""Reading and decoding on a thread of their own.

The next batches are made ready while the caller works on the current one. The kernels release the
GIL, so the two overlap.
"""

import queue
import threading
from collections.abc import Generator, Iterator
from typing import Protocol

from streamfit.batches import Batch, Decoded
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StoppedError

_READ_AHEAD = 2

Step = tuple[Batch, Decoded | None]


class Source(Protocol):
    def batches(self, stop: threading.Event) -> Iterator[Batch]: ...


def read_ahead(
    source: Source, decoder: Decoder, stop: threading.Event
) -> Generator[Step, None, None]:
    """Each batch with its events. Closing this before the source has ended sets `stop`."""
    steps: queue.Queue[Step | BaseException | None] = queue.Queue(_READ_AHEAD)

    def read() -> None:
        ending = None
        try:
            for batch in source.batches(stop):
                steps.put((batch, None if batch.payload is None else decoder.decode(batch.payload)))
        except StoppedError:
            pass
        except BaseException as error:
            ending = error
        steps.put(ending)

    threading.Thread(target=read, name="reader", daemon=True).start()
    try:
        while isinstance(step := steps.get(), tuple):
            yield step
    except GeneratorExit:
        stop.set()
        while isinstance(steps.get(), tuple):
            pass
        raise
    if step is not None:
        raise step
