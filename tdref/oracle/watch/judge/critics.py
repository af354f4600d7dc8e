"""Judges the targets that one critic is trained towards.

The targets were read from the critic's gradients. Candidate formulas are fitted to them, or else
guessed from the script's own numbers. Then the formula and the known faults that explain every row
are looked for. `unexplained_targets.py` takes over if there are none.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tdref.oracle.watch.judge.actions import check_actions
from tdref.oracle.watch.judge.bootstraps import (
    Bootstrap,
    distributional_bootstraps,
    gradient_fingerprint,
    value_bootstraps,
)
from tdref.oracle.watch.judge.comparisons import ExactComparison, ScaledComparison, TrainedRows
from tdref.oracle.watch.judge.explanations import Explanation, explain
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formula_fitting import fitted_formulas
from tdref.oracle.watch.judge.formulas import TargetFormula, guessed_formulas, monte_carlo_formulas
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags
from tdref.oracle.watch.judge.unexplained_targets import (
    FEWEST_ROWS_TO_NORMALISE,
    are_known_state_values,
    describe_broadcast,
    report_unexplained_targets,
)
from tdref.oracle.watch.trace import GradientKind, Head

_SUMS_TO_ZERO = 1e-4  # Relative to the largest gradient.
_EQUAL_IN_FLOAT32 = 1e-7
_MOST_HEADS_COMPARED = 20
# With two actions, half of the rows are for the action that was not taken.
_SHARE_OF_COPIED_OUTPUTS = 0.3
_RECENT_UPDATES = 9  # A target network's latest call belongs to one of these.


class _CriticRows(NamedTuple):
    all_rows: TrainedRows
    is_compared: Flags  # Filler rows, and rows that only hold an output in place, are left out.
    bootstraps: list[Bootstrap]


def judge_critic(findings: Findings, critic: Head) -> Explanation | None:
    """The explanation of all the critic's targets, if there is one."""
    steps, records = findings.steps, findings.critic_records[critic]
    findings.report.line = findings.report.line or records[0].line
    if records[0].kind is GradientKind.DISTRIBUTIONAL:
        all_rows, is_compared, bootstraps = _distribution_rows(findings, critic)
    else:
        all_rows, is_compared, bootstraps = _value_rows(findings, critic)
    rows = all_rows[is_compared]
    untraced = int((rows.states == UNKNOWN).sum())
    if untraced or not len(rows):
        findings.give_up_on_untraced_rows(untraced, len(all_rows), records[0].line)
        return None

    formulas = _candidate_formulas(findings, rows, bootstraps)
    compare = partial(ExactComparison, steps, critic)
    nearest = explain(compare, rows, formulas, findings.hyperparameters)
    explanation = nearest
    if not (nearest and nearest.explains_all):
        explanation = _explain_as_normalised_returns(findings, critic, rows)
    if explanation is None:
        report_unexplained_targets(findings, critic, rows, bootstraps, formulas, nearest)
        return None

    matched_steps = np.full(len(all_rows), UNKNOWN)
    matched_steps[is_compared] = explanation.comparison.matches(explanation.hypothesis).steps
    findings.critic_targets[matched_steps[is_compared]] = rows.values
    findings.check_fillers(matched_steps, records)  # If a state repeats, only its target tells.
    check_actions(findings, records, matched_steps)

    row_steps = np.where(is_compared, matched_steps, all_rows.steps)
    batches = np.split(row_steps, np.cumsum([len(record.keys) for record in records]))
    for record, batch in zip(records, batches, strict=False):
        findings.steps_of_batch[record.round, record.keys.tobytes()] = batch
    if critic.takes_actions:
        _check_twin_critics(findings, critic, explanation.formula)
    findings.accept("critic: ", explanation, records)
    return explanation


def _distribution_rows(findings: Findings, critic: Head) -> _CriticRows:
    records, steps = findings.critic_records[critic], findings.steps
    rows = TrainedRows.of(records, [gradient_fingerprint(each.values) for each in records], steps)
    gradient = records[0].values
    # The gradients of logits sum to 0, and those of quantiles do not.
    are_logits = abs(gradient.sum(axis=1)).max() < _SUMS_TO_ZERO * abs(gradient).max()
    bootstraps = distributional_bootstraps(
        critic, findings.trace.heads, are_logits, steps.info.num_actions, findings.hyperparameters
    )
    return _CriticRows(rows, ~findings.check_fillers(rows.steps, records), list(bootstraps))


