"""JAX scripts that `watch` cannot follow. None of them ends by itself."""

import sys
import types
from itertools import repeat

import flax.linen as nn
import jax
import jax.numpy as jnp

from tests.watch.jax_scripts.agents import Mlp, gymnasium_steps


def _pretend_to_import(library):
    if library:
        sys.modules[library] = types.ModuleType(library)


def _descend_for_ever(loss, params, batches=None):
    @jax.jit
    def update(params, observations):
        return jax.tree.map(jnp.subtract, params, jax.grad(loss)(params, observations))

    steps = gymnasium_steps("CartPole-v1", lambda env, _: env.action_space.sample(), 8)
    for observations in batches or (each.observation for each in steps):
        params = update(params, observations)


def plain_arrays(library=None):
    _pretend_to_import(library)
    _descend_for_ever(lambda weights, x: (x @ weights).var(), jnp.ones((4, 2)))


def recurrent_network():
    network = nn.RNN(nn.GRUCell(2))
    params = network.init(jax.random.key(0), jnp.zeros((8, 4)))
    _descend_for_ever(lambda params, x: network.apply(params, x).var(), params)


def network_in_a_loop():
    network = Mlp(2)
    params = network.init(jax.random.key(0), jnp.zeros(4))
    _descend_for_ever(
        lambda params, x: jax.lax.map(lambda row: network.apply(params, row), x).var(), params
    )


def custom_last_layer():
    network = Mlp(32)
    params = network.init(jax.random.key(0), jnp.zeros(4))
    weights = jnp.linspace(-1, 2, 32)
    _descend_for_ever(
        lambda params, x: jnp.square(network.apply(params, x) @ weights).mean(), params
    )


def half_precision():
    network = nn.Dense(2, dtype=jnp.bfloat16)
    params = network.init(jax.random.key(0), jnp.zeros(4))
    _descend_for_ever(lambda params, x: network.apply(params, x).var(), params)


def other_environment(library=None):
    _pretend_to_import(library)
    network = Mlp(2)
    params = network.init(jax.random.key(0), jnp.zeros(4))
    _descend_for_ever(
        lambda params, x: network.apply(params, x).var(), params, repeat(jnp.ones((8, 4)))
    )
