"""Small Flax and Optax scripts. Each is right, unless it is given the name of a change."""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.training.train_state import TrainState

GAMMA, LAMBDA = 0.98, 0.9
FOR_EVER = 10**6  # tdref stops the script.


class Mlp(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, observation, action=None):
        inputs = observation if action is None else jnp.concatenate([observation, action], -1)
        return nn.Dense(self.outputs)(nn.relu(nn.Dense(32)(inputs)))


class Dueling(nn.Module):
    outputs: int

    @nn.compact
    def __call__(self, observation):
        features = nn.relu(nn.Dense(32)(observation))
        advantages = nn.Dense(self.outputs)(features)
        return nn.Dense(1)(features) + advantages - advantages.mean(-1, keepdims=True)


class Step(NamedTuple):
    observation: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    done: jax.Array
    next_observation: jax.Array


class Environments:
    """A batch of gymnax environments, of any version."""

    def __init__(self, name, count, wrapper=lambda env: env):
        env, self.params = gymnax.make(name)
        self.env, self.count = wrapper(env), count

    def reset(self, key):
        reset = jax.vmap(self.env.reset, in_axes=(0, None))
        return reset(jax.random.split(key, self.count), self.params)

    def step(self, key, observation, state, action):
        step = jax.vmap(self.env.step, in_axes=(0, 0, 0, None))
        keys = jax.random.split(key, self.count)
        new_observation, state, reward, *flags, info = step(keys, state, action, self.params)
        final = info.get("final_observation", new_observation)
        result = Step(observation, action, reward, flags[0], flags[0] | flags[-1], final)
        return (new_observation, state), result


class Normalised:
    """A wrapper with no base class, whose statistics move at every step."""

    def __init__(self, env):
        self._env = env

    def __getattr__(self, name):
        return getattr(self._env, name)

    def reset(self, key, params):
        observation, state = self._env.reset(key, params)
        return observation, (jnp.zeros_like(observation), state)

    def step(self, key, state, action, params):
        mean, inner = state
        observation, inner, reward, *flags, info = self._env.step(key, inner, action, params)
        mean += 0.01 * (observation - mean)
        if "final_observation" in info:
            info["final_observation"] -= mean
        return observation - mean, (mean, inner), jnp.tanh(reward), *flags, info


def repeat(function, carry, key):
    """Calls `function(carry, key)` inside one compiled loop."""

    def body(index, carry):
        return function(carry, jax.random.fold_in(key, index))

    return jax.lax.fori_loop(0, FOR_EVER, body, carry)


def run(train, changes):
    if "seeds" in changes:
        return jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 3))
    return jax.jit(train)(jax.random.key(0))


def rollout(environments, act, position, key, length):
    def one_step(position, key):
        act_key, step_key = jax.random.split(key)
        return environments.step(step_key, *position, act(position[0], act_key))

    return jax.lax.scan(one_step, position, jax.random.split(key, length))


def lambda_returns(steps, next_values, changes):
    def earlier(later, row):
        step, next_value = row
        is_cut = step.done & ("leak" not in changes)
        mixed = jnp.where(is_cut, next_value, (1 - LAMBDA) * next_value + LAMBDA * later)
        ends = step.done if "time limit is terminal" in changes else step.terminated
        ends &= "no mask" not in changes
        target = step.reward + GAMMA * (1 - ends) * mixed
        return target, target

    return jax.lax.scan(earlier, next_values[-1], (steps, next_values), reverse=True)[1]


def in_minibatches(update, state, batch, key, count=2):
    rows = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), batch)
    order = jax.random.permutation(key, len(jax.tree.leaves(rows)[0])).reshape(count, -1)
    minibatches = jax.tree.map(lambda array: array[order], rows)
    return jax.lax.scan(lambda state, part: (update(state, part), None), state, minibatches)[0]


