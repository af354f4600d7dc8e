"""The maximum, the argmax and the weighted sum of one state's action values, in SIMD registers.

LLVM vectorises neither a maximum that keeps NaN nor a sum of floats, so these are written as LLVM
instructions. They can be called only from compiled code, on a 1-D array of at least `CHUNK`
entries. The array is read in chunks, and the last chunk overlaps the one before it, so that nothing
beyond the array is read.
"""

from collections.abc import Callable, Sequence
from math import inf, nan

from numba import types
from numba.extending import intrinsic

from tdref.engines import llvm
from tdref.engines.llvm import Builder, Context, NumbaType, Signature, Value, cgutils, ir
from tdref.engines.row_access import SHORT_AXIS, Intrinsic

CHUNK = SHORT_AXIS  # Entries in one vector. Only longer axes come here.
_PREFETCH_BYTES = 4096  # One page ahead, where the processor's own prefetching stops.


class _ChunkEmitter:
    """Emits a loop over chunks, for an intrinsic whose first two arguments are 1-D arrays.

    The second array holds weights, or flags for the legal actions. It may be None or missing.
    """

    def __init__(
        self, context: Context, builder: Builder, signature: Signature, given: Sequence[Value]
    ) -> None:
        self.context = context
        self.builder = builder
        self.array_types = signature.args[:2]
        self.arrays = given[:2]
        self.length = context.make_array(self.array_types[0])(context, builder, given[0]).nitems
        self.integer = self.length.type
        self.flags = ir.VectorType(ir.IntType(1), CHUNK)
        self.lane_numbers = ir.VectorType(self.integer, CHUNK)(list(range(CHUNK)))

    def load(self, which: int, start: Value, *, prefetch: bool = True) -> Value:
        """The chunk from `start` on, of the first array (0) or the second (1)."""
        array_type, array = self.array_types[which], self.arrays[which]
        pointer = llvm.vector_pointer(self.context, self.builder, array_type, array, start, CHUNK)
        if prefetch:
            self._prefetch_after(pointer)
        return self.builder.load(pointer, align=1)

    def _prefetch_after(self, pointer: Value) -> None:
        builder, byte_pointer, int32 = self.builder, ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [byte_pointer, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], function_type)
        ahead = builder.gep(builder.bitcast(pointer, byte_pointer), [int32(_PREFETCH_BYTES)])
        for_reading, into_all_caches, as_data = int32(0), int32(3), int32(1)
        builder.call(prefetch, [ahead, for_reading, into_all_caches, as_data])

    def is_legal(self, start: Value) -> Value:
        if self.array_types[1] == types.none:
            return self.flags(1)
        legal = self.load(1, start)
        return self.builder.icmp_unsigned("!=", legal, legal.type(None))

    def repeated(self, scalar: Value) -> Value:
        return llvm.vector_of(self.builder, [scalar] * CHUNK)

    def fold(self, visit: Callable[..., list[Value]], *state: Value) -> list[Value]:
        """Emit `state = visit(start, overlap, *state)` for each chunk, and return the last state.

        `overlap` is how many of the chunk's first entries the previous chunk has already covered.
        """
        builder, chunk = self.builder, self.integer(CHUNK)
        slots = [cgutils.alloca_once_value(builder, part) for part in state]

        def visit_chunk(start: Value, overlap: Value) -> None:
            for part, slot in zip(visit(start, overlap, *map(builder.load, slots)), slots):
                builder.store(part, slot)

        remainder = builder.urem(self.length, chunk)
        whole = builder.sub(self.length, remainder)
        with cgutils.for_range_slice(builder, self.integer(0), whole, chunk) as (start, _):
            visit_chunk(start, self.integer(0))
        with builder.if_then(builder.icmp_unsigned("!=", remainder, self.integer(0))):
            visit_chunk(builder.sub(self.length, chunk), builder.sub(chunk, remainder))
        return list(map(builder.load, slots))

    def minimum(self, left: Value, right: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", left, right), left, right)

    def across_lanes(self, operation: str, *operands: Value, fastmath: Sequence[str] = ()) -> Value:
        """One number from a vector, by LLVM's `llvm.vector.reduce.<operation>`."""
        element = operands[-1].type.element
        name = f"llvm.vector.reduce.{operation}.v{CHUNK}{element.intrinsic_name}"
        function_type = ir.FunctionType(element, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, operands, fastmath=fastmath)


@intrinsic
def prefetch_next(typing: Context, values: NumbaType) -> tuple[Signature, Intrinsic]:
    """`prefetch_next(values)`: start loading the memory that follows `values` into the cache."""

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        chunks = _ChunkEmitter(context, builder, signature, given)
        chunks.fold(lambda start, overlap: [chunks.load(0, start)])
        return context.get_dummy_value()

    return types.none(values), emit


@intrinsic
def legal_maximum(
    typing: Context, values: NumbaType, legal: NumbaType
) -> tuple[Signature, Intrinsic]:
    """`legal_maximum(values, legal)`: the greatest legal value, and whether any action is legal.

    The maximum is NaN if a legal value is NaN.
    """

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        chunks = _ChunkEmitter(context, builder, signature, given)
        float_type = context.get_value_type(values.dtype)
        lowest = ir.VectorType(float_type, CHUNK)(-inf)

        def visit(start: Value, _: Value, best: Value, has_nan: Value, found: Value) -> list[Value]:
            is_legal = chunks.is_legal(start)
            entries = builder.select(is_legal, chunks.load(0, start), lowest)
            return [
                builder.select(builder.fcmp_ordered(">", entries, best), entries, best),
                builder.or_(has_nan, builder.fcmp_unordered("uno", entries, entries)),
                builder.or_(found, is_legal),
            ]

        best, has_nan, found = chunks.fold(visit, lowest, chunks.flags(0), chunks.flags(0))
        best = chunks.across_lanes("fmax", best, fastmath=("nnan", "nsz"))
        best = builder.select(chunks.across_lanes("or", has_nan), float_type(nan), best)
        found = chunks.across_lanes("or", found)
        return context.make_tuple(builder, signature.return_type, [best, found])

    return types.Tuple([values.dtype, types.bool_])(values, legal), emit


@intrinsic
def first_index_of(
    typing: Context, values: NumbaType, legal: NumbaType, sought: NumbaType
) -> tuple[Signature, Intrinsic]:
    """`first_index_of(values, legal, sought)`: the first legal index that holds `sought` or NaN.

    If there is none, it is the last index.
    """

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        chunks = _ChunkEmitter(context, builder, signature, given)
        sought = chunks.repeated(given[2])
        last_index = chunks.repeated(builder.sub(chunks.length, chunks.integer(1)))

        def visit(start: Value, _: Value, first: Value) -> list[Value]:
            entries = chunks.load(0, start, prefetch=False)  # `legal_maximum` has just read them.
            is_nan = builder.fcmp_unordered("uno", entries, entries)
            matches = builder.or_(builder.fcmp_ordered("==", entries, sought), is_nan)
            matches = builder.and_(matches, chunks.is_legal(start))
            indices = builder.add(chunks.repeated(start), chunks.lane_numbers)
            return [chunks.minimum(first, builder.select(matches, indices, last_index))]

        return chunks.across_lanes("smin", *chunks.fold(visit, last_index))

    return types.uintp(values, legal, values.dtype), emit


@intrinsic
def weighted_sums(
    typing: Context, values: NumbaType, weights: NumbaType
) -> tuple[Signature, Intrinsic]:
    """`weighted_sums(values, weights)`: Σ weight·value, Σ weight and Σ |weight|, in float64.

    A value whose weight is 0 is not used, so it may be NaN.
    """

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        chunks = _ChunkEmitter(context, builder, signature, given)
        zeros = ir.VectorType(ir.DoubleType(), CHUNK)(0.0)

        def visit(start: Value, overlap: Value, *sums: Value) -> list[Value]:
            values = builder.fpext(chunks.load(0, start), zeros.type)
            weights = builder.fpext(chunks.load(1, start), zeros.type)
            is_new = builder.icmp_signed(">=", chunks.lane_numbers, chunks.repeated(overlap))
            weights = builder.select(is_new, weights, zeros)
            values = builder.select(builder.fcmp_unordered("!=", weights, zeros), values, zeros)
            is_negative = builder.fcmp_ordered("<", weights, zeros)
            magnitudes = builder.select(is_negative, builder.fneg(weights), weights)
            terms = [builder.fmul(weights, values), weights, magnitudes]
            return list(map(builder.fadd, sums, terms))

        zero = ir.DoubleType()(0)
        totals = [
            chunks.across_lanes("fadd", zero, vector, fastmath=("reassoc", "nsz"))
            for vector in chunks.fold(visit, zeros, zeros, zeros)
        ]
        return cgutils.pack_array(builder, totals)

    return types.UniTuple(types.float64, 3)(values, weights), emit
