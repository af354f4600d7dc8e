"""Judges an actor that has a weight on each log-probability, as in REINFORCE, A2C and PPO.

Where the policy has not changed since the rollout, each weight must be an advantage or a return, up
to a positive scale and a shift in each update. `policy_ratios.py` judges the rows where it has.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tdref.oracle.watch.judge.actions import check_actions, check_for_clipped_actions
from tdref.oracle.watch.judge.bootstraps import value_bootstraps
from tdref.oracle.watch.judge.comparisons import (
    FITTED_NUMBERS_PER_UPDATE,
    ScaledComparison,
    TrainedRows,
    wrong_after_scaling,
)
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.explanations import Explanation, explain
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formulas import TargetFormula, guessed_formulas, monte_carlo_formulas
from tdref.oracle.watch.judge.old_log_probs import check_old_log_probs
from tdref.oracle.watch.judge.policy_ratios import judge_ratios
from tdref.oracle.watch.judge.policy_rows import PolicyRows, read_policy_rows
from tdref.oracle.watch.judge.steps import UNKNOWN
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import GradientKind

_FEWEST_WEIGHTS = 30  # Besides those that each update's scale and shift use up.
# With this many steps, chance gives a correlation of about 0.1. Any real relation gives far more.
_FEWEST_STEPS_FOR_CORRELATION = 100
_UNRELATED = 0.25
_ROUNDING = 1e-5
_UP_TO_SCALE = "up to a scale and a shift"


class _Advantages(NamedTuple):
    """What the weights were found to be."""

    estimates: Floats  # For every row, before scaling and shifting.
    sign: int  # −1 if the weights are their negatives.


def judge_policy_weights(findings: Findings, critic: Explanation | None) -> None:
    records, policy = findings.policy_records, read_policy_rows(findings)
    findings.report.line = findings.report.line or records[0].line
    rows = policy.rows
    has_weight = rows.values != 0  # A masked row has none.
    if untraced := int((has_weight & (rows.steps == UNKNOWN)).sum()):
        findings.give_up_on_untraced_rows(untraced, int(has_weight.sum()), records[0].line)
        return
    is_filler = findings.check_fillers(rows.steps, records, has_weight)
    check_actions(findings, records, rows.steps)
    check_for_clipped_actions(findings, records)
    policy = policy[(rows.steps != UNKNOWN) & ~is_filler]
    if "actions-misaligned" in findings.report.faults or check_old_log_probs(findings, policy):
        return

    sizes = np.bincount(policy.rows.updates[policy.shows_advantage])
    if (sizes - FITTED_NUMBERS_PER_UPDATE).clip(min=0).sum() < _FEWEST_WEIGHTS:
        findings.need_more_training("The actor was trained on too few rows to judge its weights.")
        return
    formulas = _formulas_for_actor(findings, critic)
    for factor, weighted in _without_discount_by_time(findings, policy, formulas):
        advantages = _match_critic_targets(findings, weighted, factor)
        advantages = advantages or _match_own_estimate(findings, weighted, factor, formulas, critic)
        if advantages:
            judge_ratios(findings, weighted, advantages.estimates, advantages.sign)
            return
    _report_unexplained_weights(findings, policy.rows[policy.shows_advantage], formulas, critic)


def judge_weights_without_critic(findings: Findings) -> None:
    """If a critic's targets cannot be read, the actor's advantages may still show their faults."""
    coupled = [record.head for record in findings.records_of(GradientKind.COUPLED_ROWS)]
    critic = next((head for head in coupled if head and head.width == 1), None)
    if critic is None or critic.takes_actions or not findings.policy_records:
        return
    policy = read_policy_rows(findings)
    if (policy.rows.steps == UNKNOWN).any():
        return
    has_weight = policy.rows.values != 0
    is_filler = findings.check_fillers(policy.rows.steps, findings.policy_records, has_weight)
    bootstraps = value_bootstraps(critic, [critic], [critic], [], findings.steps.info)
    formulas = list(guessed_formulas(bootstraps, findings.hyperparameters, is_on_policy=True))
    _match_own_estimate(findings, policy[~is_filler], "", formulas, critic=None)


def _without_discount_by_time(
    findings: Findings, policy: PolicyRows, formulas: list[TargetFormula]
) -> Iterator[tuple[str, PolicyRows]]:
    """The policy gradient theorem weighs step t of an episode by γᵗ. Most scripts leave it out."""
    yield "", policy
    times = policy.rows.steps - findings.steps.first_step_of_episode[policy.rows.steps]
    discounts = formulas[0].gamma ** times
    is_visible = discounts > np.finfo(np.float32).eps
    if formulas[0].gamma < 1:
        yield "γᵗ times ", policy[is_visible].divided_by(discounts[is_visible])


def _from_critic_targets(findings: Findings, rows: TrainedRows) -> Iterator[tuple[str, Floats]]:
    """The critic's own targets, with each possible baseline V(s) and with none."""
    targets = findings.critic_targets[rows.steps]
    keys, scales = findings.steps.keys[rows.states], findings.baseline_scales[rows.steps]
    for head in findings.trace.heads:
        if head.width == 1:
            yield "y − V(s)", targets - scales * head.outputs(keys)[:, 0]
    yield "y", targets


def _match_critic_targets(
    findings: Findings, policy: PolicyRows, factor: str
) -> _Advantages | None:
    shown = policy.shows_advantage
    for text, estimates in _from_critic_targets(findings, policy.rows):
        if not np.isfinite(estimates[shown]).all():
            return None
        for sign in (1, -1):
            if not wrong_after_scaling(policy.rows[shown], sign * estimates[shown]).any():
                findings.add_target(f"actor: {factor}{text}, {_UP_TO_SCALE}")
                return _Advantages(estimates, sign)
    return None


