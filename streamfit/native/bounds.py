"""The pointers of kernels, and the checks on them that `STREAMFIT_CHECK_BOUNDS=1` turns on.

A pointer is a bare address. With checks it is three: its own, and both ends of the array that it
came from. An access outside that array then raises `IndexError`, though the next array of the same
buffer lies there.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from streamfit.native.jit import CHECK_BOUNDS

ADDRESSES = 3 if CHECK_BOUNDS else 1
"""How many make up a pointer."""


class PointerType(types.CPointer):  # type: ignore[misc]
    pass


def _model(manager: Any, kind: PointerType) -> Any:
    bare = manager.lookup(kind.dtype).get_value_type().as_pointer()
    return models.PrimitiveModel(manager, kind, ir.ArrayType(bare, 3) if CHECK_BOUNDS else bare)


def moved(builder: Any, pointer: Any, count: Any) -> Any:
    if not CHECK_BOUNDS:
        return builder.gep(pointer, [count])
    return builder.insert_value(pointer, builder.gep(builder.extract_value(pointer, 0), [count]), 0)


def element(context: Any, builder: Any, pointer: Any, index: Any, count: int = 1) -> Any:
    """The bare address of `count` numbers from `pointer[index]` on."""
    if not CHECK_BOUNDS:
        return moved(builder, pointer, index)
    first, low, high = cgutils.unpack_tuple(builder, moved(builder, pointer, index), 3)
    last = builder.gep(high, [cgutils.intp_t(-count)])
    outside = builder.icmp_unsigned("<", first, low), builder.icmp_unsigned(">", first, last)
    with cgutils.if_unlikely(builder, builder.or_(*outside)):
        message = f"{context.fndesc.modname}.{context.fndesc.qualname} went outside an array"
        context.call_conv.return_user_exc(builder, IndexError, (message,))
    return first


def _get(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(element(context, builder, *values))


def _set(context: Any, builder: Any, signature: Any, values: Any) -> None:
    builder.store(values[2], element(context, builder, *values[:2]))


register_model(PointerType)(_model)
lower_builtin(operator.getitem, PointerType, types.Integer)(_get)
lower_builtin(operator.setitem, PointerType, types.Integer, types.Any)(_set)
