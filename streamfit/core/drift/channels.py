"""Channels: cheap running averages that say when a trial is worth its cost.

Each channel (see `state`) is averaged over four time scales, from one block to about 2,000
events. How far an average may stray by chance is measured, not assumed. The difference between
two neighbouring averages is blind to slow drift, so its power is the channel's variance for each
event at that time scale, with autocorrelation and uneven noise counted in.
"""

import math

from streamfit.core.drift.state import BLOCK, CLIP, GAIN, MEAN, SCALES, SLOPE, SPREAD
from streamfit.core.drift.usual import YOUNG
from streamfit.core.machine.lanes import (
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
from streamfit.core.machine.work import Work
from streamfit.core.moments import clear
from streamfit.core.state import Model, Settings
from streamfit.jit import step

_MEMORY = 2048  # blocks


@step
def read(model: Model, settings: Settings, work: Work) -> None:
    """Add the event in hand to the block's sums."""
    usual, event, stride = model.drift.usual, model.drift.event, model.stride
    sums, squares = model.drift.channels.averages, model.drift.channels.squares
    error = min(max(event.residual / max(usual.noise, 1e-100), -CLIP), CLIP)
    share, score = event.share, error * event.trust * event.share
    for j in range(0, stride, LANES):
        raw, usual_square = load(work.row, j), load(usual.squares, j)
        value = clipped((raw - load(usual.means, j)) * load(usual.scales, j), CLIP)
        regressor = value if settings.intercept else clipped(raw * load(usual.raw_scales, j), CLIP)
        excess = value * value - usual_square
        if j == 0:
            regressor = replaced(regressor, 0, float(settings.intercept))
            excess = replaced(excess, 0, event.trust * (error * error - usual_square[0]))
        _add(sums, squares, SLOPE * stride + j, regressor * score)
        _add(sums, squares, MEAN * stride + j, value * share)
        _add(sums, squares, SPREAD * stride + j, excess * share)


@step
def _add(sums: Doubles, squares: Doubles, c: int, values: Lanes) -> None:
    store(sums, c, load(sums, c) + values)
    store(squares, c, load(squares, c) + values * values)


@step
def begin_block(model: Model) -> None:
    sums, squares = model.drift.channels.averages, model.drift.channels.squares
    for c in range(0, 3 * model.stride, LANES):
        store(sums, c, repeat(0.0))
        store(squares, c, repeat(0.0))


@step
def hush_young(model: Model) -> None:
    """Drop the block's sums for channels whose yardsticks are too young."""
    usual, channels, stride = model.drift.usual, model.drift.channels, model.stride
    noise = SPREAD * stride
    for c in range(MEAN * stride, 3 * stride if usual.input_events < YOUNG else 0):
        if c != noise:
            channels.averages[c] = channels.squares[c] = 0.0
    if usual.noise_events < YOUNG:
        channels.averages[noise] = channels.squares[noise] = 0.0


@step
def smooth(model: Model) -> None:
    """Move the averages on by a block, and measure how much they stray."""
    channels, count = model.drift.channels, 3 * model.stride
    channels.blocks += 1
    pull = 1.0 / min(channels.blocks, _MEMORY)
    # An average that has left its usual range is a change, which must not pass for variance.
    reach = 10.0 if channels.blocks > 40 else math.inf
    for c in range(0, count, LANES):
        power = load(channels.powers, c)
        store(
            channels.powers, c, power + (load(channels.squares, c) * (1.0 / BLOCK) - power) * pull
        )
    fast = 1.0
    for k in range(1, SCALES):
        slow = GAIN * fast
        # What the difference's power would be for independent events of variance 1.
        white = _chance(fast) + _chance(slow) - 2.0 * BLOCK / (1.0 / fast + 1.0 / slow - 1.0)
        per_white = 1.0 / white
        averages, powers = channels.averages + k * count, channels.powers + k * count
        for c in range(0, count, LANES):
            average = load(averages, c) + (load(channels.averages, c) - load(averages, c)) * slow
            store(averages, c, average)
            difference = load(averages, c - count) - average
            most = at_least(load(channels.variances, (k - 1) * count + c), repeat(1.0)) * reach
            power = at_most(difference * difference * per_white, most)
            store(powers, c, load(powers, c) + (power - load(powers, c)) * pull)
        fast = slow


@step
def forget(model: Model, first_group: int) -> None:
    """Zero the averages of a group, and of those after it."""
    for k in range(SCALES):
        start = (3 * k + first_group) * model.stride
        clear(model.drift.channels.averages + start, (3 - first_group) * model.stride)


@step
def _chance(gain: float) -> float:
    """The variance of an average with this gain, for independent events of variance 1."""
    return BLOCK * gain / (2.0 - gain)


@step
def loudness(model: Model, c: int, scales: int, limit: float) -> Lanes:
    """Above 1 for each channel, from `c` on, that strays by `limit` variances and matters."""
    channels, count = model.drift.channels, 3 * model.stride
    loudest, least, gain = repeat(0.0), load(channels.least, c) * (0.64 * BLOCK * BLOCK), 1.0
    for k in range(scales):
        average = load(channels.averages, k * count + c)
        variance = at_least(load(channels.variances, min(k, SCALES - 2) * count + c), repeat(1.0))
        # Slow averages cross a line by chance less often, so theirs can be lower.
        needed = at_least(variance * ((limit - 2.0 * k) * _chance(gain)), least)
        loudest = at_least(average * average / needed, loudest)
        gain *= GAIN
    return loudest


@step
def has_turned(model: Model) -> bool:
    """Whether a coefficient has lately gone much further than over the trial as a whole."""
    channels, trial, scale = model.drift.channels, model.drift.trial, 2 * 3 * model.stride
    for c in range(model.size if trial.age > 24 * BLOCK else 0):
        lately, overall = channels.averages[scale + c], trial.sums[c] * BLOCK / trial.age
        clear = lately * lately > 12.0 * _chance(GAIN**2) * max(channels.variances[scale + c], 1.0)
        if clear and overall / lately < 0.5 and lately * lately > BLOCK**2 * channels.least[c]:
            return True
    return False


@step
def suspect(model: Model, scales: int, limit: float) -> int:
    """The loudest channel, or -1 if none is loud."""
    found, loudest = -1, 1.0
    for c in range(0, 3 * model.stride, LANES):
        lanes = loudness(model, c, scales, limit)
        if largest(lanes) > loudest:
            loudest = largest(lanes)
            for lane in range(LANES):
                found = c + lane if lanes[lane] == loudest else found
    return found