def ppo(*changes):
    import distrax

    is_continuous = "continuous" in changes
    if is_continuous:
        environments = Environments("Pendulum-v1", 8, Normalised)
    else:
        environments = Environments("CartPole-v1", 8)

    class ActorCritic(nn.Module):
        @nn.compact
        def __call__(self, observation):
            value = Mlp(1)(observation)[..., 0]
            if not is_continuous:
                return distrax.Categorical(Mlp(2)(observation)), value
            deviation = jnp.exp(self.param("log_std", nn.initializers.zeros, (1,)))
            return distrax.MultivariateNormalDiag(Mlp(1)(observation), deviation), value

    network = ActorCritic()

    def loss(params, steps, old_log_probs, advantages, targets):
        policy, values = network.apply(params, steps.observation)
        if "advantage not stopped" in changes:
            advantages = targets - values
        if "shuffled advantages" in changes:
            advantages = advantages[::-1]
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_probs = policy.log_prob(steps.action)
        entropy = policy.entropy().mean()
        if "hand-written softmax" in changes:
            log_probs = of_actions(policy.logits, steps.action)
            entropy = -(jnp.exp(policy.logits) * policy.logits).sum(-1).mean()
        if "hand-written Gaussian" in changes:
            log_probs = jax.scipy.stats.norm.logpdf(steps.action, policy.loc).sum(-1)
        ratio = jnp.exp(log_probs - old_log_probs)
        clipped = ratio.clip(0.8, 1.2)
        worse = jnp.maximum if "max for min" in changes else jnp.minimum
        objective = worse(ratio * advantages, clipped * advantages).mean()
        values = values[:, None] if "broadcast" in changes else values
        return jnp.square(values - targets).mean() - objective - 0.01 * entropy

    def update(state, minibatch):
        return state.apply_gradients(grads=jax.grad(loss)(state.params, *minibatch))

    def iteration(carry, key):
        state, position = carry

        def act(observation, key):
            return network.apply(state.params, observation)[0].sample(seed=key)

        position, steps = rollout(environments, act, position, key, length=64)
        policy, values = network.apply(state.params, steps.observation)
        _, next_values = network.apply(state.params, steps.next_observation)
        targets = lambda_returns(steps, next_values, changes)
        batch = steps, policy.log_prob(steps.action), targets - values, targets
        return in_minibatches(update, state, batch, key, count=4), position

    def train(key):
        position = environments.reset(key)
        params = network.init(key, position[0])
        state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(3e-4))
        return repeat(iteration, (state, position), key)

    run(train, changes)


def epsilon_greedy(q, key):
    explore_key, action_key = jax.random.split(key)
    explores = jax.random.bernoulli(explore_key, 0.5, q.shape[:-1])
    return jnp.where(explores, jax.random.randint(action_key, q.shape[:-1], 0, 2), q.argmax(-1))


def of_actions(q, actions):
    return jnp.take_along_axis(q, actions[..., None], -1)[..., 0]


def pqn(*changes):
    environments, network = Environments("CartPole-v1", 8), Mlp(2)

    def loss(params, steps, targets):
        q = network.apply(params, steps.observation)
        return optax.l2_loss(of_actions(q, steps.action), targets).mean()

    def update(state, minibatch):
        if "vjp" in changes:
            (gradients,) = jax.vjp(lambda params: loss(params, *minibatch), state.params)[1](1.0)
        else:
            gradients = jax.grad(loss)(state.params, *minibatch)
        return state.apply_gradients(grads=gradients)

    def iteration(carry, key):
        state, position = carry

        def act(observation, key):
            return epsilon_greedy(network.apply(state.params, observation), key)

        position, steps = rollout(environments, act, position, key, length=32)
        next_values = network.apply(state.params, steps.next_observation).max(-1)
        if "unused last step" in changes:
            steps, next_values = jax.tree.map(lambda array: array[:-1], (steps, next_values))
        batch = steps, lambda_returns(steps, next_values, changes)
        return in_minibatches(update, state, batch, key), position

    def train(key):
        position = environments.reset(key)
        params = network.init(key, position[0])
        state = TrainState.create(apply_fn=None, params=params, tx=optax.adamw(3e-4))
        return repeat(iteration, (state, position), key)

    run(train, changes)


