"""Judges an actor that maximises a critic's action values, as in DDPG, TD3 and SAC.

It must go uphill, on the smaller of two critics if it takes one of them, and with the same entropy
weight α as the critic's target. With continuous actions, the critic's gradient flows through the
action into the actor. With discrete ones, the loss is a mean over all actions.
"""

import textwrap
from itertools import pairwise

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.bootstraps import NextStates
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.hyperparameters import nearly_equal
from tdref.oracle.watch.planted import Floats, Keys, log_softmax
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord

_TEMPERATURE_PRECISION = 1e-3
_FEWEST_ROWS = 30
_FEWEST_STEPS_OF_TEMPERATURE = 12
_CLOSELY_RELATED = 0.95  # A correlation. A right or a negated loss for α gives ±1.
_FEWEST_LOST_GRADIENTS = 20  # An actor that is updated rarely has had its turn by then.
_ROUNDING = 1e-4  # Relative to the largest gradient.
_LARGER_CRITIC = "the actor's loss\n  follows the larger of the two critics in every row"


def judge_continuous_actor(findings: Findings) -> None:
    records = findings.trace.critic_gradients
    if records and Event.DENSITY_OF_SQUASHED_SAMPLE in findings.trace.events:
        findings.add_difference(
            "The Gaussian's `log_prob` gets the action after tanh, and not the sample before it.",
            "pass the sample itself to `log_prob`, and then subtract the correction for tanh",
            records,
        )
    has_unstepped_actor = any(each.head.is_actor for each in findings.trace.unapplied)
    if any(record.values.min() >= 0 for record in records):  # The loss rises with Q.
        findings.add_fault("actor-gradient-reversed", records)
    elif findings.records_of(GradientKind.ACTOR_THROUGH_CRITIC):
        if _follows_larger_critic(records):
            findings.add_fault("actor-follows-larger-critic", records, _LARGER_CRITIC)
        objective = "Q(s, a)" if records[0].head in findings.critic_records else "Q⁻(s, a)"
        _judge_entropy_weight(findings, records, objective, findings.trace.actor_temperature)
    elif len(records) >= _FEWEST_LOST_GRADIENTS and not has_unstepped_actor:
        _report_lost_gradient(findings, records)
    else:
        findings.need_more_training("The actor was never updated along the critic's gradient.")


def _follows_larger_critic(records: list[GradientRecord]) -> bool:
    is_larger = []
    for first, second in pairwise(records):
        if first.head is None or second.head is None or first.head is second.head:
            continue
        if np.array_equal(first.keys, second.keys):
            difference = first.head.outputs(first.keys) - second.head.outputs(first.keys)
            follows_one = (first.values != 0) != (second.values != 0)
            is_larger += ((difference > 0) == (first.values != 0))[follows_one].tolist()
    return len(is_larger) >= _FEWEST_ROWS and all(is_larger)


def _report_lost_gradient(findings: Findings, records: list[GradientRecord]) -> None:
    text = f"The loss at {records[0].line} takes the critic's gradient, but it moves no actor."
    fix = (
        "give the critic the actor's own action for the same states. Do not detach that action, "
        "and draw it with `rsample`, not `sample`. Step an optimiser that holds the actor"
    )
    # An actor may also learn from weighted log-probabilities, with no gradient through Q.
    has_weights = any(np.ptp(record.values) > 0 for record in findings.policy_records)
    if has_weights or not findings.states_are_certain:
        findings.add_doubt(text, textwrap.fill(f"{fix[0].upper()}{fix[1:]}.", width=90))
    else:
        findings.add_difference(text, fix, records)


def _judge_entropy_weight(
    findings: Findings, records: list[GradientRecord], objective: str, in_actor: float
) -> None:
    in_target = max(formula.temperature for formula in findings.formulas)
    if in_actor > 0:
        objective += " − α·log π(a|s)"
    findings.add_target(f"actor: maximises {objective}")

    if in_actor < 0:
        example = "the actor's loss\n  rises with its entropy"
        findings.add_fault("entropy-wrong-sign", records, example)
    elif in_actor > 0 and any(formula.reward.own for formula in findings.formulas):
        findings.add_doubt(
            "The critic's target has a term that is neither a reward nor a value. tdref cannot "
            "tell whether it is SAC's entropy term with an error, or a reward of the script's own.",
            "If the script changes the rewards on purpose, do that in an environment wrapper.\n"
            "Otherwise check the log-probability in the target with `tdref check`.",
        )
    elif in_actor > 0 and in_target == 0:
        example = "the actor's loss has an entropy term\n  and the critic's target has none"
        findings.add_fault("entropy-missing", next(iter(findings.critic_records.values())), example)
    elif nearly_equal(in_actor, [in_target], _TEMPERATURE_PRECISION) is None:
        findings.add_difference(
            f"The critic's target has α = {number(in_target, 4)}, but the actor's loss has "
            f"α = {number(in_actor, 4)}. So the actor does not maximise what the critic learns.",
            "multiply log π by the same α in both, and do not detach log π in the actor's loss",
            records,
        )
    elif in_target == 1:
        findings.add_not_covered("a missing factor α, since α is 1 here")
    if in_actor > 0:
        _check_tuning_of_temperature(findings, records)


