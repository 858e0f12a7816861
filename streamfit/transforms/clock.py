"""A key's clock: how far in event time its events have come.

One wrong time must not move it, so it doubts a time that is much further ahead than the key's
events are used to, until a few in a row agree. And it comes back if events stay behind it.
"""

from streamfit.config.terms import DAY
from streamfit.native.jit import inlined_step, step
from streamfit.native.structs import Struct, struct, viewer

_DOUBTED_IN_A_ROW, _BEHIND_IN_A_ROW = 3, 64
_TRUSTED_GAPS = 4
"""So many are taken as they come, since nothing is known of them yet."""


@struct
class Clock(Struct):
    time: int
    now: int
    """The last event's time, as far as it is trusted."""
    last: int
    before_last: int
    recent: int
    """The median of the last three events' times."""
    gaps: int
    """How often it has moved on."""
    last_gap: int
    gap_before: int
    usual_gap: int
    """The median of the last three."""
    longest_gap: int
    """It fades."""
    doubted: int
    """How many times in a row were doubted."""
    behind: int
    queued: int
    """The time of the last event that was put in the queue."""
    released: int
    """How many have left the queue."""
    has_changed: int


as_clock = viewer(Clock)


@inlined_step
def advance(clock: Clock, time: int, horizon: int) -> None:
    clock.recent = _median(time, clock.last, clock.before_last)
    clock.last, clock.before_last = time, clock.last
    if is_trusted(clock, time, horizon):
        clock.doubted = 0
    elif clock.doubted < _DOUBTED_IN_A_ROW:
        clock.doubted += 1
    else:
        _move(clock, clock.recent)
        clock.doubted = 0
    if time > clock.time and is_trusted(clock, time, horizon):
        _move(clock, time)
    clock.behind = clock.behind + 1 if time < clock.time else 0
    if clock.behind >= _BEHIND_IN_A_ROW:
        clock.time, clock.behind = clock.recent, 0
        clock.gaps = clock.longest_gap = 0
    clock.now = min(time, clock.time)


@inlined_step
def is_trusted(clock: Clock, time: int, horizon: int) -> bool:
    jump = time - clock.time
    return jump <= max(2 * clock.longest_gap, horizon // 16) or clock.gaps < _TRUSTED_GAPS


@inlined_step
def too_far(clock: Clock, horizon: int) -> int:
    """From this time on, an event that later ones have not borne out is not waited for."""
    return clock.time + max(30 * (horizon + clock.usual_gap), DAY)


@inlined_step
def expected(clock: Clock, horizon: int) -> int:
    """The time of the next event."""
    has_jumped = clock.doubted > (clock.last >= too_far(clock, horizon))
    return (clock.last if has_jumped else clock.time) + clock.usual_gap


@step
def _move(clock: Clock, time: int) -> None:
    gap = time - clock.time
    if not clock.gaps:
        clock.last_gap = clock.gap_before = clock.longest_gap = gap
    clock.usual_gap = _median(gap, clock.last_gap, clock.gap_before)
    clock.last_gap, clock.gap_before = gap, clock.last_gap
    faded = clock.longest_gap - (clock.longest_gap + 255) // 256
    clock.longest_gap = max(faded, min(gap, 16 * clock.longest_gap))
    clock.time, clock.gaps = time, clock.gaps + 1


@inlined_step
def _median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))
