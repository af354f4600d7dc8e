"""The arguments on which each array function is timed. Its peers get the very same arrays."""

import inspect

import numpy as np

import tdref

GAMMA, LAM, N, BETA = 0.99, 0.95, 3, 0.2
ACTIONS, CRITICS, POINTS, GROUP_SIZE = 6, 2, 51, 8
END_RATE = 0.01
TURN_LENGTH = 20  # Of a turn, or of the masked tokens between two turns, on average.
FEWEST_DISTRIBUTIONS = 32  # The smallest usual batch.

SCANS = (
    *("gae", "gae_from_td_errors", "discounted_returns", "lambda_returns", "q_lambda_returns"),
    *("n_step_returns", "n_step_advantages", "vtrace", "retrace", "ewma", "token_gae"),
    "turn_gae",
)
BATCH_MAJOR_ONLY = ("token_returns", "token_rewards")
DISTRIBUTIONS = ("quantile_targets", "categorical_targets")
GROUPED = ("grpo_advantages", "rloo_advantages")
WITHOUT_TIME = (
    *("td_errors", "sarsa_targets", "q_learning_targets", "expected_sarsa_targets"),
    *("double_q_targets", "td3_targets", "sac_targets", *DISTRIBUTIONS, *GROUPED, "whiten"),
)
FUNCTIONS = (*SCANS, *BATCH_MAJOR_ONLY, *WITHOUT_TIME)


def time_axes(name):
    """0 is time-major, and 1 is batch-major."""
    return (0, 1) if name in SCANS else (1,)


def draw(name, shape, time_axis):
    """The arrays and the other arguments of `name`, for a rollout of `shape`: (time, batch)."""
    rng, (steps, batch) = np.random.default_rng(0), shape
    rows = (batch, steps) if time_axis else (steps, batch)
    if name in DISTRIBUTIONS:  # The result has as many entries as the other functions'.
        rows = (max(steps * batch // POINTS, FEWEST_DISTRIBUTIONS),)
    elif name in WITHOUT_TIME and name != "whiten":
        rows = (steps * batch,)

    def uniform(*extra_axes):
        return rng.random((*rows, *extra_axes), np.float32)

    def probabilities(*extra_axes):
        weights = uniform(*extra_axes) + 0.01
        return weights / weights.sum(-1, keepdims=True)

    def padded_on_the_right():
        mask = np.arange(steps) < rng.integers(steps // 4, steps + 1, (batch, 1))
        return mask if time_axis else mask.T.copy()

    def in_turns():
        return np.cumsum(uniform() < 1 / TURN_LENGTH, time_axis) % 2 == 0

    makers = {
        "terminated": lambda: uniform() < END_RATE / 2,
        "truncated": lambda: uniform() < END_RATE / 2,
        "mask": in_turns if name == "turn_gae" else padded_on_the_right,
        "ratios": lambda: 2 * uniform(),
        "next_q": lambda: uniform(ACTIONS),
        "next_target_q": lambda: uniform(ACTIONS),
        "next_policy": lambda: probabilities(ACTIONS),
        "next_actions": lambda: rng.integers(ACTIONS, size=rows),
        "next_critics": lambda: uniform(CRITICS),
        "next_quantiles": lambda: uniform(ACTIONS, POINTS),
        "next_probs": lambda: probabilities(ACTIONS, POINTS),
        "atoms": lambda: np.linspace(-10, 10, POINTS, dtype=np.float32),
        "groups": lambda: np.arange(rows[0]) // GROUP_SIZE,
        "scores": uniform if name in GROUPED else lambda: rng.random(batch, np.float32),
    }
    for key in ("rewards", "values", "next_values", "action_values", "td_errors", "samples"):
        makers[key] = uniform
    makers |= {"kl": uniform, "next_log_probs": uniform}

    wanted = set(inspect.signature(getattr(tdref, name)).parameters)
    if name.startswith("token"):
        wanted -= {"next_values", "terminated", "truncated"}
    if name in WITHOUT_TIME:
        wanted -= {"truncated", "n", "time_axis"}
    if name in GROUPED:
        wanted -= {"mask"}
    settings = {"gamma": GAMMA, "lam": LAM, "n": N, "temperature": BETA, "kl_coef": BETA}
    settings["time_axis"] = time_axis
    if name == "vtrace":  # rlax's advantage is the published one only at λ = 1.
        settings["lam"] = 1.0
    if name == "token_returns":  # As trainers use it, which lets its peers take a cumulative sum.
        settings["gamma"] = 1.0
    arrays = {key: make() for key, make in makers.items() if key in wanted}
    if {"values", "next_values", "truncated"} <= wanted:
        _use_one_critic(arrays, time_axis)
    return arrays, {key: value for key, value in settings.items() if key in wanted}


def _use_one_critic(arrays, time_axis):
    """Inside an episode, a step's next value is the next step's value, as some peers assume."""
    values, next_values, terminated, truncated = (
        arrays[key].swapaxes(0, time_axis)
        for key in ("values", "next_values", "terminated", "truncated")
    )
    np.copyto(next_values[:-1], values[1:], where=~(terminated | truncated)[:-1])
