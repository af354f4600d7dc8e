"""Speeds up the check of a JAX function that is written to run under `jax.jit`, but is not jitted.

Outside `jit`, `jax.lax.scan` compiles its loop again in every call. That takes up to a second, and
a check makes hundreds of calls. So if a function compiles although it has already seen inputs of
the same shapes, tdref wraps it in `jax.jit`, which compiles once for each shape. γ and λ are then
traced, as the arrays are. A function that cannot be traced is still called directly.

Other functions are never wrapped: `jit` would unroll a Python loop over thousands of steps.
"""

import functools
import sys
from collections.abc import Callable, Hashable
from types import ModuleType

import numpy as np

from tdref.arrays import Array
from tdref.oracle.check.transition_loop import Arguments, Call
from tdref.oracle.signals import Misuse

# The test cases are small, so compiling takes far longer than running. Together these options of
# XLA make it about six times faster. Each is used only if the installed version knows it.
_QUICK_COMPILATION = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}
_COMPILATION_EVENT = "/jax/core/compile/backend_compile_duration"


class JaxCompiler:
    """Calls one function: directly at first, and under `jax.jit` once that is seen to pay."""

    def __init__(self) -> None:
        self._signatures_seen: set[Hashable] = set()
        self._jitted: Callable[..., object] | None = None
        self._is_traceable = True

    def call(self, function: Call, arguments: Arguments) -> object:
        jax = sys.modules.get("jax")
        if jax is None or not self._is_traceable:
            return function(arguments)
        traced = {name: value for name, value in arguments.items() if _is_traced(jax, value)}
        constants = tuple((name, value) for name, value in arguments.items() if name not in traced)
        if not all(isinstance(value, int | str | None) for _, value in constants):
            return function(arguments)  # It gets lists, tensors or a network.
        if self._jitted is None:
            signature = constants, tuple((name, _kind(value)) for name, value in traced.items())
            return self._call_and_watch(jax, function, arguments, signature)

        try:
            with jax.checking_leaks():  # State that it keeps between calls must stay visible.
                return self._jitted(traced, constants)
        except Exception:
            result = _call_directly(jax, function, arguments)  # An error here is its own.
        self._is_traceable = False
        return result

    def _call_and_watch(
        self, jax: ModuleType, function: Call, arguments: Arguments, signature: Hashable
    ) -> object:
        counter = _compilation_counter()
        count_before = counter.count
        result = function(arguments)
        if signature in self._signatures_seen and counter.count > count_before:
            self._jitted = jax.jit(
                lambda traced, constants: function(traced | dict(constants)),
                static_argnums=1,
                **_options_of_jit(),
            )
        self._signatures_seen.add(signature)
        return result


def _call_directly(jax: ModuleType, function: Call, arguments: Arguments) -> object:
    try:
        return function(arguments)
    except jax.errors.UnexpectedTracerError as error:
        raise Misuse(
            "the function keeps JAX arrays from one call to the next, so it cannot run under "
            "`jax.jit`, which tdref needs in order to check a `scan` quickly. Remove that cache, "
            "or pass its contents as arguments."
        ) from error


def _is_traced(jax: ModuleType, value: object) -> bool:
    return isinstance(value, float | np.ndarray | jax.Array)


def _kind(value: Array) -> tuple[str, tuple[int, ...], str]:
    return type(value).__name__, np.shape(value), str(getattr(value, "dtype", ""))


class _CompilationCounter:
    """Counts the programs that JAX has compiled in this process."""

    count = 0

    def __call__(self, event: str, duration: float, **details: object) -> None:
        if event == _COMPILATION_EVENT:
            self.count += 1


@functools.cache  # Older versions of JAX cannot remove a listener, so there is only one.
def _compilation_counter() -> _CompilationCounter:
    counter = _CompilationCounter()
    sys.modules["jax"].monitoring.register_event_duration_secs_listener(counter)
    return counter


@functools.cache
def _options_of_jit() -> dict[str, dict[str, int]]:
    known = {}
    for option, value in _QUICK_COMPILATION.items():
        try:
            sys.modules["jax"].jit(lambda x: x, compiler_options={option: value})(0.0)
        except Exception:  # The type of the error differs between versions.
            continue
        known[option] = value
    return {"compiler_options": known} if known else {}
