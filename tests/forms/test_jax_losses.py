"""Losses written in JAX are judged by their gradient too."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import tdref
from tests.oracle.subjects import failure


@functools.partial(jax.jit, static_argnames=("apply_fn", "stop"))
def loss(params, apply_fn, obs, action, reward, next_obs, terminal, gamma, stop=True):
    targets = reward + gamma * (1 - terminal) * apply_fn(params, next_obs).max(-1)
    estimates = jnp.take_along_axis(apply_fn(params, obs), action[:, None], -1)[:, 0]
    return jnp.mean((estimates - (jax.lax.stop_gradient(targets) if stop else targets)) ** 2)


def test_a_right_loss_is_found_to_be_in_jax():
    import torch  # noqa: F401 (so it is tried first)

    assert tdref.check(loss, against=tdref.dqn_loss, max_steps=8).reading["array"] == "jax"


@pytest.mark.sweep
def test_a_loss_that_also_runs_on_tensors_is_not_blamed_for_that():
    import torch  # noqa: F401

    def subject(network, states, actions, rewards, next_states, next_actions, terminated, gamma):
        rows = range(len(rewards))
        future = network(next_states)
        targets = [rewards[t] + gamma * ~terminated[t] * future[t, next_actions[t]] for t in rows]
        now = network(states)
        return sum((jax.lax.stop_gradient(targets[t]) - now[t, actions[t]]) ** 2 for t in rows)

    assert tdref.check(subject, against=tdref.sarsa_loss, max_steps=2).passed


@pytest.mark.slow
def test_a_gradient_through_the_target_is_named_and_reproduced():
    subject = functools.partial(loss, stop=False)
    report = failure(subject, tdref.dqn_loss, array="jax", max_steps=8)
    assert report.faults == ["target-not-detached"]
    assert eval(report.counterexample.reproduce, {"subject": subject, "jnp": jnp, "tdref": tdref})


@pytest.mark.sweep
@pytest.mark.parametrize(("picker", "faults"), [(0, None), (1, ["double-q-as-plain"])])
def test_two_networks_and_further_outputs(picker, faults):
    @jax.jit
    def subject(network, target_network, states, actions, rewards, next_states, terminated, gamma):
        rows, best = (
            jnp.arange(len(states)),
            (network, target_network)[picker](next_states).argmax(1),
        )
        targets = rewards + gamma * ~terminated * target_network(next_states)[rows, best]
        errors = jax.lax.stop_gradient(targets) - network(states)[rows, actions]
        return (errors**2).mean(), {"errors": errors}

    options = {"array": "jax", "returns": ("loss", None), "max_steps": 8}
    if faults:
        assert failure(subject, tdref.double_dqn_loss, **options).faults == faults
    else:
        assert tdref.check(subject, against=tdref.double_dqn_loss, **options).passed


@pytest.mark.slow
def test_a_loss_for_each_row_is_refused():
    report = failure(
        lambda network, states, gamma: network(states)[:, 0],
        tdref.dqn_loss,
        array="jax",
        max_steps=1,
    )
    assert "scalar" in report.counterexample.detail


@pytest.mark.slow
def test_torch_is_not_needed():
    program = """
import sys, tdref
from tests.forms.test_jax_losses import loss
print(tdref.check(loss, against="dqn_loss").passed, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True False\n"


def test_a_torch_loss_that_always_crashes_is_not_shown_in_jax():
    def subject(network, states, actions, gamma):
        estimates = network(states).gather(1, actions[:, None])
        return estimates.amax(7)

    with pytest.raises(TypeError, match="IndexError"):
        tdref.check(subject, against=tdref.dqn_loss, max_steps=8)
