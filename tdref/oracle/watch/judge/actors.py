"""Judges how the actor is trained.

There are two kinds of actor. One follows the gradient of a critic Q(s, a), as in DDPG, TD3 and SAC.
It must go uphill, with the same entropy weight α as the critic's target. The other has a weight on
each log-probability, as in REINFORCE, A2C and PPO. Those weights must be advantages or returns, up
to a positive scale and a shift in each update.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.actions import check_actions
from tdref.oracle.watch.judge.comparisons import (
    FITTED_NUMBERS_PER_UPDATE,
    ScaledComparison,
    TrainedRows,
    wrong_after_scaling,
)
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.explanations import Explanation, explain
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formulas import TargetFormula, monte_carlo_formulas
from tdref.oracle.watch.judge.hyperparameters import nearly_equal
from tdref.oracle.watch.judge.steps import UNKNOWN
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Head

_FEWEST_WEIGHTS = 30  # Besides those that each update's scale and shift use up.
_TEMPERATURE_PRECISION = 1e-3
# With this many steps, chance gives a correlation of about 0.1. Any real relation gives far more.
_FEWEST_STEPS_FOR_CORRELATION = 100
_UNRELATED = 0.25


def judge_actor(findings: Findings, critics: dict[Head, Explanation]) -> None:
    has_only_state_values = all(head.width == 1 for head in critics)
    if any(head.takes_actions for head in critics):
        _judge_actor_that_follows_critic(findings)
    elif findings.policy_records and has_only_state_values:
        _judge_policy_weights(findings, next(iter(critics.values()), None))
    elif findings.policy_records:
        findings.give_up("The actor is weighted by action values, which tdref cannot judge.")
    elif not critics:
        findings.need_more_training("No loss was seen that trains a value or a log-probability.")
    elif has_only_state_values and _has_untrained_policy(findings, critics):
        findings.need_more_training("The script has a policy network, but it was never updated.")


def _has_untrained_policy(findings: Findings, critics: dict[Head, Explanation]) -> bool:
    info = findings.steps.info
    action_size = info.num_actions or len(info.action_half_ranges)
    value_heads = {
        *critics,
        *(h for each in critics.values() for h in each.formula.bootstrap.heads),
    }
    # A Gaussian policy may output a mean and a deviation for each dimension.
    policy_widths = (action_size, 2 * action_size)
    return any(
        head.width in policy_widths for head in findings.trace.heads if head not in value_heads
    )


def _judge_actor_that_follows_critic(findings: Findings) -> None:
    records = findings.trace.critic_gradients
    if any(record.values.min() >= 0 for record in records):  # The loss rises with Q.
        _report_reversed(findings, records)
    elif findings.records_of(GradientKind.ACTOR_THROUGH_CRITIC):
        _judge_entropy_weight(findings, records)
    elif records:
        findings.add_doubt(
            f"The loss at {records[0].line} takes the critic's gradient, but that gradient moves "
            "no actor.",
            "Give the critic the actor's own action for the same states. Do not detach it,\n"
            "and draw it with `rsample`, not `sample`. Step an optimiser that holds the actor.",
        )
    else:
        findings.need_more_training("The actor was never updated along the critic's gradient.")


def _judge_entropy_weight(findings: Findings, records: list[GradientRecord]) -> None:
    in_actor = findings.trace.actor_temperature
    in_target = max(formula.temperature for formula in findings.formulas)
    objective = "Q(s, a)" if records[0].head in findings.critic_records else "Q⁻(s, a)"
    if in_actor > 0:
        objective += " − α·log π(a|s)"
    findings.report.targets.append(f"actor: maximises {objective}")

    if in_actor < 0:
        findings.add_fault(
            "entropy-wrong-sign", records, "the actor's loss\n  rises with its entropy"
        )
    elif in_actor > 0 and in_target == 0:
        example = "the actor's loss has an entropy term\n  and the critic's target has none"
        findings.add_fault("entropy-missing", next(iter(findings.critic_records.values())), example)
    elif nearly_equal(in_actor, [in_target], _TEMPERATURE_PRECISION) is None:
        findings.add_doubt(
            f"The critic's target has α = {number(in_target)}, but the actor's loss at "
            f"{records[0].line} has α = {number(in_actor)}.",
            "Multiply log π by the same α in both, and do not detach log π in the actor's loss.",
        )
    elif in_target == 1:
        findings.report.not_covered.append("a missing factor α, since α is 1 here")


def _report_reversed(findings: Findings, records: list[GradientRecord]) -> None:
    if Event.MAXIMIZING_OPTIMIZER in findings.trace.events:
        findings.give_up("An optimiser has `maximize=True`, so the actor's direction is not known.")
    else:
        findings.add_fault("actor-gradient-reversed", records)


def _policy_rows(findings: Findings) -> TrainedRows:
    """The actor's weight in each row."""
    records, steps = findings.policy_records, findings.steps
    rows = TrainedRows.of(records, [np.zeros(len(record.keys)) for record in records], steps)
    start = 0
    for record in records:
        part = rows[start : start + len(record.keys)]  # Its arrays are views of those in `rows`.
        start += len(record.keys)
        # If a state repeats, the row's step is that of the same row in the critic's batch.
        in_critic_batch = findings.steps_of_batch.get(
            (record.round, record.keys.tobytes()), UNKNOWN
        )
        part.steps[:] = np.where(part.steps == UNKNOWN, in_critic_batch, part.steps)
        if record.entropy_weights is None:
            part.values[:] = record.values
        else:  # The record has a weight for each action that may have been played.
            played = np.arange(len(part)), steps.action_indices[part.steps] % record.values.shape[1]
            part.values[:] = record.values[played]
            part.entropy_weights[:] = record.entropy_weights[played]
    return rows


