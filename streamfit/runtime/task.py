"""A task: one position in the input, with all that has been learned up to there.

A single process runs one task on a folder. A worker of a group runs one for each partition that it
holds, on a state topic. Only the loop's thread may change a task.
"""

from collections.abc import Callable

from streamfit.batches import Batch, Decoded
from streamfit.decoding.decoder import Decoder
from streamfit.errors import LostError
from streamfit.runtime.commands import CommandQueue
from streamfit.runtime.pipeline import Pipeline
from streamfit.runtime.store import Store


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

    @property
    def has_changed(self) -> bool:
        return self._changes != self._saved_changes

    def mark_changed(self) -> None:
        """Have the next commit include this task, though it may have read nothing."""
        self._changes += 1

    def process(self, batch: Batch, decoded: Decoded | None) -> None:
        """Take one batch. The state and its position then agree, and can be committed."""
        metadata = self.state.metadata
        position = metadata.position | batch.position
        self._changes += decoded is not None or position != metadata.position
        if batch.payload is not None and decoded is not None:
            self.pipeline.process(batch.payload, decoded)
            metadata.decoder = decoded.conventions
        metadata.position, self.lag = position, batch.lag

    def run_commands(self) -> None:
        if self.commands.waiting:
            self.mark_changed()
            with self.pipeline.lock:
                self.commands.run(self.state)
            if self.store is None:
                self.commands.acknowledge(len(self.commands.applied))

    def close(self) -> None:
        self.commands.close()
        self.pipeline.share_limits([])  # Its models are among them, and would not be freed at once.

    def stage(self) -> Callable[[], None]:
        """Begin a commit, and return the rest of it, which another thread may do."""
        assert self.store is not None
        changes, commands = self._changes, len(self.commands.applied)
        has_position = bool(self.state.metadata.position)
        # 1. The sinks hand over all that came before this state. Files note their lengths in it.
        changed = self.pipeline.flush()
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
