"""How a user's loss function is compared with tdref's: by its gradient, up to a positive factor.

The value of a loss does not show whether its target was detached, but the gradient does. And a
factor that is constant during a run only changes the learning rate. So a sum may replace a mean.

`Loss` is the base class that describes one of tdref's own losses (a *reference*). A `Case` is one
generated test input, and its `form` is the layout, library and dtype that the user's function gets.
A `Scale` is one candidate for the factor, with the words that a report uses for it. The caller
accepts a candidate only if it fits every case.
"""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import combinations
from typing import ClassVar

import numpy as np

from tdref.arrays import Array, is_tensor
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import UNSCALED, Scale
from tdref.oracle.diagnose.regression import fit_scale
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import Form, one_of
from tdref.oracle.jax_network import Gradients

_NEARLY_ONE = 0.1  # If a fitted constant is this close to 1, exactly 1 is tried first.


class Loss(Reference):
    """A subclass sets `trained`, and its `read` returns the gradient as the output "loss"."""

    layouts: ClassVar[tuple[str, ...]] = ("T",)
    # Factors that depend on a case's shape or settings, each under the words that describe it.
    # A right loss may differ from the reference's by a constant times any product of them.
    scale_factors: ClassVar[Mapping[str, Callable[[Case], float]]] = {}

    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        one_of("array", array, ("numpy", "torch", "jax"))
        if array == "numpy":  # This is only the default. NumPy has no gradients.
            array = "jax" if "jax" in sys.modules and "torch" not in sys.modules else "torch"
        return Form(layout, array, dtype, device, with_gradient=self.trained)

    def expected(self, case: Case) -> Outputs:
        if case.form.array == "jax":  # The reference function needs torch, which may be missing.
            return self.evaluate(self.plan(case))
        case = replace(case, form=self.form(self.layouts[0], "torch", "float64", None))
        arguments = {name: case.view(name) for name in self.parameters}
        return {"loss": self.read(self.function(**arguments), arguments, case)}

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        """One case cannot show what its factor depends on, so list every candidate that fits."""
        fitted = fitted_scale(expected(), got)
        if fitted is None:
            return [UNSCALED]
        exact, with_constant = [], []
        for count in range(len(self.scale_factors) + 1):
            for factors in combinations(self.scale_factors, count):
                constant = fitted / self._scale(1, factors).of(case)
                with_constant.append(self._scale(constant, factors))
                if factors and abs(constant - 1) < _NEARLY_ONE:
                    exact.append(self._scale(1, factors))
        return [UNSCALED, *exact, *with_constant]

    def _scale(self, constant: float, factors: tuple[str, ...]) -> Scale:
        def of(case: Case) -> float:
            return constant * math.prod(self.scale_factors[name](case) for name in factors)

        return Scale(of, ", ".join([f"{constant:.4g} × the reference's", *factors]))


def fitted_scale(expected: Outputs, got: Outputs) -> float | None:
    """The factor that brings the expected gradient nearest to the user's, if it is positive."""
    fitted = fit_scale(expected["loss"], got["loss"])
    return fitted if 0 < fitted < np.inf else None


def backward(loss: Array, trained: list[Array]) -> list[Array | None]:
    """The gradient of the user's loss in each array, or None where it does not depend on one.

    An error's text completes the sentence "It returned ...:".
    """
    if isinstance(loss, Gradients):  # A JAX loss was differentiated when it was called.
        return loss.weights
    if not is_tensor(trained[0]):
        raise ValueError("it should be one number")
    if trained[0].grad is None:  # Otherwise the user's function has called `backward` itself.
        if is_tensor(loss) and loss.numel() != 1:
            raise ValueError(f"it has shape {tuple(loss.shape)}; return its mean or its sum")
        if not (is_tensor(loss) and loss.requires_grad):
            raise ValueError("it should be a tensor of one number that still has its gradient")
        loss.sum().backward(inputs=[array for array in trained if array.requires_grad])
    return [array.grad for array in trained]
