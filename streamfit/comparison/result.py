"""What a comparison found, in the shape that `--json` prints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from streamfit.comparison.loop import Comparison
from streamfit.comparison.measures import MEASURES
from streamfit.comparison.significance import judge
from streamfit.comparison.tries import Try
from streamfit.config.model import ModelOptions
from streamfit.decoding.labels import only_one_class
from streamfit.errors import StreamfitError

_CURVE_POINTS = 128

Result = dict[str, Any]


def describe(comparison: Comparison) -> Result:
    measure, running = comparison.measure, comparison.running
    _check_scored(comparison)
    ranked = sorted(running, key=lambda each: _figure(each, measure))
    best, failed = ranked[0], [each for each in comparison.tries if each.error]
    rows = [_row(each) for each in ranked]
    for each, row in zip(ranked[1:], rows[1:], strict=True):
        verdict, p_value = judge(each.costs, best.costs, len(ranked))
        share = row[measure] / least - 1 if (least := rows[0][measure]) and row[measure] else None
        row["gap"] = {"share": share, "p_value": p_value, "verdict": verdict}
    for each, row in zip(ranked, rows, strict=True):
        costs, ends = each.costs.stretches(_CURVE_POINTS)
        curve = costs**0.5 if measure == "rmse" else costs
        row["curve"] = [cost if math.isfinite(cost) else None for cost in curve.tolist()]
    return {
        "events": best.totals.events,
        "warm_up": comparison.warm_up.events,
        "ranked_by": measure,
        "best": best.name,
        "tries": [*rows, *map(_row, failed)],
        "curve_events": ends,
        "notes": list(_notes(comparison, rows)),
    }


def _figure(each: Try, measure: str) -> float:
    figure = each.totals.figures()[measure]
    return math.inf if figure is None else figure


def _check_scored(comparison: Comparison) -> None:
    for each in comparison.running:
        if not (each.waiting or comparison.matched):
            first = each.service.reject_log.first
            cause = each.decoder.advice or (first.detail if first else "no event had a label")
            raise StreamfitError(f"{each.name}: no event was learned: {cause}")
    if not comparison.matched:
        raise StreamfitError(
            "no event was scored by every try: give --fill, or drop the try that rejects the rest"
        )
    if comparison.matched <= comparison.warm_up.events:
        raise StreamfitError(
            f"the warm-up takes all {comparison.matched:,} events: give a shorter --warm-up"
        )


def _row(each: Try) -> Result:
    counters, blank = each.service.counters, dict.fromkeys(MEASURES)
    own = each.totals + each.left_out
    for scores in each.waiting:
        own.add_scores(scores)
    return {
        "name": each.name,
        "loss": each.loss,
        "error": each.error,
        **(blank if each.error else each.totals.figures()),
        "gap": None,
        "seconds": each.seconds,
        "megabytes": each.megabytes,
        "alarms": counters.alarms.total(),
        "rejected": counters.outcomes["rejected"],
        "own": {"events": own.events, **(blank if each.error else own.figures())},
        "baselines": {
            name: blank if each.error else totals.figures()
            for name, totals in each.baselines.items()
        },
        "curve": [],
    }


def _notes(comparison: Comparison, rows: Sequence[Result]) -> Iterator[str]:
    if comparison.was_stopped:
        yield "The comparison was stopped before the end of the input."
    if len(classes := set().union(*(each.totals.classes for each in comparison.running))) == 1:
        yield only_one_class(*classes)
    for each in comparison.tries:
        if each.error:
            yield f"{each.name} dropped out: {each.error}."
    for row in rows:
        if (more := row["own"]["events"] - comparison.matched) > 0:
            yield (
                f"{row['name']} also scored {more:,} events that another try did not. They are "
                "left out here, so its own replay gives other figures."
            )
    if len({row["baselines"]["last_label"]["rmse"] for row in rows}) > 1:
        yield (
            f"The baselines are those of {rows[0]['name']}. Other tries' differ, with their keys, "
            "losses, delays or rejects, and --json has them all."
        )
    for names in _alike_but_for_the_window(comparison.running):
        yield (
            f"{' and '.join(names)} differ only in the window, and --window does not affect "
            "predictions: it is for the second fit and its standard errors."
        )


def _alike_but_for_the_window(tries: Sequence[Try]) -> Iterator[list[str]]:
    groups: dict[object, list[Try]] = {}
    usual = ModelOptions()
    for each in tries:
        metadata = each.state.metadata
        model = replace(metadata.model, window=usual.window, refit_every=usual.refit_every)
        groups.setdefault((metadata.fields, model, each.delay), []).append(each)
    for group in groups.values():
        if len({each.state.metadata.model for each in group}) > 1:
            yield [each.name for each in group]
