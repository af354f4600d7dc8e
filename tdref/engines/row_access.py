"""How a compiled loop reads one row (one timestep) from a tuple of flat arrays, and writes one.

The loops are generic: they take an estimator's arguments as one tuple, in which each item is a flat
array, or a single number that holds for every row. Numba cannot loop over a tuple of mixed types,
so these functions are intrinsics: at compile time, they emit one load or store for each item.
Floats are converted to float64 as they are read.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from tdref.arguments import ARGUMENTS, INDEX
from tdref.engines import llvm
from tdref.engines.call import axes_of
from tdref.engines.llvm import Builder, Context, NumbaType, Signature, Value, cgutils, ir

Intrinsic = Callable[..., Any]  # It can be called only from compiled code.

SHORT_AXIS = 8  # Up to this length, a row's table is read as a tuple, which stays in registers.
_CACHE_LINE_BYTES = 64


class _Field(NamedTuple):
    """Where a reader finds one of the values that it returns."""

    position: int  # In the tuple of arguments.
    is_supplied: bool  # The loop has computed it for this row, so it is returned unchanged.
    has_rows: bool = False  # False for an array that all rows share, such as C51's atoms.
    extra_axes: tuple[int, ...] = ()  # Its axes after the rows', as positions in `lengths`.
    is_index: bool = False  # An action stored as a float keeps its dtype.
    is_last_flag: bool = False


def row_reader(
    wanted: Sequence[str],
    stored: Sequence[str],
    *,
    supplied: Sequence[str] = (),
    last: str | None = None,
    axes: Sequence[str] = (),
    known_length: int = 0,
) -> Intrinsic:
    """Make `read(arguments, i, is_last, lengths)`, which returns row `i` of each `wanted` argument.

    Args:
        stored: The names of the items of `arguments`.
        supplied: The names of further items, which the loop appends to `arguments`. They hold
            values for this row alone, and take the place of earlier items of the same name.
        last: The name of a flag that is also set when `is_last` is true.
        axes: The names of the extra axes, such as "action", whose lengths are in `lengths`. The row
            of an argument with such axes is a small table.
        known_length: The length of the only extra axis, if it is fixed at compile time.
    """
    fields = tuple(_field(name, stored, supplied, last, axes) for name in wanted)

    @intrinsic
    def read(
        typing: Context, arguments: NumbaType, i: NumbaType, is_last: NumbaType, lengths: NumbaType
    ) -> tuple[Signature, Callable[..., Value]]:
        row_types = [_row_type(field, arguments[field.position], known_length) for field in fields]

        def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
            items, i, is_last, lengths = given
            values = []
            for field, row_type in zip(fields, row_types, strict=True):
                item_type = arguments[field.position]
                value = builder.extract_value(items, field.position)
                if isinstance(item_type, types.Array) and not field.is_supplied:
                    row = i if field.has_rows else i.type(0)
                    shape = [
                        i.type(known_length) if known_length else builder.extract_value(lengths, k)
                        for k in field.extra_axes
                    ]
                    value = _load_row(context, builder, item_type, value, row, shape, row_type)
                values.append(builder.or_(value, is_last) if field.is_last_flag else value)
            llvm.keep_loads_here(builder)
            return context.make_tuple(builder, signature.return_type, values)

        return types.Tuple(row_types)(arguments, types.intp, types.boolean, lengths), emit

    return read


def _field(
    name: str, stored: Sequence[str], supplied: Sequence[str], last: str | None, axes: Sequence[str]
) -> _Field:
    if name in supplied:
        position = max(k for k, other in enumerate(supplied) if other == name)
        return _Field(len(stored) + position, is_supplied=True)
    extra_axes = tuple(axes.index(axis) for axis in axes_of(name) if axis in axes)
    return _Field(
        stored.index(name),
        is_supplied=False,
        has_rows="row" in axes_of(name) or not extra_axes,
        extra_axes=extra_axes,
        is_index=ARGUMENTS[name].kind is INDEX,
        is_last_flag=name == last,
    )


def _row_type(field: _Field, item_type: NumbaType, known_length: int) -> NumbaType:
    """The type of one row of an item: a number, a short tuple, or a view of a table."""
    if field.is_supplied or not isinstance(item_type, types.Array):
        return item_type
    if 0 < known_length <= SHORT_AXIS and field.extra_axes:
        return types.UniTuple(item_type.dtype, known_length)
    if field.extra_axes:
        return item_type.copy(ndim=len(field.extra_axes))
    if item_type.dtype == types.float32 and not field.is_index:
        return types.float64
    return item_type.dtype


def _load_row(
    context: Context,
    builder: Builder,
    array_type: NumbaType,
    array: Value,
    row: Value,
    shape: list[Value],
    row_type: NumbaType,
) -> Value:
    """One row of a flat array in which each row is a table of `shape`, or else one number."""
    count = row_type.count if isinstance(row_type, types.UniTuple) else 1
    start = reduce(builder.mul, shape, row)
    data = llvm.entry_pointer(context, builder, array_type, array, start, count)
    if isinstance(row_type, types.Array):
        return llvm.array_view(context, builder, row_type, data, shape)
    pointers = [builder.gep(data, [row.type(k)]) for k in range(count)]
    entries = [context.unpack_value(builder, array_type.dtype, at, align=1) for at in pointers]
    if shape:
        return context.make_tuple(builder, row_type, entries)
    return context.cast(builder, entries[0], array_type.dtype, row_type)


@intrinsic
def load(typing: Context, sources: NumbaType, i: NumbaType) -> tuple[Signature, Intrinsic]:
    """`load(sources, i)`: entry `i` of each array in a tuple, as float64."""
    floats = types.Tuple([types.float64] * len(sources))

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        arrays, i = given
        entries = [
            _load_row(context, builder, kind, builder.extract_value(arrays, k), i, [], floats[k])
            for k, kind in enumerate(sources)
        ]
        return context.make_tuple(builder, floats, entries)

    return floats(sources, types.intp), emit


@intrinsic
def store(
    typing: Context, targets: NumbaType, i: NumbaType, results: NumbaType
) -> tuple[Signature, Intrinsic]:
    """`store(targets, i, results)`: write a result to entry `i` of each target array.

    It returns the results that are left over, as float64. A row function's are its carries.
    """
    left_over = types.Tuple([types.float64] * (len(results) - len(targets)))

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        arrays, i, values = given
        floats = [
            context.cast(builder, builder.extract_value(values, k), result_type, types.float64)
            for k, result_type in enumerate(results)
        ]
        for k, array_type in enumerate(targets):
            array = builder.extract_value(arrays, k)
            entry = context.cast(builder, floats[k], types.float64, array_type.dtype)
            builder.store(entry, llvm.entry_pointer(context, builder, array_type, array, i))
        return context.make_tuple(builder, left_over, floats[len(targets) :])

    return left_over(targets, types.intp, results), emit


def tuple_adder(in_any_order: bool) -> Intrinsic:
    """Make `add(sums, terms)`: a tuple of floats plus a tuple of numbers, entry by entry.

    With `in_any_order`, LLVM may reorder a loop's additions, as it must to vectorise a sum.
    """
    flags = ["reassoc"] if in_any_order else []

    @intrinsic
    def add(typing: Context, sums: NumbaType, terms: NumbaType) -> tuple[Signature, Intrinsic]:
        def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
            left = cgutils.unpack_tuple(builder, given[0])
            right = cgutils.unpack_tuple(builder, context.cast(builder, given[1], terms, sums))
            added = [builder.fadd(*pair, flags=flags) for pair in zip(left, right, strict=True)]
            return context.make_tuple(builder, sums, added)

        return sums(sums, terms), emit

    return add


def stack_allocator(count: int, capacity: int) -> Intrinsic:
    """Make `allocate(length)`, which returns `count` uninitialised float64 arrays on the stack.

    `length` may be at most `capacity`. The compiler knows that such an array overlaps no other, so
    loops over it can use SIMD.
    """

    @intrinsic
    def allocate(typing: Context, length: NumbaType) -> tuple[Signature, Intrinsic]:
        array_type = types.float64[::1]

        def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
            views = []
            for _ in range(count):
                with builder.goto_entry_block():
                    data = builder.alloca(
                        ir.DoubleType(), context.get_constant(types.intp, capacity)
                    )
                data.align = _CACHE_LINE_BYTES
                views.append(llvm.array_view(context, builder, array_type, data, [given[0]]))
            return context.make_tuple(builder, signature.return_type, views)

        return types.Tuple([array_type] * count)(types.intp), emit

    return allocate
