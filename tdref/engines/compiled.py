"""The compiled engine: chooses the Numba loop that suits a call's shape, and runs it.

An estimator has up to three stages: a rule that reduces each row's table (such as max Q), the row
function (the formula for one timestep), and a last rule. `single_launch` finds one loop for all of
them where there is one. Otherwise `apply_rule` and `run_rows` run them one after the other.

The rows' shape is written (outer, steps, inner), where `steps` is the time axis.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from tdref.engines import group_loops, plain, rule_loops, scan_loops, window_loops
from tdref.engines.call import Call, Dimensions, flat_axis_as_rows
from tdref.engines.jit import SPARING, step
from tdref.engines.launch import Inputs, Launch, Loop
from tdref.engines.row_access import SHORT_AXIS
from tdref.engines.rows import RowFunction, Rule
from tdref.engines.simd_scan import BLOCK, HAS_AVX512
from tdref.engines.spec import EstimatorSpec
from tdref.engines.traversals import LoopKind

FEWEST_ROWS_FOR_SIMD = 512  # Below this, a SIMD scan gains too little to be worth compiling.
ROWS_BEYOND_CACHE = 2**18  # From this size on, the order in which memory is read matters.
LONGEST_UNROLLED_AXIS = 64  # Up to this many actions, each number of them gets its own loop.
FEWEST_COLUMNS_PER_THREAD = 256  # Threads with narrower strips compete for the same cache lines.
SCALAR_ROW_COST = 4  # A row without SIMD takes about as long as this many rows with it.
LAST_RULE_COST = 10  # Likewise for each atom of C51's projection, which has no SIMD.
MOST_SAVED_STAGES = 256  # A repeated call has the same `Dimensions` object, and reuses its stages.

axis_as_rows = flat_axis_as_rows
_COPY_NEXT_VALUES = RowFunction(step(lambda next_values: (next_values,)), 1, 0, None, False)


def single_launch(spec: EstimatorSpec, dims: Dimensions, dtype: np.dtype) -> Launch | None:
    """One loop from the estimator's arguments to its results, or None if it takes several."""
    kind, rule = spec.over.loop_kind(dims), spec.next_values
    if spec.per_sequence:
        return _per_sequence_launch(spec, dims, dtype)
    if rule is None:
        return None if spec.then else _rows_launch(kind, spec.row, dims, dtype)
    if kind is not LoopKind.EACH_ROW or "terminated" not in spec.names:
        return None
    if rule.keeps:
        return _distribution_launch(spec, rule, dims, dtype)
    return None if spec.then else _scalar_rule_launch(rule, spec.row, spec.names, dims, dtype)


def run_rows(kind: LoopKind, row: RowFunction, call: Call) -> Sequence[NDArray]:
    """One flat array for each output of the row function."""
    names = list(row.names)
    if row.group_by:
        names.append(row.group_by)
    if call.dims.n is None:
        names.append("n")
    launch = _rows_launch(kind, row, call.dims, call.dtype)
    return launch.run(tuple(call.values[name] for name in names))


def apply_rule(rule: Rule, call: Call, skip: NDArray | bool) -> NDArray:
    """The rule's value at each row. A row whose `skip` flag is true need not be valid."""
    dims, names = call.dims, (*rule.names, "terminated")
    inputs = (*(call.values[name] for name in rule.names), skip)
    if not rule.keeps:
        return _scalar_rule_launch(rule, _COPY_NEXT_VALUES, names, dims, call.dtype).run(inputs)[0]
    points = dims.extra_axes[rule.keeps]
    loop = rule_loops.distributions(rule, names, tuple(dims.extra_axes), points > SHORT_AXIS)
    # The rule may add to its value many times, so that is kept in float64 until it is finished.
    launch = _rule_launch(loop, rule, names, dims, np.dtype(float), 1)
    return launch.run(inputs)[0].astype(call.dtype, copy=False)


