"""Learn a linear model from a stream, and see which coefficient moved."""

from typing import TYPE_CHECKING, Any

from streamfit.errors import StreamfitError

if TYPE_CHECKING:
    from streamfit.learner import Learner

__all__ = ["Learner", "StreamfitError"]


def __getattr__(name: str) -> Any:
    # Importing the learner loads numba, which `streamfit --help` has no time for.
    if name == "Learner":
        from streamfit.learner import Learner

        return Learner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
