"""The steps of one check, from the first call of the user's function (the subject) to the report.

1. Call the subject on every generated case, in the simplest way, and compare with the reference.
2. If anything fails, try the other ways in which right code may be written: flags as floats,
   another array library or layout, a value normaliser, or plain returns beside GAE.
3. If something still fails, explain it. Otherwise list the doubts and limits of the pass.

A case is one generated input, and a trial is one call of the subject on a case. A context holds one
way to call the subject and to compare its outputs.
"""

from collections.abc import Collection
from dataclasses import replace

from tdref.oracle.check.ambiguity import doubts_about_batches, doubts_about_done_flags
from tdref.oracle.check.call_search import (
    chosen_options,
    find_way_to_call,
    with_optional_parameters,
)
from tdref.oracle.check.context import CheckContext, typical_case
from tdref.oracle.check.diagnosis import explain_failure
from tdref.oracle.check.pass_remarks import CHECK_IN_FLOAT32, add_pass_remarks
from tdref.oracle.check.report import Check
from tdref.oracle.check.results import TrialResults
from tdref.oracle.check.rounding import allow_for_value_normalizer, is_only_rounding
from tdref.oracle.check.trial import Trial
from tdref.oracle.check.unusable import refuse_unusable_subject
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.form import EPSILON, is_half_precision


def run_check(initial: CheckContext, declared: list[str], open_options: Collection[str]) -> Check:
    """The report on a subject, whatever its verdict.

    Args:
        initial: How to call the subject at first.
        declared: The differences from the reference that the user intends.
        open_options: The options of `check`, such as "layout", that tdref may choose itself.
    """
    report = _empty_report(initial, declared)
    dtype = initial.scope.form.dtype
    # Code for float64 may round to float32 inside, so faults are first sought at that precision.
    context = initial.at_precision("float32") if dtype == "float64" else initial
    context = with_optional_parameters(context)
    trials = context.run_all_cases()
    if not trials:
        report.doubts.append(_doubt_without_cases(dtype))
        return report

    results = _try_float_flags(TrialResults(context, trials, declared))
    if results.failed and (better := find_way_to_call(results.context, open_options)):
        results = _try_float_flags(results.run_again_with(better))
    results = _try_plain_returns(_try_value_normalizer(results))

    context = results.context
    report.reading = chosen_options(context, initial)
    report.doubts += doubts_about_done_flags(context, initial)
    report.cases = len(results.trials)
    report.compared = sum(trial.rows_returned for trial in results.trials)
    if dtype == "float64" and not results.failed:
        results = _compare_in_float64(results, report)

    if results.failed:
        refuse_unusable_subject(results)
        explain_failure(results, report)
    else:
        add_pass_remarks(report, results.context, results.trials, results.expected)
        if "layout" in open_options:
            report.doubts += doubts_about_batches(context, results.expected)
    return report


def _empty_report(context: CheckContext, declared: list[str]) -> Check:
    reference = context.reference
    report = Check(subject=context.subject.name, reference=reference.name, declared=declared)
    if user_function := getattr(reference, "title", None):  # `against` is not one of tdref's.
        report.reference, report._library = user_function, ""
    return report


def _doubt_without_cases(dtype: str) -> Doubt:
    """In half precision, rounding may leave no usable case. Otherwise the options are at fault."""
    if not is_half_precision(EPSILON[dtype]):
        raise ValueError(
            "with these options, no test case has a defined result. Raise `max_steps`, or use "
            "other values in `fixed`."
        )
    reason = f"In {dtype}, rounding errors are so large that a wrong result would look right."
    return Doubt(reason, CHECK_IN_FLOAT32)


def _try_float_flags(results: TrialResults) -> TrialResults:
    """Flags are Booleans at first. Use 0.0 and 1.0 instead, if the subject does better then."""
    if not results.failed:
        return results
    as_floats = results.context.with_form(float_flags=True)

    def improves(trial: Trial) -> bool:
        retried = as_floats.run_case(trial.case.with_form(as_floats.scope.form))
        if retried.problem or trial.problem:
            return trial.crashed and not retried.crashed
        return as_floats.fits([retried], results.expected)

    if not (improves(results.failed[0]) or improves(results.failed[-1])):
        return results
    return min(results, results.run_again_with(as_floats), key=_crashes_and_failures)


def _crashes_and_failures(results: TrialResults) -> tuple[int, int]:
    return sum(trial.crashed for trial in results.trials), len(results.failed)


def _try_value_normalizer(results: TrialResults) -> TrialResults:
    """A subject that normalises its values has larger rounding errors on tiny inputs."""
    if not results.wrong:
        return results
    case = typical_case([trial.case for trial in results.trials])
    widened = allow_for_value_normalizer(results.context, case)
    if widened and (trials := widened.run_all_cases()):
        return TrialResults(widened, trials, results.declared)
    return results


def _try_plain_returns(results: TrialResults) -> TrialResults:
    """Beside GAE for the actor, the critic may be trained on plain discounted returns."""
    context = results.context
    outputs = set(context.returns) - {None}
    has_returns_and_advantages = "returns" in outputs and len(outputs) > 1
    if not (results.wrong and context.reference.is_gae and has_returns_and_advantages):
        return results
    if "critic_lam" in context.scope.asked:  # It was told which λ its returns must use.
        return results
    as_plain = results.compare_again_with(replace(context, plain_returns=True))
    return as_plain if len(as_plain.wrong) < len(results.wrong) else results


def _compare_in_float64(results: TrialResults, report: Check) -> TrialResults:
    """Compare a subject that is right at float32's precision again, at float64's."""
    precise = results.compare_again_with(results.context.at_precision("float64"))
    precise = _try_value_normalizer(precise)
    # Keep the scale of a loss that was found at float32's precision.
    expected = precise.expected._replace(scale=results.expected.scale)
    if precise.failed and is_only_rounding(precise.context, precise.answered, expected, "float32"):
        report.notes.append(
            "It agrees only to float32 accuracy: γ, λ or a sum is rounded to float32."
        )
        return results
    return precise
