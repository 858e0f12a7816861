"""All that a model remembers of its terms, as a second buffer of doubles: `Terms`, then a pool.

A term is a table of cells. Without categories it is a grid, with a cell at each knot of its one or
two axes. With them it is a hash table, whose cells come as their levels do. The pool holds the
`Axis` and `Term` structs too, and `packing` says what lies where.
"""

import ctypes
from typing import Annotated

from streamfit.native.lanes import Doubles
from streamfit.native.structs import FixedFloat, FixedInt, Struct, struct, viewer

PRECISION, EVIDENCE, RECENT, REFERENCE = range(4)
"""The numbers of a cell. The first two are the weight of its events, and their weighted sum.
`RECENT` averages its latest errors, and `REFERENCE` is its effect before a suspected change."""
CELL = 4
TAG, STAMP, NAME = range(CELL, CELL + 3)
"""A cell of a hash table also has its key, or 0; the last event that had it; and its name."""
HASHED_CELL = CELL + 3
CENTRED, MASS = range(CELL, CELL + 2)
"""A cell of a grid also has its effect as `centring` last left it, and its recent events."""
GRID_CELL = CELL + 2
NONE = -1

SAMPLED, OUTSIDERS = 112, 16
"""The rows of the sample: those drawn at random, and the latest that lay beyond all the others."""


@struct
class Axis(Struct):
    source: FixedInt
    """The input that it divides."""
    count: FixedInt
    knots: FixedInt
    """Where they are in the pool, as with each such field."""
    period: FixedFloat
    """If not 0, the knots are evenly spaced round a circle of this length."""
    has_slope: FixedInt
    """Whether θ has a slope on just this input."""


@struct
class Gradient(Struct):
    """Of the cost, by the logarithm of one of a term's two variances."""

    total: float
    squares: float
    """Both since the last step."""
    mean_square: float


@struct
class Term(Struct):
    first_axis: FixedInt
    second_axis: FixedInt
    first_category: FixedInt
    second_category: FixedInt
    cells: FixedInt
    rows: FixedInt
    width: FixedInt
    """Beyond `GRID_CELL`, a grid's cell has the same weighted sum for each lag of the target."""
    used: int
    most_used: FixedInt
    names: FixedInt
    names_room: FixedInt
    names_used: int
    is_transient: FixedInt
    """Its category has columns in θ. It follows their errors, unseen by θ and the window."""
    events: int
    prior: float
    wander: float
    """The variance of a cell's effect, and what each visit adds to it, in units of the noise's."""
    by_prior: Gradient
    by_wander: Gradient
    last_cell: float
    persistence: float
    """How often an event has the same cell as the one before."""
    novelty: float
    """The share of an event's weight that counts, given that errors persist too."""
    shift: float
    tilt: float
    """What has been moved from all cells of a hash table to θ: at knot 0, and for each unit."""
    base: float
    """In a model without an intercept, a hash table keeps its own average."""
    lean: float
    """The recent covariance of its effects with its axis's input, in that one's deviations."""
    mean: float
    mean_square: float
    """Of its recent effects."""
    gain: float
    """By how much it has lowered the cost, as a share of that."""
    change: float
    change_began: int
    change_time: float
    trend: float
    usual_trend: float
    """How far the errors of its cells had the sign of earlier ones: lately, and in the long run."""


@struct
class Terms(Struct):
    length: FixedInt
    category_count: FixedInt
    axis_count: FixedInt
    axes: FixedInt
    term_count: FixedInt
    terms: FixedInt
    has_table: FixedInt
    """A flag for each category, which is 1 once it has no columns in θ."""
    sample: FixedInt
    sample_width: FixedInt
    ranges: FixedInt
    """For each input: the sample's least and greatest, and how many events were lately beyond."""
    outsiders: int
    sampled: int
    ticket_count: FixedInt
    tickets: FixedInt
    events: int
    last_review: int
    next_review: int
    review_wait: int
    moved_at: int
    """The latest review that moved the knots of a term much larger than the noise."""
    reviewed_noise: float
    counted: int
    """The events from which the variances have learned."""
    next_centred: int
    turn: int
    quiet_until: int
    mean_weight: float
    noise: float
    issued_noise: float
    """The mean squares of the errors that cells learn from, and of those of issued predictions."""
    last_residual: float
    last_issued: float
    """The latest error of a prediction that was issued, in standard deviations."""
    correlation: float
    """Of those errors, each with the one before."""
    delay: float
    """The mean number of events that are learned while a label is awaited."""
    pool: Annotated[Doubles, (1, "length")]


@struct
class Position(Struct):
    """Where an event lies on an axis: this far from one knot to the next."""

    low: int
    high: int
    fraction: float


@struct
class Visit(Struct):
    """One of an event's cells."""

    cell: int
    """`NONE` for a level that is not in its table."""
    weight: float
    effect: float
    variance: float
    offset: float
    """Its part of the term's `shift` and `tilt`."""
    tag: float
    knot: float


@struct
class Contribution(Struct):
    """A term's part in one prediction, and how that would move with each of its variances."""

    visits: int
    effect: float
    variance: float
    by_prior: float
    by_wander: float


@struct
class Lookup(Struct):
    """Scratch space, in which an event's cells wait between its prediction and its label."""

    calendar_inputs: FixedInt
    lag_count: FixedInt
    full_term: int
    """A hash table that has no room for the event's level, or `NONE`."""
    name_words: int
    """The length of that level's name, in doubles."""
    changed_term: int
    inputs: Doubles
    """As in `Plan.inputs`, up to the categories."""
    lags: Doubles
    """The columns of the target's lags."""
    lag_slopes: Doubles
    lag_errors: Doubles
    positions: Doubles
    visits: Doubles
    contributions: Doubles


AXIS, TERM, POSITION, VISIT, CONTRIBUTION = (
    ctypes.sizeof(cls) // 8 for cls in (Axis, Term, Position, Visit, Contribution)
)
"""Their lengths in doubles."""
MOST_VISITS = 4
"""Of one event to one term."""

as_axis, as_term, as_terms = viewer(Axis), viewer(Term), viewer(Terms)
as_position, as_visit = viewer(Position), viewer(Visit)
as_contribution, as_lookup = viewer(Contribution), viewer(Lookup)
