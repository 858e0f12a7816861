"""What the runtime asks of a source."""

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from streamfit.batches import Batch

TaskId = int | None
"""The number of the partition that a task reads, or None for a task that reads all the input."""
Position = dict[str, Any]
Positions = Mapping[TaskId, Position]

Source = Callable[[Positions, threading.Event], Iterator[Batch]]
"""Gives the batches of some tasks from their positions, until the input ends or it is told to stop.

A source that has nothing to give still sends a few empty batches a second.
"""
