"""The damping: the share of θ·x's swings about its long average that predictions hold back.

Where labels move more smoothly than θ·x does, such a swing is mostly noise. The damping is fitted
by least squares, and is 0 unless it clearly helps. Too much of it does real harm, so the fit drops
all older evidence when the latest events plainly contradict it.
"""

from streamfit.events import LARGEST_VALUE
from streamfit.model.state import Damping
from streamfit.native.jit import step

LEAST = 0.1
SIGNIFICANT = 4.0**2
"""A damping is used if it is at least that large, and its square is this many variances."""
CHECK_EVERY = 16
CONTRADICTION = 0.25


@step
def learn(state: Damping, change: float, error: float, weight: float, scale: float) -> None:
    """`change` is what full damping would have added to a prediction without any."""
    change = max(-LARGEST_VALUE, min(change, LARGEST_VALUE))
    scaled = change * (weight / (scale + change * change * 1e-2))
    state.latest_squares += scaled * change
    state.latest_products += scaled * (error + state.value * change)


@step
def is_contradicted(state: Damping) -> bool:
    squares = state.latest_squares
    excess = state.value * squares - state.latest_products
    is_clear = excess > CONTRADICTION * squares and excess * excess > SIGNIFICANT * squares
    return state.value > 0.0 and is_clear


@step
def refit(state: Damping, kept: float) -> None:
    """Take in the latest events, and keep this share of all the evidence for the next time."""
    older = 0.0 if is_contradicted(state) else 1.0
    products = state.products * older + state.latest_products
    squares = state.squares * older + state.latest_squares
    is_clear = products > LEAST * squares and products * products > SIGNIFICANT * squares
    state.value = min(products / squares, 1.0) if is_clear else 0.0
    state.products, state.squares = products * kept + 1e-100, squares * kept + 1e-100
    state.latest_products = state.latest_squares = 0.0
