"""Messages written through a Schema Registry.

Such a message names its schema either in a prefix or in a header. Both are a zero byte and a
four-byte id, or a one and a GUID. Protobuf's message indexes follow, and count as its body.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from streamfit.batches import Messages
from streamfit.decoding.faults import Cause, Unusable

SchemaId = int | str
"""A number, or a GUID in its usual spelling."""

SchemaDocument = dict[str, Any]
"""The registry's answer: `schema`, and maybe `schemaType` and `references`. Each reference has its
own document under `resolved`."""

HEADER = b"__value_schema_id"
_PREFIX_SIZES = {b"\0": 5, b"\1": 17}


class Schemas(Protocol):
    """Where schemas are kept. A dict will do."""

    def get(self, schema_id: SchemaId, /) -> SchemaDocument | None:
        """The schema, or None if there is no such schema."""


def schema_ids(messages: Messages) -> list[SchemaId]:
    """The schemas that some messages name."""
    starts, lengths = messages.values.T
    named = messages.headers[:, 1] > len(HEADER)
    named[lengths > 0] |= messages.data[starts[lengths > 0]] < len(_PREFIX_SIZES)
    found = (framing(*parts)[0] for parts in raw(messages, named.nonzero()[0].tolist()))
    return [schema_id for schema_id in dict.fromkeys(found) if schema_id is not None]


def raw(messages: Messages, rows: Sequence[int]) -> Iterator[tuple[bytes, bytes]]:
    """The value and the header section of some messages, empty where there is none."""
    data = messages.data.data
    spans = np.hstack([messages.values.take(rows, 0), messages.headers.take(rows, 0)]).clip(0)
    for start, length, header_start, header_length in spans.tolist():
        headers = bytes(data[header_start : header_start + header_length]) if header_length else b""
        yield bytes(data[start : start + length]), headers


def framing(value: bytes, headers: bytes) -> tuple[SchemaId | None, bytes]:
    """Split a message's value into the id of its schema, if it has one, and its body."""
    if headers and HEADER in headers:
        # The name is followed by one byte that gives twice the length of the header's value.
        after = headers.rpartition(HEADER)[2]
        schema_id, indexes = _prefix(after[1 : 1 + int.from_bytes(after[:1]) // 2])
        if schema_id is not None:
            return schema_id, indexes + value
    return _prefix(value)


def _prefix(data: bytes) -> tuple[SchemaId | None, bytes]:
    size = _PREFIX_SIZES.get(data[:1])
    if size is None or len(data) < size:
        return None, data
    name = data[1:size]
    return int.from_bytes(name) if size == 5 else str(uuid.UUID(bytes=name)), data[size:]


def body_parser(
    schemas: Schemas | None, parse_json: Callable[[bytes], Any], schema_id: SchemaId
) -> Callable[[bytes], Any]:
    """The function that reads the bodies of one schema's messages."""
    if schemas is None:
        detail = "the message names a schema in a Schema Registry: add --schema-registry URL"
        raise Unusable("unknown_schema", detail, Cause.OPTIONS)
    document = schemas.get(schema_id)
    if document is None:
        raise Unusable("unknown_schema", f"the registry has no schema {schema_id}")
    kind = document.get("schemaType") or "AVRO"
    if kind == "JSON":
        return parse_json
    if kind == "PROTOBUF":  # Only a topic that needs a library pays for importing it.
        from streamfit.decoding import protobuf

        return protobuf.parser(schema_id, document)
    from streamfit.decoding import avro

    return avro.parser(schema_id, document)
