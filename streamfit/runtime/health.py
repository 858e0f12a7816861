"""Whether the loop is alive, and what it is waiting for."""

import math
import time
from dataclasses import dataclass, field
from typing import Literal

STALL_SECONDS = 120
UNREADY_SECONDS = 5
_PAGE_SECONDS = 5
"""A dashboard asks every two seconds, so one that has not for this long is closed."""


class StoppedWhileCompilingError(Exception):
    """Nothing has been read. A thread is still in the compiler, and must not be waited for."""


@dataclass
class Health:
    restored: bool = False
    """Whether the process has had all its tasks, at some time since it started."""
    is_compiling: bool = False
    is_looping: bool = False
    problem: str | None = None
    heartbeat: float = field(default_factory=time.monotonic)
    ending: Literal["finished", "stopped"] | None = None
    """Once the loop has ended: whether its input did, or a signal came first."""
    _pages: dict[str, float] = field(default_factory=dict)
    """When each open dashboard that has not heard of the ending last asked."""

    def note_page(self, page: str) -> None:
        """A dashboard is being answered. It names itself at random."""
        now = time.monotonic()
        others = {name: at for name, at in self._pages.items() if now - at < _PAGE_SECONDS}
        self._pages = others | {page: now} if page in others or not self.ending else others

    def forget_page(self, page: str) -> None:
        """It has been sent the ending."""
        self._pages = {name: at for name, at in self._pages.items() if name != page}

    def end(self, stopped: bool) -> None:
        """Let open dashboards ask once more, or they would take the end for a failure."""
        self.ending = "stopped" if stopped else "finished"
        while time.monotonic() < max(self._pages.values(), default=-math.inf) + _PAGE_SECONDS:
            time.sleep(0.02)

    def beat(self, problem: str | None = None) -> None:
        """A sign of life. Whichever thread waits for a `problem` to pass gives one now and then."""
        self.heartbeat, self.problem = time.monotonic(), problem

    def silence(self) -> str | None:
        """What to say of a loop that is stuck in something that reports no problem."""
        seconds = time.monotonic() - self.heartbeat
        is_stuck = self.is_looping and seconds >= UNREADY_SECONDS
        return f"the loop has not moved for {seconds:.0f} s" if is_stuck else None

    def stall(self) -> str | None:
        """Why the process should be restarted, if it should."""
        return None if time.monotonic() - self.heartbeat < STALL_SECONDS else "the loop has stalled"
