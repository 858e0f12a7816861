"""What a field's value means, whatever format brought it.

A value read as a number is a float, with two marks among the floats: NaN for a missing value and
`NOT_A_NUMBER` for a word. A value read as text has one spelling, so that 3, 3.0 and "3" are the
same level or key. Text from outside is made printable here, before it can reach a label or a log.
"""

import contextlib
import functools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import count, repeat
from typing import Any

import msgspec
import numpy as np

from streamfit.events import Coded, Floats, Ints
from streamfit.texts import Texts

NOT_A_NUMBER = -math.inf
OUT_OF_RANGE = math.inf

MISSING = -1
UNUSABLE = -2
"""With `MISSING`, the codes of a text column's rows that have no text."""

LONGEST_TEXT = 1_000
CURRENCY_SIGN = "[A-Z]{0,2}[$£¥฿\u20a0-\u20c0]"
"""A pattern. The range is Unicode's block of them, which has the euro and the rupee."""

_NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?", "-"})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+|,00?)")
_SIGNS_OF_RESPELLING = ("| ", " |", ".0", ",0", "|True|", "|TRUE|", "|False|", "|FALSE|")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ud800-\udfff]")
_BASE64 = re.compile(
    r"(?:[A-Za-z0-9+/]{4}){0,250}[A-Za-z0-9+/]{2}(?:[A-Za-z0-9+/][A-Za-z0-9+/=]|==)"
)
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


@dataclass(frozen=True)
class InvalidValue:
    """A value that its declared type does not allow. It is no number, time or text."""

    declared_type: str
    written: Any


_NOT_TEXT = dict, list, InvalidValue


def printable(text: str) -> str:
    """Spell control characters and lone surrogates as JSON escapes."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def unescaped(text: str) -> str:
    """Undo `printable`."""
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)


def is_base64(text: str) -> bool:
    """Digits alone are more likely meant as they stand."""
    return bool(_BASE64.fullmatch(text)) and not text.isdigit()


def is_scaled(value: Any) -> bool:
    """Whether an object is one number: Debezium's decimal of variable scale, in base64."""
    return (
        isinstance(value, dict)
        and value.keys() == {"scale", "value"}
        and type(value["scale"]) is int
        and isinstance(digits := value["value"], str)
        and is_base64(digits)
    )


def quoted(value: Any) -> str:
    """Show a value in a message: short, and on one line."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    if isinstance(value, InvalidValue):
        return f"an invalid {value.declared_type} ({quoted(value.written)})"
    text = str(value)
    return f"'{printable(text[:80])}{'...' * (len(text) > 80)}'"


class Values:
    """Reads single values. `na` holds the user's own spellings of "missing"."""

    def __init__(self, na: Sequence[str] = ()) -> None:
        self._na = frozenset(spelling.strip() for spelling in na)
        self.na_numbers: Floats = np.array(
            [number for number in map(_written_number, sorted(self._na)) if number > NOT_A_NUMBER]
        )
        """Whoever holds a column of numbers compares it with these, all at once."""
        self._na_texts = self._na | {"", *map(_spelling, self.na_numbers.tolist())}

    @functools.cached_property
    def na_texts(self) -> Texts:
        return Texts.of(list(map(printable, self._na_texts - {""})))

    def number(self, value: Any) -> float:
        if value is None:
            return math.nan
        if isinstance(value, str):
            return math.nan if value.strip() in self._na else _written_number(value)
        if not isinstance(value, float | int | Decimal):
            return NOT_A_NUMBER
        try:
            number = float(value)
        except OverflowError:
            return OUT_OF_RANGE
        return OUT_OF_RANGE if number == NOT_A_NUMBER else number

    def numbers(self, values: Sequence[Any]) -> Floats:
        """`number` for many values, but for the `na_numbers`, which the caller looks for."""
        kinds = set(map(type, values))
        with contextlib.suppress(OverflowError, ValueError):
            if kinds <= {float, int, bool, type(None)}:
                return marked(np.array(values, np.float64))
            if kinds == {str} and "_" not in "".join(values):
                return marked(np.fromiter(map(float, values), np.float64, len(values)))
        return np.fromiter(map(self.number, values), np.float64, len(values))

    def text(self, value: Any) -> str | int:
        """The value's one spelling, or else `MISSING` or `UNUSABLE`."""
        if value is None or value != value:
            return MISSING
        if isinstance(value, _NOT_TEXT):
            return UNUSABLE
        text = _spelling(value)
        if text in self._na_texts:
            return MISSING
        return UNUSABLE if len(text) > LONGEST_TEXT else printable(text)

    def unchanged(self, values: list[Any]) -> list[str] | None:
        """The values as strings, if `text` would change none: a short cut for keys and ids."""
        kinds = set(map(type, values))
        if kinds == {int}:
            values = list(map(str, values))
        elif kinds == {bytes}:
            values = list(map(bytes.decode, values, repeat("latin-1")))
        elif kinds != {str}:
            return None
        joined = f"|{'|'.join(values)}|"
        is_plain = joined.isascii() and joined.isprintable() and self._na_texts.isdisjoint(values)
        if not is_plain or max(map(len, values)) > LONGEST_TEXT:
            return None
        return None if any(sign in joined for sign in _SIGNS_OF_RESPELLING) else values

    def is_missing(self, value: Any) -> bool:
        return math.isnan(number := self.number(value)) or number in self.na_numbers.tolist()


