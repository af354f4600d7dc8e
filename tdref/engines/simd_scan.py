"""Computes a block of consecutive timesteps of a scan, such as GAE, at once in SIMD registers.

In a scan, each timestep waits for the carry (such as the running advantage) of its neighbour, so no
compiler can vectorise it. But if the step is affine in its carry, a parallel prefix scan can, and
`RowVectors.affine_scan` implements that for any kind of vector. Here its vectors are `Lanes`:
placeholder numbers whose arithmetic emits LLVM instructions. So running the estimator's ordinary
Python formula on them, at compile time, writes the machine code for one block.

A block is `BLOCK` neighbouring entries of the flat arrays. If the batch has a few columns, these
are interleaved, and an entry's neighbour in time is `columns` lanes away.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numba import types
from numba.extending import intrinsic

from tdref.engines import llvm
from tdref.engines.affine import Operation, Placeholder
from tdref.engines.llvm import Builder, Context, NumbaType, Signature, Value, cgutils, ir
from tdref.engines.row_access import Intrinsic
from tdref.engines.rows import RowFunction
from tdref.engines.vectorized import RowVectors, Vector

HAS_AVX512 = llvm.targets_avx512()
BLOCK = 16 if HAS_AVX512 else 8  # Two registers of float64. More would not fit in the registers.


class Lanes(Placeholder):
    """One float64 or one flag for each entry of a block."""

    def __init__(self, builder: Builder, vector: Value) -> None:
        self.builder = builder
        self.vector = vector

    def combine(self, operation: Operation, left: Vector, right: Vector) -> "Lanes":
        builder, left, right = self.builder, _as_llvm(left), _as_llvm(right)
        if operation == "min":
            is_greater = builder.fcmp_ordered(">", left, right)
            return Lanes(builder, builder.select(is_greater, right, left))
        instruction = getattr(builder, f"f{operation}")
        return Lanes(builder, instruction(left, right, flags=["contract"]))  # It may become an FMA.


def _as_llvm(value: Vector) -> Value:
    """The LLVM vector of `Lanes`, or a constant vector for a Python number or `bool`."""
    if isinstance(value, Lanes):
        return value.vector
    if isinstance(value, bool):
        return ir.VectorType(ir.IntType(1), BLOCK)([int(value)] * BLOCK)
    return ir.VectorType(ir.DoubleType(), BLOCK)([float(value)] * BLOCK)


class _Variant(NamedTuple):
    """A copy of the block's code, for blocks in which some flags are known."""

    is_ruled_out: Vector  # True in the lanes whose flags differ from the known ones.
    inputs: list[Vector]
    is_last: Vector


