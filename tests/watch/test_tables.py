"""`watch` on tabular scripts."""

import time
from functools import partial
from itertools import cycle

import numpy as np
import pytest

import tdref
from tests.watch import tabular
from tests.watch.running import light_report_of as report_of
from tests.watch.tabular import (
    Grid,
    discretised,
    double,
    monte_carlo,
    n_step,
    one_step,
    pairs,
    prediction,
    with_traces,
)


def cases(default, others):
    """A few samples run by default, and every other one of the rest in CI."""
    marks_of_others = cycle([pytest.mark.slow, pytest.mark.sweep])
    marked = [(case, ()) for case in default] + list(zip(others, marks_of_others, strict=False))
    return [
        pytest.param(*case, marks=marks, id=f"{case[0].__name__}: {', '.join(case[1])}")
        for case, marks in marked
    ]


RIGHT = cases(
    [
        (one_step, ["no mask"], "q_learning", "with α = 0.25, γ = 0.9"),
        (with_traces, ["replacing"], "sarsa_lambda", "replacing traces"),
        (pairs, [], "sarsa", "with α = 0.5, γ = 0.95"),
        (monte_carlo, [], "discounted_returns", "first-visit Monte Carlo"),
    ],
    [
        (one_step, ["random start"], "q_learning", "max Q(s′, ·)"),
        (one_step, ["sarsa", "rows in a dictionary"], "sarsa", "Q(s′, a′)"),
        (one_step, ["lists", "averages"], "q_learning", "α = 1/N"),
        (one_step, ["float32"], "q_learning", "α = 0.25"),
        (one_step, ["falls with visits"], "q_learning", "from 1 with the visits to the entry"),
        (one_step, ["sarsa", "falls with episodes"], "sarsa", "with each episode"),
        (one_step, ["expected"], "expected_sarsa", "ε = 0.3"),
        (one_step, ["expected", "falling epsilon"], "expected_sarsa", "ε falling"),
        (one_step, ["pays for losing"], "q_learning", "a reward of its own"),
        (one_step, ["scaled"], "q_learning", "0.1·r"),
        (double, [], "double_q_learning", "`first` and `second`"),
        (n_step, [], "sarsa", "3-step Sarsa"),
        (with_traces, [], "sarsa_lambda", "accumulating traces"),
        (with_traces, ["clearing"], "sarsa_lambda", "clearing traces"),
        (with_traces, ["watkins"], "watkins_q_lambda", "λ = 0.8"),
        (prediction, [], "td_lambda", "λ = 0.7"),
        (prediction, ["true online"], "true_online_td_lambda", "dutch traces"),
        (monte_carlo, ["every visit"], "discounted_returns", "every-visit Monte Carlo"),
        (discretised, [], "q_learning", "with α = 0.2, γ = 0.95"),
    ],
)
WRONG = cases(
    [
        (one_step, ["sarsa", "redrawn"], ["next-action-redrawn"]),
        (with_traces, ["not reset"], ["trace-not-reset"]),
        (one_step, ["ends lost"], ["last-step-not-updated"]),
    ],
    [
        (one_step, ["time limits end"], ["truncation-as-termination"]),
        (one_step, ["limits lost"], ["truncation-drops-step"]),
        (one_step, ["no mask", "random start"], ["terminal-bootstrap"]),
        (one_step, ["own state"], ["wrong-successor"]),
        (one_step, ["sarsa", "stale action"], ["next-action-stale"]),
        (one_step, ["nothing subtracted"], []),
        (one_step, ["wrong sign"], []),
        (pairs, ["ends lost"], ["last-step-not-updated"]),
        (double, ["as plain"], ["double-q-as-plain"]),
        (n_step, ["not flushed"], ["n-step-tail-not-flushed"]),
        (n_step, ["short episodes lost"], ["n-step-tail-not-flushed"]),
        (monte_carlo, ["every visit", "own reward lost"], ["reward-off-by-one"]),
        (n_step, ["not powered"], ["n-step-gamma-not-powered"]),
        (n_step, ["short window"], ["n-step-short-window-discount"]),
        (with_traces, ["no gamma"], ["decay-missing-gamma"]),
        (with_traces, ["decayed first"], ["trace-decayed-before-update"]),
        (with_traces, ["watkins", "not cut"], ["watkins-trace-not-cut"]),
        (monte_carlo, ["time limits"], ["truncation-as-termination"]),
        (discretised, ["no mask"], ["terminal-bootstrap"]),
        (discretised, ["time limits end"], ["truncation-as-termination"]),
    ],
)
UNCLEAR = cases(
    [(one_step, ["shaped"], "No method that tdref knows explains how `q` changes")],
    [
        (one_step, ["minimum"], "No method that tdref knows"),
        (one_step, ["legal actions"], "No method that tdref knows"),
        (one_step, ["no discount"], "γ = 1, but its variable for γ holds 0.9"),
    ],
)


