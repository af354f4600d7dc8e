"""Right implementations, in the many styles of real code. Each lists how it is to be checked."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import torch
from scipy.signal import lfilter

from tests.acceptance import plain

STYLES = {}


def right(against, **options):
    def register(function):
        STYLES[function.__name__] = function, against, options
        return function

    return register


def episodes(dones):
    """The slice of each episode of one column."""
    edges = [0, *(np.flatnonzero(dones[:-1]) + 1), len(dones)]
    return map(slice, edges, edges[1:])


right("gae")(plain.gae)
right("n_step_returns")(plain.n_step_returns)
right("sarsa_lambda")(plain.sarsa_lambda)
right("dqn_loss")(plain.dqn_loss)


@right("gae", max_steps=300)
def matrix(td_errors, dones, gamma, lam):
    t, episode = np.arange(len(dones)), np.cumsum(dones) - dones
    lags = t - t[:, None]
    weights = (gamma * lam) ** np.maximum(lags, 0) * (lags >= 0) * (episode == episode[:, None])
    return weights.astype(td_errors.dtype) @ td_errors


@right("gae", returns=("advantages", "returns"))
def linear_filter(rewards, values, next_values, terminated, dones, gamma, lam):
    advantages = np.zeros_like(values)
    deltas = rewards + gamma * np.where(terminated, 0, next_values) - values
    for path in episodes(dones):
        advantages[path] = lfilter([1], [1, -gamma * lam], deltas[path][::-1])[::-1]
    return advantages, advantages + values


@right("gae", layout="TB")
def parallel_scan(td_errors, discounts, lam):
    sums, decays, stride = td_errors, discounts * lam, 1
    while stride < len(sums):
        sums[:-stride] = sums[:-stride] + decays[:-stride] * sums[stride:]
        decays[:-stride] = decays[:-stride] * decays[stride:]
        stride *= 2
    return sums


@right("gae", layout="BT")
def by_lambda_returns(bootstrapped_rewards, values_with_last, discounts, lam):
    returns = values_with_last.copy()
    for t in reversed(range(discounts.shape[1])):
        mixed = (1 - lam) * values_with_last[:, t + 1] + lam * returns[:, t + 1]
        returns[:, t] = bootstrapped_rewards[:, t] + discounts[:, t] * mixed
    return (returns - values_with_last)[:, :-1]


@right("gae", max_steps=130)
def mixture_of_k_step_advantages(rewards, values, next_values, terminated, dones, gamma, lam):
    advantages = np.zeros_like(values)
    for path in episodes(dones):
        for t in range(path.start, path.stop):
            rows, k = slice(t, path.stop), np.arange(path.stop - t, dtype=values.dtype)
            paid = np.cumsum(gamma**k * rewards[rows])
            estimates = paid + gamma ** (k + 1) * next_values[rows] * ~terminated[rows] - values[t]
            advantages[t] = np.append((1 - lam) * lam ** k[:-1], lam ** k[-1]) @ estimates
    return advantages


@right("gae", layout="TB", returns=("returns", "advantages"), array="torch", max_steps=1100)
def episode_start_flags(
    bootstrapped_rewards, values, last_value, episode_starts, last_done, gamma, lam
):
    advantages, running = torch.zeros_like(values), 0
    for t in reversed(range(len(values))):
        is_last = t == len(values) - 1
        alive = 1.0 - (last_done if is_last else episode_starts[t + 1])
        following = last_value if is_last else values[t + 1]
        delta = bootstrapped_rewards[t] + gamma * following * alive - values[t]
        advantages[t] = running = delta + gamma * lam * alive * running
    return advantages + values, advantages


@right("gae", layout="TB1", array="torch", returns="normalized_advantages", max_steps=1100)
def normalised_in_torch(td_errors, dones, gamma, lam):
    rows = [torch.zeros_like(td_errors[0])]
    for delta, done in zip(td_errors.flip(0), dones.flip(0), strict=True):
        rows.append(torch.where(done, delta, delta + gamma * lam * rows[-1]))
    advantages = torch.stack(rows[:0:-1])
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


@right("gae", layout="BT1", returns=("normalized_advantages", "returns"))
def normalised_in_numpy(td_errors, values, discounts, lam):
    advantages = parallel_scan(td_errors.swapaxes(0, 1), discounts.swapaxes(0, 1), lam)
    advantages = advantages.swapaxes(0, 1)
    return (advantages - advantages.mean()) / (advantages.std() + 1e-5), advantages + values


@right("gae", array="jax", layout="TB")
@jax.jit
def jax_scan(bootstrapped_rewards, discounts, lam, values_with_last):
    def step(running, row):
        running = row[0] + row[1] * lam * running
        return running, running

    deltas = bootstrapped_rewards + discounts * values_with_last[1:] - values_with_last[:-1]
    return jax.lax.scan(step, jnp.zeros_like(deltas[0]), (deltas, discounts), reverse=True)[1]


@right("gae", array="jax", max_steps=130)
@jax.jit
def jax_associative_scan(td_errors, dones, gamma, lam):
    def compose(later, earlier):
        return later[0] * earlier[0], earlier[1] + earlier[0] * later[1]

    decays = jnp.where(dones, 0, gamma * lam).astype(td_errors.dtype)
    return jax.lax.associative_scan(compose, (decays, td_errors), reverse=True)[1]


@right("gae", fixed={"gamma": 0.99, "lam": 0.95})
def python_lists(rewards, values, next_values, terminated, truncated):
    advantages = [0.0]
    for row in reversed(
        list(zip(rewards, values, next_values, terminated, truncated, strict=True))
    ):
        reward, value, next_value, ended, cut = map(float, row)
        delta = reward + 0.99 * next_value * (1 - ended) - value
        advantages.append(delta + 0.99 * 0.95 * (1 - max(ended, cut)) * advantages[-1])
    return advantages[:0:-1]


@right("discounted_returns", layout="TB")
def rewards_to_go(rewards, terminated, gamma):
    return parallel_scan(rewards, (gamma * ~terminated).astype(rewards.dtype), 1)


@right("n_step_returns")
def difference_of_returns(rewards, next_values, terminated, dones, gamma, n):
    targets = np.zeros_like(rewards)
    for path in episodes(dones):
        to_go = np.append(lfilter([1], [1, -gamma], rewards[path][::-1])[::-1], 0)
        to_go, t = to_go.astype(rewards.dtype), np.arange(path.stop - path.start)
        end = np.minimum(t + n, len(t))
        bootstraps = (next_values * ~terminated)[path][end - 1]
        targets[path] = to_go[t] + gamma ** (end - t) * (bootstraps - to_go[end])
    return targets


@right("ewma")
def filtered_average(samples, lam, debias):
    averages = lfilter([1 - lam], [1, -lam], samples).astype(samples.dtype)
    weights = 1 - lam ** np.arange(1, len(samples) + 1, dtype=samples.dtype)
    return averages / weights if debias else averages


@right(
    "token_gae",
    layout="BT",
    array="torch",
    returns=("normalized_advantages", "returns"),
    max_steps=300,
)
def whitened_tokens(rewards, values, mask, gamma, lam):
    following, running, rows = 0, 0, []
    for t in reversed(range(rewards.shape[1])):
        kept = mask[:, t]
        delta = rewards[:, t] + gamma * following - values[:, t]
        following = values[:, t] * kept + (1 - kept) * following
        running = (delta + gamma * lam * running) * kept + (1 - kept) * running
        rows.append(running)
    advantages = torch.stack(rows[::-1], 1)
    mean = (advantages * mask).sum() / (mask.sum() + 1e-8)
    variance = ((advantages - mean) ** 2 * mask).sum() / (mask.sum() - 1)
    return (advantages - mean) * torch.rsqrt(variance + 1e-8), advantages + values


@right("vtrace", layout="TB")
def vtrace_from_log_ratios(
    rewards, values, next_values, ratios, terminated, dones, gamma, lam, rho_max, c_max
):
    ratios, discounts = np.exp(np.log(ratios)), (gamma * ~terminated).astype(values.dtype)
    rhos, cs = np.minimum(rho_max, ratios), np.minimum(c_max, ratios)
    deltas = rhos * (rewards + discounts * next_values - values)
    targets = values + parallel_scan(deltas, discounts * cs * ~dones, lam)
    later = np.where(dones, next_values, np.concatenate([targets[1:], next_values[-1:]]))
    return targets, rhos * (rewards + discounts * later - values)


@right("double_q_targets", array="torch")
def masked_by_a_large_number(rewards, next_q, next_target_q, legal, terminated, gamma):
    greedy = (next_q - 1e9 * (1 - legal.to(next_q.dtype))).argmax(-1, keepdim=True)
    return rewards + gamma * next_target_q.gather(-1, greedy)[..., 0] * ~terminated


@right("q_learning")
def estimate_minus_target(q, transitions, alpha, gamma):
    for state, action, reward, next_state, _, terminated, _ in transitions:
        error = q[state, action] - reward - (0 if terminated else gamma * max(q[next_state]))
        q[state, action] -= alpha * error
    return q


@right("sarsa")
def blended_update(q, transitions, alpha, gamma):
    for step in transitions:
        target = step.reward + gamma * q[step.next_state, step.next_action] * (not step.terminated)
        q[step[:2]] = (1 - alpha) * q[step[:2]] + alpha * target
    return q


@right("sarsa_lambda", fixed={"trace": "replacing"})
def decay_then_mark(q, transitions, alpha, gamma, lam):
    traces = {}
    for step in transitions:
        later = 0 if step.terminated else q[step.next_state, step.next_action]
        error = q[step[:2]] - step.reward - gamma * later
        traces = {pair: gamma * lam * trace for pair, trace in traces.items()} | {step[:2]: 1}
        for pair, trace in traces.items():
            q[pair] -= alpha * error * trace
        if step.terminated or step.truncated:
            traces = {}
    return q


def _squared_error(reduce):
    def loss(network, states, actions, rewards, next_states, next_actions, terminated, gamma):
        rows = torch.arange(len(actions))
        with torch.no_grad():
            later = network(next_states)[rows, next_actions].masked_fill(terminated, 0)
        return reduce(network(states)[rows, actions], rewards + gamma * later)

    return loss


for _name, _reduce in {
    "unhalved_loss": torch.nn.functional.mse_loss,
    "summed_loss": functools.partial(torch.nn.functional.mse_loss, reduction="sum"),
    "halved_sum": lambda q, y: (q - y).square().sum() / 2,
    "surrogate_loss": lambda q, y: 0.3 * ((q - y).detach() * q).mean(),
}.items():
    STYLES[_name] = _squared_error(_reduce), "sarsa_loss", {}
