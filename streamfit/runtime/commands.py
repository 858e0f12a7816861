"""Changes to a task's state that come from other threads, such as deleting a model."""

import contextlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from streamfit.errors import LostError, StreamfitError
from streamfit.state.state import State

Result = TypeVar("Result")


class CommandQueue:
    """Commands run in order, between two batches. One is answered when its change is committed."""

    def __init__(self) -> None:
        self.waiting: deque[tuple[Future[Any], Callable[[State], Any]]] = deque()
        self.applied: deque[tuple[Future[Any], Any]] = deque()
        self._is_closed = False

    def submit(self, command: Callable[[State], Result]) -> Future[Result]:
        """Any thread may call this. A command refuses by raising before it changes anything.

        It holds the tasks' lock while it changes the state, so that it can first do slow work.
        """
        answer: Future[Result] = Future()
        answer.set_running_or_notify_cancel()
        self.waiting.append((answer, command))
        if self._is_closed:
            self.close()
        return answer

    def run(self, state: State) -> None:
        while self.waiting:
            answer, command = self.waiting[0]
            try:
                self.applied.append((answer, command(state)))
            except StreamfitError as refusal:
                answer.set_exception(refusal)
            self.waiting.popleft()

    def refuse(self, error: StreamfitError) -> None:
        while self.waiting:
            self.waiting.popleft()[0].set_exception(error)

    def acknowledge(self, count: int) -> None:
        """The changes of the first `count` commands that were applied are now committed."""
        for _ in range(count):
            answer, result = self.applied.popleft()
            answer.set_result(result)

    def close(self) -> None:
        self._is_closed = True
        for unanswered in (self.applied, self.waiting):
            with contextlib.suppress(IndexError):
                while True:
                    lost = LostError("the task ended before the command was known to be committed")
                    unanswered.popleft()[0].set_exception(lost)