def words(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize(("script", "style", "reference", "text"), RIGHT)
def test_a_right_script_passes(script, style, reference, text):
    report = report_of(script, *style)
    assert (report.verdict, report.reference) == ("pass", reference), str(report)
    assert text in words(report)


@pytest.mark.parametrize(("script", "bugs", "faults"), WRONG)
def test_a_bug_is_named(script, bugs, faults):
    report = report_of(script, *bugs)
    assert (report.verdict, report.faults, report.doubts) == ("mismatch", faults, []), str(report)


@pytest.mark.parametrize(("script", "bugs", "reason"), UNCLEAR)
def test_what_is_not_explained_gets_neither_a_pass_nor_a_name(script, bugs, reason):
    report = report_of(script, *bugs)
    assert report.verdict == "inconclusive" and reason in words(report), str(report)


@pytest.mark.slow
def test_options_declare_a_fault_and_state_gamma():
    assert report_of(one_step, "sarsa", "redrawn", variant="next-action-redrawn").passed
    report = report_of(one_step, "no discount", gamma=0.9)
    assert report.differences == [
        "The script trains with γ = 1, and not with the 0.9 that you gave."
    ]


@pytest.mark.slow
def test_each_agent_of_a_script_is_judged():
    def lesson():
        one_step("sarsa", make=Grid)
        one_step("ends lost", make=Grid)
        for _ in range(2):
            pairs()

    report = report_of(lesson)
    assert [(agent.verdict, agent.reference) for agent in report.agents] == [
        ("pass", "sarsa"),
        ("mismatch", "q_learning"),
        ("pass", "sarsa"),
    ]
    assert report.verdict == "mismatch" and report.faults == ["last-step-not-updated"]


@pytest.mark.slow
@pytest.mark.parametrize(("episodes", "verdict"), [(20, "inconclusive"), (1000, "pass")])
def test_a_crash_is_reported_and_spoils_only_an_unfinished_recording(episodes, verdict):
    def script():
        one_step(make=Grid, episodes=episodes)
        raise KeyError("scores")

    report = report_of(script)
    assert report.verdict == verdict and "KeyError: 'scores'" in words(report)


@pytest.mark.slow
def test_a_script_that_waits_for_an_exact_reward_is_told_so():
    def script(alpha=0.5, gamma=0.9):
        env, q = Grid(), np.zeros((16, 4))
        state, reward = env.reset(), 0
        while reward != 1:
            action = np.random.randint(4)
            following, reward, _ = env.step(action)
            q[state, action] += alpha * (reward + gamma * q[following].max() - q[state, action])
            state = following

    assert "waiting for an exact reward" in words(report_of(script))


@pytest.mark.slow
def test_a_data_frame_with_named_actions():
    pandas = pytest.importorskip("pandas")

    class NamedGrid(Grid):
        def step(self, action):
            return super().step("durl".index(action))

    def script(alpha=0.5, gamma=0.9):
        env, q = NamedGrid(), pandas.DataFrame(0.0, range(16), list("lrud"))
        for _ in range(60):
            state, done = env.reset(), False
            while not done:
                action = np.random.choice(q.columns)
                following, reward, done = env.step(action)
                target = reward + gamma * q.loc[following].max()
                q.loc[state, action] += alpha * (target - q.loc[state, action])
                state = following

    report = report_of(script)
    assert report.passed and report.reference == "q_learning", str(report)


@pytest.mark.slow
def test_a_variable_that_gets_a_new_table_after_a_short_training_is_a_new_agent():
    def script(gamma=0.9):
        env = Grid()
        for alpha in (0.5, 0.25):
            q = np.zeros((16, 4))
            for _ in range(30):
                state, done = env.reset(), False
                while not done:
                    action = np.random.randint(4)
                    following, reward, done = env.step(action)
                    target = reward + gamma * q[following].max()
                    q[state, action] += alpha * (target - q[state, action])
                    state = following

    report = report_of(script)
    assert report.passed and [agent.alpha for agent in report.agents] == [0.5, 0.25]


@pytest.mark.slow
def test_a_table_is_found_in_a_script_that_imports_torch():
    def script():
        import torch

        torch.manual_seed(0)
        one_step("no mask", "averages")

    assert report_of(script).passed


@pytest.mark.slow
def test_a_script_that_never_learns_is_told_so_long_before_the_timeout():
    def wander():
        env = Grid()
        while True:
            env.reset()
            while not env.step(np.random.randint(4))[2]:
                time.sleep(1)

    started = time.monotonic()
    report = report_of(wander, timeout=200)
    assert "train neither a table nor a network" in words(report)
    assert time.monotonic() - started < 60


@pytest.mark.parametrize(
    "reference",
    [
        pytest.param(partial(tdref.expected_sarsa, epsilon=0.2), marks=pytest.mark.slow),
        pytest.param(tdref.sarsa, marks=pytest.mark.sweep),
        pytest.param(tdref.q_learning, marks=pytest.mark.sweep),
    ],
)
def test_a_script_that_calls_a_reference_is_judged_as_that_reference(reference):
    def script():
        env, q, alpha, gamma = Grid(), np.zeros((16, 4)), 0.25, 0.9
        for _ in range(300):
            state, action, done = env.reset(), 0, False
            while not done:
                following, reward, done = env.step(action)
                next_action = tabular.explore(q[following])
                move = tdref.Transition(state, action, reward, following, next_action, done, False)
                q = reference(q, transitions=[move], alpha=alpha, gamma=gamma)
                state, action = following, next_action

    report = report_of(script)
    assert report.passed and report.reference == getattr(reference, "func", reference).__name__
