"""Decides whether torch or JAX must run a call, and gives both libraries one interface.

NumPy can read a CPU tensor where it is, and compiled loops on it are the fastest. A call stays in
torch or JAX only if it needs gradients, is being traced (as under `jit`), or is on another device.
Both libraries are taken from `sys.modules`, so that tdref never imports either itself.
"""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from tdref import arrays
from tdref.arguments import ARGUMENTS
from tdref.arrays import Array
from tdref.engines import group_ids, validation
from tdref.engines.tracing import is_torch_compiling, is_traced

State = TypeVar("State")
# (carries, one timestep of each input) -> (new carries, one timestep of each output)
ScanBody = Callable[[Sequence[Array], Sequence[Array]], tuple[Sequence[Array], Sequence[Array]]]


def numpy_views(given: Sequence[Any]) -> tuple[Sequence[Any], Callable[..., Array] | None]:
    """The arguments with each tensor as a NumPy view, and the function that makes a tensor again.

    If the first is not a tensor, or NumPy cannot read one of them, the result is `(given, None)`.
    """
    if type(given[0]) is np.ndarray:
        return given, None
    torch: Any = sys.modules.get("torch")
    tensor_type = getattr(torch, "Tensor", None)
    if type(given[0]) is not tensor_type or torch.jit.is_tracing():
        return given, None
    views = []
    try:
        for value in given:
            if type(value) is tensor_type:
                value = (value.detach() if value.requires_grad else value).numpy()
            views.append(value)
    except (RuntimeError, TypeError):  # It is traced, on another device, or in bfloat16.
        return given, None
    return views, torch.from_numpy


def backend_for(arguments: dict[str, Any], differentiable: bool) -> "Backend | None":
    """The library that must run the call, or None if NumPy can."""
    must_stay = []
    for name, value in arguments.items():
        if arrays.is_tensor(value):
            arrays.refuse_unusual(name, value)
            if differentiable or not value.is_cpu or is_traced(value):
                must_stay.append(value)
        elif arrays.is_jax(value) and (is_traced(value) or not _is_on_one_cpu(value)):
            must_stay.append(value)
    if not must_stay:
        return None

    # The arrays decide the library and the device. A single number, such as γ, follows them.
    array_arguments = {
        name: value
        for name, value in arguments.items()
        if validation.is_array_argument(name, value)
    }
    leader = validation.first_foreign_array(array_arguments)
    if leader is None:
        leader = must_stay[0]
    if arrays.is_tensor(leader):
        return TorchBackend(leader.device)
    return _jax_backend(sys.modules["jax"].config.jax_enable_x64)


def backend_of(first: Array, *others: Array) -> "Backend":
    """The library of `first`, or else of the first other tensor or JAX array."""
    for value in (first, *others):
        if arrays.is_tensor(value):
            return TorchBackend(value.device)
        if arrays.is_jax(value):
            return _jax_backend(sys.modules["jax"].config.jax_enable_x64)
    return NumpyBackend()


def _is_on_one_cpu(array: Array) -> bool:
    return [device.platform for device in array.devices()] == ["cpu"]