def _check_tuning_of_temperature(findings: Findings, records: list[GradientRecord]) -> None:
    """α must rise where the entropy is low. So its gradient must fall as log π rises."""
    steps = findings.trace.scalar_gradients
    if not steps:
        return
    if len(steps) < _FEWEST_STEPS_OF_TEMPERATURE:
        findings.need_more_training("α was tuned too few times to show in which direction.")
        return
    gradients = [gradient for _, gradient in steps]
    log_probs = [_mean_log_prob(findings, keys) for keys, _ in steps]
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(gradients, log_probs)[0, 1]
    if correlation > _CLOSELY_RELATED:
        findings.add_difference(
            "α is lowered when the policy's entropy is too low, and raised when it is too high.",
            "minimise `-log_alpha * (log_probs + target_entropy).detach()`",
            records,
        )
    elif not correlation < -_CLOSELY_RELATED:
        findings.add_not_covered("the direction in which α is tuned")


def _mean_log_prob(findings: Findings, keys: Keys) -> float:
    bootstrap = findings.formulas[0].bootstrap
    no_actions = np.zeros(len(keys), np.intp)
    arguments = bootstrap.arguments(NextStates(keys, no_actions, keys, no_actions))
    return float(np.mean(arguments.get("next_log_probs", 0)))


def judge_discrete_actor(findings: Findings) -> None:
    """For discrete SAC, whose actor maximises Σ π(a|s)·(Q(s, a) − α·log π(a|s))."""
    records = findings.policy_records
    for objective, values in _action_values(findings, records[-1]).items():
        fits = [_fit_mean_over_actions(r, _action_values(findings, r)[objective]) for r in records]
        if any(fit is None for fit in fits) or len(values) < 2:
            continue
        value_weight, entropy_weight = fits[-1] or (0, 0)
        if value_weight < 0:
            findings.add_fault("actor-gradient-reversed", records)
            return
        if objective.startswith("max") and len(findings.critic_records) > 1:
            findings.add_fault("actor-follows-larger-critic", records, _LARGER_CRITIC)
        temperature = entropy_weight / value_weight
        if abs(temperature) < _ROUNDING:
            temperature = 0
        _judge_entropy_weight(findings, records, f"the mean under π of {objective}", temperature)
        return
    findings.give_up(
        f"The actor's loss at {records[0].line} is not a mean of action values under its policy. "
        "That is the only actor that tdref knows for a critic with one output for each action."
    )


def _action_values(findings: Findings, record: GradientRecord) -> dict[str, Floats]:
    """What the actor might maximise in the record's states, as [row, action]."""
    if record.head is None:
        return {}
    width = record.head.width
    critics = [head.outputs(record.keys) for head in findings.critic_records if head.width == width]
    read = findings.formulas[0].bootstrap.heads
    targets = [head.outputs(record.keys) for head in read if head.width == width]
    if not critics or not targets:
        return {}
    return {
        "min Q(s, a)" if len(critics) > 1 else "Q(s, a)": np.min(critics, axis=0),
        "mean Q(s, a)": np.mean(critics, axis=0),
        "max Q(s, a)": np.max(critics, axis=0),
        "min Q⁻(s, a)": np.min(targets, axis=0),
        **{f"Q{index + 1}(s, a)": values for index, values in enumerate(critics)},
    }


def _fit_mean_over_actions(record: GradientRecord, values: Floats) -> tuple[float, float] | None:
    """The weights of the mean action value and of the entropy in the objective, if it has them."""
    if record.head is None or record.entropy_weights is None:
        return None
    probs = np.exp(log_softmax(record.head.outputs(record.keys)))
    mean_values = (probs * values).sum(axis=1, keepdims=True)
    value_weights = probs * (values - mean_values) / (1 - probs)  # As `GradientRecord.values` are.
    columns = np.stack([value_weights.ravel(), -record.entropy_weights.ravel()], axis=1)
    weights = np.linalg.lstsq(columns, record.values.ravel(), rcond=None)[0]
    errors = abs(columns @ weights - record.values.ravel())
    is_exact = errors.max() <= _ROUNDING * abs(record.values).max()
    if not is_exact or abs(weights[0]) <= _ROUNDING * abs(weights[1]):
        return None
    return float(weights[0]), float(weights[1] - record.entropy_slope)
