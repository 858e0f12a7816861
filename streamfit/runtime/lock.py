"""The lock between the loop, which takes it all the time, and requests, which must get a turn."""

import contextlib
import threading
from collections.abc import Iterator


class FairLock:
    """A lock that its holder cannot take again ahead of a thread that is already waiting."""

    def __init__(self) -> None:
        self._next, self._held = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Hold it, or raise `TimeoutError` if its turn or its holder takes longer than this."""
        if not self._next.acquire(timeout=seconds):
            raise TimeoutError
        try:
            if not self._held.acquire(timeout=seconds):
                raise TimeoutError
        finally:
            self._next.release()
        try:
            yield
        finally:
            self._held.release()