class Backend:
    """The operations that the array engine needs and that the two libraries spell differently."""

    xp: ModuleType  # `torch` or `jax.numpy`, for everything that they spell alike.
    widest_float: str  # The dtype in which all arithmetic is done.
    has_fast_scan: bool  # Whether a loop over time is compiled, and not run by Python.

    def read_array(self, name: str, value: Any) -> Array:
        """An array argument as this library's array."""
        if self.owns(value):
            if "complex" in arrays.dtype_name(value):
                raise TypeError(f"{name} has dtype {value.dtype}; expected real numbers")
            return value
        if is_torch_compiling():
            return self.asarray(np.asarray(value))
        array = arrays.to_numpy(name, value)
        if ARGUMENTS[name].is_label:
            array = group_ids.safe_to_narrow(array)
        # The cast makes a copy in the machine's byte order, since torch cannot share every view.
        return self.asarray(array.astype(array.dtype.name if array.dtype.kind in "fiub" else float))

    def read_number(self, name: str, value: Any) -> Array | float:
        """A single number as a float. If it is this library's array, it stays one, with no axes."""
        is_traced_numpy = is_torch_compiling() and isinstance(value, np.ndarray)
        if not (self.owns(value) or is_traced_numpy):
            return float(validation.read_number(name, value))
        if any(length != 1 for length in value.shape):
            raise TypeError(f"{name} has shape {tuple(value.shape)}; expected one number")
        return self.asarray(self.read_array(name, value)).reshape(())

    def owns(self, value: object) -> bool:
        raise NotImplementedError

    def asarray(self, value: Array) -> Array:
        """`value` as this library's array, on the call's device."""
        raise NotImplementedError

    def cast(self, array: Array, dtype: str) -> Array:
        raise NotImplementedError

    def scalar(self, number: float, dtype: str) -> Array:
        raise NotImplementedError

    def arange(self, length: int) -> Array:
        raise NotImplementedError

    def concatenate(self, parts: list[Array], axis: int) -> Array:
        raise NotImplementedError

    def detach(self, array: Array) -> Array:
        raise NotImplementedError

    def group_slots(self, ids: Array) -> Array:
        """For each of the flat `ids`, an index below their count that only equal ids share."""
        raise NotImplementedError

    def sum_into_slots(self, terms: Array, slots: Array) -> Array:
        """An array like `terms` whose entry k is the sum of the terms with the slot k."""
        raise NotImplementedError

    def scan(
        self, body: ScanBody, carries: Sequence[Array], inputs: Sequence[Array], reverse: bool
    ) -> Sequence[Array]:
        """The stacked outputs of `body` along axis 0, as `jax.lax.scan` gives them."""
        raise NotImplementedError

    def count_down(
        self, body: Callable[[Array, State], State], state: State, count: Array | int, limit: int
    ) -> State:
        """`state = body(k, state)` for k from `count - 1` down to 0.

        `count` is at most `limit`, and may be traced. Then `body` may also get a k between the two.
        """
        for k in reversed(range(limit if is_traced(count) else int(count))):
            state = body(k, state)
        return state

    def call(
        self, function: Callable[..., Any], constants: tuple[Any, ...], inputs: dict[str, Array]
    ) -> Any:
        """`function(*constants, inputs)`, which returns a list of results and an array of flags."""
        return function(*constants, inputs)


class NumpyBackend(Backend):
    """Only for work on whole arrays, such as a loss. A scan of NumPy arrays is compiled instead."""

    xp = np
    widest_float = "float64"

    def owns(self, value: object) -> bool:
        return False  # So every argument goes through the checks of `arrays.to_numpy`.

    def asarray(self, value: Array) -> Array:
        return np.asarray(value)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def scalar(self, number: float, dtype: str) -> Array:
        return np.array(number, dtype)

    def arange(self, length: int) -> Array:
        return np.arange(length)

    def detach(self, array: Array) -> Array:
        return array


class TorchBackend(Backend):
    has_fast_scan = False

    def __init__(self, device: Any) -> None:
        self.xp = sys.modules["torch"]
        self.device = device
        self.widest_float = arrays.widest_float_on(device)

    def owns(self, value: object) -> bool:
        return arrays.is_tensor(value)

    def asarray(self, value: Array) -> Array:
        tensor = value if self.owns(value) else self.xp.as_tensor(value)
        return arrays.to_device(tensor, self.device)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.to(getattr(self.xp, dtype))

    def scalar(self, number: float, dtype: str) -> Array:
        return self.xp.full((), number, dtype=getattr(self.xp, dtype), device=self.device)

    def arange(self, length: int) -> Array:
        return self.xp.arange(length, device=self.device)

    def concatenate(self, parts: list[Array], axis: int) -> Array:
        return self.xp.cat(parts, axis)

    def detach(self, array: Array) -> Array:
        return array.detach()

    def group_slots(self, ids: Array) -> Array:
        return self.xp.searchsorted(ids.sort().values, ids.contiguous())

    def sum_into_slots(self, terms: Array, slots: Array) -> Array:
        return self.xp.zeros_like(terms).scatter_add(0, slots, terms)

    def scan(
        self, body: ScanBody, carries: Sequence[Array], inputs: Sequence[Array], reverse: bool
    ) -> Sequence[Array]:
        timesteps = list(zip(*[array.unbind() for array in inputs]))
        direction = -1 if reverse else 1
        outputs = []
        for entries in timesteps[::direction]:
            carries, output = body(carries, entries)
            outputs.append(output)
        return [self.xp.stack(parts) for parts in zip(*outputs[::direction])]


