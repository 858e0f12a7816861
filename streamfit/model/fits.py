"""A least-squares fit as users see it: a summary's `window`, and what `fit --json` prints."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamfit.events import Floats

SMALLEST_DEPENDENCE = 1e-4
"""In standard deviations of the redundant feature for one of the feature that it depends on."""


def number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def by_name(names: Sequence[str], values: Sequence[float]) -> dict[str, float | None]:
    return dict(zip(names, map(number, values), strict=True))


def describe_fit(
    names: Sequence[str],
    theta: Sequence[float],
    errors: Sequence[float],
    swept: Callable[[], Floats],
    *,
    events: int,
    **figures: float,
) -> dict[str, Any]:
    """Names and values start with the intercept's. A NaN coefficient is unidentified.

    `swept` gives the normal equations in the same order, scaled to a unit diagonal and then swept.
    """
    unidentified = [j for j in range(1, len(names)) if math.isnan(theta[j])]
    return {
        "events": events,
        "intercept": number(theta[0]),
        "coefficients": by_name(names[1:], theta[1:]),
        "std_errors": by_name(names, errors),
        "unidentified": [names[j] for j in unidentified],
        "dependencies": _dependencies(names, unidentified, swept()) if unidentified else {},
        **{name: number(value) for name, value in figures.items()},
    }


def _dependencies(names: Sequence[str], rows: list[int], swept: Floats) -> dict[str, list[str]]:
    """For the feature in each of these rows, those that explain it. A constant one has none."""
    explains = (np.abs(swept) > SMALLEST_DEPENDENCE) & (swept.diagonal() < 0)
    explains[:, 0] = False
    return {names[j]: [*itertools.compress(names, explains[j])] for j in rows}