def dqn_update(network, changes, state, target_params, steps):
    def loss(params):
        next_params = params if "target not stopped" in changes else target_params
        next_q = network.apply(next_params, steps.next_observation)
        chooser = network.apply(params, steps.next_observation) if "double" in changes else next_q
        ends = steps.done if "time limit is terminal" in changes else steps.terminated
        ends &= "no mask" not in changes
        targets = steps.reward + GAMMA * (1 - ends) * of_actions(next_q, chooser.argmax(-1))
        q = of_actions(network.apply(params, steps.observation), steps.action)
        return optax.huber_loss(q, targets).mean()

    _, gradients = jax.value_and_grad(loss)(state.params)
    return state if "never applied" in changes else state.apply_gradients(grads=gradients)


def dqn(*changes):
    """It trains on each short rollout. With "seeds", `cond` takes gradients and drops them."""
    environments = Environments("CartPole-v1", 8)
    network = Dueling(2) if "dueling" in changes else Mlp(2)

    def iteration(carry, key):
        state, target_params, position = carry

        def act(observation, key):
            return epsilon_greedy(network.apply(state.params, observation), key)

        position, steps = rollout(environments, act, position, key, length=8)
        update = partial(dqn_update, network, changes, state, target_params, steps)
        state = jax.lax.cond(jax.random.bernoulli(key, 0.7), update, lambda: state)
        return state, optax.periodic_update(state.params, target_params, state.step, 4), position

    def train(key):
        position = environments.reset(key)
        params = network.init(key, position[0])
        state = TrainState.create(apply_fn=None, params=params, tx=optax.adam(3e-4))
        return repeat(iteration, (state, params, position), key)

    run(train, changes)


def gymnasium_steps(name, act, count):
    """Batches of the latest steps, for ever."""
    import gymnasium

    env = gymnasium.make(name)
    observation, _ = env.reset()
    while True:
        rows = []
        for _ in range(count):
            action = act(env, observation)
            after, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            rows.append(Step(observation, action, reward, terminated, done, after))
            observation = env.reset()[0] if done else after
        yield Step(*map(np.array, zip(*rows, strict=True)))


def gymnasium_dqn(*changes):
    """Its target network has a start of its own, and follows by soft updates."""
    network = Mlp(2)
    params, target_params = (network.init(jax.random.key(seed), np.zeros(4)) for seed in (0, 1))
    optimiser = optax.sgd(-0.01 if "ascent" in changes else 0.01)
    state = TrainState.create(apply_fn=None, params=params, tx=optimiser)

    @jax.jit
    def update(state, target_params, steps):
        state = dqn_update(network, changes, state, target_params, steps)
        return state, optax.incremental_update(state.params, target_params, 0.01)

    for steps in gymnasium_steps("CartPole-v1", lambda env, _: env.action_space.sample(), 32):
        state, target_params = update(state, target_params, steps)


def nnx_dqn(*changes):
    """Its loss is a method of the network, and is given the whole batch."""
    from flax import nnx

    class Network(nnx.Module):
        def __init__(self, rngs):
            self.hidden, self.last = nnx.Linear(4, 32, rngs=rngs), nnx.Linear(32, 2, rngs=rngs)

        def action_values(self, observation):
            return self.last(nnx.relu(self.hidden(observation)))

        def loss(self, steps, targets):
            q = of_actions(self.action_values(steps.observation), steps.action)
            return jnp.square(q - targets).mean()

    network = Network(nnx.Rngs(0))
    target_network = nnx.clone(network)
    optimiser = nnx.Optimizer(network, optax.adam(3e-4), wrt=nnx.Param)

    @nnx.jit
    def update(network, target_network, optimiser, steps):
        ends = steps.done if "time limit is terminal" in changes else steps.terminated
        next_values = target_network.action_values(steps.next_observation).max(-1)
        targets = steps.reward + GAMMA * (1 - ends) * next_values
        optimiser.update(network, nnx.grad(Network.loss)(network, steps, targets))

    batches = gymnasium_steps("CartPole-v1", lambda env, _: env.action_space.sample(), 32)
    for count, steps in enumerate(batches):
        update(network, target_network, optimiser, steps)
        if count % 5 == 0:
            nnx.update(target_network, nnx.state(network))


