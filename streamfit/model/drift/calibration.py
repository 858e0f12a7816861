"""The thresholds: how far each statistic varies by chance, and how far it must move to matter.

A statistic's memory is its variance at a slow time scale over that of single events: how many of
its events are worth one that is independent. It is 1 for white noise, 19 for AR(1) noise at 0.9,
and in the hundreds for hourly weather.
"""

import math

from streamfit.model.drift.state import GAIN, INPUTS, MEAN, SCALES, SLOPE, SPREAD
from streamfit.model.state import Model, Settings
from streamfit.native.jit import step

LONG_MEMORY = 25.0
_NEVER = 1e100
_TRENDING = 0.6  # standard deviations


@step
def calibrate(model: Model, settings: Settings) -> None:
    """Turn the powers into variances that err on the high side, and set the smallest shifts."""
    moving, stride, count = model.drift.moving, model.stride, 3 * model.stride
    for c in range(count):
        single = moving.powers[c] + 1e-3
        memory, growth, samples = 1.0, 1.0, float(moving.blocks)
        for k in range(1, SCALES):
            # A slow scale has had few independent samples, so it follows the trend of the faster.
            measured, expected = moving.powers[k * count + c] / single, memory * min(growth, 3.0)
            blend = (samples * measured + 10.0 * expected) / (samples + 10.0)
            by_chance = blend < 1.0 + 2.0 / math.sqrt(samples)
            growth = 1.0 if by_chance else max(blend / memory, 1.0)
            memory *= growth
            moving.variances[(k - 1) * count + c] = _discounted(memory) * max(single, 1.0)
            samples *= GAIN
        moving.least[c] = _least_shift(c // stride, c % stride, single, memory, settings)
    # After one alarm, it is no news that a counter goes on growing.
    for j in range(1, model.size if model.last_alarms[INPUTS] else 0):
        if abs(model.drift.history.trends[j]) > _TRENDING:
            moving.least[MEAN * stride + j] = moving.least[SPREAD * stride + j] = _NEVER
    moving.wandering = int(has_long_memory(model, 0))
    moving.calibrate_at = moving.blocks + min(moving.blocks // 16, 64)


@step
def _discounted(memory: float) -> float:
    """A very long memory is mostly drift itself. Counted in full, it would hide any change."""
    return LONG_MEMORY * math.pow(memory / LONG_MEMORY, 0.3) if memory > LONG_MEMORY else memory


@step
def _least_shift(group: int, j: int, variance: float, memory: float, settings: Settings) -> float:
    """Inputs with a long memory, such as the weather, must move further to matter."""
    # The residual's statistics are clipped. They only start a test, which finds the true size.
    if group == SLOPE:
        return min(settings.min_change, 2.0)
    if j == 0:
        return min(max(0.125, settings.min_change), 2.0) ** 2
    if j > settings.features:
        return _NEVER
    if group == MEAN:
        return max(min(0.2 + 0.05 * memory, 9.0), settings.min_change)
    return max(variance, 1.0) * (0.08 + 0.02 * memory)


@step
def has_long_memory(model: Model, c: int) -> bool:
    """Whether a statistic varies over three times as much, slowly, as independent events would."""
    moving, slowest = model.drift.moving, (SCALES - 2) * 3 * model.stride
    return moving.variances[slowest + c] > 3.0 * max(moving.powers[c], 1.0)


@step
def inflation(model: Model, c: int, events: float) -> float:
    """How many of a statistic's events are worth one that is independent and evenly noisy."""
    moving = model.drift.moving
    variances = moving.variances + (1 if events <= 128.0 else 2) * 3 * model.stride
    if c >= model.stride:
        return max(variances[c], 1.0)
    # A test measures the spreads afresh, so it does not matter if the baseline's were too small.
    weighted = 1.0 + model.drift.baseline.unevenness
    noise = max(moving.powers[0] / weighted, 1.0)
    spread = max(moving.powers[MEAN * model.stride + c] / weighted, 1.0)
    # A feature that is new, or nearly always the same, has no history of its own to go by.
    rare = moving.powers[c] < 0.5 * moving.powers[0]
    return max(variances[c] / (noise * spread), variances[0] / noise if rare else 1.0, 1.0)
