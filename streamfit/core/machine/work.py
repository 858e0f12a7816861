"""Scratch space, which all models share and in which nothing outlives an event."""

from typing import Annotated

from streamfit.core.machine.lanes import Doubles
from streamfit.core.machine.shapes import Column, Moments, Rows, Vector
from streamfit.core.machine.structs import Struct, struct, viewer
from streamfit.core.state import Fit, Settings, Ticket


@struct
class Work(Struct):
    ticket: Ticket
    fit: Fit
    unpenalised: Settings
    """The settings without a ridge penalty, for alarms."""
    row: Vector
    """The event: its target, its features and its levels."""
    incoming: Rows
    deviation: Vector
    direction: Vector
    spare: Vector
    scales: Vector
    theta: Column
    moments: Moments
    tally: Annotated[Doubles, lambda shape: (shape.stride + 3, shape.stride)]
    left: Rows
    right: Rows
    """With `left`, the factors of products that are yet to be added to a matrix."""
    matrix: Annotated[Doubles, lambda shape: (shape.stride, shape.stride)]


as_work = viewer(Work)
