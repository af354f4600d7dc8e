"""Compiled loops for scans along time, such as GAE. `compiled.py` picks one by the arrays' shape.

Each function here builds a Numba loop, in the form that `launch.py` describes, for one row
function. That is the formula for one timestep: `function(*inputs, *carries)` returns its outputs,
and then the carries for the next timestep visited, such as the running advantage.

The arrays are flat, with the shape (outer, steps, inner), where `steps` is the time axis. So a
[T, B] rollout has inner = B, and a [B, T] rollout has outer = B.

`read(inputs, i, is_last, ())` returns row i of every input. If `is_last` is true, it also sets the
flag that `row.last` names, usually `truncated`. The empty tuple says that the inputs have no extra
axis, such as one of actions. `store(outputs, i, results)` writes a row's outputs and returns its
carries. No row can be invalid here, so each loop returns `ALL_VALID`. None creates an array, so
`allocates=False` lets Numba leave out its reference counting.
"""

from functools import cache

from tdref.engines.jit import compiled
from tdref.engines.launch import ALL_VALID, Inputs, Loop, Outputs
from tdref.engines.row_access import load, row_reader, stack_allocator, store
from tdref.engines.rows import RowFunction
from tdref.engines.simd_scan import BLOCK, block_scanner

MOST_CARRIES_ON_STACK = 4096  # 32 KB of float64, which fits in the processor's first cache.


@cache
def one_by_one(row: RowFunction) -> Loop:
    """The simplest scan, and the quickest to compile. A unit of work is one index of `outer`."""
    function, forward, zeros = row.function, row.forward, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)

    def one_by_one(
        inputs: Inputs, outputs: Outputs, steps: int, inner: int, first: int, stop: int
    ) -> int:
        for outer in range(first, stop):
            for column in range(inner):
                start = outer * steps * inner + column
                carries = zeros
                for visited in range(steps):
                    i = start + inner * (visited if forward else steps - 1 - visited)
                    results = function(*read(inputs, i, visited == 0, ()) + carries)
                    carries = store(outputs, i, results)
        return ALL_VALID

    return compiled(one_by_one, allocates=False)


@cache
def across_batch(row: RowFunction, descending: bool) -> Loop:
    """For a wide [T, B] batch: one timestep of many columns at a time, which LLVM vectorises.

    A unit of work is one column. With `descending`, each timestep's columns are visited from the
    last to the first. A backward scan then reads memory in one direction, which prefetches better.
    """
    function, forward, zeros = row.function, row.forward, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)
    most_columns = MOST_CARRIES_ON_STACK // row.carries
    allocate_carries = stack_allocator(row.carries, most_columns)

    def across_batch(
        inputs: Inputs, outputs: Outputs, steps: int, inner: int, first: int, stop: int
    ) -> int:
        carries = allocate_carries(most_columns)
        while first < stop:
            outer, first_column = divmod(first, inner)
            width = min(most_columns, stop - first, inner - first_column)
            for column in range(width):
                store(carries, column, zeros)
            for visited in range(steps):
                t = visited if forward else steps - 1 - visited
                # `abs` changes nothing, but without it LLVM discards its vectorised loop.
                start = abs((outer * steps + t) * inner + first_column)
                for k in range(width):
                    column = width - 1 - k if descending else k
                    row_inputs = read(inputs, start + column, visited == 0, ())
                    results = function(*row_inputs + load(carries, column))
                    store(carries, column, store(outputs, start + column, results))
            first += width
        return ALL_VALID

    return compiled(across_batch, allocates=False)


@cache
def along_time(row: RowFunction, columns: int) -> Loop:
    """For fewer than `BLOCK` columns: SIMD blocks of consecutive timesteps. `row` must be affine.

    The whole array is scanned as one sequence, and the carries restart at each sequence's last
    timestep. A unit of work is `unit_size` entries, a whole number of both sequences and blocks.
    Positions below are those of a backward scan. A forward scan mirrors them to get its indices.
    """
    function, forward, zeros = row.function, row.forward, (0.0,) * row.carries
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)
    scan_block = block_scanner(row)
    zeros_of_all_columns = zeros * columns
    last_column = (columns - 1) * row.carries  # Where its carries begin, among those of all.

    def along_time(
        inputs: Inputs, outputs: Outputs, steps: int, unit_size: int, first: int, stop: int
    ) -> int:
        size, sequence_size = outputs[0].size, steps * columns
        end = min(stop * unit_size, size)
        end_of_blocks = end - end % BLOCK

        # The entries that fill no block. The columns take turns, so their carries rotate.
        carries = zeros_of_all_columns
        for position in range(end - 1, end_of_blocks - 1, -1):
            i = size - 1 - position if forward else position
            is_last = position % sequence_size >= sequence_size - columns
            received = zeros if is_last else carries[last_column:]
            results = function(*read(inputs, i, is_last, ()) + received)
            carries = store(outputs, i, results) + carries[:last_column]

        # Each block needs a bit for each of its entries that is in a last timestep. This pattern
        # has them for a last timestep at bit 2·BLOCK and all earlier ones. Each block shifts it.
        pattern = 0
        for bit in range(2 * BLOCK, -1, -sequence_size):
            pattern |= (2**columns - 1) << bit
        last_timestep = end - columns  # The nearest one that begins before the block's end.
        for position in range(end_of_blocks - BLOCK, first * unit_size - 1, -BLOCK):
            while last_timestep >= position + BLOCK:
                last_timestep -= sequence_size
            last_bits = pattern >> (2 * BLOCK - max(last_timestep - position, -BLOCK))
            start = size - BLOCK - position if forward else position
            carries = scan_block(inputs, outputs, start, last_bits, carries)
        return ALL_VALID

    return compiled(along_time, allocates=False)


@cache
def by_sequence(row: RowFunction, per_sequence: tuple[str, ...]) -> Loop:
    """A backward scan of a [B, T] batch in SIMD blocks, one sequence at a time. `row` is affine.

    The inputs named in `per_sequence`, such as a response's score, have only one entry for each
    sequence. A unit of work is one sequence.
    """
    function, zeros = row.function, (0.0,) * row.carries
    read_per_sequence = row_reader(per_sequence, row.names)
    # With every name marked as supplied, a reader only picks items from the tuple.
    substitute = row_reader(row.names, (), supplied=(*row.names, *per_sequence))
    read = row_reader(wanted=row.names, stored=row.names, last=row.last)
    scan_block = block_scanner(row)

    def by_sequence(inputs: Inputs, outputs: Outputs, steps: int, first: int, stop: int) -> int:
        for sequence in range(stop - 1, first - 1, -1):
            numbers = read_per_sequence(inputs, sequence, False, ())
            own_inputs = substitute(inputs + numbers, 0, False, ())
            begin, end = sequence * steps, (sequence + 1) * steps
            end_of_blocks = end - steps % BLOCK
            carries = zeros
            for i in range(end - 1, end_of_blocks - 1, -1):
                results = function(*read(own_inputs, i, i == end - 1, ()) + carries)
                carries = store(outputs, i, results)
            for start in range(end_of_blocks - BLOCK, begin - 1, -BLOCK):
                last_bits = 1 << (BLOCK - 1) if start + BLOCK == end else 0
                carries = scan_block(own_inputs, outputs, start, last_bits, carries)
        return ALL_VALID

    return compiled(by_sequence, allocates=False)
