"""What a trial proves. Evidence is measured in squared standard errors.

New coefficients come first, since they also look like more noise. They are tested by likelihood
ratios that take the noise from the trial itself, so a change in the noise does not mislead them.
Only if they are not proven are the inputs tested, and then the noise.
"""

import math

from streamfit.model.drift import attribution, confirmation
from streamfit.model.drift.baseline import YOUNG
from streamfit.model.drift.calibration import inflation
from streamfit.model.drift.state import BLOCK, CLIP, MEAN, SPREAD
from streamfit.model.moments import start_of
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

NOTHING = -1
_PROOF = 27.0
_PROOF_FORETOLD = 19.0  # For the one channel that was accused beforehand, not picked from many.


@step
def significant_change(model: Model, settings: Settings, work: Workspace) -> int:
    """The channel that leads a proven change, or `NOTHING`."""
    attribution.load_moments(model, model.drift.test.comoments, False, work)
    lead = _moved_coefficient(model, settings, work)
    if (
        lead != NOTHING
        or model.drift.test.decided
        or model.drift.test.age < confirmation.patience(model)
    ):
        return lead
    return _shifted_channel(model, settings, work)


@step
def _proof(model: Model) -> float:
    return _PROOF + 2.0 * math.log(1.0 + model.size / 16.0)


@step
def _likelihood_ratio(model: Model, explained: float, left: float, events: float) -> float:
    """The evidence in explaining this much variance, if events were independent."""
    return events * math.log(1.0 + explained / _believed(model, left)) / confirmation.doubt(model)


@step
def _believed(model: Model, variance: float) -> float:
    """A short run of skewed noise can be free of large values, and then looks like a shift."""
    share = min(max(192.0 / confirmation.effective_events(model), 0.15), 1.0)
    return max(variance, share * model.drift.baseline.noise**2)


@step
def _is_proven_alone(model: Model, j: int, evidence: float) -> bool:
    test, events = model.drift.test, confirmation.effective_events(model)
    needed = (
        _PROOF_FORETOLD if j == test.trigger and events > confirmation.PATIENCE else _proof(model)
    )
    # A likelihood ratio can be swayed by a few events, or by noise that has turned uneven.
    widespread = test.sums[j] ** 2 > min(0.7 * needed, events / 5.0) * test.squares[j]
    return evidence > needed and widespread


@step
def _moved_coefficient(model: Model, settings: Settings, work: Workspace) -> int:
    """Test each coefficient alone, and then all together."""
    drift, events, variance = (
        model.drift,
        confirmation.effective_events(model),
        attribution.variance(work),
    )
    level = settings.intercept * work.moments[start_of(0)] ** 2
    proven, tilted, lead, strongest, worst = False, False, 0, 0.0, 1.0
    for j in range(model.size):
        tilt = variance * work.matrix[j * model.stride] ** 2 if j else 0.0
        inflated = inflation(model, j, events)
        evidence = _likelihood_ratio(model, tilt if j else level, variance - tilt, events - 3.0)
        evidence /= inflated
        proven |= _is_proven_alone(model, j, evidence)
        tilted |= j > 0 and evidence > attribution.CLEAR
        worst = max(worst, inflated)
        if evidence > strongest:
            lead, strongest = j, evidence
    swept = attribution.sweep_in(model, events, work)
    left = variance * work.matrix[0]
    explained = level + variance - left
    together = _likelihood_ratio(model, explained, left, events - swept / 2 - 3.0) / worst
    # Laurent and Massart's bound on the tail of chi-squared, at a chance of exp(-13).
    proven |= together > drift.reference.rank + 2.0 * math.sqrt(13.0 * drift.reference.rank) + 26.0
    error = math.sqrt(_believed(model, left) * inflation(model, lead, events) / events)
    least = math.sqrt(
        max(drift.baseline.squared_error, drift.baseline.noise**2) * settings.min_change
    )
    matters = explained - swept * left / events > (least + 1.5 * error) ** 2
    # A shift of the level may be a slope's doing, which takes longer to show.
    ripe = events >= BLOCK and (tilted or drift.test.age >= 6 * BLOCK)
    return lead if proven and matters and ripe else NOTHING


@step
def _shifted_channel(model: Model, settings: Settings, work: Workspace) -> int:
    drift, noise = model.drift, SPREAD * model.stride
    lead, strongest = NOTHING, _proof(model)
    for c in range(MEAN * model.stride, 3 * model.stride):
        evidence = shift_evidence(model, c, settings) if c % model.stride else 0.0
        if evidence > strongest:
            lead, strongest = c, evidence
    if lead != NOTHING:
        return lead
    # Errors that new coefficients would remove are not noise, even if those are not yet proven.
    left = work.matrix[0] * attribution.variance(work) / drift.baseline.noise**2
    baseline = drift.baseline.squares[0]
    agrees = left > 1.4 * baseline if drift.test.sums[noise] > 0.0 else left < baseline
    return noise if agrees and shift_evidence(model, noise, settings) > strongest else NOTHING


@step
def shift_evidence(model: Model, c: int, settings: Settings) -> float:
    """The evidence that a mean or a spread moved, or 0 if the move is too small to matter."""
    drift, stride, events = model.drift, model.stride, model.drift.test.shares
    j, least = c % stride, drift.moving.least[c]
    # The spread of a feature that is mostly 0, such as rain, comes and goes with its rare values.
    if j > settings.features or (j and c > SPREAD * stride and drift.baseline.squares[j] < 0.75):
        return 0.0
    baseline, mean = drift.baseline.squares[j], drift.test.sums[MEAN * stride + j] / events
    square = baseline + drift.test.sums[SPREAD * stride + j] / events - mean * mean
    if c < SPREAD * stride:
        shift, scale = mean, max(1.0, square)
        matters = shift * shift > least
    else:
        shift, scale = square - baseline, max(1.0, square) ** 2
        least = least if j else 0.05 * max(drift.moving.powers[c], 1.0)
        ratio = max(square, baseline) / max(min(square, baseline), 1e-3)
        matters = shift * shift > least and ratio > 1.0 + max(0.5, settings.min_change)
        matters &= shift > 0.0 or abs(mean) < CLIP / 2.0  # Or it is only the clipping.
    basis = max(drift.baseline.input_events if j else drift.baseline.noise_events, YOUNG)
    error = scale * inflation(model, c, events) * (1.0 / min(events, drift.test.age) + 1.0 / basis)
    return shift * shift / error if matters else 0.0
