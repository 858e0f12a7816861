"""The terms that a model's options ask for or allow, and their names.

A term is known by its one or two inputs. Those are numbered: the model's columns up to its last
feature, then the calendar's inputs, and then the categories.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from streamfit.config.lags import lagged_field
from streamfit.config.terms import DAY, WEEK, YEAR, TermOptions, season_name
from streamfit.errors import StreamfitError
from streamfit.events import Floats
from streamfit.model.terms.calendar import DAY_OFF, HOLIDAY, WEEKDAY, Calendar, CalendarInput

Inputs = tuple[int, ...]
"""Those of one term, the highest first. So any categories come first, and any features last."""

MOST_CURVES, MOST_CROSSED = 32, 12
"""Of wider inputs, `--auto-terms` tries so many at a time for curves, and for all their pairs."""
MOST_AUTOMATIC = 100


class TermPlan:
    """`features` and `categories` are in sorted order."""

    def __init__(
        self,
        options: TermOptions,
        features: Sequence[str],
        categories: Sequence[str],
        target: str,
        is_timed: bool,
    ) -> None:
        self.is_automatic = options.auto_terms
        periods = {*options.periods, *((DAY, WEEK, YEAR) if self.is_automatic and is_timed else ())}
        dated = [CalendarInput(season_name(period), period) for period in sorted(periods)]
        dated += [CalendarInput(WEEKDAY), CalendarInput(DAY_OFF)] * (WEEK in periods)
        dated += [CalendarInput(HOLIDAY)] * bool(options.holidays)
        self.calendar = Calendar(options, dated) if dated else None
        self.names = [target, *features, *(each.name for each in dated), *categories]
        self.features = range(1, 1 + len(features))
        self.dated = dict(enumerate(dated, self.features.stop))
        self.categories = range(self.features.stop + len(dated), len(self.names))
        self._lagged = {j: field for j in self.features if (field := lagged_field(self.names[j]))}
        self.lags = [j for j, field in self._lagged.items() if field == target and dated]
        """The columns that are measured from their usual values in the seasons."""
        self._numbers = {name: j for j, name in enumerate(self.names) if j}
        self._day = self._numbers.get(season_name(DAY))
        self.fixed = self._fixed(options)
        """The terms that the options ask for, each with its inputs in the order to be shown."""
        self.most_terms = len(self.fixed) + len(categories) + MOST_AUTOMATIC * self.is_automatic

    @property
    def has_terms(self) -> bool:
        """Whether models have some from the start, and not only once a category is large."""
        return bool(self.fixed) or self.is_automatic

    def _fixed(self, options: TermOptions) -> dict[Inputs, Inputs]:
        terms = [(j,) for j, each in self.dated.items() if each.name != DAY_OFF]
        days = (self._numbers.get(name) for name in (DAY_OFF, HOLIDAY))
        terms += [(kind, self._day) for kind in days if kind and self._day]  # type: ignore[misc]
        fixed: dict[Inputs, Inputs] = {inputs: inputs[::-1] for inputs in terms}
        for name in options.curve:
            if self._number(name, "--curve") not in self.features:
                raise StreamfitError(f"--curve needs numbers, but {name!r} is not a feature")
            fixed[self._numbers[name],] = (self._numbers[name],)
        for pair in options.crosses:
            inputs = [self._number(name, "--cross") for name in pair]
            fixed[tuple(sorted(inputs, reverse=True))] = tuple(inputs)
        return fixed

    def _number(self, name: str, flag: str) -> int:
        if name not in self._numbers:
            known = ", ".join(self.names[1:21]) + ", …" * (len(self.names) > 21)
            raise StreamfitError(f"{flag} names {name!r}, but the model's inputs are {known}")
        return self._numbers[name]

    def is_always_there(self, inputs: Inputs) -> bool:
        return inputs in self.fixed or (len(inputs) == 1 and inputs[0] in self.categories)

    def category_name(self, category: int) -> str:
        return self.names[self.categories[category]]

    def shown(self, inputs: Inputs) -> Inputs:
        """In the order in which the user named them, or else with any features last."""
        named = self.fixed.get(tuple(sorted(inputs, reverse=True)))
        return named or tuple(sorted(inputs, key=lambda j: (j in self.features, j)))

    def name(self, inputs: Inputs) -> str:
        names = ",".join(self.names[j] for j in self.shown(inputs))
        if len(inputs) > 1:
            return f"cross({names})"
        return f"curve({names})" if inputs[0] in self.features else names

    def kind(self, inputs: Inputs) -> str:
        if len(inputs) > 1:
            return "cross"
        if inputs[0] in self.dated:
            return "holiday" if self.names[inputs[0]] == HOLIDAY else "season"
        return "curve" if inputs[0] in self.features else "category"

    def candidates(self, importance: Floats, random: np.random.Generator) -> list[Inputs]:
        """What `--auto-terms` would try, the likeliest first. NaN rules an input out.

        An input that matters by itself is likelier to bend or to act with another. Chance has a say
        too, so that over time everything is tried.
        """
        known = importance[np.isfinite(importance)]
        odds = importance**2 + 0.02 * np.mean(known**2) + 1e-300
        scores = np.log(odds) + random.gumbel(size=len(odds))
        usable = [j for j in (*self.features, *self.categories) if np.isfinite(scores[j])]
        ranked = sorted(usable, key=lambda j: -scores[j])
        pairs = (tuple(sorted(inputs, reverse=True)) for inputs in self._candidates(ranked))
        return list(dict.fromkeys(pairs))

    def _candidates(self, ranked: list[int]) -> Iterator[Inputs]:
        main = [j for j in ranked if j in self.lags or j not in self._lagged or not self._day]
        yield from ((j,) for j in main[:MOST_CURVES] if j in self.features)
        if self._day:
            yield from ((self._day, j) for j in main[: 2 * MOST_CROSSED])
        crossed = [j for j in main if j not in self.lags][:MOST_CROSSED]
        yield from sorted(itertools.combinations(crossed, 2), key=lambda p: crossed.index(p[1]))

    def others(self, random: np.random.Generator, count: int) -> list[Inputs]:
        """Terms of any inputs at all."""
        drawn = random.integers(1, len(self.names), (count, 2)).tolist()
        terms = (tuple(sorted({*pair}, reverse=True)) for pair in drawn)
        return [inputs for inputs in terms if len(inputs) > 1 or inputs[0] in self.features]
