"""Tells rounding in the function under test (the subject) from a small error in its formula.

Both give small differences from the reference, but they behave differently. Rounding errors vanish
on inputs that every dtype holds exactly, such as 0, ±1 and ½, and they change irregularly when the
inputs are scaled. The error of a wrong formula stays on exact inputs, and scales with the inputs.

A case is one generated input, and a trial is one call of the function on a case. A hypothesis says
what the function computes: tdref's own formula (the reference), perhaps with some known faults. A
case's "terms" are its rewards and values, and its "rates" are γ, λ and α.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext, typical_case
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.families.drawing.outlines import EXACT_RATES, MEDIUM_STEPS
from tdref.oracle.form import EPSILON, is_half_precision
from tdref.oracle.formula import GREEK

# Between these sizes, float16 neither overflows nor loses digits to underflow.
_SMALLEST_MAGNITUDE, _LARGEST_MAGNITUDE = 2**-8, 2**12
_MOST_EXACT_STEPS = 2  # Longer sums need more digits than bfloat16 has.
_INEXACT_FACTOR = 1.37  # Not a power of two, so multiplying by it changes every digit.

# A value normaliser is allowed the rounding errors of inputs of this size. With the tolerance's
# own margin, that covers a mean of a few hundred.
_NORMALIZER_MAGNITUDE = 16.0
_TINY_FACTORS = (2.0**-10, 2.0**-11)  # Powers of two, which change no digit of a float.
_LEAST_IRREGULARITY = 1 / 16  # Two errors that differ by less than this share count as equal.


def is_only_rounding(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis, dtype: str
) -> bool:
    """Whether the subject's errors come from computing in a precision as low as `dtype`."""
    if is_half_precision(context.epsilon):
        return False
    trials = [each for each in trials if _SMALLEST_MAGNITUDE < each.magnitude < _LARGEST_MAGNITUDE]
    if not context.at_precision(dtype).fits(trials, hypothesis):
        return False

    if not context.reference.has_exact_cases:
        # No input makes a square root exact, so only float32's tight bound is evidence enough.
        # Errors only on inputs that are all equal come from a tiny ε, not from rounding.
        unequal = [trial for trial in trials if _has_unequal_inputs(trial.case)]
        return dtype == "float32" and not context.fits(unequal, hypothesis)

    short = [trial for trial in trials if trial.case.shape[0] <= MEDIUM_STEPS]
    if any(_exceeds_one_step_of_rounding(context, trial, hypothesis, dtype) for trial in short):
        return False

    def is_right_on(case: Case | None) -> bool:
        return case is None or context.fits([context.run_case(case)], hypothesis)

    ordinary = typical_case([trial.case for trial in trials])
    shortest = (trial.case for trial in trials if trial.case.shape[0] <= _MOST_EXACT_STEPS)
    exact_cases = (_with_exact_numbers(context, case) for case in shortest)
    if is_right_on(ordinary) or not all(map(is_right_on, exact_cases)):
        return False
    # What the subject rounds is either γ, λ and α, or the rewards and values.
    exact_rates = {name: EXACT_RATES[name] for name in _variable_rates(context, ordinary)}
    return is_right_on(ordinary.with_scalars(**exact_rates)) or _scales_unevenly(context, ordinary)


def _has_unequal_inputs(case: Case) -> bool:
    return any(np.ptp(case.rows[name]) for name in case.terms())


def _exceeds_one_step_of_rounding(
    context: CheckContext, trial: Trial, hypothesis: Hypothesis, dtype: str
) -> bool:
    """The usual bound is a worst case. Real rounding errors on short cases stay far below it."""
    wrong = context.discrepancy(trial, hypothesis)
    if wrong is None or wrong.output == NORMALIZED:
        return False
    one_step = tolerance.allowance(EPSILON[dtype], 1, trial.magnitude, np.array(wrong.expected))
    return abs(wrong.got - wrong.expected) > one_step * hypothesis.factor(trial.case)


def _variable_rates(context: CheckContext, case: Case) -> set[str]:
    """Those of γ, λ and α that the case has, and that the user did not fix."""
    return (case.scalars.keys() & GREEK) - context.scope.fixed.keys()


def _with_exact_numbers(context: CheckContext, case: Case) -> Case | None:
    """The case with only 0, ±1 and ½ in it, or None if its result would still need rounding."""
    variable = _variable_rates(context, case)
    fixed = (case.scalars.keys() & GREEK) - variable
    has_inexact_rate = any(case.scalars[name] not in (0, 0.5, 1) for name in fixed)
    divides = case.scalars.get("debias") or NORMALIZED in context.returns
    if has_inexact_rate or divides:
        return None
    halves = {name: np.full(case.shape, 0.5) for name in (*GREEK, "ratios")}
    case = case.with_terms(np.sign).with_arrays(**halves)
    return context.constrain(case.with_scalars(**dict.fromkeys(variable, 0.5)))


def _scales_unevenly(context: CheckContext, case: Case) -> bool:
    """Whether multiplying the rewards and values by a number fails to multiply the result by it."""
    scaled = case.with_terms(lambda terms: case.form.representable(_INEXACT_FACTOR * terms))
    before, after = context.run_case(case), context.run_case(scaled)
    if before.problem or after.problem:
        return False
    for name, output in after.outputs.items():
        factor = 1 if name == NORMALIZED else _INEXACT_FACTOR
        error = np.abs(output - factor * before.outputs[name]).max()
        if error > context.allowed_error(after, output, Hypothesis()):
            return True
    return False


def allow_for_value_normalizer(context: CheckContext, case: Case) -> CheckContext | None:
    """A context with a wider tolerance for tiny inputs, if the subject normalises its values.

    Code that subtracts a mean from the values and adds it back rounds at the size of that mean,
    however small the values are. To detect that, scale every input by two tiny powers of two.
    Ordinary code then gives exactly the same digits, and code that adds a constant is off by the
    same amount both times. Only a normaliser has small errors that differ.
    """
    critic_inputs = (*case.terms()[1:], "last_value", "values_with_last")
    if context.reference.is_tabular or not context.scope.sees(*critic_inputs):
        return None
    widened = replace(context, least_magnitude=_NORMALIZER_MAGNITUDE)
    factors = (1, *_TINY_FACTORS)
    trials = [context.run_case(case.with_terms(partial(np.multiply, each))) for each in factors]
    if any(trial.problem for trial in trials):
        return None
    if trials[0].outputs.keys() == {NORMALIZED}:
        return widened  # The ε in its own normalisation would hide the pattern.

    for name in trials[0].outputs.keys() - {NORMALIZED}:
        unscaled, first, second = (trial.outputs[name] for trial in trials)
        first_errors = first - _TINY_FACTORS[0] * unscaled
        second_errors = second - _TINY_FACTORS[1] * unscaled
        largest = abs(first_errors).max()
        is_small = largest <= widened.allowed_error(trials[1], first, Hypothesis())
        if is_small and abs(first_errors - second_errors).max() > _LEAST_IRREGULARITY * largest:
            return widened
    return None
