"""The lock between the loop, which takes it all the time, and requests, which must get a turn."""

import threading


class FairLock:
    """A lock that its holder cannot take again ahead of a thread that is already waiting."""

    def __init__(self) -> None:
        self._next, self._held = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()
