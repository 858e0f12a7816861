"""A task: one position in the input, with all that has been learned up to there.

A single process runs one task on a folder. A worker of a group runs one for each partition that it
holds, on a state topic. Only the loop's thread may change a task.
"""

from collections.abc import Callable
from dataclasses import replace

from streamfit.batches import Batch, Decoded
from streamfit.decoding.decoder import Decoder
from streamfit.errors import LostError
from streamfit.runtime import letters, relearning
from streamfit.runtime.commands import CommandQueue
from streamfit.runtime.pipeline import Pipeline
from streamfit.runtime.store import Store
from streamfit.state.state import Metadata


class Task:
    """Without a store, nothing is saved."""

    def __init__(self, pipeline: Pipeline, store: Store | None = None) -> None:
        self.pipeline, self.state, self.store = pipeline, pipeline.state, store
        self.commands = CommandQueue()
        self.decoder: Decoder | None = None
        """The one that reads its batches, which also reads requests for predictions."""
        self.lag: dict[tuple[str, int], int] = {}
        self.failure: LostError | None = None
        """Why all that it did since its last commit is void, if it is."""
        self.commits = 0
        self.has_saved_position = False
        self._changes, self._saved_changes = 1, 0
        self._rewound: Metadata | None = None
        """Has the output files' marks at the position that was gone back to, until they are cut."""

    @property
    def has_changed(self) -> bool:
        return self._changes != self._saved_changes

    def mark_changed(self) -> None:
        """Have the next commit include this task, though it may have read nothing."""
        self._changes += 1

    def process(self, batch: Batch, decoded: Decoded | None) -> None:
        """Take one batch. The state and its position then agree, and can be committed."""
        if self.store and decoded is not None:
            self.store.before_events(self.state)
        if isinstance(batch, letters.LetterBatch):
            self.mark_changed()
            letters.take_in(self.pipeline, batch, decoded)
        elif isinstance(batch, relearning.RelearningBatch):
            self.mark_changed()
            relearning.take_in(self.pipeline, batch, decoded)
            self.lag = batch.lag or self.lag
        else:
            self._advance(batch, decoded)

    def _advance(self, batch: Batch, decoded: Decoded | None) -> None:
        metadata = self.state.metadata
        position = metadata.position | batch.position
        self._changes += decoded is not None or position != metadata.position
        if batch.payload is not None and decoded is not None:
            self.pipeline.process(batch.payload, decoded)
            metadata.decoder = decoded.conventions
        metadata.position, self.lag = position, batch.lag

    def run_commands(self) -> bool:
        """Returns whether reading must begin anew, after a commit and then `cut_outputs`."""
        position, asked = self.state.metadata.position, self.state.metadata.repairs.rereading()
        self.mark_changed()
        try:
            self.commands.run(self.state)
        except LostError as error:
            self.failure = error
        if self.store is None:
            self.commands.acknowledge(len(self.commands.applied))
        metadata = self.state.metadata
        if metadata.position is not position:
            sizes, marks = dict(metadata.output_sizes), dict(metadata.output_marks)
            self._rewound = replace(metadata, output_sizes=sizes, output_marks=marks)
        return self._rewound is not None or metadata.repairs.rereading() != asked

    def cut_outputs(self) -> None:
        """Not before a rewind is committed, since the old state would lack its output."""
        for sink in self.pipeline.sinks if self._rewound else ():
            sink.cut(self.state.metadata)
        self._rewound = None

    def close(self) -> None:
        self.commands.close()
        self.pipeline.share_limits([])  # Its models are among them, and would not be freed at once.

    def stage(self) -> Callable[[], None]:
        """Begin a commit, and return the rest of it, which another thread may do."""
        assert self.store is not None
        changes, commands = self._changes, len(self.commands.applied)
        metadata, models = self.state.metadata, self.state.models
        has_position = bool(metadata.position)
        if models is not None and metadata.repairs.unpublished:
            models.mark_changed(metadata.repairs.unpublished)
            metadata.repairs.unpublished = set()
        # 1. The sinks hand over all that came before this state. Files note their lengths in it.
        changed = self.pipeline.flush()
        if rewound := self._rewound:
            metadata.output_sizes = dict(rewound.output_sizes)
            metadata.output_marks = dict(rewound.output_marks)
        # 2. The state is written, position and all: to a draft, or into the open transaction.
        commit = self.store.stage(self.state, changed)

        def finish() -> None:
            # 3. The sinks become durable first, so that no saved state is ever ahead of them.
            for sink in self.pipeline.sinks:
                sink.sync()
            # 4. The draft becomes the checkpoint, or the transaction is committed.
            commit()
            # 5. Only then does anyone hear of it.
            self._saved_changes, self.has_saved_position = changes, has_position
            self.commits += 1
            self.commands.acknowledge(commands)

        return finish
