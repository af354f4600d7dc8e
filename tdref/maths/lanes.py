"""Runs a row function on a block of consecutive entries at once, in vector registers.

Each row waits for the carry of the next, which no compiler vectorises. But a row's carry is a
linear function of the carry that it is given. So the row function is run on `Lanes`, as the proofs
run it on symbols, to find that function. Composing neighbours by doubling then gives every
row's carry. No formula is written here.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

WIDTH = 16


def _vector(element: Any) -> Any:
    return ir.VectorType(element, WIDTH)


_INDEX = ir.IntType(32)
_FLOATS, _INDICES = _vector(ir.DoubleType()), _vector(_INDEX)
_CLEAR = _vector(ir.IntType(1))(None)


class Lanes:
    """One number for each row of a block. Arithmetic on it emits machine code."""

    def __init__(self, builder: Any, vector: Any) -> None:
        self.builder, self.vector = builder, vector

    def _emit(self, operation: str, left: Any, right: Any) -> Any:
        if isinstance(left, Linear) or isinstance(right, Linear):
            return NotImplemented
        emit = getattr(self.builder, operation)
        return Lanes(self.builder, emit(_of(left), _of(right), flags=["contract"]))

    def __add__(self, other: Any) -> Any:
        return self._emit("fadd", self, other)

    def __sub__(self, other: Any) -> Any:
        return self._emit("fsub", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._emit("fsub", other, self)

    def __mul__(self, other: Any) -> Any:
        return self._emit("fmul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def clipped(self, limit: Any) -> "Lanes":
        above = self.builder.fcmp_ordered(">", self.vector, _of(limit))
        return Lanes(self.builder, self.builder.select(above, _of(limit), self.vector))


def _of(number: Any) -> Any:
    return number.vector if isinstance(number, Lanes) else _FLOATS([float(number)] * WIDTH)


class Linear:
    """`offset + slope * carry`, for a carry that is not known yet."""

    def __init__(self, offset: Any, slope: Any) -> None:
        self.offset, self.slope = offset, slope

    def __add__(self, other: Any) -> "Linear":
        return Linear(other if self.offset == 0 else self.offset + other, self.slope)

    def __sub__(self, other: Any) -> "Linear":
        return Linear(self.offset - other, self.slope)

    def __mul__(self, other: Any) -> "Linear":
        return Linear(0 if self.offset == 0 else self.offset * other, self.slope * other)

    __radd__, __rmul__ = __add__, __mul__


def vector_at(context: Any, builder: Any, kind: Any, array: Any, first: Any, width: int) -> Any:
    """The address of `width` entries of an array, from `first` on."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    return builder.bitcast(builder.gep(data, [first]), vector.as_pointer())


def repeated(builder: Any, scalar: Any, width: int) -> Any:
    blank = ir.VectorType(scalar.type, width)(ir.Undefined)
    vector = builder.insert_element(blank, scalar, _INDEX(0))
    return builder.shuffle_vector(vector, blank, ir.VectorType(_INDEX, width)(None))


