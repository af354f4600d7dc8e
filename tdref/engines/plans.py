"""Plans for running an estimator on NumPy arrays, and the cache that keeps them.

For a small rollout, validating shapes and dtypes takes longer than the arithmetic. A training loop
repeats the same shapes and dtypes, so that work is done once and saved as a `HostPlan` ("host"
means the CPU's memory). The plan holds one converter for each argument. The converters run on every
call: they check the values, such as 0 ≤ γ ≤ 1, and flatten the arrays.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from tdref import arrays
from tdref.arguments import ARGUMENTS, FLAG
from tdref.engines import compiled, plain, validation
from tdref.engines.call import EXACT, Call, Everywhere, default_flag, flat_repeat_along_time
from tdref.engines.jit import SPARING
from tdref.engines.spec import Engine, EstimatorSpec

Converter = Callable[[Any], Any]

MOST_SAVED_PLANS = 1024  # A program whose shapes keep changing must not fill the memory.
# For estimating the time of plain Python: a call costs as much as this many entries.
CALL_COST_IN_ENTRIES = 20
LONGEST_COUNTED_WINDOW = 64  # A larger n usually covers the rollout, which takes just one scan.

_call = getattr(operator, "call", lambda function, value: function(value))  # New in Python 3.11.
_SAVED_PLANS: dict[Hashable, "HostPlan"] = {}
_PLAIN_TYPES = (float, int, type(None), Everywhere, np.float32, np.float64)


def saved_plan(
    spec: EstimatorSpec, given: Sequence[Any], n: int | None, time_axis: int | None
) -> "HostPlan | None":
    """The plan for these shapes and dtypes, or None if they do not fully describe the arguments."""
    first = given[0]
    if type(first) is not ndarray or not (time_axis is None or type(time_axis) is int):
        return None
    description: list[object] = [spec, n, time_axis, first.flags.fnc, SPARING.get()]
    for value in given:
        if type(value) is ndarray:
            description.append(value.shape)
            description.append(value.dtype)
        else:
            description.append(type(value))
    key = tuple(description)

    plan = _SAVED_PLANS.get(key)
    if plan is None and all(map(_is_plain, given)):
        arguments = dict(zip(spec.names_for(n), given))
        inputs = validation.read_arguments(arguments, arrays.to_numpy, validation.read_number)
        plan = HostPlan(spec, arguments, inputs, n, time_axis)
        if len(_SAVED_PLANS) >= MOST_SAVED_PLANS:
            forget_plans()
        _SAVED_PLANS[key] = plan
    return plan


def forget_plans() -> None:
    _SAVED_PLANS.clear()


def _is_plain(value: Any) -> bool:
    """Whether `value` is a simple number, or a NumPy array of a dtype that torch also has."""
    if type(value) is np.ndarray:
        return value.dtype.kind in "fiub" and value.dtype.itemsize <= 8
    return type(value) in _PLAIN_TYPES


class HostPlan:
    """How to run an estimator on arguments of certain shapes and dtypes. It keeps no array.

    Args:
        arguments: The arguments by name, as the caller gave them.
        inputs: The same, after `validation.read_arguments` has made NumPy arrays of them.
    """

    def __init__(
        self,
        spec: EstimatorSpec,
        arguments: dict[str, Any],
        inputs: dict[str, Any],
        n: int | None,
        time_axis: int | None,
    ) -> None:
        self.spec = spec
        self.names = tuple(arguments)
        self.array_names = [
            name for name, value in arguments.items() if validation.is_array_argument(name, value)
        ]
        shapes = {name: inputs[name].shape for name in self.array_names}
        self.dims = validation.check_dimensions(spec, shapes, n, time_axis)
        self.work_dtype, self.result_dtype = _choose_dtypes(arguments, inputs, self.array_names)
        self.is_exact = self.work_dtype == EXACT
        self._needs_cast = not self.is_exact and self.work_dtype.name != self.result_dtype

        # A transposed view is read in its own memory order, which saves copying it.
        self._is_transposed = inputs[self.names[0]].flags.fnc and not self.dims.extra_axes
        if self._is_transposed:
            self.dims = self.dims.transposed()
        self._result_shape = spec.result_shape(self.dims)
        self._needs_shaping = len(self._result_shape) != 1 or self._needs_cast
        self._converters = [self._converter(name, arguments[name], inputs[name]) for name in inputs]

    def check_and_flatten(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """The values that the engines take. A value that is out of range raises an error."""
        return tuple(map(_call, self._converters, inputs))

    def run_compiled(self, values: tuple[Any, ...]) -> Sequence[NDArray]:
        """The flat results, from one loop if one can do all the work.

        The first call chooses that loop, which then hides this method. `cached_property` would do
        the same, but before Python 3.12 it holds a lock that a forked child could never release.
        """
        launch = compiled.single_launch(self.spec, self.dims, self.work_dtype)
        run = launch.run if launch else partial(self._run_in_stages, compiled)
        vars(self)["run_compiled"] = run
        return run(values)

    def run_plain(self, values: tuple[Any, ...]) -> Sequence[NDArray]:
        return self._run_in_stages(plain, values)

    def shaped(self, flat_results: Sequence[NDArray], cast: bool) -> Sequence[NDArray]:
        """The results in the shape of the arguments. With `cast`, also in the result's dtype."""
        if not self._needs_shaping:
            return flat_results
        results = []
        for flat in flat_results:
            result = flat.reshape(self._result_shape)
            if self._is_transposed:
                result = result.T
            if cast and self._needs_cast:
                result = result.astype(self.result_dtype)
            results.append(result)
        return results

    def cost_in_entries(self) -> int:
        """Roughly how many entries plain Python has to compute for one call."""
        window = min(self.dims.n or LONGEST_COUNTED_WINDOW, LONGEST_COUNTED_WINDOW)
        per_row = window + sum(self.dims.extra_axes.values())
        return CALL_COST_IN_ENTRIES + self.dims.row_count * per_row

    def _run_in_stages(self, engine: Engine, values: tuple[Any, ...]) -> Sequence[NDArray]:
        by_name = dict(zip(self.names, values))
        for name in self.spec.per_sequence:
            by_name[name] = flat_repeat_along_time(by_name[name], self.dims)
        return self.spec.run(engine, Call(by_name, self.dims, self.work_dtype))

    def _converter(self, name: str, argument: Any, read: Any) -> Converter:
        if name in self.array_names:
            return self._array_converter(name, read)
        if argument is None:
            default = default_flag(name)
            return lambda _: default
        to_number = arrays.exact if self.is_exact else float
        if isinstance(argument, Everywhere):
            return lambda everywhere: to_number(everywhere.number)
        if type(argument) in (int, float):
            return _range_checker(name, to_number)
        return lambda value: to_number(validation.read_number(name, value))

    def _array_converter(self, name: str, read: NDArray) -> Converter:
        dtype = read.dtype
        is_boolean_flag = ARGUMENTS[name].kind is FLAG and dtype == np.dtype(bool)
        needs_check = validation.has_entries_to_check(name) and not is_boolean_flag
        is_real = validation.holds_real_numbers(name)
        needs_cast = is_real and (self.is_exact or dtype != self.work_dtype)
        if read.ndim and not (needs_check or needs_cast or self._is_transposed):
            return np.ndarray.ravel

        cast = arrays.exact_array if self.is_exact else partial(np.asarray, dtype=self.work_dtype)
        is_transposed = self._is_transposed

        def convert(value: Any) -> NDArray:
            array = np.asarray(value)  # An array with no axes may be given as a plain number.
            if needs_check:
                array = validation.check_entries(name, array)
            if needs_cast:
                array = cast(array)
            return (array.T if is_transposed else array).ravel()

        return convert


