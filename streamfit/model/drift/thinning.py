"""Yes/no labels and counts, as events whose residuals are about equally noisy.

The detector clips residuals at a few standard deviations. That would clip each rare outcome, which
is where the evidence lies. So it gets every rare outcome and only a sample of the common ones, each
weighted up for those left out. This is local case-control sampling (Fithian and Hastie, 2014).

The sample favours events with uncertain outcomes, so it cannot speak for the inputs. Their
statistics use the event that came next after the last sampled one, which is a fair draw.
"""

from streamfit.model import draws, loss
from streamfit.model.state import Model
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step
from streamfit.native.lanes import LANES, Doubles, load, store

COMMON_PER_RARE = 4.0


@step
def sample(model: Model, work: Workspace) -> bool:
    """Say whether to look at the event. If so, `work.row` gets its working response."""
    event, mu = model.drift.event, work.mean
    if not event.skipped:
        for j in range(0, model.stride, LANES):
            store(event.row, j, load(work.row, j))
    common = 1.0 if work.link == loss.LOGIT and mu > 0.5 else 0.0
    rare_share, score = min(abs(mu - common), 0.5), work.label - mu
    kept = min(COMMON_PER_RARE * rare_share / (1.0 - rare_share), 1.0)
    if work.label == common:
        if not draws.is_drawn(model.events, draws.FOR_ALARMS, kept):
            event.skipped += 1
            return False
        score /= kept
    event.skipped = 0
    sampled_share = rare_share + (1.0 - rare_share) * kept
    residual = score * sampled_share / loss.variance(work.link, mu)
    work.row[0] = work.record.without_level - work.effects + min(residual, loss.LARGEST_RESIDUAL)
    return True


@step
def inputs(model: Model, work: Workspace) -> Doubles:
    """The row from which the features' means and spreads are measured."""
    return model.drift.event.row if work.link else work.row
