"""Payloads in, valid events and rejects out.

This is the stateful shell around `pure`: `inference` fixes the plan before it, and `advice` watches
what comes out.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamfit.batches import Decoded, Merged, Messages, Payload, Requests, Table
from streamfit.config.fields import FieldOptions
from streamfit.config.terms import TermOptions
from streamfit.decoding import each, inference, merged, pure
from streamfit.decoding.advice import Advisor
from streamfit.decoding.direction import DirectionCheck
from streamfit.decoding.documents import Documents
from streamfit.decoding.faults import Fault
from streamfit.decoding.messages import MessageReader
from streamfit.decoding.needs import Needs
from streamfit.decoding.paths import ColumnSelection, listed
from streamfit.decoding.plan import Plan
from streamfit.decoding.schemas import Schemas
from streamfit.decoding.times import doubt_about_unit
from streamfit.decoding.values import quoted
from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME, Ints, Schema

log = logging.getLogger(__name__)


class Decoder:
    """Reads the events of one model, or of one set of keyed models.

    `terms` and `loss` are the model's. `fill` lets features be missing, and `requests` the target.
    `need_time` is true, or better an option's name, if that option needs each event's time.
    `from_file` lets flat rows give the features. `conventions` are those of the last `Decoded`
    before this decoder took over. With `window_ms`, a file must not go back in time by more than
    that from its start, nor have times that may count days or seconds.
    """

    def __init__(
        self,
        fields: FieldOptions,
        *,
        schema: Schema | None = None,
        terms: TermOptions | None = None,
        loss: str = "squared",
        fill: bool = False,
        need_time: bool | str = False,
        requests: bool = False,
        labels_topic: str | None = None,
        from_file: bool = False,
        schemas: Schemas | None = None,
        conventions: dict[str, str] | None = None,
        window_ms: int = 0,
        new_reader: Callable[[Plan, Documents], MessageReader] = MessageReader,
    ) -> None:
        requests = requests or fields.id is not None
        needs = Needs.of(terms, loss)
        if need_time and not needs.time_for:
            needs = replace(needs, time_for="a duration" if need_time is True else need_time)
        plan = Plan.of(
            fields, needs, schema=schema, fill=fill, requests=requests, labels_topic=labels_topic
        )
        if fields.features and not schema:
            plan = plan.with_features(fields.features)
        self._conventions = dict(conventions or {})
        self._from_file = from_file
        self._direction = DirectionCheck(window_ms) if window_ms else None
        self._documents = Documents(schemas)
        self._new_reader = new_reader
        self._reader = new_reader(plan, self._documents)
        self._time_reader = MessageReader(plan.for_time, self._documents)
        self.advisor = Advisor(self._documents, is_proven=schema is not None, from_file=from_file)

    @property
    def schema(self) -> Schema | None:
        return self._reader.plan.schema

    def columns(self) -> ColumnSelection:
        """What to read of the next file: less, once the features are fixed."""
        return self._reader.plan.columns

    @property
    def advice(self) -> str | None:
        """Why no event has been accepted so far, if there is a likely cause."""
        return self.advisor.advice

    def read_times(self, payload: Messages | Table) -> Ints:
        """Each row's `--time`, or `NO_TIME`, for a source to order them by.

        That of a list of events is the latest, since none of them was known before.
        """
        rows, counts = self._split(payload)
        times, self._conventions = pure.read_times(self._time_reader, self._conventions, rows)
        if rows is payload:
            return times
        latest = np.full(len(payload), NO_TIME)
        np.maximum.at(latest, np.arange(len(payload)).repeat(counts), times)
        return latest

    def _split(self, payload: Messages | Table) -> tuple[Messages | Table, Ints]:
        return each.split_part(payload, self._reader.plan.fields.each, self._documents)

    def survey(self) -> merged.Survey:
        """A way to tell files of labels from files of features, which changes nothing here."""
        return merged.Survey(self._reader.plan, self._documents, self._conventions)

    def features_of(self, payload: Messages | Table) -> Schema | None:
        """What a new decoder would fix for this payload. Any thread may call this."""
        plan = replace(self._reader.plan, schema=None)
        if plan.fields.features:
            return plan.with_features(plan.fields.features).schema
        rows, _ = self._split(payload)
        return inference.infer(plan, rows, self._documents, self._from_file)[0].schema

    def adopt(self, plan: Plan) -> None:
        """Take a plan's features, unless they are fixed already."""
        if self.schema is None and plan.schema:
            self._reader = self._new_reader(plan, self._documents)
            names = listed([*plan.features, *plan.fields.categorical], most=100)
            log.info("Learning %s from %s", quoted(plan.fields.target), names or "its own past")

    def decode(self, payload: Payload) -> Decoded:
        """Raises `StreamfitError` only for a mistake in the options, never for one bad event."""
        if (path := self._reader.plan.fields.each) is None:
            return self._decode(payload)
        split = each.split(payload, path, self._documents)
        return replace(self._decode(split), split=split)

    def _decode(self, payload: Payload) -> Decoded:
        if isinstance(payload, Merged):
            return merged.combined(payload, list(map(self._decode, payload.parts)))
        plan = self._reader.plan
        refused: dict[int, Fault] = {}
        if isinstance(payload, Table):
            self.advisor.check_header(plan, payload)
        if plan.schema is None:
            plan, refused = inference.infer(plan, payload, self._documents, self._from_file)
            self.adopt(plan)
            if isinstance(payload, Table):
                self.advisor.check_header(plan, payload)
        decoded, cells = pure.decode(self._reader, self._conventions, payload, refused)
        if self._direction:
            if doubt := doubt_about_unit(plan.fields.time_format, decoded.conventions):
                raise StreamfitError(doubt)
            decoded = replace(decoded, conventions=self._direction.review(payload, decoded))
        self._conventions = decoded.conventions
        self.advisor.review(plan, payload, decoded, cells)
        ignored = self.advisor.last_ignored
        return replace(decoded, ignored=ignored) if ignored else decoded

    def decode_requests(self, body: bytes) -> Requests:
        """Read one event or a list of them, to be predicted. Any thread may call this.

        Raises `StreamfitError` if the body is not JSON, or has too many events.
        """
        return pure.decode_requests(self._reader.plan, self._conventions, body)
