"""Payloads in, valid events and rejects out.

A payload becomes `Cells` through `messages` or `tables`, gains its derived fields, and is checked
by `validation`. Once the features have been fixed, what a row gives depends on that row alone.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamfit.batches import NULL, Decoded, Messages, Reject, Table, reject
from streamfit.config.fields import FieldOptions
from streamfit.decoding import envelopes, inference, paths
from streamfit.decoding.advice import Advisor, Lookalikes, no_such_field
from streamfit.decoding.documents import Documents, as_event, parse_json
from streamfit.decoding.envelopes import Document
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.metadata import add_metadata
from streamfit.decoding.plan import Cells, Fault, Plan, Unusable
from streamfit.decoding.rows import Rows
from streamfit.decoding.schemas import Schemas
from streamfit.decoding.validation import Rules, validate
from streamfit.decoding.values import LONGEST_TEXT, printable, quoted
from streamfit.errors import StreamfitError
from streamfit.events import Bools, Schema

if TYPE_CHECKING:
    from streamfit.decoding.tables import TableReader

log = logging.getLogger(__name__)

MOST_IGNORED = 1_000
MOST_REQUESTS = 10_000
SKIPPED = ("tombstone", "delete", "no_change")
"""The outcomes of messages that are no fault and hold nothing to learn."""


@dataclass(frozen=True)
class Requests(Decoded):
    """A body of `POST /predict`. A reject's `offset` is its place in the list."""

    is_list: bool = False