class JaxBackend(Backend):
    has_fast_scan = True

    def __init__(self) -> None:
        self.jax = sys.modules["jax"]
        self.xp = sys.modules["jax.numpy"]
        self.widest_float = self.jax.dtypes.canonicalize_dtype(float).name
        self._jitted = cache(self._jit)

    def owns(self, value: object) -> bool:
        return arrays.is_jax(value)

    def asarray(self, value: Array) -> Array:
        return self.xp.asarray(value)

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype)

    def scalar(self, number: float, dtype: str) -> Array:
        return self.xp.full((), number, dtype)

    def arange(self, length: int) -> Array:
        return self.xp.arange(length)

    def concatenate(self, parts: list[Array], axis: int) -> Array:
        return self.xp.concatenate(parts, axis)

    def detach(self, array: Array) -> Array:
        return self.jax.lax.stop_gradient(array)

    def group_slots(self, ids: Array) -> Array:
        """Ids usually count from 0. They are then their own slots, which saves a slow sort."""

        def by_sorting(ids: Array) -> Array:
            return self.xp.searchsorted(ids.sort(), ids).astype("int32")

        are_slots = ((ids >= 0) & (ids < len(ids)) & (ids % 1 == 0)).all()
        return self.jax.lax.cond(are_slots, lambda ids: ids.astype("int32"), by_sorting, ids)

    def sum_into_slots(self, terms: Array, slots: Array) -> Array:
        return self.xp.zeros_like(terms).at[slots].add(terms)

    def scan(
        self, body: ScanBody, carries: Sequence[Array], inputs: Sequence[Array], reverse: bool
    ) -> Sequence[Array]:
        return self.jax.lax.scan(body, carries, inputs, reverse=reverse)[1]

    def count_down(
        self, body: Callable[[Array, State], State], state: State, count: Array | int, limit: int
    ) -> State:
        """JAX cannot differentiate a loop of traced length, so a fixed loop skips its extra k."""

        def run_or_skip(iteration: Array, state: State) -> State:
            k = limit - 1 - iteration
            return self.jax.lax.cond(k < count, body, lambda k, state: state, k, state)

        # With `checkpoint`, a gradient stores only the state of each iteration.
        return self.jax.lax.fori_loop(0, limit, self.jax.checkpoint(run_or_skip), state)

    def call(
        self, function: Callable[..., Any], constants: tuple[Any, ...], inputs: dict[str, Array]
    ) -> Any:
        jitted = self._jitted(function, len(constants))
        first = next(iter(inputs.values()))
        if not self._has_explicit_sharding():
            return jitted(*constants, inputs)
        # With explicit mesh axes, JAX asks how each sort, scatter and concatenation is sharded. So
        # the compiler decides that inside, and the results are sharded like the first argument.
        sharding = self.jax.sharding
        like_first = sharding.PartitionSpec(*self.jax.typeof(first).sharding.spec)
        automatic = sharding.auto_axes(
            lambda inputs: jitted(*constants, inputs),
            out_sharding=(like_first, sharding.PartitionSpec()),
        )
        return automatic(inputs)

    def _jit(self, function: Callable[..., Any], constant_count: int) -> Callable[..., Any]:
        """Without `jit`, JAX would compile a scan again on every call."""
        return self.jax.jit(function, static_argnums=tuple(range(constant_count)))

    def _has_explicit_sharding(self) -> bool:
        if not hasattr(self.jax.sharding, "auto_axes"):  # Older versions have no explicit axes.
            return False
        return bool(self.jax.sharding.get_abstract_mesh().explicit_axes)


@cache
def _jax_backend(has_float64: bool) -> JaxBackend:
    """One backend for each precision, so that its compiled functions are reused."""
    return JaxBackend()
