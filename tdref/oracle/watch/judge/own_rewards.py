"""Compares a critic's targets with the known formulas, though the script changes its rewards.

A script may add a term of its own to each reward, such as a bonus for progress. Then it is run
again with the rewards and the critics doubled. The term is the same in both runs, so the difference
of their targets is the target that it would have without the term.

A script may also rescale its rewards, for example by their running standard deviation. Then it is
run again with only the critics doubled. The difference is the part of each target that comes from
values, and the rest shows which reward each step was trained on.
"""

from dataclasses import replace

import numpy as np

from tdref.oracle.watch.judge.comparisons import TrainedRows
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.explanations import Explanation
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.formula_search import explain_exactly, fit_formulas
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.repeated_runs import Differences
from tdref.oracle.watch.judge.steps import UNKNOWN, Indices, Steps
from tdref.oracle.watch.planted import Floats, Planting

_ALL_DOUBLED = Planting(critic_factor=2, reward_factor=2)
_CRITICS_DOUBLED = Planting(critic_factor=2)
# Running statistics change little over this many steps, once the first ones have passed.
_STEPS_WITH_ONE_SCALE = 12
_UNSETTLED_STEPS = 60
# The drift of a scale within those steps, as a share of the rewards' spread. The reward of another
# step would be off by more than 1.
_LARGEST_DRIFT = 0.3
_FEWEST_GROUPS = 5


def has_own_rewards(findings: Findings, loss: CriticLoss) -> bool | None:
    """Whether the targets hold more than the planted rewards and values, if that is known."""
    doubled = findings.repeated_runs.differences(loss, _ALL_DOUBLED)
    if doubled is None:
        return None
    return bool((abs(doubled.rows.values - doubled.first_targets) > doubled.rows.tolerance).any())


def explain_without_own_rewards(findings: Findings, loss: CriticLoss) -> Explanation | None:
    if not (findings.states_are_certain and has_own_rewards(findings, loss)):
        return None
    for planting in (_ALL_DOUBLED, _CRITICS_DOUBLED):
        differences = findings.repeated_runs.differences(loss, planting)
        if differences is None:
            return None
        # A small difference can fit by chance, but not with the script's own γ and λ.
        formulas = [
            formula
            for formula in fit_formulas(findings, loss, differences.rows)
            if {"gamma", "lam"}.isdisjoint(formula.unconfirmed_numbers(findings.hyperparameters))
        ]
        explanation = explain_exactly(findings, loss, differences.rows, formulas)
        if explanation and explanation.explains_all:
            loss.is_compared[loss.is_compared] = differences.is_paired
            return _with_own_rewards(findings, loss, explanation, differences)
    return None


def _with_own_rewards(
    findings: Findings, loss: CriticLoss, explanation: Explanation, differences: Differences
) -> Explanation:
    formula, report = explanation.formula, findings.report
    if formula.reward.scale != 0:
        reward = replace(formula.reward, own="added")
        findings.add_not_covered("the term f that the script adds to its rewards")
    else:
        reward = replace(formula.reward, own="rescaled")
        findings.add_not_covered("the statistics by which the script rescales its rewards")
        reward_parts = differences.first_targets - differences.rows.values
        if not _follows_rewards(findings.steps, formula, differences.rows, reward_parts):
            findings.add_doubt(
                f"The loss at {loss.line} bootstraps as the formula above says, but tdref cannot "
                "tell how its rewards are made from the environment's.",
                "If the script changes the rewards on purpose, do that in an environment wrapper.",
            )
    if explanation.hypothesis.names:
        report.hints.append("The numbers below leave out what the script does to its rewards.")
    return replace(explanation, formula=replace(formula, reward=reward))


def _follows_rewards(
    steps: Steps, formula: TargetFormula, rows: TrainedRows, reward_parts: Floats
) -> bool:
    """Whether each step is trained on the sign of its own reward, or on that reward rescaled."""
    if formula.n > 1 or (rows.steps == UNKNOWN).any():
        return False  # A window's rewards are summed apart from its value, and may be wrong alone.
    used = reward_parts
    if formula.lam is not None:  # Take away what the sum carries over from the next step.
        of_step = replace(rows, values=reward_parts).value_of_each_step(len(steps) + 1)
        continues = ~(steps.ended | steps.ends_rollout)[rows.steps]
        used = used - formula.gamma * formula.lam * np.where(continues, of_step[rows.steps + 1], 0)

    is_settled = rows.steps - steps.starts[steps.environment[rows.steps]] >= _UNSETTLED_STEPS
    is_usable = is_settled & np.isfinite(used)
    planted, used, rows = steps.rewards[rows.steps[is_usable]], used[is_usable], rows[is_usable]
    if len(rows) and np.allclose(used, np.sign(planted), rtol=0, atol=rows.tolerance):
        return True
    # The statistics may be applied when a step is stored, or when its batch is sampled.
    neighbours = np.unique(rows.steps, return_inverse=True)[1] // _STEPS_WITH_ONE_SCALE
    return any(_is_line_in_each(groups, planted, used) for groups in (neighbours, rows.updates))


def _is_line_in_each(groups: Indices, planted: Floats, used: Floats) -> bool:
    members = [groups == group for group in np.unique(groups)]
    members = [rows for rows in members if len(np.unique(planted[rows])) >= _STEPS_WITH_ONE_SCALE]
    for rows in members:
        slope, offset = np.polyfit(planted[rows], used[rows], 1)
        errors = slope * planted[rows] + offset - used[rows]
        if slope <= 0 or abs(errors).max() >= _LARGEST_DRIFT * used[rows].std():
            return False
    return len(members) >= _FEWEST_GROUPS
