"""What `run`, `replay` and `demo` share: their options, the server, the loop and the ending."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from streamfit.batches import Batch
from streamfit.cli import terminal
from streamfit.cli.summary import print_summary
from streamfit.config.lags import has_past
from streamfit.config.service import LabelOptions, OutputOptions, PrintOptions, StateOptions
from streamfit.config.web import DEFAULT_LISTEN, WebOptions
from streamfit.decoding.decoder import Decoder
from streamfit.errors import StreamfitError
from streamfit.events import LARGEST_VALUE
from streamfit.runtime.history import LIVE, REPORT, History
from streamfit.runtime.letters import Letters, file_letters
from streamfit.runtime.loop import Assignment, DecoderFactory, Loop
from streamfit.runtime.pipeline import Transforms
from streamfit.runtime.service import Service
from streamfit.runtime.store import FolderStore
from streamfit.sinks.challenger import Challenger
from streamfit.sinks.dead_letters import DeadLetterFile
from streamfit.sinks.predictions import PredictionsFile
from streamfit.sinks.sink import Sink
from streamfit.sources.order import JoinOrder
from streamfit.sources.source import Source
from streamfit.state import expiry, folder
from streamfit.state.state import Metadata, RequestedOptions, State, summarise_ended
from streamfit.transforms.delay import Delay
from streamfit.transforms.join import JoinLimits

log = logging.getLogger(__name__)

DEAD_LETTERS = "dead-letters.jsonl"
SWITCH_SECONDS = 0.001
"""How long a thread waits for the GIL before it asks for it. Python's 5 ms would starve the
learner, which needs the GIL briefly but often."""
_NO_TIMEOUT = 2**60


class _Closable(Protocol):
    def close(self) -> None: ...


Resource = TypeVar("Resource", bound=_Closable)


@dataclass(frozen=True)
class SessionOptions:
    requested: RequestedOptions
    labels: LabelOptions
    store: StateOptions
    outputs: OutputOptions
    web: WebOptions
    printing: PrintOptions
    stop: threading.Event

    def listening(self) -> "SessionOptions":
        return replace(self, web=replace(self.web, listen=self.web.listen or DEFAULT_LISTEN))


def decoder_for(metadata: Metadata, need_time: bool | str = False, **more: Any) -> Decoder:
    """A decoder that gives what this state's models need. `need_time` may name an option."""
    model = metadata.model
    timed = {
        "--id": metadata.fields.id,
        "--window by a duration": model.window_ms,
        "--expire-after": model.expiry_ms,
    }
    return Decoder(
        metadata.fields,
        schema=metadata.schema,
        terms=model,
        loss=model.loss,
        fill=model.fill is not None,
        need_time=need_time or next(filter(timed.get, timed), ""),
        conventions=metadata.decoder,
        **more,
    )


def file_decoder(metadata: Metadata, need_time: str, **more: Any) -> Decoder:
    """The same for files."""
    # Lags would read the future of a file that runs backward, by however little.
    window_ms = 1 if has_past(metadata.model, metadata.fields) else metadata.model.window_ms
    return decoder_for(metadata, need_time, from_file=True, window_ms=window_ms, **more)


def transforms_for(metadata: Metadata, labels: LabelOptions, delay: tuple[int, int]) -> Transforms:
    """`delay` is that of `--label-delay`, in events and in milliseconds."""
    fields = metadata.fields
    if any(delay) and fields.id:
        raise StreamfitError("--label-delay makes up its own late labels: drop --id")
    if fields.id and fields.timeout_ms is None:
        raise StreamfitError(
            "--id needs --label-timeout: say how long features wait for a label, such as 2h"
        )
    if fields.timeout_ms and not fields.id:
        raise StreamfitError("--label-timeout needs --id, which pairs features with a label")
    if fields.label_time and not (fields.id and fields.time):
        raise StreamfitError("--label-time needs --id, and --time for the features' time")
    if fields.default_label is not None and not fields.id:
        raise StreamfitError("--default-label needs --id, and --label-timeout for how long to wait")
    if fields.default_label is not None:
        _check_default(fields.default_label, metadata.model.loss)
    timeout = _NO_TIMEOUT if any(delay) else fields.timeout_ms
    return Transforms(
        delay=Delay(*delay) if any(delay) else None,
        join=JoinLimits(timeout, labels.max_waiting) if timeout else None,
        has_past=has_past(metadata.model, fields),
        waiting=labels.max_waiting,
    )


def _check_default(label: float, loss: str) -> None:
    if loss == "logistic" and label not in (0, 1):
        raise StreamfitError("with --loss logistic, --default-label must be 0 for no, or 1 for yes")
    least = 0 if loss == "poisson" else -LARGEST_VALUE
    if not least <= label <= LARGEST_VALUE:
        raise StreamfitError(f"--default-label must be from {least:g} to {LARGEST_VALUE:g}")


