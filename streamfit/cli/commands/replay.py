"""`streamfit replay`: the service's loop over files."""

from pathlib import Path

from streamfit.cli.session import Settings, decoder_for, session
from streamfit.config.files import FileOptions
from streamfit.config.service import ReplayOptions
from streamfit.errors import StreamfitError
from streamfit.sinks.outputs import protect
from streamfit.sources.files.source import FileSource
from streamfit.transforms.delay import Delay
from streamfit.transforms.join import JoinLimits
from streamfit.transforms.pacing import Pacer

_NO_TIMEOUT = 2**60


def main(
    paths: tuple[str, ...], options: ReplayOptions, files: FileOptions, settings: Settings
) -> None:
    delayed = any(options.delay)
    if delayed and (settings.store.state or settings.requested.fields.id):
        raise StreamfitError("--label-delay makes up its own late labels: drop --state and --id")
    protect(paths, settings.outputs.predictions, settings.outputs.dead_letters, options.report)
    with session(settings, ", ".join(paths), report=bool(options.report)) as run:
        source = FileSource(
            paths,
            files,
            run.state.metadata.position,
            options.again,
            lambda names: decoder.columns(names),
            remember=run.folder is not None,
        )
        need_time = bool(options.speed or options.delay[1])
        decoder = decoder_for(run.state, need_time, from_file=True, schemas=source.schemas)
        pipeline = run.pipeline()
        if delayed:
            pipeline.delay = Delay(*options.delay)
            pipeline.limits = JoinLimits(_NO_TIMEOUT, settings.labels.max_waiting)
        if options.speed:
            pipeline.pacer = Pacer(options.speed, settings.stop, run.status.beat)
        run.drive(source, decoder, pipeline)
        if options.report:
            from streamfit.web.report import write_replay_report

            write_replay_report(Path(options.report), run.status)
