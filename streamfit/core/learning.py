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
from streamfit.core.lanes import LANES, Doubles, repeat, store, total
from streamfit.core.normal_equations import solve
from streamfit.core.state import Model, Settings, Ticket, as_model, as_ticket
from streamfit.core.structs import Integers, Struct, struct, viewer
from streamfit.core.work import Work, as_work
from streamfit.jit import step, stepped_kernel

TICKET_SIZE = ctypes.sizeof(Ticket) // 8
DONE, NEW_MODEL, NEW_LEVEL, FULL_QUEUE, DIVERGED, ALARM = range(6)
"""Why the loop stopped."""
UNKNOWN, REFUSED = -1, -2
"""In place of a model's index: a key that has not been looked at, and one that gets no model."""

DIVERGENCE = 1e12
"""The plain rule has blown up when its error is this many times the largest label."""


@struct
class Bank(Struct):
    """What all models share."""

    settings: Settings
    work: int
    addresses: Integers
    changed: Integers
    columns: Integers
    """The column of `x` that holds each feature, in sorted order."""


@struct
class Job(Struct):
    """One batch. Its arrays have a row for each event, unless they say otherwise."""

    count: int
    next: int
    only_predict: int
    category: int
    """The category that the loop stopped for."""
    full_category: int
    """At the next event, categories before this one get no new column."""
    level_overflows: int
    signal: int
    row_step: int
    column_step: int
    x: Doubles
    y: Doubles
    weighted: int
    weights: Doubles
    times: Integers
    level_ids: Doubles
    keyed: int
    keys: Integers
    models: Integers
    """The index of each key's model."""
    ticketed: int
    slots: Integers
    tickets: Doubles
    values: Doubles
    lowers: Doubles
    uppers: Doubles
    model_events: Integers


as_bank = viewer(Bank)
as_job = viewer(Job)


@stepped_kernel
def run(bank_address: int, job_address: int) -> int:
    """Go through a job from `next`, and say why it stopped."""
    bank, job = as_bank(bank_address), as_job(job_address)
    settings, work = bank.settings, as_work(bank.work)
    for i in range(job.next, job.count):
        job.next = i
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
        _read_features(model, job, bank, work.row)
        if settings.categories and not _read_levels(model, job, learns, settings, work.row):
            return NEW_LEVEL
        work.row[0] = job.y[i] if learns else 0.0
        slot = job.slots[i] if job.ticketed else -1
        given = work.ticket if slot < 0 else as_ticket(job.tickets + slot * TICKET_SIZE)
        _predict(model, work.ticket if learns else given, work)
        job.values[i], job.model_events[i] = given.value, int(given.model_events)
        job.lowers[i] = given.value - given.half_width
        job.uppers[i] = given.value + given.half_width
        if learns:
            bank.changed[index] = 1
            reason = _learn(model, given, job, bank, work)
            if reason != DONE:
                job.next = i + 1
                return reason
    job.next = 0
    return DONE


@step
def _read_features(model: Model, job: Job, bank: Bank, row: Doubles) -> None:
    settings, x = bank.settings, job.x + job.next * job.row_step
    store(row, model.stride - LANES, repeat(0.0))
    columns, column_step = bank.columns, job.column_step
    for j in range(settings.features):
        value = x[columns[j] * column_step]
        if math.isnan(value):
            value = model.fill_means[j + 1] if settings.fill_with_mean else settings.fill_value
        row[j + 1] = value


@step
def _read_levels(model: Model, job: Job, learns: bool, settings: Settings, row: Doubles) -> bool:
    """Set the column of each category's level, or return False if one has to be added first."""
    first, overflows = settings.features + 1, 0
    for j in range(first, model.size):
        row[j] = 0.0
    for category in range(settings.categories):
        wanted = job.level_ids[job.next * settings.categories + category]
        own = overflow = 0
        for j in range(first, model.size):
            own = j if model.level_ids[j] == wanted else own
            overflow = j if model.level_ids[j] == -1 - category else overflow
        if own or overflow:
            row[own if own else overflow] = 1.0
        elif learns and category >= job.full_category:
            job.category = category
            return False
        overflows += learns and not own
    job.level_overflows += overflows
    job.full_category = 0
    return True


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
        _track_means(model, job, bank, trust)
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
    model.mean_weight += (weight - model.mean_weight) / min(model.steps, 1000)
    trust = spread.trust(model, work)
    relative = weight / model.mean_weight
    sgd.auto_step(model, label - now.lanes, relative, settings, work)
    sgd.judge(model, given, trust * relative, settings, work)
    level.follow(model, label - now.without_level, given, min(trust * relative, 1.0), work)
    return trust


@step
def _track_means(model: Model, job: Job, bank: Bank, trust: float) -> None:
    """Average the values that each feature really had, to fill the missing ones with."""
    x, means, counts = job.x + job.next * job.row_step, model.fill_means, model.fill_counts
    for j in range(1, bank.settings.features + 1):
        value = x[bank.columns[j - 1] * job.column_step]
        if trust and not math.isnan(value):
            counts[j] += trust
            means[j] += (value - means[j]) * (trust / counts[j])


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
