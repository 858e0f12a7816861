"""Labels that are not to be learned: those that are stuck, and outliers."""

from streamfit.events import LARGEST_VALUE
from streamfit.model import loss
from streamfit.model.screen import ranges, repeats
from streamfit.model.screen.features import has_woken
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

FAR_ERROR = 12.0**2
FAR_EXCESS = 0.25
"""An outlier has that many times the mean squared error, and is this far outside the range."""
CODE_ERROR = 10.0
"""This is enough for a repeat of the last outlier, which a young model may have learned."""
HUGE_ERROR = 30.0**2
"""Inside the range, a label is an outlier if its error and the one before it are this large."""
COUNT_RATIO = 10.0
"""Counts have long tails, so an outlier must also be about this many times its prediction."""
NOVEL_LEVERAGE = 4.0
"""An event with this many times the usual leverage, as at a new level, may have any label."""


@step
def is_bad(model: Model, error: float, features: int, work: Workspace) -> bool:
    state, run, label = model.screen.outliers, model.screen.run, work.row[0]
    if work.link == loss.LOGIT:
        return False
    if repeats.is_stuck(model, 0, label):
        return True
    if work.link == loss.LOG and label < COUNT_RATIO * (work.record.value + 2.0):
        return False
    scale = max(model.level.mean_square, ranges.least_noise(model))
    is_code = label == model.screen.evidence.last_bad[0]
    is_far = error * error > (CODE_ERROR if is_code else FAR_ERROR) * scale
    if is_far and run.pressure > 1.0 and state.last_at > model.events - 3:
        return True
    if _is_novel(model, features, work):
        return False
    if is_far and is_impossible(model, label):
        return True
    # The first huge error was learned, so the next is measured by the scale before it.
    follows = state.huge_at == model.events - 1
    state.scale = state.scale if follows else scale
    is_huge = error * error > max(HUGE_ERROR * state.scale, 4.0 * state.familiar_error**2)
    if not is_huge:
        return False
    if repeats.is_discrete(model, 0):
        # A target that rests, as rain does at 0, has almost no error until it moves. The level
        # bounds its steps by that error, and would take dozens of events to follow.
        model.level.mean_square = min(error * error, LARGEST_VALUE**2) / HUGE_ERROR
        return False
    state.huge_at = model.events
    return follows


@step
def is_impossible(model: Model, label: float) -> bool:
    return ranges.excess(model, 0, label) > FAR_EXCESS + ranges.margin(model) / 4


@step
def _is_novel(model: Model, features: int, work: Workspace) -> bool:
    """Whether θ may not know this event's features yet. The leverage leaves out constant ones."""
    is_novel = work.distance > NOVEL_LEVERAGE * (model.size + 5)
    for j in range(1, features + 1):
        is_novel |= has_woken(model, j, work)
    return is_novel


@step
def note_outlier(model: Model, label: float) -> None:
    """Outliers that keep coming are the target's own heavy tail, unless they are all one code."""
    last_bad = model.screen.evidence.last_bad
    if label != last_bad[0] and not model.screen.run.length:
        ranges.stretch(model, 0, label, FAR_EXCESS)
    last_bad[0], model.screen.outliers.last_at = label, model.events
