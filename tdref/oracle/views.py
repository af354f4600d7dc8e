"""Views: inputs that a user's function may take, and that are computed from other test inputs.

`tdref.check` calls a user's function on generated inputs (*cases*), and fills each parameter by its
name. A case stores `terminated` and `truncated`, for example, and `dones` is a view of them. Each
view is a function whose parameter names say what it is computed from: arrays of the case, or views
above it in the table. A case offers every view whose inputs it has.

Arrays are [time, batch], and a *column* is one entry of the batch. `form` converts an array to the
library and dtype that the user's function gets.
"""

import inspect
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.engines.turn_starts import find_turn_starts
from tdref.maths.returns import n_step_returns, td_errors
from tdref.maths.transitions import Transition
from tdref.oracle.form import Form
from tdref.oracle.jax_network import ApplyFunction, JaxNetwork

Network = Callable[[Array], Array] | JaxNetwork


def one_hot_network(values: Array) -> Network:
    """A linear network whose output for the one-hot state s is `values[s]`.

    It is a torch module or, for a JAX array, a pytree that can be called.
    """
    if type(values).__module__.startswith("jax"):
        return JaxNetwork(values.T)
    from tdref.oracle.network import OneHotNetwork, torch

    # `as_tensor` would move a tensor to torch's default device.
    return OneHotNetwork(values if isinstance(values, torch.Tensor) else torch.as_tensor(values))


def _network(form: Form, of_states: NDArray, of_next_states: NDArray) -> Network:
    """A network with these action values for the views `states` and `next_states`."""
    return one_hot_network(form.convert(np.concatenate([of_states, of_next_states])[:, 0]))


def _bootstrapped_rewards(
    rewards: NDArray, next_values: NDArray, gamma: float, terminated: NDArray, truncated: NDArray
) -> NDArray:
    """The rewards, with γ times the next value added at each time limit."""
    no_time_limit = terminated | ~truncated
    return n_step_returns(
        rewards, next_values=next_values, gamma=gamma, n=1, terminated=no_time_limit
    )


def _agent_q_values(q_values: NDArray) -> NDArray:
    """[time, batch, agent, action] for two agents, whose maxima add up to that of `q_values`.

    Their shares and their best actions differ, so no other way to combine them gives that sum.
    """
    return np.stack([0.25 * q_values, 0.75 * np.roll(q_values, 1, axis=-1)], axis=2)


def _observations(dones: NDArray) -> NDArray:
    """Each is (t, column, 0), so that `Case.critic` can look its value up."""
    t, column = np.indices(dones.shape)
    return np.stack([t, column, np.zeros(dones.shape)], axis=-1)


def _next_observations(observations: NDArray, dones: NDArray) -> NDArray:
    """(t + 1, column, 0), except that an episode's final observation is (t, column, 1)."""
    return observations + np.where(dones[..., None], [0, 0, 1], [1, 0, 0])


def _position_ids(mask: NDArray, episode_starts: NDArray) -> NDArray:
    """Each token's position in its own sequence. Only cases with a `mask` have tokens."""
    t = np.arange(len(mask))[:, None]
    return t - np.maximum.accumulate(t * episode_starts)


def _cu_seqlens(position_ids: NDArray) -> NDArray:
    """The index at which each packed sequence starts, and then the total length."""
    return np.append(np.flatnonzero(position_ids[:, 0] == 0), len(position_ids))


def _transitions(
    states: NDArray,
    actions: NDArray,
    rewards: NDArray,
    next_states: NDArray,
    next_actions: NDArray,
    terminated: NDArray,
    truncated: NDArray,
) -> list[Transition]:
    fields = states, actions, rewards, next_states, next_actions, terminated, truncated
    return list(map(Transition, *(field[:, 0].tolist() for field in fields)))


_APPLY_FUNCTION = ApplyFunction()

