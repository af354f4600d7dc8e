"""Scans of one long row of action values, `CHUNK` actions at a time, in vector registers.

LLVM vectorises neither a maximum that keeps NaN nor a sum. Each function here is for compiled
code, and takes flat arrays, the row's `start` and a `count` of at least `CHUNK` actions. The last
chunk overlaps the one before it, so nothing outside the row is read.
"""

from collections.abc import Callable
from math import inf, nan
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tdref.maths.control_steps import expectation_step
from tdref.maths.lanes import Lanes, repeated, vector_at
from tdref.maths.memory import emit_prefetch

CHUNK = 8
_BYTES_AHEAD = 4096
_WORD, _BITS = cgutils.intp_t, ir.IntType(CHUNK)
_MASK, _FLOATS = (ir.VectorType(kind, CHUNK) for kind in (cgutils.bool_t, ir.DoubleType()))
_LANES = ir.VectorType(_WORD, CHUNK)(list(range(CHUNK)))


class _Row:
    """Emits the code for a function whose arguments begin with two arrays, `start` and `count`."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.context, self.builder, self.prefetches = context, builder, True
        self.start, self.count = arguments[2:4]
        self.arrays = list(zip(signature.args[:2], arguments, strict=False))

    def chunk(self, array: int, action: Any) -> Any:
        first = self.builder.add(self.start, action)
        address = vector_at(self.context, self.builder, *self.arrays[array], first, CHUNK)
        if self.prefetches:
            emit_prefetch(self.builder, address, _BYTES_AHEAD)
        return self.builder.load(address, align=1)

    def legal(self, action: Any) -> Any:
        if self.arrays[1][0] == types.none:
            return _MASK(1)
        flags = self.chunk(1, action)
        return self.builder.icmp_unsigned("!=", flags, flags.type(None))

    def fold(self, visit: Callable[..., list[Any]], *state: Any) -> list[Any]:
        """`state = visit(first action, how many of them were seen before, *state)` by chunks."""
        builder = self.builder
        slots = [cgutils.alloca_once_value(builder, part) for part in state]
        last = builder.sub(self.count, _WORD(CHUNK))
        with cgutils.for_range_slice(builder, _WORD(0), self.count, _WORD(CHUNK)) as (unseen, _):
            action = self.least(unseen, last)
            parts = visit(action, builder.sub(unseen, action), *map(builder.load, slots))
            for part, slot in zip(parts, slots, strict=True):
                builder.store(part, slot)
        return [*map(builder.load, slots)]

    def least(self, one: Any, other: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", one, other), one, other)

    def any(self, mask: Any) -> Any:
        return cgutils.is_true(self.builder, self.builder.bitcast(mask, _BITS))

    def reduce(self, operation: str, *operands: Any, freedoms: tuple[str, ...] = ()) -> Any:
        element = operands[-1].type.element
        name = f"llvm.vector.reduce.{operation}.v{CHUNK}{element.intrinsic_name}"
        form = ir.FunctionType(element, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, form, name)
        return self.builder.call(function, operands, fastmath=freedoms)


@intrinsic
def greatest(typing: Any, table: Any, legal: Any, start: Any, count: Any) -> Any:
    """The value at which a scan with `beats` ends, and whether any action is legal."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _Row(context, builder, signature, arguments)
        number = context.get_value_type(table.dtype)
        lowest = ir.VectorType(number, CHUNK)(-inf)

        def visit(action: Any, seen: Any, best: Any, has_nan: Any, found: Any) -> list[Any]:
            allowed = row.legal(action)
            values = builder.select(allowed, row.chunk(0, action), lowest)
            return [
                builder.select(builder.fcmp_ordered(">", values, best), values, best),
                builder.or_(has_nan, builder.fcmp_unordered("uno", values, values)),
                builder.or_(found, allowed),
            ]

        best, has_nan, found = row.fold(visit, lowest, _MASK(0), _MASK(0))
        value = builder.select(
            row.any(has_nan), number(nan), row.reduce("fmax", best, freedoms=("nnan", "nsz"))
        )
        return context.make_tuple(builder, signature.return_type, [value, row.any(found)])

    return types.Tuple([table.dtype, types.bool_])(table, legal, types.uintp, types.intp), emit


@intrinsic
def first_with(typing: Any, table: Any, legal: Any, start: Any, count: Any, value: Any) -> Any:
    """The first legal action that holds `value` or NaN. If none does, the last action."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _Row(context, builder, signature, arguments)
        row.prefetches = False  # `greatest` has just read the row.
        sought = repeated(builder, arguments[4], CHUNK)
        last = repeated(builder, builder.sub(row.count, _WORD(1)), CHUNK)

        def visit(action: Any, seen: Any, first: Any) -> list[Any]:
            values = row.chunk(0, action)
            equal = builder.fcmp_ordered("==", values, sought)
            holds = builder.or_(equal, builder.fcmp_unordered("uno", values, values))
            holds = builder.and_(holds, row.legal(action))
            actions = builder.add(repeated(builder, action, CHUNK), _LANES)
            return [row.least(first, builder.select(holds, actions, last))]

        return row.reduce("smin", *row.fold(visit, last))

    return types.uintp(table, legal, types.uintp, types.intp, table.dtype), emit


@intrinsic
def weighted_sums(typing: Any, table: Any, policy: Any, start: Any, count: Any) -> Any:
    """The expected value, the sum of the probabilities and the sum of their sizes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, zeros = _Row(context, builder, signature, arguments), _FLOATS(0.0)

        def visit(action: Any, seen: Any, total: Any, mass: Any, spread: Any) -> list[Any]:
            values, chances = (builder.fpext(row.chunk(array, action), _FLOATS) for array in (0, 1))
            unseen = builder.icmp_signed(">=", _LANES, repeated(builder, seen, CHUNK))
            chances = builder.select(unseen, chances, zeros)
            values = builder.select(builder.fcmp_unordered("!=", chances, zeros), values, zeros)
            negative = builder.fcmp_ordered("<", chances, zeros)
            return [
                expectation_step(*(Lanes(builder, x) for x in (total, chances, values))).vector,
                builder.fadd(mass, chances),
                builder.fadd(spread, builder.select(negative, builder.fneg(chances), chances)),
            ]

        sums = row.fold(visit, zeros, zeros, zeros)
        zero = _FLOATS.element(0)
        return cgutils.pack_array(
            builder, [row.reduce("fadd", zero, each, freedoms=("reassoc", "nsz")) for each in sums]
        )

    return types.UniTuple(types.float64, 3)(table, policy, types.uintp, types.intp), emit
