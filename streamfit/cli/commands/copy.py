"""`streamfit state copy`: between folders and groups, and to the keys' new partitions."""

import logging
import shlex
import threading
from pathlib import Path

from kafka import errors

from streamfit.cli import terminal
from streamfit.cli.session import decoder_for, join_order, transforms_for
from streamfit.config.copy import CopyOptions
from streamfit.config.kafka import KafkaOptions
from streamfit.config.registry import RegistryOptions
from streamfit.config.service import LabelOptions, PrintOptions
from streamfit.decoding.decoder import Decoder
from streamfit.errors import LostError, StreamfitError
from streamfit.runtime.copying.copier import Copier
from streamfit.runtime.copying.source import FolderSource, GroupSource
from streamfit.runtime.pipeline import Transforms
from streamfit.sources.order import JoinOrder
from streamfit.sources.registry import Registry
from streamfit.state.following import is_folder
from streamfit.state.state import Metadata, State, summarise

log = logging.getLogger(__name__)


def main(
    path: str,
    options: CopyOptions,
    kafka: KafkaOptions,
    registry: RegistryOptions,
    printing: PrintOptions,
    given: frozenset[str],
) -> None:
    def wiring(
        metadata: Metadata, labels: str | None
    ) -> tuple[Decoder, Transforms, JoinOrder | None]:
        decoder = decoder_for(metadata, labels_topic=labels, schemas=schemas, requests=requests)
        transforms = transforms_for(metadata, LabelOptions(), (0, 0))
        return decoder, transforms, join_order(metadata, decoder)

    try:
        is_group = "brokers" in given and not is_folder(path)
        source = GroupSource(kafka, path) if is_group else FolderSource.at(path)
        schemas = None
        if registry.schema_registry:
            schemas = Registry(registry, threading.Event(), topics=source.topics)
        requests = bool(source.outputs.get("predictions_topic"))
        copier = Copier(source, options, kafka, wiring)
        if options.to_group:
            states = copier.to_group(options.to_group)
            how = f"--group {options.to_group} --brokers {kafka.brokers}"
        else:
            states = copier.to_folder(Path(folder := options.to_folder or ""))
            how = f"--state {shlex.quote(folder)}"
    except (errors.KafkaError, LostError) as error:
        raise StreamfitError(f"nothing was copied ({error}): check that Kafka is up") from None
    _report(states, how, printing)


def _report(states: list[State], how: str, printing: PrintOptions) -> None:
    summary, models = summarise(states, models=False), [len(s.models or ()) for s in states]
    metadata, events = states[0].metadata, summary["events"]
    topics = zip(("--topic", "--labels-topic"), metadata.position.get("kafka", ()), strict=False)
    more = [*(f"{flag} {topic}" for flag, topic in topics)]
    more += [f"--key {shlex.quote(name)}" for name in metadata.fields.key]
    log.info(
        "copied %s models, with %s events learned and %s waiting. Go on with: streamfit run %s",
        *(f"{sum(models):,}", f"{events['learned']:,}", f"{events.get('waiting', 0):,}"),
        " ".join([how, *more]),
    )
    if printing.json:
        terminal.print_json(summary | {"models": sum(models), "models_by_partition": models})
