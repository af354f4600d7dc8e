"""The tabular methods return the tables that the proved expressions give, step by step."""

import itertools

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.predictions import predict
from proofs.theorems import correction, paths, trace_variants, traces, updates
from proofs.theorems.notation import (
    N,
    V,
    actions,
    alpha,
    gamma,
    lam,
    n,
    r,
    state,
    t,
    terminated,
    truncated,
    x,
)
from tdref import Transition
from tdref.strategies import arguments_for, exact, rates, tables
from tests.ties import next_values
from tests.ties.agreement import assert_all_paths_give, bounds, claim

few = settings(max_examples=12)


def episodes(path):
    ends = [k + 1 for k, step in enumerate(path) if step.terminated or step.truncated]
    bounds = sorted({0, *ends, len(path)})
    return [range(start, stop) for start, stop in itertools.pairwise(bounds)]


def rates_of(case):
    return {alpha: case["alpha"], gamma: case["gamma"], lam: case.get("lam")}


def next_value(name, case, table, step, coin=0):
    rows = table[..., step.next_state, :].tolist()
    if name == "double_q_learning":
        return next_values.scored_pick(rows[coin], rows[1 - coin])
    if name == "expected_sarsa":
        return next_values.epsilon_greedy_mean(rows, case["epsilon"])
    if name in ("q_learning", "watkins_q_lambda"):
        return next_values.greatest(rows)
    return rows[step.next_action]


def by_windows(name, case):
    table, path = case["q"].copy(), case["transitions"]
    for episode in episodes(path):
        for k in episode:
            window = path[k : min(k + case.get("n", 1), episode.stop)]
            coin = (case["coins"][k],) if "coins" in case else ()
            target, *_ = predict(
                tdref.discounted_returns,
                rewards=[step.reward for step in window],
                next_values=[next_value(name, case, table, window[-1], *coin)] * len(window),
                terminated=[step.terminated for step in window],
                gamma=case["gamma"],
            )
            entry = (*coin, path[k].state, path[k].action)
            given = {updates.estimate: table[entry], updates.y: target, alpha: case["alpha"]}
            table[entry] = Valuation(given)(claim("B3", "The update").right)
    return table


@pytest.mark.parametrize("name", ["sarsa", "q_learning", "expected_sarsa", "double_q_learning"])
@given(data=st.data())
def test_window_method(name, data):
    method = getattr(tdref, name)
    case = data.draw(arguments_for(method))
    assert_all_paths_give(by_windows(name, exact(case)), method, case)


def path_values(case, width):
    path = case["transitions"]
    visits = [step.state * width + step.action for step in path]
    successors = [step.next_state * width + step.next_action for step in path]
    return rates_of(case) | {
        paths.entry: [*visits, successors[-1]],
        paths.next_entry: successors,
        paths.state_of: lambda entry: entry // width,
        r: [step.reward for step in path],
        terminated: [step.terminated for step in path],
        truncated: [step.truncated for step in path],
    }


def by_traces(name, case):
    start = next(iter(case.values()))
    table, greedy = start.reshape(len(start), -1).copy(), []
    model = Valuation(path_values(case, table.shape[1]) | {paths.next_is_greedy: greedy})
    trace = claim("C8" if name == "watkins_q_lambda" else "B5", f"{case['trace'].title()} traces")
    update = claim("B5", "The update").right
    for k, step in enumerate(case["transitions"]):
        bootstrap = next_value(name, case, table, step)
        greedy.append(bootstrap == table[step.next_state, step.next_action])
        (delta,) = predict(
            tdref.td_errors,
            rewards=[step.reward],
            values=[table[step.state, step.action]],
            next_values=[bootstrap],
            terminated=[step.terminated],
            gamma=case["gamma"],
        )
        for entry in range(table.size):
            given = {paths.table: [table.flat[entry]], traces.any_error: delta, x: 0}
            given |= {traces.any_trace: model(trace.right, {x: entry, t: k}), alpha: case["alpha"]}
            table.flat[entry] = Valuation(given)(update)
    return table.reshape(start.shape)


@pytest.mark.parametrize("name", ["sarsa_lambda", "watkins_q_lambda", "td_lambda"])
@settings(max_examples=45)
@given(data=st.data())
def test_trace_method(name, data):
    method = getattr(tdref, name)
    case = data.draw(arguments_for(method, actions=2))
    assert_all_paths_give(by_traces(name, exact(case)), method, case)


@few
@given(tables((7, 2)), tables((6,)), rates(), rates(), rates(), st.integers(1, 6))
def test_back_correction(q, rewards, step_size, discount, decay, depth):
    path = [Transition(k, 0, reward, k + 1, 0) for k, reward in enumerate(rewards[:depth].tolist())]
    case = {"q": q, "transitions": path, "alpha": step_size, "gamma": discount, "lam": decay}
    model = Valuation(exact(rates_of(case) | {correction.q: q[:, 0].tolist(), r: rewards.tolist()}))
    for mark in ("accumulating", "replacing", "clearing"):
        title = "Sarsa(λ) at any depth" if mark[0] == "a" else f"Any depth, with {mark} traces"
        expected = exact(q)
        for k in range(depth):
            expected[k, 0] = model(claim("B6", title).right, {t: k, n: depth - k})
        assert_all_paths_give(expected, tdref.sarsa_lambda, case | {"trace": mark})


