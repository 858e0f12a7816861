"""The structs that a state holds, and the layouts that it saves them in."""

import functools
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamfit.model import entry
from streamfit.model.state import Model, PredictionRecord
from streamfit.native.layouts import Layout, declaration
from streamfit.native.migration import Reader
from streamfit.transforms.pairing import Entry

_STRUCTS = {"model": Model, "prediction_record": PredictionRecord, "join_entry": Entry}
LAYOUTS = msgspec.json.encode({name: declaration(cls).layout for name, cls in _STRUCTS.items()})
"""Today's, as JSON."""


class Readers(NamedTuple):
    models: dict[int, Reader]
    """By the version of a model's part."""
    join: dict[str, Reader]
    """By column."""


def readers(saved: bytes | None) -> Readers:
    """For what was saved in these layouts. Version 1 saved none: its own are in a frozen table."""
    layouts = _decoded(saved) if saved else _version_1()
    model, record, join_entry = (Reader(cls, layouts[name]) for name, cls in _STRUCTS.items())
    models = {1: Reader(Model, _version_1()["model"]), entry.VERSION: model}
    return Readers(models, {"record": record, "entry": join_entry})


def _decoded(text: bytes) -> dict[str, Layout]:
    return msgspec.json.decode(text, type=dict[str, Layout])


@functools.cache
def _version_1() -> dict[str, Layout]:
    return _decoded(Path(__file__).with_name("version1.json").read_bytes())
