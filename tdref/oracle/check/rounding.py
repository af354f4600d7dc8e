"""Tells a right formula in low precision from a formula with a small slip."""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext, richest
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.families.drawing.outlines import EXACT_RATES, MEDIUM_STEPS
from tdref.oracle.form import EPSILON, is_half_precision
from tdref.oracle.formula import GREEK

_FLOOR = 16.0


def only_rounds(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis, dtype: str
) -> bool:
    """Whether the subject's errors are those of working in a precision as low as `dtype`."""
    trials = [trial for trial in trials if 2**-8 < trial.magnitude < 2**12]  # In float16's range.
    if is_half_precision(context.epsilon):
        return False
    if not context.at_precision(dtype).fits(trials, hypothesis):
        return False
    if context.reference.parameters.keys() & {"ddof", "kappa"}:
        # No input makes a root or a quantile's level exact, so only float32's bound can vouch.
        # But an error on equal numbers alone is that of a tiny ε.
        varied = [t for t in trials if any(np.ptp(t.case.rows[x]) for x in t.case.terms())]
        return dtype == "float32" and not context.fits(varied, hypothesis)
    for trial in trials:  # The bound is a worst case. Real errors on short cases are far below it.
        found = (
            context.discrepancy(trial, hypothesis) if trial.case.shape[0] <= MEDIUM_STEPS else None
        )
        if found and found.output != NORMALIZED:
            small = tolerance.allowance(
                EPSILON[dtype], 1, trial.magnitude, np.array(found.expected)
            )
            if abs(found.got - found.expected) > small * hypothesis.factor(trial.case):
                return False

    def is_right_on(case: Case | None) -> bool:
        return case is None or context.fits([context.attempt(case)], hypothesis)

    # Rounding shows on ordinary numbers, and vanishes on those that every dtype holds.
    ordinary = richest([trial.case for trial in trials])
    exact = (_exact_in_any_dtype(t.case, context) for t in trials if t.case.shape[0] < 3)
    if is_right_on(ordinary) or not all(map(is_right_on, exact)):
        return False
    # What is rounded is either γ, λ and α, or the numbers that they weigh.
    exact_weights = {name: EXACT_RATES[name] for name in _free(ordinary, context)}
    return is_right_on(ordinary.with_scalars(**exact_weights)) or _is_noisy(context, ordinary)


def _free(case: Case, context: CheckContext) -> set[str]:
    return (case.scalars.keys() & GREEK) - context.scope.fixed.keys()


def _exact_in_any_dtype(case: Case, context: CheckContext) -> Case | None:
    free = _free(case, context)
    pinned = (case.scalars[name] for name in (case.scalars.keys() & GREEK) - free)
    if (
        case.scalars.get("debias")
        or NORMALIZED in context.returns
        or any(2 * x % 1 for x in pinned)
    ):
        return None
    halves = {name: np.full(case.shape, 0.5) for name in (*GREEK, "ratios")}
    case = case.with_terms(np.sign).with_arrays(**halves)
    return context.settle(case.with_scalars(**dict.fromkeys(free, 0.5)))


def with_floor(context: CheckContext, case: Case) -> CheckContext | None:
    """Room for a subject that rounds at a fixed size, as a value normaliser does at its mean.

    Other code gives exactly the same digits when every input is scaled by a power of two, or else,
    if it adds a constant, is off by the same amount at every scale.
    """
    critic = (*case.terms()[1:], "last_value", "values_with_last")
    if "states" in case.rows or not context.scope.sees(*critic):
        return None
    floored, factors = replace(context, floor=_FLOOR), (1, 2.0**-10, 2.0**-11)
    trials = [context.attempt(case.with_terms(partial(np.multiply, f))) for f in factors]
    if any(trial.problem for trial in trials):
        return None
    if trials[0].outputs.keys() == {NORMALIZED}:
        return floored  # Its own ε hides the sign that is sought.
    for name in trials[0].outputs.keys() - {NORMALIZED}:
        plain, small, smaller = (trial.outputs[name] for trial in trials)
        error, other = small - factors[1] * plain, smaller - factors[2] * plain
        allowed = floored.allowance(trials[1], small, Hypothesis())
        if abs(error).max() <= allowed and abs(error - other).max() > abs(error).max() / 16:
            return floored
    return None


def _is_noisy(context: CheckContext, case: Case) -> bool:
    """A formula, right or wrong, grows in step with its inputs. Rounding errors do not."""
    factor = 1.37
    scaled = case.with_terms(lambda terms: case.form.representable(factor * terms))
    before, after = context.attempt(case), context.attempt(scaled)
    if before.problem or after.problem:
        return False
    return any(
        np.abs(output - before.outputs[name] * (1 if name == NORMALIZED else factor)).max()
        > context.allowance(after, output, Hypothesis())
        for name, output in after.outputs.items()
    )
