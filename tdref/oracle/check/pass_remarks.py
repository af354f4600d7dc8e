"""What is left to say when nothing differs: doubts, trust, notes and limits."""

from collections.abc import Iterator

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext, richest
from tdref.oracle.check.findings import Check, Unsampled
from tdref.oracle.check.missing_rows import missing
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt, number, told_apart
from tdref.oracle.form import EPSILON, is_half_precision, read_output

IN_FLOAT32 = 'dtype="float32"'
_CHOSEN = "it gets one action, so the code that calls it must choose the one of greatest mean"
_TRUSTED_VIEWS = {
    "bootstrapped_rewards": "tdref did the time-limit bootstrap for it, in `bootstrapped_rewards`, "
    "so the code that calls it must do the same",
    "td_errors": "tdref computed its `td_errors`, so the code that calls it must get them right",
    "chosen_probs": _CHOSEN,
    "chosen_quantiles": _CHOSEN,
}


def add_remarks(
    report: Check, context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> None:
    reference, scope = context.reference, context.scope
    given = scope.asked - reference.parameters.keys()
    report.trusted += [text for view, text in _TRUSTED_VIEWS.items() if view in given]
    if "next_q1" in given and "next_q2" not in given:
        report.trusted.append("it gets one critic, so of several its caller must pass the least")
    report.trusted += [f"{name} is intended" for name in report.declared]
    report.notes += _notes(context, trials, hypothesis)
    for trial in trials:
        if rows := np.argwhere(missing(trial).absent).tolist():
            report.unsampled.append(Unsampled(trial.case, [(t, column) for t, column in rows]))
    if not report.compared or any(missing(trial).withheld.any() for trial in trials):
        reason = "Steps of an unfinished episode never came back, so they could not be compared."
        report.doubts.append(
            Doubt(reason, "case = tdref.pipelines.closed(case)  # Its first line.")
        )
    elif report.unsampled:
        report.not_covered.append("the newest n steps, which are never sampled while they wait")
    if is_half_precision(EPSILON[scope.form.dtype]):
        report.doubts += _coarse_rounding(context, trials, hypothesis)

    report.not_covered += context.generator.not_covered([trial.case for trial in trials])
    if None in context.returns:
        report.not_covered.append("the output that `returns` leaves out")
    if context.floor and not report.doubts:
        least = tolerance.allowance(context.epsilon, 1, context.floor, np.zeros(1))
        report.not_covered.append(f"errors below {number(least, 1)}")


def _coarse_rounding(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> Iterator[Doubt]:
    """Half precision proves a subject right only if it rounds nothing but its result."""
    dtype = context.scope.form.dtype
    errors = []
    for trial in trials:
        for each in context.at_precision("float32").comparisons(trial, hypothesis):
            last_digit = EPSILON[dtype] / 2 * np.abs(each.expected) + 2.0**-24
            closer = each.got - (each.got - each.expected).clip(-last_digit, last_digit)
            if found := tolerance.worst_discrepancy(*each._replace(got=closer)):
                errors.append((found.expected, each.got[found.position], trial))
    if errors:
        *pair, trial = max(errors, key=lambda e: abs(e[0] - e[1]) / e[2].magnitude)
        expected, got = told_apart(*pair)
        yield Doubt(
            f"It rounds to {dtype} along the way, so a wrong formula would fit too: on "
            f"{trial.case.shape[0]:,} steps it gives {got} for {expected}. To pass in {dtype}, it "
            "must compute in float32 and round only its result.",
            IN_FLOAT32,
        )


def _notes(context: CheckContext, trials: list[Trial], hypothesis: Hypothesis) -> Iterator[str]:
    if context.plain_returns:
        yield "Its `returns` are the plain discounted returns, not advantages plus values."
    if "target_network" in context.scope.asked and any(
        trial.outputs["loss"][:, 2:].any() for trial in trials
    ):
        yield "Its gradient also reaches the target network, so keep that out of the optimiser."
    case = richest([trial.case for trial in trials])
    outputs = next(trial.outputs for trial in trials if trial.case is case)
    yield from context.reference.notes(case, outputs, context.scope.stated)
    yield from _changed_inputs(context, case)
    if "case" not in context.scope.asked:
        yield from _unread_nan(context, case, hypothesis)
        yield from _integer_rewards(context, case, hypothesis)


def _changed_inputs(context: CheckContext, case: Case) -> Iterator[str]:
    arguments, originals = (context.subject.arguments(case) for _ in range(2))
    context.attempt(case, arguments)
    changed = [
        f"`{name}`"
        for name, original in originals.items()
        if hasattr(original, "shape")
        and name != "case"
        and not getattr(arguments[name], "is_deleted", bool)()  # JAX may have donated it.
        and not np.array_equal(read_output(original), read_output(arguments[name]))
    ]
    if changed:
        yield f"It changes its input {' and '.join(changed)} in place."


def _survives(context: CheckContext, case: Case, hypothesis: Hypothesis, **changed: object) -> bool:
    subject = context.subject
    changed = {name: changed[view] for name, view in subject.views.items() if view in changed}
    return context.fits([context.attempt(case, subject.arguments(case) | changed)], hypothesis)


def _unread_nan(context: CheckContext, case: Case, hypothesis: Hypothesis) -> Iterator[str]:
    if hypothesis.names:
        return  # A declared variant may read what the reference does not.
    unread = ~case.rows["mask"] if "mask" in case.rows else case.rows.get("terminated")
    for name in ("values",) if "mask" in case.rows else ("next_values", "next_q"):
        if name in context.scope.asked and unread is not None and unread.any():
            poisoned = case.rows[name].copy()
            poisoned[unread] = np.nan
            view = case.with_rows(**{name: poisoned}).view(name)
            if not _survives(context, case, hypothesis, **{name: view}):
                yield (
                    f"NaN in an entry of `{name}` that should be unread reaches its result. "
                    "Select with `where` instead of multiplying by a mask."
                )


def _integer_rewards(context: CheckContext, case: Case, hypothesis: Hypothesis) -> Iterator[str]:
    if "rewards" in context.scope.asked:
        case = case.with_rows(rewards=np.rint(case.rows["rewards"]))
        view = case.with_rows(rewards=case.rows["rewards"].astype(np.int64)).view("rewards")
        if not _survives(context, case, hypothesis, rewards=view):
            yield "With an integer array of rewards it fails, or truncates its result."
