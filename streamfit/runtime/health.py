"""Whether the loop is alive, and what it is waiting for."""

import time
from dataclasses import dataclass, field

STALL_SECONDS = 120
UNREADY_SECONDS = 5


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
