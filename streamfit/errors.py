"""The errors that users see."""

import contextlib
from collections.abc import Iterator


class StreamfitError(ValueError):
    """A fault that the user can mend. Its message is one line that names cause and cure."""


class DivergedError(StreamfitError):
    """The plain rule blew up, so the model in memory must not be saved."""


class DeliveryError(StreamfitError):
    """Output has not reached its topic and never will, so no later state may be saved."""


class LostError(Exception):
    """A partition's uncommitted work is void, or may be. Take the partition again to go on."""


class StoppedError(Exception):
    """A wait for input was interrupted by the request to stop. It is a clean end."""


@contextlib.contextmanager
def needing_extra(name: str, purpose: str) -> Iterator[None]:
    """Around the imports of what only an extra of the package installs."""
    try:
        yield
    except ModuleNotFoundError:
        raise StreamfitError(f"{purpose} needs an extra: pip install 'streamfit[{name}]'") from None
