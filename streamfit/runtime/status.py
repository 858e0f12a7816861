"""What the loop shows to the web server.

The loop is the only writer. It holds `lock` while it changes anything here or in a state, a few
milliseconds at a time, and readers hold it while they read.
"""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from streamfit.events import Events, Predictions
from streamfit.model.models import Models
from streamfit.state.state import State, summarise

if TYPE_CHECKING:
    from streamfit.decoding.decoder import Decoder
    from streamfit.runtime.history import History

ALARM_HOLD_SECONDS = 120
"""A backlog can pass an alarm in milliseconds, so it stays active this long for scrapes."""
STALL_SECONDS = 120
REJECTS_UNTIL_UNREADY = 1000


class FairLock:
    """A lock that its holder cannot take again ahead of a thread that is already waiting."""

    def __init__(self) -> None:
        self._next, self._held = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next:
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()


@dataclass
class Status:
    title: str
    """What is being read: a topic, or files."""
    lock: FairLock = field(default_factory=FairLock)
    states: list[State] = field(default_factory=list)
    """One state, or one for each partition that this worker of a group owns."""
    restored: bool = False
    shares_keys: bool = False
    """Whether other workers own some partitions, so that an unknown key may be theirs."""
    decoder: "Decoder | None" = None
    history: "History | None" = None

    # Counts are for this process, since restored ones would distort Prometheus's rate().
    outcomes: Counter[str] = field(default_factory=Counter)
    """learned, rejected, tombstone, delete; predicted, repeat, orphan, expired."""
    rejects: Counter[str] = field(default_factory=Counter)
    alarms: Counter[str] = field(default_factory=Counter)
    level_overflows: int = 0
    dead_letters_dropped: int = 0
    checkpoints: int = 0
    checkpoint_failures: int = 0

    last_checkpoint: float | None = None
    """Unix time at which the saved state was last known to be current; None if never saved."""
    checkpoint_seconds: float | None = None
    challenger: str | None = None
    challenger_cost: float | None = None
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    problem: str | None = None
    rejects_in_a_row: int = 0
    first_reject: str = ""
    heartbeat: float = field(default_factory=time.monotonic)
    held: dict[tuple[str | None, str], float] = field(default_factory=dict)

    def beat(self, problem: str | None = None) -> None:
        """The loop is alive, and if there is a `problem`, it is waiting for that to pass."""
        self.heartbeat, self.restored, self.problem = time.monotonic(), True, problem

    def alive(self) -> bool:
        return time.monotonic() - self.heartbeat < STALL_SECONDS

    def unready(self) -> str | None:
        """Why the service is not ready, if it is not."""
        if not self.restored:
            return "restoring the state"
        if self.rejects_in_a_row >= REJECTS_UNTIL_UNREADY:
            return f"the last {REJECTS_UNTIL_UNREADY:,} events were all rejected"
        return self.problem

    def model_sets(self) -> list[Models]:
        """Every `Models`. No key is in two of them."""
        return [state.models for state in self.states if state.models is not None]

    def models_with(self, key: str | None) -> Models | None:
        return next((bank for bank in self.model_sets() if bank.index(key) is not None), None)

    def waiting(self) -> int | None:
        """Events that wait for their pair; None without late labels."""
        joins = [state.join for state in self.states if state.join is not None]
        return sum(map(len, joins)) if joins else None

    def summary(self, models: bool = True) -> dict[str, Any]:
        summary = summarise(self.states, models)
        if self.challenger:
            cost = {"running": self.challenger_cost}
            summary["challenger"] = {"name": self.challenger, "cost": cost}
        return summary

    def note_alarm(self, key: str | None, kind: str) -> None:
        self.alarms[kind] += 1
        self.held[key, kind] = time.monotonic() + ALARM_HOLD_SECONDS

    def held_alarms(self) -> list[tuple[str | None, str]]:
        """The (key, kind) of recent alarms, to be shown as active beside those the core holds."""
        now = time.monotonic()
        self.held = {alarm: until for alarm, until in self.held.items() if until > now}
        return [(key, kind) for key, kind in self.held if self.models_with(key) is not None]

    def predict(self, events: Events) -> Predictions | None:
        """Ask the model that each event belongs to. None while there is no model at all."""
        answers = [bank.predict(events) for bank in self.model_sets()]
        for other in answers[1:]:
            known = other.model_events > 0
            for name, column in vars(answers[0]).items():
                column[known] = getattr(other, name)[known]
        return answers[0] if answers else None
