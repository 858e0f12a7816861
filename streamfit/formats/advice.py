"""Telling a mistake in the options from bad events.

Until an event has been accepted, rejects may mean a misspelled name or a missing option.
The likely cause is logged at once. The run stops only when the cause is plain and has held for many
events in a row, so that a few odd ones at the start of a topic cannot stop a service.
"""

import logging
from collections.abc import Sequence

from streamfit.errors import StreamfitError
from streamfit.formats import inference, paths, schemas, times
from streamfit.formats.envelopes import Document
from streamfit.formats.plan import METADATA, Fault, Plan
from streamfit.formats.validation import NO_TIMESTAMP
from streamfit.formats.values import quoted

log = logging.getLogger(__name__)

PATIENCE = 20

_PLAIN_CAUSES = (
    inference.FLAT,
    schemas.NEEDS_REGISTRY,
    schemas.PROTOBUF,
    times.ORDER_CURE,
    NO_TIMESTAMP,
)


class Advisor:
    """Watches the rejects that come before the first accepted event."""

    def __init__(self) -> None:
        self.advice: str | None = None
        self._plain_causes = 0
        self._logged: set[str] = set()
        self._seen: set[str] = set()

    def consider(self, plan: Plan, fault: Fault, document: Document | None, may_lack: bool) -> None:
        """Look at one reject. With `may_lack`, an absent target is no fault."""
        advice, is_plain = fault.detail, any(cause in fault.detail for cause in _PLAIN_CAUSES)
        if document is not None and not is_plain:
            absent = self._never_seen(plan, document, may_lack)
            if absent:
                advice, is_plain = no_such_field(absent[0], plan.unused(document), document)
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

    def stop_if_sure(self) -> None:
        if self._plain_causes >= PATIENCE:
            raise StreamfitError(self.advice)

    def _never_seen(self, plan: Plan, document: Document, may_lack: bool) -> list[str]:
        for name, routes in zip(plan.names, plan.routes, strict=True):
            if paths.find(document, routes) is not paths.ABSENT:
                self._seen.add(name)
        excused = {*self._seen, *METADATA, plan.fields.target if may_lack else None}
        return [name for name in plan.names if name not in excused]


def no_such_field(name: str, unused: Sequence[str], document: Document) -> tuple[str, bool]:
    """Say that a field is absent, and whether another looks like it."""
    start = f"there is no field {quoted(name)}"
    if near := paths.nearest(name, unused):
        return f"{start}: did you mean {paths.listed(near, ' or ')}?", True
    present = dict.fromkeys(paths.name_of(route) for route, _ in paths.leaves(document))
    cure = "name the target with --target" if name == "y" else "name another"
    return f"{start}: {cure}, from {paths.listed(present)}" if present else start, False
