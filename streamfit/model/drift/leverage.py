"""How far the reference must extrapolate: to one event, or to the events of a test.

An event that breaks a dependency among the features (a new level, a constant that starts to vary)
is novel. The reference cannot predict it at all.
"""

from streamfit.model.drift.confirmation import effective_events
from streamfit.model.moments import clear, start_of
from streamfit.model.normal_equations import WORST_CONDITION
from streamfit.model.state import WEIGHT, Model
from streamfit.model.sweep import ROUNDING, TINY, entry
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, load, repeat, total

_IDENTIFIED = -1.0


@step
def keep_row(model: Model, i: int, work: Workspace) -> None:
    """Keep a row of the reference's swept matrix, in the user's units."""
    reference, stride, scales = model.drift.reference, model.stride, work.scales
    row, identified = reference.inverse + i * stride, work.matrix[i * stride + i] < 0.0
    clear(row, stride)
    growth = 1.0
    for j in range(1, i + 1 if identified else model.size):
        if work.matrix[j * stride + j] < 0.0 and scales[i]:
            value = entry(work.matrix, stride, i, j)
            if identified:
                twice = 2.0 if j < i else 1.0
                row[j] = -twice * value * scales[i] * scales[j] / work.moments[WEIGHT]
            else:
                row[j] = value * scales[j] / scales[i]
                growth += value * value
    if identified:
        reference.slack[i] = _IDENTIFIED
    elif scales[i]:
        reference.slack[i] = 100.0 * growth / (WORST_CONDITION * scales[i] ** 2)
    else:
        reference.slack[i] = 100.0 * (ROUNDING * work.moments[start_of(i)] ** 2 + TINY)


@step
def leverage_of(model: Model, deviation: Doubles) -> tuple[float, bool]:
    """The leverage of a point this far from the centre, at weight 1, and whether it is novel."""
    reference = model.drift.reference
    terms, novel = repeat(0.0), False
    for i in range(1, model.size):
        row, identified = reference.inverse + i * model.stride, reference.slack[i] == _IDENTIFIED
        products, j = repeat(0.0), 0
        while j < (i + 1 if identified else model.size):
            products += load(row, j) * load(deviation, j)
            j += LANES
        if identified:
            terms += products * deviation[i]
        elif (deviation[i] - total(products)) ** 2 > reference.slack[i]:
            novel = True
    return abs(total(terms)), novel


@step
def reference_error(model: Model) -> float:
    """What the reference's own error multiplies variances by, for all coefficients together."""
    drift = model.drift
    share = effective_events(model) / drift.reference.fitted_count
    extrapolation = max(drift.test.leverage - 1.25 * share * drift.reference.rank, 0.0)
    return 1.0 + share * _noisier(model) + extrapolation


@step
def reference_error_of(model: Model, j: int, work: Workspace) -> float:
    """The same for one coefficient, which errs with each feature that it goes with in the test.

    The test's correlations must be in `work`.
    """
    drift, point = model.drift, work.deviation
    for k in range(1, model.size):
        if j:
            correlation = entry(work.matrix, model.stride, j, k)
            point[k] = correlation / work.scales[k] if work.scales[k] else 0.0
        else:
            point[k] = work.moments[start_of(k)] - drift.reference.centre[k]
    share = 0.0 if j else effective_events(model) / drift.reference.fitted_count
    return 1.0 + (share + work.moments[WEIGHT] * leverage_of(model, point)[0]) * _noisier(model)


@step
def _noisier(model: Model) -> float:
    """Where the noise has fallen, the reference's error is still as the old noise made it."""
    return max(model.drift.reference.variance / model.drift.baseline.noise**2 - 0.5, 1.0)
