"""All that a model remembers, as one buffer of doubles: a `Model`, and then its arrays.

Column 0 is the target. Then come the features, sorted by name so that the bits do not depend on
the order in which they were listed, and then a 0/1 column for each level, in order of arrival.
`size` counts all three. Arrays are laid out so that a new column only adds zeros to their ends.

Fields are saved by name, so they may come, go and move freely. To rename one, or to change what it
means, add a `Migration` to its struct.
"""

import ctypes
import math
from collections.abc import Callable
from typing import Annotated

import numpy as np

from streamfit.events import LARGEST_VALUE, Floats
from streamfit.model.drift.state import Drift
from streamfit.model.screen.state import Screen
from streamfit.model.shapes import HEADER, PANEL, Comoments, Moments, Panel, PerColumn, Vector
from streamfit.native.lanes import LANES, Doubles, Lanes
from streamfit.native.layouts import HOT, LAST, Migration, each
from streamfit.native.structs import FixedFloat, FixedInt, Struct, struct, viewer

COST_BUCKETS = 9
PHASES = 24
AUTO, PLAIN = range(2)
"""The optimizers."""
WEIGHT, EVENTS, COUNTED, TICK = range(HEADER)
"""The header of some moments. `COUNTED` leaves out events of no weight; `TICK` dates a block."""


@struct
class Settings(Struct):
    """The options, as kernels read them. They are no part of a model."""

    features: FixedInt
    categories: FixedInt
    optimizer: FixedInt
    learning_rate: FixedFloat
    l2: FixedFloat
    huber: FixedInt
    intercept: FixedInt
    fill_with_mean: FixedInt
    fill_value: FixedFloat
    refit_every: FixedInt
    window_blocks: FixedInt
    block_ms: FixedFloat
    """0 for a window of events."""
    min_change: FixedFloat


@struct
class Pending(Struct):
    count: int
    has_outliers: int
    weights: Annotated[Doubles, (1, PANEL), HOT]
    robust_weights: Annotated[Doubles, (1, PANEL), HOT]
    rows: Panel

    migrations = (Migration({"has_wild": "has_outliers", "trusted_weights": "robust_weights"}),)


@struct
class Sgd(Struct):
    intercepts: Lanes
    """Each step size's prediction at the centre."""
    shares: Lanes = each(1 / LANES)
    costs: Lanes
    error_scale: float
    typical_error: float
    uncertainty: float
    """The variance of θ·x for each unit of leverage, as a share of the noise's."""
    curvature: float
    """The loss's mean curvature of late. It stays 0 under the identity link."""
    pace: float
    prior_steps: float
    """Under a link: what the rates are multiplied by, and the events that the start is worth."""
    slopes: Annotated[Doubles, ("size", LANES), HOT]


@struct
class Preconditioner(Struct):
    recent_outliers: float
    next_refresh: int
    epoch_end: int
    least_events: int
    """After a migration, the inverse is kept until the epoch has this many events."""
    label_precision: float
    centre: Vector
    precision: Vector
    floors: PerColumn
    inverse: Annotated[Doubles, ("size", "stride")]
    epoch: Comoments
    last_epoch: Moments

    migrations = (Migration({"wild_events": "recent_outliers"}),)


@struct
class Damping(Struct):
    value: float
    squares: float
    products: float
    latest_squares: float
    latest_products: float
    """The sums of its regression: up to the last refit, and since."""


@struct
class Level(Struct):
    value: float
    mean_square: float
    """Of the predictions' recent errors, in the target's units."""
    mass: float
    damping: Damping
    anchor: float = math.nan
    expected_swing: float
    averages: Lanes
    swings: Lanes
    """The same averages, of θ·x less the anchor."""
    weights: Lanes
    products: Annotated[Doubles, (LANES, LANES), HOT]

    migrations = (Migration({"surprise_scale": "mean_square"}),)


@struct
class Labels(Struct):
    """Moving averages of the labels. They are kept only if the window holds something else."""

    mass: float
    mean: float
    variance: float
    covariance: float
    period_covariance: float
    """Of each label with the one before it, and with that of the same time last period."""


@struct
class Score(Struct):
    last_label: float
    bins: FixedInt
    unlearned: int
    """Events that were scored while the model was paused."""
    labels: Labels
    totals: Lanes
    """Lifetime sums in the target's units, whatever the loss."""
    lifetime: Lanes
    bucket: Lanes
    buckets: Annotated[Doubles, (COST_BUCKETS, LANES)]
    histogram: Annotated[Doubles, ("bins", 4)]


