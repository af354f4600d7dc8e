"""Faults, and hypotheses about what the tested code computes.

A `Plan` describes how a reference function computes its result. A fault is a named mistake, such
as "truncation-as-termination". People write one mistake in several ways, which give different
numbers. Each way is a *form* of the fault: a function that turns a plan into the faulty plan.
A hypothesis is the reference with zero or more faults, each in one of its forms.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Literal, NamedTuple

from tdref.oracle.case import Case
from tdref.oracle.plan import Change, Plan, Stage


class Scale(NamedTuple):
    """A factor by which a correct loss may differ from the reference's, as a sum from a mean."""

    of: Callable[[Case], float]  # The factor for one case. It may depend on the batch size.
    text: str  # How a report describes the scaled loss.


UNSCALED = Scale(lambda case: 1, "")


class Fault(NamedTuple):
    """A named mistake.

    Attributes:
        name: What reports call it, and what users pass as `variant` if they intend it.
        cause: What the faulty code does, for the report.
        fix: What it should do, for the report.
        forms: The ways to write the mistake. One of them must explain all the evidence.
        yields_to: Another fault, which is reported instead if the evidence fits both.
        early: Whether it changes the inputs, and so must be applied before a coding style.
    """

    name: str
    cause: str
    fix: str
    forms: tuple[Change, ...] = ()
    yields_to: str = ""
    early: bool = False

    def with_forms(self, forms: Iterable[Change]) -> "Fault":
        """The same fault, written in these other forms, as another reference needs it."""
        return self._replace(forms=tuple(forms))


def by_name(*faults: Fault) -> dict[str, Fault]:
    """A reference's faults, in the order they apply. Of two with one name, the later is kept."""
    return {fault.name: fault for fault in faults}


def forms(change: Callable[..., Plan], /, **options: Iterable[object]) -> tuple[Change, ...]:
    """One form for each combination of the values of `change`'s keyword arguments."""
    combinations = (dict(zip(options, each, strict=True)) for each in product(*options.values()))
    return tuple(partial(change, **chosen) for chosen in combinations)


def replacing(stage: Stage, *others: Stage) -> tuple[Change, ...]:
    """One form for each of `others`, which is run in place of `stage`."""
    return forms(Plan.with_stage, stage=[stage], other=others)


class Parameters(NamedTuple):
    """What a hypothesis assumes where the evidence does not state it. A fit starts from these.

    Attributes:
        gamma: The discount.
        lam: The λ of GAE.
        gain: Normalised advantages are `gain` times the true ones, plus `offset`.
        offset: See `gain`.
        ends: How to read episode ends that have only a `done` flag.
    """

    gamma: float = 0.9
    lam: float = 0.8
    gain: float = 1.0
    offset: float = 0.0
    ends: Literal["unknown", "terminated", "truncated"] = "unknown"


class Hypothesis(NamedTuple):
    """The reference with some faults. With no arguments, it is the reference itself."""

    names: tuple[str, ...] = ()  # Of the faults.
    changes: tuple[Change, ...] = ()  # One form of each fault, and perhaps a coding style.
    scale: Scale = UNSCALED
    parameters: Parameters = Parameters()

    def applied_to(self, plan: Plan) -> Plan:
        for change in self.changes:
            plan = change(plan)
        return plan

    def factor(self, case: Case) -> float:
        return self.scale.of(case)

    def with_parameters(self, **values: float | str) -> "Hypothesis":
        """This hypothesis with some of its parameters changed."""
        return self._replace(parameters=self.parameters._replace(**values))  # type: ignore[arg-type]