def twin_critics(*changes):
    """TD3 on Gymnasium, or SAC. Both critics are one `vmap` over their parameters."""
    import distrax

    is_sac = "sac" in changes
    actor, critic, optimiser = Mlp(2 if is_sac else 1), Mlp(1), optax.adam(3e-4)
    both_critics = jax.vmap(critic.apply, in_axes=(0, None, None))

    def policy(params, observation, key):
        outputs = actor.apply(params, observation)
        if not is_sac:
            return 2 * jnp.tanh(outputs), 0.0
        if "tfp" in changes:
            from tensorflow_probability.substrates import jax as tfp

            normal = tfp.distributions.MultivariateNormalDiag(outputs[..., :1], jnp.ones(1))
            squashed = tfp.distributions.TransformedDistribution(normal, tfp.bijectors.Tanh())
            action = squashed.sample(seed=key)
            return 2 * action, squashed.log_prob(action)
        normal = distrax.MultivariateNormalDiag(outputs[..., :1], jnp.exp(outputs[..., 1:]))
        squashed = distrax.Transformed(normal, distrax.Block(distrax.Tanh(), 1))
        action, log_prob = squashed.sample_and_log_prob(seed=key)
        return 2 * action, log_prob

    @jax.jit
    def update(actor_state, critic_state, alpha_state, target_params, steps):
        key, alpha = jax.random.key(actor_state.step), jnp.exp(alpha_state.params["log_alpha"])
        next_action, next_log_prob = policy(actor_state.params, steps.next_observation, key)
        next_q = both_critics(target_params, steps.next_observation, next_action)[..., 0]
        next_q = next_q.max(0) if "max" in changes else next_q.min(0)
        entropy_sign = -1 if "entropy sign" in changes else 1
        next_value = next_q - entropy_sign * alpha * next_log_prob
        targets = steps.reward + GAMMA * (1 - steps.terminated) * next_value

        def critic_loss(params):
            q = both_critics(params, steps.observation, steps.action)[..., 0]
            return jnp.square(q - targets).mean()

        def actor_loss(params):
            action, log_prob = policy(params, steps.observation, key)
            q = both_critics(critic_state.params, steps.observation, action)[..., 0].min(0)
            sign = -1 if "reversed actor" in changes else 1
            return sign * (alpha * log_prob - q).mean(), log_prob

        critic_state = critic_state.apply_gradients(
            grads=jax.grad(critic_loss)(critic_state.params)
        )
        gradients, log_prob = jax.grad(actor_loss, has_aux=True)(actor_state.params)
        alpha_gradients = jax.grad(lambda p: -p["log_alpha"] * jnp.mean(log_prob - 1))
        return (
            actor_state.apply_gradients(grads=gradients),
            critic_state,
            alpha_state.apply_gradients(grads=alpha_gradients(alpha_state.params)),
            optax.incremental_update(critic_state.params, target_params, 0.005),
        )

    @jax.jit
    def initial_states():
        keys, observation, action = (
            jax.random.split(jax.random.key(0), 3),
            jnp.zeros(3),
            jnp.zeros(1),
        )
        critic_params = jax.vmap(lambda key: critic.init(key, observation, action))(keys[1:])
        all_params = (
            actor.init(keys[0], observation),
            critic_params,
            {"log_alpha": -1.5 + 0 * action[0]},
        )
        states = [
            TrainState.create(apply_fn=None, params=each, tx=optimiser) for each in all_params
        ]
        return *states, critic_params

    states = initial_states()
    for steps in gymnasium_steps("Pendulum-v1", lambda env, _: env.action_space.sample(), 32):
        states = update(*states, steps)
