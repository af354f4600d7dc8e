"""The array engine: runs an estimator with torch or JAX operations on whole arrays.

It serves calls that need gradients, are traced (as under `jit`), or are on another device. An
estimator's formula is written for one row, which is one timestep of one sequence. `RowVectors`
runs such a formula on all rows at once, and this module builds scans, n-step windows and group
statistics from that.

Traced code cannot raise an error about a value. So an invalid row, such as one with γ = 2, gets NaN
as its result, and is also returned as a flag for the caller to report if it can.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tdref.arguments import ARGUMENTS, FLAG, GRID, INDEX, ROWS, TERM
from tdref.arrays import Array, dtype_name
from tdref.engines import validation
from tdref.engines.affine import NonAffine
from tdref.engines.backends import Backend
from tdref.engines.call import (
    Call,
    Dimensions,
    Everywhere,
    Shape,
    axes_of,
    default_flag,
    extra_axes_of,
)
from tdref.engines.rows import RowFunction, Rule
from tdref.engines.spec import EstimatorSpec
from tdref.engines.traversals import GROUP_ROUNDS, LoopKind
from tdref.engines.vectorized import RowVectors, Vector


class _StaticSettings(NamedTuple):
    """All about a call except its arrays, in the hashable form that `jax.jit` needs."""

    shape: Shape
    extra_axes: tuple[tuple[str, int], ...]
    time_axis: int
    n: int | None
    differentiable: bool
    result_dtype: str


def run(
    spec: EstimatorSpec,
    backend: Backend,
    arguments: dict[str, Any],
    n: int | None,
    time_axis: int | None,
    differentiable: bool,
) -> tuple[list[Array], Vector]:
    """The results, and flags for the rows whose input is invalid."""
    inputs = validation.read_arguments(arguments, backend.read_array, backend.read_number)
    names = [name for name, value in arguments.items() if validation.is_array_argument(name, value)]
    shapes = {name: tuple(inputs[name].shape) for name in names}
    dims = validation.check_dimensions(spec, shapes, n, time_axis)
    if n is None and dims.row_count:
        validation.check_integer_dtype("n", dtype_name(inputs["n"]))
    real = [dtype_name(inputs[name]) for name in names if validation.holds_real_numbers(name)]
    result_dtype = validation.widest_float(real) or backend.widest_float
    extra_axes = tuple(dims.extra_axes.items())
    settings = _StaticSettings(
        dims.shape, extra_axes, dims.time_axis, n, differentiable, result_dtype
    )
    return backend.call(_compute, (spec, backend, settings), inputs)


def _compute(
    spec: EstimatorSpec, backend: Backend, settings: _StaticSettings, inputs: dict[str, Any]
) -> tuple[list[Array], Vector]:
    dims = Dimensions(settings.shape, dict(settings.extra_axes), settings.time_axis, settings.n)
    engine = ArrayEngine(backend, settings.differentiable)
    values = {name: engine.prepare(name, inputs[name]) for name in spec.names_for(dims.n)}
    for name in spec.per_sequence:
        found = tuple(values[name].shape)
        with_time_axis = validation.check_per_sequence(name, found, dims.shape, dims.time_axis)
        values[name] = engine.broadcast(values[name].reshape(with_time_axis), dims.shape)
    for name in values:
        if ARGUMENTS[name].kind is TERM and axes_of(name) == ROWS:  # Rewards, values and the like.
            values[name] = engine.where(engine.invalid_rows, math.nan, values[name])
    results = spec.run(engine, Call(values, dims))
    return [backend.cast(result, settings.result_dtype) for result in results], engine.invalid_rows


class ArrayEngine(RowVectors):
    """The state of one call. `invalid_rows` collects flags for the rows with invalid input."""

    def __init__(self, backend: Backend, differentiable: bool) -> None:
        self.backend = backend
        self.xp = backend.xp
        self.protects_gradients = differentiable
        self.invalid_rows: Vector = False

    # Inputs

    def prepare(self, name: str, value: Any) -> Vector:
        """A flag as booleans, or a real number in the widest floats. Invalid entries are noted."""
        backend, kind = self.backend, ARGUMENTS[name].kind
        if value is None:
            return default_flag(name)
        if isinstance(value, Everywhere):
            value = value.number
        if isinstance(value, (int, float)):
            return backend.scalar(value, backend.widest_float)
        if kind is FLAG:
            if dtype_name(value) == "bool":
                return value
            self._mark_invalid(name, (value != 0) & (value != 1))
            return value != 0
        if kind is INDEX and dtype_name(value).endswith(("int32", "int64")):
            return value

        if not self.protects_gradients:
            value = backend.detach(value)
        value = backend.cast(value, backend.widest_float)
        if kind is GRID:
            self._mark_invalid(name, ~(value[1:] > value[:-1]))
        elif kind is not INDEX and validation.has_entries_to_check(name):
            is_outside = (value < kind.low) | (value > kind.high)
            if not ARGUMENTS[name].axes:  # NaN is allowed in data, but not in a setting such as γ.
                is_outside = is_outside | (value != value)
            self._mark_invalid(name, is_outside)
        return value

    def _mark_invalid(self, name: str, is_invalid: Array) -> None:
        for _ in extra_axes_of(name):
            is_invalid = is_invalid.any(-1)
        self.invalid_rows = self.where(self.invalid_rows, True, is_invalid)

    def broadcast(self, value: Vector, shape: Shape) -> Array:
        if isinstance(value, (int, float)):
            dtype = "bool" if isinstance(value, bool) else self.backend.widest_float
            value = self.backend.scalar(value, dtype)
        return self.xp.broadcast_to(value, shape)

    # What `RowVectors` needs

    def select(self, flag: Vector, if_true: Vector, if_false: Vector) -> Vector:
        if isinstance(if_true, (int, float)) and isinstance(if_false, (int, float)):
            if_true = self.broadcast(if_true, ())  # Otherwise the library would choose the dtype.
        return self.xp.where(flag, if_true, if_false)

    def shifted(self, vector: Vector, distance: int, fill: Vector) -> Vector:
        shape, axis = self._dims.shape, self._dims.time_axis
        steps_ahead = -distance if self._is_forward else distance
        kept_steps = slice(steps_ahead, None) if steps_ahead > 0 else slice(None, steps_ahead)
        earlier_axes = [slice(None)] * axis
        kept = self.broadcast(vector, shape)[(*earlier_axes, kept_steps)]
        padding_shape = (*shape[:axis], shape[axis] - kept.shape[axis], *shape[axis + 1 :])
        padding = self.broadcast(fill, padding_shape)
        parts = [kept, padding] if steps_ahead > 0 else [padding, kept]
        return self.backend.concatenate(parts, axis)

    # Row functions

    def run_rows(self, kind: LoopKind, row: RowFunction, call: Call) -> list[Array]:
        """One array for each output of the row function."""
        self._dims, self._is_forward = call.dims, row.forward
        if kind is LoopKind.GROUPS:
            results = self._groups(row, call)
        elif kind is LoopKind.EACH_ROW or call.dims.row_count == 0:
            results = self._evaluate(row, self._inputs(row, call, True), [0] * row.carries)
        elif kind is LoopKind.SCAN:
            results = self._scan(row, call)
        elif call.dims.n is None:
            results = self._windows_of_own_length(row, call)
        else:
            results = self._windows(row, call, call.dims.n)
        return [self.broadcast(result, call.dims.shape) for result in results[: row.outputs]]

    def _inputs(self, row: RowFunction, call: Call, is_last: Vector) -> list[Vector]:
        """The row function's inputs. Its `last` flag is also set where `is_last` is true."""
        return [
            self.where(is_last, True, call.values[name]) if name == row.last else call.values[name]
            for name in row.names
        ]

    def _evaluate(
        self, row: RowFunction, inputs: Sequence[Vector], carries: Sequence[Vector]
    ) -> Sequence[Vector]:
        return self.branch_on_flags(row, row.function, [*inputs, *carries])

    def _where_data_stops(self) -> Array:
        """True at the timestep where a scan starts. It broadcasts against the rows."""
        steps = self._dims.shape[self._dims.time_axis]
        return self._timesteps() == (0 if self._is_forward else steps - 1)

    def _timesteps(self) -> Array:
        """0, 1, 2 and so on along the time axis, shaped to broadcast against the rows."""
        shape, axis = self._dims.shape, self._dims.time_axis
        lengths = [length if k == axis else 1 for k, length in enumerate(shape)]
        return self.backend.arange(shape[axis]).reshape(lengths)

    def _scan(self, row: RowFunction, call: Call) -> Sequence[Vector]:
        is_last = self._where_data_stops()
        inputs = self._inputs(row, call, is_last)
        if row.is_affine and (self.protects_gradients or not self.backend.has_fast_scan):
            distances = _powers_of_two_below(call.dims.shape[call.dims.time_axis])
            return self.affine_scan(row, inputs, is_last, distances)[0]
        return self._scan_step_by_step(
            partial(self._evaluate, row), inputs, row.outputs, row.carries
        )

    def solve_recursion(
        self,
        offset: Vector,
        slope: Vector,
        is_cut: Vector,
        distances: Sequence[int],
        entering: Vector | None,
    ) -> Vector:
        """JAX runs the bare recursion in a scan. Its gradient then stores little for each step."""
        if not self.backend.has_fast_scan:
            return super().solve_recursion(offset, slope, is_cut, distances, entering)

        def one_step(entries: Sequence[Vector], carries: Sequence[Array]) -> list[Array]:
            offset, slope, is_cut = entries
            result = offset + slope * self.where(is_cut, 0, carries[0])
            return [result, result]

        if getattr(slope, "ndim", 0) > 0:
            slope = self.where(is_cut, 0, slope)  # It may be NaN there.
        offset = self.broadcast(offset, self._dims.shape)
        return self._scan_step_by_step(one_step, [offset, slope, is_cut], outputs=1, carries=1)[0]

    def _scan_step_by_step(
        self,
        function: Callable[..., Sequence[Vector]],
        inputs: list[Vector],
        outputs: int,
        carries: int,
    ) -> list[Array]:
        """Scan along time with `function(inputs, carries)`, which returns outputs and carries."""
        shape, axis = self._dims.shape, self._dims.time_axis
        varying = [k for k, value in enumerate(inputs) if getattr(value, "ndim", 0) > 0]
        time_major = [self.broadcast(inputs[k], shape).swapaxes(0, axis) for k in varying]
        batch_shape = time_major[0].shape[1:]

        def one_step(
            received: Sequence[Array], entries: Sequence[Array]
        ) -> tuple[list[Array], list[Array]]:
            step_inputs = list(inputs)
            for position, entry in zip(varying, entries):
                step_inputs[position] = entry
            results = function(step_inputs, received)
            results = [self.broadcast(result, batch_shape) for result in results]
            return results[outputs:], results[:outputs]

        zeros = [self.xp.zeros_like(time_major[0][0])] * carries  # Sharded as the rows are.
        stacked = self.backend.scan(one_step, zeros, time_major, reverse=not self._is_forward)
        return [output.swapaxes(0, axis) for output in stacked]

    def _windows(self, row: RowFunction, call: Call, n: int) -> Sequence[Vector]:
        """All windows of length 1, from those all windows of length 2, and so on up to `n`."""
        inputs = self._inputs(row, call, self._where_data_stops())
        # is_used[k] is true where the window of length k + 1 is part of some row's result.
        is_used: list[Vector] = [True] * n
        if self.protects_gradients:
            is_cut = self._ignores_carries(row, inputs)
            for k in range(n - 1, 0, -1):
                is_used[k - 1] = self.shifted(self.where(is_cut, False, is_used[k]), -1, False)

        arguments = [*self._inputs(row, call, True), *[0] * row.carries]
        for k in range(n):
            arguments = self.ones_where_unused(is_used[k], row, arguments)
            results = self.branch_on_flags(row, row.function, arguments)
            carries = [self.shifted(carry, 1, 0) for carry in results[row.outputs :]]
            arguments = [*inputs, *carries]
        return results

    def _windows_of_own_length(self, row: RowFunction, call: Call) -> Sequence[Vector]:
        """Windows with an n for each row. All rows scan their windows backwards together.

        In the round for the offset k, each row reads the row k steps later. A row whose window is
        too short for that waits with carries of 0.
        """
        xp, shape, axis = self.xp, call.dims.shape, call.dims.time_axis
        steps = shape[axis]
        steps_left = steps - self._timesteps()
        n = self.broadcast(call.values["n"], shape)
        length = xp.where(n < steps_left, n, steps_left)
        used_length = xp.where(length < 1, 1, length)  # An invalid n must still give its row NaN.
        if self.protects_gradients:  # Rows after an episode's end must stay out of the gradient.
            to_cut = self._steps_to_cut(row, call)
            used_length = xp.where(to_cut < used_length, to_cut, used_length)

        def visit(offset: Array, results: list[Array]) -> list[Array]:
            later_rows = {
                name: xp.roll(self.broadcast(value, shape), -offset, axis)
                for name, value in call.values.items()
                if name in row.names and getattr(value, "ndim", 0) > 0
            }
            inputs = self._inputs(row, call.with_values(later_rows), offset == length - 1)
            arguments = [*inputs, *results[row.outputs :]]
            is_used = offset < used_length
            if self.protects_gradients:
                arguments = self.ones_where_unused(is_used, row, arguments)
            new_results = self.branch_on_flags(row, row.function, arguments)
            return [self.where(is_used, new, old) for new, old in zip(new_results, results)]

        zeros = [xp.zeros_like(self.broadcast(call.values[row.names[0]], shape))]
        state = zeros * (row.outputs + row.carries)
        return self.backend.count_down(visit, state, used_length.max(), limit=steps)

    def _ignores_carries(self, row: RowFunction, inputs: Sequence[Vector]) -> Vector:
        """True for the rows whose results do not use their carries, as at an episode's end."""
        if not row.is_affine:
            return False

        def ignores(*inputs: Vector) -> list[bool]:
            results = row.in_terms_of_next_carry(inputs, NonAffine)
            return [not any(isinstance(result, NonAffine) for result in results)]

        return self.branch_on_flags(row, ignores, inputs)[0]

    def _steps_to_cut(self, row: RowFunction, call: Call) -> Array:
        """For each row, the number of rows from it up to the first that ignores its carries."""
        steps = call.dims.shape[call.dims.time_axis]
        is_cut = self._ignores_carries(row, self._inputs(row, call, False))
        count = self.broadcast(self.where(is_cut, 1, steps), call.dims.shape)
        for distance in _powers_of_two_below(steps):
            through_later_row = self.shifted(count, distance, steps) + distance
            count = self.xp.minimum(count, through_later_row)
        return count

    def _groups(self, row: RowFunction, call: Call) -> Sequence[Vector]:
        shape = call.dims.shape
        inputs = self._inputs(row, call, False)
        slots = None
        if row.group_by:
            slots = self.backend.group_slots(call.values[row.group_by].reshape(-1))
        sums: list[Vector] = [0] * row.carries
        for _ in range(GROUP_ROUNDS):
            terms = self._evaluate(row, inputs, sums)[row.outputs :]
            flat_terms = [self.broadcast(term, shape).reshape(-1) for term in terms]
            if slots is None:
                sums = [term.sum() for term in flat_terms]
            else:
                by_slot = [self.backend.sum_into_slots(term, slots) for term in flat_terms]
                sums = [total[slots].reshape(shape) for total in by_slot]
        return self._evaluate(row, inputs, sums)

    # Rules

    def apply_rule(self, rule: Rule, call: Call, skip: Vector) -> Array:
        """The rule's value at each row. It is NaN at an invalid row, unless `skip` is true."""
        tables = [call.values[name] for name in rule.names]
        if call.dims.row_count == 0:
            return self.broadcast(0, call.dims.shape_with(rule.keeps))
        value, is_valid = rule.on_arrays(self.xp, *tables)
        if self.protects_gradients:
            value = self._with_finite_gradient(rule, tables, value)
        is_valid = self.where(skip, True, is_valid)
        self.invalid_rows = self.where(is_valid, self.invalid_rows, True)
        if rule.keeps:
            value = self.where(_along_value(skip, rule), 0, value)
        return self.where(_along_value(is_valid, rule), value, math.nan)

    def _with_finite_gradient(self, rule: Rule, tables: list[Array], value: Array) -> Array:
        """`value`, computed again so that no gradient passes through a row that is not finite."""
        is_finite = self.xp.isfinite(value)
        if rule.keeps:
            is_finite = is_finite.all(-1)
        finite_tables = []
        for name, table in zip(rule.names, tables):
            if validation.holds_real_numbers(name):
                new_axes = [None for _ in extra_axes_of(name)]
                table = self.where(is_finite[(..., *new_axes)], table, 1)
            finite_tables.append(table)
        finite_value = rule.on_arrays(self.xp, *finite_tables)[0]
        return self.where(_along_value(is_finite, rule), finite_value, self.backend.detach(value))

    def axis_as_rows(self, call: Call, names: Sequence[str], extra_axis: str) -> Call:
        """The call in which each entry along `extra_axis`, such as each quantile, is a row."""
        with_new_axis = {}
        for name in names:
            value = call.values[name]
            if axes_of(name) == ROWS and getattr(value, "ndim", -1) == len(call.dims.shape):
                with_new_axis[name] = value[..., None]
        return call.with_values(with_new_axis, call.dims.with_axis_as_rows(extra_axis))


def _along_value(row_flags: Vector, rule: Rule) -> Vector:
    """One flag for each row, shaped to broadcast against the rule's value."""
    if rule.keeps and not isinstance(row_flags, bool):
        return row_flags[..., None]
    return row_flags


def _powers_of_two_below(steps: int) -> list[int]:
    """1, 2, 4 and so on, while they are below `steps`. The list always holds 1."""
    powers = [1]
    while 2 * powers[-1] < steps:
        powers.append(2 * powers[-1])
    return powers
