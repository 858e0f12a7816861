"""Moving averages of the statistics: a cheap sign that a confirmation test is worth its cost.

Each statistic (see `state`) is averaged over four time scales, from one block to about 2,000
events. How far an average varies by chance is measured, not assumed. Slow drift cancels in the
difference between two neighbouring averages, so its power (its mean square) gives the statistic's
variance for each event at that time scale, with autocorrelation and uneven noise counted in.
"""

import math

from streamfit.model.drift import thinning
from streamfit.model.drift.baseline import WARM_UP
from streamfit.model.drift.state import BLOCK, CLIP, GAIN, MEAN, SCALES, SLOPE, SPREAD
from streamfit.model.moments import clear
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, Lanes, load, repeat, store

_MEMORY = 2048  # blocks


@step
def add_event(model: Model, settings: Settings, work: Workspace) -> None:
    """Add `work.row` to the block's sums."""
    baseline, event, stride = model.drift.baseline, model.drift.event, model.stride
    sums, squares = model.drift.moving.averages, model.drift.moving.squares
    error = min(max(event.residual / max(baseline.noise, 1e-100), -CLIP), CLIP)
    share, score = event.share, error * event.robust_weight * event.share
    for j in range(0, stride, LANES):
        raw, baseline_square = load(work.row, j), load(baseline.squares, j)
        value = lanes.clipped((raw - load(baseline.means, j)) * load(baseline.scales, j), CLIP)
        regressor = value
        if not settings.intercept:
            regressor = lanes.clipped(raw * load(baseline.raw_scales, j), CLIP)
        if work.link:
            drawn = load(thinning.inputs(model, work), j) - load(baseline.means, j)
            value = lanes.clipped(drawn * load(baseline.scales, j), CLIP)
        excess = value * value - baseline_square
        if j == 0:
            regressor = lanes.replaced(regressor, 0, float(settings.intercept))
            noise = event.robust_weight * (error * error - baseline_square[0])
            excess = lanes.replaced(excess, 0, noise)
        _add(sums, squares, SLOPE * stride + j, regressor * score)
        _add(sums, squares, MEAN * stride + j, value * share)
        _add(sums, squares, SPREAD * stride + j, excess * share)


@step
def _add(sums: Doubles, squares: Doubles, c: int, values: Lanes) -> None:
    store(sums, c, load(sums, c) + values)
    store(squares, c, load(squares, c) + values * values)


@step
def begin_block(model: Model) -> None:
    clear(model.drift.moving.averages, 3 * model.stride)
    clear(model.drift.moving.squares, 3 * model.stride)


@step
def drop_warm_up(model: Model) -> None:
    """Drop the block's sums for statistics whose baseline is still warming up."""
    baseline, moving, stride = model.drift.baseline, model.drift.moving, model.stride
    noise = SPREAD * stride
    for c in range(MEAN * stride, 3 * stride if baseline.input_events < WARM_UP else 0):
        if c != noise:
            moving.averages[c] = moving.squares[c] = 0.0
    if baseline.noise_events < WARM_UP:
        moving.averages[noise] = moving.squares[noise] = 0.0


@step
def end_block(model: Model) -> None:
    """Move the averages on by a block, and measure how much they vary."""
    moving, count = model.drift.moving, 3 * model.stride
    moving.blocks += 1
    rate = 1.0 / min(moving.blocks, _MEMORY)
    # An average far outside its range so far is a change, which must not pass for variance.
    bound = 10.0 if moving.blocks > 40 else math.inf
    for c in range(0, count, LANES):
        power = load(moving.powers, c)
        store(moving.powers, c, power + (load(moving.squares, c) * (1.0 / BLOCK) - power) * rate)
    fast = 1.0
    for k in range(1, SCALES):
        slow = GAIN * fast
        # What the difference's power would be for independent events of variance 1.
        white = _variance(fast) + _variance(slow) - 2.0 * BLOCK / (1.0 / fast + 1.0 / slow - 1.0)
        per_white = 1.0 / white
        averages, powers = moving.averages + k * count, moving.powers + k * count
        for c in range(0, count, LANES):
            average = load(averages, c) + (load(moving.averages, c) - load(averages, c)) * slow
            store(averages, c, average)
            difference = load(averages, c - count) - average
            most = lanes.at_least(load(moving.variances, (k - 1) * count + c), repeat(1.0)) * bound
            power = lanes.at_most(difference * difference * per_white, most)
            store(powers, c, load(powers, c) + (power - load(powers, c)) * rate)
        fast = slow


