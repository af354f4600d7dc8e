"""Plants a number in each output of the script's Flax networks, for each state.

The states are the first argument of the outermost module call, and the actions, if any, are the
second. The output of every `Dense` layer is replaced by a callback that reads only those and a few
weights. So it need not be known which layer is the last: nothing reads the planted output of an
earlier layer, and XLA removes its callback together with the rest of the network.
"""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.linen.module import InterceptorContext
from jax import Array

from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction, Tree
from tdref.oracle.watch.recorders.jax_scripts.markers import Marker, MarkerKind, Markers
from tdref.oracle.watch.recorders.jax_scripts.networks import FINGERPRINT_SIZE, Layer
from tdref.oracle.watch.recorders.jax_scripts.planted_calls import CallForm, PlantedCalls


class _Inputs(NamedTuple):
    observation: Tree
    action: Array | None


class _PlantedLayer(NamedTuple):
    layer: Layer
    weights: Array
    output: Array


@dataclass
class _Tracing(threading.local):
    """The module call that is being traced."""

    inputs: _Inputs | None = None
    planted: list[_PlantedLayer] = field(default_factory=list)
    # The latest outermost call's output and observation. An encoder's output stands for its states.
    features: tuple[object, Tree] = (None, None)


class FlaxRecorder:
    def __init__(
        self,
        calls: PlantedCalls,
        markers: Markers,
        is_paused: Callable[[], bool],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._calls = calls
        self._markers = markers
        self._is_paused = is_paused
        self._give_up = give_up
        self._tracing = _Tracing()
        # It is never left, so it holds until the process ends.
        self._interception = nn.intercept_methods(self._intercept)
        self._interception.__enter__()

    def _intercept(
        self,
        method: Callable[..., Tree],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        context: InterceptorContext,
    ) -> Tree:
        module, tracing = context.module, self._tracing
        is_applied = module.scope is not None and not module.is_initializing()
        if context.method_name == "setup" or not is_applied or self._is_paused():
            return method(*args, **kwargs)
        if isinstance(module, nn.RNNCellBase) and context.method_name == "__call__":
            self._give_up(limits.recurrent_network(type(module).__name__))

        outer_inputs = tracing.inputs
        if outer_inputs is None:
            tracing.planted = []
        planted_before = len(tracing.planted)
        inputs = tracing.inputs = self._inputs_of([*args, *kwargs.values()], outer_inputs)
        try:
            output = method(*args, **kwargs)
        finally:
            tracing.inputs = outer_inputs

        if inputs is None or not isinstance(output, Array):
            return output
        if isinstance(module, nn.Dense) and module.has_variable("params", "kernel"):
            output = self._plant_dense(module, inputs, output)
        else:
            output = self._plant_dueling_sum(module, inputs, output, planted_before)
        if outer_inputs is None:
            tracing.features = output, inputs.observation
        return output

    def _inputs_of(self, arguments: Sequence[object], outer: _Inputs | None) -> _Inputs | None:
        first, second, *_ = (*arguments, None, None)
        action = (
            second if _is_array(second) and jnp.issubdtype(second.dtype, jnp.floating) else None
        )
        if outer is not None:  # An inner critic may get the same states, with actions of its own.
            has_own_action = first is outer.observation and action is not None
            return _Inputs(first, action) if has_own_action else outer
        leaves = jax.tree.leaves(first)
        if not leaves or not all(map(_is_array, leaves)):
            return None
        if action is not None and action.shape == leaves[0].shape:
            return None  # They may be states and next states. An inner module will get one of them.
        features, their_observation = self._tracing.features
        return _Inputs(their_observation if first is features else first, action)

    def _plant_dense(self, module: nn.Dense, inputs: _Inputs, output: Array) -> Array:
        kernel = nn.unbox(module.get_variable("params", "kernel"))
        weights = _first_entries(kernel, 1 + FINGERPRINT_SIZE)
        planted = self._tracing.planted
        before = planted[-1].weights if planted else weights
        # The version, the fingerprint, and the fingerprint of the layer before.
        weights = jnp.concatenate(
            [weights, jax.lax.stop_gradient(before[1 : 1 + FINGERPRINT_SIZE])]
        )
        layer = Layer(module.name or "", kernel.shape[0], output.shape[-1])
        return self._plant(module, layer, weights, inputs, output)

    def _plant_dueling_sum(
        self, module: nn.Module, inputs: _Inputs, output: Array, planted_before: int
    ) -> Array:
        """A module that adds a state's value to its actions' advantages counts as one head."""
        parts = self._tracing.planted[planted_before:]
        part_of_shape = {part.output.shape: part for part in parts}
        advantages = part_of_shape.get(output.shape)
        state_value = part_of_shape.get((*output.shape[:-1], 1))
        if advantages is None or state_value is None or advantages is state_value:
            return output
        if output is advantages.output:
            return output
        del self._tracing.planted[planted_before:]
        layer = advantages.layer._replace(name=f"{advantages.layer.name} and a state value")
        added = (output - advantages.output).reshape(-1, layer.width)
        return self._plant(module, layer, advantages.weights, inputs, output, added)

    def _plant(
        self,
        module: nn.Module,
        layer: Layer,
        weights: Array,
        inputs: _Inputs,
        output: Array,
        added: Array | None = None,
    ) -> Array:
        rows = math.prod(output.shape[:-1])
        parts = jax.tree.leaves(inputs.observation)
        if not output.size or any(part.size % rows for part in parts):
            return output
        observation_size = sum(part.size for part in parts) // rows
        if inputs.action is not None and inputs.action.size % rows == 0:
            parts.append(inputs.action)
        joined = jnp.hstack([jnp.asarray(part, jnp.float32).reshape(rows, -1) for part in parts])

        plant = HostFunction(self._calls.plant, (CallForm(layer, observation_size, output.dtype),))
        results_like = output.reshape(rows, -1), jax.ShapeDtypeStruct((rows,), jnp.uint32)
        numbers, row_numbers = plant.add_to_program(
            results_like, weights, joined, added, under_vmap="expand_dims"
        )
        marker = Marker(MarkerKind.HEAD, _path_of(module))
        output = self._markers.mark(marker, numbers, row_numbers, weights, joined).reshape(
            output.shape
        )
        self._tracing.planted.append(_PlantedLayer(layer, weights, output))
        return output


def _is_array(value: object) -> bool:
    """Of JAX or of NumPy. A random key does not count."""
    dtype = getattr(value, "dtype", None)
    return dtype is not None and not jnp.issubdtype(dtype, jax.dtypes.prng_key)


def _first_entries(kernel: Array, count: int) -> Array:
    entries = jnp.ravel(kernel)[:count]
    return jnp.pad(entries, (0, count - len(entries)))


def _path_of(module: nn.Module) -> tuple[str, ...]:
    """Two networks often have layers of the same name, so the class around the layer is added."""
    return (type(module.parent).__name__, *module.path)
