"""Takes the derivatives of a traced loss in each marked value that it trains.

The calls of one layer form a *group*, and so do the log-probabilities of stored actions, and those
of fresh samples. A layer's group gets the gradient and the Hessian's products that
`gradient_reading.py` asks for. What is known while tracing is kept apart from the arrays, as a
`GroupForm`, because only arrays pass through a callback.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, grad

from tdref.oracle.watch.recorders.gradient_reading import random_probe
from tdref.oracle.watch.recorders.jax_scripts.host import Operand
from tdref.oracle.watch.recorders.jax_scripts.loss_graph import LossGraph, LossOperation, Slot
from tdref.oracle.watch.recorders.jax_scripts.markers import MarkerKind

BySlot = dict[Slot, Array]
# The positions of a marker's operands, as `MarkerKind` lists them.
_ROW_NUMBERS, _WEIGHTS, _INPUTS = 1, 2, 3
_ACTIONS = 1


class Role(Enum):
    TRAINED_HEAD = auto()
    CRITIC_OF_ACTOR = auto()  # Its weights are not trained here, but its actions are.
    STORED_LOG_PROB = auto()
    FRESH_LOG_PROB = auto()  # Of a reparametrised sample, as in SAC's entropy term.
    ENTROPY = auto()


class GroupForm(NamedTuple):
    role: Role
    # The name and the result's shape of each later operation that may be [batch, batch].
    square_results: tuple[tuple[str, tuple[int, ...]], ...]


class GroupArrays(NamedTuple):
    """Each list has one entry for each call, except `actors`."""

    row_numbers: list[Operand]  # For a log-probability, those of the head behind it.
    gradient: list[Operand]
    actors: list[Operand]  # The row numbers of the trained heads behind the actions or the policy.
    actions: list[Operand]  # Only for log-probabilities.
    policy_changes: list[Operand]  # What was added to the values, if they may be a policy's.
    # Only for heads: the Hessian's products with ones, with the probe, with the most strongly
    # coupled entry, and with a change of the stored log-probabilities.
    products: list[list[Operand]]


class LossDerivatives:
    def __init__(self, graph: LossGraph) -> None:
        self._graph = graph
        self._policy_changes: BySlot = {}
        self.groups: dict[tuple[Role, object], list[LossOperation]] = {}
        for operation in graph.markers_behind(graph.loss):
            if role := self._role_of(operation):
                self.groups.setdefault((role, operation.marker), []).append(operation)

    def forms(self) -> tuple[GroupForm, ...]:
        return tuple(
            GroupForm(role, self._square_results(calls[0]))
            for (role, _), calls in self.groups.items()
        )

    def change_policy(self, change_of: Callable[[Array, Array, bool], Array]) -> None:
        """Move the log-probabilities, or else the logits, so that PPO's ratio is not always 1.

        `change_of` gets the values, the row numbers of their head, and whether they are logits.
        """
        graph, has_log_probs = self._graph, bool(self._slots(Role.STORED_LOG_PROB))
        for call in self._calls(Role.STORED_LOG_PROB if has_log_probs else Role.TRAINED_HEAD):
            (slot,) = call.outputs
            if has_log_probs or graph.values[slot].shape[-1] > 1:
                (rows,) = self._row_numbers(
                    self._actors_behind(call)[:1] if has_log_probs else [call]
                )
                self._policy_changes[slot] = change_of(graph.values[slot], rows, not has_log_probs)
        changes = self._policy_changes.items()
        graph.override({slot: graph.values[slot] + change for slot, change in changes})

    def arrays(self) -> list[GroupArrays]:
        graph = self._graph
        outputs = {slot: graph.values[slot] for slot in self._slots(*Role)}
        gradient_at = grad(lambda changed: graph.replay(changed, [graph.loss])[0])
        gradient, linear = jax.linearize(gradient_at, outputs)

        def hessian_times(vector: BySlot) -> BySlot:
            return linear(jax.tree.map(jnp.zeros_like, outputs) | vector)

        times_policy = hessian_times(self._probe(self._slots(Role.STORED_LOG_PROB)))
        found = []
        for (role, _), calls in self.groups.items():
            slots = [call.outputs[0] for call in calls]
            actors = [self._actors_behind(call) for call in calls]
            actions: list[Array] = []
            products: list[BySlot] = []
            heads = calls if _is_head(calls[0]) else [each[0] for each in actors]
            if role is Role.STORED_LOG_PROB:
                actions = [graph.values[call.inputs[_ACTIONS]] for call in calls]
            elif _is_head(calls[0]):
                products = [*self._products(slots, hessian_times), times_policy]
            found.append(
                GroupArrays(
                    row_numbers=self._row_numbers(heads),
                    gradient=[gradient[slot] for slot in slots],
                    actors=self._row_numbers([head for each in actors for head in each]),
                    actions=actions,
                    policy_changes=[
                        self._policy_changes[slot] for slot in slots if slot in self._policy_changes
                    ],
                    products=[[product[slot] for slot in slots] for product in products],
                )
            )
        return found

    def gradient_of_versions(self) -> list[Array]:
        """For each parameter: positive at the version of each head that is trained, or else 0."""
        graph = self._graph
        actors = [head for call in self._calls(*Role) for head in self._actors_behind(call)]
        heads = self._calls(Role.TRAINED_HEAD) + actors

        def sum_of_versions(parameters: list[Array]) -> Array:
            changed = dict(zip(graph.parameters, parameters, strict=True))
            weights = graph.replay(changed, [head.inputs[_WEIGHTS] for head in heads])
            return sum((each[..., 0].sum() for each in weights), jnp.zeros(()))

        return grad(sum_of_versions)([graph.values[slot] for slot in graph.parameters])

    def _role_of(self, operation: LossOperation) -> Role | None:
        if _is_head(operation):
            if self._graph.is_trained(operation.inputs[_WEIGHTS]):
                return Role.TRAINED_HEAD
            return Role.CRITIC_OF_ACTOR if self._actors_behind(operation) else None
        kind = operation.marker and operation.marker.kind
        if kind is MarkerKind.NOT_JUDGED or not self._actors_behind(operation):
            return None
        if kind is MarkerKind.ENTROPY:
            return Role.ENTROPY
        is_fresh = self._trained_heads_behind(operation.inputs[_ACTIONS])
        return Role.FRESH_LOG_PROB if is_fresh else Role.STORED_LOG_PROB

    def _actors_behind(self, operation: LossOperation) -> list[LossOperation]:
        """The trained heads behind a critic's actions, or behind a log-probability."""
        return self._trained_heads_behind(operation.inputs[_INPUTS if _is_head(operation) else 0])

    def _trained_heads_behind(self, slot: Slot) -> list[LossOperation]:
        heads = []
        for operation in self._graph.markers_behind(slot):
            if not _is_head(operation):
                heads += self._trained_heads_behind(operation.inputs[0])
            elif self._graph.is_trained(operation.inputs[_WEIGHTS]):
                heads.append(operation)
        return list(dict.fromkeys(heads))

    def _calls(self, *roles: Role) -> list[LossOperation]:
        return [call for (role, _), calls in self.groups.items() if role in roles for call in calls]

    def _slots(self, *roles: Role) -> list[Slot]:
        return [call.outputs[0] for call in self._calls(*roles)]

    def _row_numbers(self, heads: list[LossOperation]) -> list[Array]:
        return [self._graph.values[head.inputs[_ROW_NUMBERS]] for head in heads]

    def _probe(self, slots: list[Slot]) -> BySlot:
        """One probe for all these values together, cut into their shapes."""
        values = [self._graph.values[slot] for slot in slots]
        numbers, probe = random_probe((sum(value.size for value in values),)), {}
        for slot, value in zip(slots, values, strict=True):
            probe[slot] = jnp.asarray(numbers[: value.size].reshape(value.shape), value.dtype)
            numbers = numbers[value.size :]
        return probe

    def _products(
        self, slots: list[Slot], hessian_times: Callable[[BySlot], BySlot]
    ) -> list[BySlot]:
        probe = self._probe(slots)
        times_ones = hessian_times(jax.tree.map(jnp.ones_like, probe))
        times_probe = hessian_times(probe)
        off_diagonal = {
            slot: abs(times_probe[slot] - times_ones[slot] * probe[slot]) for slot in slots
        }
        largest = jnp.stack([each.max() for each in off_diagonal.values()]).max()
        strongest = jax.tree.map(lambda each: (each == largest).astype(each.dtype), off_diagonal)
        return [times_ones, times_probe, hessian_times(strongest)]

    def _square_results(self, marker: LossOperation) -> tuple[tuple[str, tuple[int, ...]], ...]:
        results = [
            (operation.name, jnp.shape(self._graph.values[operation.outputs[0]]))
            for operation in self._graph.operations_after(marker)
        ]
        return tuple((name, shape) for name, shape in results if len(set(shape)) < len(shape))


def _is_head(operation: LossOperation) -> bool:
    return operation.marker is not None and operation.marker.kind is MarkerKind.HEAD
