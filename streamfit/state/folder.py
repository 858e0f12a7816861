"""Checkpoints on disk: written beside the last one, synced, then renamed over it."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from streamfit.errors import StreamfitError
from streamfit.state import checkpoint
from streamfit.state.state import RequestedOptions, State

CHECKPOINT = "checkpoint"


def checkpoint_file(path: str | Path) -> Path:
    """The checkpoint that `path` means: itself, or the one in that state folder."""
    return Path(path, CHECKPOINT) if Path(path).is_dir() else Path(path)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the state folder and hold it. The lock ends with the process, however that ends."""
    if folder.is_file():
        raise StreamfitError(f"--state {folder} is a file: a saved model goes in DIR/{CHECKPOINT}")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreamfitError(
                f"another process is using the state in {folder}: stop it, or give another --state"
            ) from None
        yield


def load(path: str | Path, requested: RequestedOptions | None = None) -> State:
    file = checkpoint_file(path)
    if not file.is_file():
        raise StreamfitError(f"there is no checkpoint at {path}: give a folder made by --state")
    with file.open("rb") as stream:
        parts = checkpoint.decode(stream.read, os.fstat(stream.fileno()).st_size)
        try:
            return State.from_parts(parts, requested)
        except checkpoint.DamagedError as error:
            raise StreamfitError(
                f"the checkpoint {file} is damaged ({error}): restore it from a backup, or "
                "move it away to start a new model"
            ) from None


def save(path: str | Path, state: State) -> None:
    stage(path, state)()


def stage(path: str | Path, state: State) -> Callable[[], None]:
    """Write `state` to a draft, and return the slow step that makes the draft the checkpoint.

    That step no longer reads the state, so another thread can take it while learning goes on.
    """
    file = checkpoint_file(path)
    draft = file.with_name(f".{file.name}.draft")
    with _explained(file, draft), draft.open("wb", buffering=1 << 20) as stream:
        stream.writelines(checkpoint.encode(state.parts()))

    def commit() -> None:
        with _explained(file, draft):
            sync(draft)
            draft.replace(file)
            sync(file.parent)

    return commit


def sync(path: Path) -> None:
    """Make a file, or the names in a folder, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _explained(file: Path, draft: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise StreamfitError(
            f"cannot write the checkpoint {file} ({error.strerror}): make room or allow writing "
            "there; the last checkpoint is whole"
        ) from None