def _range_checker(name: str, to_number: Converter) -> Converter:
    """The converter for a Python number of the right type, which leaves only its range to check."""
    low, high = ARGUMENTS[name].kind.low, ARGUMENTS[name].kind.high

    def convert(number: float) -> Any:
        if not low <= number <= high:
            arrays.checked(name, number)  # It raises the error.
        return to_number(number)

    return convert


def _choose_dtypes(
    arguments: dict[str, Any], inputs: dict[str, Any], array_names: list[str]
) -> tuple[np.dtype, str]:
    """The dtype in which the engines read the real numbers, and the name of the result's dtype."""
    real = {name: inputs[name] for name in array_names if validation.holds_real_numbers(name)}
    dtype_names = []
    for name, array in real.items():
        if arrays.is_tensor(arguments[name]):  # It may be bfloat16, which NumPy got as float32.
            dtype_names.append(arrays.dtype_name(arguments[name]))
        elif array.size or hasattr(arguments[name], "dtype"):  # An empty list has no dtype.
            dtype_names.append(array.dtype.name)
    widest = validation.widest_float(dtype_names)
    result_dtype = widest or "float64"

    # Tensors and JAX arrays cannot hold fractions, so an exact γ beside them is only a number.
    foreign = validation.first_foreign_array({name: arguments[name] for name in array_names})
    numbers = [inputs[name] for name in inputs if name not in array_names and foreign is None]
    if arrays.wants_exact(real.values(), numbers, has_floats=widest is not None):
        return EXACT, result_dtype
    has_integers = any(array.dtype.kind in "iu" for array in real.values())  # float32 rounds them.
    if has_integers or result_dtype in ("float64", "float128"):
        return np.dtype(np.float64), result_dtype
    return np.dtype(np.float32), result_dtype
