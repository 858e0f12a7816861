"""Taking a state's models over to other options, and saying what that does to them."""

from collections.abc import Collection
from dataclasses import replace

from streamfit.config.lags import lagged_field, renamed
from streamfit.decoding.paths import listed
from streamfit.model.carrying import Carrier
from streamfit.model.entry import ModelEntry
from streamfit.model.models import Models
from streamfit.model.terms.carrying import carried
from streamfit.state.options import Setup, changed_formulas, differences, spelled

_GONE = ""
"""The new name of a field whose meaning has changed. No field has it, so nothing is carried."""
_TERMS = "curve", "cross", "season", "holidays"
_EXPLAINING = frozenset({*_TERMS, "auto_terms", "timezone", "horizon"})


def is_needed(old: Setup, new: Setup) -> bool:
    is_renamed = old.renamed(new.fields.new_names) != old
    return bool(old.schema and (is_renamed or old.schema != new.schema or differences(old, new)))


class Migration:
    """From one table of models to another, which is empty."""

    def __init__(self, before: Setup, old: Models, after: Setup, new: Models) -> None:
        self._before, self._old, self._after, self._new = before, old, after, new
        names, changed = after.fields.new_names, changed_formulas(before, after)
        fields = before.schema.features if before.schema else ()
        self.names = {}
        """The new name of each field and lag that has another."""
        for name in (before.fields.target, *fields, *_inputs(old)):
            own = renamed(name, names)
            if own in changed or lagged_field(own) in changed:
                self.names[name] = _GONE
            elif own != name:
                self.names[name] = own
        weight = before.fields.weight and renamed(before.fields.weight, names)
        reweighs = weight != after.fields.weight or weight in changed
        # Terms and the horizon decide what is left for the features to explain.
        explains_otherwise = not _EXPLAINING.isdisjoint(differences(before, after))
        self._carrier = Carrier(old, new, self.names, reweighs or explains_otherwise)

    def move_models(self) -> None:
        for key, entry in self._old.drain():
            self._new.replace(key, self._with_terms(self._carrier(entry)))

    def _with_terms(self, entry: ModelEntry) -> ModelEntry:
        effects = self._new.effects
        if entry.terms is None:
            return replace(entry, terms=effects.untrained() if effects.plan.has_terms else None)
        plan = self._old.effects.plan
        return replace(entry, terms=carried(entry.terms, plan, effects, self.names))

    def account(self) -> str:
        """What is kept, and what starts afresh."""
        names, carrier = self.names, self._carrier
        before, after = self._before.renamed(self._after.fields.new_names), self._after
        had = {names.get(name, name): name for name in _inputs(self._old)} | _terms(before)
        has = [*_inputs(self._new), *_terms(after)]
        kept = [name for name in has if name in had]
        removed = [name for name in _inputs(self._old) if names.get(name, name) not in has]
        removed += [term for term in _terms(before) if term not in has]
        parts = {
            "the window": carrier.keeps_window,
            "the baseline of the alarms": carrier.keeps_detector,
        }
        others = set(differences(before, after)) - {"features", "categorical", "lag", "rolling"}
        clauses = {
            "renamed": [f"{old!r} to {new!r}" for old, new in names.items() if new != _GONE],
            "changed": [
                f"{name.replace('_', ' ')} from {spelled(before.options[name])} to "
                f"{spelled(after.options[name])}"
                for name in sorted(others.difference(_TERMS))
            ],
            "kept": [*_named(kept), "the costs", *filter(parts.get, parts)],
            "removed": _named(removed),
            "starting at 0:": _named([name for name in has if name not in had]),
            "starting afresh:": [part for part, is_kept in parts.items() if not is_kept],
        }
        return "; ".join(f"{verb} {', '.join(own)}" for verb, own in clauses.items() if own)


def _inputs(models: Models) -> tuple[str, ...]:
    return *models.schema.features, *models.schema.categoricals


def _terms(setup: Setup) -> dict[str, str]:
    model = setup.model
    terms = {"curve": model.curve, "cross": model.cross, "season": model.season}
    terms["holidays"] = (model.holidays,) if model.holidays else ()
    return {name: name for kind, own in terms.items() for name in map(f"{kind}({{}})".format, own)}


def _named(names: Collection[str]) -> list[str]:
    return [listed(list(names), most=30)] if names else []
