"""Deciding, now and then, which terms a model has and where their knots are.

A young model with `--auto-terms` tries all likely terms at once. Later it drops those that do not
lower its cost, and keeps trying a few at a time. When its cost jumps, it tries them all again.
"""

import math
from dataclasses import replace

import numpy as np

from streamfit.config.terms import YEAR
from streamfit.events import Floats
from streamfit.model.terms import knots, levels
from streamfit.model.terms.plan import MOST_AUTOMATIC, Inputs, TermPlan
from streamfit.model.terms.state import GRID_CELL
from streamfit.model.terms.tables import EffectTable, EffectTables, Knots, empty_hash_table
from streamfit.model.terms.variances import FIRST_PRIOR, GRADIENTS, TICKETS

FIRST = 24
LONGEST_WAIT = 16_000
"""Reviews come at doubling intervals up to this."""
YOUNG = 20_000
SHORTEST_TRIAL = 500
LEAST_GAIN = 5e-4
TRIALS = 4
JUMP = 1.5
LARGE = 10.0
MOST_CROSSED_LEVELS = 1000
SUM_OF_PRIORS = 0.3
"""New terms share this, so that many useless ones cost no more than a few."""
NEGLIGIBLE = 1e-280
"""Knots nearer together than this could not be divided by."""
LEAST_SAMPLE = 12
_NO_KNOTS = np.zeros(0)
LEVELS_AGE = 2000
"""A hash table loses the cells at a knot that moves, so it always has the knots of this age."""
FINER = 6
"""A short season gets this many times its knots, once it has events between them to fill those."""


def inputs_of(table: EffectTable, plan: TermPlan) -> Inputs:
    """In the order of its own cells."""
    return (*(plan.categories[n] for n in table.categories), *(a.source for a in table.axes))


def review(model: EffectTables, plan: TermPlan, linear: Floats) -> bool:
    """Change `model`, and say if its shape is new. `linear` is each input's importance in θ."""
    header, before, is_late = model.header, model.tables, model.header.delay > 0.0
    tables = {tuple(sorted(inputs_of(table, plan), reverse=True)): table for table in before}
    wanted = [*plan.fixed, *((category,) for category in plan.categories)]
    if plan.is_automatic and len(model.sampled):
        wanted += _selected(model, tables, plan, linear)
    elif plan.is_automatic:
        wanted += tables
    axes = _Axes(model, plan)
    prior = min(FIRST_PRIOR, SUM_OF_PRIORS / max(len(wanted), 1))
    made = (_fitted(inputs, tables.get(inputs), axes, prior) for inputs in dict.fromkeys(wanted))
    model.tables = [table for table in made if table is not None]

    kept = set(map(id, before))
    if any(t.term.mean_square > LARGE * header.noise for t in model.tables if id(t) not in kept):
        header.moved_at = header.events
    is_same = list(map(id, model.tables)) == list(map(id, before))
    has_same_terms = [id(t.term) for t in model.tables] == [id(t.term) for t in before]
    if not has_same_terms or (is_late and not len(model.tickets)):
        model.tickets = np.zeros((TICKETS * is_late, GRADIENTS + 2 * len(model.tables)))
        is_same = False
    _watch_ranges(model, plan)
    header.last_review, header.reviewed_noise = header.events, header.noise
    header.review_wait = max(FIRST, min(2 * header.review_wait, header.events, LONGEST_WAIT))
    header.next_review = header.events + header.review_wait
    return not is_same


