"""Starting afresh after wild first labels.

A new model has nothing to judge a label by, and learns it. That shows a few events later: the
labels since then lie close together, and θ·x is nowhere near them.
"""

from streamfit.events import Floats
from streamfit.model import buffers, loss
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native import lanes
from streamfit.native.jit import step
from streamfit.native.lanes import LANES
from streamfit.native.layouts import arrangement

LAST_STEP = 256
LAST_EVENT = 512
"""A model may start again up to that long after its latest start, and this long after its first."""
CHANCE = 1e-6
"""About how often labels lie that close together by chance."""
EARLY_STEP, EARLY_EVENT = 32, 128
LEAST_RATIO = 1e3
"""After those there is more to lose, so θ·x must miss the labels by this many of their spreads."""
_FORGOTTEN = (
    "sgd.",
    "preconditioner.",
    "level.",
    "interval.",
    "screen.ranges.",
    "drift.",
    "steps",
    "mean_weight",
    "weighed_from",
)


@step
def is_due(model: Model, work: Workspace) -> bool:
    label, steps = work.label, model.steps
    if steps > LAST_STEP or model.events > LAST_EVENT or work.link == loss.LOGIT:
        return False
    model.screen.first_labels = lanes.replaced(model.screen.first_labels, steps % LANES, label)
    fitted = work.mean if work.link else work.record.without_level
    error, low, high = abs(label - fitted), label, label
    is_early = steps <= EARLY_STEP and model.events <= EARLY_EVENT
    widest, fewest = (error, 1) if is_early else (error / LEAST_RATIO, LANES - 2)
    for earlier in range(1, min(steps - 1, LANES)):
        other = model.screen.first_labels[(steps - earlier) % LANES]
        low, high = min(low, other), max(high, other)
        if high - low >= widest:
            break
        if earlier >= fewest and 0.0 < high - low < error * CHANCE ** (1.0 / earlier):
            return True
    return False


def restart(buffer: Floats, has_intercept: bool) -> None:
    """Forget all but the window, the costs and the categories' levels."""
    shape = buffers.dimensions_of(buffer)
    plan, model = arrangement(Model, shape), Model.from_buffer(buffer.data)
    # Under a link, the first step brings the intercept to the label's scale.
    blank, label = plan.blank(), 0.0 if model.sgd.curvature else model.score.last_label
    for path, place in plan.places.items():
        if path.startswith(_FORGOTTEN):
            place(buffer)[...] = place(blank)
    buffers.array(buffer, "pending.robust_weights")[...] = 0.0
    buffers.array(buffer, "sgd.intercepts")[...] = label * has_intercept
    model.pending.has_outliers = 1
