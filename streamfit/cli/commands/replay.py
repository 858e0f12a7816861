"""`streamfit replay`: the loop over files."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from streamfit.batches import Batch
from streamfit.cli.session import SessionOptions, file_decoder, join_order, session
from streamfit.config.files import FileOptions
from streamfit.config.service import ReplayOptions
from streamfit.errors import StreamfitError
from streamfit.runtime.warm_up import warm_up
from streamfit.sinks.files import protect
from streamfit.sources.files.source import FileSource
from streamfit.transforms.pacing import Pacer


def main(
    paths: tuple[str, ...], replay: ReplayOptions, files: FileOptions, options: SessionOptions
) -> None:
    if any(replay.delay) and options.store.state:
        raise StreamfitError("--label-delay makes up its own late labels: drop --state")
    protect(paths, options.outputs.predictions, options.outputs.dead_letters, replay.report)
    if replay.report:
        from streamfit.web.report import check_writable

        check_writable(replay.report)
    with session(options, ", ".join(paths), report=bool(replay.report)) as running:
        state = running.restore()
        transforms = running.transforms(state.metadata, replay.delay)
        if replay.speed:
            pacer = Pacer(replay.speed, options.stop, running.service.health.beat)
            transforms = replace(transforms, pacer=pacer)
        schemas: dict[Any, Any] = {}
        need_time = "--speed" if replay.speed else "--label-delay" if replay.delay[1] else ""
        decoder = file_decoder(state.metadata, need_time, schemas=schemas)
        position, remember = state.metadata.position, running.store is not None
        source = FileSource(
            paths, files, position, replay.again, decoder.columns, remember, schemas=schemas
        )
        warm_up(running.service.health, options.stop, transforms, kafka=False)
        running.start_task(state, transforms)
        # The one task is never replaced, so its files are read in one go.
        batches: Callable[[threading.Event], Iterator[Batch]] = source.batches
        if order := join_order(state.metadata, decoder):
            batches = partial(source.batches_for_join, decoder=decoder, order=order)
        running.run(lambda _, stop: batches(stop), lambda _: decoder)
        if replay.report:
            from streamfit.web.report import write_replay_report

            write_replay_report(Path(replay.report), running.service)
