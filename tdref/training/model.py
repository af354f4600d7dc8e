"""The transition table that an environment publishes, where it tells the truth about `step`."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from tdref.training import environments
from tdref.training.environments import Env, Stepper, gym

PROBE_STEPS = 3000
_TRANSPARENT = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
# These draw from `P` in `step`, and from `initial_state_distrib` in `reset`.
_TRUSTED = {
    "gymnasium.envs.toy_text.cliffwalking.CliffWalkingEnv",
    "gymnasium.envs.toy_text.frozen_lake.FrozenLakeEnv",
    "gymnasium.envs.toy_text.taxi.TaxiEnv",
    "tdref.training.random_walk.RandomWalk",
}


class NoModel(ValueError):
    """The environment publishes no transition table, or one that its steps do not follow."""


class Outcomes(NamedTuple):
    """Every outcome of every action. Pair `state * actions + action` owns rows `first[pair]` on."""

    first: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray


class Model(NamedTuple):
    """A finite MDP. `start` holds the chance of each first state, where that is published."""

    states: int
    actions: int
    outcomes: Outcomes
    start: np.ndarray | None


def published_model(env: Env | str) -> Model:
    """The table `env.unwrapped.P`, in the format of Gymnasium's toy-text environments."""
    with environments.opened(env) as env:
        try:
            return _faithful_model(env)
        except NoModel as reason:
            name = environments.name_of(env)
            raise NoModel(f"{name} has no usable transition table: {reason}") from None


def _faithful_model(env: Env) -> Model:
    core, kind = env.unwrapped, type(env.unwrapped)
    if not (hasattr(core, "P") and isinstance(env.observation_space, gym.spaces.Discrete)):
        raise NoModel("it does not publish `P` for Discrete observations")
    for wrapper in environments.wrappers(env):
        if type(wrapper) not in _TRANSPARENT:
            raise NoModel(f"the wrapper {type(wrapper).__name__} may change its steps")
    if _overrides(core, "step"):
        raise NoModel(f"{kind.__name__} overrides the `step` that the table describes")
    if getattr(core, "fickle_passenger", False):
        raise NoModel("the table leaves out the fickle passenger")
    if core.render_mode == "human":
        raise NoModel("it draws each step on the screen")
    states, row_of = environments.numbering(env.observation_space)
    actions = environments.actions_of(env)
    try:
        outcomes = _read_outcomes(core.P, env.observation_space, actions)
    except (TypeError, ValueError, LookupError) as error:
        raise NoModel(f"`P` is not in the toy-text format ({error!r})") from None
    model = Model(states, len(actions), outcomes, _read_start(core, states))
    if f"{kind.__module__}.{kind.__name__}" in _TRUSTED:
        return model
    return _probed(model, Stepper(core, row_of, np.random.default_rng(0)), env)


def _overrides(core: Env, method: str) -> bool:
    owners = [kind for kind in type(core).__mro__ if kind is not gym.Env and method in vars(kind)]
    return len(owners) > 1 or method in vars(core)


def _read_outcomes(table: Any, space: Any, actions: range) -> Outcomes:
    states, row_of = environments.numbering(space)
    rows, first = [], [0]
    for state in range(states):
        for action in actions:
            listed = table[int(space.start) + state][action]
            if not _is_distribution([outcome[0] for outcome in listed]):
                raise ValueError(f"the chances of action {action} in row {state} do not sum to 1")
            for chance, observation, reward, terminated in listed:
                if not math.isfinite(reward):
                    raise ValueError(f"a reward is {reward}")
                if chance > 0:
                    next_state = state if terminated else row_of(observation)
                    rows.append((float(chance), float(reward), next_state, bool(terminated)))
            first.append(len(rows))
    return Outcomes(np.array(first), *map(np.array, zip(*rows, strict=True)))


def _read_start(core: Env, states: int) -> np.ndarray | None:
    start = np.array(getattr(core, "initial_state_distrib", ()))
    if _overrides(core, "reset") or start.shape != (states,) or not _is_distribution(start):
        return None
    return start / start.sum(dtype=np.float64)


def _is_distribution(chances: Any) -> bool:
    return abs(math.fsum(chances) - 1) < 1e-6 and min(chances) >= 0


def _probed(model: Model, stepper: Stepper, env: Env) -> Model:
    """Act at random for a while, and believe only what agrees with what happened."""
    rng = np.random.default_rng(0)
    seen: dict[int, Counter[Hashable]] = {}
    limit, length, state = environments.time_limit(env), 0, stepper.begin()
    for action in rng.integers(model.actions, size=PROBE_STEPS).tolist():
        reward, next_state, terminated, truncated = stepper.move(state, action)
        if truncated and not terminated:
            raise NoModel("it truncates episodes itself")
        pair = state * model.actions + action
        seen.setdefault(pair, Counter())[reward, next_state, terminated] += 1
        state, length = next_state, length + 1
        if terminated or length >= limit:
            state, length = stepper.begin(), 0
    for pair, counts in seen.items():
        listed: Counter[Hashable] = Counter()
        for row in range(*model.outcomes.first[pair : pair + 2]):
            chance, *outcome = (column[row].item() for column in model.outcomes[1:])
            listed[tuple(outcome)] += chance
        if not _plausible(counts, listed):
            raise NoModel("its steps do not follow the table")
    if model.start is not None:
        starts: Counter[Hashable] = Counter(stepper.begin() for _ in range(PROBE_STEPS // 10))
        if not _plausible(starts, model.start):
            return model._replace(start=None)
    return model


def _plausible(counts: Counter[Hashable], chances: Any) -> bool:
    """By Hoeffding's bound, a true chance fails this less than once in 10⁸ times."""
    total = counts.total()
    return all(
        chances[outcome] > 0 and abs(count / total - chances[outcome]) <= math.sqrt(10 / total)
        for outcome, count in counts.items()
    )
