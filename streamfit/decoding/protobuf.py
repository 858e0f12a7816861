"""Protobuf bodies, as the documents that the same events would be in JSON.

A body begins with the indexes that lead to its message's type among those of the schema's file.
The registry gives each file as a serialised descriptor, so no `.proto` text is parsed here.
"""

import base64
import contextlib
import functools
import importlib
import operator
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date
from decimal import Decimal
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from streamfit.decoding import envelopes
from streamfit.decoding.faults import Cause, Unusable
from streamfit.decoding.values import InvalidValue

Convert = Callable[[Any], Any]

_File, _Field = descriptor_pb2.FileDescriptorProto, descriptor_pb2.FieldDescriptorProto
_GOOGLES = re.compile(r"(google/(?:protobuf|type)/[a-z_]+)\.proto")
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Convert] = {
    **{f"google.protobuf.{kind}Value": operator.attrgetter("value") for kind in _WRAPPED},
    **{f"google.protobuf.{k}": json_format.MessageToDict for k in ("Struct", "Value", "ListValue")},
    "google.protobuf.Timestamp": lambda time: time.ToDatetime(UTC),
    "google.protobuf.Duration": lambda span: _with_nanos(span.seconds, span.nanos),
    "google.type.Date": lambda day: date(day.year, day.month, day.day),
    "google.type.Decimal": operator.attrgetter("value"),
    "google.type.Money": lambda money: _with_nanos(money.units, money.nanos),
    "confluent.type.Decimal": lambda number: envelopes.scaled(number.value, number.scale),
}
"""The types that stand for a single value."""


def parser(schema_id: int | str, document: Mapping[str, Any]) -> Callable[[bytes], Any]:
    """The function that reads the bodies of one schema's messages."""
    try:
        file = file_of(document)
    except (DecodeError, LookupError, TypeError, ValueError):
        detail = (
            f"schema {schema_id} is no valid Protobuf descriptor: the registry must have all its "
            "imports and support format=serialized, and an older recording must be made again"
        )
        raise Unusable("unsupported_encoding", detail, Cause.OPTIONS) from None
    converters = Converters()

    @functools.lru_cache(maxsize=256)
    def reader(indexes: tuple[int, ...]) -> tuple[Convert, Convert]:
        kind = type_at(file, indexes)
        return parser_of(kind), converters[kind]

    def read(body: bytes) -> Any:
        try:
            indexes, size = indexes_of(body)
            parse, convert = reader(indexes)
            return convert(parse(body[size:]))
        except (DecodeError, IndexError):
            detail = f"the message is not Protobuf of schema {schema_id}"
            raise Unusable("malformed", detail) from None

    return read


def file_of(document: Mapping[str, Any]) -> Any:
    return _add(descriptor_pool.DescriptorPool(), "(the message's own)", document)


def type_at(file: Any, indexes: tuple[int, ...]) -> Any:
    kind = list(file.message_types_by_name.values())[indexes[0]]
    for index in indexes[1:]:
        kind = kind.nested_types[index]
    return kind


def parser_of(kind: Any) -> Convert:
    parse: Convert = message_factory.GetMessageClass(kind).FromString
    return parse


def is_record(kind: Any) -> bool:
    return kind.full_name not in _WELL_KNOWN


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def may_be_absent(field: Any) -> bool:
    """Where Protobuf cannot tell an absent value from 0, as in proto3's plain fields, it is 0."""
    return bool(field.has_presence and not field.has_default_value)


def indexes_of(body: bytes) -> tuple[tuple[int, ...], int]:
    """A count and that many indexes, as zigzag varints, and their size. A lone 0 means (0,)."""
    if body[0] == 0:
        return (0,), 1
    numbers: list[int] = []
    number = shift = 0
    for size, byte in enumerate(body[:100], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            if number & 1 or number >> 32:
                break
            numbers.append(number >> 1)
            number = shift = 0
            if len(numbers) > numbers[0]:
                return tuple(numbers[1:]), size
    raise DecodeError


def _add(pool: Any, name: str, document: Mapping[str, Any] | None) -> Any:
    """Add a file to the pool, after those that it imports."""
    with contextlib.suppress(KeyError):
        return pool.FindFileByName(name)
    if document is None or _GOOGLES.fullmatch(name):
        file, references = _built_in(name), {}
    else:
        file = _File.FromString(base64.b64decode(document["schema"], validate=True))
        references = {r["name"]: r["resolved"] for r in document.get("references") or ()}
    file.name = name
    for imported in file.dependency:
        _add(pool, imported, references.get(imported))
    return pool.AddSerializedFile(file.SerializeToString())


def _built_in(name: str) -> Any:
    """A file that registries take as known. One that only declares options may be empty."""
    if match := _GOOGLES.fullmatch(name):
        with contextlib.suppress(ImportError):
            module = importlib.import_module(f"{match[1].replace('/', '.')}_pb2")
            return _File.FromString(module.DESCRIPTOR.serialized_pb)
    file = _File(syntax="proto3")
    if name in ("confluent/type/decimal.proto", "confluent/types/decimal.proto"):
        # Confluent's own module cannot be imported without its whole client for the registry.
        file.package, fields = "confluent.type", file.message_type.add(name="Decimal").field
        fields.add(name="value", number=1, type=_Field.TYPE_BYTES, label=_Field.LABEL_OPTIONAL)
        fields.add(name="scale", number=3, type=_Field.TYPE_INT32, label=_Field.LABEL_OPTIONAL)
    return file


class Converters(dict[Any, Convert]):
    """For each type of message, the function that makes Python's values of one."""

    def __missing__(self, kind: Any) -> Convert:
        known = _WELL_KNOWN.get(kind.full_name)
        self[kind] = functools.partial(_checked, known, kind.name) if known else self._record(kind)
        return self[kind]

    def _record(self, kind: Any) -> Convert:
        names = [field.name for field in kind.fields]
        optional = [field.name for field in kind.fields if may_be_absent(field)]
        converted = [(f.name, convert) for f in kind.fields if (convert := self.of_field(f))]

        def record(message: Any) -> envelopes.Document:
            fields = {name: getattr(message, name) for name in names}
            for name in optional:
                if not message.HasField(name):
                    fields[name] = None
            for name, convert in converted:
                if fields[name] is not None:
                    fields[name] = convert(fields[name])
            return fields

        return record

    def of_field(self, field: Any) -> Convert | None:
        if is_map(field):
            of_value = self._single(field.message_type.fields_by_name["value"]) or (lambda v: v)
            return lambda pairs: {str(key): of_value(pairs[key]) for key in pairs}
        single = self._single(field)
        if not field.is_repeated:
            return single
        return list if single is None else lambda items: list(map(single, items))

    def _single(self, field: Any) -> Convert | None:
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        kind = field.message_type  # It is looked up late, since a type may contain itself.
        return (lambda message: self[kind](message)) if kind else None


def _checked(convert: Convert, name: str, message: Any) -> Any:
    """An impossible value, such as the date 0, matters only if its field is read."""
    try:
        return convert(message)
    except (ArithmeticError, ValueError, json_format.Error):
        return InvalidValue(name, " ".join(str(message).split()))


def _with_nanos(units: int, nanos: int) -> Decimal:
    return units + Decimal(nanos).scaleb(-9)
