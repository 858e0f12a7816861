"""How a model learns."""

from dataclasses import dataclass
from typing import Literal

from streamfit.options import option


@dataclass(frozen=True)
class ModelOptions:
    """Model"""

    optimizer: Literal["auto", "plain"] = option(
        "auto", help="auto needs no tuning; plain is the textbook rule on raw features."
    )
    learning_rate: float | None = option(None, metavar="A", help="The step of the plain rule.")
    window: int | str = option(
        5000, metavar="N", help="The sliding window, in events or as a duration such as 6h."
    )
    refit_every: int = option(100, metavar="N", help="Events between refits of the window.")
    l2: float = option(0.0, help="Ridge penalty on the coefficients.")
    loss: Literal["squared", "huber"] = option("squared", help="huber limits the pull of outliers.")
    intercept: bool = option(True, help="Fit an intercept.")
    fill: str | None = option(
        None, metavar="mean|NUMBER", help="Fill missing features, in place of rejecting the event."
    )
    min_change: float = option(
        0.03, help="The smallest change worth an alarm, as extra cost over the usual cost."
    )
    max_levels: int = option(100, metavar="N", help="Levels of one category in one model.")
    max_models: int = option(100_000, metavar="N", help="Keys that get a model.")
