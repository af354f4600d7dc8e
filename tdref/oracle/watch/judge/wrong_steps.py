"""Describes wrong targets that no fault explains: what their steps share, and what they follow."""

import numpy as np

from tdref.oracle.diagnose.regression import fit_most_rows
from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.formula_fitting import bootstrap_columns
from tdref.oracle.watch.judge.steps import Flags, Indices, Steps
from tdref.oracle.watch.planted import Floats

_NEARLY_ALL = 0.9
_FEWEST_ROWS, _MOST_ROWS = 40, 200  # For the regression.
_NEGLIGIBLE_WEIGHT = 1e-4


def first_wrong_steps(steps: Steps, wrong_steps: Indices, is_on_policy: bool) -> Indices:
    """Where the errors begin. A sum over a rollout carries an error on to the steps before it."""
    wrong = np.unique(wrong_steps)
    if not is_on_policy:
        return wrong
    is_carried = np.isin(wrong + 1, wrong) & ~(steps.ended | steps.ends_rollout)[wrong]
    return wrong[~is_carried]


def describe_what_is_shared(
    steps: Steps, loss: CriticLoss, wrong_steps: Indices, tested_steps: Indices
) -> str:
    rows = loss.rows
    wrong_count, count = len(np.unique(wrong_steps)), len(np.unique(tested_steps))
    text = f"{wrong_count:,} of the {count:,} steps that were compared are wrong."
    if wrong_count > _NEARLY_ALL * count:
        return text
    is_on_policy = steps.are_on_policy(rows.states, rows.rounds)
    kinds = _kinds_of_step(steps, is_on_policy)
    origins = first_wrong_steps(steps, wrong_steps, is_on_policy)
    for name, is_of_kind in kinds.items():
        if is_of_kind[wrong_steps].all():
            return f"{text} Each of them {name}."
        if is_of_kind[origins].all():
            return f"{text} Each error begins at a step that {name}, and spreads to earlier steps."
    return text


def _kinds_of_step(steps: Steps, is_on_policy: bool) -> dict[str, Flags]:
    kinds = {
        "is terminated": steps.terminated,
        "is truncated": steps.truncated,
        "ends an episode": steps.ended,
        "begins an episode": steps.begins_episode,
        "comes just before an episode's last step": np.roll(steps.ended, -1),
    }
    if is_on_policy:
        kinds["is the last of its rollout"] = steps.ends_rollout
        kinds["is the first of its rollout"] = steps.begins_rollout
        kinds["is the last but one of its rollout"] = np.roll(steps.ends_rollout, -1)
    return kinds


def fit_linear_target(steps: Steps, loss: CriticLoss) -> str | None:
    """The weights that the script's target really has, away from the ends of episodes."""
    rows = loss.rows
    targets = rows.value_of_each_step(len(steps))
    is_on_policy = steps.are_on_policy(rows.states, rows.rounds)
    is_edge = steps.ended | steps.begins_episode | steps.filler
    is_edge[steps.stops - 1] = True
    if is_on_policy:
        is_edge |= steps.ends_rollout | steps.begins_rollout
        is_edge |= np.isnan(np.roll(targets, 1) + np.roll(targets, -1))
    inner = np.flatnonzero(np.isfinite(targets) & ~is_edge)
    if len(inner) < _FEWEST_ROWS or not loss.has_value_targets:
        return None
    inner = inner[:: len(inner) // _MOST_ROWS + 1]

    own_values = loss.critic.outputs(steps.keys[steps.states[inner]])
    terms = {"": np.ones(len(inner)), "r": steps.rewards[inner]}
    if loss.critic.width == 1:
        terms["Q(s, a)" if loss.critic.takes_actions else "V(s)"] = own_values[:, 0]
    else:
        actions = steps.action_indices[inner] % loss.critic.width
        terms["Q(s, a)"] = own_values[np.arange(len(inner)), actions]
    if is_on_policy:
        terms["(the next step's y)"] = targets[inner + 1]
        terms["(the previous step's y)"] = targets[inner - 1]
    else:
        terms |= {f"(the reward {k} later)": np.roll(steps.rewards, -k)[inner] for k in (1, 2)}

    for bootstrap in (None, *loss.bootstraps):
        named = dict(terms)
        if bootstrap is not None:
            columns = bootstrap_columns(bootstrap, steps, inner)
            if bootstrap.has_entropy_term:
                named["log π(a′|s′)"] = columns[-1]
            named[bootstrap.value_text] = columns[0]
        weights = fit_most_rows(np.stack(list(named.values()), 1), targets[inner], rows.tolerance)
        if weights is not None:
            return f"y = {_sum_as_text(list(named), weights)}"
    return None


def _sum_as_text(names: list[str], weights: Floats) -> str:
    text = ""
    for name, weight in zip(names, weights, strict=True):
        if abs(weight) > _NEGLIGIBLE_WEIGHT:
            size = number(abs(weight), 4)
            term = name if name and size == "1" else f"{size}·{name}".removesuffix("·")
            text += f" {'+' if weight > 0 else '−'} {term}"
    return text.removeprefix(" + ").strip() or "0"