@struct
class Interval(Struct):
    events: int
    quantile: float = 2.0
    prediction_slope: float
    recent: float
    """A short average of the errors, kept while the ratio is not in use."""
    even_scale: float
    uneven_scale: float
    """The blended scales of the lanes that do not use the ratio, and of those that do."""
    scales: Lanes
    shares: Lanes = each(1 / LANES)
    costs: Lanes
    slopes: Annotated[Vector, HOT]
    bends: Annotated[Vector, HOT]
    """The slopes on the features' distances from the centre."""
    phase_factors: Annotated[Doubles, (1, PHASES)] = each(1.0)


@struct
class Fit(Struct):
    events: float
    mean_label: float
    cost: float = math.nan
    sgd_cost: float = math.nan
    gap: float = math.nan
    r2: float = math.nan
    theta: PerColumn = each(math.nan)
    """The intercept comes first. NaN is unidentified."""
    errors: PerColumn = each(math.nan)


@struct
class Window(Struct):
    room: int
    first: int
    length: int
    front: int
    """How many of the oldest blocks are merged with all that follow them up to `back`."""
    next_refit: int = 1
    tick: float
    """Counts the slices of time that have passed. It never goes back, though `clock` may."""
    clock: float
    stray_time: float
    strays: int
    block: Comoments
    back: Moments
    queue: Annotated[Doubles, ("blocks", "packed"), LAST]


def _likely_end(old: Callable[[str], Floats], side: int) -> Floats:
    """One end of each field's range, for a model saved without them. A constant gets none."""
    moments, precision = old("preconditioner.last_epoch"), old("preconditioner.precision").copy()
    target_squares = moments[..., HEADER + 2]  # After the two parts of its mean.
    with np.errstate(all="ignore"):
        precision[..., 0] = np.sqrt(moments[..., WEIGHT] / target_squares)
        ends = old("preconditioner.centre") + side * 3.0 / precision
    return np.where(np.isfinite(ends) & np.isfinite(precision), ends, -side * LARGEST_VALUE)


@struct
class Model(Struct):
    size: FixedInt
    stride: FixedInt
    events: int
    steps: int
    """The events that had weight, and so taught the default optimizer."""
    mean_weight: float
    weighed_from: int
    """The step after which weights have had their present meaning."""
    class_counts: Annotated[Doubles, (1, 2)]
    class_weights: Annotated[Doubles, (1, 2)]
    """Under a link: the recent labels of 0 and above 0, and the mean weight of each kind."""
    largest_label: float
    alarm_count: int
    last_alarms: Lanes
    """For each kind, the event at which its latest alarm fired, or 0."""
    pending: Pending
    sgd: Sgd
    preconditioner: Preconditioner
    level: Level
    score: Score
    interval: Interval
    screen: Screen
    fit: Fit
    drift: Drift
    level_ids: PerColumn
    """A hash of the level in each column, or -1 - category for an overflow level."""
    level_categories: PerColumn
    fill_means: Annotated[PerColumn, HOT]
    fill_counts: Annotated[PerColumn, HOT]
    window: Window

    migrations = (
        Migration({"chunk": "pending", "spread": "preconditioner"}),
        Migration(
            computed={
                "interval.events": lambda old: np.minimum(old("events"), 100),
                "interval.quantile": lambda old: old("score.quantile"),
                "interval.even_scale": lambda old: old("score.error_scale"),
                "interval.scales": lambda old: old("score.error_scale").repeat(LANES, -1),
                "screen.ranges.low": lambda old: _likely_end(old, -1),
                "screen.ranges.high": lambda old: _likely_end(old, 1),
                "screen.ranges.next_low": lambda old: _likely_end(old, -1),
                "screen.ranges.next_high": lambda old: _likely_end(old, 1),
            }
        ),
    )


@struct
class PredictionRecord(Struct):
    """What must be remembered of a prediction, to score it when its label comes."""

    lanes: Lanes
    averages: Lanes
    without_level: float
    """θ·x + effects, as `lanes` has it for each step size."""
    level: float
    value: float
    half_width: float
    error_scale: float
    mean_label: float
    last_label: float
    model_events: float
    """`NO_MODEL` if the key had no model, or if that model has been deleted."""


RECORD_SIZE = ctypes.sizeof(PredictionRecord) // 8
MODEL_EVENTS: int = vars(PredictionRecord)["model_events"].offset // 8
"""The length of a record as a row of doubles, and the place of that field in it."""

as_model = viewer(Model)
as_record = viewer(PredictionRecord)
