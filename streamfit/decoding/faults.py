"""Why a row gives no event."""

import enum
import math
from typing import NamedTuple

from streamfit.decoding.values import LONGEST_TEXT, NOT_A_NUMBER, quoted
from streamfit.events import LARGEST_VALUE

SKIPPED = ("tombstone", "delete", "no_change")
"""The reasons of messages that are not wrong, but hold nothing to learn."""


class Cause(enum.Enum):
    """What a fault points to."""

    EVENT = enum.auto()
    OPTIONS = enum.auto()
    """All such events fail until an option, or their encoding, is changed."""
    DATE_ORDER = enum.auto()
    """The date can be read in two orders, and neither is settled."""


class Fault(NamedTuple):
    reason: str
    """A `Reject.reason`, or one of `SKIPPED`."""
    detail: str = ""
    cause: Cause = Cause.EVENT
    field: str = ""
    """The field that is at fault, if one is."""
    found: str = ""
    """What that field holds, as it is shown in `detail`."""


class Unusable(Exception):
    """Raised, with the values of a `Fault`, for a message that holds no event."""

    @property
    def fault(self) -> Fault:
        return Fault(*self.args)


def field_fault(
    reason: str, name: str, found: str = "missing", rule: str = "", cause: Cause = Cause.EVENT
) -> Fault:
    return Fault(reason, f"{quoted(name)} is {found}{rule and ', '}{rule}", cause, name, found)


def number_fault(name: str, number: float, word: object, if_missing: str) -> Fault:
    if number == NOT_A_NUMBER and word is not None:
        return field_fault("not_a_number", name, quoted(word), "which is not a number")
    if math.isnan(number):
        return field_fault(if_missing, name)
    return field_fault("out_of_range", name, f"infinite or beyond {LARGEST_VALUE:g}")


def text_fault(name: str, value: object) -> Fault:
    rule = f"which is not text of at most {LONGEST_TEXT:,} characters"
    return field_fault("bad_text", name, quoted(value), rule)
