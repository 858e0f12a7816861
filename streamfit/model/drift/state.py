"""What a model remembers in order to raise alarms. All zeros is a fresh start.

Each column has three statistics: numbers that average zero while nothing changes. Features and
residuals are measured in their baseline standard deviations.

| group | for a feature | for column 0, the target |
|---|---|---|
| `SLOPE` | the feature times the residual | the residual, which stands for the intercept |
| `MEAN` | the feature | unused |
| `SPREAD` | its square, less the baseline square | the same of the residual: the noise |

Group g of column j is statistic g * stride + j. The stride grows with a model's levels, so where
a statistic's number is stored, it is 3 * j + g.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any

from streamfit.model.shapes import Comoments, PerColumn, Vector
from streamfit.native.lanes import Doubles
from streamfit.native.layouts import HOT, Migration
from streamfit.native.structs import Struct, struct

BLOCK = 16
"""Events between looks at the statistics."""
CLIP = 4.0
"""Standard deviations beyond which a value counts for no more."""
EAGER = 4096
"""After anything new, the reference learns this many events. From then on a sample is enough."""
RECENT = 8
SCALES = 4
GAIN = 0.25
"""The time scales: one block, and then averages that each have this much of the last one's gain."""
SNAPSHOTS = 10

SLOPE, MEAN, SPREAD = range(3)
CLOCK, EVENT, TIME = range(3)
COEFFICIENTS, NOISE, INPUTS = range(3)
"""Places in `alarms.KINDS`."""

PerStatistic = Annotated[Doubles, (3, "stride")]
PerScale = Annotated[Doubles, (3 * SCALES, "stride")]


@struct
class Event(Struct):
    """The event in hand."""

    weight: float
    share: float
    """The weight over the baseline weight."""
    prediction: float
    residual: float
    leverage: float
    robust_weight: float
    """How far the residual is evidence: 1 for an ordinary event, and 0 for a novel one."""
    duplicates: int
    skipped: int
    """The events that `thinning` has left out since the last that it sampled."""
    row: Annotated[Vector, HOT]
    """The last event, whose features are kept only while the target repeats. Under a link, it is
    the fair draw of `thinning`."""
    recent: Annotated[Doubles, (1, RECENT), HOT]
    """The sizes of the latest residuals."""

    migrations = (Migration({"trust": "robust_weight", "repeats": "duplicates"}),)


@struct
class Reference(Struct):
    age: int
    drafts: int
    held_until: int
    """After a restart, the age up to which it goes by the earlier fit, as the alarm moved it."""
    eager_until: int
    fitted_at: int
    fitted_count: float
    unfitted_leverage: float
    rank: float
    variance: float
    """Of its own residuals."""
    rounding: float
    """Residuals below this are the arithmetic's own."""
    centre: Vector
    """The fit passes through this point."""
    theta: Vector
    inverse: Annotated[Doubles, ("size", "stride")]
    """An identified column has its row of the inverse co-moments, up to the diagonal. Any other
    has its regression on those, from which it may stray by `slack`."""
    slack: PerColumn
    comoments: Annotated[Comoments, HOT]

    migrations = (Migration({"tally": "comoments"}),)


@struct
class BaselineStatistics(Struct):
    weight: float
    heaviest: float
    unevenness: float
    """The variance of a weight's share."""
    noise: float
    noise_variance: float
    squared_error: float
    """The same, but hardly clipped: twice the cost that users see."""
    noise_events: float
    block_squares: float
    block_errors: float
    block_events: float
    """The block's residuals join the baseline only once it is known to have begun no test."""
    input_events: float
    input_drafts: int
    next_refresh: float
    means: Annotated[Vector, HOT]
    variances: Annotated[Vector, HOT]
    scales: Vector
    """One over each standard deviation."""
    raw_scales: Vector
    """One over each root mean square, which takes its place without an intercept."""
    reaches: Vector
    squares: Vector
    lowest: PerColumn
    highest: PerColumn
    """The range that each feature kept to before its earlier restarts."""


@struct
class MovingAverages(Struct):
    blocks: int
    calibrate_at: int
    wandering: int
    """Whether the residuals have a long memory."""
    squares: Annotated[PerStatistic, HOT]
    averages: Annotated[PerScale, HOT]
    """Of the sums over a block. The first scale is the sum over the block in hand."""
    powers: PerScale
    variances: Annotated[Doubles, (3 * (SCALES - 1), "stride")]
    least: PerStatistic
    """The smallest squared shift that matters."""


@struct
class Onset(Struct):
    """When a change began."""

    clock: int
    event: int
    time: float


@struct
class History(Struct):
    onset: Onset
    """Of the change that was dated last."""
    totals: PerStatistic
    snapshots: Annotated[Doubles, (3 * SNAPSHOTS, "stride")]
    taken: Annotated[Doubles, (SNAPSHOTS, 3)]
    """The `CLOCK`, `EVENT` and `TIME` of each snapshot."""
    trends: Vector
    """How far each feature has been above its baseline in the long run, restarts and all."""


@struct
class Steps(Struct):
    mean: float
    """Of the latest residuals."""
    wander: float
    """How far the next such mean usually is from it."""
    means: int
    """How many of those it has been measured on."""
    sum: float
    weight: float
    bound: float
    score: float
    """Of the run in hand, or 0 if there is none."""
    sign: float
    onset: Onset


@struct
class LevelRuns(Struct):
    """Each level's latest run of large residuals."""

    lengths: PerColumn
    residuals: PerColumn
    began_at: PerColumn
    began_times: PerColumn


def _by_column(name: str) -> Callable[[Callable[[str], Any]], Any]:
    """Renumber a statistic that was stored as g * stride + j."""

    def renumbered(old: Callable[[str], Any]) -> Any:
        group, column = divmod(old(name), old("sums").shape[-1])
        return 3 * column + group

    return renumbered


@struct
class ConfirmationTest(Struct):
    running: int
    age: int
    next_look: int
    trigger: int
    """The statistic that began it."""
    strongest: int
    """The statistic that keeps it going."""
    urgent: int
    shares: float
    leverage: float
    sums: PerStatistic
    squares: Vector
    comoments: Comoments
    """Its column 0 is the residual."""

    migrations = (
        Migration({"accused": "trigger", "suspect": "strongest", "tally": "comoments"}),
        Migration(computed={name: _by_column(name) for name in ("trigger", "strongest")}),
    )


@struct
class Episode(Struct):
    """The latest alarm of one kind."""

    since: int
    """The model's event at which the change began, or 0 if that is not known."""
    since_time: float = math.nan
    fired_at: int
    restarted_at: int
    tested: int
    """The events that the alarm's first values came from. Far fewer do not replace them."""
    refine_at: int
    publish_at: int
    """When a refinement that is being held back is due, or 0."""
    is_step: int
    is_over: int
    repeats: int
    unannounced: int

    migrations = (Migration({"sequels": "repeats"}),)


@struct
class Report(Struct):
    """What the latest alarm of each kind says, by statistic. One without evidence did not move."""

    coefficients: Episode
    noise: Episode
    inputs: Episode
    noise_before: float
    count_before: float
    information_before: PerColumn
    before: PerStatistic
    after: PerStatistic
    evidence: PerStatistic


@struct
class Drift(Struct):
    clock: int
    """Counts the events that were looked at."""
    event: Event
    reference: Reference
    baseline: BaselineStatistics
    moving: MovingAverages
    history: History
    steps: Steps
    level_runs: LevelRuns
    test: ConfirmationTest
    report: Report

    migrations = (Migration({"usual": "baseline", "channels": "moving", "trial": "test"}),)
