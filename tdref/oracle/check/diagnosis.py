"""Explains why a function (the subject) failed its check, and writes that into the report.

For wrong numbers, it looks for known faults that predict them, shrinks a failing input to the
smallest one that still fails, and recovers the subject's formula on that input. A crash or a wrong
shape is shrunk too. If the results depend on earlier calls, that alone is reported, since no single
input then explains them.

A *trial* is one call of the subject. It is *answered* if it returned numbers, and *wrong* if those
are wrong. It has a *problem* if it crashed (the kind "crash"), returned a wrong shape ("shape"), or
was seen to do something wrong that no number shows ("seen"). It *failed* if it is wrong or has a
problem. The kind "seen" is meant for a *pipeline*: a subject that plays the case through a
collector or replay buffer. One such problem is *lost rows*: timesteps that never come out again.

A *hypothesis* is the reference with some known faults applied. The expected one has only the faults
that the user *declared* as intended, with `variant`. An *alternative* is another way to call the
subject or to read its result, such as with time on the other axis. It can only give a hint.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check import fault_search
from tdref.oracle.check.alternatives import best_alternative_hint
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.fields import Fields, pack_fields
from tdref.oracle.check.findings import Finding
from tdref.oracle.check.formula_recovery import recover_formulas
from tdref.oracle.check.kept_state import find_cached_inputs, is_unrepeatable
from tdref.oracle.check.report import Check
from tdref.oracle.check.results import TrialResults, with_lost_rows_as_problem
from tdref.oracle.check.rounding import is_only_rounding
from tdref.oracle.check.short_rollouts import refuse_short_rollouts
from tdref.oracle.check.shrinking import shrink
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import readings, tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.pattern import shared_by_wrong_rows
from tdref.oracle.diagnose.report import number
from tdref.oracle.diagnose.search import SearchResult
from tdref.oracle.diagnose.tolerance import Discrepancy
from tdref.oracle.literals import source_of

ANOTHER_DIFFERENCE = (
    "That fault does not explain every wrong result. The case below shows another difference."
)


def explain_failure(results: TrialResults, report: Check) -> None:
    """Add the findings, the names of the faults and the hints to the report.

    Raises:
        Misuse: If a collector is wrong only because its rollouts are shorter than the test cases.
    """
    context = results.context
    if finding := _state_finding(results):
        report.findings.append(finding)
        return

    if results.wrong:
        refuse_short_rollouts(context, results.answered, results.wrong, results.expected)
        _explain_wrong_numbers(results, report)
    _explain_problems(results, report)

    main_kind = report.findings[0].kind
    if results.answered and not results.wrong and main_kind != "seen":
        right, total = len(results.answered), len(results.trials)
        report.hints.append(f"It is right on the other {right} of the {total} test cases.")
    if main_kind not in ("rounding", "seen"):
        # If one named fault explains everything, only an alternative with no fault is better.
        is_explained = len(report.faults) == 1 and ANOTHER_DIFFERENCE not in report.hints
        most_faults = 0 if is_explained else 1
        if hint := best_alternative_hint(context, results.failed, results.declared, most_faults):
            report.hints.append(hint)


def _explain_wrong_numbers(results: TrialResults, report: Check) -> None:
    context, expected = results.context, results.expected
    if results.declared and fault_search.matching_hypothesis(context, results.answered, names=()):
        # The subject matches the plain reference. Its only error is to lack the declared faults.
        report.hints.append(readings.would_pass(readings.WITHOUT_VARIANT))
        found = SearchResult()
    else:
        found = fault_search.find_faults(context, results.answered, results.declared)
        found = found or fault_search.find_partial_fault(context, expected, results.declared)
    report.faults = found.names
    report.hints += found.cannot_tell_which("these cases")

    if found and found.explains_all:
        report.findings.append(_named_finding(results, found.hypotheses[0]))
        return
    if found:
        report.hints.append(ANOTHER_DIFFERENCE)
        finding = _partly_named_finding(results, found.hypotheses[0])
    else:
        if _ignores_episode_ends(results):
            report.hints.append(
                "Its result does not depend on the flags for episode ends, so it treats several "
                "episodes as one."
            )
        trial = _smallest_trial(context, results.wrong[0], _is_wrong_for(context, expected))
        if is_only_rounding(context, results.answered, expected, "bfloat16"):
            report.findings.append(_finding(context, "rounding", trial, expected))
            return
        finding = _finding(context, "formula", trial, expected)

    report.findings.append(finding)
    report.pattern = _pattern_of_wrong_rows(results)
    if _is_right_without_other_columns(context, finding, expected):
        report.hints.append(
            "The column shown is right when it is passed alone, so the function mixes the columns "
            "of a batch."
        )


def _named_finding(results: TrialResults, faulty: Hypothesis) -> Finding:
    """The smallest wrong trial that the hypothesis `faulty` still predicts."""
    context = results.context
    # The named fault gives the scale of a loss more reliably than the wrong results alone.
    expected = results.expected._replace(scale=faulty.scale)
    # But if the fault only rescales the loss, no trial is wrong at that scale, so none can show it.
    if context.fits(results.answered, expected):
        expected = results.expected
    is_wrong = _is_wrong_for(context, expected)

    def shows_the_fault(trial: Trial) -> bool:
        return is_wrong(trial) and context.fits([trial], faulty)

    trial = _smallest_trial(context, next(filter(is_wrong, results.trials)), shows_the_fault)
    return _finding(context, "formula", trial, expected)


def _partly_named_finding(results: TrialResults, faulty: Hypothesis) -> Finding:
    """The smallest trial with an entry that neither the reference nor `faulty` predicts."""
    context, expected = results.context, results.expected

    def unexplained_entry(trial: Trial) -> Discrepancy | None:
        if trial.problem:
            return None
        pairs = context.comparisons(trial, expected), context.comparisons(trial, faulty)
        for right, with_fault in zip(*pairs, strict=True):
            only_unexplained = right._replace(counted=with_fault.wrong_entries())
            if entry := tolerance.worst_discrepancy(*only_unexplained):
                return entry
        return None

    first = next(filter(unexplained_entry, results.wrong), results.wrong[0])
    trial = _smallest_trial(context, first, lambda each: unexplained_entry(each) is not None)
    entry = unexplained_entry(trial)
    finding = _finding(context, "formula", trial, expected, entry)
    if entry is None:
        return finding
    comparisons = {each.output: each for each in context.comparisons(trial, faulty)}
    predicted = number(comparisons[entry.output].expected[entry.position])
    detail = f"With {' and '.join(faulty.names)} alone, the result would be {predicted}."
    return replace(finding, detail=f"{finding.detail}\n{detail}".strip())


def _is_wrong_for(context: CheckContext, expected: Hypothesis) -> Callable[[Trial], bool]:
    return lambda trial: not trial.problem and context.discrepancy(trial, expected) is not None


def _smallest_trial(
    context: CheckContext, failed: Trial, still_fails: Callable[[Trial], bool]
) -> Trial:
    """Shrink the case of a failed trial, for as long as the subject fails in the same way."""
    smallest = failed

    def fails(case: Case) -> bool:
        nonlocal smallest
        trial = context.run_case(case)
        if not still_fails(trial):
            return False
        smallest = trial
        return True

    shrink(failed.case, fails, context.generator, context.constrain)
    return smallest


def _pattern_of_wrong_rows(results: TrialResults) -> str | None:
    if not results.context.reference.has_output_per_step:
        return None
    rollouts = []
    for trial in results.answered:
        shape, rows = trial.case.shape, trial.case.rows
        wrong, never = np.zeros(shape, bool), np.zeros(shape, bool)
        for comparison in results.context.comparisons(trial, results.expected):
            wrong |= comparison.wrong_entries().reshape(*shape, -1).any(-1)
        rollouts.append((wrong, rows.get("terminated", never), rows.get("truncated", never)))
    return shared_by_wrong_rows(rollouts)


def _is_right_without_other_columns(
    context: CheckContext, finding: Finding, expected: Hypothesis
) -> bool:
    """The report shows one column of the batch, so it must say if the error needs the others."""
    if finding.case.shape[1] == 1:
        return False
    alone = context.constrain(finding.case.with_columns([finding.position[1]]))
    return alone is not None and context.fits([context.run_case(alone)], expected)


def _ignores_episode_ends(results: TrialResults) -> bool:
    """Whether clearing `terminated` and `truncated` never changes the subject's result."""
    context = results.context
    if context.is_pipeline or "terminated" not in results.answered[0].case.rows:
        return False
    with_ends = [trial for trial in results.answered if trial.case.raw("dones")[:-1].any()]
    for trial in with_ends:
        never = np.zeros(trial.case.shape, bool)
        cleared = context.run_case(trial.case.with_rows(terminated=never, truncated=never))
        for name, output in trial.outputs.items():
            if not np.array_equal(output, cleared.outputs.get(name, ())):
                return False
    return bool(with_ends)


