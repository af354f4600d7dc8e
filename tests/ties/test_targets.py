"""The targets for action values return the values of the proved expressions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.predictions import predict
from proofs.theorems.notation import (
    Q,
    a,
    action,
    actions,
    b,
    gamma,
    policy,
    r,
    s,
    state,
    t,
    terminated,
)
from proofs.theorems.policies import epsilon as rate
from proofs.theorems.policies import scorer
from proofs.theorems.updates import steps
from tdref.maths.tabular import epsilon_greedy
from tdref.strategies import arguments_for, exact, rates, tables
from tests.proofs.sampling import sampled
from tests.ties import next_values
from tests.ties.agreement import assert_all_paths_give, bounds, by_sequence, claim

few = settings(max_examples=12)
NEXT_VALUE = {
    "sarsa_targets": lambda next_q, next_actions: next_q[next_actions],
    "q_learning_targets": lambda next_q, legal: next_values.scored_pick(next_q, next_q, legal),
    "expected_sarsa_targets": lambda next_q, chances: next_values.mean_under(chances, next_q),
    "double_q_targets": next_values.scored_pick,
}


@sampled("name", NEXT_VALUE, default=["q_learning_targets"])
@given(data=st.data())
def test_targets(name, data):
    def targets(**lists):
        about_next = [lists.pop(key) for key in list(lists) if key.startswith(("next_", "legal"))]
        values = list(map(NEXT_VALUE[name], *about_next))
        return predict(tdref.n_step_returns, next_values=values, **lists)

    function = getattr(tdref, name)
    case = data.draw(arguments_for(function))
    assert_all_paths_give(by_sequence(targets, case), function, case)


@pytest.mark.slow
@few
@given(arguments_for(tdref.sarsa_targets, ends=False))
def test_targets_in_one_episode(case):
    def targets(title):
        def rows(rewards, next_q, next_actions, n, **rest):
            given = {r: rewards, Q: next_q, gamma: rest["gamma"], actions: len(next_q[0])}
            model = Valuation(given | {state: lambda row: row - 1, action: [0, *next_actions]})
            proved, count = claim("B4", title).right, len(rewards)
            return [model(proved, {t: row, steps: min(n, count - row)}) for row in range(count)]

        return by_sequence(rows, case)

    assert_all_paths_give(targets("m-step Sarsa"), tdref.sarsa_targets, case)
    greedy = {name: value for name, value in case.items() if name != "next_actions"}
    assert_all_paths_give(targets("m-step Q-learning"), tdref.q_learning_targets, greedy)


def next_state(row):
    """One step with reward 1, into a state with these action values."""
    case = {"rewards": np.ones(1), "next_q": row[None], "gamma": 0.5}
    values = {r: [1], terminated: [], t: 0, s: 0, gamma: 0.5, actions: len(row), Q: [row.tolist()]}
    return case, exact(values)


@pytest.mark.slow
@few
@given(tables((4,)))
def test_greedy_expected_sarsa(row):
    case, values = next_state(row)
    greedy = np.eye(4)[[row.argmax()]]
    model = Valuation(values | {policy: exact(greedy.tolist())})
    expected = [model(claim("C5", "Expected Sarsa, greedy"))]
    assert_all_paths_give(expected, tdref.expected_sarsa_targets, case | {"next_policy": greedy})
    assert_all_paths_give(expected, tdref.q_learning_targets, case)


@pytest.mark.slow
@few
@given(tables((4,)), tables((4,)))
def test_double_q(row, scores):
    case, values = next_state(row)
    expected = [Valuation(values | {scorer: values[Q]})(claim("C7", "Double Q, equal tables"))]
    assert_all_paths_give(expected, tdref.double_q_targets, case | {"next_target_q": row[None]})
    assert_all_paths_give(expected, tdref.q_learning_targets, case)

    model = Valuation(values | {scorer: exact([scores.tolist()])})
    double, single = bounds(claim("C7", "The bootstrap"), model)
    case |= {"rewards": np.zeros(1), "gamma": 1.0}
    assert_all_paths_give([double], tdref.double_q_targets, case | {"next_target_q": scores[None]})
    assert_all_paths_give([single], tdref.q_learning_targets, case | {"next_q": scores[None]})


@given(tables((2, 3)), rates())
def test_epsilon_greedy(q, epsilon):
    expected = [
        next_values.epsilon_greedy_chances(row, exact(epsilon)) for row in exact(q.tolist())
    ]
    assert_all_paths_give(expected, epsilon_greedy, {"q": q, "epsilon": epsilon})

    row = exact(np.append(q[0], q[0].max()))  # The last action ties with a greatest one.
    chances, first = epsilon_greedy(row, epsilon=exact(epsilon)), int(q[0].argmax())
    model = Valuation(exact({Q: [row.tolist()], actions: 4, rate: epsilon, s: 0, a: first, b: 3}))
    assert bounds(claim("C6", "No chance is negative"), model) == (0, chances[first])
    assert model(claim("C6", "The chances sum to 1")) == chances.sum()
    assert model(claim("C6", "Tied actions have equal chances")) == chances[first] == chances[3]
