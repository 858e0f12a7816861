"""When and how the loop saves to a state folder."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from streamfit.errors import StreamfitError
from streamfit.runtime.pipeline import Pipeline
from streamfit.state import folder as state_folder

log = logging.getLogger(__name__)

STRETCH = 10
"""Checkpoints are at least this many times their own duration apart."""


class Checkpoints:
    def __init__(
        self,
        folder: Path,
        every: float,
        pipeline: Pipeline,
        on_saved: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self._folder, self._every, self._on_saved = folder, every, on_saved
        self._pipeline, self._status = pipeline, pipeline.status
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        self._saved_position: dict[str, Any] | None = None
        self._due = 0.0

    def tick(self) -> None:
        """Save if it is time. A failure is retried, since the source still has the events."""
        try:
            if self._saving and self._saving.done():
                self._wait()
            if not self._saving and time.monotonic() >= self._due:
                self._begin()
        except StreamfitError as error:
            log.error("%s", error)
            self._status.checkpoint_failures += 1
            self._due = time.monotonic() + max(self._every, 1)

    def save(self) -> None:
        """Save now, and wait until it is durable."""
        self.close()
        self._saved_position = None
        self._begin()
        self._wait()

    def close(self) -> None:
        if self._saving:
            self._saving.exception()
            self._saving = None

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _begin(self) -> None:
        started, state = time.monotonic(), self._pipeline.state
        self._due = started + self._every
        position = {**state.metadata.position, "events": dict(state.metadata.outcomes)}
        if position == self._saved_position:
            self._status.last_checkpoint = time.time()
            return
        # 1. The outputs hand over all that came before this state, and note their lengths in it.
        self._pipeline.flush()
        # 2. The state is written to a draft. From here on, learning may change it again.
        commit = state_folder.stage(self._folder, state)
        self._saving = self._saver.submit(self._finish, commit, position, started)

    def _finish(self, commit: Callable[[], None], position: dict[str, Any], started: float) -> None:
        # 3. The outputs become durable first, so that no checkpoint is ever ahead of them.
        for output in self._pipeline.outputs:
            output.sync()
        # 4. The draft becomes the checkpoint.
        commit()
        # 5. Only then do lag tools hear of the new offsets.
        if self._on_saved:
            self._on_saved(position)
        self._saved_position, status = position, self._status
        status.checkpoint_seconds = time.monotonic() - started
        status.last_checkpoint = time.time()
        status.checkpoints += 1
        self._due = started + max(self._every, STRETCH * status.checkpoint_seconds)