def marked(numbers: Floats) -> Floats:
    """Keep a true minus infinity apart from the mark for a word."""
    return np.where(numbers == NOT_A_NUMBER, OUT_OF_RANGE, numbers)


def _written_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        word = text.strip().lower()
        return math.nan if word in _NO_NUMBER else _BOOLEANS.get(word, NOT_A_NUMBER)
    if "_" in text:  # Only Python reads 1_000 as a number.
        return NOT_A_NUMBER
    return OUT_OF_RANGE if number == NOT_A_NUMBER else number


def _spelling(value: Any) -> str:
    if isinstance(value, str):
        text = unicodedata.normalize("NFC", value.strip())
        if text[-1:] == "0" and (whole := _WHOLE.fullmatch(text)):
            return whole[1]
        return text.lower() if text in {"True", "TRUE", "False", "FALSE"} else text
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float | Decimal):
        is_whole = -1e38 < value < 1e38 and value == int(value)
        return str(int(value)) if is_whole else repr(float(value))
    if isinstance(value, bytes):  # Such as a Kafka key: as itself if it is text, and else in hex.
        text = value.decode(errors="surrogateescape")
        return text if printable(text) == text else f"0x{value.hex()}"
    return str(value)


def coded(codes: Ints, texts: Sequence[str | int]) -> Coded:
    """Merge texts that are equal. The rows of `MISSING` and `UNUSABLE` get those as their codes."""
    names: dict[str, int] = {}
    merged = [names.setdefault(t, len(names)) if isinstance(t, str) else t for t in texts]
    return Coded(np.array(merged, np.int32)[codes], list(names))


class Column:
    """One field's values in a batch, as they came: a list, or for a subclass an array."""

    def __init__(self, values: Any) -> None:
        self._values = values

    def __getitem__(self, row: int) -> Any:
        return self._values[row]

    def tolist(self) -> list[Any]:
        return list(self._values)

    def take(self, rows: Ints) -> "Column":
        if type(self._values) is list:
            return Column(list(map(self._values.__getitem__, rows.tolist())))
        return type(self)(self._values[rows])

    def or_else(self, other: "Column") -> "Column":
        """These values, and the other column's in place of those that are null."""
        pairs = zip(self.tolist(), other.tolist(), strict=True)
        return Column([second if own is None or own != own else own for own, second in pairs])

    def as_flags(self) -> Floats | None:
        """A short cut to `as_array` for a list of booleans and small whole numbers."""
        if type(self._values) is list:
            with contextlib.suppress(TypeError, ValueError):
                return np.frombuffer(bytes(self._values), np.uint8).astype(np.float64)
        return None

    def as_array(self) -> Floats | None:
        """All values as floats, NaN for null, if they came as numbers."""
        if not set(map(type, self._values)) <= {float, int, type(None)}:
            return None
        try:
            return np.array(self._values, np.float64)
        except OverflowError:
            return None

    def as_times(self, zone: str, from_text: bool) -> Ints | None:
        """All values in milliseconds since 1970, `NO_TIME` for null, if that takes no guessing.

        Those that have no zone of their own are in `zone`.
        """
        return None

    def as_texts(self) -> Texts | None:
        """Strings and whole numbers as they came, and other values as empty, if that is quick."""
        values = self._values
        with contextlib.suppress(TypeError):
            return Texts.of(values)
        if set(map(type, values)) == {int}:
            return Texts.split(msgspec.json.encode(values)[1:-1] + b",", b",")
        return Texts.of([str(value) if type(value) in (str, int) else "" for value in values])

    def distinct(self) -> tuple[Ints, list[Any]]:
        """The values without repeats, and each row's index among them."""
        values = self._values
        # Containers have no hash, and a dict takes True for 1.
        if not set(map(type, values)) <= {str, int, float, bytes, type(None)}:
            return np.arange(len(values)), values
        index: defaultdict[Any, int] = defaultdict(count().__next__)
        return np.fromiter(map(index.__getitem__, values), np.int64, len(values)), list(index)

    def numbers(self, reader: Values) -> Floats:
        array = self.as_array()
        numbers = reader.numbers(self.tolist()) if array is None else marked(array)
        for na in reader.na_numbers:
            numbers[numbers == na] = np.nan
        return numbers

    def texts(self, reader: Values) -> Coded:
        codes, values = self.distinct()
        if names := reader.unchanged(values):
            return Coded(codes.astype(np.int32), names)
        return coded(codes, list(map(reader.text, values)))
