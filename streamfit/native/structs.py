"""Structs that Python and kernels both read by name.

A struct is a class with annotated fields. Python sees it through ctypes, and a kernel through one
pointer: so a kernel takes a few arguments, counts no references, and is cheap to call. A field is

- an `int`, a `float`, `Lanes` or another struct, held in place; or
- `Doubles`, `Integers`, `Flags` or `Text`, held elsewhere. The field stores the distance to them,
  so a struct that lies in one buffer with its arrays can be copied, saved and loaded as bytes.

A field starts at 0 unless it is given a default. A struct within another is called a component.
"""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeVar, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from streamfit.native.bounds import ADDRESSES, PointerType, element
from streamfit.native.jit import CHECK_BOUNDS
from streamfit.native.lanes import DOUBLES_TYPE, LANES, LANES_TYPE, Doubles, Lanes

LINE = 8 * LANES
"""The bytes of a cache line."""

FixedInt = Annotated[int, "fixed"]
"""A field that only Python sets."""
FixedFloat = Annotated[float, "fixed"]


class Integers:
    """A pointer to 64-bit integers."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> int: ...
        def __setitem__(self, index: int, value: int) -> None: ...


class Flags:
    """A pointer to NumPy's booleans."""

    if TYPE_CHECKING:

        def __setitem__(self, index: int, value: int) -> None: ...


class Text:
    """A pointer to bytes."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> int: ...


class Struct(ctypes.Structure):
    """Subclasses are decorated with `struct`."""

    if TYPE_CHECKING:
        kernel_type: ClassVar["StructType"]
        defaults: ClassVar[dict[str, float]]

    def point(self, field: str, array: NDArray[Any]) -> Self:
        """Aim a pointer field at an array, which the caller keeps alive."""
        place = ctypes.addressof(self) + getattr(type(self), field).offset
        if CHECK_BOUNDS:
            addresses = array.ctypes.data, *np.lib.array_utils.byte_bounds(array)
            setattr(self, field, tuple(address - place for address in addresses))
        else:
            setattr(self, field, array.ctypes.data - place)
        return self


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]], fixed: set[str]) -> None:
        super().__init__(name)
        self.fields, self.fixed = fields, fixed


register_model(StructType)(models.OpaqueModel)

_POINTER = ctypes.c_int64 * ADDRESSES if CHECK_BOUNDS else ctypes.c_int64
_FIELDS: dict[type, tuple[Any, Any]] = {
    int: (ctypes.c_int64, types.int64),
    np.int32: (ctypes.c_int32, types.int32),
    float: (ctypes.c_double, types.float64),
    Lanes: (ctypes.c_double * LANES, LANES_TYPE),
    Doubles: (_POINTER, DOUBLES_TYPE),
    Integers: (_POINTER, PointerType(types.int64)),
    Flags: (_POINTER, PointerType(types.uint8)),
    Text: (_POINTER, PointerType(types.uint8)),
}

S = TypeVar("S", bound=Struct)


def struct(cls: type[S]) -> type[S]:
    """Lay out a class's annotated fields, so that no `Lanes` straddles two cache lines."""
    kinds = {
        name: _FIELDS.get(hint) or (hint, hint.kernel_type)
        for name, hint in get_type_hints(cls).items()
    }
    stored = [(name, kind) for name, (kind, _) in kinds.items()]
    stored.sort(key=lambda field: ctypes.sizeof(field[1]) % LINE > 0)
    if ctypes.sizeof(stored[0][1]) % LINE == 0:
        used = sum(ctypes.sizeof(kind) for _, kind in stored)
        stored.append(("_padding", ctypes.c_char * (-used % LINE)))
    cls.defaults = {name: vars(cls)[name] for name in kinds if name in vars(cls)}
    cls._fields_ = stored
    fields = {name: (getattr(cls, name).offset, kind) for name, (_, kind) in kinds.items()}
    fixed = {name for name, hint in cls.__annotations__.items() if hint in (FixedInt, FixedFloat)}
    cls.kernel_type = StructType(f"{cls.__module__}.{cls.__name__}", fields, fixed)
    return cls


def viewer(cls: type[S]) -> Callable[[int | Doubles], S]:
    """Make the function by which kernels see an address, or some doubles, as this struct."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if isinstance(values[0].type, ir.IntType):
            return builder.inttoptr(values[0], cgutils.voidptr_t)
        first = element(context, builder, values[0], cgutils.intp_t(0), ctypes.sizeof(cls) // 8)
        return builder.bitcast(first, cgutils.voidptr_t)

    view: Callable[[int | Doubles], S] = intrinsic(
        lambda context, place: (cls.kernel_type(place), build)
    )
    return view


def address(array: NDArray[np.float64]) -> int:
    """Where an array starts."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def aligned_zeros(count: int) -> NDArray[np.float64]:
    """An array that starts on a cache line."""
    spare = np.zeros(count + LANES)
    start = -address(spare) % LINE // 8
    return spare[start : start + count]


def aligned_copy(numbers: NDArray[np.float64], count: int = 0) -> NDArray[np.float64]:
    """A flat copy that starts on a cache line, made up to `count` numbers with zeros."""
    copy = aligned_zeros(max(count, numbers.size))
    copy[: numbers.size] = numbers.ravel()
    return copy


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, owner: StructType, name: str) -> Any:
        return owner.fields[name][1] if name in owner.fields else None


def _read(context: Any, builder: Any, owner: StructType, start: Any, name: str) -> Any:
    offset, kind = owner.fields[name]
    place = builder.gep(start, [cgutils.intp_t(offset)])
    if isinstance(kind, StructType):
        return place
    if isinstance(kind, PointerType):
        words, addresses = builder.bitcast(place, cgutils.intp_t.as_pointer()), []
        for i in range(ADDRESSES):
            distance = _fixed(builder, builder.load(builder.gep(words, [cgutils.intp_t(i)])))
            bare = context.get_value_type(kind.dtype).as_pointer()
            addresses.append(builder.bitcast(builder.gep(place, [distance]), bare))
        return cgutils.pack_array(builder, addresses) if CHECK_BOUNDS else addresses[0]
    value = builder.load(builder.bitcast(place, context.get_value_type(kind).as_pointer()), align=8)
    return _fixed(builder, value) if name in owner.fixed else value


def _fixed(builder: Any, load: Any) -> Any:
    """Promise LLVM that no kernel changes what this loads, so that it need not load it again."""
    load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return load


def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    offset, kind = signature.args[0].fields[name]
    value = context.cast(builder, values[1], signature.args[1], kind)
    place = builder.gep(values[0], [cgutils.intp_t(offset)])
    builder.store(value, builder.bitcast(place, value.type.as_pointer()), align=8)


lower_getattr_generic(StructType)(_read)
lower_setattr_generic(StructType)(_write)
