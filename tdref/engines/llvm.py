"""Small helpers for writing LLVM instructions by hand, where Numba's own code would be too slow.

Such code is a Numba intrinsic: a function that takes the types of its arguments, and returns its
signature and a second function that emits the instructions.

This module alone imports the internals of Numba and llvmlite. If they go missing, importing tdref
still works. The first compilation fails instead, and the estimator falls back to plain Python.
"""

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numba
from numba import types

# Numba and llvmlite publish no type annotations, so these names say what each object is.
Context: TypeAlias = Any  # `numba.core.base.BaseContext`, which knows how Numba lays out data.
Builder: TypeAlias = Any  # `llvmlite.ir.IRBuilder`, which appends instructions.
Value: TypeAlias = Any  # `llvmlite.ir.Value`: the result of an instruction, or a constant.
NumbaType: TypeAlias = Any  # `numba.types.Type`.
Signature: TypeAlias = Any  # Numba's `Signature`: the `args` and `return_type` of an intrinsic.


def _import_if_present(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


ir = _import_if_present("llvmlite.ir")
cgutils = _import_if_present("numba.core.cgutils")


def targets_avx512() -> bool:
    """Whether Numba compiles for AVX-512. Its settings may hide what the processor has."""
    features = getattr(numba.config, "CPU_FEATURES", None)
    if features is None:
        codegen = _import_if_present("numba.core.codegen")
        if not hasattr(codegen, "get_host_cpu_features"):
            return False
        features = codegen.get_host_cpu_features()
    return "+avx512f" in features.split(",")


def keep_loads_here(builder: Builder) -> None:
    """Stop LLVM from moving the loads before this point into the branches that use their values.

    In a vectorised loop they would become masked loads, which are slow without AVX-512. LLVM moves
    no load past a side effect, and this marker of one produces no machine code.
    """
    marker_type = ir.FunctionType(ir.VoidType(), [])
    builder.call(cgutils.get_or_insert_function(builder.module, marker_type, "llvm.sideeffect"), [])


def entry_pointer(
    context: Context,
    builder: Builder,
    array_type: NumbaType,
    array: Value,
    i: Value,
    width: int = 1,
) -> Value:
    """A pointer to entry `i` of a flat array, from which `width` entries will be accessed."""
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for offset in {0, width - 1}:
            cgutils.do_boundscheck(context, builder, builder.add(i, i.type(offset)), array.nitems)
    return builder.gep(array.data, [i])


def vector_pointer(
    context: Context, builder: Builder, array_type: NumbaType, array: Value, i: Value, width: int
) -> Value:
    """A pointer to the `width` entries of a flat array from `i` on, as one SIMD vector."""
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), width)
    pointer = entry_pointer(context, builder, array_type, array, i, width)
    return builder.bitcast(pointer, vector_type.as_pointer())


def vector_of(builder: Builder, scalars: Sequence[Value]) -> Value:
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for position, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(position))
    return vector


def array_view(
    context: Context, builder: Builder, array_type: NumbaType, data: Value, shape: list[Value]
) -> Value:
    """A C-contiguous Numba array over the memory at `data`, which it does not own."""
    item_size = context.get_constant(types.intp, context.get_abi_sizeof(data.type.pointee))
    strides = [item_size]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(length, strides[0]))
    view = context.make_array(array_type)(context, builder)
    context.populate_array(
        view, data=data, shape=shape, strides=strides, itemsize=item_size, meminfo=None
    )
    return view._getvalue()
