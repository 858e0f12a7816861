"""`streamfit compare`: several settings on the same events."""

import dataclasses
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from streamfit.cli import terminal
from streamfit.cli.session import SWITCH_SECONDS, file_decoder, join_order, transforms_for
from streamfit.cli.settings import Settings
from streamfit.cli.terminal import MEASURES
from streamfit.comparison.loop import Comparison, WarmUp
from streamfit.comparison.naming import named_logs, on_behalf_of
from streamfit.comparison.reading import SharedInput
from streamfit.comparison.result import Result, describe
from streamfit.comparison.tries import Try
from streamfit.config.compare import CompareOptions
from streamfit.config.fields import FieldOptions
from streamfit.config.files import FileOptions
from streamfit.config.model import ModelOptions
from streamfit.config.service import LabelOptions, PrintOptions, ReplayOptions
from streamfit.decoding.decoder import Decoder
from streamfit.decoding.needs import Needs
from streamfit.decoding.shared import SharedParsing
from streamfit.errors import StreamfitError
from streamfit.runtime.warm_up import warm_up
from streamfit.sinks.files import protect
from streamfit.state.state import Metadata, State

_COMMON = (
    "target",
    "weight",
    "rename",
    "each",
    "id",
    "label_timeout",
    "label_time",
    "default_label",
)
"""With the options for files, these say what the events are, and how each one counts."""
_COMMON_WITH_ID = ("time", "time_format")
"""These say how features and labels are merged."""
_VERDICTS = {"noise": "within noise", "same": "identical", "too few": "too few events"}


def main(
    paths: tuple[str, ...],
    options: CompareOptions,
    settings: Settings,
    printing: PrintOptions,
    stop: threading.Event,
) -> None:
    if options.report:
        from streamfit.web.report import check_writable

        protect((*paths, *options.tries), options.report)
        check_writable(options.report)
    own = [settings.overridden_by(path, "--try") for path in options.tries]
    schemas: dict[Any, Any] = {}
    tries = list(_tries(options, own, schemas))
    _check_alike(tries, own)
    for each in tries:
        warm_up(each.service.health, stop, each.transforms, kafka=False)
    first, title = tries[0], ", ".join(paths)
    order = join_order(first.state.metadata, first.decoder)
    source = SharedInput(paths, own[0].of(FileOptions), _decoders(tries), schemas, order)
    has_default_label = first.state.metadata.fields.default_label is not None
    comparison = Comparison(tries, WarmUp(*options.unscored, has_default_label))
    sys.setswitchinterval(SWITCH_SECONDS)
    with named_logs(), terminal.progress(title) as show:
        comparison.run(source, stop, show)
    result = describe(comparison)
    if options.report:
        from streamfit.web.report import write_compare_report

        write_compare_report(options.report, title, result)
    (terminal.print_json if printing.json else _print)(result)


def _tries(
    options: CompareOptions, settings: Sequence[Settings], schemas: dict[Any, Any]
) -> Iterator[Try]:
    decoders: dict[object, Decoder] = {}
    # One try with times is enough to end a warm-up. Without any, they must be in the messages.
    has_time = any(own.values.get("time") for own in settings)
    for_warm_up = "--warm-up by a duration" if options.unscored[1] and not has_time else ""
    parsing = SharedParsing()
    for name, own in zip(options.tries, settings, strict=True):
        with on_behalf_of(name):
            metadata = Metadata(own.of(ModelOptions), own.of(FieldOptions))
            delay = own.of(ReplayOptions).delay
            transforms = transforms_for(metadata, own.of(LabelOptions), delay)
            need_time = "--label-delay" if delay[1] else for_warm_up
            if (reading := _reading(metadata, need_time)) not in decoders:
                decoders[reading] = file_decoder(
                    metadata, need_time, schemas=schemas, new_reader=parsing.reader
                )
        yield Try(name, State(metadata), transforms, decoders[reading], delay)


def _reading(metadata: Metadata, need_time: str) -> object:
    """All that a decoder is made from."""
    model = metadata.model
    spans = model.window_ms, model.expiry_ms
    return metadata.fields, Needs.of(model, model.loss), model.fill is None, spans, need_time


def _check_alike(tries: Sequence[Try], settings: Sequence[Settings]) -> None:
    common = []
    for each, own in zip(tries, settings, strict=True):
        fields = each.state.metadata.fields
        names = _COMMON + _COMMON_WITH_ID if fields.id else _COMMON
        with on_behalf_of(each.name):
            files = dataclasses.asdict(own.of(FileOptions))
        common.append({name: getattr(fields, name) for name in names} | files)
    for each, values in zip(tries, common, strict=True):
        if name := next((name for name in values if values[name] != common[0].get(name)), None):
            raise StreamfitError(
                f"{tries[0].name} and {each.name} differ in --{name.replace('_', '-')}, so they "
                "would not be scored on the same events: give it once, on the command line"
            )


def _decoders(tries: Sequence[Try]) -> dict[Decoder, str]:
    """Each with the names of the tries that it reads for, unless it reads for all."""
    names: dict[Decoder, list[str]] = {}
    for each in tries:
        names.setdefault(each.decoder, []).append(each.name)
    return {decoder: ", ".join(own) if len(names) > 1 else "" for decoder, own in names.items()}


def _print(result: Result) -> None:
    rows, measure = result["tries"], result["ranked_by"]
    shown = [name for name in MEASURES if any(row[name] is not None for row in rows)]
    if measure == "log_loss":
        shown = [name for name in shown if name not in ("rmse", "mae")]

    def figures(row: Result) -> list[str]:
        return [terminal.figure(name, row[name]) for name in shown]

    lines = [
        [row["name"], *figures(row), *_gap(row), f"{row['seconds']:.2f}", f"{row['megabytes']:.2f}"]
        for row in rows
    ]
    for name, row in rows[0]["baselines"].items():
        if any(row[each] is not None for each in shown):
            lines.append([f"({name.replace('_', ' ')})", *figures(row), *[""] * 4])
    headings = "try", *map(MEASURES.__getitem__, shown), "gap", "verdict", "CPU s", "MB"
    terminal.print_table(headings, lines)
    after = f", after a warm-up of {result['warm_up']:,}" if result["warm_up"] else ""
    print(f"All figures are on the same {result['events']:,} events{after}.", end=" ")
    print(f"Tries are ranked by {MEASURES[measure]}.")
    for note in result["notes"]:
        print(terminal.cell(note))


def _gap(row: Result) -> tuple[str, str]:
    if (gap := row["gap"]) is None:
        return "", "failed" if row["error"] else "best"
    share = "-" if gap["share"] is None else f"{gap['share']:+.1%}"
    return share, _VERDICTS.get(gap["verdict"], gap["verdict"])
