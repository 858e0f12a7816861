"""What to take from each event, where it may be found, and what an event may lack."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streamfit.config.fields import FieldOptions
from streamfit.decoding import paths
from streamfit.decoding.values import Values
from streamfit.events import Bools, Schema

if TYPE_CHECKING:
    from streamfit.decoding.formulas import Formula

METADATA = KEY, PARTITION, TIMESTAMP = "@key", "@partition", "@timestamp"


@dataclass(frozen=True, eq=False)
class Plan:
    """All that the options and the features contribute to decoding."""

    fields: FieldOptions
    formulas: Mapping[str, "Formula"]
    schema: Schema | None = None
    """None until the features are fixed."""
    fill: bool = False
    """Whether features may be missing."""
    requests: bool = False
    """Whether the target may be missing."""
    need_time: bool = False
    labels_topic: str | None = None
    reads_target: bool = True

    def with_features(self, features: Sequence[str]) -> "Plan":
        """Fix the features: these, and the derived fields that have no other use."""
        fields = self.fields
        used = {fields.target, *features, *fields.categorical, *fields.context, *self._inputs}
        features = (*features, *(name for name in self.formulas if name not in used))
        return replace(self, schema=Schema(features, fields.categorical))

    @cached_property
    def for_requests(self) -> "Plan":
        """The plan for events that are only predicted, which need no target, weight, time or id."""
        fields = replace(self.fields, weight=None, time=None, label_time=None, id=None)
        formulas = self._formulas_for({*self.features, *fields.categorical, *fields.key})
        return Plan(fields, formulas, self.schema, self.fill, requests=True, reads_target=False)

    @cached_property
    def for_target(self) -> "Plan":
        """The plan that reads the target, and nothing else."""
        own = self.fields
        fields = FieldOptions(own.target, time_format=own.time_format, na=own.na)
        return Plan(fields, self._formulas_for({fields.target}), Schema(()), requests=True)

    @cached_property
    def for_time(self) -> "Plan":
        """The plan that reads the time, and nothing else."""
        own = self.fields
        fields = replace(self.for_target.fields, time=own.time, label_time=own.label_time)
        formulas = self._formulas_for(set(fields.context))
        return Plan(fields, formulas, Schema(()), requests=True, reads_target=False)

    def _formulas_for(self, needed: set[str]) -> dict[str, "Formula"]:
        for name, formula in reversed([*self.formulas.items()]):
            if name in needed:
                needed.update(formula.inputs)
        return {name: formula for name, formula in self.formulas.items() if name in needed}

    @cached_property
    def features(self) -> tuple[str, ...]:
        return self.schema.features if self.schema else ()

    @cached_property
    def values(self) -> Values:
        return Values(self.fields.na)

    @cached_property
    def matrix(self) -> tuple[str, ...]:
        """The columns of `Cells.numbers`. A feature under x may have the target's name."""
        return (*self.features, self.fields.target)

    @cached_property
    def is_derived(self) -> Bools:
        derives_target = self.reads_target and self.fields.target in self.formulas
        return np.array([*(name in self.formulas for name in self.features), derives_target])

    @cached_property
    def numbers(self) -> dict[int, list[paths.Route]]:
        """The routes to each column of the matrix that is read, not derived."""
        return {
            column: self._routes(name, is_feature=column < len(self.features))
            for column, name in enumerate(self.matrix if self.reads_target else self.features)
            if name not in self.formulas
        }

    @cached_property
    def others(self) -> dict[str, list[paths.Route]]:
        """The routes to each other field that is read."""
        names = [*self.fields.categorical, *self.fields.context, *self._inputs]
        return {n: self._routes(n, is_feature=False) for n in names if n not in self.formulas}

    @cached_property
    def wanted(self) -> list[tuple[str, list[paths.Route]]]:
        """The name and routes of each of `numbers`, and then of `others`."""
        return [*((self.matrix[c], r) for c, r in self.numbers.items()), *self.others.items()]

    @cached_property
    def of_target(self) -> frozenset[str]:
        """The fields that are read only for the sake of the target, or of its time."""
        fields = replace(self.fields, label_time=None)
        others = self._sources({*self.features, *fields.categorical, *fields.context})
        own = self._sources({fields.target, self.fields.label_time or fields.target})
        return (own - others) | {fields.target}

    @cached_property
    def of_labels(self) -> frozenset[str]:
        """The fields that a table of labels must have. There are none without late labels."""
        fields = self.fields
        if fields.id is None:
            return frozenset()
        return self._sources({fields.id, fields.target, fields.label_time or fields.id})

    @cached_property
    def of_features(self) -> frozenset[str]:
        """The fields that are read only for the model's inputs."""
        inputs = self._sources({*self.features, *self.fields.categorical})
        return inputs - self.of_labels - self._sources({*self.fields.context})

    def _sources(self, names: set[str]) -> frozenset[str]:
        """The fields that are read to get these."""
        inputs = (name for f in self._formulas_for({*names}).values() for name in f.inputs)
        return frozenset({*names, *inputs} - self.formulas.keys())

    @property
    def columns(self) -> paths.ColumnSelection:
        fields = self.fields
        return paths.ColumnSelection(
            frozenset(name for name, _ in self.wanted),
            optional=self.of_target if self.requests else frozenset(),
            of_labels=self.of_labels,
            text=frozenset([*fields.key, *fields.categorical, fields.id or ""]),
            others_too=self.schema is None,
        )

    @property
    def _inputs(self) -> list[str]:
        return [name for formula in self.formulas.values() for name in formula.inputs]

    def _routes(self, name: str, is_feature: bool) -> list[paths.Route]:
        plain, under_x = paths.routes(name), paths.routes_under_x(name)
        if name == self.fields.target:
            return under_x if is_feature else plain
        return under_x + plain if is_feature and not self.fields.features else plain + under_x

    def absent(self, document: Any) -> list[str]:
        """The names of the wanted fields that a document lacks."""
        absent = (n for n, routes in self.wanted if paths.find(document, routes) is paths.ABSENT)
        return [name for name in absent if name not in METADATA]

    def unused(self, document: Any) -> list[str]:
        """The names of the fields in a document that nothing reads."""
        used = {route for _, routes in self.wanted for route in routes}
        return [paths.name_of(r) for r, _ in paths.leaves(document) if not paths.is_within(r, used)]
