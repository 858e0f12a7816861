"""Sampling events with no random state, by the fractions of an irrational number's multiples.

Those are spread evenly, and fall in step with no cycle. Each use has a number of its own, so that
its draws are independent of the others'.
"""

import math

from streamfit.native.jit import inlined_step

FOR_ALARMS, FOR_WEIGHTS, FOR_TERMS = (math.sqrt(5.0) - 1.0) / 2, math.sqrt(2.0), math.sqrt(3.0)
FOR_KNOTS = math.sqrt(7.0)


@inlined_step
def fraction(event: int, use: float) -> float:
    multiple = event * use
    return multiple - math.floor(multiple)


@inlined_step
def is_drawn(event: int, use: float, share: float) -> bool:
    return fraction(event, use) < share