class Decoder:
    """Reads the events of one model, or of one set of keyed models.

    `fill` lets features be missing, and `requests` the target. `from_file` lets flat rows give the
    features. `conventions` is the `.conventions` of the decoder whose work this one continues.
    """

    def __init__(
        self,
        fields: FieldOptions,
        *,
        schema: Schema | None = None,
        fill: bool = False,
        need_time: bool = False,
        requests: bool = False,
        labels_topic: str | None = None,
        from_file: bool = False,
        schemas: Schemas | None = None,
        conventions: dict[str, Any] | None = None,
    ) -> None:
        self.schema: Schema | None = None
        self.ignored: set[str] = set()
        self.conventions = dict(conventions or {})
        """What the data has settled about its times, as JSON values, for a checkpoint."""
        self._fields = fields
        self._rules = Rules(fill, requests or fields.id is not None, need_time)
        self._labels_topic = labels_topic
        self._from_file = from_file
        self._documents = Documents(schemas)
        self._advisor = Advisor(schema is not None, not self._rules.requests, from_file)
        self._lookalikes = [Lookalikes(name) for name in fields.categorical]
        self._derivations = []
        if fields.derive:
            from streamfit.decoding.derive import derivations

            self._derivations = derivations(fields.formulas)
        self._use(Plan(fields, (), self._derivations))
        if schema:
            self._fix(schema.features)
        elif fields.features:
            self._fix(self._with_terms(fields.features))

    @property
    def advice(self) -> str | None:
        """Why no event has been accepted so far, if there is a likely cause."""
        return self._advisor.advice

    def columns(self, header: Sequence[str]) -> dict[str, bool]:
        """The columns of a header that will be read, and for each whether it must stay text.

        It is empty if the header lacks a field that is needed. Any thread may call this.
        """
        fields, is_open, plan = self._fields, self.schema is None, self._plan
        verbatim = {
            paths.folded(name) for name in (*fields.key, *fields.categorical, fields.id or "")
        }
        wanted = {paths.folded(name) for name in plan.names}
        found = {name: paths.folded(name) for name in header}
        optional = {paths.folded(fields.target)} if self._rules.requests else set()
        if not wanted - optional <= set(found.values()):
            return {}
        return {name: key in verbatim for name, key in found.items() if is_open or key in wanted}

    def decode(self, payload: Messages | Table) -> Decoded:
        """Raises `StreamfitError` only for a mistake in the options, never for one bad event."""
        if isinstance(payload, Table):
            from streamfit.decoding.tables import without_endless_times

            payload = without_endless_times(payload)
            cells = self._read_table(payload)
        else:
            cells = self._read_messages(payload)
        events, rows = validate(self._plan, self._rules, cells, self.conventions)
        skipped: dict[str, int] = {}
        faults = {}
        for row, fault in sorted(cells.faults.items()):
            if fault.reason in SKIPPED:
                skipped[fault.reason] = skipped.get(fault.reason, 0) + 1
            else:
                faults[row] = fault
        accepted = rows if events.label_only is None else rows[~events.label_only]
        self._advisor.review(self._plan, accepted, faults, lambda row: self._event(payload, row))
        for lookalikes, category in zip(self._lookalikes, events.categories, strict=True):
            lookalikes.review(category.names)
        return Decoded(
            self.schema, events, rows, _rejects(payload, faults), skipped, dict(self.conventions)
        )

    def decode_requests(self, body: bytes) -> Requests:
        """Read one event or a list of them, to be predicted. This changes nothing in the decoder.

        Raises `StreamfitError` if the body is not JSON, or has too many events.
        """
        schema, plan = self.schema, self._request_plan
        try:
            content = parse_json(body)
        except Unusable as unusable:
            raise StreamfitError(unusable.fault.detail.replace("message", "body")) from None
        items = content if isinstance(content, list) else [content]
        if len(items) > MOST_REQUESTS:
            raise StreamfitError(
                f"the list has {len(items):,} events: send at most {MOST_REQUESTS:,}"
            )
        unchecked = Rows(plan, len(items))
        for row, item in enumerate(items):
            try:
                unchecked.add(row, envelopes.unwrap(as_event(item))[0])
            except Unusable as unusable:
                detail = unusable.fault.detail or "the envelope holds no event"
                unchecked.cells.faults[row] = Fault("malformed", detail)
        cells = unchecked.finish()
        rules = Rules(self._rules.fill, requests=True)
        events, rows = validate(plan, rules, cells, dict(self.conventions))
        if schema is None:
            events, rows, cells.faults = events[:0], rows[:0], {}
        rejects = [Reject(*f, "request", NULL, row, b"") for row, f in sorted(cells.faults.items())]
        return Requests(schema, events, rows, rejects, {}, is_list=isinstance(content, list))

    def _use(self, plan: Plan) -> None:
        sparse = self._rules.fill or self._rules.requests
        self._plan = plan
        self._request_plan = plan.for_requests()
        self._messages = MessageReader(plan, self._documents, sparse)
        self._tables: TableReader | None = None

    def _with_terms(self, features: Sequence[str]) -> tuple[str, ...]:
        """Add the derived fields that have no other use."""
        fields = self._fields
        inputs = (name for derivation in self._derivations for name in derivation.inputs)
        used = {fields.target, *features, *fields.categorical, *fields.context, *inputs}
        return (*features, *(name for name in fields.formulas if name not in used))

    def _fix(self, features: tuple[str, ...]) -> None:
        self._use(Plan(self._fields, features, self._derivations))
        self.schema = Schema(features, self._fields.categorical)

    def _infer(self, features: Sequence[str]) -> None:
        self._fix(self._with_terms(features))
        names = [*self._plan.features, *self._fields.categorical]
        log.info("Learning %s from %s", quoted(self._fields.target), paths.listed(names, most=100))

    def _read_messages(self, messages: Messages) -> Cells:
        early: dict[int, Fault] = {}
        if self.schema is None:
            # A recording or a dump is a file too, but its events came from a topic.
            is_file = self._from_file and bool((messages.partitions == NULL).all())
            events = self._events(messages)
            features, early = inference.from_events(self._plan, events, self._rules, is_file)
            if features is not None:
                self._infer(features)
        cells, novel = self._messages.read(messages)
        cells.faults.update(early)
        cells.from_labels = self._labels(messages)
        add_metadata(messages, cells)
        if self.schema and len(self.ignored) < MOST_IGNORED:
            for row in novel:
                if row not in early and (event := self._documents.event(messages, row)):
                    self._ignore(self._plan.unused(event))
        return cells

    def _events(self, messages: Messages) -> Iterator[tuple[int, Document]]:
        """The events that might fix the features, with their rows."""
        labels = self._labels(messages)
        for row in range(len(messages)):
            event = self._documents.event(messages, row)
            if event is not None and (labels is None or not labels[row]):
                yield row, event

    def _read_table(self, table: Table) -> Cells:
        from streamfit.decoding.tables import TableReader

        if self._rules.need_time and self._fields.time is None:
            raise StreamfitError("a duration needs each row's time: name its column with --time")
        frame = table.frame
        if self.schema is None and len(table):
            reader = TableReader(self._plan)
            self._refuse_absent(reader, table)
            self._infer(
                inference.from_rows(self._plan, reader.sample(frame, inference.SAMPLE_ROWS))
            )
        self._tables = self._tables or TableReader(self._plan)
        if len(table):
            self._refuse_absent(self._tables, table)
        return self._tables.read(frame)

    def _refuse_absent(self, reader: "TableReader", table: Table) -> None:
        """A header holds for all rows, so a name that it lacks is a mistake, not a bad event."""
        if not reader.match(table.frame):
            return
        [document] = reader.sample(table.frame, 1)
        unused = self._plan.unused(document)
        for name in reader.absent:
            is_feature = name in (*self._plan.features, *self._fields.categorical)
            is_target = name == self._fields.target
            may_lack = self._rules.fill if is_feature else is_target and self._rules.requests
            if not (may_lack and self._advisor.is_proven):
                advice, _ = no_such_field(name, unused, document)
                raise StreamfitError(f"{printable(table.source)}: {advice}")
        if self.schema:
            self._ignore(unused)

    def _labels(self, messages: Messages) -> Bools | None:
        if self._labels_topic not in messages.source_names:
            return None
        is_label: Bools = messages.sources == messages.source_names.index(self._labels_topic)
        return is_label

    def _event(self, payload: Messages | Table, row: int) -> Document | None:
        return None if isinstance(payload, Table) else self._documents.event(payload, row)

    def _ignore(self, names: list[str]) -> None:
        new = paths.in_natural_order({name[:LONGEST_TEXT] for name in names} - self.ignored)
        if new := new[: MOST_IGNORED - len(self.ignored)]:
            self.ignored = self.ignored | {*new}  # Other threads may be reading the old set.
            log.info("Fields that are ignored: %s", paths.listed(new))


def _rejects(payload: Messages | Table, faults: dict[int, Fault]) -> list[Reject]:
    if not isinstance(payload, Table):
        return [reject(payload, row, *fault) for row, fault in faults.items()]
    from streamfit.decoding.tables import rejects

    return rejects(payload, faults)