class _BlockEmitter(RowVectors):
    """Emits the code for the block that begins at the index `start`.

    The scan always runs from the highest lane to the lowest. For a forward scan, each block is
    reversed as it is loaded and stored.
    """

    def __init__(self, context: Context, builder: Builder, row: RowFunction, start: Value) -> None:
        self.context = context
        self.builder = builder
        self.row = row
        self.start = start

    def select(self, flag: Vector, if_true: Vector, if_false: Vector) -> Lanes:
        chosen = self.builder.select(_as_llvm(flag), _as_llvm(if_true), _as_llvm(if_false))
        return Lanes(self.builder, chosen)

    def shifted(self, vector: Vector, distance: int, fill: Vector) -> Vector:
        if vector is fill:
            return vector
        if fill is False and HAS_AVX512:  # Flags are bits there, and a shift beats a shuffle.
            bits = self._as_bits(vector)
            return self.flags_from_bits(self.builder.lshr(bits, bits.type(distance)))
        # In a shuffle, the lanes of the second vector are numbered from BLOCK.
        sources = [k + distance if k + distance < BLOCK else BLOCK + k for k in range(BLOCK)]
        return Lanes(self.builder, self._shuffle(_as_llvm(vector), _as_llvm(fill), sources))

    def flags_from_bits(self, bits: Value) -> Lanes:
        bits = self.builder.trunc(bits, ir.IntType(BLOCK))
        return Lanes(self.builder, self.builder.bitcast(bits, _as_llvm(False).type))

    def _as_bits(self, flags: Vector) -> Value:
        return self.builder.bitcast(_as_llvm(flags), ir.IntType(BLOCK))

    def _shuffle(self, first: Value, second: Value, sources: Sequence[int]) -> Value:
        indices = ir.VectorType(ir.IntType(32), BLOCK)(sources)
        return self.builder.shuffle_vector(first, second, indices)

    def _in_scan_order(self, vector: Value) -> Value:
        if self.row.forward:
            return self._shuffle(vector, vector, list(reversed(range(BLOCK))))
        return vector

    def load(self, item_type: NumbaType, item: Value) -> Lanes:
        """The block's entries of an array, or a single number or flag in every lane."""
        builder = self.builder
        if not isinstance(item_type, types.Array):
            return Lanes(builder, llvm.vector_of(builder, [item] * BLOCK))
        pointer = llvm.vector_pointer(self.context, builder, item_type, item, self.start, BLOCK)
        loaded = self._in_scan_order(builder.load(pointer, align=1))
        if item_type.dtype == types.boolean:
            return Lanes(builder, builder.icmp_unsigned("!=", loaded, loaded.type(None)))
        return Lanes(builder, builder.fpext(loaded, _as_llvm(0).type))

    def store(self, array_type: NumbaType, array: Value, values: Vector) -> None:
        builder = self.builder
        pointer = llvm.vector_pointer(self.context, builder, array_type, array, self.start, BLOCK)
        narrowed = builder.fptrunc(_as_llvm(values), pointer.type.pointee)
        builder.store(self._in_scan_order(narrowed), pointer, align=1)

    def variants(self, inputs: list[Vector], is_last: Lanes) -> list[_Variant]:
        """The copies of the code, fastest first. With known flags, half the instructions vanish.

        Most blocks hold no episode end and no masked token. With padding, many hold nothing but
        masked tokens. The last variant takes any block.
        """
        row = self.row
        usual = dict(zip(row.flags, row.flag_defaults, strict=True))
        known_flags = [usual]
        if any(usual.values()):  # The formula has a mask, which is the flag that is usually true.
            known_flags.append(dict.fromkeys(usual, False))

        variants = []
        for known in known_flags:
            is_ruled_out: Vector = is_last
            for position, expected in known.items():
                if expected:
                    is_ruled_out = self.where(inputs[position], is_ruled_out, True)
                else:
                    is_ruled_out = self.where(inputs[position], True, is_ruled_out)
            known_inputs = [known.get(k, value) for k, value in enumerate(inputs)]
            variants.append(_Variant(is_ruled_out, known_inputs, False))
        general_inputs = [
            self.where(is_last, True, value) if name == row.last else value
            for name, value in zip(row.names, inputs, strict=True)
        ]
        return [*variants, _Variant(False, general_inputs, is_last)]

    def emit_scan(
        self,
        variants: list[_Variant],
        outputs: list[tuple[NumbaType, Value]],
        incoming: list[Lanes],
        columns: int,
    ) -> list[Value]:
        """Run the first variant that applies and store its outputs. Return the carries' vectors."""
        builder = self.builder
        distances = [columns << k for k in range(BLOCK) if columns << k < BLOCK]
        carry_slots = [cgutils.alloca_once(builder, _as_llvm(0).type) for _ in incoming]
        done = builder.append_basic_block("block.done")
        for variant in variants:
            bits = self._as_bits(variant.is_ruled_out)
            with builder.if_then(builder.icmp_unsigned("==", bits, bits.type(0))):
                results, carries = self.affine_scan(
                    self.row, variant.inputs, variant.is_last, distances, incoming
                )
                for (array_type, array), result in zip(outputs, results, strict=True):
                    self.store(array_type, array, result)
                for carry, slot in zip(carries, carry_slots, strict=True):
                    builder.store(_as_llvm(carry), slot)
                builder.branch(done)
        builder.unreachable()
        builder.position_at_end(done)
        return [builder.load(slot) for slot in carry_slots]


def block_scanner(row: RowFunction) -> Intrinsic:
    """Make `scan_block(inputs, outputs, start, last_bits, carries)`, for an affine row function.

    It computes the `BLOCK` entries from `start` on. Bit k of `last_bits` is set if the data stops
    at lane k. `carries` holds the carries of each column in turn, as the previous block left them,
    and the result holds the same for this block.
    """

    def emit(context: Context, builder: Builder, signature: Signature, given: Value) -> Value:
        input_tuple, output_tuple, start, last_bits, carry_tuple = given
        input_types, output_types = signature.args[:2]
        block = _BlockEmitter(context, builder, row, start)
        items = cgutils.unpack_tuple(builder, input_tuple)
        inputs: list[Vector] = list(map(block.load, input_types, items))
        outputs = list(zip(output_types, cgutils.unpack_tuple(builder, output_tuple), strict=True))

        carries = cgutils.unpack_tuple(builder, carry_tuple)
        columns = len(carries) // row.carries
        column_of_lane = [(lane - BLOCK) % columns for lane in range(BLOCK)]
        incoming = []
        for k in range(row.carries):
            by_lane = [carries[column * row.carries + k] for column in column_of_lane]
            incoming.append(Lanes(builder, llvm.vector_of(builder, by_lane)))

        variants = block.variants(inputs, block.flags_from_bits(last_bits))
        vectors = block.emit_scan(variants, outputs, incoming, columns)
        leaving = [
            builder.extract_element(vector, ir.IntType(32)(lane))
            for lane in range(columns)
            for vector in vectors
        ]
        return cgutils.pack_array(builder, leaving)

    @intrinsic
    def scan_block(
        typing: Context,
        inputs: NumbaType,
        outputs: NumbaType,
        start: NumbaType,
        last_bits: NumbaType,
        carries: NumbaType,
    ) -> tuple[Signature, Intrinsic]:
        return carries(inputs, outputs, types.intp, types.intp, carries), emit

    return scan_block
