"""Plants a number in each output of the script's networks, for each state, while it is traced.

The states are the first argument of the outermost module call, and the actions, if any, are the
second. The output of every linear layer is replaced by a callback that reads only those and a few
weights. So it need not be known which layer is the last: nothing reads the planted output of an
earlier layer, and XLA removes its callback together with the rest of the network.
"""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction, Tree
from tdref.oracle.watch.recorders.jax_scripts.markers import Marker, MarkerKind, Markers
from tdref.oracle.watch.recorders.jax_scripts.networks import FINGERPRINT_SIZE, Layer
from tdref.oracle.watch.recorders.jax_scripts.planted_calls import CallForm, PlantedCalls


class ModuleCall(NamedTuple):
    run: Callable[[], Tree]
    arguments: Sequence[object]
    name: str  # Within the module around it. It is empty if the library has no names.
    path: tuple[str, ...]  # Tells it from the other layers in one loss.
    kernel: Array | None  # [input, output], if the module is a linear layer.


class _Inputs(NamedTuple):
    observation: Tree
    action: Array | None


class _PlantedLayer(NamedTuple):
    layer: Layer
    weights: Array
    output: Array


@dataclass
class _TracedModule(threading.local):
    """The outermost module call that is being traced."""

    inputs: _Inputs | None = None
    planted: list[_PlantedLayer] = field(default_factory=list)
    # The latest such call's output and observation. An encoder's output stands for its states.
    features: tuple[object, Tree] = (None, None)


class ModuleTracer:
    def __init__(self, calls: PlantedCalls, markers: Markers) -> None:
        self._calls = calls
        self._markers = markers
        self._tracing = _TracedModule()

    @property
    def layers_so_far(self) -> int:
        """How many layers the outermost call has planted."""
        return len(self._tracing.planted) if self._tracing.inputs else 0

    def output_of(self, call: ModuleCall) -> Tree:
        tracing = self._tracing
        outer_inputs = tracing.inputs
        if outer_inputs is None:
            tracing.planted = []
        planted_before = len(tracing.planted)
        inputs = tracing.inputs = self._inputs_of(call.arguments, outer_inputs)
        try:
            output = call.run()
        finally:
            tracing.inputs = outer_inputs

        if inputs is None or not isinstance(output, Array):
            return output
        if call.kernel is None:
            output = self._plant_dueling_sum(call, inputs, output, planted_before)
        else:
            layer = Layer(call.name, call.kernel.shape[0], output.shape[-1])
            output = self._plant(call, layer, self._sample_of(call.kernel), inputs, output)
        if outer_inputs is None:
            tracing.features = output, inputs.observation
        return output

    def _inputs_of(self, arguments: Sequence[object], outer: _Inputs | None) -> _Inputs | None:
        first, second = [*arguments, None, None][:2]
        action = second if _is_float_array(second) else None
        if outer is not None:
            if first is outer.observation:  # An inner critic may have actions of its own.
                return outer if action is None else _Inputs(first, action)
            # The outer module may have got a whole batch of transitions, and passed on a field.
            is_field = any(first is leaf for leaf in jax.tree.leaves(outer.observation))
            return _Inputs(first, action) if is_field else outer
        fields = _arrays_in(first)
        if not fields:
            return None
        if action is not None and action.shape == fields[0].shape:
            return None  # They may be states and next states. An inner module will get one of them.
        features, their_observation = self._tracing.features
        return _Inputs(their_observation if first is features else first, action)

    def _sample_of(self, kernel: Array) -> Array:
        """The version, the fingerprint, and the fingerprint of the layer before."""
        entries = jnp.ravel(kernel)[: 1 + FINGERPRINT_SIZE]
        own = jnp.pad(entries, (0, 1 + FINGERPRINT_SIZE - len(entries)))
        before = self._tracing.planted[-1].weights if self._tracing.planted else own
        return jnp.concatenate([own, jax.lax.stop_gradient(before[1 : 1 + FINGERPRINT_SIZE])])

    def _plant_dueling_sum(
        self, call: ModuleCall, inputs: _Inputs, output: Array, planted_before: int
    ) -> Array:
        """A module that adds a state's value to its actions' advantages counts as one head."""
        part_of_shape = {part.output.shape: part for part in self._tracing.planted[planted_before:]}
        advantages = part_of_shape.get(output.shape)
        state_value = part_of_shape.get((*output.shape[:-1], 1))
        if advantages is None or state_value is None or advantages is state_value:
            return output
        if output is advantages.output:
            return output
        del self._tracing.planted[planted_before:]
        layer = advantages.layer._replace(name=f"{advantages.layer.name} and a state value")
        added = (output - advantages.output).reshape(-1, layer.width)
        return self._plant(call, layer, advantages.weights, inputs, output, added)

    def _plant(
        self,
        call: ModuleCall,
        layer: Layer,
        weights: Array,
        inputs: _Inputs,
        output: Array,
        added: Array | None = None,
    ) -> Array:
        rows = math.prod(output.shape[:-1])
        parts = [part for part in _arrays_in(inputs.observation) if rows and part.size % rows == 0]
        if not parts:
            return output
        sizes = tuple(part.size // rows for part in parts)
        if inputs.action is not None and inputs.action.size % rows == 0:
            parts.append(inputs.action)
        joined = jnp.hstack([jnp.asarray(part, jnp.float32).reshape(rows, -1) for part in parts])

        plant = HostFunction(self._calls.plant, (CallForm(layer, sizes, output.dtype),))
        results_like = output.reshape(rows, -1), jax.ShapeDtypeStruct((rows,), jnp.uint32)
        numbers, row_numbers = plant.add_to_program(
            results_like, weights, joined, added, under_vmap="expand_dims"
        )
        marker = Marker(MarkerKind.HEAD, call.path)
        numbers = self._markers.mark(marker, numbers, row_numbers, weights, joined)
        planted = _PlantedLayer(layer, weights, numbers.reshape(output.shape))
        self._tracing.planted.append(planted)
        return planted.output


def _arrays_in(argument: Tree) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(argument) if _is_array(leaf) and leaf.size]


def _is_array(value: object) -> TypeGuard[Array]:
    """Of JAX or of NumPy. A random key does not count."""
    if not isinstance(value, Array | np.ndarray | np.generic):
        return False
    is_old_key = value.dtype == np.uint32 and value.shape == (2,)
    return not (is_old_key or jnp.issubdtype(value.dtype, jax.dtypes.prng_key))


def _is_float_array(value: object) -> TypeGuard[Array]:
    return _is_array(value) and jnp.issubdtype(value.dtype, jnp.floating)
