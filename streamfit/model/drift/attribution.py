"""Which coefficients moved, and by how much: a stepwise regression of residuals on features.

Features are swept in greedily, which also measures all that new slopes could explain. Then the
weakest are swept out again until each that remains is significant. Naming few features keeps
their estimates precise, and picks the right one of a set of dummies.

Everything here works on `work.moments`, whose column 0 is a residual, and on `work.matrix`.
"""

import math

from streamfit.model.drift.calibration import inflation
from streamfit.model.moments import pack, start_of
from streamfit.model.state import WEIGHT, Model, Settings
from streamfit.model.sweep import correlate, sweep
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import Doubles

CLEAR = 13.0
"""The squared standard errors that it takes to be named, once an alarm has fired."""
_BETTER = 7.0  # The evidence by which one slope must beat the intercept.
_MOST_NAMED = 64.0


@step
def load_moments(model: Model, comoments: Doubles, earlier: bool, work: Workspace) -> None:
    """Load co-moments of residuals, or of targets less what the `earlier` fit predicts."""
    moments, before = work.moments, model.drift.report.before
    pack(moments, comoments, model.size, model.stride)
    residual = moments + start_of(0)
    for i in range(1, model.size if earlier else 0):
        column = moments + start_of(i)
        with_target = column[2]
        for j in range(1, model.size):
            column[2] -= before[j] * moments[start_of(max(i, j)) + 2 + min(i, j)]
        residual[0] -= before[i] * column[0]
        residual[2] = residual[2] - before[i] * (with_target + column[2])
    residual[0] -= before[0] if earlier else 0.0
    correlate(model.size, model.stride, work.unpenalised, work)


@step
def variance(work: Workspace) -> float:
    """Of the residual, before any sweep."""
    return 1.0 / work.scales[0] ** 2 if work.scales[0] else 0.0


@step
def multiplicity(model: Model) -> float:
    """The further evidence that is needed because one of many coefficients is picked."""
    return 2.0 * math.log(1.0 + model.size / 16.0)


@step
def _is_swept(matrix: Doubles, stride: int, j: int) -> bool:
    """A swept diagonal is -1 or less. A redundant feature's is a rounding error of either sign."""
    return matrix[j * stride + j] < -0.5


@step
def _gain(matrix: Doubles, stride: int, j: int) -> float:
    """The share of the variance that feature j explains, given the others that are swept in."""
    return matrix[j * stride] ** 2 / abs(matrix[j * stride + j])


@step
def sweep_in(model: Model, events: float, work: Workspace) -> int:
    """Regress the residual on as many features as there are events for. Return how many."""
    matrix, stride, most = work.matrix, model.stride, int(min(events / 4.0, _MOST_NAMED))
    for swept in range(most):
        best, best_gain = 0, 0.0
        for j in range(1, model.size):
            if matrix[j * stride + j] > 1e-8 and _gain(matrix, stride, j) > best_gain:
                best, best_gain = j, _gain(matrix, stride, j)
        if not best:
            return swept
        sweep(matrix, best, model.size, stride, work.spare)
    return most


@step
def keep_earlier_fit(model: Model) -> None:
    """Keep the reference as the fit that the coefficients moved from."""
    reference, report, stride = model.drift.reference, model.drift.report, model.stride
    report.before[0] = reference.centre[0]
    for j in range(1, model.size):
        report.before[j] = reference.theta[j]
        report.before[0] -= reference.theta[j] * reference.centre[j]
        offset = reference.comoments[stride + j] - reference.centre[j]
        squares = reference.comoments[(j + 3) * stride + j]
        report.information_before[j] = squares + reference.comoments[WEIGHT] * offset**2
    report.noise_before, report.count_before = model.drift.baseline.noise, reference.fitted_count


@step
def name_changes(model: Model, events: float, settings: Settings, work: Workspace) -> bool:
    """After `sweep_in`, write the new coefficients and their evidence. Say if any is clear."""
    report, matrix, stride = model.drift.report, work.matrix, model.stride
    needed = CLEAR + multiplicity(model)
    # The variance of an estimate, for a feature of variance 1.
    error = max(matrix[0] * variance(work), report.noise_before**2) / events
    level_error = error * inflation(model, 0, events) * (1.0 + events / report.count_before)
    shift = work.moments[start_of(0)] * settings.intercept
    strongest = _prune(model, events, error, shift * shift / level_error, work)
    if not strongest and settings.intercept and _name_one_slope(model, level_error, work):
        return True
    leverage, means = 1.0, work.direction
    for i in range(1, model.size):
        report.after[i], means[i] = report.before[i], 0.0
        if _is_swept(matrix, stride, i):
            move = matrix[i * stride] * work.scales[i] / work.scales[0]
            report.after[i] += move
            shift -= move * work.moments[start_of(i)]
            means[i] = work.moments[start_of(i)] * work.scales[i]
            for j in range(1, i + 1):
                leverage -= (2.0 if j < i else 1.0) * means[i] * matrix[i * stride + j] * means[j]
    evidence = shift * shift / (leverage * level_error)
    listed = settings.intercept and (evidence >= needed or not strongest)
    report.after[0], report.evidence[0] = report.before[0] + shift, evidence if listed else 0.0
    return max(strongest, report.evidence[0]) >= needed


@step
def _name_one_slope(model: Model, error: float, work: Workspace) -> bool:
    """See if one slope explains a shift of the residuals better than the intercept does.

    A new slope on a feature that is far from 0 shifts the mean residual long before it is clear.
    """
    report, moments = model.drift.report, work.moments
    shift, best, best_move, advantage = moments[start_of(0)], 0, 0.0, _BETTER * error
    for j in range(1, model.size):
        column = moments + start_of(j)
        product = column[2] / moments[WEIGHT] + column[0] * shift
        move = product / (column[2 + j] / moments[WEIGHT] + column[0] ** 2)
        if report.information_before[j] > 0.0 and move * product - shift * shift > advantage:
            best, best_move, advantage = j, move, move * product - shift * shift
    if not best or shift * shift < CLEAR * error:
        return False
    for j in range(model.size):
        report.after[j], report.evidence[j] = report.before[j], 0.0
    report.after[best] += best_move
    report.evidence[best] = (advantage + shift * shift) / error
    return True


@step
def _prune(model: Model, events: float, error: float, rival: float, work: Workspace) -> float:
    """Sweep out weak slopes, but for a last that beats the `rival`. Return the best evidence."""
    report, matrix, stride = model.drift.report, work.matrix, model.stride
    while True:
        weakest, least, strongest, named = 0, math.inf, 0.0, 0
        for j in range(1, model.size):
            report.evidence[j], known = 0.0, report.information_before[j]
            # A feature that the earlier fit never saw stays in, unnamed: it had no coefficient.
            if _is_swept(matrix, stride, j) and known > 0.0:
                earlier_error = 1.0 + work.moments[WEIGHT] / (work.scales[j] ** 2 * known)
                explained = _gain(matrix, stride, j) * variance(work)
                evidence = explained / (error * earlier_error * inflation(model, j, events))
                report.evidence[j], strongest, named = evidence, max(strongest, evidence), named + 1
                if evidence < least:
                    weakest, least = j, evidence
        if least >= CLEAR + multiplicity(model) or (named == 1 and least > rival):
            return strongest
        sweep(matrix, weakest, model.size, stride, work.spare)
