"""All that survives a restart, as named parts of bytes.

The part `head` is JSON: the layouts of the other parts, and the metadata. Each model is a part
`model/<key as JSON>`, and events that wait for a label are in parts `join/...`. A checkpoint file
holds every part; a state topic is sent only those that changed.
"""

import contextlib
import dataclasses
import json
import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, overload

import msgspec

from streamfit.config.fields import FieldOptions
from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError
from streamfit.events import Schema
from streamfit.model.models import Models
from streamfit.model.table import Key
from streamfit.state import layouts
from streamfit.state.checkpoint import VERSION, Change, DamagedError, Part, check_version
from streamfit.state.history.saved import KINDS as HISTORY_KINDS
from streamfit.state.history.saved import SavedHistory
from streamfit.state.repairs import Repairs
from streamfit.transforms.join import Join
from streamfit.transforms.past import Past, model_schema

METADATA = "head"
Options = TypeVar("Options", ModelOptions, FieldOptions)

_ADJUSTABLE = {
    *("time", "time_format", "na", "id", "label_timeout", "label_time"),
    *("max_levels", "max_models", "max_memory", "min_change"),
}
"""Options that may change between runs, since what a model has learned keeps its meaning."""
_PARSING_ERRORS = ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Fingerprint = Annotated[list[tuple[_Count, _Count]], msgspec.Meta(min_length=1)]


class _SavedTopic(msgspec.Struct):
    id: str | None
    offsets: dict[Annotated[int, msgspec.Meta(ge=0, lt=2**31)], _Count]


class _SavedBookmark(msgspec.Struct):
    fingerprint: _Fingerprint
    start: _Count
    rows: dict[int, _Count]


class _SavedPosition(msgspec.Struct):
    """What the sources take for granted in a position."""

    files: list[_Fingerprint] = []
    bookmarks: list[_SavedBookmark] = []
    kafka: dict[str, _SavedTopic] = {}


@dataclass
class Metadata:
    model: ModelOptions
    fields: FieldOptions
    schema: Schema | None = None
    """None until an event has fixed the features."""
    repairs: Repairs = field(default_factory=Repairs)
    partitions: int = 0
    """In a group, the input's partition count when the state was last used; 0 if not known."""
    discounts: dict[str, _Count] = field(default_factory=dict)
    """By key, the events that no longer count in its model's rank, since partitions were added."""
    outcomes: dict[str, int] = field(default_factory=dict)
    rejects: dict[str, int] = field(default_factory=dict)
    dead_letters_dropped: int = 0
    decoder: dict[str, str] = field(default_factory=dict)
    """What the data has settled, such as whether dates put the day first."""
    position: dict[str, Any] = field(default_factory=dict)
    output_sizes: dict[str, _Count] = field(default_factory=dict)
    """The length of each output file, by path. What lies beyond was written before a crash."""
    output_marks: dict[str, dict[str, _Count]] = field(default_factory=dict)
    """For an output file that may be rotated, what finds that place again without the length."""
    changed_at: int = 0
    """In a group, when the state last took in events or was repaired, in ms since 1970."""
    version: int = VERSION


@dataclass
class State:
    metadata: Metadata
    models: Models | None = None
    join: Join | None = None
    past: Past | None = None
    history: SavedHistory = field(default_factory=SavedHistory)
    was_migrated: bool = False
    """Whether it was restored from a state with other options, which its store should keep."""

    def start_models(self, schema: Schema) -> Models:
        self.metadata.schema, model, fields = schema, self.metadata.model, self.metadata.fields
        self.models = Models(
            model, model_schema(model, fields, schema), fields.target, bool(fields.time)
        )
        self.past = Past.if_needed(self.models, fields, schema)
        if self.join is not None:
            self.join.expect(schema, self.past.names if self.past else ())
        return self.models

    def open_join(self) -> Join:
        if self.join is None:
            self.join = Join(self.metadata.schema, self.past.names if self.past else ())
        return self.join

    def delete_models(self, keys: Iterable[str | None]) -> None:
        """Drop some models and their pasts. Labels that are still to come teach new models."""
        doomed = dict.fromkeys(keys)
        if self.models is not None:
            self.models.delete(doomed)
        if self.join is not None:
            self.join.void_records(doomed)
        if self.past is not None and (held := self.past.delete(doomed)):
            self.metadata.outcomes["skipped"] = self.metadata.outcomes.get("skipped", 0) + held
        self.history.forget(doomed)

    @overload
    def parts(self) -> Iterator[Part]: ...
    @overload
    def parts(self, changed: Iterable[str | None] | None) -> Iterator[Change]: ...
    def parts(self, changed: Iterable[str | None] | None = None) -> Iterator[Change]:
        """Every part or, given the keys of the models that changed, only the changed parts.

        The part of a deleted model is None.
        """
        changed = None if changed is None else list(changed)
        # The layouts come first, where they stay put and a state topic need not send them again.
        head = {"layouts": msgspec.Raw(layouts.LAYOUTS)} | vars(self.metadata)
        yield METADATA, msgspec.json.encode(head)
        if self.models is not None:
            for key in self.models.keys() if changed is None else changed:
                deleted = self.models.index(key) is None
                yield f"model/{json.dumps(key)}", None if deleted else self.models.export(key)
        if self.join is not None:
            for name, data in self.join.parts(changed_only=changed is not None):
                yield f"join/{name}", data
        if self.past is not None:
            yield from self.past.parts(changed)
        yield from self.history.parts(changed)

    @classmethod
    def from_parts(
        cls, parts: Iterable[Part], requested: "RequestedOptions | None" = None
    ) -> "State":
        """Restore a state from its parts, the metadata first. None of them is kept."""
        rest = iter(parts)
        _, saved = next(rest, (METADATA, b""))
        with refusing_damage("its metadata"):
            check_version(json.loads(bytes(saved))["version"])
            metadata = msgspec.json.decode(saved, type=Metadata)
            msgspec.convert(metadata.position, _SavedPosition, str_keys=True)
            table = msgspec.json.decode(saved, type=dict[str, msgspec.Raw])
            readers = layouts.readers(None if metadata.version == 1 else bytes(table["layouts"]))
        if metadata.version == 1 and metadata.model.max_levels == 100:  # Its default then.
            metadata.model = dataclasses.replace(metadata.model, max_levels=ModelOptions.max_levels)
        metadata.version = VERSION
        if requested and requested.starts_over(metadata):
            return requested.fresh()
        state = cls(requested.resume(metadata) if requested else metadata)
        if metadata.schema:
            state.start_models(metadata.schema)
        for name, data in rest:
            with refusing_damage(f"its part {name!r}"):
                state._restore(name, data, readers)
        if state.join is not None and not state.join.is_sound():
            raise DamagedError("the parts of its join do not agree")
        return state

    def put(self, name: str, data: bytes) -> None:
        """Take a part that a state with the same options has given."""
        self._restore(name, data, layouts.readers(layouts.LAYOUTS))

    def _restore(self, name: str, data: bytes, readers: layouts.Readers) -> None:
        kind, _, label = name.partition("/")
        if kind == "join":
            self.open_join().restore(label, data, readers.join)
        elif kind == "past" and self.past is not None and isinstance(json.loads(label), Key):
            self.past.restore(json.loads(label), data, readers.join["record"])
        elif kind in HISTORY_KINDS:
            self.history.restore(name, data)
        elif kind == "model" and self.models is not None and isinstance(json.loads(label), Key):
            self.models.restore(json.loads(label), data, readers.models)
        else:
            raise ValueError("the state has no place for it")


