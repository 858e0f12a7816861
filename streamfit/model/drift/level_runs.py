"""Runs of large residuals within one level of a category.

When one level changes a lot, its events come scattered among ordinary ones. Each would pass for an
outlier and be clipped, and the screen withholds the first of them altogether. A run shows that they
belong together, and when they began.
"""

from streamfit.model.drift.state import CLIP, Onset
from streamfit.model.moments import clear
from streamfit.model.state import Model, Settings
from streamfit.model.workspace import Workspace
from streamfit.native.jit import step

_LASTING = 3.0  # events


@step
def add_event(model: Model, residual: float, settings: Settings, work: Workspace) -> bool:
    """Say whether the residual is large, and like the last few of one of the event's levels."""
    runs, is_lasting = model.drift.level_runs, False
    is_large = abs(residual) > CLIP * model.drift.baseline.noise
    for j in range(settings.features + 1, model.size):
        if not work.row[j]:
            continue
        is_alike = abs(residual - runs.residuals[j]) < 0.5 * abs(runs.residuals[j])
        if not (runs.lengths[j] and is_alike):
            runs.lengths[j], runs.began_at[j], runs.began_times[j] = 0.0, model.events, work.time
        runs.lengths[j] = runs.lengths[j] + 1.0 if is_large else 0.0
        runs.residuals[j] = residual
        is_lasting |= runs.lengths[j] >= _LASTING
    return is_lasting


@step
def backdate(model: Model, onset: Onset) -> None:
    """A change of coefficients began no later than any run that still lasts."""
    runs = model.drift.level_runs
    for j in range(1, model.size):
        if runs.lengths[j] >= _LASTING and runs.began_at[j] < onset.event:
            onset.event, onset.time = int(runs.began_at[j]), runs.began_times[j]


@step
def restart(model: Model) -> None:
    clear(model.drift.level_runs.lengths, model.size)
