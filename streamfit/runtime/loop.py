"""The one loop behind `run`, `replay` and `demo`."""

import contextlib
from collections.abc import Callable, Generator

from streamfit.batches import Batch
from streamfit.runtime.checkpoints import Checkpoints
from streamfit.runtime.pipeline import Pipeline
from streamfit.runtime.reading import Step


def drive(
    steps: Generator[Step, None, None],
    pipeline: Pipeline,
    checkpoints: Checkpoints | None,
    on_batch: Callable[[Batch], None],
) -> None:
    """Learn until the steps end, and then save.

    If reading fails, all that was learned is saved before the error is raised. If learning fails,
    the state is part way through a batch, and the last checkpoint stays.
    """
    status, state_is_whole = pipeline.status, True
    try:
        with contextlib.closing(steps):
            for batch, decoded in steps:
                state_is_whole = False
                pipeline.learn(batch, decoded)
                state_is_whole = True
                status.lag = batch.lag
                status.beat(batch.problem)
                on_batch(batch)
                if checkpoints:
                    checkpoints.tick()
        pipeline.finish()
    finally:
        if checkpoints and state_is_whole:
            checkpoints.save()
