"""Reports on a critic whose targets no formula explains, even with the faults of formulas.

Some faults spoil every target, and are recognised here by other signs: a loss that broadcasts,
returns that are made from normalised advantages, and targets that are paired with the wrong states.
If there is no such sign, the report says which formula came nearest.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.watch.judge.bootstraps import Bootstrap
from tdref.oracle.watch.judge.comparisons import ExactComparison, ScaledComparison, TrainedRows
from tdref.oracle.watch.judge.explanations import (
    FORMULAS_RANKED_AGAIN,
    NEARLY_ALL,
    Explanation,
    explain,
)
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formulas import TargetFormula, guessed_formulas
from tdref.oracle.watch.judge.steps import UNKNOWN
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head

FEWEST_ROWS_TO_NORMALISE = 8  # With fewer, a fitted scale and shift would match almost anything.
# To call targets misplaced, this many distinct ones must belong to other steps, and their share
# must exceed what chance gives by this much.
_FEWEST_MISPLACED_TARGETS = 30
_MARGIN_OVER_CHANCE = 0.3
_HARMLESS_UNTRACED_INPUTS = 2  # Scripts often call a network once on zeros, to learn its shapes.


def report_unexplained_targets(
    findings: Findings,
    critic: Head,
    rows: TrainedRows,
    bootstraps: list[Bootstrap],
    formulas: list[TargetFormula],
    nearest: Explanation | None,
) -> None:
    records = findings.critic_records[critic]
    first = records[0]
    if first.broadcast == "sum" and first.kind is GradientKind.VALUE_TARGETS:
        findings.add_fault_that_hides_targets("shape-broadcast", records, describe_broadcast(first))
        return
    if nearest is None:
        findings.give_up(
            f"The targets of the loss at {first.line} follow no formula that tdref knows."
        )
        return

    if nearest.faults:  # A known fault explains some of the rows.
        findings.accept("critic: ", nearest, records)
    elif explanation := _explain_as_normalised_advantages(findings, critic, rows, bootstraps[:1]):
        findings.add_fault_that_hides_targets("returns-from-normalized-advantages", records)
        findings.accept("critic: ", explanation, records)
        return
    if example := _misplaced_target(findings, critic, rows, formulas, nearest):
        findings.add_fault_that_hides_targets("targets-misaligned", records, example)
    else:
        findings.give_up(_describe_nearest(findings, nearest, first.line))


def describe_broadcast(record: GradientRecord) -> str:
    size = len(record.keys)
    return f"the loss of {size} rows\n  has a term of shape [{size}, {size}]"


def are_known_state_values(critic: Head, rows: TrainedRows) -> bool:
    """Whether the critic is V(s), and each row's step is known."""
    return critic.width == 1 and not critic.takes_actions and bool((rows.steps != UNKNOWN).all())


def _explain_as_normalised_advantages(
    findings: Findings, critic: Head, rows: TrainedRows, bootstraps: list[Bootstrap]
) -> Explanation | None:
    """Whether each target is V(s) plus an advantage that was scaled and shifted."""
    steps, known = findings.steps, findings.hyperparameters
    largest_update = np.bincount(rows.updates).max()
    if not are_known_state_values(critic, rows) or largest_update < FEWEST_ROWS_TO_NORMALISE:
        return None
    values = critic.outputs(steps.keys[rows.states])[:, 0]
    explanation = explain(
        partial(ScaledComparison, steps, "advantages"),
        replace(rows, values=rows.values - values),
        guessed_formulas(bootstraps, known, is_on_policy=True),
        known,
        most_faults=1,
    )
    return explanation if explanation and explanation.explains_all else None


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


def _describe_nearest(findings: Findings, nearest: Explanation, line: str) -> str:
    steps, is_wrong = findings.steps, nearest.comparison.wrong(nearest.hypothesis)
    text = f"The targets of the loss at {line} follow no formula that tdref knows."
    if is_wrong.mean() < NEARLY_ALL:
        wrong_steps = nearest.comparison.matches(nearest.hypothesis).steps[is_wrong]
        kinds = {"terminated": steps.terminated, "truncated": steps.truncated, "ends": steps.ended}
        shared = [name for name, flags in kinds.items() if flags[wrong_steps].all()]
        text += f" The nearest is {nearest.formula}."
        text += f" {is_wrong.sum():,} of {len(is_wrong):,} rows differ from it"
        text += f", all of them {shared[0]}." if shared else "."
    if findings.untraced_inputs > _HARMLESS_UNTRACED_INPUTS:
        return f"{text} Some inputs of the networks match no observation of the environment."
    return f"{text} That may be a bug, or the script may shape or normalise its rewards."