VIEWS: dict[str, Callable[..., object]] = {
    # Episode ends, and rollouts.
    "dones": lambda terminated, truncated: terminated | truncated,
    "continues": lambda dones: ~dones,
    "episode_starts": lambda dones: np.concatenate([np.ones_like(dones[:1]), dones[:-1]]),
    "last_done": lambda dones: dones[-1],
    "discounts": lambda gamma, dones: np.where(dones, 0.0, gamma),
    "not_terminated": lambda terminated: ~terminated,
    "discounts_until_terminated": lambda gamma, terminated: np.where(terminated, 0.0, gamma),
    "last_value": lambda next_values: next_values[-1],
    "values_with_last": lambda values, next_values: np.concatenate([values, next_values[-1:]]),
    "last_q_values": lambda next_q: next_q[-1],
    "last_max_q": lambda last_q_values: last_q_values.max(-1),
    "agent_q_values": _agent_q_values,
    "bootstrapped_rewards": _bootstrapped_rewards,
    "td_errors": lambda rewards, values, next_values, gamma, terminated: td_errors(
        rewards, values=values, next_values=next_values, gamma=gamma, terminated=terminated
    ),
    # Several critics, and distributions.
    "next_q1": lambda next_critics: next_critics[..., 0],
    "next_q2": lambda next_critics: next_critics[..., -1],
    "next_critics_first": lambda next_critics: next_critics,  # `Case.view` moves the critics' axis.
    "next_quantiles_first": lambda next_quantiles: next_quantiles.swapaxes(-1, -2),
    # A function that takes one of these two gets cases with a single action.
    "chosen_quantiles": lambda next_quantiles: next_quantiles[:, :, 0],
    "chosen_probs": lambda next_probs: next_probs[:, :, 0],
    "temperature_array": lambda temperature: np.array(temperature),
    "v_min": lambda atoms: float(atoms[0]),
    "v_max": lambda atoms: float(atoms[-1]),
    "n_atoms": lambda atoms: len(atoms),
    "delta_z": lambda v_min, v_max, n_atoms: (v_max - v_min) / (n_atoms - 1),
    # Collectors and buffers.
    "observations": _observations,
    "next_observations": _next_observations,
    # Language models.
    "position_ids": _position_ids,
    "cu_seqlens": _cu_seqlens,
    "seq_lens": lambda cu_seqlens: np.diff(cu_seqlens),
    "group_size": lambda groups: int(np.count_nonzero(groups == groups[0, 0])),
    "turn_starts": lambda mask, turn_ids: find_turn_starts(mask.shape, mask, turn_ids, time_axis=0),
    # A policy's loss. A function that takes `sequence_advantages` gets no others in its cases.
    "log_ratios": lambda log_probs, old_log_probs: log_probs - old_log_probs,
    "ratios": lambda log_ratios: np.exp(log_ratios),
    "sequence_advantages": lambda advantages, old_log_probs: advantages[-1],
    # Tabular methods.
    "transitions": _transitions,
    # Eligibility traces at their start. Only tabular cases have both `next_states` and `lam`.
    "traces": lambda next_states, lam, table: np.zeros_like(table),
    "cleared_traces": lambda traces: traces,  # `check` sets these to 0 again after each episode.
    # Losses of a Q-network. Only their cases have `steps`, so these views all depend on it.
    # Every state and next state is different, so each weight's gradient comes from one transition.
    "states": lambda steps: np.eye(len(steps), 2 * len(steps))[:, None],
    "next_states": lambda steps: np.eye(len(steps), 2 * len(steps), k=len(steps))[:, None],
    "apply_fn": lambda steps: _APPLY_FUNCTION,
    "network": lambda form, steps, q_values, next_q: _network(form, q_values, next_q),
    "target_network": lambda form, steps, target_q, next_target_q: _network(
        form, target_q, next_target_q
    ),
}
# What each view is computed from.
NEEDS = {name: tuple(inspect.signature(view).parameters) for name, view in VIEWS.items()}
