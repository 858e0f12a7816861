"""Learning one labelled event: the score, the screen, SGD, the window and the drift detector."""

from streamfit.events import LARGEST_VALUE
from streamfit.model import (
    class_weights,
    inputs,
    interval,
    level,
    loss,
    pending,
    preconditioner,
    prediction,
    score,
    sgd,
    window,
)
from streamfit.model.drift.detector import detect, note_withheld
from streamfit.model.inputs import ALARM, BURST, DIVERGED, DONE, RESTART, Job, Shared
from streamfit.model.normal_equations import solve_window
from streamfit.model.screen import restart
from streamfit.model.screen.state import BAD_LABEL, GOOD, IMPUTED
from streamfit.model.screening import screen
from streamfit.model.state import AUTO, Model, PredictionRecord, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import inlined_step, step

WEIGHT_MEMORY = 1000
"""SGD takes a weight relative to the mean of about this many."""
LEAST_CURVATURE = 3e-3
"""As a share of the mean. Without it, a level that has had only one outcome grows ever surer."""
DIVERGENCE = 1e6
"""The plain rule has diverged when its prediction is this many times the largest label."""


@step
def learn(model: Model, issued: PredictionRecord, job: Job, shared: Shared, work: Workspace) -> int:
    """Learn `work.row`, and give any reason to stop.

    `work.record` is the event's prediction now, and `issued` the one that was made for it.
    """
    settings, weight = shared.settings, job.weights[job.next] if job.weighted else 1.0
    work.time = inputs.read_time(job)
    if settings.block_ms:
        window.advance_to(model, job.times[job.next], settings, work)
    model.events += 1
    work.label, work.is_learned = work.row[0], False
    score.record(model, issued, job, work)
    if not issued.model_events:
        issued = work.record  # An untrained model's error says nothing of later ones.

    verdict, stop, robust_weight, was_usual = GOOD, DONE, 1.0, not work.suspects.blamed
    if settings.optimizer == AUTO and weight > 0.0:
        verdict, is_burst = screen(model, issued, job, shared, work)
        stop = BURST if is_burst else DONE
    is_ordinary = was_usual and verdict == GOOD and model.screen.outliers.huge_at != model.events
    if weight > 0.0 and issued.model_events and is_ordinary:
        interval.learn(model, issued, work)
    if work.link and weight > 0.0 and settings.optimizer == AUTO:
        weight = class_weights.sampled(model, work.label, weight)
    curvature = _linearise(model, work) if work.link else 1.0
    if settings.optimizer != AUTO:
        model.largest_label = max(model.largest_label, abs(work.label), 1.0 if work.link else 0.0)
        if not abs(work.record.value) <= DIVERGENCE * model.largest_label:
            return DIVERGED
        if work.link and weight > 0.0:
            _relative_weight(model, weight, model.events)
        _note_residuals(model, weight, curvature, settings, work)
        sgd.plain_step(model, weight, settings, work)
    elif weight > 0.0 and verdict <= IMPUTED:
        robust_weight = _learn_auto(model, issued, weight, curvature, settings, work)
        stop = RESTART if restart.is_due(model, work) and verdict == GOOD else stop

    robust_weight = robust_weight if verdict == GOOD else 0.0
    if settings.fill_with_mean and weight > 0.0:
        inputs.track_means(model, job, shared, robust_weight)
    if work.effects:  # A lone store would stall the wide loads that follow.
        work.row[0] -= work.effects
    # A working response holds only for a real label, and near a prediction that is believed.
    if work.is_partial or (work.link and verdict != GOOD):
        weight = 0.0
    pending.append(model, weight * curvature, robust_weight, work)
    if model.steps > model.preconditioner.next_refresh:
        preconditioner.refresh(model, settings, work)
    if model.events == model.window.next_refit:
        _refit(model, settings, work)
    if verdict == BAD_LABEL:
        note_withheld(model, settings, work)
    if verdict != GOOD or stop != DONE:
        return stop
    job.signal = detect(model, weight, settings, work)
    return ALARM if job.signal else DONE


@step
def _linearise(model: Model, work: Workspace) -> float:
    """Put the working response in the label's place, and give its weight."""
    eta = work.record.without_level
    bounded = prediction.believable(model, eta, work)
    if work.link == loss.LOG:  # Its bound has just learned this label.
        work.mean = loss.mean(work.link, bounded)
    least = LEAST_CURVATURE * min(model.sgd.curvature, 1.0)
    residual, curvature = loss.linearise(work.link, work.label, work.mean, least)
    # An η that is beyond belief, and wrong, must come all the way back.
    start = bounded if residual * (eta - bounded) < 0.0 else eta
    work.row[0] = max(-LARGEST_VALUE, min(start + residual, LARGEST_VALUE))
    return curvature


@inlined_step
def _relative_weight(model: Model, weight: float, count: int) -> float:
    if weight == model.mean_weight:
        return 1.0
    model.mean_weight += (weight - model.mean_weight) / min(count, WEIGHT_MEMORY)
    return weight / model.mean_weight


@step
def _learn_auto(
    model: Model,
    issued: PredictionRecord,
    weight: float,
    curvature: float,
    settings: Settings,
    work: Workspace,
) -> float:
    """Take the default optimizer's SGD step, and return the event's robust weight."""
    model.steps += 1
    relative = step_weight = _relative_weight(model, weight, model.steps - model.weighed_from)
    robust_weight = preconditioner.robust_weight(model, work)
    if work.link:
        step_weight = sgd.relative_curvature(model, relative * curvature, robust_weight)
    _note_residuals(model, relative * robust_weight, curvature, settings, work)
    sgd.auto_step(model, step_weight, settings, work)
    if model.steps == 1:
        return robust_weight
    errors = work.row[0] - issued.lanes
    sgd.update_costs(model, errors, robust_weight * step_weight, settings.huber, work)
    if model.steps % sgd.BLEND_EVERY == 0:
        sgd.blend(model)
        if settings.l2:
            sgd.apply_penalty(model, settings.l2, work)
    if robust_weight < 1.0:
        # Far from the data, θ's error is mostly its own, and says little of the next.
        relative /= 1.0 + model.sgd.uncertainty * abs(work.distance)
    if work.suspects.skips_level:
        return robust_weight
    if work.link:
        level.learn_linked(model, issued, relative, work)
    else:
        level.learn(model, issued, min(relative, 1.0), work)
    return robust_weight


@inlined_step
def _note_residuals(
    model: Model, weight: float, curvature: float, settings: Settings, work: Workspace
) -> None:
    work.is_learned, work.working_weight = weight > 0.0, weight * curvature
    work.residual = work.row[0] - work.record.without_level
    work.residual_with_level = work.label - work.record.value
    if work.link:
        work.residual_with_level /= curvature
    elif settings.huber:
        work.working_weight *= sgd.huber_weight(model, work.residual)


@step
def _refit(model: Model, settings: Settings, work: Workspace) -> None:
    """Solve the normal equations on the window as it stands, and compare SGD with them."""
    in_block = model.events % settings.refit_every
    if not in_block and not settings.block_ms:
        window.close_block(model, work)
    window.gather(model, work)
    sgd.coefficients(model, work.theta)
    solve_window(model.fit, model.size, model.stride, settings, work)
    regular = model.events - in_block + settings.refit_every
    is_early = model.events < settings.refit_every
    model.window.next_refit = min(2 * model.events, regular) if is_early else regular
