import jax
from brax.training.agents.ppo.losses import compute_gae

import tdref

BRAX = {"against": tdref.gae, "layout": "TB", "array": "jax"}


@jax.jit
def gae(rewards, values, last_value, terminated, truncated, gamma, lam):
    # As in Brax's episode wrapper, a step that terminates is not also a truncation.
    truncation, termination = 1.0 * (truncated & ~terminated), 1.0 * terminated
    return compute_gae(truncation, termination, rewards, values, last_value, lam, gamma)


def test_advantages():
    """PPO's `compute_gae`, advantages"""
    tdref.check(gae, returns=(None, "advantages"), **BRAX)


def test_value_targets():
    """PPO's `compute_gae`, value targets"""
    tdref.check(gae, returns=("returns", None), **BRAX)
