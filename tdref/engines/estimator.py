"""The entry point of the engines: an estimator that can be called on any kind of array.

A call takes one of three routes.

1. NumPy arrays, CPU tensors and plain numbers. Their shapes and dtypes are validated once, and the
   resulting plan is saved. Later calls look the plan up, check the values, and run it.
2. Arrays that must stay in torch or JAX, because they need gradients, are being traced, or are on
   another device. The array engine runs them there.
3. Anything else, such as lists, fractions or bfloat16 tensors. They are converted to NumPy, and run
   with a plan that is not saved.

A plan runs as compiled code, unless its numbers are exact or compiling would not pay.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from tdref import arrays
from tdref.arrays import Array
from tdref.engines import array_engine, backends, plans, tracing, validation
from tdref.engines.jit import SPARING
from tdref.engines.plain import InvalidRowError
from tdref.engines.plans import HostPlan
from tdref.engines.spec import EstimatorSpec
from tdref.engines.traversals import Backward, EachRow, Forward, Groups, Window

__all__ = ["Backward", "EachRow", "Estimator", "Forward", "Groups", "Window"]

# Plain Python computes about this many entries in the time that one loop takes to compile.
ENTRIES_PER_COMPILATION = 200_000


class Estimator(EstimatorSpec):
    """Declare it with the arguments of `EstimatorSpec`, and call it with `names`, in order.

    The first argument must be an array with one entry for each row. It gives the call its shape.
    """

    _can_compile = not numba.config.DISABLE_JIT
    _entries_run_in_python = 0

    def __call__(
        self, *given: Any, n: Array = 1, time_axis: int | None = None, differentiable: bool
    ) -> Array:
        """The result, or a tuple if there are several, as the kind of array that was given."""
        if type(n) is not int or n < 1:
            if arrays.has_axes(n):
                given, n = (*given, n), None
            else:
                n = arrays.checked("n", n)

        if differentiable is False and not tracing.is_torch_compiling():
            views, to_tensor = backends.numpy_views(given)
            plan = plans.saved_plan(self, views, n, time_axis)
            if plan is not None:
                results = self._run_plan(plan, views)
                if len(results) == 1:
                    return to_tensor(results[0]) if to_tensor else results[0]
                return tuple(map(to_tensor, results) if to_tensor else results)

        results = self._run_without_saved_plan(given, n, time_axis, differentiable)
        return results[0] if len(results) == 1 else tuple(results)

    def _run_without_saved_plan(
        self, given: Sequence[Any], n: int | None, time_axis: int | None, differentiable: bool
    ) -> list[Array]:
        if differentiable not in (True, False):
            raise TypeError(f"differentiable is {differentiable!r}; expected True or False")
        arguments = dict(zip(self.names_for(n), given))
        backend = backends.backend_for(arguments, differentiable)
        if backend is None:
            return tracing.untraced(self._convert_and_run)(arguments, n, time_axis)
        results, invalid = array_engine.run(self, backend, arguments, n, time_axis, differentiable)
        if tracing.any_known_true(invalid) and not any(map(tracing.is_traced, given)):
            # The array engine can only mark invalid rows. This raises the error that explains them.
            self._convert_and_run(arguments, n, time_axis)
        return results

    def _convert_and_run(
        self, arguments: dict[str, Any], n: int | None, time_axis: int | None
    ) -> list[Array]:
        inputs = validation.read_arguments(arguments, arrays.to_numpy, validation.read_number)
        plan = HostPlan(self, arguments, inputs, n, time_axis)
        results = self._run_plan(plan, list(inputs.values()), cast=False)
        template = validation.first_foreign_array(
            {name: value for name, value in arguments.items() if name in plan.array_names}
        )
        return [arrays.like(template, result, plan.result_dtype) for result in results]

    def _run_plan(
        self, plan: HostPlan, inputs: Sequence[Any], cast: bool = True
    ) -> Sequence[NDArray]:
        values = plan.check_and_flatten(inputs)
        is_sparing = SPARING.get() and self._stays_in_python(plan)
        if self._can_compile and not plan.is_exact and not is_sparing:
            try:
                return plan.shaped(plan.run_compiled(values), cast)
            except (InvalidRowError, MemoryError):
                raise
            except Exception as error:  # As when Numba has changed a name that the loops use.
                self._can_compile = False
                message = (
                    f"{self.row.function.__name__} did not compile, so it now runs as plain "
                    "Python, which gives the same results much more slowly. Try another version "
                    f"of Numba. The error was {error!r:.500}"
                )
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        with np.errstate(all="ignore"):
            return plan.shaped(plan.run_plain(values), cast)

    def _stays_in_python(self, plan: HostPlan) -> bool:
        """Count a call made inside `sparingly()`. True until compiling would have been faster."""
        self._entries_run_in_python += plan.cost_in_entries()
        return self._entries_run_in_python < ENTRIES_PER_COMPILATION
