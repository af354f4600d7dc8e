"""Completes the report of a check in which no result was wrong.

It adds four kinds of statement about the function under test (the subject):

- doubts: what could not be compared. Any doubt makes the verdict inconclusive;
- assumptions that the pass depends on, which tdref cannot test;
- notes on how the subject handles inputs outside the check, such as NaN;
- the limits of the generated cases.

Only a doubt may point to a bug. An assumption, note or limit must be true of some right code too.
A case is one generated input, and a trial is one call of the subject on a case. A view is the input
that a parameter receives, such as "values".
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext, typical_case
from tdref.oracle.check.missing_rows import missing_rows
from tdref.oracle.check.report import Check, Unsampled
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt, number, told_apart
from tdref.oracle.form import EPSILON, is_half_precision, read_output

CHECK_IN_FLOAT32 = 'dtype="float32"'

_SMALLEST_FLOAT16 = 2.0**-24  # Rounding near 0 can move a result by this much.
_ACTION_ALREADY_CHOSEN = (
    "the function gets the distribution of one action, so your code must choose the action with "
    "the highest mean"
)
_NO_TIME_LIMITS = (
    "the function's flag marks terminations alone, so your code must not set it at a time limit"
)
# Training reads these again after the advantages are computed: for the returns, and in the loss.
_VIEWS_THAT_ARE_READ_AGAIN = ("values", "values_with_last", "mask")
# With these inputs tdref has done part of the work, which the user's other code must also do.
_ASSUMPTIONS = {
    "bootstrapped_rewards": "tdref did the time-limit bootstrap for the function, in "
    "`bootstrapped_rewards`, so your code must add γ·V(final observation) to those rewards too",
    "td_errors": "tdref computed the `td_errors` for the function, so your code for them was not "
    "tested",
    "cleared_traces": "tdref set the traces to 0 after each episode, so your loop must do that too",
    "not_terminated": _NO_TIME_LIMITS,
    "discounts_until_terminated": _NO_TIME_LIMITS,
    "chosen_probs": _ACTION_ALREADY_CHOSEN,
    "chosen_quantiles": _ACTION_ALREADY_CHOSEN,
}


def add_pass_remarks(
    report: Check, context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> None:
    """`hypothesis` is what the trials agree with: the reference and any declared variants."""
    report.trusted += _assumptions(context)
    report.trusted += [f"{name} is intended" for name in report.declared]
    report.notes += _notes(context, trials, hypothesis)
    _add_changed_inputs(report, context, trials)
    _add_missing_rows(report, trials)
    if is_half_precision(EPSILON[context.scope.form.dtype]):
        report.doubts += _doubts_about_half_precision(context, trials, hypothesis)

    report.not_covered += context.generator.not_covered([trial.case for trial in trials])
    if context.subject.loop:
        report.not_covered.append("several transitions in one call, and the loop around it")
    if None in context.returns:
        report.not_covered.append("the output that `returns` leaves out")
    if context.least_magnitude and not report.doubts:
        hidden = tolerance.allowance(context.epsilon, 1, context.least_magnitude, np.zeros(1))
        report.not_covered.append(f"errors below {number(hidden, 1)}")


def _assumptions(context: CheckContext) -> Iterator[str]:
    derived_inputs = context.scope.asked - context.reference.parameters.keys()
    for view, assumption in _ASSUMPTIONS.items():
        if view in derived_inputs:
            yield assumption
    if "next_q1" in derived_inputs and "next_q2" not in derived_inputs:
        yield "the function gets one critic, so with several your code must pass their minimum"


def _add_missing_rows(report: Check, trials: list[Trial]) -> None:
    """Record the timesteps that a collector or buffer has validly not returned yet."""
    has_unfinished_episode = False
    for trial in trials:
        missing = missing_rows(trial)
        has_unfinished_episode |= bool(missing.unfinished.any())
        if positions := [(t, column) for t, column in np.argwhere(missing.absent).tolist()]:
            report.unsampled.append(Unsampled(trial.case, positions))

    if has_unfinished_episode or not report.compared:
        report.doubts.append(
            Doubt(
                "The function returned no results for the steps of an unfinished episode, so they "
                "could not be compared. If it returns only whole episodes, make each case end one.",
                "case = tdref.pipelines.closed(case)  # As the first line of your function.",
            )
        )
    elif report.unsampled:
        report.not_covered.append("the newest n steps, which the buffer has not yet released")


def _doubts_about_half_precision(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> Iterator[Doubt]:
    """Half precision hides most faults, unless the subject rounds only its final result."""
    dtype = context.scope.form.dtype
    errors: list[tuple[float, float, Trial]] = []
    for trial in trials:
        for comparison in context.at_precision("float32").comparisons(trial, hypothesis):
            expected, got = comparison.expected, comparison.got
            one_rounding = EPSILON[dtype] / 2 * np.abs(expected) + _SMALLEST_FLOAT16
            before_rounding = got - (got - expected).clip(-one_rounding, one_rounding)
            if wrong := tolerance.worst_discrepancy(*comparison._replace(got=before_rounding)):
                errors.append((wrong.expected, got[wrong.position], trial))
    if not errors:
        return

    def relative_size(error: tuple[float, float, Trial]) -> float:
        expected, got, trial = error
        return abs(got - expected) / trial.magnitude

    worst_expected, worst_got, trial = max(errors, key=relative_size)
    expected_text, got_text = told_apart(worst_expected, worst_got)
    yield Doubt(
        f"The function rounds intermediate results to {dtype}, and those errors could hide a wrong "
        f"formula: on {trial.case.shape[0]:,} steps it gives {got_text} instead of "
        f"{expected_text}. To pass in {dtype}, it must compute in float32 and round only its "
        "result.",
        CHECK_IN_FLOAT32,
    )


def _notes(context: CheckContext, trials: list[Trial], hypothesis: Hypothesis) -> Iterator[str]:
    reference, scope = context.reference, context.scope
    if context.plain_returns:
        yield "Its `returns` are the plain discounted returns, not advantages plus values."
    yield from reference.notes_on_outputs([trial.outputs for trial in trials], scope)
    case = typical_case([trial.case for trial in trials])
    outputs = next(trial.outputs for trial in trials if trial.case is case)
    yield from reference.notes(case, outputs, scope.stated)
    if not context.is_pipeline:
        yield from _note_on_unused_nan(context, case, hypothesis)
        yield from _note_on_integer_rewards(context, case, hypothesis)


def _add_changed_inputs(report: Check, context: CheckContext, trials: list[Trial]) -> None:
    """Right code may overwrite a temporary, such as the TD errors, but not the critic's values."""
    subject, case = context.subject, typical_case([trial.case for trial in trials])
    if subject.loop and subject.loop.table:
        return  # An update is meant to change its table.
    originals, arguments = subject.arguments(case), subject.arguments(case)
    context.run_case(case, arguments)
    transformed = next(iter(context.reference.parameters))  # Such as the values of `whiten`.
    temporaries = []
    for name, view in subject.views.items():
        if not _was_changed(originals[name], arguments[name]):
            continue
        if view == transformed or view not in _VIEWS_THAT_ARE_READ_AGAIN:
            temporaries.append(f"`{name}`")
            continue
        reason = (
            f"The function's result is right, but it overwrites its input `{name}`. That is a bug "
            "if your code reads that array again, as it usually does for the returns or the loss."
        )
        remedy = f"{name} = copy.deepcopy({name})  # As the first line of your function."
        report.doubts.append(Doubt(reason, remedy))
    if temporaries:
        report.notes.append(
            f"It changes its input {' and '.join(temporaries)} in place. Pass a copy if you use "
            "the old values later."
        )


