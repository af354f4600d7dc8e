"""Judges the targets that one critic is trained towards.

The targets were read from the critic's gradients. They are compared with known formulas, each with
and without known faults. If none explains every row, these are tried in turn:

1. the same formulas after scaling and shifting (`normalised_targets.py`);
2. faults that spoil every target, such as a shuffled batch (`unexplained_targets.py`);
3. the same formulas after repeated runs have cancelled the script's own rewards (`own_rewards.py`);
4. the invariants of every right TD method, which need no formula (`invariants.py`).
"""

import numpy as np

from tdref.oracle.watch.judge.actions import check_actions, check_range_of_actions
from tdref.oracle.watch.judge.bootstraps import heads_like
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.critic_rows import losses_of
from tdref.oracle.watch.judge.explanations import Explanation
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formula_search import candidate_formulas, explain_exactly
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.invariants import find_broken_invariant
from tdref.oracle.watch.judge.normalised_targets import explain_as_normalised
from tdref.oracle.watch.judge.own_rewards import explain_without_own_rewards, has_own_rewards
from tdref.oracle.watch.judge.steps import UNKNOWN
from tdref.oracle.watch.judge.unexplained_targets import (
    describe_broadcast,
    name_fault_in_unexplained_targets,
    report_unknown_targets,
    report_wrong_last_steps,
)
from tdref.oracle.watch.trace import GradientKind, Head

_UPDATES_FOR_EVERY_CRITIC = 200  # Even critics that take turns have each had one by then.
_RECENT_UPDATES = 9  # A target network's latest call belongs to one of these.


def judge_critic(findings: Findings, critic: Head) -> Explanation | None:
    """The explanation of the critic's targets, if each of its losses has one."""
    records = findings.critic_records[critic]
    findings.report.line = findings.report.line or records[0].line
    if any(record.moves_away for record in records):
        findings.add_difference(
            "The critic is moved away from its targets. Its loss has the wrong sign, or its "
            "optimiser has `maximize=True`.",
            "minimise the critic's loss",
            records,
        )
    explanations = [_judge_loss(findings, loss) for loss in losses_of(findings, critic)]
    if critic.takes_actions:
        _check_next_actions(findings, critic)
    return explanations[0] if all(explanations) else None


def _judge_loss(findings: Findings, loss: CriticLoss) -> Explanation | None:
    if loss.records[0].broadcast == "product" and loss.has_value_targets:
        example = (
            f"{describe_broadcast(loss.records[0])}\n"
            "  after it is multiplied by weights or a mask, so every row gets the mean weight"
        )
        findings.add_fault("shape-broadcast", loss.records, example)  # The targets stay readable.
    untraced = int((loss.rows.states == UNKNOWN).sum())
    if untraced or not len(loss.rows):
        findings.give_up_on_untraced_rows(untraced, len(loss.all_rows), loss.line)
        return None
    explanation = _explain_targets(findings, loss)
    if explanation:
        _accept(findings, loss, explanation)
    return explanation


def _explain_targets(findings: Findings, loss: CriticLoss) -> Explanation | None:
    """An explanation of every row. If there is none, the reason is added to the findings."""
    formulas = candidate_formulas(findings, loss, loss.rows)
    nearest = explain_exactly(findings, loss, loss.rows, formulas)
    if nearest and nearest.explains_all:
        return nearest
    if explanation := explain_as_normalised(findings, loss):
        return explanation
    if name_fault_in_unexplained_targets(findings, loss, formulas, nearest):
        return None
    if explanation := explain_without_own_rewards(findings, loss):
        return explanation
    if findings.report.differences and not findings.understands_every_loss:
        return None  # A twin of this critic has been reported.
    has_only_planted_numbers = has_own_rewards(findings, loss) is False
    if not (has_only_planted_numbers and report_wrong_last_steps(findings, loss, nearest)):
        report_unknown_targets(findings, loss, nearest, find_broken_invariant(findings, loss))
    return None


