"""Recovers the formula that a subject computes, by calling it on unit inputs.

With the episode ends fixed, most references are linear in rewards, values and maxima of values. A
unit input gives one weight, and a grid of γ and λ gives it as a polynomial. A formula counts only
once it has predicted the counterexample and fresh inputs.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import product
from operator import attrgetter

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.tolerance import Discrepancy, magnitude
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.form import is_half_precision
from tdref.oracle.formula import GREEK, Formula, Formulas, Polynomial, Unknown

Entry = Callable[[Case], float]

_GRID = (1.0, 0.5, 0.25, 0.75, 0.125, 0.875, 0.375)  # Exact, and not 0, where subjects branch.
_MOST_CALLS = 1500
_DENOMINATORS = (1, 10, 12, 100, 10**3, 1024, *(10**k for k in range(4, 16)))
_FRESH_SIZES = (1, 4, 64, 1 / 16) * 4


def recover(
    context: CheckContext, case: Case, where: Discrepancy, hypothesis: Hypothesis
) -> Formulas | None:
    """Both formulas for the entry at `where`, if the case is small and the reference has one."""
    too_large = max(case.shape[0], *case.sizes().values(), 0) > MEDIUM_STEPS or case.shape[1] > 1
    if too_large or is_half_precision(context.epsilon) or where.output == NORMALIZED:
        return None

    def expected(probe: Case) -> float:
        outputs = context.predict(Trial(probe), hypothesis)
        return hypothesis.factor(probe) * outputs[where.output][where.position]

    def got(probe: Case) -> float:
        trial = context.attempt(probe)
        return np.nan if trial.problem else trial.outputs[where.output][where.position]

    free = tuple(name for name in GREEK if name in case.scalars.keys() - context.scope.fixed)
    # If the weights are no polynomials, as with a branch on γ, they are still numbers here.
    formulas = None
    for scalars in dict.fromkeys([free, ()]):
        prober = _Prober(context, case, scalars)
        if (right := prober.formula(expected)) is not None:
            if (actual := prober.formula(got)) is not None:
                return Formulas(right, actual) if actual != right else None
            formulas = formulas or (Formulas(right, None) if prober.bends(got) else None)
    return formulas


class _Prober:
    """Finds formulas on cases like this one, as polynomials in `scalars`."""

    def __init__(self, context: CheckContext, case: Case, scalars: tuple[str, ...]) -> None:
        self.context, self.case, self.scalars = context, case, scalars
        self.zero = case.with_terms(np.zeros_like)

    def formula(self, entry: Entry) -> Formula | None:
        def settled(probe: Case) -> float:
            fit = self.context.settle(probe)
            return entry(fit) if fit is not None and fit.scalars == probe.scalars else np.nan

        slack, ordinary = 16 * self.context.epsilon, _GRID[3 : 3 + len(self.scalars)]
        at_one_point = self._weights(settled, self._variables(), ordinary)
        used = [variable for variable, weight in at_one_point.items() if not abs(weight) < slack**2]
        side = min(self.case.shape[0] + max(2, len(self.scalars)), len(_GRID))
        if side ** len(self.scalars) * len(used) > _MOST_CALLS:
            return None
        points = list(product(_GRID[:side], repeat=len(self.scalars)))
        measured = [self._weights(settled, used, point) for point in points]
        weights = {}
        for variable in used:
            values = np.array([each[variable] for each in measured])
            polynomial = _polynomial(np.array(points), values, side, slack)
            if polynomial is None:
                return None
            if polynomial:
                weights[variable] = polynomial

        formula = Formula(self.scalars, weights)
        for probe in (self.case, *self._fresh_cases()):
            value = formula.evaluate(probe)
            if not abs(entry(probe) - value) <= slack * (
                magnitude(probe) * len(weights) + abs(value)
            ):
                return None
        return formula

    def bends(self, entry: Entry) -> bool:
        """Whether doubling the rewards and values is seen not to double their effect."""

        def curvature(case: Case) -> float:
            none, once, twice = (entry(case.with_terms(partial(np.multiply, k))) for k in range(3))
            return abs(twice - 2 * once + none) / (abs(once) + magnitude(case))

        return any(curvature(case) > 1e-3 for case in (self.case, *self._fresh_cases()))

    def _weights(
        self, entry: Entry, variables: list[Unknown], point: tuple[float, ...]
    ) -> dict[Unknown, float]:
        zero = self.zero.with_scalars(**dict(zip(self.scalars, point, strict=True)))
        constant = entry(zero) if Unknown() in variables else 0
        # One probed entry leaves a maximum at 0. A whole row moves it, with every entry.
        weights = {v: (entry(_probed(zero, v)) - constant) * v.probe for v in variables if v.array}
        for row in filter(attrgetter("is_extreme"), weights):
            weights[row] -= sum(
                weight
                for variable, weight in weights.items()
                if (variable.array, variable.position[:-1]) == (row.array, row.position)
            )
        return weights | {Unknown(): constant}

    def _variables(self) -> list[Unknown]:
        """What can be set freely, in the order that a formula lists it."""
        variables = []
        for name in self.case.terms():
            shape, in_table = self.case.raw(name).shape, name in self.case.tables
            variables += [Unknown(name, position, in_table) for position in np.ndindex(shape)]
            if len(shape) > (1 if in_table else 2):
                variables += [Unknown(name, row, in_table, True) for row in np.ndindex(shape[:-1])]

        def is_free(variable: Unknown) -> bool:
            settled = self.context.settle(_probed(self.zero, variable))
            return settled is not None and variable.value(settled) == variable.probe

        def order(variable: Unknown) -> tuple[int, ...]:
            # Rewards first and the row's own value last, as in r₀ + γ·V′₀ − V₀.
            if variable.in_table:
                return (-1,)
            is_value = variable.array != self.case.terms()[0]
            is_next = variable.array.startswith("next")
            return is_value, -(2 * variable.position[0] + is_next) * is_value

        return [*sorted(filter(is_free, variables), key=order), Unknown()]

    def _fresh_cases(self) -> Iterator[Case]:
        rng, case = np.random.default_rng(0), self.case
        for size in _FRESH_SIZES:
            drawn = {
                name: case.form.representable(size * rng.standard_normal(case.raw(name).shape))
                for name in case.terms()
            }
            point = {name: float(rng.uniform(0.05, 1)) for name in self.scalars}
            if fresh := self.context.settle(case.with_arrays(**drawn).with_scalars(**point)):
                yield fresh


def _probed(zero: Case, variable: Unknown) -> Case:
    array = zero.raw(variable.array).copy()
    array[variable.position] = variable.probe
    return zero.with_arrays(**{variable.array: array})


def _polynomial(
    points: np.ndarray, values: np.ndarray, side: int, slack: float
) -> Polynomial | None:
    """The polynomial of least degree and plainest coefficients that passes through the values."""
    if not np.isfinite(values).all():
        return None
    # A weight that is one number keeps its digits even if it is small.
    slack *= max(1e-2, np.abs(values).max()) if len(values) == 1 else max(1, np.abs(values).max())
    for degrees in sorted(product(range(side), repeat=points.shape[1]), key=sum):
        powers = list(product(*(range(degree + 1) for degree in degrees)))
        basis = (points[:, None, :] ** np.array(powers)).prod(-1)
        fitted = np.linalg.lstsq(basis, values)[0]
        if np.abs(basis @ fitted - values).max() > slack:
            continue
        for denominator in _DENOMINATORS:
            plain = [Fraction(round(c * denominator), denominator) for c in fitted]
            if np.abs(basis @ np.array(plain, float) - values).max() <= slack:
                return {p: c for p, c in zip(powers, plain, strict=True) if c}
    return None
