"""Under a link, weights that favour the rare outcome, such as 1,000 for each click and 1 for none.

Half of the weight then comes with one event in a thousand. Each average that SGD and the detector
keep would rest on a few of those, and would take their noise for a change. So only a sample of the
common, light events is learned, each weighted up for those left out. That loses little, since the
rare events bring most of the noise.
"""

from streamfit.model import draws
from streamfit.model.state import Model
from streamfit.native.jit import step

COMMON_PER_RARE = 8.0
"""At least this many are kept."""
LIGHTEST = 0.5
"""They are weighted up to at most this share of a rare event's weight."""
MEMORY = 20_000


@step
def sampled(model: Model, label: float, weight: float) -> float:
    """The weight to learn an event with, which is 0 if it is left out."""
    counts, weights, own = model.class_counts, model.class_weights, int(label > 0.0)
    for side in range(2):
        # The small term keeps an absent class away from the subnormal numbers, which are slow.
        counts[side] = counts[side] * (1.0 - 1.0 / MEMORY) + (side == own) + 1e-100
    weights[own] += (weight - weights[own]) / counts[own]
    if weights[own] >= LIGHTEST * weights[1 - own]:
        return weight
    by_weight = weights[own] / (LIGHTEST * weights[1 - own])
    kept = min(max(by_weight, COMMON_PER_RARE * (counts[1 - own] + 1.0) / counts[own]), 1.0)
    return weight / kept if draws.is_drawn(model.events, draws.FOR_WEIGHTS, kept) else 0.0