def _accept(findings: Findings, loss: CriticLoss, explanation: Explanation) -> None:
    matched_steps = np.full(len(loss.all_rows), UNKNOWN)
    matched_steps[loss.is_compared] = explanation.comparison.matches(explanation.hypothesis).steps
    findings.critic_targets[matched_steps[loss.is_compared]] = loss.rows.values
    # If a state repeats, only its target tells whether its row is a filler.
    findings.check_fillers(matched_steps, loss.records)
    check_actions(findings, loss.records, matched_steps)

    row_steps = np.where(loss.is_compared, matched_steps, loss.all_rows.steps)
    batches = np.split(row_steps, np.cumsum([len(record.keys) for record in loss.records]))
    for record, batch in zip(loss.records, batches, strict=False):
        findings.steps_of_batch[record.round, record.keys.tobytes()] = batch
    if loss.critic.takes_actions or explanation.formula.bootstrap.policy:
        _check_twin_critics(findings, loss.critic, explanation.formula)
    if loss.critic.takes_actions and explanation.formula.bootstrap.heads:
        check_range_of_actions(findings, loss, explanation.formula.bootstrap.heads[0])
    findings.accept("critic: ", explanation, loss.records)


def _check_twin_critics(findings: Findings, critic: Head, formula: TargetFormula) -> None:
    """For TD3 and SAC: whether the target reads as many critics as are trained."""
    used = formula.bootstrap.heads
    if any(head.takes_actions != critic.takes_actions for head in used):
        return  # As in the first version of SAC, where twin Q functions bootstrap from one V.
    trained_count = sum(
        (head.width, head.takes_actions) == (critic.width, critic.takes_actions)
        for head in findings.critic_records
    )
    is_shared = any(other.bootstrap.heads == used for other in findings.formulas)
    if len(used) == 1 < trained_count and is_shared:
        findings.add_fault("one-critic-only", findings.critic_records[critic])
    if len(used) == trained_count == 1 and formula.reference == "td3_targets":
        findings.add_note("With one critic, as here, tdref.td3_targets gives DDPG's targets.")
    records = findings.critic_records[critic]
    has_idle_twin = len(heads_like(critic, findings.trace.heads)) >= 2 * len(used)
    if len(used) > trained_count and has_idle_twin and len(records) >= _UPDATES_FOR_EVERY_CRITIC:
        findings.add_difference(
            f"The target reads {len(used)} critics, but no loss trains one of them.",
            "give each critic a loss of its own",
            records,
        )
    elif len(used) > trained_count:
        findings.need_more_training(
            f"The target reads {len(used)} critics, but only {trained_count} were trained."
        )


def _check_next_actions(findings: Findings, critic: Head) -> None:
    """A target network of continuous actions must get the action that an actor chose in s′."""
    records = findings.critic_records[critic]
    has_actor = bool(findings.records_of(GradientKind.ACTOR_THROUGH_CRITIC))
    trains_on_stored_actions = "actions-misaligned" not in findings.report.faults
    for head in findings.trace.heads:
        if head in findings.critic_records or head.latest_actions is None or not head.takes_actions:
            continue
        got_stored_actions = trains_on_stored_actions and any(
            record.actions is not None and np.array_equal(head.latest_actions, record.actions)
            for record in records[-_RECENT_UPDATES:]
            if not np.array_equal(head.latest_keys, record.keys)  # type: ignore[arg-type]
        )
        never_chosen = has_actor and not head.got_chosen_actions and findings.states_are_certain
        if got_stored_actions or never_chosen:
            example = (
                "the target network\n  gets s′ with an action that the actor did not choose there"
            )
            findings.add_fault("wrong-next-action", records, example)
        elif head.got_unchosen_actions and head.width == 1:
            findings.add_doubt(
                f"The target of the loss at {records[0].line} uses Q(s′, a′) for an action a′ that "
                "no actor chose in s′.",
                "Compute a′ by calling the actor, or its target network, on the next states.",
            )
