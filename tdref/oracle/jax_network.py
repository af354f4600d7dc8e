"""Lets `tdref.check` test a user's loss function that is written in JAX.

`check` passes the function a small linear network, and compares the gradient of its loss with the
right one. In torch, the returned loss carries its graph. A JAX loss does not, so the user's
function must be called inside `jax.grad`, which `differentiated` does.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tdref.arrays import Array
from tdref.extras import require


class JaxNetwork(NamedTuple):
    """A linear layer. As a tuple it is a pytree, so it also serves as its own `params`."""

    weight: Array  # [actions, states]

    def __call__(self, states: Array) -> Array:
        return (states[..., None, :] * self.weight).sum(-1)


class ApplyFunction:
    """Stands for `model.apply`, beside a network that stands for `params`."""

    def __call__(self, network: JaxNetwork, states: Array) -> Array:
        return network(states)

    def __repr__(self) -> str:
        return "lambda network, states: network(states)"


@dataclass(frozen=True)
class Gradients:
    """Returned in place of a loss: its gradient in each of the trained arguments."""

    weights: list[Array]


def is_jax(trained: object) -> bool:
    return isinstance(trained, JaxNetwork) or type(trained).__module__.startswith("jax")


def differentiated(
    call: Callable[[dict[str, Array]], Array], arguments: dict[str, Array], names: Sequence[str]
) -> Gradients | tuple[Gradients | None, ...]:
    """Call a loss, and return its gradient in the arguments that `names` lists.

    If the function returns a tuple, its first item is the loss. The other items become None.
    """

    def loss_and_others(trained: list[Array]) -> tuple[Array, list[None] | None]:
        result = call(arguments | dict(zip(names, trained, strict=True)))
        if type(result) is tuple:
            return result[0], [None for _ in result[1:]]
        return result, None

    gradient_of = require("jax", extra="jax").grad(loss_and_others, has_aux=True)
    gradients, others = gradient_of([arguments[name] for name in names])
    weights = [getattr(gradient, "weight", gradient) for gradient in gradients]
    return Gradients(weights) if others is None else (Gradients(weights), *others)
