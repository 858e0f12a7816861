"""What the pipelines of this process have done.

A state has counts for its whole life. These start at zero, since restored ones would distort
Prometheus's rate().
"""

import math
from collections import Counter
from dataclasses import dataclass, field

from streamfit.transforms.diagnosis import LabelMonitor


@dataclass
class Counters:
    outcomes: Counter[str] = field(default_factory=Counter)
    """learned, rejected, tombstone, delete; predicted, repeat, orphan, expired."""
    alarms: Counter[str] = field(default_factory=Counter)
    labels: LabelMonitor = field(default_factory=LabelMonitor)
    level_overflows: int = 0
    dead_letters_dropped: int = 0
    letter_dropped_at: float = -math.inf
    """Unix time at which that last rose."""
    rejects_in_a_row: int = 0