def _selected(
    model: EffectTables, tables: dict[Inputs, EffectTable], plan: TermPlan, linear: Floats
) -> list[Inputs]:
    header, squares = model.header, (linear**2).tolist()
    for inputs, table in tables.items():
        for j in inputs if table.term.gain > LEAST_GAIN else ():
            squares[j] += table.term.mean_square
        if len(inputs) == 1 and table.term.used > MOST_CROSSED_LEVELS:
            squares[inputs[0]] = np.nan
    random = np.random.default_rng(header.events)
    likely = plan.candidates(np.sqrt(squares), random)
    chosen = [
        inputs
        for inputs, table in tables.items()
        if table.term.gain > LEAST_GAIN or table.term.events < SHORTEST_TRIAL
    ]
    if header.events < YOUNG or header.noise > JUMP * header.reviewed_noise:
        chosen += likely
    else:
        untried = [inputs for inputs in likely if inputs not in tables]
        chosen += [untried[i] for i in random.permutation(len(untried))[: TRIALS - 1]]
        chosen += plan.others(random, 1)
    allowed = set(np.flatnonzero(np.isfinite(squares)).tolist())
    usable = (
        i for i in dict.fromkeys(chosen) if not plan.is_always_there(i) and allowed.issuperset(i)
    )
    kept = list(usable)[:MOST_AUTOMATIC]
    return sorted(kept)


class _Axes:
    """The axes after a review. All terms that divide an input in the same way share one."""

    def __init__(self, model: EffectTables, plan: TermPlan) -> None:
        self.model, self.plan, self._sample = model, plan, model.sampled
        self._old = {
            (axis.source, len(table.axes), len(table.categories)): axis.values
            for table in model.tables
            for axis in table.axes
        }
        self._new: dict[tuple[int, int, int], Knots] = {}

    def of(self, source: int, axes: int, categories: int) -> Knots:
        """For a term with so many axes and categories."""
        if (kind := (source, axes, categories)) not in self._new:
            self._new[kind] = self._chosen(*kind)
        return self._new[kind]

    def _chosen(self, source: int, axes: int, categories: int) -> Knots:
        old, plan = self._old.get((source, axes, categories), _NO_KNOTS), self.plan
        sample, is_crossed = self._sample[:, source], axes + categories > 1
        sample = sample[~np.isnan(sample)]  # Rows from before a migration lack its new inputs.
        events = LEVELS_AGE if categories else self.model.header.events
        if source in plan.features:
            if len(sample) >= LEAST_SAMPLE:
                values = sorted(set(np.where(abs(sample) < NEGLIGIBLE, 0.0, sample).tolist()))
                old = knots.chosen(old, values, len(sample), events, is_crossed)
            return Knots(source, old, has_slope=source not in plan.lags)
        period, count = plan.dated[source].period, plan.dated[source].knots
        may_be_finer = period not in (0, YEAR) and count <= 60 and not is_crossed
        if may_be_finer and events > 10 * FINER * count:
            count *= FINER if np.count_nonzero(sample * count % period) > len(sample) / 4 else 1
        even = old if count <= len(old) else np.arange(count) * (period or count) / count
        return Knots(source, even, period)


def _fitted(
    inputs: Inputs, old: EffectTable | None, axes: _Axes, prior: float
) -> EffectTable | None:
    """A term on today's axes. There is none for an input that has not varied yet."""
    plan = axes.plan
    categories = tuple(j - plan.categories.start for j in inputs if j in plan.categories)
    sources = inputs[len(categories) :]
    new = tuple(axes.of(j, len(sources), len(categories)) for j in sources)
    if any(len(axis.values) < 2 for axis in new):
        return old
    if old is None and categories:
        is_transient = len(inputs) == 1 and not axes.model.has_table[categories[0]]
        return empty_hash_table(categories, new).changed(is_transient=is_transient, prior=prior)
    if old is None:
        width = GRID_CELL + len(plan.lags) * all(j in plan.dated for j in inputs)
        return EffectTable(
            (), new, np.zeros((math.prod(len(axis.values) for axis in new), width))
        ).changed(prior=prior)
    if all(before.values is after.values for before, after in zip(old.axes, new, strict=True)):
        return old
    if categories:
        return replace(levels.only_at(old, new[0].values), axes=new)
    return replace(old, axes=new, cells=knots.moved(old.cells, old.axes, new, old.term.prior))


def _watch_ranges(model: EffectTables, plan: TermPlan) -> None:
    named = {j for inputs in plan.fixed for j in inputs}
    watched = [j for j in plan.features if plan.is_automatic or j in named]
    if len(sample := model.sampled) and watched:
        model.ranges[:2, watched] = [end.reduce(sample[:, watched]) for end in (np.fmin, np.fmax)]
        model.ranges[2] = 0.0
