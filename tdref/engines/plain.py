"""The plain engine: the simplest Python loops that run an estimator's formula over a rollout.

It is exact on fractions and symbols, and the tests compare the faster engines with it.

A row is one timestep of one sequence. `row.function(*inputs, *carries)` returns the row's outputs,
followed by the carries for the next row that is visited, such as the running return. All arrays are
flat, and the row one timestep later is `inner` entries further on.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tdref.engines.call import EXACT, Call, axes_of, extra_axes_of, flat_axis_as_rows
from tdref.engines.rows import RowFunction, Rule
from tdref.engines.traversals import GROUP_ROUNDS, LoopKind

RowValues = tuple[Any, ...]  # The inputs of one row, or its outputs and carries.

axis_as_rows = flat_axis_as_rows


class InvalidRowError(ValueError):
    """A row's table has no value, as when no action is legal in a state that is not terminal."""


def run_rows(kind: LoopKind, row: RowFunction, call: Call) -> list[NDArray]:
    """One flat array for each output of the row function."""
    loops = {
        LoopKind.EACH_ROW: _each_row,
        LoopKind.SCAN: _scan,
        LoopKind.WINDOWS: _windows,
        LoopKind.GROUPS: _groups,
    }
    results = loops[kind](row, call)
    return [np.array([result[k] for result in results], call.dtype) for k in range(row.outputs)]


def _each_row(row: RowFunction, call: Call) -> list[RowValues]:
    zeros = [0] * row.carries
    return [row.function(*inputs, *zeros) for inputs in _inputs_by_row(call, row.names, row.last)]


def _scan(row: RowFunction, call: Call) -> list[RowValues]:
    _, steps, inner = call.dims.around_time()
    inputs = _inputs_by_row(call, row.names)
    inputs_if_last = _inputs_by_row(call, row.names, row.last)
    if row.forward:
        order, starting_step, to_previous = range(call.dims.row_count), 0, -inner
    else:
        order, starting_step, to_previous = range(call.dims.row_count)[::-1], steps - 1, inner
    results: list[RowValues] = [()] * call.dims.row_count
    for i in order:
        if i // inner % steps == starting_step:
            results[i] = row.function(*inputs_if_last[i], *[0] * row.carries)
        else:
            results[i] = row.function(*inputs[i], *results[i + to_previous][row.outputs :])
    return results


def _windows(row: RowFunction, call: Call) -> list[RowValues]:
    """For each row, a backward scan from the far end of its n-step window."""
    _, steps, inner = call.dims.around_time()
    inputs = _inputs_by_row(call, row.names)
    inputs_if_last = _inputs_by_row(call, row.names, row.last)
    results = []
    for i in range(call.dims.row_count):
        n = call.dims.n or call.values["n"][i]
        steps_left = steps - i // inner % steps
        far_end = i + inner * (min(n, steps_left) - 1)
        result = row.function(*inputs_if_last[far_end], *[0] * row.carries)
        for j in range(far_end - inner, i - 1, -inner):
            result = row.function(*inputs[j], *result[row.outputs :])
        results.append(result)
    return results


def _groups(row: RowFunction, call: Call) -> list[RowValues]:
    """Each row receives its group's sums, and returns its outputs and what it adds to the sums."""
    inputs = _inputs_by_row(call, row.names)
    members_by_id = defaultdict(list)
    for i in range(call.dims.row_count):
        group_id = call.values[row.group_by][i] if row.group_by else None
        members_by_id[group_id].append(i)

    zeros = np.full(row.carries, Fraction(0) if call.dtype == EXACT else 0.0)
    results: list[RowValues] = [()] * call.dims.row_count
    for members in members_by_id.values():
        sums = zeros
        for _ in range(GROUP_ROUNDS):
            terms = [row.function(*inputs[i], *sums)[row.outputs :] for i in members]
            sums = sum(terms, zeros)
        for i in members:
            results[i] = row.function(*inputs[i], *sums)
    return results


def apply_rule(rule: Rule, call: Call, skip: NDArray | bool, first_row: int = 0) -> NDArray:
    """The rule's value at each row from `first_row` on, and 0 where `skip` is true."""
    row_count = call.dims.row_count
    shape = (row_count, call.dims.extra_axes[rule.keeps]) if rule.keeps else (row_count,)
    values = np.zeros(shape, EXACT if call.dtype == EXACT else float)
    inputs = _inputs_by_row(call, rule.names)
    is_skipped = np.broadcast_to(skip, row_count)
    for i in range(first_row, row_count):
        if is_skipped[i]:
            continue
        try:
            if rule.keeps:
                is_valid = rule.function(*inputs[i], values[i])
            else:
                values[i], is_valid = rule.function(*inputs[i])
        except TypeError as error:
            if "Relational" not in str(error):  # SymPy's word for a comparison of symbols.
                raise
            raise TypeError(
                f"{rule.names[0]} holds symbols, so the greatest cannot be found ({error}); "
                "pass numbers or fractions, or pass the greedy actions to sarsa_targets"
            ) from None
        if not is_valid:
            _raise_invalid_row(rule, call, i, inputs[i])
    return values.ravel().astype(call.dtype)


def _raise_invalid_row(rule: Rule, call: Call, i: int, inputs: RowValues) -> NoReturn:
    index = [int(position) for position in np.unravel_index(i, call.dims.shape)]
    entries = dict(zip(rule.names, inputs))
    raise InvalidRowError(rule.problem.format(at=index, **call.dims.extra_axes, **entries))


def _inputs_by_row(call: Call, names: Sequence[str], set_flag: str | None = None) -> list[Any]:
    """For each row, its entries of the arguments `names`. The flag `set_flag` is true in all."""
    row_count = call.dims.row_count
    columns: list[Any] = []
    for name in names:
        value = True if name == set_flag else call.values[name]
        if not isinstance(value, np.ndarray):
            columns.append([value] * row_count)
            continue
        if value.dtype.kind == "f":  # NumPy's float64 divides by 0 as compiled code does.
            value = value.astype(float)
        lengths = [call.dims.extra_axes[axis] for axis in _remaining_axes(name, call)]
        if lengths and "row" not in axes_of(name):  # All rows share it, as they share C51's atoms.
            columns.append([value] * row_count)
            continue
        value = value.reshape(row_count, *lengths)
        columns.append(value.tolist() if value.dtype == bool else value)
    return list(zip(*columns))


def _remaining_axes(name: str, call: Call) -> list[str]:
    """The argument's extra axes, without one that `axis_as_rows` has turned into rows."""
    return [axis for axis in extra_axes_of(name) if axis in call.dims.extra_axes]
