"""What the checker needs to know about a reference function."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

import tdref
from tdref.arguments import ARGUMENTS, OBJECT, OPTIONS
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import UNSCALED, Fault, Hypothesis, Scale
from tdref.oracle.form import LAYOUTS, Form, read_output
from tdref.oracle.plan import Change, Plan

Outputs = dict[str, np.ndarray]
_PINNED_BY = {"steps": "steps", "atoms": "atoms", "groups": "group_size"}  # Arrays, in `fixed`.


@dataclass(frozen=True)
class Reference:
    """The description of one reference function. A family fills in the methods."""

    name: str
    outputs: tuple[str, ...]  # What the function returns, in order.
    faults: Mapping[str, Fault] = field(compare=False, repr=False)
    label: str | None = None  # What a report calls the first output.

    derived: ClassVar[tuple[str, ...]] = ()  # Further outputs that a subject may return.
    layouts: ClassVar[tuple[str, ...]] = LAYOUTS  # The first is the default.
    on_request: ClassVar[tuple[str, ...]] = ()  # Parameters that a subject gets only by name.

    @property
    def function(self) -> Callable[..., Any]:
        return getattr(tdref, self.name)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return {name: each for name, each in parameters.items() if name != "differentiable"}

    @property
    def pinnable(self) -> list[str]:
        """The parameters that `fixed` may pin."""
        known = {name: ARGUMENTS[name] for name in self.parameters if name not in OPTIONS}
        numbers = [k for k, a in known.items() if not (a.axes or a.kind is OBJECT)]
        return numbers + [_PINNED_BY[name] for name in known if name in _PINNED_BY]

    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        return Form(layout, array, dtype, device)

    def sizes(self, asked: frozenset[str]) -> dict[str, int]:
        """The axes whose size follows from what the subject asks for."""
        return {}

    def settled(self, case: Case) -> Case:
        """The case, changed so that rounding cannot tip a choice that a right subject makes."""
        return case

    def arguments(self, case: Case) -> dict[str, Any]:
        """The reference function's arguments, in float64."""
        known = {"time_axis": 0} | case.rows | case.scalars | case.tables
        return {name: known[name] for name in self.parameters if name in known}

    def expected(self, case: Case) -> Outputs:
        """Every output, by the reference function itself."""
        return self._named(self.function(**self.arguments(case)))

    def _named(self, result: Any) -> Outputs:
        return dict(zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True))

    def inputs(self, case: Case) -> dict[str, Any]:
        """A one-column case's arguments as plain data, for test vectors."""
        arguments = self.arguments(case)
        return {
            name: case.rows[name][:, 0] if name in case.rows else value
            for name, value in arguments.items()
            if name != "time_axis" and value is not None
        }

    def exact(self, case: Case) -> Outputs:
        """The function's outputs on `inputs`, for a case of fractions."""
        return self._named(self.function(**self.inputs(case)))

    def plan(self, case: Case) -> Plan:
        """The plan of the reference itself."""
        known = case.scalars | case.rows
        inputs: Any = {name: known[name] for name in Plan._fields if name in known}
        plan = Plan(case, **inputs)
        return plan.with_flags(plan.terminated, plan.truncated) if "terminated" in known else plan

    def evaluate(self, plan: Plan) -> Outputs:
        """Every output, by an implementation that does as `plan` says."""
        raise NotImplementedError

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        """Ways of writing the code that are right, but change what a fault in it does."""
        return ()

    def error_growth(self, case: Case, varied: bool) -> float:
        """How many steps' rounding errors can add up in one result."""
        known = case.scalars | case.rows
        decay = known.get("lam", 1) * (1 if varied and "lam" in known else known["gamma"])
        return horizon(np.max(decay), case.shape[0])

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """The size at which a step rounds, in the result's unit, given that of its terms."""
        return magnitude

    def compared(self, case: Case) -> np.ndarray | None:
        """Which entries of an output count, if not all."""
        return None

    def nearest(
        self,
        hypothesis: Hypothesis,
        case: Case,
        got: np.ndarray,
        epsilon: float,
        stated: Collection[str],
    ) -> tuple[np.ndarray, float] | None:
        """The right result nearest to `got` and its allowance, where several are right.

        `stated` holds the names that the subject takes or that are fixed.
        """
        return None

    def notes(self, case: Case, got: Outputs, stated: Collection[str]) -> Iterator[str]:
        """Which of several right results a subject gives."""
        return iter(())

    def read(self, result: Any, arguments: dict[str, Any], case: Case) -> np.ndarray:
        """One output of the subject as the oracle keeps it. Raises `ValueError` if it cannot be."""
        shape = case.form.arrange(np.empty(case.shape, bool)).shape
        return case.form.time_major(with_shape(read_output(result), shape))

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        """What a report calls one entry of an output."""
        name = self.label if self.label and output == self.outputs[0] else output
        return f"{name}{list(case.form.index(*index))}"

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        """The factors by which a right subject's output may exceed the reference's."""
        return [UNSCALED]


def horizon(decay: float, steps: int) -> float:
    """The most that weights can sum to, if each is `decay` times the last."""
    return steps if decay >= 1 else min(steps, 1 / (1 - decay))


def with_shape(output: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if output.shape != shape:
        raise ValueError(f"it has shape {output.shape}, and should have shape {shape}")
    return output