def _judge_policy_weights(findings: Findings, critic: Explanation | None) -> None:
    records, all_rows = findings.policy_records, _policy_rows(findings)
    findings.report.line = findings.report.line or records[0].line
    rows = all_rows[all_rows.values != 0]  # A masked row has no weight.
    if untraced := int((rows.steps == UNKNOWN).sum()):
        findings.give_up_on_untraced_rows(untraced, len(rows), records[0].line)
        return
    rows = rows[~findings.check_fillers(rows.steps, records)]
    check_actions(findings, records, all_rows.steps)
    if (np.bincount(rows.updates) - FITTED_NUMBERS_PER_UPDATE).clip(min=0).sum() < _FEWEST_WEIGHTS:
        findings.need_more_training("The actor was trained on too few rows to judge its weights.")
        return

    formulas = _formulas_for_actor(findings, critic)
    if not _accept_critic_targets(findings, rows) and not _accept_own_estimate(
        findings, rows, formulas, critic
    ):
        _report_unexplained_weights(findings, rows, formulas, critic)


def _accept_critic_targets(findings: Findings, rows: TrainedRows) -> bool:
    """Whether the weights are the critic's own targets, with or without a baseline V(s)."""
    targets = findings.critic_targets[rows.steps]
    if not np.isfinite(targets).all():
        return False
    keys = findings.steps.keys[rows.states]
    state_values = [head.outputs(keys)[:, 0] for head in findings.trace.heads if head.width == 1]
    estimates = [("y − V(s)", targets - values) for values in state_values] + [("y", targets)]
    for text, estimate in estimates:
        for sign in (1, -1):
            if not wrong_after_scaling(rows, sign * estimate).any():
                findings.report.targets.append(f"actor: {text}, up to a scale and a shift")
                if sign < 0:
                    _report_reversed(findings, findings.policy_records)
                return True
    return False


def _formulas_for_actor(findings: Findings, critic: Explanation | None) -> list[TargetFormula]:
    """The actor may use another λ than the critic does."""
    if critic is None or not critic.formula.bootstrap.heads:
        return monte_carlo_formulas(findings.hyperparameters)
    formula = critic.formula
    lams = [*findings.hyperparameters.possible("lam"), 0.0, 1.0]
    lams += [decay / formula.gamma for decay in lams if 0 < decay < formula.gamma]  # If it is γλ.
    return [formula, *(replace(formula, lam=lam, n=1) for lam in lams)]


def _accept_own_estimate(
    findings: Findings, rows: TrainedRows, formulas: list[TargetFormula], critic: Explanation | None
) -> bool:
    """Whether the weights are advantages or returns that are computed for the actor alone."""
    for output, sign in (("advantages", 1), ("returns", 1), ("advantages", -1)):
        explanation = explain(
            partial(ScaledComparison, findings.steps, output),
            replace(rows, values=sign * rows.values),
            formulas,
            findings.hyperparameters,
            most_faults=1,
            likely=critic.hypothesis if critic else NO_FAULT,
        )
        if explanation and explanation.explains_all:
            has_baseline = output == "advantages" and explanation.formula.bootstrap.heads
            estimate = "y − V(s)" if has_baseline else "y"
            label = f"actor: {estimate}, up to a scale and a shift, where\n         "
            findings.accept(label, explanation, findings.policy_records)
            if sign < 0:
                _report_reversed(findings, findings.policy_records)
            return True
    return False


def _report_unexplained_weights(
    findings: Findings, rows: TrainedRows, formulas: list[TargetFormula], critic: Explanation | None
) -> None:
    records, steps = findings.policy_records, findings.steps
    if records[0].broadcast:
        findings.add_fault_that_hides_targets("shape-broadcast", records)
        return
    if (
        critic
        and findings.states_are_certain
        and len(np.unique(rows.steps)) > _FEWEST_STEPS_FOR_CORRELATION
    ):
        advantages = [
            ScaledComparison(steps, "advantages", formula, rows).matches(critic.hypothesis).expected
            for formula in formulas
        ]
        # A weight that follows its own row's reward, or its advantage's size, is in the right row.
        related = [*advantages, *map(np.abs, advantages), steps.rewards[rows.steps]]
        correlation = max(abs(_correlation_within_updates(rows, each)) for each in related)
        if correlation < _UNRELATED:
            example = f"the weights and the advantages\n  have a correlation of {correlation:.2f}"
            findings.add_fault_that_hides_targets("advantages-misaligned", records, example)
            return
    findings.give_up(
        f"The weights of the log-probabilities in the loss at {records[0].line} are not advantages "
        "or returns that tdref knows, even after scaling and shifting. Wrong old log-probabilities "
        "in PPO's ratio would also cause this."
    )


def _correlation_within_updates(rows: TrainedRows, other: Floats) -> float:
    updates, counts = rows.updates, np.bincount(rows.updates).clip(min=1)

    def standardised(values: Floats) -> Floats:
        centred = values - (np.bincount(updates, values) / counts)[updates]
        deviations = np.sqrt(np.bincount(updates, centred**2) / counts).clip(min=1e-30)
        return centred / deviations[updates]

    has_enough_rows = counts[updates] > FITTED_NUMBERS_PER_UPDATE
    return float((standardised(rows.values) * standardised(other))[has_enough_rows].mean())
