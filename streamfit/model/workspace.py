"""Scratch space, which all models share and in which nothing outlives an event."""

from typing import Annotated

from streamfit.model.shapes import Moments, Panel, PerColumn, Vector
from streamfit.model.state import Fit, PredictionRecord, Settings
from streamfit.native.lanes import Doubles
from streamfit.native.structs import Struct, struct, viewer


@struct
class Workspace(Struct):
    record: PredictionRecord
    fit: Fit
    unpenalised: Settings
    """The settings without a ridge penalty, for alarms."""
    time: float
    """The event's time in milliseconds since 1970, or NaN."""
    row: Vector
    """The event: its target, its features and its levels."""
    incoming: Panel
    deviation: Vector
    direction: Vector
    spare: Vector
    scales: Vector
    theta: PerColumn
    moments: Moments
    comoments: Annotated[Doubles, ("stride+3", "stride")]
    left: Panel
    right: Panel
    """With `left`, the factors of products that are yet to be added to a matrix."""
    matrix: Annotated[Doubles, ("stride", "stride")]


as_workspace = viewer(Workspace)
