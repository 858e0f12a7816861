"""Which of a fit's unidentified coefficients are only the levels that others are measured from."""

from collections.abc import Iterable
from typing import Any


def reference_levels(fit: dict[str, Any], categories: Iterable[str]) -> list[str]:
    """`fit` has the shape of a summary's `window`.

    A category's reference is the first of its levels that the fit has events of, unless that has
    an estimate too, as with a penalty.

    >>> fit = {"coefficients": {"c=gone": None, "c=a": None, "c=b": 1.5}}
    >>> reference_levels(fit | {"dependencies": {"c=gone": [], "c=a": ["c=b"]}}, ["c"])
    ['c=a']
    """
    left_out, firsts = fit["dependencies"], []
    for category in categories:
        levels = [name for name in fit["coefficients"] if name.startswith(f"{category}=")]
        varying = [name for name in levels if left_out.get(name) != []]
        firsts += (varying or levels)[:1]
    return [name for name in firsts if name in left_out]
