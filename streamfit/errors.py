"""The errors that users see."""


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
