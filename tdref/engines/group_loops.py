"""The compiled loop for statistics within groups, such as GRPO's advantages.

It is built, in the form that `launch.py` describes, for one row function. That is the formula for
one sample: `function(*inputs, *sums)` takes the sums over the sample's group, and returns its
outputs followed by what it adds to each sum. The sums are computed twice. The first round gives
the function sums of 0, and the second gives it the first round's, so that a variance can use the
mean. A last pass writes the outputs.

`read(inputs, i, False, ())` returns sample i of every input. Its last two arguments are for time
and for extra axes, which groups do not have. No sample can be invalid here, so each loop returns
`ALL_VALID`. None creates an array, so `allocates=False` lets Numba leave out reference counting.
"""

from functools import cache

from tdref.engines.jit import compiled, step, unsigned
from tdref.engines.launch import ALL_VALID, Inputs, Loop, Outputs
from tdref.engines.row_access import row_reader, store, tuple_adder
from tdref.engines.rows import Formula, RowFunction

Sums = tuple[float, ...]

LARGE_GROUP = 128  # From this many rows on, a group is summed with SIMD. Fewer are added in order.
ROWS_PER_SUBTOTAL = 4096  # Adding up subtotals rounds less than one long sum does.

add_in_order = tuple_adder(in_any_order=False)
add_with_simd = tuple_adder(in_any_order=True)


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
    read = row_reader(wanted=row.names, stored=row.names)

    @step
    def group_sums(inputs: Inputs, begin: int, end: int, known: Sums) -> Sums:
        sums = zeros
        if end - begin < LARGE_GROUP:
            for i in range(begin, end):
                terms = function(*read(inputs, i, False, ()) + known)[output_count:]
                sums = add_in_order(sums, terms)
            return sums
        for start in range(begin, end, ROWS_PER_SUBTOTAL):
            subtotals = zeros
            for i in range(start, min(start + ROWS_PER_SUBTOTAL, end)):
                terms = function(*read(inputs, i, False, ()) + known)[output_count:]
                subtotals = add_with_simd(subtotals, terms)
            sums = add_in_order(sums, subtotals)
        return sums

    @step
    def compute_group(inputs: Inputs, outputs: Outputs, begin: int, end: int) -> None:
        # With the rounds written out, the compiler drops the sums that a round computes in vain.
        first_round = group_sums(inputs, begin, end, zeros)
        sums = group_sums(inputs, begin, end, first_round)
        for i in range(begin, end):
            store(outputs, i, function(*read(inputs, i, False, ()) + sums))

    return compute_group
