"""What the loops ask of memory itself. Neither changes a result."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from tdref.maths.compiled import inline_version_of

_LINE = 64  # Bytes that a cache moves at once.


def scratch(length: int) -> np.ndarray:
    """Room for `length` numbers. Compiled code takes it from the calling function's stack."""
    return np.zeros(length, object)


@inline_version_of(scratch, types.float64[::1], types.Integer)
def _scratch(context: Any, builder: Any, signature: Any, shape: Any) -> Any:
    array = context.make_array(signature.return_type)(context, builder)
    data = builder.alloca(ir.DoubleType(), shape[0])
    data.align, size = _LINE, cgutils.intp_t(8)
    context.populate_array(
        array, data=data, shape=shape, strides=[size], itemsize=size, meminfo=None
    )
    return array._getvalue()


def prefetch(sources: tuple[Any, ...], first: int, count: int) -> None:
    """Start to load `count` entries of each array in `sources`. They need not exist."""


@inline_version_of(prefetch, types.none, types.BaseTuple, types.Integer, types.Integer)
def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    sources, first, count = arguments
    word = cgutils.intp_t
    for kind, source in zip(signature.args[0], cgutils.unpack_tuple(builder, sources), strict=True):
        if isinstance(kind, types.Array):
            data = builder.gep(context.make_array(kind)(context, builder, source).data, [first])
            line = word(_LINE // context.get_abi_sizeof(data.type.pointee))
            with cgutils.for_range_slice(builder, word(0), count, line) as (entry, _):
                emit_prefetch(builder, builder.gep(data, [entry]))
    return context.get_dummy_value()


def emit_prefetch(builder: Any, address: Any, bytes_on: int = 0) -> None:
    byte, option = cgutils.voidptr_t, cgutils.int32_t
    form = ir.FunctionType(ir.VoidType(), [byte, option, option, option])
    load = builder.module.declare_intrinsic("llvm.prefetch", [byte], form)
    target = builder.gep(builder.bitcast(address, byte), [option(bytes_on)])
    builder.call(load, [target, option(0), option(3), option(1)])  # To read, to keep, as data.
