"""Detects that the function under test (the subject) keeps state from one call to the next.

There are two signs. The same input gives different results at different times. Or the results
would be right for the γ, λ or episode ends of an earlier call, which the subject has cached.

A case is one generated input, and a trial is one call of the function on a case. A hypothesis says
what the function computes: tdref's own formula (the reference), perhaps with some known faults.
"""

from collections.abc import Callable

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.formula import GREEK

# For the case of one call, gives the case of the earlier call whose inputs were cached.
EarlierCase = Callable[[Case], Case]


def is_unrepeatable(
    context: CheckContext, trials: list[Trial], failed: Trial, hypothesis: Hypothesis
) -> bool:
    """Whether the case of a failed trial gives another result when it is run at another time."""
    repeats = [trial for trial in trials if trial.case is failed.case]
    repeats += [context.run_case(failed.case), context.run_case(failed.case)]
    return not all(_have_same_result(context, failed, repeat, hypothesis) for repeat in repeats)


def _have_same_result(
    context: CheckContext, first: Trial, second: Trial, hypothesis: Hypothesis
) -> bool:
    if first.problem or second.problem:
        return first.has_same_problem(second)
    for name, output in first.outputs.items():
        allowed = 2 * context.allowed_error(first, output, hypothesis)  # Both calls may round.
        if not np.allclose(output, second.outputs[name], rtol=0, atol=allowed, equal_nan=True):
            return False
    return True


def find_cached_inputs(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> EarlierCase | None:
    """If inputs cached from an earlier call explain every result: which call that is."""
    first_case = trials[0].case
    first_by_shape = {trial.case.shape: trial.case for trial in reversed(trials)}

    def first_call(case: Case) -> Case:
        return first_case

    def first_call_with_same_shape(case: Case) -> Case:
        return first_by_shape[case.shape]

    rates = [name for name in first_case.scalars if name in GREEK]
    all_rates_or_one = [rates, *([rate] for rate in rates)]
    guesses: list[tuple[EarlierCase, list[str]]] = [
        (earlier, cached)
        for earlier in (first_call, first_call_with_same_shape)
        for cached in all_rates_or_one
    ]
    if not context.reference.is_tabular:  # A table's states would not fit other episode ends.
        guesses.append((first_call_with_same_shape, ["terminated", "truncated", "mask"]))

    answered = [trial for trial in trials if trial.problem is None]
    for earlier, cached in guesses:
        as_if_cached = (
            Trial(_with_inputs_of(trial.case, earlier(trial.case), cached), trial.outputs)
            for trial in answered
        )
        if context.fits(as_if_cached, hypothesis):
            return earlier
    return None


def _with_inputs_of(case: Case, other: Case, names: list[str]) -> Case:
    scalars = {name: other.scalars[name] for name in names if name in other.scalars}
    rows = {name: other.rows[name] for name in names if name in other.rows}
    return case.with_scalars(**scalars).with_rows(**rows)