@few
@given(tables((6, 1)), tables((5,)), rates(), rates(), rates())
def test_two_step_error(q, rewards, step_size, discount, decay):
    path = [Transition(k, 0, reward, k + 1, 0) for k, reward in enumerate(exact(rewards))]
    case = exact({"q": q, "transitions": path, "alpha": step_size, "gamma": discount, "lam": decay})
    model = Valuation(rates_of(case) | exact({correction.q: q[:, 0].tolist(), r: rewards.tolist()}))
    error = model(claim("B6", "The two-step error"))
    critic = exact({"values": q[:-1, 0], "next_values": q[1:, 0], "gamma": discount})
    assert error == tdref.n_step_advantages(exact(rewards), n=2, **critic)[3]
    assert tdref.sarsa_lambda(**case | {"lam": 1})[3, 0] == case["q"][3, 0] + case["alpha"] * error
    assert tdref.sarsa_lambda(**case)[3, 0] == model(claim("B6", "The second update of e₃"))
    towards = claim("B6", "One update towards the λ-return")
    assert tdref.sarsa_lambda(**case)[0, 0] == model(towards, {t: 0, N: len(path)})


@few
@given(arguments_for(tdref.sarsa_lambda, ends=False, max_steps=5, actions=2))
def test_traces_match_lambda_returns_to_first_order(case):
    """Holding the table fixed is what the online method does to first order in α."""
    case = exact(case) | {"trace": "accumulating", "alpha": sympy.Symbol("alpha")}
    online = tdref.sarsa_lambda(**case).ravel()
    given = {paths.table: case["q"].ravel().tolist(), n: len(case["transitions"])}
    model = Valuation(path_values(case, 2) | given)
    for entry, value in enumerate(online):
        gap = sympy.expand(value - model(claim("B7", "Offline equivalence").right, {x: entry}))
        assert [gap.coeff(case["alpha"], power) for power in (0, 1)] == [0, 0]


@few
@given(arguments_for(tdref.watkins_q_lambda, max_steps=5, actions=2))
def test_greedy_watkins_is_sarsa_lambda(case):
    case["q"][:, 1] = -1e6  # No update can bring action 0 this low.
    case["transitions"] = [step._replace(action=0, next_action=0) for step in case["transitions"]]
    given = path_values(exact(case), 2) | {paths.table: exact(case["q"]).ravel().tolist()}
    given |= {trace_variants.pair: lambda s, a: 2 * s + a, paths.next_is_greedy: lambda t: 1}
    model, mark = Valuation(given | {actions: 2, t: len(case["transitions"])}), case["trace"]
    same = claim("C8", "The same tables" + f", {mark}" * (mark != "accumulating"))
    expected = [model(same, {x: entry}) for entry in range(6)]
    assert_all_paths_give(np.reshape(expected, (3, 2)), tdref.watkins_q_lambda, case)


@few
@given(st.integers(1, 5), rates(), rates())
def test_going_in_circles(laps, discount, decay):
    """From a table of 0 with α = 1, a last reward of 1 leaves each entry's trace in the table."""
    stay, leave = Transition(0, 0, 0, 0, 0), Transition(0, 1, 1, 0, 0, terminated=True)
    circling = [stay] * laps + [stay._replace(reward=1)]
    leaving = [*[stay] * (laps - 1), stay._replace(next_action=1), leave]

    def stay_after(path, trace):
        case = {"q": np.zeros((1, 2)), "transitions": path, "alpha": 1, "trace": trace}
        case = exact(case | {"gamma": discount, "lam": decay})
        return tdref.sarsa_lambda(**case)[0, 0], Valuation(path_values(case, 2) | {x: 0, t: laps})

    credit, model = stay_after(circling, "accumulating")
    assert credit == model(claim("B14", "Accumulating traces count every lap"))
    for path in (circling, leaving):
        credit, model = stay_after(path, "replacing")
        assert (credit, 1) == bounds(claim("B14", "No replacing trace exceeds 1"), model)
    credit, model = stay_after(leaving, "clearing")
    assert credit == model(claim("B14", "Clearing drops the action that led back"), {t: laps - 1})


def by_online_lambda_return(case):
    table, path = case["values"].tolist(), case["transitions"]
    redone = claim("C9", "True online TD(λ)")
    for episode in episodes(path):
        steps = [path[k] for k in episode]
        bootstraps = [table[steps[0].state]]
        given = {trace_variants.start: table, V: bootstraps, r: [step.reward for step in steps]}
        model = Valuation(rates_of(case) | given | {state: [step.state for step in steps]})
        for k, step in enumerate(steps):
            bootstraps.append(0 if step.terminated else table[step.next_state])
            table = [model(redone, {x: entry, t: k}) for entry in range(len(table))]
    return table


@given(arguments_for(tdref.true_online_td_lambda))
def test_true_online_td_lambda(case):
    assert_all_paths_give(by_online_lambda_return(exact(case)), tdref.true_online_td_lambda, case)
