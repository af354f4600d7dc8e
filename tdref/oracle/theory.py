"""Theories of what a piece of code computes. `check` and `audit` both name faults by them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tdref.oracle.case import Case
from tdref.oracle.families.base import Scale
from tdref.oracle.plan import Departure, Plan
from tdref.oracle.variants import VARIANTS


class Theory(NamedTuple):
    """The reference, or the reference with named departures."""

    names: tuple[str, ...] = ()
    departures: tuple[Departure, ...] = ()
    scale: Scale = (1, 0)

    def applied_to(self, plan: Plan) -> Plan:
        for departure in self.departures:
            plan = departure(plan)
        return plan

    def factor(self, case: Case) -> float:
        constant, summed = self.scale
        return constant * case.shape[0] ** summed


def combined(forms: Mapping[str, Sequence[Departure]]) -> Iterator[Theory]:
    """Every way to take one of these forms for each variant, in catalogue order."""
    names = tuple(name for name in VARIANTS if name in forms)
    return (Theory(names, chosen) for chosen in product(*(forms[name] for name in names)))


def without_yielding(found: list[Theory]) -> list[Theory]:
    """The matching theories, less those that another one says better."""
    return [theory for theory in found if not _yields(theory, found)]


def _yields(theory: Theory, rivals: list[Theory]) -> bool:
    return any(
        {*theory.names, better} - {name} == set(rival.names)
        for name in theory.names
        for better in VARIANTS[name].yields_to
        for rival in rivals
    )


def certain_names(found: list[Theory], declared: Sequence[str]) -> list[str]:
    """The variants that every matching theory shares."""
    first = found[0].names if found else ()
    return [n for n in first if n not in declared and all(n in theory.names for theory in found)]
