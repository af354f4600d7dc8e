"""Marks values in a traced program, so that they can be found in a loss's jaxpr.

A marker is a call of a jitted function that returns its first operand. It passes through `jit` and
`vmap` like any other operation, and is recognised by that function's name. Its other operands are
what the reader of the loss needs to know about the value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

import jax
from jax import Array
from jax.extend.core import JaxprEqn

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.recorders.jax_scripts import limits


class MarkerKind(Enum):
    """Each comment lists the operands."""

    HEAD = auto()  # Planted outputs, their row numbers, a sample of the weights, and the inputs.
    LOG_PROB = auto()  # Log-probabilities, and their actions.
    ENTROPY = auto()  # A distribution's entropy.
    NOT_JUDGED = auto()  # A value whose gradient must not count towards any head, as a sample.


@dataclass(frozen=True)
class Marker:
    kind: MarkerKind
    module_path: tuple[str, ...] = ()  # Tells apart the heads of one loss.


class Markers:
    def __init__(self, give_up: Callable[[Doubt], None]) -> None:
        self._give_up = give_up
        self._functions: dict[Marker, Callable[..., Array]] = {}
        self._marker_of_name: dict[str, Marker] = {}

    @property
    def has_heads(self) -> bool:
        return any(marker.kind is MarkerKind.HEAD for marker in self._functions)

    def mark(self, marker: Marker, value: Array, *others: Array) -> Array:
        if marker not in self._functions:
            self._functions[marker] = self._new_function(marker)
        with jax.disable_jit(False):
            return self._functions[marker](value, *others)

    def marker_at(self, equation: JaxprEqn) -> Marker | None:
        return self._marker_of_name.get(str(equation.params.get("name")))

    def _new_function(self, marker: Marker) -> Callable[..., Array]:
        @jax.custom_jvp
        def first_operand(value: Array, *others: Array) -> Array:
            return value

        # tdref's own `grad` never differentiates a marker, so whatever does is something else.
        @first_operand.defjvp
        def differentiate(values: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
            if marker.kind is MarkerKind.HEAD:
                self._give_up(limits.other_derivative())
            return values[0], tangents[0]

        def marked(*operands: Array) -> Array:
            return first_operand(*operands)

        marked.__name__ = f"tdref_marker_{len(self._functions)}"
        self._marker_of_name[marked.__name__] = marker
        return jax.jit(marked)
