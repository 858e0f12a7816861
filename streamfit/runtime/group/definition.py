"""A group's *definition*: its topics, its options and its features.

The first worker to accept an event writes it down, before it learns anything. From then on it is
to the group what a checkpoint is to one process: options that were not given come from there, and
ones that contradict it are refused.

With `--migrate`, a worker writes a *revision* of it instead. That one record changes the group:
every worker follows it, and each partition is migrated by whoever next restores it.
"""

import dataclasses
from collections.abc import Iterable

import msgspec

from streamfit.config.lags import renamed
from streamfit.errors import StreamfitError
from streamfit.events import Schema
from streamfit.state import migration
from streamfit.state.checkpoint import Part
from streamfit.state.metadata import Metadata
from streamfit.state.options import ADJUSTABLE, OptionsDifferError, adjusted_like
from streamfit.state.state import RequestedOptions, State


class Definition(msgspec.Struct, rename={"metadata": "head"}):
    group: str
    topics: tuple[str, ...]
    partitions: int
    """The input's count when the group began."""
    metadata: Metadata
    fixes_outputs: bool = False
    """Whether the group lacks any output that is not recorded. Earlier releases recorded none."""
    revision: int = 0
    settled: frozenset[str] = frozenset()
    """The options that each worker could set for itself, and that a revision has set for all."""

    def revised(self, metadata: Metadata) -> "Definition":
        """The next revision, with these options and features."""
        own = Metadata(*metadata.setup, restarts=metadata.restarts)
        settled = self.settled | self._adjusted_in(own)
        return msgspec.structs.replace(
            self, metadata=own, revision=self.revision + 1, settled=settled
        )

    def started_again(self, schema: Schema | None) -> "Definition":
        """The revision that has every partition go back to its first event."""
        restarts = self.metadata.restarts + 1
        return self.revised(dataclasses.replace(self.metadata, schema=schema, restarts=restarts))

    def rolled_back(self, partitions: Iterable[Metadata]) -> "Definition | None":
        """The revision that some partitions need to stay as they were put back, if any."""
        present = self.metadata.setup
        for own in partitions:
            then = adjusted_like(own.setup, present)
            if migration.is_needed(then, present) or own.restarts < self.metadata.restarts:
                return self.revised(Metadata(*then, restarts=own.restarts))
        return None

    def revision_for(self, requested: RequestedOptions) -> "Definition | None":
        """The one that a worker asks for, if any. Raises if it has no say."""
        metadata, before = self._resumed(requested), self.metadata
        is_asked = requested.store.migrate and self._adjusted_in(metadata)
        renames = metadata.fields.new_names != before.fields.new_names
        if is_asked or renames or migration.is_needed(before.setup, metadata.setup):
            return self.revised(metadata)
        return None

    def options_for(self, requested: RequestedOptions) -> RequestedOptions:
        """What a worker restores partitions with. Raises unless its options agree with these."""
        metadata = self._resumed(requested)
        if migration.is_needed(self.metadata.setup, metadata.setup):
            raise self.disagreement("another worker began it with other options", "start it again")
        if self.revision:
            return RequestedOptions.following(metadata, requested.given | self.settled)
        return dataclasses.replace(requested, model=metadata.model, fields=metadata.fields)

    def state_of(self, parts: Iterable[Part]) -> State:
        """A partition as its next owner will have it, which may be yet to migrate it."""
        following = RequestedOptions.following(self.metadata) if self.revision else None
        return State.from_parts(parts, following)

    def still_asked(self, requested: RequestedOptions, earlier: "Definition") -> RequestedOptions:
        """What is left of a worker's own options, now that this has replaced an earlier one."""
        own = (requested.given & ADJUSTABLE) - earlier._adjusted_in(self.metadata) - {"rename"}
        return RequestedOptions(requested.model, requested.fields, own, is_alone=False)

    def account(self, earlier: "Definition") -> str:
        """What this does to the models. Raises if there can be none with its options."""
        state = State(dataclasses.replace(earlier.metadata))
        if not (state.metadata.schema and self.metadata.schema):
            return "its features are found anew"
        state.start_models(state.metadata.schema)
        return state.migrate(dataclasses.replace(self.metadata, outcomes={}))

    def disagreement(
        self, what: str, cure: str = "give all workers the same options"
    ) -> StreamfitError:
        return StreamfitError(f"this worker disagrees with group {self.group}, as {what}: {cure}")

    def _resumed(self, requested: RequestedOptions) -> Metadata:
        own = self.metadata.fields
        names = own.new_names | requested.fields.new_names
        keys = ([renamed(name, names) for name in each.key] for each in (own, requested.fields))
        if "key" in requested.given and next(keys) != next(keys):
            raise self.disagreement(f"its key is {' and '.join(own.key)}")
        try:
            return requested.resume(self.metadata)
        except OptionsDifferError as error:
            raise self.disagreement(error.difference, error.cure) from None

    def _adjusted_in(self, metadata: Metadata) -> frozenset[str]:
        before, after = self.metadata.setup.options, metadata.setup.options
        return frozenset(name for name in ADJUSTABLE & before.keys() if before[name] != after[name])
