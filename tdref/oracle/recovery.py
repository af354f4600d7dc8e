"""Recovers the formula that a subject computes, by calling it on unit inputs.

With the episode ends fixed, most references are linear in rewards and values. A unit input gives
one weight, and a grid of γ and λ gives it as a polynomial. A formula counts only once it has
predicted the counterexample and fresh inputs.
"""

from collections.abc import Callable
from fractions import Fraction
from itertools import product

import numpy as np

from tdref.oracle.case import SUCCESSORS, Case
from tdref.oracle.comparison import Discrepancy
from tdref.oracle.examination import NORMALIZED, Examination, Theory, Trial
from tdref.oracle.formula import GREEK, Formula, Formulas, Polynomial, Variable
from tdref.oracle.schedule import MEDIUM

Entry = Callable[[Case], float]

_GRID = (1.0, 0.5, 0.25, 0.75, 0.125, 0.875, 0.375)  # Exact, and not 0, where subjects branch.
_MOST_CALLS, _FRESH_INPUTS = 1500, 8


def recover(
    examination: Examination, case: Case, where: Discrepancy, theory: Theory
) -> Formulas | None:
    """Both formulas for the entry at `where`, if the case is small and the reference linear."""
    too_large = case.shape[0] > MEDIUM or case.shape[1] > 1
    if too_large or examination.epsilon > 1e-6 or where.output in (NORMALIZED, "loss"):
        return None
    variables = _variables(case)

    def expected(probe: Case) -> float:
        settled = examination.settle(probe)
        if settled is None or settled.scalars != probe.scalars:  # The reference would refuse it.
            return np.nan
        return examination.predict(Trial(probe), theory)[where.output][where.position]

    def got(probe: Case) -> float:
        trial = examination.attempt(probe)
        return np.nan if trial.problem else trial.outputs[where.output][where.position]

    free = tuple(name for name in GREEK if name in case.scalars.keys() - examination.scope.fixed)
    # If the weights are no polynomials, as with a branch on γ, they are still numbers here.
    formulas = None
    for scalars in dict.fromkeys([free, ()]):
        right = _recover(expected, case, variables, scalars, examination.epsilon)
        if right is not None:
            actual = _recover(got, case, variables, scalars, examination.epsilon)
            if actual is not None:
                return Formulas(right, actual) if actual != right else None
            formulas = formulas or Formulas(right, None)
    return formulas


def _variables(case: Case) -> list[Variable]:
    """The entries that can be set freely, in the order that a formula lists them."""
    inside = np.append(~case.raw("dones")[:-1, 0], False) if "terminated" in case.rows else None
    determined = [later for now, later in SUCCESSORS.items() if now in case.rows]
    variables = [
        Variable(name, position, name in case.tables)
        for name in case.terms()
        for position in np.ndindex(case.raw(name).shape)
        if not (name in determined and inside is not None and inside[position[0]])
    ]

    def order(variable: Variable) -> tuple[int, ...]:
        # Rewards first and the row's own value last, as in r₀ + γ·V′₀ − V₀.
        if variable.in_table:
            return (-1,)
        is_value = variable.array not in ("rewards", "td_errors", "samples")
        is_next = variable.array.startswith("next")
        return is_value, -(2 * variable.position[0] + is_next) * is_value

    return [*sorted(variables, key=order), Variable()]


def _recover(
    entry: Entry, case: Case, variables: list[Variable], scalars: tuple[str, ...], epsilon: float
) -> Formula | None:
    zero = case.with_arrays(**{name: np.zeros_like(case.raw(name)) for name in case.terms()})
    rng = np.random.default_rng(0)
    ordinary = dict(zip(scalars, _GRID[3:], strict=False))

    def weight(variable: Variable, point: dict[str, float]) -> float:
        probe = zero.with_scalars(**point)
        if not variable.array:
            return entry(probe)
        unit = np.zeros_like(case.raw(variable.array))
        unit[variable.position] = 1
        return entry(probe.with_arrays(**{variable.array: unit}).coherent())

    constant = weight(Variable(), ordinary)
    used = [v for v in variables[:-1] if weight(v, ordinary) != constant]
    side = min(case.shape[0] + max(2, len(scalars)), len(_GRID))
    if side ** len(scalars) * len(used) > _MOST_CALLS:
        return None
    points = np.array(list(product(_GRID[:side], repeat=len(scalars))))
    measured = {
        variable: np.array(
            [weight(variable, dict(zip(scalars, p, strict=True))) for p in points.tolist()]
        )
        for variable in (*used, *([Variable()] if constant else []))
    }
    weights = {}
    for variable, values in measured.items():
        if variable.array and constant:
            values = values - measured[Variable()]
        polynomial = _polynomial(points, values, side, 16 * epsilon)
        if polynomial is None:
            return None
        if polynomial:
            weights[variable] = polynomial

    formula = Formula(scalars, weights)
    for probe in (case, *(_fresh(case, scalars, rng, k) for k in range(_FRESH_INPUTS))):
        size = max(np.abs(probe.raw(name)).max() for name in probe.terms())
        value = formula.evaluate(probe)
        if not abs(entry(probe) - value) <= 32 * epsilon * (size * len(weights) + abs(value)):
            return None
    return formula


def _fresh(case: Case, scalars: tuple[str, ...], rng: np.random.Generator, turn: int) -> Case:
    size = (1, 4, 64, 1 / 16)[turn % 4]
    drawn = {
        name: case.form.representable(size * rng.standard_normal(case.raw(name).shape))
        for name in case.terms()
    }
    point = {name: float(rng.uniform(0.05, 1)) for name in scalars}
    return case.with_arrays(**drawn).with_scalars(**point).coherent()


def _polynomial(
    points: np.ndarray, values: np.ndarray, side: int, slack: float
) -> Polynomial | None:
    """The polynomial of least degree and plainest coefficients that passes through the values."""
    if not np.isfinite(values).all():
        return None
    slack *= max(1, np.abs(values).max())
    for degrees in sorted(product(range(side), repeat=points.shape[1]), key=sum):
        powers = list(product(*(range(degree + 1) for degree in degrees)))
        basis = (points[:, None, :] ** np.array(powers)).prod(-1)
        fitted = np.linalg.lstsq(basis, values)[0]
        if np.abs(basis @ fitted - values).max() > slack:
            continue
        for denominator in (1, 16, 10**3, 10**6, 10**12):
            plain = [Fraction(c).limit_denominator(denominator) for c in fitted]
            if np.abs(basis @ np.array(plain, float) - values).max() <= slack:
                return {p: c for p, c in zip(powers, plain, strict=True) if c}
    return None
