"""How to fit a whole file."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from streamfit.config import option
from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError

_OF_THE_MODEL = ("loss", "l2", "intercept", "fill", "max_levels")


def _as_in_the_model(name: str) -> Any:
    field = ModelOptions.__dataclass_fields__[name]
    return option(field.default, **field.metadata)


@dataclass(frozen=True)
class FitOptions:
    """Fit"""

    method: Literal["normal", "batch", "minibatch", "sgd"] = option(
        "normal", help="Solve the normal equations, or descend the gradient."
    )
    loss: Literal["squared", "logistic", "poisson"] = option(
        "squared", help="logistic is for yes/no targets, and poisson for counts."
    )
    learning_rate: float | None = option(
        None, metavar="A", help="The step of a descent. Without it, one that works is picked."
    )
    passes: int | None = option(
        None,
        metavar="N",
        help="The most passes of a descent: 10,000 for batch, else 1,000.",
    )
    batch_size: int | None = option(None, metavar="N", help="Rows in a minibatch: 32 if not given.")
    scale: bool = option(True, help="Descend on centred and scaled features.")
    l2: float = _as_in_the_model("l2")
    intercept: bool = _as_in_the_model("intercept")
    fill: str | None = _as_in_the_model("fill")
    max_levels: int = option(
        100, metavar="N", help="Levels of one category that get a coefficient of their own."
    )
    dead_letters: str | None = option(None, metavar="FILE", help="Write every rejected row here.")
    report: str | None = option(None, metavar="FILE.html", help="Write the fit's charts as a page.")

    def __post_init__(self) -> None:
        _ = self.model
        given = {
            "--learning-rate": self.learning_rate,
            "--passes": self.passes,
            "--batch-size": self.batch_size,
        }
        for flag, value in given.items():
            if value is not None and not 0 < value < math.inf:
                raise StreamfitError(f"{flag} must be a number above 0")
        if self.has_link and self.method != "normal":
            raise StreamfitError(f"--loss {self.loss} is fitted by Newton's method: drop --method")
        if self.batch_size and self.method != "minibatch":
            raise StreamfitError("--batch-size is for --method minibatch: add that, or drop it")
        if self.method == "normal":
            for flag, value in (given | {"--no-scale": not self.scale}).items():
                if value:
                    raise StreamfitError(f"{flag} is for a descent: add --method batch, or drop it")

    @property
    def model(self) -> ModelOptions:
        """The options that the window fit has too."""
        return ModelOptions(**{name: getattr(self, name) for name in _OF_THE_MODEL})

    @property
    def has_link(self) -> bool:
        return self.loss != "squared"

    @property
    def pass_limit(self) -> int:
        return self.passes or (10_000 if self.method == "batch" else 1_000)

    @property
    def rows_in_a_step(self) -> int:
        return (self.batch_size or 32) if self.method == "minibatch" else 1
