"""The smallest input of each fault: the reference's value, and the faulty code's."""

import inspect

import numpy as np
import pytest
import torch

import tdref
from tdref import Transition
from tests.acceptance.subjects import parameters, subject

ENDS = {
    "rewards": [1, 2],
    "values": [4, 8],
    "next_values": [16, 32],
    "truncated": [1, 0],
    "gamma": 0.5,
    "lam": 0.5,
}
LATE = {"rewards": [0, 1]}
ONE_STEP = {"rewards": [0], "next_values": [1]}
GAP = {"rewards": [0, 0, 1], "mask": [1, 0, 1]}
NEXT_Q = {"rewards": [0], "next_q": [[0, 1]]}
WIN = Transition(0, 0, 1, 1, 0, terminated=True)
TWO_EPISODES = [Transition(0, 0, 0, 2, 0, True), Transition(1, 0, 1, 2, 0, True)]
EXPLORING = {
    "q": [[0, 0], [1, 0], [0, 0]],
    "transitions": [Transition(0, 0, 0, 1, 1), Transition(1, 1, -4, 2, 0, True)],
    "alpha": 0.5,
    "gamma": 0.5,
}
WORKED = [  # Each value is the output's first entry.
    ("truncation-as-termination", "gae", ENDS, 5, -3),
    ("truncation-ignored", "gae", ENDS, 5, 3.5),
    ("truncation-bootstraps-own-value", "gae", ENDS, 5, -1),
    ("truncation-bootstraps-reset-value", "gae", ENDS, 5, 1),
    ("truncation-drops-step", "gae", ENDS, 5, 0),
    ("episode-boundary-leak", "gae", ENDS, 5, 7.5),
    ("terminal-bootstrap", "gae", ONE_STEP | {"terminated": [1]}, 0, 1),
    ("done-flag-off-by-one", "gae", LATE | {"terminated": [0, 1]}, 1, 0),
    ("stale-last-value", "gae", ONE_STEP, 1, 0),
    ("last-value-dropped", "gae", ONE_STEP, 1, 0),
    ("decay-missing-gamma", "gae", LATE | {"gamma": 0.5}, 0.5, 1),
    ("first-hop-missing-lambda", "gae", LATE | {"lam": 0}, 0, 1),
    ("ewma-debias-off-by-one", "ewma", {"samples": [1], "lam": 0.5}, 1, 2 / 3),
    (
        "n-step-gamma-not-powered",
        "n_step_returns",
        {"next_values": [0, 1], "n": 2, "gamma": 0.5},
        0.25,
        0.5,
    ),
    (
        "n-step-short-window-discount",
        "n_step_returns",
        ONE_STEP | {"n": 2, "gamma": 0.5},
        0.5,
        0.25,
    ),
    ("n-step-crosses-episode", "n_step_returns", LATE | {"n": 2, "truncated": [1, 0]}, 0, 1),
    ("padding-leak", "token_gae", {"values": [0, 1], "mask": [1, 0], "lam": 0.5}, 0, 0.5),
    ("masked-tokens-as-steps", "token_gae", GAP | {"lam": 0.5}, 0.5, 0.25),
    ("mask-as-terminal", "token_gae", GAP, 1, 0),
    ("sarsa-uses-max", "sarsa_targets", NEXT_Q, 0, 1),
    ("illegal-action-in-max", "q_learning_targets", NEXT_Q | {"legal": [[1, 0]]}, 0, 1),
    ("n-step-tail-not-flushed", "sarsa", {"transitions": [WIN], "n": 2}, 1, 0),
    ("trace-not-reset", "sarsa_lambda", {"transitions": TWO_EPISODES}, 0, 1),
    ("trace-decayed-before-update", "sarsa_lambda", {"transitions": [WIN], "lam": 0.5}, 1, 0.5),
    ("watkins-trace-not-cut", "watkins_q_lambda", EXPLORING, 0.25, -0.75),
    (
        "double-q-as-plain",
        "double_q_targets",
        {"next_q": [[1, 0]], "next_target_q": [[0, 1]]},
        0,
        1,
    ),
]


def filled(given, names):
    """Unstated numbers are 0, unstated rates are 1, and every action is legal."""
    steps = len(next(iter(given.values())))
    named = {"gamma": 1, "lam": 1, "alpha": 1, "n": 1, "debias": True, "trace": "accumulating"}
    named |= {"q": np.zeros((3, 2))} | dict.fromkeys(("legal", "legal_now"), np.ones((steps, 2)))
    named |= dict.fromkeys(("q_values", "target_q"), np.zeros((steps, 2))) | given
    arguments = {name: named.get(name, np.zeros(steps)) for name in names}
    for name, value in arguments.items():
        if isinstance(value, list | np.ndarray) and name != "transitions":
            arguments[name] = np.array(value, int if "actions" in name else float)
    return arguments


@pytest.mark.parametrize(
    ("fault", "reference", "given", "right", "wrong"), WORKED, ids=[row[0] for row in WORKED]
)
def test_a_worked_input(fault, reference, given, right, wrong):
    function, arguments = getattr(tdref, reference), filled(given, parameters(reference))
    own = {k: v for k, v in arguments.items() if k in inspect.signature(function).parameters}
    assert function(**own).flat[0] == pytest.approx(right)
    assert subject(reference)(**arguments).flat[0] == pytest.approx(right)
    assert subject(reference, fault)(**arguments).flat[0] == pytest.approx(wrong)


def loss_and_gradient(loss, table, rewards, terminated, **others):
    """Row t goes from state t to the last state."""
    network, states = tdref.one_hot_network(torch.tensor(table)), torch.eye(len(table))
    rows = len(rewards)
    result = loss(
        network,
        states=states[:rows],
        actions=torch.zeros(rows, dtype=int),
        rewards=torch.tensor(rewards),
        next_states=states[[-1] * rows],
        terminated=torch.full([rows], terminated),
        gamma=0.5,
        steps=torch.ones(rows, dtype=int),
        **others,
    )
    result.backward()
    return result.item(), network.weight.grad[0, -1].item()


def test_the_gradient_through_an_attached_target():
    given = [[0.0], [0.0]], [1.0], False
    faulty = subject("dqn_loss", "target-not-detached")
    assert loss_and_gradient(tdref.dqn_loss, *given)[1] == 0
    assert loss_and_gradient(faulty, *given, truncated=torch.zeros(1))[1] == 0.5


def test_the_loss_under_a_broadcast():
    given = [[0.0], [1.0], [0.0]], [0.0, 1.0], True
    faulty = subject("dqn_loss", "shape-broadcast")
    assert loss_and_gradient(tdref.dqn_loss, *given)[0] == 0
    assert loss_and_gradient(faulty, *given, truncated=torch.zeros(2))[0] == 0.25
