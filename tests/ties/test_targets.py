"""The targets for action values return the values of the proved expressions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Model
from proofs.predictions import predict
from proofs.theorems import bellman
from proofs.theorems.notation import Q, a, action, actions, gamma, policy, r, s, state, t
from proofs.theorems.optimality import deterministic_values, random_mdp
from proofs.theorems.updates import steps
from tdref.maths.tabular import epsilon_greedy
from tdref.strategies import action_values, arguments_for, exact, rates, tables
from tests.ties import next_values
from tests.ties.agreement import assert_all_paths_give, by_sequence, claim

few = settings(max_examples=12)
NEXT_VALUE = {
    "sarsa_targets": lambda next_q, next_actions: next_q[next_actions],
    "q_learning_targets": lambda next_q, legal: next_values.scored_pick(next_q, next_q, legal),
    "expected_sarsa_targets": lambda next_q, chances: next_values.mean_under(chances, next_q),
    "double_q_targets": next_values.scored_pick,
}


@pytest.mark.parametrize("name", NEXT_VALUE)
@given(data=st.data())
def test_targets(name, data):
    def targets(**lists):
        about_next = [lists.pop(key) for key in list(lists) if key.startswith(("next_", "legal"))]
        values = list(map(NEXT_VALUE[name], *about_next))
        return predict(tdref.n_step_returns, next_values=values, **lists)

    function = getattr(tdref, name)
    case = data.draw(arguments_for(function))
    assert_all_paths_give(by_sequence(targets, case), function, case)


@few
@given(arguments_for(tdref.sarsa_targets, ends=False))
def test_targets_in_one_episode(case):
    def targets(title):
        def rows(rewards, next_q, next_actions, n, **rest):
            given = {r: rewards, Q: next_q, gamma: rest["gamma"], actions: len(next_q[0])}
            model = Model(given | {state: lambda row: row - 1, action: [0, *next_actions]})
            proved, count = claim("B4", title).right, len(rewards)
            return [model(proved, {t: row, steps: min(n, count - row)}) for row in range(count)]

        return by_sequence(rows, case)

    assert_all_paths_give(targets("m-step Sarsa"), tdref.sarsa_targets, case)
    greedy = {name: value for name, value in case.items() if name != "next_actions"}
    assert_all_paths_give(targets("m-step Q-learning"), tdref.q_learning_targets, greedy)


@few
@given(action_values())
def test_greedy_targets_agree(case):
    legal, q = case.pop("legal"), case["next_q"]
    expected = tdref.q_learning_targets(**exact(case))
    case_with_copy = case | {"next_target_q": q, "legal": np.ones_like(legal)}
    assert_all_paths_give(expected, tdref.double_q_targets, case_with_copy)
    greedy = np.eye(q.shape[-1])[q.argmax(-1)]
    assert_all_paths_give(expected, tdref.expected_sarsa_targets, case | {"next_policy": greedy})


@given(tables((2, 3)), rates())
def test_epsilon_greedy(q, epsilon):
    expected = [
        next_values.epsilon_greedy_chances(row, exact(epsilon)) for row in exact(q.tolist())
    ]
    assert_all_paths_give(expected, epsilon_greedy, {"q": q, "epsilon": epsilon})


def mean_targets(function, mdp, q, **per_state):
    """tdref's target for every (s, a, s′), averaged over s′."""
    chances = np.array(mdp[bellman.p], object)
    about_next = {
        name: np.broadcast_to(value, chances.shape + np.shape(value)[1:])
        for name, value in {"next_q": np.array(q, object), **per_state}.items()
    }
    targets = function(mdp[bellman.R], gamma=mdp[gamma], terminated=mdp[bellman.ends], **about_next)
    return (chances * targets).sum(-1).tolist()


@few
@given(st.integers(0, 999), st.integers(1, 3), st.data())
def test_mean_target_is_the_true_value(seed, horizon, data):
    mdp = random_mdp(seed)
    shape = np.shape(mdp[bellman.p])[:2]
    chosen = data.draw(st.tuples(*[st.integers(0, shape[1] - 1)] * shape[0]))
    model = Model(mdp | {policy: lambda s, a: int(a == chosen[s]), bellman.H: horizon})

    def table(term):
        return [[model(term, {s: i, a: j}) for j in range(shape[1])] for i in range(shape[0])]

    q = table(bellman.at_horizon(s, a))
    by_sarsa = mean_targets(tdref.sarsa_targets, mdp, q, next_actions=chosen)
    assert by_sarsa == table(claim("B1", "Bellman").left)
    by_max = mean_targets(tdref.q_learning_targets, mdp, q)
    assert by_max == table(claim("B2", "Bellman, greedy").right)


@few
@given(st.integers(0, 999))
def test_optimal_values_are_the_mean_greedy_target(seed):
    mdp = random_mdp(seed)
    optimal = np.max(list(deterministic_values(mdp)), axis=0).tolist()
    assert mean_targets(tdref.q_learning_targets, mdp, optimal) == optimal
