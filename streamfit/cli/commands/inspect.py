"""`streamfit inspect`: show saved models, without disturbing a process that is using them."""

import logging
from pathlib import Path

import msgspec

from streamfit import forecasting
from streamfit.cli import terminal
from streamfit.cli.summary import print_summary
from streamfit.config.kafka import KafkaOptions
from streamfit.config.service import InspectOptions, PrintOptions
from streamfit.errors import StreamfitError
from streamfit.model.pooling import pooled
from streamfit.native.memory import release_free_memory
from streamfit.runtime.split_keys import SplitKeys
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
        from streamfit.cli.export import export

        export(((models, key) for _, models, key in split.answering()), Path(options.export))
    if options.pooled:
        model_sets = [state.models for state in states if state.models is not None]
        if not model_sets:
            raise StreamfitError(f"{path} has learned nothing yet, so there is nothing to pool")
        if printing.json:
            terminal.print_json(pooled(model_sets))
        else:
            terminal.print_fit(pooled(model_sets), model_sets[0].schema.categoricals)
    else:
        summary = summarise_ended(summarise(states, models=False), states)
        print_summary(summary, split.summaries(), printing.json)


def _group_states(name: str, kafka: KafkaOptions) -> list[State]:
    from streamfit.runtime.group.definition import Definition
    from streamfit.state.topic import read_all, read_definition

    saved, standing = read_all(kafka, name), read_definition(kafka, name)
    release_free_memory(0)  # The models cannot reuse what the reading threads have left behind.
    if standing is None:
        return [State.from_parts(parts) for parts in saved]
    return list(map(msgspec.json.decode(standing, type=Definition).state_of, saved))


def _partition(state: State) -> int:
    """That of a group's state. A partition whose first commit had no position has no models."""
    topics = state.metadata.position.get("kafka", {}).values()
    return next((int(number) for topic in topics for number in topic["offsets"]), -1)