def _value_rows(findings: Findings, critic: Head) -> _CriticRows:
    records, steps, heads = findings.critic_records[critic], findings.steps, findings.trace.heads
    rows = TrainedRows.of(records, [record.values for record in records], steps)
    columns = np.concatenate([record.columns for record in records])
    if records[0].broadcast == "product":  # This leaves the targets readable.
        example = (
            f"{describe_broadcast(records[0])}\n"
            "  after it is multiplied by weights or a mask, so every row gets the mean weight"
        )
        findings.add_fault("shape-broadcast", records, example)

    def targets_are_outputs_of(head: Head) -> Flags:
        outputs = head.outputs(steps.keys[rows.states])[np.arange(len(rows)), columns]
        return abs(outputs - rows.values) < _EQUAL_IN_FLOAT32

    has_gradient = ~targets_are_outputs_of(critic)
    is_compared = ~findings.check_fillers(rows.steps, records, has_gradient)
    # Some DQN scripts copy a network's whole output as the target, and replace one entry of it.
    for head in heads[:_MOST_HEADS_COMPARED]:
        if critic.width > 1 and head.width == critic.width:
            is_copied = targets_are_outputs_of(head)
            if is_copied.mean() > _SHARE_OF_COPIED_OUTPUTS:
                findings.add_note(
                    "The actions not taken are trained towards another network's outputs."
                )
                is_compared &= ~is_copied
    bootstraps = value_bootstraps(critic, heads, findings.critic_records.keys(), steps.info)
    return _CriticRows(rows, is_compared, bootstraps)


def _candidate_formulas(
    findings: Findings, rows: TrainedRows, bootstraps: list[Bootstrap]
) -> list[TargetFormula]:
    steps, known = findings.steps, findings.hyperparameters
    is_on_policy = steps.are_on_policy(rows.states, rows.rounds)
    identified = rows[rows.steps != UNKNOWN]
    target_of_step = np.full(len(steps), np.nan)
    target_of_step[identified.steps] = identified.values
    fitted = fitted_formulas(bootstraps, known, steps, target_of_step, rows.tolerance, is_on_policy)
    return list(fitted) or list(guessed_formulas(bootstraps, known, is_on_policy))


def _explain_as_normalised_returns(
    findings: Findings, critic: Head, rows: TrainedRows
) -> Explanation | None:
    """Monte Carlo returns may be scaled and shifted. That is harmless, as nothing bootstraps."""
    steps, known = findings.steps, findings.hyperparameters
    largest_round = np.bincount(rows.rounds).max()
    if not are_known_state_values(critic, rows) or largest_round < FEWEST_ROWS_TO_NORMALISE:
        return None
    explanation = explain(
        partial(ScaledComparison, steps, "returns"),
        replace(rows, updates=rows.rounds),
        monte_carlo_formulas(known),
        known,
        most_faults=1,
    )
    if not (explanation and explanation.explains_all):
        return None
    findings.add_note("The returns are scaled and shifted before the critic is trained on them.")
    time_limits = rows.steps[(steps.only_truncated & ~steps.abandoned)[rows.steps]]
    if len(time_limits):
        example = f"{steps.describe(time_limits[0])}\n  is trained on its reward alone"
        findings.add_fault("truncation-as-termination", findings.critic_records[critic], example)
    return explanation


def _check_twin_critics(findings: Findings, critic: Head, formula: TargetFormula) -> None:
    """For a critic of continuous actions: which networks its target reads, and at which action."""
    records, used = findings.critic_records[critic], formula.bootstrap.heads
    trained_count = len(findings.critic_records)
    if len(used) == 1 and any(other.bootstrap.heads == used for other in findings.formulas):
        findings.add_fault("one-critic-only", records)
    if len(used) == trained_count == 1 and formula.reference == "td3_targets":
        findings.add_note("With one critic, as here, tdref.td3_targets gives DDPG's targets.")
    if len(used) > trained_count:
        findings.need_more_training(
            f"The target reads {len(used)} critics, but only {trained_count} were trained."
        )

    for target_network in (head for head in used if head not in findings.critic_records):
        got_stored_actions = any(
            record.actions is not None
            and np.array_equal(target_network.latest_actions, record.actions)
            for record in records[-_RECENT_UPDATES:]
            if target_network.latest_actions is not None
        )
        if got_stored_actions or target_network.got_unchosen_actions:
            findings.add_doubt(
                f"The target of the loss at {records[0].line} uses Q(s′, a′) for an action a′ that "
                "no actor chose in s′.",
                "Compute a′ by calling the actor, or its target network, on the next states.",
            )
