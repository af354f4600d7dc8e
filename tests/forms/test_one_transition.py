"""For a function that handles one transition in each call, tdref runs the loop."""

from functools import partial

import numpy as np
import pytest

import tdref
from tests.oracle.subjects import failure

pytestmark = pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
check = partial(tdref.check, max_steps=8)


def in_place(q, state, action, reward, next_state, terminated, alpha, gamma):
    future = 0 if terminated else q[next_state].max()
    q[state, action] += alpha * (reward + gamma * future - q[state, action])


def returns_a_copy(q, s, a, r, s2, terminal, lr, discount):
    q = q.copy()
    q[s, a] += lr * (r + discount * ~terminal * q[s2].max(-1) - q[s, a])
    return q


def returns_its_error(Q, state, action, reward, next_state, terminated, alpha, gamma):
    error = reward - Q[state][action]
    if terminated is False:
        error += gamma * max(Q[next_state])
    Q[state][action] += alpha * error
    return error


def returns_the_entry(q, transition, alpha, gamma):
    future = gamma * q[transition.next_state].max() * (not transition.terminated)
    return (1 - alpha) * q[transition[:2]] + alpha * (transition.reward + future)


class Agent:
    def update(self, obs, action, reward, terminated, next_obs):
        step = obs, action, reward, next_obs, terminated
        self.q_table = returns_a_copy(self.q_table, *step, self.lr, self.discount_factor)


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    "subject", [in_place, returns_a_copy, returns_its_error, returns_the_entry, Agent.update]
)
def test_a_right_update_passes(subject):
    report = check(subject, against=tdref.q_learning)
    assert (report.reading["per_transition"], report.doubts) == (True, [])
    assert "in place" not in str(report)
    assert check(subject, against=tdref.q_learning, **report.reading).reading == {}


def test_a_fault_is_named_and_its_call_is_shown():
    def subject(q, state, action, reward, next_state, terminated, alpha, gamma):
        in_place(q, state, action, reward, next_state, False, alpha, gamma)
        return q

    report = failure(subject, tdref.q_learning, max_steps=8)
    assert report.faults == ["terminal-bootstrap"]
    finding = report.counterexample
    assert eval(finding.reproduce, {"subject": subject, "np": np})[finding.position] == finding.got


@pytest.mark.slow
def test_a_right_result_does_not_hide_a_wrong_table():
    def subject(q, transition, alpha, gamma):
        new_value = returns_the_entry(q, transition, alpha, gamma)
        q[transition[:2]] = transition.reward
        return new_value

    assert failure(subject, tdref.q_learning, max_steps=8).counterexample.kind == "formula"


@pytest.mark.slow
def test_an_update_for_whole_arrays_is_not_given_single_steps():
    def subject(q, states, actions, rewards, next_states, terminated, alpha, gamma):
        return returns_a_copy(q, states, actions, rewards, next_states, terminated, alpha, gamma)

    assert "per_transition" not in failure(subject, tdref.q_learning, max_steps=8).reading
    assert check(subject, against=tdref.q_learning, per_transition=True).passed
    failure(returns_a_copy, tdref.q_learning, max_steps=8, per_transition=False)


def with_traces(q, e, s, a, r, s2, a2, terminated, truncated, alpha, gamma, lam, clears=True):
    error = r + gamma * (not terminated) * q[s2, a2] - q[s, a]
    e = e.copy()
    e[s, a] += 1
    is_cleared = clears and (terminated or truncated)
    return q + alpha * error * e, e * (0 if is_cleared else gamma * lam)


def test_traces_are_carried_from_call_to_call():
    assert check(with_traces, against=tdref.sarsa_lambda).reading["names"]["e"] == "traces"


@pytest.mark.slow
def test_traces_are_cleared_for_the_function_only_on_request():
    subject = partial(with_traces, clears=False)
    report = failure(subject, tdref.sarsa_lambda, max_steps=8)
    assert report.hints[0].startswith('It would pass with names={"e": "cleared_traces"}')
    report = check(subject, against=tdref.sarsa_lambda, names={"e": "cleared_traces"})
    assert "your loop must do that too" in report.trusted[0]


def test_state_values():
    def subject(v, z, state, reward, next_state, terminated, alpha, gamma, lam):
        z[state] += 1
        v += alpha * (reward + gamma * (1 - terminated) * v[next_state] - v[state]) * z
        z *= gamma * lam * (1 - terminated)

    assert check(subject, against=tdref.td_lambda).passed


def test_a_target_for_one_step():
    def subject(reward, next_q_values, terminal, gamma):
        return reward if terminal else reward + gamma * max(next_q_values)

    report = check(subject, against=tdref.q_learning_targets)
    assert report.reading["per_transition"]
    assert "several transitions in one call" in str(report.not_covered)


@pytest.mark.slow
def test_a_target_that_is_wrong_on_a_batch_needs_the_option():
    def subject(reward, next_q, terminal, gamma):
        return reward + gamma * (1 - terminal) * np.max(next_q)

    report = failure(subject, tdref.q_learning_targets, max_steps=8)
    assert "It would pass with per_transition=True" in report.hints[-1]
    assert check(subject, against=tdref.q_learning_targets, per_transition=True).passed


def test_a_method_without_its_table_is_a_usage_error():
    def subject(state, action, reward, next_state, alpha, gamma): ...

    with pytest.raises(TypeError, match="does not take the table `q`"):
        check(subject, against=tdref.q_learning)


def test_the_option_is_refused_for_a_sum_over_steps():
    with pytest.raises(ValueError, match="per_transition is True"):
        check(tdref.gae, against=tdref.gae, per_transition=True)


def update_with_done(q, state, action, reward, next_state, done, alpha, gamma):
    in_place(q, state, action, reward, next_state, done, alpha, gamma)


@pytest.mark.parametrize(
    ("subject", "against", "names"),
    [
        (update_with_done, tdref.q_learning, {"done": "terminated"}),
        (
            lambda rewards, next_q, not_done, gamma: rewards + gamma * not_done * next_q.max(-1),
            tdref.q_learning_targets,
            {"not_done": "not_terminated"},
        ),
        (
            lambda rewards, values, next_values, done, gamma: (
                rewards + gamma * (1 - done) * next_values - values
            ),
            tdref.td_errors,
            {"done": "terminated"},
        ),
        (
            lambda rewards, next_critics, discounts: rewards + discounts * next_critics.min(-1),
            tdref.td3_targets,
            {"discounts": "discounts_until_terminated"},
        ),
    ],
)
def test_a_single_flag_may_leave_time_limits_out(subject, against, names):
    report = failure(subject, against, max_steps=8)
    assert report.faults == ["truncation-as-termination"]
    assert report.hints[0].startswith(f"It would pass with names={names}".replace("'", '"'))
    assert check(subject, against=against, names=names).passed


@pytest.mark.slow
def test_that_reading_is_not_offered_for_a_sum_over_steps():
    def subject(rewards, next_values, done, gamma, lam):
        rates = {"gamma": gamma, "lam": lam}
        return tdref.lambda_returns(rewards, next_values=next_values, terminated=done, **rates)

    assert failure(subject, tdref.lambda_returns, max_steps=8).hints == []
