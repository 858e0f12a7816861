"""Whether the loop is alive, and what it is waiting for."""

import time
from dataclasses import dataclass, field

STALL_SECONDS = 120


@dataclass
class Health:
    restored: bool = False
    """Whether the process has had all its tasks, at some time since it started."""
    problem: str | None = None
    heartbeat: float = field(default_factory=time.monotonic)

    def beat(self, problem: str | None = None) -> None:
        """A sign of life. Whichever thread waits for a `problem` to pass gives one now and then."""
        self.heartbeat, self.problem = time.monotonic(), problem

    def stall(self) -> str | None:
        """Why the process should be restarted, if it should."""
        return None if time.monotonic() - self.heartbeat < STALL_SECONDS else "the loop has stalled"
