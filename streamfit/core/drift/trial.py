"""A trial: fresh events, gathered after a channel grew loud, decide whether and what changed.

The events that raised the suspicion are not heard again. So the test is not biased by having
picked the loudest channel, a short burst is over before it is judged, and nearly all the evidence
comes from after the change. Evidence is measured in squared standard errors.
"""

import math

from streamfit.core.drift import attribution
from streamfit.core.drift.channels import inflation
from streamfit.core.drift.state import BLOCK, CLIP, MEAN, SPREAD
from streamfit.core.drift.usual import YOUNG, tamed
from streamfit.core.lanes import LANES, load, store
from streamfit.core.moments import add, clear, start_of
from streamfit.core.state import WEIGHT, Model, Settings
from streamfit.core.work import Work
from streamfit.jit import outline, step

NOTHING = -1
PATIENCE = 256
"""New coefficients look like more noise at first, so they get this many events to show."""
_PROOF = 27.0
_PROOF_FORETOLD = 19.0  # For the one channel that was named beforehand, and not picked from many.
_LONGEST = 4096


@step
def begin(model: Model, accused: int) -> None:
    trial = model.drift.trial
    trial.accused, trial.shares = accused, 0.0
    trial.running, trial.age, trial.urgent, trial.decided, trial.leverage = 1, 0, 0, 0, 0.0
    trial.next_look = 2 * BLOCK
    clear(trial.tally, (model.size + 3) * model.stride)
    clear(trial.sums, 3 * model.stride)
    clear(trial.squares, model.stride)


@step
def hear(model: Model, work: Work) -> None:
    drift, label = model.drift, work.row[0]
    trial, event = drift.trial, drift.event
    work.row[0] = tamed(drift, CLIP * drift.usual.noise)
    add(trial.tally, work.row, event.weight * event.trust, model.size, model.stride, work.spare)
    work.row[0] = label
    trial.shares += event.share
    trial.leverage += event.trust * event.leverage


@step
def end_block(model: Model) -> None:
    trial, channels = model.drift.trial, model.drift.channels
    trial.age += BLOCK
    for c in range(0, 3 * model.stride, LANES):
        store(trial.sums, c, load(trial.sums, c) + load(channels.averages, c))
    for c in range(0, model.stride, LANES):
        store(trial.squares, c, load(trial.squares, c) + load(channels.squares, c))


@step
def events_heard(model: Model) -> float:
    trial = model.drift.trial
    return min(trial.tally[WEIGHT] / model.drift.usual.weight, float(trial.age))


@step
def _doubt(model: Model) -> float:
    """What the reference's own error multiplies variances by. Extrapolating adds to it."""
    reference = model.drift.reference
    share = events_heard(model) / reference.fitted_count
    # Where the noise has fallen, the reference's error is still as the old noise made it.
    noisier = max(reference.variance / model.drift.usual.noise**2 - 0.5, 1.0)
    return (
        1.0 + share * noisier + max(0.0, model.drift.trial.leverage - 1.25 * share * reference.rank)
    )


@step
def is_spent(model: Model) -> bool:
    """Whether more events would prove little more."""
    age = model.drift.trial.age
    return age >= _LONGEST or (age >= 2 * max(PATIENCE, 2 * model.size) and _doubt(model) > 4.0)


@outline
def verdict(model: Model, settings: Settings, work: Work) -> int:
    """The channel that leads a proven change, or `NOTHING`."""
    trial, noise = model.drift.trial, SPREAD * model.stride
    trial.next_look = int(1.15 * trial.age)
    needed = _PROOF + 2.0 * math.log(1.0 + model.size / 16.0)
    attribution.load_moments(model, trial.tally, False, work)
    lead = _moved_coefficient(model, needed, settings, work)
    if lead != NOTHING or trial.decided or trial.age < max(PATIENCE, 2 * model.size):
        return lead
    strongest = needed
    for c in range(MEAN * model.stride, 3 * model.stride):
        if c % model.stride and shift_evidence(model, c, settings) > strongest:
            lead, strongest = c, shift_evidence(model, c, settings)
    if lead != NOTHING:
        return lead
    # Errors that new coefficients would remove are not noise, even if those are not yet proven.
    left = work.matrix[0] * attribution.variance(work) / model.drift.usual.noise**2
    usual = model.drift.usual.squares[0]
    agrees = left > 1.4 * usual if trial.sums[noise] > 0.0 else left < usual
    return noise if agrees and shift_evidence(model, noise, settings) > needed else NOTHING


