"""Events as the columns of a `SlotTable`, while they wait for their label or for the horizon."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamfit.config.lags import renamed
from streamfit.events import Coded
from streamfit.texts import Texts


def strings(column: Coded | Texts) -> NDArray[np.object_]:
    """Equal texts share one object, which spares memory while they wait."""
    column = Coded(*column.distinct()) if isinstance(column, Texts) else column
    return np.array(column.names, object)[column.codes]


def coded(texts: NDArray[np.object_]) -> Coded:
    codes: dict[str, int] = {}
    column = [codes.setdefault(text, len(codes)) for text in texts.tolist()]
    return Coded(np.array(column, np.int32), list(codes))


def rearranged(
    table: NDArray[Any],
    names: Sequence[str],
    wanted: Sequence[str],
    new_names: Mapping[str, str],
    absent: Any,
) -> NDArray[Any]:
    """A table's columns under other options, by name. Those that it lacks are all `absent`."""
    places = {renamed(name, new_names): place for place, name in enumerate(names)}
    result = np.full((len(table), len(wanted)), absent, table.dtype)
    for place, name in enumerate(wanted):
        if name in places:
            result[:, place] = table[:, places[name]]
    return result