def _explain_problems(results: TrialResults, report: Check) -> None:
    """One finding for each kind of failure that left no numbers to compare."""
    for kind in ("seen", "crash", "shape"):
        for trial in results.problems:
            if trial.problem and trial.problem.kind == kind:
                report.findings.append(_problem_finding(results, trial))
                if kind == "seen":  # A helper of `tdref.pipelines` has already named the fault.
                    report.faults.append(trial.problem.label)
                break


def _problem_finding(results: TrialResults, failed: Trial) -> Finding:
    def has_same_problem(trial: Trial) -> bool:
        return with_lost_rows_as_problem(trial).has_same_problem(failed)

    smallest = with_lost_rows_as_problem(_smallest_trial(results.context, failed, has_same_problem))
    assert smallest.problem is not None
    return _finding(results.context, smallest.problem.kind, smallest, results.expected)


def _state_finding(results: TrialResults) -> Finding | None:
    """A finding if the subject's result depends on what it was given before."""
    context, expected, first = results.context, results.expected, results.failed[0]
    # Only a trial with lost rows has both a problem and outputs. A buffer that samples at random
    # may lose different rows in each call, which must not be taken for state kept between calls.
    if first.problem and first.outputs:
        return None
    if is_unrepeatable(context, results.trials, first, expected):
        finding = _finding(context, "state", _smallest_wrong_on_second_call(results), expected)
        return replace(finding, reproduce=f"[{finding.reproduce} for _ in range(2)]")
    if len(results.wrong) < 2:
        return None
    # A function: from a case to the earlier one whose inputs the subject still uses.
    earlier_case_of = find_cached_inputs(context, results.trials, expected)
    if earlier_case_of is None:
        return None
    finding = _finding(context, "state", first, expected)
    earlier_call = _call_as_code(context, earlier_case_of(first.case))
    return replace(finding, reproduce=f"[{earlier_call}, {finding.reproduce}]")