def _was_changed(original: object, after_call: object) -> bool:
    if isinstance(original, Case) or not hasattr(original, "shape"):
        return False
    if hasattr(after_call, "is_deleted") and after_call.is_deleted():  # A donated JAX array.
        return False
    return not np.array_equal(read_output(original), read_output(after_call))


def _note_on_unused_nan(context: CheckContext, case: Case, hypothesis: Hypothesis) -> Iterator[str]:
    if hypothesis.names:
        return  # A declared variant may read entries that the reference does not.
    for name, unused in context.reference.unread_entries(case).items():
        if name not in context.scope.asked or not unused.any():
            continue
        with_nan = case.rows[name].copy()
        with_nan[unused] = np.nan
        if not _is_right_with(context, case, hypothesis, name, with_nan):
            yield (
                f"A NaN in an entry of `{name}` that should be ignored makes the result NaN. If "
                "that can happen, select with `where` instead of multiplying by a mask."
            )


def _note_on_integer_rewards(
    context: CheckContext, case: Case, hypothesis: Hypothesis
) -> Iterator[str]:
    if "rewards" not in context.scope.asked:
        return
    rewards = np.rint(case.rows["rewards"])
    case = case.with_rows(rewards=rewards)
    if not _is_right_with(context, case, hypothesis, "rewards", rewards.astype(np.int64)):
        yield (
            "With an integer array of rewards it fails, or truncates its result. Pass the rewards "
            "as floats."
        )


def _is_right_with(
    context: CheckContext, case: Case, hypothesis: Hypothesis, name: str, rows: NDArray[np.generic]
) -> bool:
    """Whether the subject still gives the case's results when its input `name` holds `rows`."""
    arguments = context.subject.arguments(case)
    for parameter, view in context.subject.views.items():
        if view == name:
            arguments[parameter] = case.with_rows(**{name: rows}).view(name)
    return context.fits([context.run_case(case, arguments)], hypothesis)
