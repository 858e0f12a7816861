"""`streamfit record`: save a topic for replay."""

import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from streamfit.batches import Messages
from streamfit.cli import terminal
from streamfit.config.kafka import KafkaOptions, ReadOptions, RecordOptions
from streamfit.config.registry import RegistryOptions
from streamfit.decoding.schemas import SchemaDocument, SchemaId, schema_ids
from streamfit.errors import StoppedError, StreamfitError
from streamfit.sources.files.recording import RecordingWriter
from streamfit.sources.kafka.source import KafkaSource
from streamfit.sources.registry import Registry

_FLUSH_SECONDS = 0.5
_FLUSH_BYTES = 16 << 20

log = logging.getLogger(__name__)


def main(
    kafka: KafkaOptions,
    read: ReadOptions,
    registry: RegistryOptions,
    options: RecordOptions,
    path: str,
    stop: threading.Event,
) -> None:
    schemas = _SchemaKeeper(registry, stop, read.topic)
    count, flushed = 0, time.monotonic()
    # The source comes first: a wrong broker or topic must leave the file as it is.
    with (
        contextlib.closing(KafkaSource(kafka, read)) as source,
        _created(path, options.overwrite) as file,
        contextlib.closing(RecordingWriter(file, read.topic, len(source.stops))) as writer,
        terminal.progress(read.topic) as show,
        contextlib.suppress(StoppedError),
    ):
        for batch in source.batches({None: {}}, stop):
            if isinstance(batch.payload, Messages):
                writer.add(batch.payload, schemas.new_in(batch.payload))
                count += len(batch.payload)
            if writer.held_bytes > _FLUSH_BYTES or time.monotonic() > flushed + _FLUSH_SECONDS:
                writer.flush()
                flushed = time.monotonic()
            show(batch.progress, count)
    log.info("recorded %s messages of %s in %s", f"{count:,}", read.topic, path)


class _SchemaKeeper:
    def __init__(self, options: RegistryOptions, stop: threading.Event, topic: str) -> None:
        self._registry = (
            Registry(options, stop, topics=[topic]) if options.schema_registry else None
        )
        self._kept: set[SchemaId] = set()
        self._warned = False

    def new_in(self, messages: Messages) -> dict[SchemaId, SchemaDocument]:
        """The schemas that these messages name and no earlier ones did."""
        if self._warned:
            return {}
        named = [name for name in schema_ids(messages) if name not in self._kept]
        if not self._registry:
            if named:
                log.warning(
                    "messages name schemas, and a replay cannot read Avro or Protobuf without them:"
                    " record with --schema-registry URL"
                )
                self._warned = True
            return {}
        found = {name: schema for name in named if (schema := self._registry.get(name))}
        self._kept.update(found)
        return found


@contextlib.contextmanager
def _created(path: str, overwrite: bool) -> Iterator[IO[bytes]]:
    if path == "-" and sys.stdout.isatty():
        raise StreamfitError("a recording is binary: name a file, or pipe it to a program")
    try:
        if path == "-":
            yield sys.stdout.buffer
            return
        with Path(path).open("wb" if overwrite else "xb") as file:
            yield file
            if Path(path).is_file():
                os.fsync(file.fileno())
    except FileExistsError:
        raise StreamfitError(f"{path} exists: name another file, or pass --overwrite") from None
    except OSError as error:
        raise StreamfitError(f"cannot write {path}: {error.strerror or error}") from None
