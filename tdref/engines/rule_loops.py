"""Compiled loops for targets that first reduce a table, such as max Q(s′, ·) in Q-learning.

A rule is that reduction for one row (one transition). It returns the next state's value and whether
the row is valid: one with no legal action is not, unless it is terminated. The row function then
turns the value into a target. The loops here do both in one pass over memory.

Each function builds a Numba loop in the form that `launch.py` describes. `names` are the names of
its inputs, `axes` those of the tables' extra axes (such as "action"), and the loop's setting
`lengths` holds the lengths of those axes. A unit of work is one row.

`row_reader(wanted, stored)` makes a function `read(inputs, i, is_last, lengths)`, which returns row
i of the wanted inputs. If `is_last` is true, it also sets the flag that `last` names, usually
`truncated`. A loop returns `ALL_VALID`, or else a row at or before the first invalid one. None
creates an array, so `allocates=False` lets Numba leave out its reference counting.
"""

from functools import cache

from tdref.engines.call import extra_axes_of
from tdref.engines.jit import compiled, unsigned
from tdref.engines.launch import ALL_VALID, Inputs, Loop, Outputs
from tdref.engines.row_access import load, row_reader, stack_allocator, store
from tdref.engines.rows import RowFunction, Rule
from tdref.engines.window_loops import TILE

Names = tuple[str, ...]
Lengths = tuple[int, ...]

MOST_POINTS = 1000  # The most quantiles or atoms for which `distribution_targets` has room.


@cache
def scalar_targets(
    rule: Rule, row: RowFunction, names: Names, axes: Names, is_long: bool, known_length: int
) -> Loop:
    """One-step targets from a rule whose value is one number. Each stage vectorises over a tile.

    `is_long` chooses the rule's version for a long axis. If `known_length` is not 0, the loop is
    compiled for that length of the axis, and unrolled.
    """
    function, zeros = row.function, (0.0,) * row.carries
    reduce = rule.for_many if is_long else rule.function
    look_up = rule.look_up if is_long else None
    read_tables = row_reader(rule.names, names, axes=axes, known_length=known_length)
    read_terminated = row_reader(["terminated"], names)
    read = row_reader(row.names, names, supplied=["next_values"], last=row.last)
    allocate_values = stack_allocator(1, TILE)

    def scalar_targets(
        inputs: Inputs, outputs: Outputs, lengths: Lengths, first: int, stop: int
    ) -> int:
        (next_values,) = allocate_values(TILE)
        first_invalid = ALL_VALID
        for tile in range(first, stop, TILE):
            count, all_valid = min(TILE, stop - tile), True
            for k in range(count):
                value, is_valid = reduce(*read_tables(inputs, tile + k, False, lengths))
                next_values[unsigned(k)] = value
                all_valid &= is_valid | read_terminated(inputs, tile + k, False, ())[0]
            if look_up is not None:
                for k in range(count):
                    tables = read_tables(inputs, tile + k, False, lengths)
                    next_values[unsigned(k)] = look_up(*tables, next_values[unsigned(k)])
            for k in range(count):
                row_inputs = read(inputs + load((next_values,), k), tile + k, True, ())
                store(outputs, tile + k, function(*row_inputs + zeros))
            if not all_valid:
                first_invalid = min(first_invalid, tile)
        return first_invalid

    return compiled(scalar_targets, allocates=False)


@cache
def distribution_targets(
    rule: Rule,
    row: RowFunction,
    output_names: Names,
    then: Rule | None,
    names: Names,
    axes: Names,
    is_long: bool,
    known_lengths: Lengths | None,
) -> Loop:
    """One-step targets from a rule whose value is a distribution, as in QR-DQN and C51.

    The row function moves each point (quantile or atom) of the distribution. If there is a last
    rule, `then`, it turns the moved points into the result, as C51's projection does. With
    `known_lengths`, the loop is compiled for those lengths of the axes, and unrolled.
    """
    function, zeros, point_axis = row.function, (0.0,) * row.carries, axes.index(rule.keeps)
    choose = rule.for_many if is_long else rule.function
    combine = then.function if then else None
    by_point = [name for name in row.names if extra_axes_of(name)]  # Such as C51's atoms.
    read_tables = row_reader(rule.names, names, axes=axes)
    read_terminated = row_reader(["terminated"], names)
    read_by_point = row_reader(by_point, names, axes=axes)
    read = row_reader(row.names, names, supplied=[*by_point, "next_values"], last=row.last)
    read_moved = row_reader(then.names if then else (), names, supplied=output_names, axes=axes)
    allocate_moved = stack_allocator(row.outputs, MOST_POINTS)
    allocate_pair = stack_allocator(2, MOST_POINTS)

    def distribution_targets(
        inputs: Inputs, outputs: Outputs, given_lengths: Lengths, first: int, stop: int
    ) -> int:
        lengths = given_lengths if known_lengths is None else known_lengths
        points, first_invalid = lengths[point_axis], ALL_VALID
        moved, pair = allocate_moved(points), allocate_pair(points)
        chosen, result = pair
        for i in range(first, stop):
            is_valid = True
            for k in range(points):
                store(pair, k, (0.0, 0.0))
            if not read_terminated(inputs, i, False, ())[0]:
                is_valid = choose(*read_tables(inputs, i, False, lengths), chosen)
            vectors = read_by_point(inputs, i, False, lengths) + (chosen,)  # noqa: RUF005
            for k in range(points):
                results = function(*read(inputs + load(vectors, k), i, True, ()) + zeros)
                if combine is None:
                    store(outputs, i * points + k, results)
                else:
                    store(moved, k, results)
            if combine is not None:
                is_valid &= combine(*read_moved(inputs + moved, i, False, lengths), result)
                for k in range(points):
                    store(outputs, i * points + k, load((result,), k))
            if not is_valid:
                first_invalid = min(first_invalid, i)
        return first_invalid

    return compiled(distribution_targets, allocates=False)


@cache
def distributions(rule: Rule, names: Names, axes: Names, is_long: bool) -> Loop:
    """A rule whose value is a distribution, by itself. A terminated row gets zeros."""
    fill, point_axis = rule.for_many if is_long else rule.function, axes.index(rule.keeps)
    read_tables = row_reader(rule.names, names, axes=axes)
    read_terminated = row_reader(["terminated"], names)

    def distributions(
        inputs: Inputs, outputs: Outputs, lengths: Lengths, first: int, stop: int
    ) -> int:
        points, first_invalid = lengths[point_axis], ALL_VALID
        for i in range(first, stop):
            for k in range(points):
                store(outputs, i * points + k, (0.0,))
            if not read_terminated(inputs, i, False, ())[0]:
                value = outputs[0][i * points : (i + 1) * points]
                if not fill(*read_tables(inputs, i, False, lengths), value):
                    first_invalid = min(first_invalid, i)
        return first_invalid

    return compiled(distributions, allocates=False)
