"""Gymnasium environments as the learners see them: numbered actions, and checked steps."""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tdref.extras import require

gym = require("gymnasium", extra="gym")
Env: TypeAlias = Any

RANDOM_WALK = "tdref/RandomWalk-v0"
if RANDOM_WALK not in gym.registry:
    gym.register(RANDOM_WALK, "tdref.training.random_walk:RandomWalk")


def make(name: str, **options: Any) -> Env:
    """`gymnasium.make`, with its errors as `ValueError`."""
    try:
        return gym.make(name, **options)
    except (gym.error.Error, KeyError) as error:
        raise ValueError(f"cannot make the environment {name!r}: {error}") from None


@contextmanager
def opened(env: Env | str) -> Iterator[Env]:
    """The environment itself, or one made from its id and closed afterwards."""
    if isinstance(env, str):
        with make(env) as made:
            yield made
    elif isinstance(env, gym.Env):
        yield env
    else:
        raise TypeError(f"env is a {type(env).__name__}; expected one Gymnasium Env, or its id")


def name_of(env: Env) -> str:
    """The environment's id, or the name of its class."""
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__


def wrappers(env: Env) -> Iterator[Env]:
    """The wrappers around an environment, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def time_limit(env: Env) -> float:
    """The shortest limit of the environment's `TimeLimit` wrappers, or infinity."""
    timed = (wrapper for wrapper in wrappers(env) if isinstance(wrapper, gym.wrappers.TimeLimit))
    return min((wrapper._max_episode_steps for wrapper in timed), default=math.inf)


def actions_of(env: Env) -> range:
    """The environment's actions, in the order of a table's columns."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(
            f"{name_of(env)} has the action space {space}; these methods need a Discrete one"
        )
    return range(int(space.start), int(space.start + space.n))


def numbering(space: Any) -> tuple[int, Callable[[Any], int]]:
    """How many observations `space` holds, and a function that gives each its row in a table.

    The parts of a compound observation are the digits of its row, the first the most significant.
    """
    spaces = gym.spaces
    if isinstance(space, spaces.Discrete):
        return int(space.n), _digit(space)
    if isinstance(space, spaces.Tuple):
        return _digits(list(space), tuple)
    if isinstance(space, spaces.Dict):
        return _digits(list(space.values()), lambda seen: [seen[key] for key in space])
    if isinstance(space, spaces.MultiDiscrete):
        ranges = zip(space.nvec.flat, space.start.flat, strict=True)
        return _digits([spaces.Discrete(n, start=start) for n, start in ranges], np.ravel)
    if isinstance(space, spaces.MultiBinary):
        return _digits([spaces.Discrete(2)] * math.prod(space.shape), np.ravel)
    raise ValueError(
        f"a table needs discrete observations, but these are in a {type(space).__name__} space; "
        "use the method dqn, double_dqn or neural_sarsa"
    )


def _digit(space: Any) -> Callable[[Any], int]:
    start, size = int(space.start), int(space.n)

    def row(observation: Any) -> int:
        whole = hasattr(observation, "__index__")
        index = operator.index(observation) - start if whole else -1
        if not 0 <= index < size:
            raise ValueError(
                f"the environment gave the observation {observation!r}, not in {space}"
            )
        return index

    return row


def _digits(parts: list[Any], split: Callable[[Any], Any]) -> tuple[int, Callable[[Any], int]]:
    digits = [numbering(part) for part in parts]

    def row(observation: Any) -> int:
        index = 0
        for (size, digit), part in zip(digits, split(observation), strict=True):
            index = index * size + digit(part)
        return index

    return math.prod(size for size, _ in digits), row


class Grid(NamedTuple):
    """A grid world's map, with S for start, G for goal and H for a hole or the cliff."""

    letters: np.ndarray
    moves: tuple[tuple[int, int], ...]  # Rows down and columns right, for each action.


def grid_of(env: Env) -> Grid | None:
    """The map of FrozenLake or CliffWalking, unless a wrapper renames states or actions."""
    core, up, right, down, left = env.unwrapped, (-1, 0), (0, 1), (1, 0), (0, -1)
    renames = any(isinstance(w, gym.ObservationWrapper | gym.ActionWrapper) for w in wrappers(env))
    if renames or env.observation_space != core.observation_space:
        return None
    kinds = {kind.__name__ for kind in type(core).__mro__}
    if "FrozenLakeEnv" in kinds:
        return Grid(core.desc.astype(str), (left, down, right, up))
    if "CliffWalkingEnv" in kinds:
        letters = np.where(core._cliff, "H", "F")
        letters.flat[core.start_state_index], letters[-1, -1] = "S", "G"
        return Grid(letters, (up, right, down, left))
    return None


class Stepper:
    """Steps an environment through its API. `encode` turns an observation into a state."""

    def __init__(self, env: Env, encode: Callable[[Any], Any], rng: np.random.Generator) -> None:
        self.env, self.encode, self.actions = env, encode, actions_of(env)
        self.seed: int | None = int(rng.integers(2**31))

    def begin(self) -> Any:
        """The first state of a new episode."""
        observation, _ = self.env.reset(seed=self.seed)
        self.seed = None
        return self.encode(observation)

    def move(self, state: Any, action: int) -> tuple[float, Any, bool, bool]:
        """The reward, the next state and both flags. A terminal observation is not read."""
        observation, reward, terminated, truncated, _ = self.env.step(self.actions[action])
        if not math.isfinite(reward):
            raise ValueError(f"{name_of(self.env)} gave the reward {reward}; expected a finite one")
        next_state = state if terminated else self.encode(observation)
        return float(reward), next_state, bool(terminated), bool(truncated)
