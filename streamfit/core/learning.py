"""The loop over events: predict each one, and then learn it.

Kernels allocate nothing. When an event needs a new model, a new level or more room in a window,
the loop stops before it, Python makes the room, and the loop goes on from the same event. So
growth happens at the same event however the stream was cut into batches.
"""

import ctypes
import math

from streamfit.core import chunks, level, score, sgd, spread, window
from streamfit.core.drift.detector import watch
from streamfit.core.events import NO_MODEL
from streamfit.core.machine import inputs
from streamfit.core.machine.inputs import Bank, Job, as_bank, as_job
from streamfit.core.machine.lanes import total
from streamfit.core.machine.shapes import CHUNK
from streamfit.core.machine.work import Work, as_work
from streamfit.core.normal_equations import solve
from streamfit.core.state import Model, Settings, Ticket, as_model, as_ticket
from streamfit.jit import step, stepped_kernel

TICKET_SIZE = ctypes.sizeof(Ticket) // 8
DONE, NEW_MODEL, NEW_LEVEL, FULL_QUEUE, DIVERGED, ALARM = range(6)
"""Why the loop stopped."""
UNKNOWN, REFUSED = -1, -2
"""In place of a model's index: a key that has not been looked at, and one that gets no model."""

WEIGHT_MEMORY = 1000
"""SGD takes a weight relative to the mean of about this many."""
DIVERGENCE = 1e6
"""The plain rule has blown up when its prediction is this many times the largest label."""


@stepped_kernel
def run(bank_address: int, job_address: int) -> int:
    """Go through a job from `next`, and say why it stopped."""
    bank, job = as_bank(bank_address), as_job(job_address)
    settings, work = bank.settings, as_work(bank.work)
    fetched, holed = -CHUNK, False
    for i in range(job.next, job.count):
        job.next = i
        if i >= fetched + CHUNK:
            fetched, holed = i, inputs.fetch(job, bank, work)
        index = job.models[job.keys[i] if job.keyed else 0]
        if index < 0:
            if index == UNKNOWN and not job.only_predict:
                return NEW_MODEL
            job.values[i] = job.lowers[i] = job.uppers[i] = math.nan
            job.model_events[i] = NO_MODEL
            continue
        model = as_model(bank.addresses[index])
        learns = not job.only_predict and not math.isnan(job.y[i])
        if learns and model.window.length == model.window.room < settings.window_blocks:
            return FULL_QUEUE
        inputs.read_features(model, i - fetched, holed, settings, work)
        if settings.categories and not inputs.read_levels(model, job, learns, settings, work.row):
            return NEW_LEVEL
        slot = job.slots[i] if job.ticketed else -1
        given = work.ticket if slot < 0 else as_ticket(job.tickets + slot * TICKET_SIZE)
        _predict(model, work.ticket if learns else given, work)
        job.values[i], job.model_events[i] = given.value, int(given.model_events)
        job.lowers[i] = given.value - given.half_width
        job.uppers[i] = given.value + given.half_width
        if learns:
            bank.changed[index] = 1
            job.learned += 1
            reason = _learn(model, given, job, bank, work)
            if reason != DONE:
                job.next = i + 1
                return reason
    job.next = 0
    return DONE


@step
def _predict(model: Model, ticket: Ticket, work: Work) -> None:
    ticket.lanes = sgd.predict(model, work)
    ticket.averages = model.level.averages
    ticket.without_level = total(ticket.lanes * model.sgd.shares)
    ticket.level = model.level.value
    ticket.value = ticket.without_level + ticket.level
    ticket.error_scale = model.score.error_scale
    old_enough = model.events >= score.INTERVAL_FROM
    ticket.half_width = model.score.quantile * ticket.error_scale if old_enough else math.nan
    ticket.mean_label, ticket.last_label = model.fit.mean_label, model.score.last_label
    ticket.model_events = model.events


@step
def _learn(model: Model, given: Ticket, job: Job, bank: Bank, work: Work) -> int:
    """Learn `work.row`. `work.ticket` is what the model says now, and `given` what it said then."""
    settings, label, now = bank.settings, work.row[0], work.ticket
    weight = job.weights[job.next] if job.weighted else 1.0
    if settings.block_ms:
        window.advance_to(model, job.times[job.next], settings, work)
    model.events += 1
    score.record(model, label, weight, given)
    trust = 1.0
    if settings.learning_rate:
        model.largest_label = max(model.largest_label, abs(label))
        if not abs(now.value) <= DIVERGENCE * model.largest_label:
            return DIVERGED
        sgd.plain_step(model, label - now.value, weight, settings, work)
    elif weight > 0.0:
        trust = _learn_auto(model, given, weight, settings, work)
    if settings.fill_with_mean and weight > 0.0:
        inputs.track_means(model, job, bank, trust)
    chunks.hold(model, weight, trust, work)
    if model.steps > model.spread.next_refresh:
        spread.refresh(model, settings, work)
    if model.events == model.window.next_refit:
        _refit(model, settings, work)
    job.signal = watch(model, weight, settings, work)
    return ALARM if job.signal else DONE


@step
def _learn_auto(
    model: Model, given: Ticket, weight: float, settings: Settings, work: Work
) -> float:
    label, now = work.row[0], work.ticket
    model.steps += 1
    relative = 1.0
    if weight != model.mean_weight:
        model.mean_weight += (weight - model.mean_weight) / min(model.steps, WEIGHT_MEMORY)
        relative = weight / model.mean_weight
    trust = spread.trust(model, work)
    sgd.auto_step(model, label - now.lanes, relative, settings, work)
    sgd.judge(model, given, trust * relative, settings, work)
    level.follow(model, label - now.without_level, given, min(trust * relative, 1.0), work)
    return trust


@step
def _refit(model: Model, settings: Settings, work: Work) -> None:
    """Solve the normal equations on the window as it stands, and compare SGD with them."""
    into_block = model.events % settings.refit_every
    if not into_block and not settings.block_ms:
        window.close_block(model, work)
    window.gather(model, work)
    sgd.coefficients(model, work.theta)
    solve(model.fit, model.size, model.stride, settings, work)
    regular = model.events - into_block + settings.refit_every
    young = model.events < settings.refit_every
    model.window.next_refit = min(2 * model.events, regular) if young else regular
