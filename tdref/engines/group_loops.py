"""The compiled loop for statistics within groups, such as GRPO's advantages.

It is built, in the form that `launch.py` describes, for one row function. That is the formula for
one sample: `function(*inputs, *sums)` takes the sums over the sample's group, and returns its
outputs followed by what it adds to each sum. The sums are computed `GROUP_ROUNDS` times, starting
from 0, so that a variance can use the mean. A last pass writes the outputs.
"""

from functools import cache

from tdref.engines.jit import compiled, step, unsigned
from tdref.engines.launch import ALL_VALID, Inputs, Loop, Outputs
from tdref.engines.row_access import add_tuples, load, row_reader, stack_allocator, store
from tdref.engines.rows import Formula, RowFunction
from tdref.engines.traversals import GROUP_ROUNDS

# A large group is summed in this many interleaved parts. That vectorises, and also rounds less.
PARTIAL_SUMS = 128


@cache
def in_groups(row: RowFunction) -> Loop:
    """The loop for groups whose ids, the last of the inputs, are sorted.

    A unit of work is one row, and a share of the rows computes the groups that begin in it. If the
    loop finds that the ids are not sorted, it stops and returns that row.
    """
    compute_group = _group_function(row)

    def in_groups(inputs: Inputs, outputs: Outputs, first: int, stop: int) -> int:
        ids, size = inputs[-1], outputs[0].size
        begin = first
        while 0 < begin < stop and ids[begin] == ids[first - 1]:
            begin += 1
        while begin < stop:
            group_id, end = ids[unsigned(begin)], begin + 1
            while end < size and ids[unsigned(end)] == group_id:
                end += 1
            if end < size and ids[unsigned(end)] < group_id:
                return end
            compute_group(inputs, outputs, begin, end)
            begin = end
        return ALL_VALID

    return compiled(in_groups, allocates=False)


@cache
def in_one_group(row: RowFunction) -> Loop:
    """The loop for a formula without ids, such as whitening. All rows are one unit of work."""
    compute_group = _group_function(row)

    def in_one_group(inputs: Inputs, outputs: Outputs, first: int, stop: int) -> int:
        compute_group(inputs, outputs, 0, outputs[0].size)
        return ALL_VALID

    return compiled(in_one_group, allocates=False)


def _group_function(row: RowFunction) -> Formula:
    """Make `compute_group(inputs, outputs, begin, end)`, for the group of those rows."""
    function, output_count, zeros = row.function, row.outputs, (0.0,) * row.carries
    read = row_reader(row.names, row.names)
    allocate_partial_sums = stack_allocator(row.carries, PARTIAL_SUMS)

    def compute_group(inputs: Inputs, outputs: Outputs, begin: int, end: int) -> None:
        partial_sums = allocate_partial_sums(PARTIAL_SUMS)
        end_of_parts = end - (end - begin) % PARTIAL_SUMS
        sums = zeros
        for _ in range(GROUP_ROUNDS):
            known, sums = sums, zeros
            if end_of_parts > begin:
                for k in range(PARTIAL_SUMS):
                    store(partial_sums, k, zeros)
                for start in range(begin, end_of_parts, PARTIAL_SUMS):
                    for k in range(PARTIAL_SUMS):
                        terms = function(*read(inputs, start + k, False, ()) + known)[output_count:]
                        store(partial_sums, k, add_tuples(load(partial_sums, k), terms))
                for k in range(PARTIAL_SUMS):
                    sums = add_tuples(sums, load(partial_sums, k))
            for i in range(end_of_parts, end):
                terms = function(*read(inputs, i, False, ()) + known)[output_count:]
                sums = add_tuples(sums, terms)
        for i in range(begin, end):
            store(outputs, i, function(*read(inputs, i, False, ()) + sums))

    return step(compute_group)
