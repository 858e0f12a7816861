"""One message as Python values. This defines what a message means; `shapes` is only a short cut."""

import codecs
import json
import re
from typing import Any

import msgspec

from streamfit.formats import envelopes, schemas
from streamfit.formats.batches import Messages
from streamfit.formats.envelopes import Document
from streamfit.formats.kernels import DEEPEST_NESTING, LARGEST_MESSAGE
from streamfit.formats.plan import Unusable

_TOO_DEEP = f"the message is nested more than {DEEPEST_NESTING} levels deep"
# What Python and JavaScript write as JSON and msgspec refuses: it spoils a field, not the message.
_LENIENT = re.compile(rb"NaN|Infinity|\\u[dD]|[eE]\+?\d{3}|\d{300}")
_decode = msgspec.json.Decoder().decode


def parse_json(text: bytes) -> Any:
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        try:
            value = _decode(text)
        except msgspec.DecodeError:
            if not _LENIENT.search(text):
                raise
            value = json.loads(text.decode())
    except UnicodeDecodeError:
        raise Unusable("malformed", "the message is not UTF-8") from None
    except (ValueError, msgspec.DecodeError) as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        raise Unusable("malformed", f"the message is not JSON: {cause}") from None
    except RecursionError:
        raise Unusable("too_large", _TOO_DEEP) from None
    if text.count(b"{") + text.count(b"[") > DEEPEST_NESTING:
        _check_depth(value)
    return value


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(DEEPEST_NESTING):
        groups = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = [child for group in groups for child in group if type(child) in (dict, list)]
    if level:
        raise Unusable("too_large", _TOO_DEEP)


def as_event(value: Any) -> Document:
    if not isinstance(value, dict):
        kind = "a list" if isinstance(value, list) else "a single value"
        raise Unusable("malformed", f"the message is {kind}, and an event is an object")
    return value


class Documents:
    """Reads messages in whichever encoding each one has."""

    def __init__(self, registry: schemas.Schemas | None) -> None:
        self._readers = schemas.Readers(registry, parse_json)

    def read(self, messages: Messages, row: int) -> tuple[Document, bool]:
        """Give a message's content and whether it was JSON, or raise `Unusable`."""
        start, length = messages.values[row].tolist()
        if length > LARGEST_MESSAGE:
            limit = f"{LARGEST_MESSAGE >> 20} MiB"
            raise Unusable("too_large", f"the message has {length:,} bytes; the limit is {limit}")
        if length < 0:
            raise Unusable("tombstone")
        value = messages.data[start : start + length].tobytes()
        schema_id, body = schemas.framing(messages, row, value)
        if schema_id is None:
            if (content := parse_json(body)) is None:  # As Kafka's console prints a tombstone.
                raise Unusable("tombstone")
            return as_event(content), True
        if body.lstrip()[:1] == b"{":
            try:
                return as_event(parse_json(body)), True  # JSON needs no schema to be read.
            except Unusable:
                pass
        return as_event(self._readers.read(schema_id, body)), False

    def event(self, messages: Messages, row: int) -> Document | None:
        """A message's event without its envelope, if it has one."""
        try:
            return envelopes.unwrap(self.read(messages, row)[0])[1]
        except Unusable:
            return None
