"""Recovers the formula that the function under test (the subject) computes, for the report.

Once the episode ends are fixed, one entry of a TD target is linear in the rewards, the values and
the maxima over actions. For example, r₀ + γλ·r₁ + γ(1 − λ)·V₁ − V₀. So:

1. Set one input to ±1 and all others to 0. The output then gives the weight of that input.
2. Repeat that on a grid of γ, λ and α, and fit a polynomial to each weight.
3. Accept the formula only if it predicts the output on the failing case and on new random inputs.

The same steps, applied to the reference, give the formula that was expected.

A case is one generated input. A hypothesis says what the function computes: tdref's own formula
(the reference), perhaps with some known faults.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.tolerance import Discrepancy, magnitude
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.form import is_half_precision
from tdref.oracle.formula import GREEK, Formula, Formulas, Polynomial, Unknown

# Gives one fixed entry of an output, such as advantages[0], for any case of the same shape.
EntryFunction = Callable[[Case], float]

# Values for γ, λ and α. All are exact in binary. 0 is left out, since code often branches there.
_GRID = (1.0, 0.5, 0.25, 0.75, 0.125, 0.875, 0.375)
# One value for each of α, γ and λ at which no usual weight, such as 1 − λ or γ − λ, is 0.
_GENERIC_POINT = (0.75, 0.125, 0.875)
_MOST_CALLS = 1500  # A formula that needs more calls is too slow to find and too long to read.
_ALLOWED_EPSILONS = 16  # The rounding error of a few steps.
# Coefficients are rounded to the first of these that still fits: 1/2, 1/3 and 0.99 stay readable.
_DENOMINATORS = (1, 10, 12, 100, 10**3, 1024, *(10**power for power in range(4, 16)))
_VALIDATION_SCALES = (1, 4, 64, 1 / 16) * 4  # Large and small inputs reveal clipping.
_LEAST_CURVATURE = 1e-3  # Far above rounding, so "not linear" is never said by mistake.
_SMALLEST_WEIGHT_SCALE = 1e-2  # A constant weight this small still keeps all its digits.
_CONSTANT = Unknown()  # The term that multiplies no input.


def recover_formulas(
    context: CheckContext, case: Case, wrong_entry: Discrepancy, hypothesis: Hypothesis
) -> Formulas | None:
    """The expected formula and the subject's formula for one entry, if both can be found."""
    steps, columns = case.shape
    is_too_large = columns > 1 or max([steps, *case.sizes().values()]) > MEDIUM_STEPS
    if is_too_large or is_half_precision(context.epsilon) or wrong_entry.output == NORMALIZED:
        return None

    expected_entry = partial(_expected_entry, context, hypothesis, wrong_entry)
    subject_entry = partial(_subject_entry, context, wrong_entry)
    variable = case.scalars.keys() - context.scope.fixed
    symbols = tuple(name for name in GREEK if name in variable)
    formulas = None
    # With a branch on γ the weights are not polynomials. Then try again with plain numbers.
    for each in dict.fromkeys([symbols, ()]):
        fitter = _FormulaFitter(context, case, each)
        expected = fitter.fit(expected_entry)
        if expected is None:
            continue
        got = fitter.fit(subject_entry)
        if got is not None:
            return None if got == expected else Formulas(expected, got)
        if formulas is None and fitter.is_nonlinear(subject_entry):
            formulas = Formulas(expected, None)
    return formulas


def _expected_entry(
    context: CheckContext, hypothesis: Hypothesis, entry: Discrepancy, case: Case
) -> float:
    outputs = context.predict(Trial(case), hypothesis)
    return hypothesis.factor(case) * outputs[entry.output][entry.position]


def _subject_entry(context: CheckContext, entry: Discrepancy, case: Case) -> float:
    trial = context.run_case(case)
    return np.nan if trial.problem else trial.outputs[entry.output][entry.position]