@step
def _moved_coefficient(model: Model, needed: float, settings: Settings, work: Work) -> int:
    """Test each coefficient alone and all together, by likelihood ratios.

    These take the noise from the trial itself, so a change in the noise does not mislead them.
    """
    drift, events = model.drift, events_heard(model)
    trial, reference = drift.trial, drift.reference
    doubt = _doubt(model)
    variance, level = (
        attribution.variance(work),
        settings.intercept * work.moments[start_of(0)] ** 2,
    )
    # A short run of skewed noise can be free of large values, and then looks like a clean shift.
    floor = drift.usual.noise**2 * min(max(192.0 / events, 0.15), 1.0)
    proven, tilted, lead, strongest, worst = False, False, 0, 0.0, 1.0
    for j in range(model.size):
        explained = variance * work.matrix[j * model.stride] ** 2 if j else level
        ratio = 1.0 + explained / max(variance - explained if j else variance, floor)
        worst = max(worst, inflation(model, j, events))
        evidence = (events - 3.0) * math.log(ratio) / (doubt * inflation(model, j, events))
        # A likelihood ratio can be swayed by a few events, or by noise that has turned uneven.
        bar = _PROOF_FORETOLD if j == trial.accused and events > PATIENCE else needed
        widespread = trial.sums[j] ** 2 > min(0.7 * bar, events / 5.0) * trial.squares[j]
        proven |= evidence > bar and widespread
        tilted |= j > 0 and evidence > attribution.CLEAR
        if evidence > strongest:
            lead, strongest = j, evidence
    swept = attribution.sweep_in(model, events, work)
    explained, left = level + variance * (1.0 - work.matrix[0]), variance * work.matrix[0]
    ratio = 1.0 + explained / max(left, floor)
    together = (events - swept / 2 - 3.0) * math.log(ratio) / (doubt * worst)
    # Laurent and Massart's bound on the tail of chi-squared, at a chance of exp(-13).
    proven |= together > reference.rank + 2.0 * math.sqrt(13.0 * reference.rank) + 26.0
    error = max(left, floor) * inflation(model, lead, events) / events
    cost = max(drift.usual.squared_error, drift.usual.noise**2)
    least = math.sqrt(cost * settings.min_change) + 1.5 * math.sqrt(error)
    matters = explained - swept * left / events > least * least
    # A shift of the level may be a slope's doing, which takes longer to show.
    ripe = events >= BLOCK and (tilted or trial.age >= 6 * BLOCK)
    return lead if proven and matters and ripe else NOTHING


@step
def shift_evidence(model: Model, c: int, settings: Settings) -> float:
    """The evidence that a mean or a spread moved, or 0 if the move is too small to matter."""
    drift, stride, events = model.drift, model.stride, model.drift.trial.shares
    j, least = c % stride, drift.channels.least[c]
    # The spread of a feature that is mostly 0, such as rain, comes and goes with its rare values.
    if j > settings.features or (j and c > SPREAD * stride and drift.usual.squares[j] < 0.75):
        return 0.0
    usual, mean = drift.usual.squares[j], drift.trial.sums[MEAN * stride + j] / events
    square = usual + drift.trial.sums[SPREAD * stride + j] / events - mean * mean
    if c < SPREAD * stride:
        shift, scale = mean, max(1.0, square)
        matters = shift * shift > least
    else:
        shift, scale = square - usual, max(1.0, square) ** 2
        least = least if j else 0.05 * max(drift.channels.powers[c], 1.0)
        ratio = max(square, usual) / max(min(square, usual), 1e-3)
        matters = shift * shift > least and ratio > 1.0 + max(0.5, settings.min_change)
        matters &= shift > 0.0 or abs(mean) < CLIP / 2.0  # Or it is only the clipping.
    basis = max(drift.usual.input_events if j else drift.usual.noise_events, YOUNG)
    error = scale * inflation(model, c, events) * (1.0 / min(events, drift.trial.age) + 1.0 / basis)
    return shift * shift / error if matters else 0.0
