"""Reports on a critic whose targets no formula explains, even with the faults of formulas.

Some faults spoil every target, and are recognised here by other signs: a loss that broadcasts,
returns that are made from normalised advantages, and targets that are paired with the wrong states.
A bug with no name is reported with the invariant that it breaks. If it breaks none, the report says
which formula came nearest.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.diagnose.regression import fit_scale
from tdref.oracle.watch.judge.comparisons import ExactComparison, ScaledComparison, TrainedRows
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.explanations import (
    FORMULAS_RANKED_AGAIN,
    NEARLY_ALL,
    Explanation,
    explain,
)
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formulas import TargetFormula, guessed_formulas
from tdref.oracle.watch.judge.invariants import InvariantResult
from tdref.oracle.watch.judge.normalised_targets import FEWEST_ROWS_TO_NORMALISE
from tdref.oracle.watch.judge.steps import UNKNOWN, Indices
from tdref.oracle.watch.judge.wrong_steps import (
    describe_what_is_shared,
    first_wrong_steps,
    fit_linear_target,
)
from tdref.oracle.watch.trace import GradientRecord, Head

# To call targets misplaced, this many distinct ones must belong to other steps, and their share
# must exceed what chance gives by this much.
_FEWEST_MISPLACED_TARGETS = 30
_MARGIN_OVER_CHANCE = 0.3
_DEVIATION_AFTER_NORMALISING = 0.7  # Planted advantages spread far less than this.
_FEW = 0.25  # A wrong bootstrap may miss the short windows at the ends of episodes.
_COMPARE_WITH_REFERENCE = (
    "check each term of the target: the reward, the next state's value, γ and the mask "
    "`1 - terminated`"
)


def name_fault_in_unexplained_targets(
    findings: Findings, loss: CriticLoss, formulas: list[TargetFormula], nearest: Explanation | None
) -> bool:
    """Whether a fault was found. It may explain only some of the rows."""
    records = loss.records
    if _is_trained_towards_batch_mean(loss):
        example = describe_broadcast(records[0])
        findings.add_fault_that_hides_targets("shape-broadcast", records, example)
        return True
    if nearest is None:
        return False
    if nearest.faults:
        findings.accept("critic: ", nearest, records)
    elif explanation := _explain_as_normalised_advantages(findings, loss):
        findings.add_fault_that_hides_targets("returns-from-normalized-advantages", records)
        findings.accept("critic: ", explanation, records)
        return True
    elif _is_trained_on_normalised_advantages(findings, loss):
        findings.understands_every_loss = False
        findings.add_difference(
            "The critic is trained towards normalised advantages, and not towards returns.",
            "train the critic on `advantages + values`, taken before the advantages are normalised",
            records,
        )
        return True
    elif nearest.formula.bootstrap.fault and _share_that_differs(nearest) < _FEW:
        findings.add_fault_that_hides_targets(nearest.formula.bootstrap.fault, records)
        return True
    if misplaced := _misplaced_target(findings, loss.critic, loss.rows, formulas, nearest):
        findings.add_fault_that_hides_targets("targets-misaligned", records, misplaced)
        return True
    if not set(nearest.hypothesis.names) <= set(findings.report.declared):
        findings.give_up(_describe_nearest(findings, loss, nearest))
        return True
    return False


def _is_trained_towards_batch_mean(loss: CriticLoss) -> bool:
    """A broadcast in a loss may be harmless. Between values and targets, it pools the targets."""
    first = loss.records[0]
    if first.broadcast != "sum" or not loss.has_value_targets:
        return False
    return bool(np.ptp(first.values) <= loss.rows.tolerance)


def describe_broadcast(record: GradientRecord) -> str:
    size = len(record.keys)
    return f"the loss of {size} rows\n  has a term of shape [{size}, {size}]"


def _explain_as_normalised_advantages(findings: Findings, loss: CriticLoss) -> Explanation | None:
    """Whether each target is V(s) plus an advantage that was scaled and shifted."""
    steps, known, rows = findings.steps, findings.hyperparameters, loss.rows
    largest_update = np.bincount(rows.updates).max()
    if not loss.has_known_state_values or largest_update < FEWEST_ROWS_TO_NORMALISE:
        return None
    values = loss.critic.outputs(steps.keys[rows.states])[:, 0]
    explanation = explain(
        partial(ScaledComparison, steps, "advantages"),
        replace(rows, values=rows.values - values),
        guessed_formulas(loss.bootstraps[:1], known, is_on_policy=True),
        known,
        most_faults=1,
        is_quick=True,
    )
    if not (explanation and explanation.explains_all):
        return None
    # One scale for all rounds is only a step size, as in the target V + ½·A.
    advantages = explanation.comparison.matches(explanation.hypothesis).expected
    scaled = fit_scale(advantages, rows.values - values) * advantages
    is_step_size = np.allclose(values + scaled, rows.values, rtol=0, atol=rows.tolerance)
    return None if is_step_size and len(np.unique(rows.rounds)) > 1 else explanation


def _is_trained_on_normalised_advantages(findings: Findings, loss: CriticLoss) -> bool:
    rows, known = loss.rows, findings.hyperparameters
    if (
        not loss.has_known_state_values
        or np.bincount(rows.updates).max() < FEWEST_ROWS_TO_NORMALISE
    ):
        return False
    if rows.values.std() < _DEVIATION_AFTER_NORMALISING:
        return False
    formulas = guessed_formulas(loss.bootstraps[:1], known, is_on_policy=True)
    compare = partial(ScaledComparison, findings.steps, "advantages")
    return any(not compare(formula, rows).wrong(NO_FAULT).any() for formula in formulas)


def _share_that_differs(nearest: Explanation) -> float:
    return float(nearest.comparison.wrong(nearest.hypothesis).mean())


def _misplaced_target(
    findings: Findings,
    critic: Head,
    rows: TrainedRows,
    formulas: list[TargetFormula],
    nearest: Explanation,
) -> str | None:
    """An example of a state that has another step's target, if many states have."""
    steps, hypothesis = findings.steps, nearest.hypothesis
    is_wrong = nearest.comparison.wrong(hypothesis)
    candidates = [nearest.formula]
    if is_wrong.mean() > NEARLY_ALL:  # Then the nearest formula is no better than the others.
        candidates += formulas[:FORMULAS_RANKED_AGAIN]
    comparisons = (
        ExactComparison(steps, critic, formula, rows[is_wrong], ignore_states=True)
        for formula in dict.fromkeys(candidates)
    )
    best = min(
        comparisons, key=lambda c: c.wrong(hypothesis).mean() + c.chance_of_match(hypothesis)
    )

    is_matched = ~best.wrong(hypothesis)
    distinct_targets = len(np.unique(best.rows.values[is_matched].astype(np.float32)))
    beats_chance = is_matched.mean() > best.chance_of_match(hypothesis) + _MARGIN_OVER_CHANCE
    if not (
        distinct_targets > _FEWEST_MISPLACED_TARGETS
        and beats_chance
        and findings.states_are_certain
    ):
        return None
    own_step, other_step = (
        best.rows.steps[is_matched][0],
        best.matches(hypothesis).steps[is_matched][0],
    )
    state = "another state" if own_step == UNKNOWN else f"the state of {steps.describe(own_step)}"
    return f"{state}\n  is trained towards the target of {steps.describe(other_step)}"


