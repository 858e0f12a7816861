"""The loop over events: predict each one, and then learn it.

Kernels allocate nothing. When an event needs a new model, a new level or more room in a window,
the loop stops before it, Python makes the room, and the loop goes on from the same event. So
growth happens at the same event however the stream was cut into batches.
"""

import math

from streamfit.events import NO_MODEL, NO_TIME
from streamfit.model import (
    inputs,
    interval,
    level,
    pending,
    preconditioner,
    prediction,
    score,
    screening,
    sgd,
    state,
    window,
)
from streamfit.model.drift.detector import detect
from streamfit.model.inputs import Job, Shared, as_job, as_shared
from streamfit.model.normal_equations import solve
from streamfit.model.screen import restart
from streamfit.model.screen.state import GOOD, IMPUTED
from streamfit.model.shapes import PANEL
from streamfit.model.state import Model, PredictionRecord, Settings, as_model, as_record
from streamfit.model.workspace import Workspace, as_workspace
from streamfit.native.jit import step, stepped_kernel

DONE, NEW_MODEL, NEW_LEVEL, FULL_QUEUE, DIVERGED, ALARM, BURST, RESTART = range(8)
"""Why the loop stopped."""
UNKNOWN, REFUSED = -1, -2
"""In place of a model's index: a key that has not been looked at, and one that gets no model."""

WEIGHT_MEMORY = 1000
"""SGD takes a weight relative to the mean of about this many."""
DIVERGENCE = 1e6
"""The plain rule has diverged when its prediction is this many times the largest label."""


@stepped_kernel
def run(shared_address: int, job_address: int) -> int:
    """Go through a job from `next`, and say why it stopped."""
    shared, job = as_shared(shared_address), as_job(job_address)
    settings, work = shared.settings, as_workspace(shared.work)
    fetched, has_missing = -PANEL, False
    for i in range(job.next, job.count):
        job.next = i
        if i >= fetched + PANEL:
            fetched, has_missing = i, inputs.fetch(job, shared, work)
        index = job.models[job.keys[i] if job.keyed else 0]
        slot = job.slots[i] if job.has_records else -1
        issued = work.record if slot < 0 else as_record(job.records + slot * state.RECORD_SIZE)
        is_request = job.keyed and not job.only_predict and math.isnan(job.y[i])
        if index < 0 and not is_request:
            if index == UNKNOWN and not job.only_predict:
                return NEW_MODEL
            job.values[i] = job.lowers[i] = job.uppers[i] = job.surprises[i] = math.nan
            job.model_events[i] = issued.model_events = NO_MODEL
            continue
        model = as_model(shared.addresses[index] if index >= 0 else shared.blank)
        learns = not job.only_predict and not math.isnan(job.y[i])
        if learns and model.window.length == model.window.room < settings.window_blocks:
            return FULL_QUEUE
        inputs.read_features(model, i - fetched, has_missing, settings, work)
        needs_column = settings.categories and inputs.read_levels(
            model, job, learns, settings, work
        )
        if slot >= 0 and learns and issued.model_events == NO_MODEL:
            issued = work.record  # The earlier prediction was not this model's.
        prediction.predict(model, work.record if learns else issued, job, shared, work)
        if not job.is_predicted:
            job.values[i], job.model_events[i] = issued.value, int(issued.model_events)
            job.lowers[i] = issued.value - issued.half_width
            job.uppers[i] = issued.value + issued.half_width
            job.surprises[i] = interval.surprise(job.y[i], issued)
        job.is_predicted = needs_column
        if needs_column:
            return NEW_LEVEL
        if learns:
            shared.changed[index] = 1
            job.learned += 1
            reason = _learn(model, issued, job, shared)
            if reason != DONE:
                job.next = i + 1
                return reason
    job.next = 0
    return DONE