@step
def forget(model: Model, first_group: int) -> None:
    """Zero the averages of a group, and of those after it."""
    for k in range(SCALES):
        start = (3 * k + first_group) * model.stride
        clear(model.drift.moving.averages + start, (3 - first_group) * model.stride)


@step
def _variance(gain: float) -> float:
    """The variance of an average with this gain, for independent events of variance 1."""
    return BLOCK * gain / (2.0 - gain)


@step
def _threshold(model: Model, c: int, k: int, gain: float, limit: float) -> Lanes:
    """The square that averages of scale k must pass: `limit` variances, and a size that matters."""
    moving = model.drift.moving
    variances = moving.variances + min(k, SCALES - 2) * 3 * model.stride
    variance = lanes.at_least(load(variances, c), repeat(1.0))
    # Slow averages cross a threshold by chance less often, so theirs can be lower.
    by_chance = variance * ((limit - 2.0 * k) * _variance(gain))
    return lanes.at_least(by_chance, load(moving.least, c) * (0.64 * BLOCK * BLOCK))


@step
def exceedance(model: Model, c: int, scales: int, limit: float) -> Lanes:
    """Above 1 for each statistic, from `c` on, that is over its threshold at some time scale."""
    highest, gain = repeat(0.0), 1.0
    for k in range(scales):
        average = load(model.drift.moving.averages, k * 3 * model.stride + c)
        highest = lanes.at_least(average * average / _threshold(model, c, k, gain, limit), highest)
        gain *= GAIN
    return highest


@step
def _is_any_over(model: Model, scales: int, limit: float) -> bool:
    """This is asked after every block, so it does without the divisions of `exceedance`."""
    highest, gain = repeat(0.0), 1.0
    for k in range(scales):
        for c in range(0, 3 * model.stride, LANES):
            average = load(model.drift.moving.averages, k * 3 * model.stride + c)
            highest = lanes.at_least(
                average * average - _threshold(model, c, k, gain, limit), highest
            )
        gain *= GAIN
    return lanes.largest(highest) > 0.0


@step
def over_test(model: Model, c: int) -> float:
    """A statistic's mean sum for a block, over the confirmation test."""
    return model.drift.test.sums[c] * BLOCK / model.drift.test.age


@step
def has_new_change(model: Model) -> bool:
    """Whether the coefficient that lately stands out has gone much further than over the test."""
    moving, scale = model.drift.moving, 2 * 3 * model.stride
    highest, is_new = 12.0 * _variance(GAIN**2), False
    for c in range(model.size if model.drift.test.age > 24 * BLOCK else 0):
        lately = moving.averages[scale + c]
        evidence = lately * lately / max(moving.variances[scale + c], 1.0)
        if evidence > highest and lately * lately > BLOCK**2 * moving.least[c]:
            highest, is_new = evidence, over_test(model, c) / lately < 0.5
    return is_new


@step
def strongest(model: Model, scales: int, limit: float) -> int:
    """The statistic that is furthest over its threshold, or -1 if none is over.

    A coefficient goes before all others, since a new one also looks like more noise.
    """
    if not _is_any_over(model, scales, limit):
        return -1
    found, highest = -1, 1.0
    for c in range(0, 3 * model.stride, LANES):
        if c == model.stride and found >= 0:
            break
        ratios = exceedance(model, c, scales, limit)
        if lanes.largest(ratios) > highest:
            highest = lanes.largest(ratios)
            for lane in range(LANES):
                found = c + lane if ratios[lane] == highest else found
    return found
