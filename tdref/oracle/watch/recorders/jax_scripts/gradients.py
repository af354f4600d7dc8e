"""Replaces `jax.grad` and `jax.value_and_grad`, so that each loss is read when it runs.

The script gets its loss and its other results as usual. The gradient that it gets is zero, except
at the version of each head that the loss trains: see `networks.py`. So no other weight moves, and
neither does SAC's α.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
from jax import Array

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.derivatives import LossDerivatives
from tdref.oracle.watch.recorders.jax_scripts.host import HostFunction, Tree
from tdref.oracle.watch.recorders.jax_scripts.loss_graph import LossGraph
from tdref.oracle.watch.recorders.jax_scripts.markers import Markers
from tdref.oracle.watch.recorders.jax_scripts.updates import UpdateLog
from tdref.oracle.watch.recorders.patches import Patches

Function = Callable[..., Tree]
_BYTES_IN_FLOAT32 = 4


class GradientRecorder:
    """`before_reading` is told the line of each gradient while the script is traced."""

    def __init__(
        self,
        patches: Patches,
        markers: Markers,
        log: UpdateLog,
        is_paused: Callable[[], bool],
        before_reading: Callable[[str], None],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._patches = patches
        self._markers = markers
        self._log = log
        self._is_paused = is_paused
        self._before_reading = before_reading
        self._give_up = give_up
        patches.wrap(jax, "grad", self._grad)
        patches.wrap(jax, "value_and_grad", self._value_and_grad)

    def hook_optax(self, optax: ModuleType) -> None:
        for owner in (optax, optax.losses):
            self._patches.wrap(owner, "huber_loss", self._squared_in_place_of_huber)

    def _squared_in_place_of_huber(
        self,
        huber: Callable[..., Array],
        predictions: Array,
        targets: Array | None = None,
        *args: object,
        **kwargs: object,
    ) -> Array:
        """Both losses have the same target, but the linear part of Huber's loss would hide it."""
        errors = predictions if targets is None else predictions - targets
        # Between pairs of quantiles, Huber's threshold is a part of the loss that is judged.
        is_between_quantiles = jnp.ndim(errors) > 1 and min(jnp.shape(errors)[-2:]) > 1
        if self._is_paused() or is_between_quantiles:
            return huber(predictions, targets, *args, **kwargs)
        self._log.note_huber_loss()
        return jnp.square(errors) / 2

    def _grad(
        self,
        grad: Callable[..., Function],
        fun: Function,
        argnums: int | Sequence[int] = 0,
        has_aux: bool = False,
        *options: object,
        **named_options: object,
    ) -> Function:
        real = grad(fun, argnums, has_aux, *options, **named_options)

        @functools.wraps(real)
        def gradient(*args: Tree, **kwargs: Tree) -> Tree:
            if self._is_paused():
                return real(*args, **kwargs)
            result, gradients = self._read(fun, argnums, args, kwargs)
            return (gradients, result[1]) if has_aux else gradients

        return gradient

    def _value_and_grad(
        self,
        value_and_grad: Callable[..., Function],
        fun: Function,
        argnums: int | Sequence[int] = 0,
        *options: object,
        **named_options: object,
    ) -> Function:
        real = value_and_grad(fun, argnums, *options, **named_options)

        @functools.wraps(real)
        def value_and_gradient(*args: Tree, **kwargs: Tree) -> Tree:
            if self._is_paused():
                return real(*args, **kwargs)
            return self._read(fun, argnums, args, kwargs)

        return value_and_gradient

    def _read(
        self,
        function: Function,
        argnums: int | Sequence[int],
        args: Sequence[Tree],
        kwargs: dict[str, Tree],
    ) -> tuple[Tree, Tree]:
        """What the function returns, and the gradients that the script gets."""
        line = limits.calling_line()
        self._before_reading(line)
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        named_leaves, structure = jax.tree.flatten_with_path(tuple(args[i] for i in positions))
        parameters = [jnp.asarray(leaf) for _, leaf in named_leaves]

        def function_of_parameters(*leaves: Array) -> Tree:
            arguments = list(args)
            for position, tree in zip(
                positions, jax.tree.unflatten(structure, leaves), strict=True
            ):
                arguments[position] = tree
            return function(*arguments, **kwargs)

        graph, read_result = self._trace(function_of_parameters, parameters)
        if hiding := graph.operation_hiding_markers():
            self._give_up(limits.network_inside(hiding.name, line))
        derivatives = LossDerivatives(graph)
        one = jnp.ones((), jnp.float32)
        if derivatives.groups:
            derivatives.change_policy(self._policy_change)
            arrays = derivatives.arrays()
            for dtype in {each.dtype for group in arrays for each in group.gradient}:
                if dtype.itemsize < _BYTES_IN_FLOAT32:
                    self._give_up(limits.half_precision(dtype.name))
            # XLA leaves out a gradient that is not used, but never a `debug.callback`.
            jax.debug.callback(HostFunction(self._log.note_line_reached, (line,)))
            record = HostFunction(self._log.record_gradient, (line, derivatives.forms()))
            one = record.add_to_program(one, one, arrays)
        elif all(parameter.size == 1 for parameter in parameters):
            names = tuple(jax.tree_util.keystr(path) for path, _ in named_leaves)
            one = HostFunction(self._log.record_scalars, (names,)).add_to_program(
                one, one, parameters
            )
        else:
            self._give_up(limits.no_planted_layer(line, self._markers.has_heads))

        # The product keeps XLA from leaving the callback out.
        leaves = [each * one.astype(each.dtype) for each in derivatives.gradient_of_versions()]
        gradients = jax.tree.unflatten(structure, leaves)
        return read_result(), gradients[0] if isinstance(argnums, int) else gradients

    def _policy_change(self, values: Array, row_numbers: Array, are_logits: bool) -> Array:
        change = HostFunction(self._log.policy_change, (are_logits,))
        return change.add_to_program(values, values, row_numbers)

    def _trace(
        self, function: Function, parameters: list[Array]
    ) -> tuple[LossGraph, Callable[[], Tree]]:
        """The function's graph, and a way to get its result. Not all of that need be arrays."""
        flattened: list[Tree] = []

        def arrays_in_result(*leaves: Array) -> list[Array]:
            flattened[:] = jax.tree.flatten(function(*leaves))
            loss, *others = flattened[0]
            return [loss, *(leaf for leaf in others if isinstance(leaf, Array))]

        def read_result() -> Tree:
            loss, *arrays = (jnp.asarray(graph.values[slot]) for slot in graph.results)
            (_, *others), structure = flattened
            others = [arrays.pop(0) if isinstance(leaf, Array) else leaf for leaf in others]
            return structure.unflatten([loss, *others])

        jaxpr = jax.make_jaxpr(arrays_in_result)(*parameters)
        graph = LossGraph(jaxpr, parameters, self._markers.marker_at)
        return graph, read_result
