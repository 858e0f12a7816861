"""Channels: cheap running averages that say when a trial is worth its cost.

Each channel (see `state`) is averaged over four time scales, from one block to about 2,000
events. How far an average may stray by chance is measured, not assumed. The difference between
two neighbouring averages is blind to slow drift, so its power is the channel's variance for each
event at that time scale, with autocorrelation and uneven noise counted in.
"""

import math

from streamfit.model.drift.baseline import YOUNG
from streamfit.model.drift.state import BLOCK, CLIP, GAIN, MEAN, SCALES, SLOPE, SPREAD
from streamfit.model.moments import clear
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import (
    LANES,
    Doubles,
    Lanes,
    at_least,
    at_most,
    clipped,
    largest,
    load,
    repeat,
    replaced,
    store,
)

_MEMORY = 2048  # blocks


@step
def read(model: Model, settings: Settings, work: Workspace) -> None:
    """Add the event in hand to the block's sums."""
    baseline, event, stride = model.drift.baseline, model.drift.event, model.stride
    sums, squares = model.drift.moving.averages, model.drift.moving.squares
    error = min(max(event.residual / max(baseline.noise, 1e-100), -CLIP), CLIP)
    share, score = event.share, error * event.robust_weight * event.share
    for j in range(0, stride, LANES):
        raw, baseline_square = load(work.row, j), load(baseline.squares, j)
        value = clipped((raw - load(baseline.means, j)) * load(baseline.scales, j), CLIP)
        regressor = (
            value if settings.intercept else clipped(raw * load(baseline.raw_scales, j), CLIP)
        )
        excess = value * value - baseline_square
        if j == 0:
            regressor = replaced(regressor, 0, float(settings.intercept))
            excess = replaced(excess, 0, event.robust_weight * (error * error - baseline_square[0]))
        _add(sums, squares, SLOPE * stride + j, regressor * score)
        _add(sums, squares, MEAN * stride + j, value * share)
        _add(sums, squares, SPREAD * stride + j, excess * share)


@step
def _add(sums: Doubles, squares: Doubles, c: int, values: Lanes) -> None:
    store(sums, c, load(sums, c) + values)
    store(squares, c, load(squares, c) + values * values)


@step
def begin_block(model: Model) -> None:
    sums, squares = model.drift.moving.averages, model.drift.moving.squares
    for c in range(0, 3 * model.stride, LANES):
        store(sums, c, repeat(0.0))
        store(squares, c, repeat(0.0))


@step
def drop_young(model: Model) -> None:
    """Drop the block's sums for channels whose yardsticks are too young."""
    baseline, moving, stride = model.drift.baseline, model.drift.moving, model.stride
    noise = SPREAD * stride
    for c in range(MEAN * stride, 3 * stride if baseline.input_events < YOUNG else 0):
        if c != noise:
            moving.averages[c] = moving.squares[c] = 0.0
    if baseline.noise_events < YOUNG:
        moving.averages[noise] = moving.squares[noise] = 0.0


@step
def smooth(model: Model) -> None:
    """Move the averages on by a block, and measure how much they stray."""
    moving, count = model.drift.moving, 3 * model.stride
    moving.blocks += 1
    pull = 1.0 / min(moving.blocks, _MEMORY)
    # An average that has left its usual range is a change, which must not pass for variance.
    reach = 10.0 if moving.blocks > 40 else math.inf
    for c in range(0, count, LANES):
        power = load(moving.powers, c)
        store(moving.powers, c, power + (load(moving.squares, c) * (1.0 / BLOCK) - power) * pull)
    fast = 1.0
    for k in range(1, SCALES):
        slow = GAIN * fast
        # What the difference's power would be for independent events of variance 1.
        white = _chance(fast) + _chance(slow) - 2.0 * BLOCK / (1.0 / fast + 1.0 / slow - 1.0)
        per_white = 1.0 / white
        averages, powers = moving.averages + k * count, moving.powers + k * count
        for c in range(0, count, LANES):
            average = load(averages, c) + (load(moving.averages, c) - load(averages, c)) * slow
            store(averages, c, average)
            difference = load(averages, c - count) - average
            most = at_least(load(moving.variances, (k - 1) * count + c), repeat(1.0)) * reach
            power = at_most(difference * difference * per_white, most)
            store(powers, c, load(powers, c) + (power - load(powers, c)) * pull)
        fast = slow


@step
def forget(model: Model, first_group: int) -> None:
    """Zero the averages of a group, and of those after it."""
    for k in range(SCALES):
        start = (3 * k + first_group) * model.stride
        clear(model.drift.moving.averages + start, (3 - first_group) * model.stride)


@step
def _chance(gain: float) -> float:
    """The variance of an average with this gain, for independent events of variance 1."""
    return BLOCK * gain / (2.0 - gain)


@step
def exceedance(model: Model, c: int, scales: int, limit: float) -> Lanes:
    """Above 1 for each channel, from `c` on, that strays by `limit` variances and matters."""
    moving, count = model.drift.moving, 3 * model.stride
    highest, least, gain = repeat(0.0), load(moving.least, c) * (0.64 * BLOCK * BLOCK), 1.0
    for k in range(scales):
        average = load(moving.averages, k * count + c)
        variance = at_least(load(moving.variances, min(k, SCALES - 2) * count + c), repeat(1.0))
        # Slow averages cross a line by chance less often, so theirs can be lower.
        needed = at_least(variance * ((limit - 2.0 * k) * _chance(gain)), least)
        highest = at_least(average * average / needed, highest)
        gain *= GAIN
    return highest


@step
def has_turned(model: Model) -> bool:
    """Whether a coefficient has lately gone much further than over the trial as a whole."""
    moving, test, scale = model.drift.moving, model.drift.test, 2 * 3 * model.stride
    for c in range(model.size if test.age > 24 * BLOCK else 0):
        lately, overall = moving.averages[scale + c], test.sums[c] * BLOCK / test.age
        clear = lately * lately > 12.0 * _chance(GAIN**2) * max(moving.variances[scale + c], 1.0)
        if clear and overall / lately < 0.5 and lately * lately > BLOCK**2 * moving.least[c]:
            return True
    return False


@step
def strongest(model: Model, scales: int, limit: float) -> int:
    """The loudest channel, or -1 if none is loud."""
    found, highest = -1, 1.0
    for c in range(0, 3 * model.stride, LANES):
        lanes = exceedance(model, c, scales, limit)
        if largest(lanes) > highest:
            highest = largest(lanes)
            for lane in range(LANES):
                found = c + lane if lanes[lane] == highest else found
    return found