class _Block(NamedTuple):
    """Emits the code for the rows from `first` on."""

    context: Any
    builder: Any
    first: Any

    def address(self, kind: Any, array: Any) -> Any:
        return vector_at(self.context, self.builder, kind, array, self.first, WIDTH)

    def numbers(self, kind: Any, source: Any) -> Lanes:
        if not isinstance(kind, types.Array):
            return Lanes(self.builder, repeated(self.builder, source, WIDTH))
        loaded = self.builder.load(self.address(kind, source), align=1)
        return Lanes(self.builder, self.builder.fpext(loaded, _FLOATS))

    def flags(self, kind: Any, source: Any) -> Any:
        if not isinstance(kind, types.Array):
            return _CLEAR
        loaded = self.builder.load(self.address(kind, source), align=1)
        is_float = isinstance(kind.dtype, types.Float)
        compare = self.builder.fcmp_unordered if is_float else self.builder.icmp_unsigned
        return compare("!=", loaded, loaded.type(None))

    def store(self, kind: Any, target: Any, vector: Any) -> None:
        address = self.address(kind, target)
        narrowed = self.builder.fptrunc(vector, _vector(self.context.get_data_type(kind.dtype)))
        self.builder.store(narrowed, address, align=1)

    def later(self, vector: Any, distance: int, beyond: Any) -> Any:
        """What each row finds `distance` rows later, or in `beyond` past the block."""
        indices = _INDICES(list(range(distance, distance + WIDTH)))
        return self.builder.shuffle_vector(vector, beyond, indices)

    def carries(self, link: Linear, at_ends: Any, ends: Any, incoming: Any, columns: int) -> Any:
        """Each entry's carry, from how it depends on that of the entry `columns` later."""
        builder, lanes = self.builder, partial(Lanes, self.builder)
        offset, slope = builder.select(ends, at_ends, _of(link.offset)), _of(link.slope)

        def joined(rest: Any) -> Any:
            # An end selects. Multiplying by 0 there would let NaN through.
            return builder.select(ends, offset, _of(lanes(offset) + lanes(slope) * lanes(rest)))

        distance = columns
        while distance < WIDTH:
            offset = joined(self.later(offset, distance, _of(0)))
            slope = _of(lanes(slope) * lanes(self.later(slope, distance, _of(1))))
            ends = builder.or_(ends, self.later(ends, distance, _CLEAR))
            distance *= 2
        by_column = _INDICES([(place - WIDTH) % columns for place in range(WIDTH)])
        return joined(builder.shuffle_vector(incoming, incoming, by_column))

    def visit(self, row: Any, inputs: Any, terminated: Any, ends: Any, carry: Any) -> list[Any]:
        """The carries of the block's rows, then each of their results."""
        select, incoming, columns = self.builder.select, _FLOATS(None), carry.type.count
        for place, number in enumerate(cgutils.unpack_tuple(self.builder, carry)):
            incoming = self.builder.insert_element(incoming, number, _INDEX(place))
        # At an end a row function ignores its carry, and `terminated` wins.
        at_ends = [
            [select(terminated, _of(one), _of(other)) for one, other in zip(*parts, strict=True)]
            for parts in zip(
                row(inputs, True, False, (0,)), row(inputs, False, True, (0,)), strict=True
            )
        ]
        results, (link,) = row(inputs, False, False, (Linear(0, 1),))
        carries = self.carries(link, at_ends[1][0], ends, incoming, columns)
        if results == (link,):
            return [carries, carries]
        given = Lanes(self.builder, self.later(carries, columns, incoming))
        results, _ = row(inputs, False, False, (given,))
        return [carries, *map(partial(select, ends), at_ends[0], map(_of, results))]


def block_visitor(row: Callable[..., Any]) -> Any:
    """A compiled function that visits `WIDTH` entries from `first` on.

    Its `carry` is a tuple with a number for each column: those of the entries just after the
    block. It returns the same for the entries at the block's start. Bit k of `last` is set if the
    block's entry k is in the last row of its sequence.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first, last, carry = arguments[3:]
        block = _Block(context, builder, first)
        numbers, flags, outputs = (
            list(zip(kinds, cgutils.unpack_tuple(builder, values), strict=True))
            for kinds, values in zip(signature.args[:3], arguments, strict=False)
        )
        inputs = tuple(block.numbers(*source) for source in numbers)
        terminated, truncated = (block.flags(*source) for source in flags)
        is_last = builder.bitcast(builder.trunc(last, ir.IntType(WIDTH)), _CLEAR.type)
        ends = builder.or_(builder.or_(terminated, truncated), is_last)

        # Most blocks hold no end, and their copy of the code needs half the instructions.
        leaving = cgutils.alloca_once(builder, _FLOATS)
        has_end = cgutils.is_true(builder, builder.bitcast(ends, ir.IntType(WIDTH)))
        with builder.if_else(has_end) as branches:
            for branch, known in zip(branches, [(terminated, ends), (_CLEAR, _CLEAR)], strict=True):
                with branch:
                    carries, *results = block.visit(row, inputs, *known, carry)
                    builder.store(carries, leaving)
                    for output, result in zip(outputs, results, strict=True):
                        block.store(*output, result)
        carries = builder.load(leaving)
        return cgutils.pack_array(
            builder, [builder.extract_element(carries, _INDEX(k)) for k in range(carry.type.count)]
        )

    @intrinsic
    def visit_block(
        typing: Any, numbers: Any, flags: Any, outputs: Any, first: Any, last: Any, carry: Any
    ) -> Any:
        return carry(numbers, flags, outputs, types.intp, types.intp, carry), emit

    return visit_block