def _smallest_wrong_on_second_call(results: TrialResults) -> Trial:
    context, smallest = results.context, results.failed[0]

    def fails(case: Case) -> bool:
        nonlocal smallest
        context.run_case(case)
        second = context.run_case(case)
        if context.fits([second], results.expected):
            return False
        smallest = second
        return True

    # The numbers are not shrunk: state left by one attempt would make the next fail on zeros.
    shrink(smallest.case, fails, context.generator, context.constrain, numbers=False)
    return smallest


def _finding(
    context: CheckContext,
    kind: str,
    trial: Trial,
    expected: Hypothesis,
    entry: Discrepancy | None = None,
) -> Finding:
    """The finding for a failed trial. It is about `entry`, or else about the worst entry."""
    case, reference = trial.case, context.reference
    inputs = context.subject.arguments(case)
    # The subject's own names for its parameters, and tdref's names for what they receive (views).
    input_names = {*inputs, *context.subject.views.values()}
    finding = Finding(
        kind=kind,
        case=case,
        inputs=pack_fields(inputs),
        reproduce=_call_as_code(context, case),
        shown_arrays=tuple(reference.shown_rows(case, input_names)),
        shown_step=reference.step_and_column((), case),
        is_tabular=reference.is_tabular,
    )
    if trial.problem:
        return replace(finding, detail=trial.problem.detail)

    entry = entry or context.discrepancy(trial, expected)
    assert entry is not None
    scale = expected.scale.text
    return replace(
        finding,
        detail=f"The loss was taken to be {scale}." if scale else "",
        entry=reference.entry(entry.output, entry.position, case),
        shown_step=reference.step_and_column(entry.position, case),
        position=entry.position,
        expected=entry.expected,
        got=entry.got,
        allowance=entry.allowance,
        formulas=recover_formulas(context, case, entry, expected) if kind == "formula" else None,
    )


def _call_as_code(context: CheckContext, case: Case) -> str:
    subject = context.subject
    arguments = subject.arguments_of_last_call(case)
    parts = [_as_code(arguments.pop(parameter)) for parameter in subject.positional_only]
    parts += [f"{parameter}={_as_code(value)}" for parameter, value in arguments.items()]
    return f"{subject.name}({', '.join(parts)})"


def _as_code(argument: object) -> str:
    if isinstance(argument, Fields):
        fields = [f"{name}={_as_code(value)}" for name, value in vars(argument).items()]
        return f"tdref.Fields({', '.join(fields)})"
    if isinstance(argument, np.generic):  # One entry of an array.
        return f"np.{type(argument).__name__}({argument.item()!r})"
    return source_of(argument)
