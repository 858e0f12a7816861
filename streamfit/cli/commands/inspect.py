"""`streamfit inspect`: show saved models, without disturbing a process that is using them."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from streamfit import forecasting
from streamfit.cli import terminal
from streamfit.cli.summary import print_summary
from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import InspectOptions, PrintOptions
from streamfit.errors import StreamfitError
from streamfit.model.pooling import pooled
from streamfit.native.memory import release_free_memory
from streamfit.runtime.split_keys import SplitKeys
from streamfit.sinks.files import inert
from streamfit.state import folder as state_folder
from streamfit.state.state import State, summarise, summarise_ended

log = logging.getLogger(__name__)


def main(
    path: str,
    options: InspectOptions,
    kafka: KafkaOptions,
    printing: PrintOptions,
    given: frozenset[str],
) -> None:
    # The brokers may come from a file of options that is meant for other commands.
    in_kafka = "brokers" in given and not state_folder.checkpoint_file(path).is_file()
    states = _group_states(path, kafka) if in_kafka else [state_folder.load(path)]
    for state in states:
        forecasting.conclude(state)
    split = SplitKeys({_partition(state): state for state in states})
    if split.keys:
        log.warning("%s", split.warning())
    if options.export:
        _export(split.summaries(), Path(options.export))
    if options.pooled:
        model_sets = [state.models for state in states if state.models is not None]
        if not model_sets:
            raise StreamfitError(f"{path} has learned nothing yet, so there is nothing to pool")
        (terminal.print_json if printing.json else terminal.print_fit)(pooled(model_sets))
    else:
        summary = summarise_ended(summarise(states, models=False), states)
        print_summary(summary, split.summaries(), printing.json)


def _group_states(name: str, kafka: KafkaOptions) -> list[State]:
    from streamfit.state.topic import read_all

    saved = read_all(kafka, name)
    release_free_memory(0)  # The models cannot reuse what the reading threads have left behind.
    return [State.from_parts(parts) for parts in saved]


def _partition(state: State) -> int:
    """That of a group's state. A partition whose first commit had no position has no models."""
    topics = state.metadata.position.get("kafka", {}).values()
    return next((int(number) for topic in topics for number in topic["offsets"]), -1)


def _export(models: Iterable[dict[str, Any]], path: Path) -> None:
    """Write a row for each key and coefficient."""
    import polars as pl

    rows = []
    for model in models:
        window, errors = terminal.theta(model["window"]), model["window"]["std_errors"]
        for name, value in terminal.theta(model["sgd"]).items():
            rows.append(
                (model["key"], name, value, window[name], errors.get(name), model["events"])
            )
    schema = {"key": str, "feature": str, "sgd": float, "window": float, "std_error": float}
    table = pl.DataFrame(rows, schema | {"events": int}, orient="row")
    match path.suffix.lower():
        case ".parquet":
            table.write_parquet(path)
        case ".csv":
            texts = {name: inert(table[name]) for name in ("key", "feature")}
            table.with_columns(**texts).write_csv(path)
        case _:
            raise StreamfitError(f"--export {path} must end in .csv or .parquet")
