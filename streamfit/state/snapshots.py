"""Which earlier states are kept: the newest, and spaced ones that reach back two days.

Each new snapshot is kept, and the one that will be missed least makes room for it. A gap counts for
less the older it is, so recent snapshots come to be minutes apart, and yesterday's hours.
"""

from collections.abc import Sequence

from streamfit.state.repairs import Snapshot

HOUR = 3_600_000
SPAN = 48 * HOUR
MOST = 24
RUN = "run"
"""In `Snapshot.before`: the state that a process began with. Any other reason is a repair."""
MIGRATION = "migration"


def surplus(snapshots: Sequence[Snapshot], budget: float, at: int) -> list[Snapshot]:
    """Those to delete at some time, of snapshots that are in order of time.

    No budget takes away the newest, nor the one that undoes the latest repair. Repairs make no
    snapshot older, so a state that has rested for a week can be rolled back more than once.
    """
    kept = list(snapshots)
    learned_at = max((each.time for each in kept if each.before in ("", RUN)), default=0)
    while len(kept) > 1 and kept[1].time <= learned_at - SPAN:
        del kept[0]
    needed = kept[-1:] + [each for each in kept if each.before not in ("", RUN)][-1:]
    while len(kept) > MOST or sum(each.size for each in kept) > budget:
        if not (places := [place for place, each in enumerate(kept) if each not in needed]):
            break
        del kept[min(places, key=lambda place: _worth(kept, place, at))]
    return [each for each in snapshots if each not in kept]


def _worth(kept: Sequence[Snapshot], place: int, at: int) -> tuple[bool, float]:
    """Whether a snapshot is the latest that was kept for its reason, and the gap without it."""
    own, horizon = kept[place], at - 2 * SPAN
    is_latest = bool(own.before) and all(own.before != later.before for later in kept[place + 1 :])
    start = max(kept[place - 1].time, horizon) if place else horizon
    return is_latest, (kept[place + 1].time - start) / (max(0, at - own.time) + HOUR)