def report_wrong_last_steps(
    findings: Findings, loss: CriticLoss, nearest: Explanation | None
) -> bool:
    """Whether a known formula holds everywhere but at some rollouts' last steps.

    No method treats the last step of one rollout differently from that of another.
    """
    steps, rows = findings.steps, loss.rows
    if nearest is None or not (
        loss.has_known_steps and steps.are_on_policy(rows.states, rows.rounds)
    ):
        return False
    wrong_steps = _steps_that_differ(nearest)
    origins = first_wrong_steps(steps, wrong_steps, is_on_policy=True)
    last_steps = np.unique(rows.steps[(steps.ends_rollout & ~steps.ended)[rows.steps]])
    if not steps.ends_rollout[origins].all() or np.isin(last_steps, origins).all():
        return False
    findings.understands_every_loss = False
    findings.add_formula("critic: ", nearest.formula)
    findings.report.pattern = describe_what_is_shared(steps, loss, wrong_steps, rows.steps)
    findings.add_difference(
        "The last step of some rollouts is treated differently from that of the others.",
        f"{_COMPARE_WITH_REFERENCE}. An index of −1 reaches a rollout's last step",
        loss.records,
        _example_of_difference(findings, nearest),
    )
    return True


def report_unknown_targets(
    findings: Findings, loss: CriticLoss, nearest: Explanation | None, invariants: InvariantResult
) -> None:
    steps, broken = findings.steps, invariants.broken
    findings.was_compared[loss.rows.steps[loss.rows.steps != UNKNOWN]] = True
    is_near = nearest is not None and _share_that_differs(nearest) < NEARLY_ALL
    if broken and nearest and is_near:
        findings.add_formula("critic: ", nearest.formula)
    elif not is_near and (fitted := fit_linear_target(steps, loss)):
        sentence = f"Away from the ends of episodes, the script's target is {fitted}."
        (findings.report.hints if broken else findings.report.notes).append(sentence)

    if broken is None:
        if invariants.untested_because:
            outcome = (
                f"The invariants of TD methods were not tested: {invariants.untested_because}."
            )
        else:
            outcome = (
                "They keep the three invariants of TD methods, so this may be a right algorithm "
                "that tdref does not know, or a bug that those invariants cannot show."
            )
        findings.give_up(f"{_describe_nearest(findings, loss, nearest)} {outcome}")
        return
    findings.understands_every_loss = False
    findings.report.pattern = describe_what_is_shared(
        steps, loss, broken.wrong_steps, broken.tested_steps
    )
    example = _example_of_difference(findings, nearest) if nearest and is_near else broken.example
    findings.add_difference(broken.text, _COMPARE_WITH_REFERENCE, loss.records, example)


def _steps_that_differ(nearest: Explanation) -> Indices:
    comparison, hypothesis = nearest.comparison, nearest.hypothesis
    return comparison.matches(hypothesis).steps[comparison.wrong(hypothesis)]


def _example_of_difference(findings: Findings, nearest: Explanation) -> str:
    steps, expected = nearest.comparison.matches(nearest.hypothesis)
    got = nearest.comparison.rows.values
    row = np.where(np.isfinite(expected), abs(expected - got), 0).argmax()
    return findings.describe_wrong_row(nearest.formula, steps[row], expected[row], got[row])


def _describe_nearest(findings: Findings, loss: CriticLoss, nearest: Explanation | None) -> str:
    text = f"The targets of the loss at {loss.line} follow no formula that tdref knows."
    if nearest is None or _share_that_differs(nearest) >= NEARLY_ALL:
        return text
    compared = nearest.comparison.matches(nearest.hypothesis).steps
    shared = describe_what_is_shared(findings.steps, loss, _steps_that_differ(nearest), compared)
    return f"{text} The nearest is {nearest.formula}. By that formula, {shared}"