class _FormulaFitter:
    """Fits formulas for the shape and episode ends of `case`, with `symbols` such as γ and λ."""

    def __init__(self, context: CheckContext, case: Case, symbols: tuple[str, ...]) -> None:
        self.context = context
        self.case = case
        self.symbols = symbols
        self.zero_case = case.with_terms(np.zeros_like)
        self.tolerance = _ALLOWED_EPSILONS * context.epsilon

    def fit(self, entry: EntryFunction) -> Formula | None:
        """The formula that `entry` computes, or None if no linear formula predicts it."""
        generic = self._weights_at(_GENERIC_POINT[: len(self.symbols)], entry, self._inputs())
        used = [each for each, weight in generic.items() if not abs(weight) < self.tolerance**2]

        # The degree of a weight grows with the number of steps, and the grid must exceed it.
        grid_size = min(self.case.shape[0] + max(2, len(self.symbols)), len(_GRID))
        points = list(product(_GRID[:grid_size], repeat=len(self.symbols)))
        if len(points) * len(used) > _MOST_CALLS:
            return None
        measured = [self._weights_at(point, entry, used) for point in points]

        weights = {}
        for each in used:
            values = np.array([at_point[each] for at_point in measured])
            polynomial = _fit_polynomial(np.array(points), values, grid_size, self.tolerance)
            if polynomial is None:
                return None
            if polynomial:  # An empty polynomial is 0.
                weights[each] = polynomial
        formula = Formula(self.symbols, weights)
        return formula if self._predicts(formula, entry) else None

    def is_nonlinear(self, entry: EntryFunction) -> bool:
        """Whether doubling all rewards and values is seen not to double their effect."""
        for case in self._validation_cases():
            zero, once, twice = (entry(case.with_terms(partial(np.multiply, k))) for k in range(3))
            curvature = abs(twice - 2 * once + zero) / (abs(once) + magnitude(case))
            if curvature > _LEAST_CURVATURE:
                return True
        return False

    def _predicts(self, formula: Formula, entry: EntryFunction) -> bool:
        for case in self._validation_cases():
            predicted = formula.evaluate(case)
            allowed = self.tolerance * (magnitude(case) * len(formula.weights) + abs(predicted))
            if not abs(entry(case) - predicted) <= allowed:  # Also false for NaN.
                return False
        return True

    def _weights_at(
        self, point: tuple[float, ...], entry: EntryFunction, inputs: list[Unknown]
    ) -> dict[Unknown, float]:
        """The weight of each input, when the symbols have the values in `point`."""
        zero_case = self.zero_case.with_scalars(**dict(zip(self.symbols, point, strict=True)))
        constant = self._measure(entry, zero_case) if _CONSTANT in inputs else 0
        weights = {
            each: (self._measure(entry, _with_unit_input(zero_case, each)) - constant) * each.probe
            for each in inputs
            if each != _CONSTANT
        }
        # Setting one action's value to −1 leaves the maximum at 0. Setting all of them moves the
        # maximum, but also every single value, so their weights must be taken out again.
        for maximum in [each for each in weights if each.is_extreme]:
            weights[maximum] -= sum(
                weight
                for each, weight in weights.items()
                if each.array == maximum.array and each.position[:-1] == maximum.position
            )
        return weights | {_CONSTANT: constant}

    def _measure(self, entry: EntryFunction, case: Case) -> float:
        valid = self.context.constrain(case)
        if valid is None or valid.scalars != case.scalars:
            return np.nan
        return entry(valid)

    def _inputs(self) -> list[Unknown]:
        """Every reward, value and maximum that can be set alone, in the order of a formula."""
        inputs = []
        for name in self.case.terms():
            shape, in_table = self.case.raw(name).shape, name in self.case.tables
            inputs += [Unknown(name, position, in_table) for position in np.ndindex(shape)]
            has_action_axis = len(shape) > (1 if in_table else 2)
            if has_action_axis:
                rows = np.ndindex(shape[:-1])
                inputs += [Unknown(name, row, in_table, is_extreme=True) for row in rows]
        independent = filter(self._is_independent, inputs)
        return [*sorted(independent, key=self._place_in_formula), _CONSTANT]

    def _is_independent(self, each: Unknown) -> bool:
        """Inside an episode, for example, a next value is only a copy of the following value."""
        valid = self.context.constrain(_with_unit_input(self.zero_case, each))
        return valid is not None and each.value(valid) == each.probe

    def _place_in_formula(self, each: Unknown) -> tuple[int, ...]:
        """A table's entries, then rewards, then values from the latest on: r₀ + γ·V′₀ − V₀."""
        if each.in_table:
            return (0,)
        if each.array == self.case.terms()[0]:
            return (1,)
        return 2, -each.position[0], not each.array.startswith("next")

    def _validation_cases(self) -> Iterator[Case]:
        """The failing case, then random ones with the same shape and episode ends."""
        rng, case = np.random.default_rng(0), self.case
        yield case
        for scale in _VALIDATION_SCALES:
            arrays = {
                name: case.form.representable(scale * rng.standard_normal(case.raw(name).shape))
                for name in case.terms()
            }
            point = {name: float(rng.uniform(0.05, 1)) for name in self.symbols}
            if valid := self.context.constrain(case.with_arrays(**arrays).with_scalars(**point)):
                yield valid


def _with_unit_input(zero_case: Case, unknown: Unknown) -> Case:
    array = zero_case.raw(unknown.array).copy()
    array[unknown.position] = unknown.probe
    return zero_case.with_arrays(**{unknown.array: array})


def _fit_polynomial(
    points: NDArray[np.float64], values: NDArray[np.float64], grid_size: int, tolerance: float
) -> Polynomial | None:
    """The polynomial through the values with the lowest degree and the roundest coefficients."""
    if not np.isfinite(values).all():
        return None
    least_scale = _SMALLEST_WEIGHT_SCALE if len(values) == 1 else 1
    allowed = tolerance * max(least_scale, np.abs(values).max())
    for degrees in sorted(product(range(grid_size), repeat=points.shape[1]), key=sum):
        exponents = list(product(*(range(degree + 1) for degree in degrees)))
        monomials = (points[:, None, :] ** np.array(exponents)).prod(-1)
        fitted = np.linalg.lstsq(monomials, values, rcond=None)[0]
        if np.abs(monomials @ fitted - values).max() > allowed:
            continue
        for denominator in _DENOMINATORS:
            rounded = [Fraction(round(each * denominator), denominator) for each in fitted]
            if np.abs(monomials @ np.array(rounded, float) - values).max() <= allowed:
                terms = zip(exponents, rounded, strict=True)
                return {powers: coefficient for powers, coefficient in terms if coefficient}
    return None
