"""What `run`, `replay` and `demo` share: the state, the outputs, the server and the ending."""

import contextlib
import logging
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from streamfit.batches import Batch
from streamfit.cli import terminal
from streamfit.config.service import LabelOptions, OutputOptions, PrintOptions, StateOptions
from streamfit.config.web import DEFAULT_LISTEN, WebOptions
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StreamfitError
from streamfit.runtime import loop
from streamfit.runtime.checkpoints import Checkpoints
from streamfit.runtime.history import History
from streamfit.runtime.pipeline import Pipeline
from streamfit.runtime.reading import Source, read_ahead
from streamfit.runtime.status import Status
from streamfit.sinks import outputs
from streamfit.state import folder as state_folder
from streamfit.state.state import RequestedOptions, State
from streamfit.transforms.join import JoinLimits

log = logging.getLogger(__name__)

DEAD_LETTERS = "dead-letters.jsonl"
_SWITCH_SECONDS = 0.001
"""How long a thread waits for the GIL before it asks for it. Python's 5 ms would starve the
learner, which needs the GIL briefly but often."""


@dataclass(frozen=True)
class Settings:
    requested: RequestedOptions
    labels: LabelOptions
    store: StateOptions
    outputs: OutputOptions
    web: WebOptions
    printing: PrintOptions
    stop: threading.Event

    def listening(self) -> "Settings":
        return replace(self, web=replace(self.web, listen=self.web.listen or DEFAULT_LISTEN))

    def limits(self, state: State) -> JoinLimits | None:
        timeout = self.labels.timeout_ms
        if state.metadata.fields.id and timeout is None:
            raise StreamfitError(
                "--id needs --label-timeout: say how long features wait for a label, such as 2h"
            )
        if timeout is not None and not state.metadata.fields.id:
            raise StreamfitError("--label-timeout needs --id, the field that pairs the two halves")
        return None if timeout is None else JoinLimits(timeout, self.labels.max_waiting)


def decoder_for(
    state: State, need_time: bool = False, requests: bool = False, **more: Any
) -> Decoder:
    """A decoder that gives what this state's models need."""
    metadata = state.metadata
    joins = metadata.fields.id is not None
    decoder = Decoder(
        metadata.fields,
        schema=metadata.schema,
        fill=metadata.model.fill is not None,
        need_time=need_time or joins or metadata.model.window_ms > 0,
        requests=requests,
        conventions=metadata.decoder,
        **more,
    )
    metadata.decoder = decoder.conventions
    return decoder


@contextlib.contextmanager
def watched(settings: Settings, title: str, report: bool = False) -> Iterator[Status]:
    """A status, served over HTTP if the settings say so."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    status = Status(title)
    if report or settings.web.listen:
        status.history = History(along_events=report)
    if not settings.web.listen:
        yield status
        return
    from streamfit.web.server import serving

    with serving(status, settings.web) as url:
        log.info("dashboard at %s/ and metrics at %s/metrics", url, url)
        yield status


@dataclass
class Session:
    settings: Settings
    status: Status
    state: State
    folder: Path | None
    _stack: contextlib.ExitStack
    _outputs: list[outputs.Sink] = field(default_factory=list)

    def add(self, output: outputs.Sink) -> None:
        self._outputs.append(self._stack.enter_context(contextlib.closing(output)))

    def pipeline(self) -> Pipeline:
        return Pipeline(self.state, self.status, self._outputs, self.settings.limits(self.state))

    def drive(
        self,
        source: Source,
        decoder: Decoder,
        pipeline: Pipeline,
        on_saved: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        status, settings = self.status, self.settings
        status.decoder = decoder
        with contextlib.ExitStack() as stack:
            checkpoints = None
            if self.folder:
                every = settings.store.checkpoint_every
                checkpoints = Checkpoints(self.folder, every, pipeline, on_saved)
                stack.callback(checkpoints.close)
                # The lengths of the output files must be on disk before any row is added.
                checkpoints.save()
            update = stack.enter_context(terminal.progress(status.title))

            def show(batch: Batch) -> None:
                update(batch.progress, status.outcomes["learned"])

            loop.drive(read_ahead(source, decoder, settings.stop), pipeline, checkpoints, show)


@contextlib.contextmanager
def session(settings: Settings, title: str, report: bool = False) -> Iterator[Session]:
    """Lock and restore the state, start the server and open the outputs; at the end, conclude."""
    folder = Path(settings.store.state) if settings.store.state else None
    with contextlib.ExitStack() as stack:
        if folder:
            stack.enter_context(state_folder.locked(folder))
        status = stack.enter_context(watched(settings, title, report))
        state = _restore(folder, settings.requested)
        settings.limits(state)
        status.states.append(state)
        run = Session(settings, status, state, folder, stack)
        for output in _outputs(settings.outputs, folder, state, status):
            run.add(output)
        yield run
    kept = settings.outputs.dead_letters or (folder and folder / DEAD_LETTERS)
    conclude(status, settings.printing, f"see {kept}" if kept else "--dead-letters FILE keeps them")


def _restore(folder: Path | None, requested: RequestedOptions) -> State:
    if folder is None or not state_folder.checkpoint_file(folder).exists():
        return requested.fresh()
    state = state_folder.load(folder, requested)
    if learned := state.metadata.outcomes.get("learned"):
        log.info("continuing from %s, which has learned %s events", folder, f"{learned:,}")
    return state


def _outputs(
    options: OutputOptions, folder: Path | None, state: State, status: Status
) -> Iterator[outputs.Sink]:
    yield outputs.RejectLog()
    if options.challenger:
        from streamfit.sinks.challenger import Challenger

        yield Challenger(options.challenger, status)
    cap = options.dead_letter_mb * 1e6
    if options.dead_letters:
        path = Path(options.dead_letters)
        yield outputs.DeadLetterFile(path, str(path.resolve()), state, status, cap)
    elif folder:
        yield outputs.DeadLetterFile(folder / DEAD_LETTERS, DEAD_LETTERS, state, status, cap)
    if options.predictions:
        yield outputs.PredictionsFile(Path(options.predictions), state)


def conclude(status: Status, printing: PrintOptions, where_kept: str) -> None:
    """Print the summary, and fail if this run rejected events and made use of none."""
    status.history = None  # With many keys, the summary needs the room.
    (terminal.print_json if printing.json else terminal.print_summary)(status.summary())
    if not (rejected := status.outcomes["rejected"]):
        return
    account = f"rejected {rejected:,} ({terminal.counted(status.rejects)}); {where_kept}"
    if not status.outcomes["learned"] and not status.outcomes["predicted"]:
        cause = (status.decoder and status.decoder.advice) or status.first_reject
        raise StreamfitError(f"no event was learned: {cause}; {account}")
    log.warning("%s", account)
