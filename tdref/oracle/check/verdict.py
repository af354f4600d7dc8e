"""Runs a subject on its cases, allows for each right way to write it, and fills in the report."""

from dataclasses import replace

from tdref.oracle.check.ambiguity import doubt_flags, doubt_one_column
from tdref.oracle.check.call_search import find_reading, options_of, with_spare_views
from tdref.oracle.check.context import CheckContext, richest
from tdref.oracle.check.diagnosis import Diagnosis
from tdref.oracle.check.findings import Check
from tdref.oracle.check.pass_remarks import IN_FLOAT32, add_remarks
from tdref.oracle.check.rounding import only_rounds, with_floor
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.form import EPSILON, is_half_precision


def examine(first: CheckContext, declared: list[str], free: set[str]) -> Check:
    dtype, subject = first.scope.form.dtype, first.subject.name
    report = Check(subject=subject, reference=first.reference.name, declared=declared)
    if title := getattr(first.reference, "title", None):
        report.reference, report._library = title, ""
    # A fault is found and named at float32 accuracy, which a float64 subject may not exceed.
    context = first.at_precision("float32") if dtype == "float64" else first
    context = with_spare_views(context)
    trials = context.run()
    if not trials and not is_half_precision(EPSILON[dtype]):
        raise ValueError("no case has a defined result; raise `max_steps`, or fix other values")
    if not trials:
        reason = f"In {dtype}, rounding could explain any result on these cases."
        report.doubts.append(Doubt(reason, IN_FLOAT32))
        return report

    diagnosis = _with_either_flags(Diagnosis(context, trials, declared))
    if diagnosis.failed and (other := find_reading(diagnosis.context, free)):
        diagnosis = _with_either_flags(Diagnosis(other, other.run(), declared))
    diagnosis = _with_either_returns(_with_its_rounding(diagnosis))
    context, trials = diagnosis.context, diagnosis.trials
    report.reading = options_of(context, first)
    report.doubts += doubt_flags(context, first)
    report.cases, report.compared = len(trials), sum(trial.rows for trial in trials)
    if dtype == "float64" and not diagnosis.failed:
        precise = _with_its_rounding(Diagnosis(context.at_precision("float64"), trials, declared))
        # The scale of a loss is the one that was found at float32 accuracy.
        hypothesis = precise.hypothesis._replace(scale=diagnosis.hypothesis.scale)
        if precise.failed and only_rounds(precise.context, precise.answered, hypothesis, "float32"):
            report.notes.append(
                "It agrees only to float32 accuracy: γ, λ or a sum is rounded to float32."
            )
        else:
            diagnosis = precise
    if diagnosis.failed:
        diagnosis.explain(report)
    else:
        add_remarks(report, diagnosis.context, trials, diagnosis.hypothesis)
        if "layout" in free:
            report.doubts += doubt_one_column(context, diagnosis.hypothesis)
    return report


def _with_its_rounding(diagnosis: Diagnosis) -> Diagnosis:
    case = richest([trial.case for trial in diagnosis.trials])
    floored = with_floor(diagnosis.context, case) if diagnosis.wrong else None
    trials = floored.run() if floored else []
    return Diagnosis(floored, trials, diagnosis.declared) if floored and trials else diagnosis


def _with_either_returns(diagnosis: Diagnosis) -> Diagnosis:
    """Beside GAE, a critic may be trained on plain discounted returns."""
    context = diagnosis.context
    reference, outputs = context.reference, set(context.returns) - {None}
    is_gae = reference.outputs == ("advantages",) and "lam" in reference.parameters
    if not (diagnosis.wrong and is_gae and outputs > {"returns"}):
        return diagnosis
    plain = Diagnosis(replace(context, plain_returns=True), diagnosis.trials, diagnosis.declared)
    return min(diagnosis, plain, key=lambda each: len(each.wrong))


def _with_either_flags(diagnosis: Diagnosis) -> Diagnosis:
    """Flags are Boolean or, if the subject is written for those, 0.0 and 1.0."""
    if not diagnosis.failed:
        return diagnosis
    as_floats = diagnosis.context.with_form(float_flags=True)

    def is_better(trial: Trial) -> bool:
        other = as_floats.attempt(trial.case.with_form(as_floats.scope.form))
        if other.problem or trial.problem:
            return trial.crashed and not other.crashed
        return as_floats.fits([other], diagnosis.hypothesis)

    if any(map(is_better, (diagnosis.failed[0], diagnosis.failed[-1]))):
        other = Diagnosis(as_floats, as_floats.run(), diagnosis.declared)
        return min(
            diagnosis, other, key=lambda d: (sum(t.crashed for t in d.trials), len(d.failed))
        )
    return diagnosis