@step
def _learn(model: Model, issued: PredictionRecord, job: Job, shared: Shared) -> int:
    """Learn `work.row`. `work.record` is its prediction now, and `issued` the one that was made."""
    settings, work = shared.settings, as_workspace(shared.work)
    label, weight = work.row[0], job.weights[job.next] if job.weighted else 1.0
    work.time = job.times[job.next] if job.timed and job.times[job.next] != NO_TIME else math.nan
    if settings.block_ms:
        window.advance_to(model, job.times[job.next], settings, work)
    model.events += 1
    score.record(model, label, weight, issued)
    if not issued.model_events:
        issued = work.record  # An untrained model's error says nothing of later ones.
    verdict, stop, robust_weight = GOOD, DONE, 1.0
    is_usual = not work.suspects.blamed
    is_auto = settings.optimizer == state.AUTO
    if is_auto and weight > 0.0:
        verdict, is_burst = screening.screen(model, job, shared, work)
        stop = BURST if is_burst else DONE
    is_usual &= not verdict and model.screen.outliers.huge_at != model.events
    if weight > 0.0 and issued.model_events and is_usual:
        interval.learn(model, issued, work)
    elif verdict and model.screen.run.is_followed:
        interval.calibrate(model, abs(label - issued.value), issued)
    if not is_auto:
        model.largest_label = max(model.largest_label, abs(label))
        if not abs(work.record.value) <= DIVERGENCE * model.largest_label:
            return DIVERGED
        sgd.plain_step(model, weight, settings, work)
    elif weight > 0.0 and verdict <= IMPUTED:
        robust_weight = _learn_auto(model, issued, weight, shared)
        if model.events <= restart.LAST_EVENT and restart.is_due(model, work):
            stop = RESTART
    if verdict:
        robust_weight = 0.0
    if settings.fill_with_mean and weight > 0.0:
        inputs.track_means(model, job, shared, robust_weight)
    pending.append(model, weight, robust_weight, work)
    if model.steps > model.preconditioner.next_refresh:
        preconditioner.refresh(model, settings, work)
    if model.events == model.window.next_refit:
        _refit(model, settings, work)
    if verdict or stop:
        return stop
    job.signal = detect(model, weight, settings, work)
    return ALARM if job.signal else DONE


@step
def _learn_auto(model: Model, issued: PredictionRecord, weight: float, shared: Shared) -> float:
    """Take the default optimizer's SGD step, and return the event's robust weight."""
    settings, work, relative = shared.settings, as_workspace(shared.work), 1.0
    model.steps += 1
    if weight != model.mean_weight:
        model.mean_weight += (weight - model.mean_weight) / min(model.steps, WEIGHT_MEMORY)
        relative = weight / model.mean_weight
    robust_weight = preconditioner.robust_weight(model, work)
    sgd.auto_step(model, relative, settings, work)
    if model.steps == 1:
        return robust_weight
    errors = work.row[0] - issued.lanes
    sgd.update_costs(model, errors, robust_weight * relative, settings.huber, work)
    if model.steps % sgd.BLEND_EVERY == 0:
        sgd.blend(model)
        if settings.l2:
            sgd.apply_penalty(model, settings.l2, work)
    if robust_weight < 1.0:
        # Far from the data, θ's error is mostly its own, and says little of the next.
        relative /= 1.0 + model.sgd.uncertainty * abs(work.distance)
    level.learn(model, issued, min(relative, 1.0), work)
    return robust_weight


@step
def _refit(model: Model, settings: Settings, work: Workspace) -> None:
    """Solve the normal equations on the window as it stands, and compare SGD with them."""
    in_block = model.events % settings.refit_every
    if not in_block and not settings.block_ms:
        window.close_block(model, work)
    window.gather(model, work)
    sgd.coefficients(model, work.theta)
    solve(model.fit, model.size, model.stride, settings, work)
    regular = model.events - in_block + settings.refit_every
    is_early = model.events < settings.refit_every
    model.window.next_refit = min(2 * model.events, regular) if is_early else regular
