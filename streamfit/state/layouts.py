"""The structs that a state holds, and the layouts that it saves them in."""

import functools
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamfit.model import entry
from streamfit.model.state import Model, PredictionRecord
from streamfit.model.terms import packing
from streamfit.native.layouts import Layout, declaration
from streamfit.native.migration import Reader
from streamfit.transforms.entries import Entry

_STRUCTS = {"model": Model, "prediction_record": PredictionRecord, "join_entry": Entry}
_TODAY = {name: declaration(cls).layout for name, cls in (_STRUCTS | packing.STRUCTS).items()}
LAYOUTS = msgspec.json.encode(_TODAY)
"""Today's, as JSON."""


class Readers(NamedTuple):
    models: entry.ModelReaders
    join: dict[str, Reader]
    """By column."""


@functools.lru_cache(maxsize=4)
def readers(saved: bytes | None) -> Readers:
    """For what was saved in these layouts. Version 1 saved none: its own are in a frozen table."""
    text = saved or Path(__file__).with_name("version1.json").read_bytes()
    layouts = msgspec.json.decode(text, type=dict[str, Layout])
    model, record, join_entry = (Reader(cls, layouts[name]) for name, cls in _STRUCTS.items())
    models = readers(None).models.by_version | {entry.VERSION: model} if saved else {1: model}
    terms = (Reader(cls, (_TODAY | layouts)[name]) for name, cls in packing.STRUCTS.items())
    return Readers(
        entry.ModelReaders(models, packing.TermReaders(*terms)),
        {"record": record, "entry": join_entry},
    )
