"""What people have done to a state, as its metadata keeps it. Times are milliseconds since 1970."""

from collections.abc import Container, Sequence
from datetime import UTC, datetime, timedelta
from time import time_ns
from typing import Any

import msgspec

from streamfit.model.table import Key
from streamfit.state.letters import LetterMarks

MOST_ACTIONS = 100
AT_START = "--replay-dead-letters"
"""Who asks for a replay each time a task begins."""


def now() -> int:
    return time_ns() // 1_000_000


def spelled_time(time: int) -> str:
    """In ISO 8601 to the millisecond, so that it names one snapshot when it is read back."""
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Snapshot(msgspec.Struct, frozen=True, array_like=True):
    """An earlier state that is kept."""

    time: int
    """When the state came to be. It held until the next change."""
    before: str
    """What it was kept for, such as `run`, `migration` or `drop`. Empty if only for its time."""
    events: int | None
    """How many had been learned; None if that cannot be read."""
    size: int
    pages: int = 0
    """Its records, if it is in a topic."""

    def as_dict(self) -> dict[str, Any]:
        time, before = spelled_time(self.time), self.before or None
        return {"time": time, "before": before, "events": self.events, "bytes": self.size}


class ActionRecord(msgspec.Struct, omit_defaults=True):
    time: int
    action: str
    by: str
    key: Key = None
    """None stands for all models."""
    to: int | None = None
    """The snapshot that a rollback went back to."""
    rewind: bool = False
    undo: int | None = None
    """The snapshot of the state just before."""
    letters: int | None = None
    """How many dead letters a replay took in."""

    def as_dict(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        times = {name: fields[name] for name in ("time", "to", "undo") if fields[name] is not None}
        return fields | {name: spelled_time(time) for name, time in times.items()}

    def sentence(self) -> str:
        whose = "all models" if self.key is None else f"key {self.key!r}"
        details = [
            f"to {spelled_time(self.to)}" + "," * self.rewind if self.to is not None else "",
            "to learn the events since again" if self.rewind else "",
            f"with {self.letters:,} dead letters" if self.letters is not None else "",
        ]
        return " ".join(filter(None, [f"{self.action} of {whose}", *details, f"(by {self.by})"]))


class Paused(msgspec.Struct, omit_defaults=True):
    """The keys whose models learn nothing: a few, or all but a few."""

    all: bool = False
    exceptions: set[Key] = set()

    def __bool__(self) -> bool:
        return self.all or bool(self.exceptions)

    def __contains__(self, key: object) -> bool:
        return self.all != (key in self.exceptions)

    def put(self, key: Key, is_paused: bool) -> None:
        """For one key or, with None, for all."""
        if key is None:
            self.all = is_paused
            self.exceptions.clear()
        elif is_paused == self.all:
            self.exceptions.discard(key)
        else:
            self.exceptions.add(key)


class Relearning(msgspec.Struct, frozen=True):
    """A stretch of the input that one key has yet to learn again."""

    position: dict[str, Any]
    topic: str
    until: dict[str, int]
    """The offsets at which it ends, by partition."""


class Repairs(msgspec.Struct, omit_defaults=True):
    letters: LetterMarks = msgspec.field(default_factory=LetterMarks)
    actions: list[ActionRecord] = []
    """The latest, oldest first."""
    paused: Paused = msgspec.field(default_factory=Paused)
    snapshots: list[Snapshot] = []
    """In a group, those of this partition, oldest first."""
    unpublished: set[Key] = set()
    """The keys that an action has changed, until a running task has told its sinks."""
    replay: ActionRecord | None = None
    """The request to replay the dead letters, until that is done."""
    relearning: dict[str, Relearning] = {}
    """By key."""

    def ask_for_replay(self, record: ActionRecord) -> None:
        self.replay = self.replay or msgspec.structs.replace(record, letters=0)

    def end_relearning(self, key: Key) -> None:
        """For one key or, with None, for all."""
        self.relearning = {k: own for k, own in self.relearning.items() if key not in (None, k)}

    def rereading(self) -> object:
        """What is to be read ahead of the input, as a value to compare."""
        return self.replay, dict(self.relearning)

    def note(self, record: ActionRecord) -> None:
        self.actions = [*self.actions, record][-MOST_ACTIONS:]

    def actions_on(self, key: Key) -> list[ActionRecord]:
        return [record for record in self.actions if record.key in (None, key)]

    def about(self, key: Key) -> dict[str, Any]:
        """What a model's summary gains, if anything was done to it."""
        actions = [record.as_dict() for record in self.actions_on(key)]
        is_paused = key in self.paused
        return {"paused": is_paused, "actions": actions} if actions or is_paused else {}

    @classmethod
    def merged(cls, parts: Sequence["Repairs"], keys: Container[Key]) -> "Repairs":
        """For a state that takes over these keys from some others."""
        merged = cls(paused=Paused(all(part.paused.all for part in parts)))
        records: dict[tuple[int, str, str], ActionRecord] = {}
        for part in parts:
            for key in part.paused.exceptions:
                if key in keys:
                    merged.paused.put(key, key in part.paused)
            own = (record for record in part.actions if record.key is None or record.key in keys)
            records |= {(record.time, record.action, record.key or ""): record for record in own}
            merged.letters.take_in(part.letters)
        merged.actions = [records[name] for name in sorted(records)][-MOST_ACTIONS:]
        return merged
