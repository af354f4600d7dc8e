"""The neural losses, on networks small enough to work out by hand."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import tdref

LOSSES = ["sarsa_loss", "dqn_loss", "double_dqn_loss"]


def table(rows):
    return nn.Embedding.from_pretrained(torch.tensor(rows, dtype=torch.float64), freeze=False)


def loss_of(name, network, **changes):
    """Row 0 goes on to state 1, and row 1 terminates in a state that does not exist."""
    batch = {
        "states": [0, 1],
        "actions": [1, 0],
        "rewards": [1, 2],
        "next_states": [1, 99],
        "terminated": [False, True],
        "gamma": 0.5,
    }
    if name == "sarsa_loss":
        batch["next_actions"] = [0, -1]
    if name == "double_dqn_loss":
        batch["target_network"] = copy.deepcopy(network)
    return getattr(tdref, name)(network, **batch | changes)


@pytest.mark.parametrize(("steps", "discount"), [(None, 1 / 2), (3, 1 / 8), ([2, 1], 1 / 4)])
@pytest.mark.parametrize(
    ("name", "has_target", "next_value"),
    [("sarsa_loss", 0, 8), ("dqn_loss", 0, 16), ("dqn_loss", 1, 64), ("double_dqn_loss", 1, 32)],
)
def test_loss_and_semi_gradient(name, has_target, next_value, steps, discount):
    network, target = table([[0, 4], [8, 16]]), table([[0, 0], [64, 32]])
    loss = loss_of(name, network, steps=steps, **({"target_network": target} if has_target else {}))
    loss.backward()
    first, second = 1 + discount * next_value - 4, 2 - 8
    assert loss.item() == (first**2 + second**2) / 4
    assert network.weight.grad.tolist() == [[0, -first / 2], [-second / 2, 0]]
    assert target.weight.grad is None


def test_double_dqn_picks_the_first_of_a_tie():
    loss = loss_of(
        "double_dqn_loss", table([[0, 1], [2, 2]]), target_network=table([[0, 0], [0, 8]])
    )
    assert loss == 0


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_a_terminal_next_state_is_never_read(name, garbage):
    def gradient_and_buffers(filler):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))
        loss = loss_of(name, network, states=np.eye(2), next_states=[[2, 3], [filler, 0.0]])
        return loss, torch.autograd.grad(loss, list(network.parameters())), list(network.buffers())

    torch.testing.assert_close(
        gradient_and_buffers(garbage), gradient_and_buffers(0), rtol=0, atol=0
    )


def test_rewards_are_constants():
    rewards = torch.ones(2, requires_grad=True)
    loss_of("dqn_loss", table([[0, 4], [8, 16]]), rewards=rewards).backward()
    assert rewards.grad is None


def test_half_precision_does_not_overflow():
    assert loss_of("dqn_loss", table([[0, 1001], [2, 0]]).half()).item() == 999**2 / 4


def test_states_may_be_images_dictionaries_or_tuples():
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(6, 2)), torch.randn(2, 2, 2, 3)
    expected = loss_of(
        "dqn_loss", network, states=images[0].flatten(1), next_states=images[1].flatten(1)
    )
    for pack, key in ((lambda x: x, ...), (lambda x: {"x": x}, "x"), (lambda x: (x, x), 0)):
        states = {"states": pack(images[0]), "next_states": pack(images[1])}
        assert loss_of("dqn_loss", lambda s, key=key: network(s[key]), **states) == expected


def test_arrays_of_any_kind():
    network = table([[0, 4], [8, 16]])
    changes = {
        "actions": np.array([0, 1], np.uint8)[::-1],
        "rewards": np.broadcast_to(np.array([1, 2], ">f4"), 2),
        "terminated": torch.tensor([0.0, 1.0]),
    }
    assert loss_of("dqn_loss", network, **changes) == loss_of("dqn_loss", network)


@pytest.mark.parametrize("name", ["actions", "rewards", "terminated", "next_actions", "steps"])
def test_a_column_is_an_error_and_not_a_broadcast(name):
    with pytest.raises(ValueError, match=rf"^{name} has shape \[2, 1\].*expected \[2\]"):
        loss_of("sarsa_loss", table([[0, 4], [8, 16]]), **{name: [[1], [1]]})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": [2, 0]}, "^actions holds 2, out of range"),
        ({"actions": [-1, 0]}, "^actions holds -1, out of range"),
        ({"next_actions": [2, 0]}, "^next_actions holds 2, out of range"),
        ({"actions": [0.5, 0]}, "expected integers"),
        ({"terminated": [0.99, 0]}, "got 0.99"),
        ({"steps": [0, 1]}, "steps must be whole numbers"),
        ({"steps": 1.5}, "steps must be whole numbers"),
        ({"gamma": 2}, "gamma is 2"),
        ({"next_states": [1]}, "expected one shape"),
        ({"states": [[0], [1]]}, r"shape \[B, actions\]"),
        ({"rewards": ["a", "b"]}, "rewards .*real numbers"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        loss_of("sarsa_loss", table([[0, 4], [8, 16]]), **changes)


def test_the_target_network_must_have_the_same_actions():
    with pytest.raises(ValueError, match=r"next_states have shape \[2, 3\]"):
        loss_of("dqn_loss", table([[0, 0]] * 2), target_network=table([[0, 0, 0]] * 2))


def test_a_semi_gradient_step_on_a_table_is_the_tabular_update():
    rows, move = [[0, 4], [8, 16]], tdref.Transition(0, 1, 3, 1)
    network = table(rows)
    network.unused = nn.Parameter(torch.ones(1))
    row = {"states": [0], "actions": [1], "rewards": [3], "next_states": [1], "terminated": [0]}
    tdref.semi_gradient_step(network, loss=loss_of("dqn_loss", network, **row), alpha=0.25)
    expected = tdref.q_learning(rows, transitions=[move], alpha=0.25, gamma=0.5)
    assert network.weight.tolist() == expected.tolist()
    assert network.weight.grad is None


def test_a_semi_gradient_step_needs_this_networks_loss():
    network, other = table([[0, 4], [8, 16]]), table([[0, 4], [8, 16]])
    with pytest.raises(ValueError, match="does not depend"):
        tdref.semi_gradient_step(network, loss=loss_of("dqn_loss", other), alpha=1)
    with pytest.raises(ValueError, match="with a gradient"):
        tdref.semi_gradient_step(network, loss=loss_of("dqn_loss", network).detach(), alpha=1)
