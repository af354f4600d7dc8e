"""A fault is a named way to differ from a reference. A hypothesis is the reference plus some faults."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from tdref.oracle.case import Case
from tdref.oracle.plan import Change, Plan, Step


class Scale(NamedTuple):
    """By how much a right loss exceeds the reference's."""

    of: Callable[[Case], float]
    text: str  # What the loss is then, for a report.


UNSCALED = Scale(lambda case: 1, "")


class Fault(NamedTuple):
    name: str
    cause: str
    fix: str
    forms: tuple[Change, ...] = ()  # The ways to write it. One must match on all the evidence.
    yields_to: str = ""  # Where the evidence cannot tell the two apart, that fault says it better.
    early: bool = False  # Whether it changes inputs that a style then reads.

    def written(self, forms: Iterable[Change]) -> "Fault":
        """The same fault, as the code of another family would have it."""
        return self._replace(forms=tuple(forms))


def by_name(*faults: Fault) -> dict[str, Fault]:
    """A reference's faults, in the order they apply. A later one takes its namesake's place."""
    return {fault.name: fault for fault in faults}


def forms(change: Callable[..., Plan], /, **options: Iterable[Any]) -> tuple[Change, ...]:
    """One form for each combination of the options."""
    combinations = (dict(zip(options, each, strict=True)) for each in product(*options.values()))
    return tuple(partial(change, **chosen) for chosen in combinations)


def replacing(step: Step, *others: Step) -> tuple[Change, ...]:
    """One form for each other way to do a step."""
    return forms(Plan.with_step, step=[step], other=others)


class Hypothesis(NamedTuple):
    names: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    scale: Scale = UNSCALED
    parameters: Any = None  # The numbers that the evidence left open, as fitted to it.

    def applied_to(self, plan: Plan) -> Plan:
        for change in self.changes:
            plan = change(plan)
        return plan

    def factor(self, case: Case) -> float:
        return self.scale.of(case)
