"""Telling a mistake in the options from bad events.

Until an event has been accepted, rejects may mean a misspelled name or a missing option. The likely
cause is logged at once. The run stops only when the cause is plain and has held for many events,
so that a few odd ones at the start of a topic cannot stop a service.
"""

import logging
import unicodedata
from collections.abc import Callable, Sequence

from streamfit.decoding import inference, paths, schemas, times
from streamfit.decoding.envelopes import Document
from streamfit.decoding.plan import Fault, Plan
from streamfit.decoding.validation import NO_TIMESTAMP
from streamfit.decoding.values import quoted
from streamfit.errors import StreamfitError
from streamfit.events import Ints

log = logging.getLogger(__name__)

PATIENCE = 20

_MOST_LOOKS = 100
_MOST_LEVELS = 10_000
_MOST_WARNINGS = 5
_PLAIN_CAUSES = (inference.FLAT, schemas.NEEDS_REGISTRY, schemas.PROTOBUF, NO_TIMESTAMP)


class Advisor:
    """Watches the rejects. `is_proven` once the options are known to fit some event."""

    def __init__(self, is_proven: bool, needs_target: bool, from_file: bool) -> None:
        self.is_proven = is_proven
        self.advice: str | None = None
        self._needs_target = needs_target
        self._from_file = from_file
        self._plain_causes = 0
        self._unsettled_dates = 0
        self._logged: set[str] = set()
        self._seen: set[str] = set()

    def review(
        self,
        plan: Plan,
        accepted: Ints,
        faults: dict[int, Fault],
        event_at: Callable[[int], Document | None],
    ) -> None:
        """Look at one batch, and raise `StreamfitError` if going on would only lose events."""
        self._check_dates(accepted, faults)
        if self.is_proven:
            return
        if len(accepted):
            self.is_proven, self.advice = True, None
            if event := event_at(int(accepted[0])):
                _warn_of_near_names(plan, event)
            return
        for row in list(faults)[:_MOST_LOOKS]:
            self._consider(plan, faults[row], event_at(row))
        if self._plain_causes >= PATIENCE:
            raise StreamfitError(self.advice)

    def _check_dates(self, accepted: Ints, faults: dict[int, Fault]) -> None:
        """Dates such as 01/02 can follow accepted ones, such as 01/01, so this never ends."""
        if len(accepted):
            self._unsettled_dates = 0
        for row, fault in faults.items():
            if fault.detail.endswith(times.ORDER_CURE):
                self._unsettled_dates += not len(accepted) or row > accepted[-1]
                if self._from_file or self._unsettled_dates >= PATIENCE:
                    raise StreamfitError(fault.detail)

    def _consider(self, plan: Plan, fault: Fault, event: Document | None) -> None:
        advice, is_plain = fault.detail, fault.detail.startswith(_PLAIN_CAUSES)
        if not is_plain:
            if event is not None and (name := self._never_seen(plan, event)):
                advice, is_plain = no_such_field(name, plan.unused(event), event)
            elif fault.reason == "not_a_number":
                advice += ": if it is a category, name it with --categorical"
            elif fault.reason.startswith("missing"):
                return  # An empty value is ordinary.
        if is_plain or not self._plain_causes:
            self.advice = advice
        self._plain_causes += is_plain
        if fault.reason not in self._logged:
            self._logged.add(fault.reason)
            log.warning("No event has been learned yet: %s", advice)

    def _never_seen(self, plan: Plan, event: Document) -> str | None:
        absent = plan.absent(event)
        self._seen |= {*plan.names} - {*absent}
        excused = self._seen if self._needs_target else {*self._seen, plan.fields.target}
        return next((name for name in absent if name not in excused), None)


class Lookalikes:
    """Points out levels that differ only in case or punctuation, which may or may not be meant."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seen: set[str] = set()
        self._by_letters: dict[str, str] = {}
        self._warnings = 0

    def review(self, levels: list[str]) -> None:
        if len(self._seen) > _MOST_LEVELS or self._seen.issuperset(levels):
            return
        for level in levels:
            letters = unicodedata.normalize("NFKC", level).casefold().rstrip(".,;")
            first = self._by_letters.setdefault(" ".join(letters.split()), level)
            if first != level and level not in self._seen and self._warnings < _MOST_WARNINGS:
                self._warnings += 1
                log.warning(
                    "%s has both %s and %s, which are learned as two levels: if they are one, "
                    "mend the data or name a --derive field such as lower(NAME) with -c",
                    *map(quoted, (self._name, first, level)),
                )
        self._seen.update(levels)


def _warn_of_near_names(plan: Plan, event: Document) -> None:
    """Where a field may be missing, a wrong name causes no reject."""
    unused = plan.unused(event)
    for name in plan.absent(event)[:_MOST_LOOKS]:
        advice, is_near = no_such_field(name, unused, event)
        if is_near:
            log.warning("In the first event %s", advice)


def no_such_field(name: str, unused: Sequence[str], event: Document) -> tuple[str, bool]:
    """Say that a field is absent, and whether another looks like it."""
    start = f"there is no field {quoted(name)}"
    if near := paths.nearest(name, unused):
        return f"{start}: did you mean {paths.listed(near, ' or ')}?", True
    present = dict.fromkeys(paths.name_of(route) for route, _ in paths.leaves(event))
    cure = "name the target with --target" if name == "y" else "name another"
    return f"{start}: {cure}, from {paths.listed(present)}" if present else start, False
