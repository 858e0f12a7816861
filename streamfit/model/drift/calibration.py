"""How far each channel strays by chance, and how far it must stray to matter.

A channel's memory is its variance at a slow time scale over that of single events: how many of its
events are worth one that is independent. It is 1 for white noise, 19 for AR(1) noise at 0.9, and
in the hundreds for hourly weather.
"""

import math

from streamfit.model.drift.state import GAIN, MEAN, SCALES, SLOPE
from streamfit.model.state import Model, Settings
from streamfit.native.jit import step

_LONG_MEMORY = 25.0
_UNWATCHED = 1e100


@step
def calibrate(model: Model, settings: Settings) -> None:
    """Turn the powers into variances that err on the high side, and set the smallest shifts."""
    moving, count = model.drift.moving, 3 * model.stride
    for c in range(count):
        single = moving.powers[c] + 1e-3
        memory, growth, looks = 1.0, 1.0, float(moving.blocks)
        for k in range(1, SCALES):
            # A slow scale has had few independent looks, so it leans on the trend of the faster.
            measured, expected = moving.powers[k * count + c] / single, memory * min(growth, 3.0)
            blend = (looks * measured + 10.0 * expected) / (looks + 10.0)
            by_chance = blend < 1.0 + 2.0 / math.sqrt(looks)
            growth = 1.0 if by_chance else max(blend / memory, 1.0)
            memory *= growth
            moving.variances[(k - 1) * count + c] = _discounted(memory) * max(single, 1.0)
            looks *= GAIN
        moving.least[c] = _least(c // model.stride, c % model.stride, single, memory, settings)
    moving.wandering = int(wanders(model, 0))
    moving.calibrate_at = moving.blocks + min(moving.blocks // 16, 64)


@step
def _discounted(memory: float) -> float:
    """A very long memory is mostly drift itself. Counted in full, it would excuse any change."""
    return min(memory, _LONG_MEMORY * math.sqrt(math.sqrt(memory / _LONG_MEMORY)))


@step
def _least(group: int, column: int, variance: float, memory: float, settings: Settings) -> float:
    """Inputs that wander by nature, as the weather does, must move further to matter."""
    # The residual's channels clip, so they can only start a trial, which finds the true size.
    if group == SLOPE:
        return min(settings.min_change, 2.0)
    if column == 0:
        return min(max(0.125, settings.min_change), 2.0) ** 2
    if column > settings.features:
        return _UNWATCHED
    if group == MEAN:
        return max(min(0.2 + 0.05 * memory, 9.0), settings.min_change)
    return max(variance, 1.0) * (0.08 + 0.02 * memory)


@step
def wanders(model: Model, c: int) -> bool:
    """Whether a channel has a long memory."""
    moving, slowest = model.drift.moving, (SCALES - 2) * 3 * model.stride
    return moving.variances[slowest + c] > 3.0 * max(moving.powers[c], 1.0)


@step
def inflation(model: Model, c: int, events: float) -> float:
    """How many of a channel's events are worth one that is independent and evenly noisy."""
    moving = model.drift.moving
    variances = moving.variances + (1 if events <= 128.0 else 2) * 3 * model.stride
    if c >= model.stride:
        return max(variances[c], 1.0)
    # A trial measures the spreads afresh, so it is no matter if their yardsticks were too short.
    weighted = 1.0 + model.drift.baseline.unevenness
    noise = max(moving.powers[0] / weighted, 1.0)
    spread = max(moving.powers[MEAN * model.stride + c] / weighted, 1.0)
    # A feature that is new, or nearly always the same, has no record of its own to go by.
    rare = moving.powers[c] < 0.5 * moving.powers[0]
    return max(variances[c] / (noise * spread), variances[0] / noise if rare else 1.0, 1.0)
