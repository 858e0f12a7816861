"""Renamed fields, which are read under each of their names.

Readers take each name for a field of its own, so that messages of old and new producers fit one
typed decoder. Here an event that has no value under the plan's name gets that of another.
"""

import functools

import numpy as np

from streamfit.decoding.cells import Cells
from streamfit.decoding.plan import Plan
from streamfit.decoding.values import NOT_A_NUMBER, Column


def merge(plan: Plan, cells: Cells) -> None:
    as_read = dict(cells.columns)
    for column in plan.numbers:
        for alias in plan.aliases(plan.matrix[column]):
            if len(rows := np.flatnonzero(np.isnan(cells.numbers[:, column]))):
                values = as_read[alias].take(rows)
                cells.numbers[rows, column] = numbers = values.numbers(plan.values)
                for index in np.flatnonzero(numbers == NOT_A_NUMBER).tolist():
                    cells.words[int(rows[index]), column] = values[index]
    for name in plan.others:
        cells.columns[name] = first_present([as_read[n] for n in (name, *plan.aliases(name))])


def first_present(columns: list[Column]) -> Column:
    """For each row, the value in the first of the columns that has one."""
    return functools.reduce(lambda first, second: first.or_else(second), columns)
