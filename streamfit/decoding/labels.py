"""Labels of two classes, read as 1 and 0.

They are 0/1, true/false or yes/no, unless `--positive` names one. The other is then whichever comes
first in a valid event. That is settled once, with the conventions, and a third value is a fault.
"""

import logging
from typing import Any

import numpy as np

from streamfit.decoding.faults import Fault, field_fault
from streamfit.decoding.values import MISSING, Column, Values, coded, quoted
from streamfit.events import Coded, Floats

log = logging.getLogger(__name__)

_ENOUGH_FOR_A_HINT = 100
_WORDS = {"yes": 1.0, "no": 0.0}
_MAY_BE_A_CLASS = ("-", "none")
"""Among numbers these mean "missing", but they are also the opposites of "+" and "fraud"."""


def standard(column: Column, values: Values) -> Floats:
    """Labels that need no `--positive`. NaN is a missing one, and any other number is no label."""
    if (numbers := column.as_flags()) is None and (numbers := column.as_array()) is None:
        codes, distinct = column.distinct()
        numbers = np.array([standard_value(value, values) for value in distinct], np.float64)[codes]
    for na in values.na_numbers:
        numbers = np.where(numbers == na, np.nan, numbers)
    return numbers


def standard_value(value: Any, values: Values) -> float:
    number = values.number(value)
    is_word = isinstance(value, str) and not np.isnan(number)
    return _WORDS.get(value.strip().lower(), number) if is_word else number


def named(column: Column, values: Values, positive: str) -> Coded:
    """Labels as text in lower case, with the codes of `values` for rows that have none."""
    codes, distinct = column.distinct()
    return coded(codes, [_spelling(value, values, positive) for value in distinct])


def _spelling(value: Any, values: Values, positive: str) -> str | int:
    text = values.text(value)
    if not isinstance(text, str):
        return text
    text = text.casefold()
    return MISSING if text not in (positive, *_MAY_BE_A_CLASS) and values.is_missing(text) else text


def not_standard(name: str, found: str) -> Fault:
    cure = "name the value that counts as yes with --positive"
    return field_fault("bad_label", name, found, f"which is not 0/1, true/false or yes/no: {cure}")


def third_value(name: str, value: Any, positive: str | None, negative: str | None) -> Fault:
    rule = f"which is neither the --positive label {quoted(positive)} nor the first other one"
    if negative is not None:
        rule += f", {quoted(negative)} (if that is no label, name it with --na)"
    return field_fault("bad_label", name, quoted(value), rule)


def negative_count(name: str, found: str) -> Fault:
    return field_fault("bad_label", name, found, "and --loss poisson needs counts of 0 or more")


def cure_for_word(word: str) -> str:
    """What to tell a user whose target is a word, under a loss for numbers."""
    if word.strip().lower() in _WORDS:
        return "to predict yes or no, add --loss logistic"
    return "if it is one of two classes, add --loss logistic, and name one with --positive"


def only_one_class(is_yes: bool) -> str:
    """What to tell a user whose labels were all alike, and whose accuracy looks perfect."""
    cure = "check the target and --positive"
    if is_yes:
        cure += ", or if a no gets no label, give --default-label 0"
    return f"Every label was a {'yes' if is_yes else 'no'}: {cure}."


class YesNoHint:
    """Says once that a target of only 0s and 1s would be better learned with `option`."""

    def __init__(self, loss: str, option: str = "--loss logistic") -> None:
        self.is_watching = loss in ("squared", "huber")
        self._option, self._zeros, self._ones = option, 0, 0

    def review(self, target: str, labels: Floats) -> None:
        """Call this while `is_watching`. NaN is no label."""
        zeros, ones = np.count_nonzero(labels == 0), np.count_nonzero(labels == 1)
        self._zeros, self._ones = self._zeros + int(zeros), self._ones + int(ones)
        if zeros + ones < np.count_nonzero(~np.isnan(labels)):
            self.is_watching = False
        elif self._zeros and self._ones and self._zeros + self._ones >= _ENOUGH_FOR_A_HINT:
            self.is_watching = False
            message = "%s has only been 0 or 1: to predict probabilities, add %s"
            log.warning(message, quoted(target), self._option)