def join_order(metadata: Metadata, decoder: Decoder) -> JoinOrder | None:
    """How a source is to merge its inputs, if none may run far ahead of another in time."""
    fields, read_times = metadata.fields, decoder.read_times if metadata.fields.time else None
    if fields.timeout_ms is not None:
        return JoinOrder(fields.timeout_ms, read_times)
    # A partition that ran ahead would make the keys of the others look idle.
    if (limit := metadata.model.expiry_ms) and read_times:
        return JoinOrder(limit // expiry.TICKS, read_times, has_labels=False)
    return None


@dataclass
class Session:
    options: SessionOptions
    service: Service
    store: FolderStore | None
    _stack: contextlib.ExitStack
    stop_reading: threading.Event = field(default_factory=threading.Event)

    def keep(self, resource: Resource) -> Resource:
        """Close this when the session ends."""
        self._stack.callback(resource.close)
        return resource

    def restore(self) -> State:
        requested = self.options.requested
        return self.store.restore(requested) if self.store else requested.fresh()

    def transforms(self, metadata: Metadata, delay: tuple[int, int] = (0, 0)) -> Transforms:
        history = self.service.history
        transforms = transforms_for(metadata, self.options.labels, delay)
        return replace(transforms, sampling=history.sampling if history else None)

    def start_task(self, state: State, transforms: Transforms, sinks: Sequence[Sink] = ()) -> None:
        """Make the one task of a single process, with its output files beside `sinks`."""
        outputs, metadata = self.options.outputs, state.metadata
        files: list[Sink] = []
        if path := _dead_letter_file(self.options):
            # The name in the state lets a folder be moved, with its own dead letters in it.
            name = str(path.resolve()) if outputs.dead_letters else DEAD_LETTERS
            cap = outputs.dead_letter_mb * 1e6
            self.service.letters.sources["file"] = file_letters(path, name, metadata)
            files.append(self.keep(DeadLetterFile(path, name, metadata, cap)))
        if outputs.predictions:
            files.append(self.keep(PredictionsFile(Path(outputs.predictions), metadata)))
        task = self.service.new_task(state, self.store, [*files, *sinks], transforms)
        self.service.tasks.replace({None: task})

    def run(
        self, source: Source, decoders: DecoderFactory, assignment: Assignment | None = None
    ) -> None:
        service, options = self.service, self.options
        assignment = assignment or Assignment()
        loop = Loop(service, source, decoders, assignment, options.stop, self.stop_reading)
        with terminal.progress(service.title) as update:

            def show(batch: Batch) -> None:
                update(batch.progress, service.counters.outcomes["learned"])

            loop.run(options.store.checkpoint_every, show)
        for task in service.tasks:
            task.pipeline.conclude(is_saved=task.store is not None)
        service.health.end(stopped=options.stop.is_set())


@contextlib.contextmanager
def session(options: SessionOptions, title: str, report: bool = False) -> Iterator[Session]:
    """Lock the state folder and start the server. At the end, print the summary."""
    sys.setswitchinterval(SWITCH_SECONDS)
    history = History(REPORT if report else LIVE) if report or options.web.listen else None
    challenger = Challenger(options.outputs.challenger) if options.outputs.challenger else None
    service = Service(
        title, history, challenger, letters=Letters(options.store.replay_dead_letters)
    )
    store = FolderStore(Path(path), options.store.budget) if (path := options.store.state) else None
    with contextlib.ExitStack() as stack:
        if store:
            stack.enter_context(folder.locked(store.path))
        if options.web.listen:
            from streamfit.web.server import serving

            url = stack.enter_context(serving(service, options.web))
            log.info("dashboard at %s/ and metrics at %s/metrics", url, url)
        yield Session(options, service, store, stack)
    models = service.model_summaries()
    summary = summarise_ended(service.summary(models=False), (t.state for t in service.tasks))
    print_summary(summary, models, options.printing.json)
    topic = service.dead_letter_topic
    kept = _dead_letter_file(options) or (topic and f"topic {topic}")
    _account_for_rejects(service, f"see {kept}" if kept else "--dead-letters FILE keeps them")
    if why := service.counters.labels.closing_message(service.counters.outcomes["learned"]):
        log.warning("%s", why)


def _dead_letter_file(options: SessionOptions) -> Path | None:
    if options.outputs.dead_letters:
        return Path(options.outputs.dead_letters)
    return Path(options.store.state, DEAD_LETTERS) if options.store.state else None


def _account_for_rejects(service: Service, where_kept: str) -> None:
    """Warn of rejects, or fail if this run made use of no event."""
    outcomes, rejects = service.counters.outcomes, service.reject_log
    if rejects.first is None:
        return
    account = f"{terminal.rejected(rejects.counts)}; {where_kept}"
    if not outcomes["learned"] and not outcomes["predicted"]:
        advice = (task.decoder.advice for task in service.tasks if task.decoder)
        cause = next(filter(None, advice), rejects.first.detail)
        raise StreamfitError(f"no event was learned: {cause}; {account}")
    log.warning("%s", account)