@lru_cache(MOST_SAVED_STAGES)
def _rows_launch(
    kind: LoopKind, row: RowFunction, dims: Dimensions, dtype: np.dtype | None
) -> Launch:
    rows = dims.row_count
    launch = partial(Launch, output_count=row.outputs, output_size=rows, dtype=dtype)
    if kind is LoopKind.EACH_ROW or rows == 0:
        return launch(window_loops.each_row(row), (), units=rows, cost=rows)
    if kind is LoopKind.GROUPS and not row.group_by:
        return launch(group_loops.in_one_group(row), (), units=1, cost=rows)
    if kind is LoopKind.GROUPS:
        loop = group_loops.in_groups(row)
        on_sorted_ids = launch(loop, (), units=rows, cost=SCALAR_ROW_COST * rows)
        sort_first = partial(_run_in_order_of_ids, on_sorted_ids)
        return launch(loop, (), units=rows, cost=SCALAR_ROW_COST * rows, on_invalid=sort_first)

    outer, steps, inner = dims.around_time()
    if kind is LoopKind.WINDOWS and dims.n is None:
        loop = window_loops.windows_of_own_length(row)
        return launch(loop, (steps, inner), units=rows, cost=SCALAR_ROW_COST * rows)
    if kind is LoopKind.WINDOWS and dims.n is not None:
        loop = window_loops.windows(row)
        return launch(loop, (steps, inner, dims.n), units=rows, cost=rows * dims.n)

    if _is_worth_simd(dims) and inner >= BLOCK:
        loop = scan_loops.across_batch(row, rows >= ROWS_BEYOND_CACHE and not row.forward)
        strips = outer * max(inner // FEWEST_COLUMNS_PER_THREAD, 1)
        return launch(loop, (steps, inner), units=outer * inner, cost=rows, most_shares=strips)
    if _is_worth_simd(dims) and row.is_affine:
        unit_size = math.lcm(steps * inner, BLOCK)
        loop = scan_loops.along_time(row, inner)
        return launch(loop, (steps, unit_size), units=math.ceil(rows / unit_size), cost=rows)
    loop = scan_loops.one_by_one(row)
    return launch(loop, (steps, inner), units=outer, cost=SCALAR_ROW_COST * rows)


def _is_worth_simd(dims: Dimensions) -> bool:
    return dims.row_count >= FEWEST_ROWS_FOR_SIMD and not SPARING.get()


def _run_in_order_of_ids(launch: Launch, inputs: Inputs, unsorted_row: int) -> list[NDArray]:
    """Sort the rows by their group ids, the last of the inputs. Compute, and undo the sorting."""
    order = inputs[-1].argsort(kind="stable")
    sorted_inputs = tuple(value[order] if np.ndim(value) else value for value in inputs)
    outputs = []
    for sorted_output in launch.run(sorted_inputs):
        output = np.empty_like(sorted_output)
        output[order] = sorted_output
        outputs.append(output)
    return outputs


def _per_sequence_launch(spec: EstimatorSpec, dims: Dimensions, dtype: np.dtype) -> Launch | None:
    row, rows = spec.row, dims.row_count
    outer, steps, inner = dims.around_time()
    is_backward_scan = spec.over.loop_kind(dims) is LoopKind.SCAN and not row.forward
    has_one_stage = spec.next_values is None and spec.then is None
    if is_backward_scan and has_one_stage and row.is_affine and inner == 1 and _is_worth_simd(dims):
        loop = scan_loops.by_sequence(row, spec.per_sequence)
        return Launch(loop, (steps,), row.outputs, rows, dtype, units=outer, cost=rows)
    return None


@lru_cache(MOST_SAVED_STAGES)
def _scalar_rule_launch(
    rule: Rule, row: RowFunction, names: tuple[str, ...], dims: Dimensions, dtype: np.dtype | None
) -> Launch:
    """A short axis is vectorised across the rows, and a long one within each row."""
    axes, length = tuple(dims.extra_axes), list(dims.extra_axes.values())[-1]
    if SPARING.get():  # One general loop serves every length.
        is_long, known_length = False, 0
    elif rule.reads_one_entry and not HAS_AVX512:  # Only wide vectors beat indexing each row.
        is_long, known_length = True, 0
    else:
        is_long = length > SHORT_AXIS
        known_length = length if length <= LONGEST_UNROLLED_AXIS and len(axes) == 1 else 0
    loop = rule_loops.scalar_targets(rule, row, names, axes, is_long, known_length)
    return _rule_launch(loop, rule, names, dims, dtype, row.outputs)


def _distribution_launch(
    spec: EstimatorSpec, rule: Rule, dims: Dimensions, dtype: np.dtype
) -> Launch | None:
    points, then = dims.extra_axes[rule.keeps], spec.then
    # A last rule that can find a row invalid needs its own stage, to say what is wrong.
    if points > rule_loops.MOST_POINTS or (then and (then.keeps != rule.keeps or then.problem)):
        return None
    axes, is_long = tuple(dims.extra_axes), points > SHORT_AXIS
    known_lengths = tuple(dims.extra_axes.values()) if is_long and not SPARING.get() else None
    loop = rule_loops.distribution_targets(
        rule, spec.row, spec.outputs, then, spec.names, axes, is_long, known_lengths
    )
    launch = _rule_launch(loop, rule, spec.names, dims, dtype, 1 if then else spec.row.outputs)
    if then:
        launch.cost += LAST_RULE_COST * launch.output_size
    return launch


def _rule_launch(
    loop: Loop,
    rule: Rule,
    names: tuple[str, ...],
    dims: Dimensions,
    dtype: np.dtype | None,
    output_count: int,
) -> Launch:
    def raise_error(inputs: Inputs, first_row: int) -> None:
        """The plain engine finds the invalid row, and says what is wrong with it."""
        call = Call(dict(zip(names, inputs)), dims, dtype)
        with np.errstate(all="ignore"):
            plain.apply_rule(rule, call, call.values["terminated"], first_row)

    lengths = tuple(dims.extra_axes.values())
    size = math.prod(dims.shape_with(rule.keeps))
    cost = dims.row_count * math.prod(lengths) // 2  # A table's entry is only read, not written.
    return Launch(
        loop, (lengths,), output_count, size, dtype, dims.row_count, cost, on_invalid=raise_error
    )
