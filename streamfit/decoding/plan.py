"""What to take from each event, and what a batch looks like once it has been taken.

Every format fills the same `Cells`: one matrix for the features and the target, which are most of
the data, and a column of untouched values for each other field. What the values mean is decided
afterwards, in one place.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streamfit.config.fields import FieldOptions
from streamfit.decoding import paths
from streamfit.decoding.values import NOT_A_NUMBER, Column, Values
from streamfit.events import Bools, Floats, Ints

if TYPE_CHECKING:
    from streamfit.decoding.derive import Derivation

KEY = "@key"
PARTITION = "@partition"
TIMESTAMP = "@timestamp"
METADATA = (KEY, PARTITION, TIMESTAMP)


class Fault(NamedTuple):
    """Why a row gives no event."""

    reason: str
    detail: str = ""


class Unusable(Exception):
    """Raised for a message that holds no event. Only that message is lost."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.fault = Fault(reason, detail)


class Plan:
    """The fields that a model reads, and where each may be found."""

    def __init__(
        self,
        fields: FieldOptions,
        features: tuple[str, ...],
        derivations: list["Derivation"],
        learns: bool = True,
    ) -> None:
        self.fields = fields
        self.features = features
        self.derivations = derivations
        self.values = Values(fields.na)
        derived = {derivation.name for derivation in derivations}
        inputs = [name for derivation in derivations for name in derivation.inputs]

        self.matrix = (*features, fields.target)
        """The columns of `Cells.numbers`. A feature under x may have the target's name."""
        self.is_derived = np.array([name in derived for name in self.matrix])
        self.is_derived[-1] &= learns
        self.numbers = {
            column: self._routes(name, is_feature=column < len(features))
            for column, name in enumerate(self.matrix)
            if name not in derived and (learns or column < len(features))
        }
        """The routes to each column of the matrix that is read, not derived."""
        self.others = {
            name: self._routes(name, is_feature=False)
            for name in [*fields.categorical, *fields.context, *inputs]
            if name not in derived
        }
        self.routes = [*self.numbers.values(), *self.others.values()]
        self.names = [*(self.matrix[column] for column in self.numbers), *self.others]

    def for_requests(self) -> "Plan":
        """The plan for events that are only predicted, which need no target, weight, time or id."""
        fields = replace(self.fields, weight=None, time=None, id=None)
        needed = {*self.features, *fields.categorical, *fields.key}
        derivations: list[Derivation] = []
        for derivation in reversed(self.derivations):
            if derivation.name in needed:
                needed.update(derivation.inputs)
                derivations.insert(0, derivation)
        return Plan(fields, self.features, derivations, learns=False)

    def _routes(self, name: str, is_feature: bool) -> list[paths.Route]:
        plain, under_x = paths.routes(name), paths.routes_under_x(name)
        if not is_feature:
            return plain if name == self.fields.target else plain + under_x
        if name == self.fields.target:
            return under_x
        return plain + under_x if self.fields.features else under_x + plain

    def absent(self, document: Any) -> list[str]:
        """The names of the wanted fields that a document lacks."""
        pairs = zip(self.names, self.routes, strict=True)
        absent = (name for name, routes in pairs if paths.find(document, routes) is paths.ABSENT)
        return [name for name in absent if name not in METADATA]

    def unused(self, document: Any) -> list[str]:
        """The names of the fields in a document that nothing reads."""
        used = {route for routes in self.routes for route in routes}
        return [paths.name_of(route) for route, _ in paths.leaves(document) if route not in used]


@dataclass
class Cells:
    """The wanted fields of each row of a payload, not yet checked."""

    numbers: Floats
    """Shape (rows, features + 1), with the marks of `values`. The target is last."""
    columns: dict[str, Column] = field(default_factory=dict)
    words: dict[tuple[int, int], Any] = field(default_factory=dict)
    """What stood in the cells that are marked `NOT_A_NUMBER`."""
    faults: dict[int, Fault] = field(default_factory=dict)
    timestamps: Ints | None = None
    from_labels: Bools | None = None
    """Which rows came from the topic of labels."""

    def __len__(self) -> int:
        return len(self.numbers)

    def put(self, rows: Ints, columns: Ints, values: list[Any], reader: Values) -> None:
        """Read each value into its cell of the matrix."""
        self.numbers[rows, columns] = numbers = reader.numbers(values)
        for index in np.flatnonzero(numbers == NOT_A_NUMBER).tolist():
            self.words[int(rows[index]), int(columns[index])] = values[index]

    def put_column(self, column: int, values: Column, reader: Values) -> None:
        self.numbers[:, column] = numbers = values.numbers(reader)
        for row in np.flatnonzero(numbers == NOT_A_NUMBER).tolist():
            self.words[row, column] = values[row]