def _formulas_for_actor(findings: Findings, critic: Explanation | None) -> list[TargetFormula]:
    """The actor may use another λ than the critic does."""
    if critic is None or not critic.formula.bootstrap.heads:
        return monte_carlo_formulas(findings.hyperparameters)
    formula = critic.formula
    lams = [*findings.hyperparameters.possible("lam"), 0.0, 1.0]
    lams += [decay / formula.gamma for decay in lams if 0 < decay < formula.gamma]  # If it is γλ.
    return [formula, *(replace(formula, lam=lam, n=1) for lam in lams)]


def _match_own_estimate(
    findings: Findings,
    policy: PolicyRows,
    factor: str,
    formulas: list[TargetFormula],
    critic: Explanation | None,
) -> _Advantages | None:
    """Whether the weights are advantages or returns that are computed for the actor alone."""
    rows = policy.rows[policy.shows_advantage]
    for output, sign in (("advantages", 1), ("returns", 1), ("advantages", -1)):
        compare = partial(ScaledComparison, findings.steps, output)
        explanation = explain(
            compare,
            replace(rows, values=sign * rows.values),
            formulas,
            findings.hyperparameters,
            most_faults=1 if findings.understands_every_loss else 2,
            likely=critic.hypothesis if critic else NO_FAULT,
        )
        if explanation and explanation.explains_all:
            has_baseline = output == "advantages" and explanation.formula.bootstrap.heads
            estimate = "y − V(s)" if has_baseline else "y"
            label = f"actor: {factor}{estimate}, {_UP_TO_SCALE}, where\n         "
            findings.accept(label, explanation, findings.policy_records)
            on_all_rows = compare(explanation.formula, policy.rows)
            return _Advantages(on_all_rows.matches(explanation.hypothesis).expected, sign)
    return None


def _report_unexplained_weights(
    findings: Findings, rows: TrainedRows, formulas: list[TargetFormula], critic: Explanation | None
) -> None:
    records = findings.policy_records
    if records[0].broadcast == "product":
        findings.add_fault_that_hides_targets("shape-broadcast", records)
    elif critic and _has_one_weight_in_each_update(rows):  # REINFORCE may use the whole return.
        findings.add_difference(
            "Every log-probability in a batch gets the same weight, so the actor cannot tell good "
            "actions from bad ones.",
            "keep one log-probability for each row, and multiply it by that row's advantage",
            records,
        )
    elif text := _wrong_function_of_advantage(findings, rows):
        findings.add_difference(
            f"The actor's weights are {text}. They are not advantages, so the actor does not "
            "follow the policy gradient.",
            "weigh each log-probability by y − V(s)",
            records,
        )
    elif critic and (example := _example_if_unrelated(findings, rows, formulas, critic)):
        findings.add_fault_that_hides_targets("advantages-misaligned", records, example)
    else:
        findings.give_up(
            f"The weights of the log-probabilities in the loss at {records[0].line} are not "
            "advantages or returns that tdref knows, even after scaling and shifting. This may be "
            "a bug, or an algorithm that tdref does not know."
        )


def _has_one_weight_in_each_update(rows: TrainedRows) -> bool:
    updates = (rows.values[rows.updates == each] for each in np.unique(rows.updates))
    return all(np.ptp(weights) <= _ROUNDING * abs(weights).max() for weights in updates)


def _wrong_function_of_advantage(findings: Findings, rows: TrainedRows) -> str | None:
    """Such as the advantages' absolute values, which may be taken after normalising them."""
    targets = findings.critic_targets[rows.steps]
    if not np.isfinite(targets).all():
        return None
    for critic in findings.critic_records:
        values = critic.outputs(findings.steps.keys[rows.states])[:, 0]
        advantages = targets - values
        candidates = {
            "|y − V(s)|": abs(advantages),
            "(y − V(s))²": advantages**2,
            "V(s)": values,
            "the rewards alone": findings.steps.rewards[rows.steps],
        }
        for text, candidate in candidates.items():
            if not wrong_after_scaling(rows, candidate).any():
                return text
    return None


def _example_if_unrelated(
    findings: Findings, rows: TrainedRows, formulas: list[TargetFormula], critic: Explanation
) -> str | None:
    steps = findings.steps
    has_enough_steps = len(np.unique(rows.steps)) > _FEWEST_STEPS_FOR_CORRELATION
    if not (findings.states_are_certain and has_enough_steps) or critic.formula.reward.own:
        return None
    advantages = [
        ScaledComparison(steps, "advantages", formula, rows).matches(critic.hypothesis).expected
        for formula in formulas
    ]
    # A weight that follows its own row's reward, or its advantage's size, is in the right row.
    related = [*advantages, *map(np.abs, advantages), steps.rewards[rows.steps]]
    correlation = max(abs(_correlation_within_updates(rows, each)) for each in related)
    if correlation >= _UNRELATED:
        return None
    return f"the weights and the advantages\n  have a correlation of {correlation:.2f}"


def _correlation_within_updates(rows: TrainedRows, other: Floats) -> float:
    updates, counts = rows.updates, np.bincount(rows.updates).clip(min=1)

    def standardised(values: Floats) -> Floats:
        centred = values - (np.bincount(updates, values) / counts)[updates]
        deviations = np.sqrt(np.bincount(updates, centred**2) / counts).clip(min=1e-30)
        return centred / deviations[updates]

    has_enough_rows = counts[updates] > FITTED_NUMBERS_PER_UPDATE
    return float((standardised(rows.values) * standardised(other))[has_enough_rows].mean())
