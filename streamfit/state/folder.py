"""Checkpoints on disk: written beside the last one, synced, then renamed over it."""

import contextlib
import fcntl
import filecmp
import os
import shlex
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

from streamfit.errors import StreamfitError
from streamfit.state import checkpoint
from streamfit.state.checkpoint import DamagedError, Part
from streamfit.state.state import RequestedOptions, State

CHECKPOINT = "checkpoint"
SNAPSHOTS = "snapshots"


def checkpoint_file(path: str | Path) -> Path:
    """The checkpoint that `path` means: itself, or the one in that state folder."""
    return Path(path, CHECKPOINT) if Path(path).is_dir() else Path(path)


@contextlib.contextmanager
def locked(folder: Path, cure: str = "stop it, or give another --state") -> Iterator[None]:
    """Make the state folder and hold it. The lock ends with the process, however that ends."""
    if folder.is_file():
        raise StreamfitError(f"--state {folder} is a file: a saved model goes in DIR/{CHECKPOINT}")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"another process is using the state in {folder}: {cure}"
            raise StreamfitError(message) from None
        yield


def load(path: str | Path, requested: RequestedOptions | None = None) -> State:
    file = checkpoint_file(path)
    if not file.is_file():
        raise StreamfitError(f"there is no checkpoint at {path}: give a folder made by --state")
    try:
        with contextlib.closing(parts_of(file)) as parts:
            return State.from_parts(parts, requested)
    except DamagedError as error:
        cure = "it has no snapshots, so restore it from a backup"
        if file.name == CHECKPOINT and any((file.parent / SNAPSHOTS).glob("[0-9]*")):
            command = f"streamfit state rollback {shlex.quote(str(file.parent))} --rewind"
            cure = f"go back to the one before it with: {command}"
        raise DamagedError(f"the checkpoint {file} is damaged ({error}): {cure}") from None


def parts_of(file: Path) -> Generator[Part]:
    with file.open("rb") as stream:
        yield from checkpoint.decode(stream.read, os.fstat(stream.fileno()).st_size)


def save(path: str | Path, state: State) -> None:
    stage(path, state)()


def stage(
    path: str | Path, state: State, before_replacing: Callable[[], None] = lambda: None
) -> Callable[[], None]:
    """Write `state` to a draft, and return the slow step that makes the draft the checkpoint.

    That step no longer reads the state, so another thread can take it while learning goes on. It
    leaves a checkpoint that has the same bytes, whose time is thus that of the last change.
    """
    file = checkpoint_file(path)
    draft = file.with_name(f".{file.name}.draft")
    with _explained(file, draft), draft.open("wb", buffering=1 << 20) as stream:
        stream.writelines(checkpoint.encode(state.parts()))

    def commit() -> None:
        with _explained(file, draft):
            filecmp.clear_cache()  # It knows a file by its size and time alone.
            if file.exists() and filecmp.cmp(draft, file, shallow=False):
                draft.unlink()
            else:
                sync(draft)
                before_replacing()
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
