import math
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
import pytest

from streamfit.errors import StreamfitError
from streamfit.native.lanes import Doubles, Lanes
from streamfit.native.layouts import Layout, Migration, arrangement, declaration, each
from streamfit.native.migration import Reader
from streamfit.native.structs import Struct, struct


class Shape(NamedTuple):
    size: int


SHAPE = Shape(3)
Row = Annotated[Doubles, (1, "size")]


def saved(cls, **values):
    """A buffer with these fields, and its layout after a trip through JSON."""
    plan = arrangement(cls, SHAPE)
    buffer = plan.blank()
    for path, value in values.items():
        plan.places[path.replace("__", ".")](buffer)[...] = value
    layout = msgspec.json.decode(msgspec.json.encode(declaration(cls).layout), type=Layout)
    return layout, buffer.view(np.uint8)


def loaded(cls, layout, data):
    buffer = Reader(cls, layout).read(data, SHAPE)
    places = arrangement(cls, SHAPE).places
    return {path: place(buffer).squeeze().tolist() for path, place in places.items()}


@struct
class Before(Struct):
    first: float
    second: float
    dropped: int
    count: np.int32
    other: np.int32
    lanes: Lanes
    gone: Row
    kept: Row
    grown: Row


@struct
class After(Struct):
    added: float = 7.5
    second: float
    first: float
    count: float
    lanes: Lanes
    grown: Annotated[Doubles, (2, "size+1")] = each(-1.0)
    kept: Row
    new: Row = each(math.inf)


def test_fields_come_go_and_move_with_no_migration():
    old = saved(Before, first=1, second=2, dropped=3, count=4, lanes=range(8), kept=5, grown=6)
    assert loaded(After, *old) == {
        "added": 7.5,
        "first": 1,
        "second": 2,
        "count": 4,
        "lanes": list(range(8)),
        "grown": [[6, 6, 6, -1], [-1] * 4],
        "kept": [5] * 3,
        "new": [math.inf] * 3,
    }


@struct
class Noise1(Struct):
    sd: float
    per_column: Row


@struct
class Noise2(Struct):
    variance: float
    sds: Row

    migrations = (Migration({"per_column": "sds"}, {"variance": lambda old: old("sd") ** 2}),)


@struct
class Noise3(Struct):
    variance: float = 0.5
    sds: Row

    migrations = (
        *Noise2.migrations,
        Migration(computed={"variance": lambda old: old("variance") + old("sds")[..., :1]}),
    )


@struct
class Owner1(Struct):
    sd: float
    spread: Noise1


@struct
class Owner2(Struct):
    sd: float
    spread: Noise2


@struct
class Owner3(Struct):
    sd: float
    noise: Noise3
    newcomer: Noise3

    migrations = (Migration({"spread": "noise"}),)


def test_a_component_takes_each_of_its_migrations_once():
    expected = {"sd": 2, "noise.variance": 10, "noise.sds": [1, 2, 3]}
    expected |= {"newcomer.variance": 0.5, "newcomer.sds": [0, 0, 0]}
    for old in (
        saved(Owner1, sd=2, spread__sd=3, spread__per_column=[1, 2, 3]),
        saved(Owner2, sd=2, spread__variance=9, spread__sds=[1, 2, 3]),
        saved(Owner3, sd=2, noise__variance=10, noise__sds=[1, 2, 3]),
    ):
        assert loaded(Owner3, *old) == expected


def test_a_newer_component_is_refused():
    with pytest.raises(StreamfitError, match="newer release"):
        loaded(Owner1, *saved(Owner2))


def test_arrays_that_overlap_or_leave_the_buffer_are_refused():
    layout, data = saved(Before)
    for shift in -8, 8, 1 << 40:
        wrong = data.copy()
        wrong.view(np.int64)[Before.kept.offset // 8] += shift
        with pytest.raises(ValueError, match="do not fit"):
            loaded(Before, layout, wrong)


def test_an_array_of_three_dimensions_is_refused():
    @struct
    class Cube(Struct):
        values: Annotated[Doubles, (2, "size", "size")]

    with pytest.raises(ValueError, match="only rows and columns"):
        arrangement(Cube, SHAPE)
