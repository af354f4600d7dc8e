"""A loss as a flat list of operations, in which any marked value can be differentiated.

`jax.grad` differentiates a function in its arguments, but tdref needs the derivatives in planted
outputs, which arise deep inside the loss. So the loss is traced to a jaxpr, its nested `jit` calls
are inlined, and it is evaluated once. Each value then has a numbered *slot*. `replay` computes some
slots again from new values of others, and that is an ordinary function for `jax.grad`.

The *sources* of a slot are the markers and parameters that its gradient flows back to. It stops at
the first marker, at `stop_gradient`, and at integers.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from tdref.oracle.watch.recorders.jax_scripts.markers import Marker

Slot = int
_INLINED_CALLS = ("jit", "pjit", "checkpoint", "remat2")


@dataclass(frozen=True, eq=False)
class LossOperation:
    equation: JaxprEqn
    inputs: list[Slot]
    outputs: list[Slot]
    marker: Marker | None

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def passes_gradient(self) -> bool:
        return self.marker is None and self.name != "stop_gradient"

    def float_outputs(self) -> Iterator[Slot]:
        for slot, variable in zip(self.outputs, self.equation.outvars, strict=True):
            if jnp.issubdtype(getattr(variable.aval, "dtype", bool), jnp.inexact):
                yield slot

    def evaluate(self, values: Sequence[Array]) -> dict[Slot, Array]:
        primitive = self.equation.primitive
        parameters = primitive.get_bind_params(self.equation.params)
        if isinstance(parameters, tuple):  # Older versions of JAX give inner functions apart.
            functions, parameters = parameters
            values = [*functions, *values]
        with self.equation.ctx.manager:
            results = primitive.bind(*values, **parameters)
        results = results if primitive.multiple_results else [results]
        return dict(zip(self.outputs, results, strict=True))


class LossGraph:
    """The jaxpr's arguments are the `parameters`, and its first result is the loss."""

    def __init__(
        self,
        jaxpr: ClosedJaxpr,
        parameters: Sequence[Array],
        marker_at: Callable[[JaxprEqn], Marker | None],
    ) -> None:
        self._marker_at = marker_at
        self._new_slots = count()
        self._operations: list[LossOperation] = []
        self.values: dict[Slot, Array] = {}
        self.parameters = [self._slot_holding(each) for each in parameters]
        self.results = self._inline(jaxpr, self.parameters)
        self.loss = self.results[0]
        self._operations = self._needed_for(self.results)

        self._sources = {slot: frozenset([slot]) for slot in self.parameters}
        self._marked: dict[Slot, LossOperation] = {}
        for operation in self._operations:
            self.values |= operation.evaluate([self.values[slot] for slot in operation.inputs])
            self._pass_on_sources(operation)

    def markers_behind(self, *slots: Slot) -> list[LossOperation]:
        """The markers among the sources of these slots, in the order of their calls."""
        return [
            self._marked[slot] for slot in sorted(self._sources_of(slots)) if slot in self._marked
        ]

    def is_trained(self, slot: Slot) -> bool:
        return not self._sources_of([slot]).isdisjoint(self.parameters)

    def operations_after(self, marker: LossOperation) -> list[LossOperation]:
        """The operations between a marker and the loss that its gradient passes through."""
        return [
            operation
            for operation in self._needed_for([self.loss])
            if operation is not marker and marker.outputs[0] in self._sources_of(operation.outputs)
        ]

    def operation_hiding_markers(self) -> LossOperation | None:
        """A loop or a branch that the loss needs, with a marker inside."""
        needed = self._needed_for([self.loss])
        return next((each for each in needed if self._has_marker_inside(each.equation)), None)

    def override(self, changed: Mapping[Slot, Array]) -> None:
        """Give these slots other values, and compute everything after them again."""
        self.values |= changed
        new_slots = set(changed)
        for operation in self._operations:
            if not new_slots.isdisjoint(operation.inputs):
                self.values |= operation.evaluate([self.values[slot] for slot in operation.inputs])
                new_slots.update(operation.outputs)

    def replay(self, changed: Mapping[Slot, Array], wanted: Sequence[Slot]) -> list[Array]:
        """The `wanted` values after a change. Markers and `stop_gradient` keep their old ones."""
        new_values = dict(changed)
        for operation in self._needed_for(wanted):
            if operation.passes_gradient and not new_values.keys().isdisjoint(operation.inputs):
                inputs = [new_values.get(slot, self.values[slot]) for slot in operation.inputs]
                outputs = operation.evaluate(inputs)
                new_values |= {slot: outputs[slot] for slot in operation.float_outputs()}
        return [new_values.get(slot, self.values[slot]) for slot in wanted]

    def _slot_holding(self, value: Array) -> Slot:
        slot = next(self._new_slots)
        self.values[slot] = value
        return slot

    def _inline(self, function: ClosedJaxpr | Jaxpr, arguments: Sequence[Slot]) -> list[Slot]:
        """Add the operations of one call. Return the slots of its results."""
        jaxpr = function.jaxpr if isinstance(function, ClosedJaxpr) else function
        constants = [self._slot_holding(each) for each in getattr(function, "consts", ())]
        slots = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def slot_of(atom: Var | Literal) -> Slot:
            return self._slot_holding(atom.val) if isinstance(atom, Literal) else slots[atom]

        for equation in jaxpr.eqns:
            inputs = [slot_of(atom) for atom in equation.invars]
            marker = self._marker_at(equation)
            if marker is None and equation.primitive.name in _INLINED_CALLS:
                outputs = self._inline(equation.params["jaxpr"], inputs)
            else:
                outputs = [next(self._new_slots) for _ in equation.outvars]
                self._operations.append(LossOperation(equation, inputs, outputs, marker))
            slots.update(zip(equation.outvars, outputs, strict=True))
        return [slot_of(atom) for atom in jaxpr.outvars]

    def _needed_for(self, slots: Iterable[Slot]) -> list[LossOperation]:
        wanted, needed = set(slots), []
        for operation in reversed(self._operations):
            if not wanted.isdisjoint(operation.outputs):
                needed.append(operation)
                wanted.update(operation.inputs)
        return needed[::-1]

    def _pass_on_sources(self, operation: LossOperation) -> None:
        if operation.marker:
            (slot,) = operation.outputs
            self._marked[slot], self._sources[slot] = operation, frozenset([slot])
        elif operation.passes_gradient:
            sources = self._sources_of(operation.inputs)
            self._sources |= dict.fromkeys(operation.float_outputs(), sources)

    def _sources_of(self, slots: Iterable[Slot]) -> frozenset[Slot]:
        return frozenset[Slot]().union(*(self._sources.get(slot, ()) for slot in slots))

    def _has_marker_inside(self, equation: JaxprEqn) -> bool:
        return any(
            self._marker_at(inner) or self._has_marker_inside(inner)
            for jaxpr in jaxprs_in_params(equation.params)
            for inner in jaxpr.eqns
        )