@contextlib.contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    """Give one kind of error for all the ways in which wrong bytes fail to parse."""
    try:
        yield
    except StreamfitError:
        raise
    except _PARSING_ERRORS as error:
        raise DamagedError(f"{what} cannot be read: {error}") from error


class OptionsDifferError(StreamfitError):
    """An option was given that the state was not made with."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"{difference}: leave the option out, or start a new model in a new state")
        self.difference = difference


@dataclass(frozen=True)
class RequestedOptions:
    """The options of this run. Those that the user did not give come from the saved state."""

    model: ModelOptions
    fields: FieldOptions
    given: frozenset[str]

    def fresh(self) -> State:
        return State(Metadata(self.model, self.fields))

    def starts_over(self, saved: Metadata) -> bool:
        """A state that took in no event, often for a mistyped name, gives way to new options."""
        fields = dataclasses.replace(self.fields, label_timeout=saved.fields.label_timeout)
        return saved.schema is None and (self.model, fields) != (saved.model, saved.fields)

    def resume(self, saved: Metadata) -> Metadata:
        model = self._merge(self.model, saved.model, saved)
        fields = self._merge(self.fields, saved.fields, saved)
        return dataclasses.replace(saved, model=model, fields=fields)

    def _merge(self, requested: Options, saved: Options, metadata: Metadata) -> Options:
        changes = {}
        for name in sorted(self.given & {option.name for option in dataclasses.fields(saved)}):
            old, new = getattr(saved, name), getattr(requested, name)
            if name in _ADJUSTABLE or (name == "key" and _renames_key(old, new)):
                changes[name] = new
                continue
            if name == "features" and metadata.schema and not old:
                old = metadata.schema.features
            if _spelled(old) != _spelled(new):
                raise OptionsDifferError(
                    f"the state was made with {name.replace('_', ' ')} {_spelled(old)}, not "
                    f"{_spelled(new)}"
                )
        return dataclasses.replace(saved, **changes)


def _renames_key(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
    """Whether a file's key column goes on as the message key, or the other way round."""
    return len(old) == len(new) == 1 and "@key" in old + new


def _spelled(value: object) -> str:
    return str(sorted(value) if isinstance(value, tuple) else value)


def summarise(states: Sequence[State], models: bool = True) -> dict[str, Any]:
    """The summary that `--json`, `inspect --json` and `/api/models` share."""
    outcomes = Counter({"learned": 0, "rejected": 0})
    rejects: Counter[str] = Counter()
    for state in states:
        outcomes.update(state.metadata.outcomes)
        rejects.update(state.metadata.rejects)
        if state.join is not None:
            outcomes.update(waiting=len(state.join))
        if state.past is not None and state.past.waiting:
            outcomes.update(waiting=state.past.waiting)
    return {
        "events": dict(outcomes),
        "rejects": dict(rejects),
        "dead_letters_dropped": sum(state.metadata.dead_letters_dropped for state in states),
        "models": list(model_summaries(states)) if models else [],
    }


def summarise_ended(summary: dict[str, Any], states: Iterable[State]) -> dict[str, Any]:
    """A summary as it stands if no more input comes: overdue events have expired, or are orphans.

    The states keep those events, so a later run can still pair them.
    """
    outcomes = Counter(summary["events"])
    for state in states:
        if state.join is not None:
            outcomes.update(overdue := state.join.overdue())
            outcomes["waiting"] -= sum(overdue.values())
    return summary | {"events": dict(outcomes)}


def model_summaries(states: Iterable[State]) -> Iterator[dict[str, Any]]:
    """Made one at a time, since those of many keys would take much memory."""
    for state in states:
        if state.models is not None:
            for key in state.models.keys():  # noqa: SIM118
                yield state.models.summary(key) | state.metadata.repairs.about(key)
