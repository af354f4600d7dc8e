"""Reads the results of `reset` and `step` in each of their forms, and writes them back.

| Environment | `step` returns |
|---|---|
| Gymnasium, and `gym` from 0.26 | observation, reward, terminated, truncated, info |
| `gym` before 0.26 | observation, reward, done, info. `info` marks a time limit |
| Written by hand | Either of those, with or without `info` |

Neither library is imported here: a script may have only one of them, or none.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import cache
from numbers import Real
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tdref.oracle.watch.recorders.observations import Encodings, encodings_of
from tdref.oracle.watch.trace import EnvironmentInfo

LIBRARIES = ("gymnasium", "gym")
_TIME_LIMIT_KEY = "TimeLimit.truncated"
_STEP_RESULT_LENGTHS = (3, 4, 5)
# What environments that are written by hand call their actions, or the number of them.
_ACTION_ATTRIBUTES = ("action_space", "n_actions", "num_actions", "action_size", "actions", "nA")


class StepOutcome(NamedTuple):
    observation: object
    reward: object
    terminated: bool
    truncated: bool
    extras: tuple[object, ...]  # `info`, if the environment returns one.
    has_two_flags: bool

    @property
    def info(self) -> Mapping[str, object]:
        return self.extras[0] if self.extras and isinstance(self.extras[0], Mapping) else {}

    @property
    def scalar_reward(self) -> float:
        """The reward of a single environment, which may have returned it in an array."""
        return float(np.asarray(self.reward).sum())

    @property
    def legal_actions(self) -> tuple[bool, ...] | None:
        mask = self.info.get("action_mask")
        return None if mask is None else tuple(np.asarray(mask, bool).ravel())

    def in_original_form(self) -> tuple[object, ...]:
        if self.has_two_flags:
            return self.observation, self.reward, self.terminated, self.truncated, *self.extras
        info = self.info
        if isinstance(info, dict) and (self.truncated or _TIME_LIMIT_KEY in info):
            info[_TIME_LIMIT_KEY] = self.truncated and not self.terminated
        return self.observation, self.reward, self.terminated or self.truncated, *self.extras


def read_step(result: tuple[object, ...]) -> StepOutcome:
    observation, reward, done, *rest = result
    if len(rest) == 2 or (rest and isinstance(rest[0], bool | np.bool_)):
        return StepOutcome(observation, reward, bool(done), bool(rest[0]), tuple(rest[1:]), True)
    step = StepOutcome(observation, reward, bool(done), False, tuple(rest), False)
    if done and step.info.get(_TIME_LIMIT_KEY):
        return step._replace(terminated=False, truncated=True)
    return step


def is_step_result(result: object) -> bool:
    """Whether a method called `step` returned what a single environment does."""
    if not isinstance(result, tuple | list) or len(result) not in _STEP_RESULT_LENGTHS:
        return False
    _, reward, done, *_ = result
    return isinstance(reward, Real) and isinstance(done, int | np.bool_) and done in (0, 1)


def first_observation(reset_result: object) -> object:
    has_info = (
        isinstance(reset_result, tuple)
        and len(reset_result) == 2
        and isinstance(reset_result[1], Mapping)
    )
    return reset_result[0] if has_info else reset_result  # type: ignore[index]


def is_a(value: object, class_name: str) -> bool:
    """Whether `value` is of the class with this dotted name in Gymnasium or in `gym`."""
    kind: type = type(value)
    return _derives_from(kind, class_name)


@cache
def _derives_from(kind: type, class_name: str) -> bool:
    return any(issubclass(kind, _attribute(library, class_name)) for library in _libraries())


def resets_itself(env: object) -> bool:
    return any(
        is_a(layer, "vector.VectorEnv") or "autoreset" in type(layer).__name__.lower()
        for layer in _layers(env)
    )


def environment_info(env: object) -> EnvironmentInfo:
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in _layers(env)]
    time_limit = min(filter(None, limits), default=None)
    space = getattr(env, "action_space", None)
    if is_a(space, "spaces.Box"):
        half_ranges = (space.high / 2 - space.low / 2).ravel().tolist()  # type: ignore[union-attr]
        return EnvironmentInfo(action_half_ranges=tuple(half_ranges), time_limit=time_limit)
    if is_a(space, "spaces.Space") and not is_a(space, "spaces.Discrete"):
        return EnvironmentInfo(time_limit=time_limit)
    return EnvironmentInfo(num_actions=_number_of_actions(env), time_limit=time_limit)


def observation_encodings(observation: object, env: object) -> Encodings:
    """The usual encodings, and the library's flattened one, which is one-hot for an integer."""
    space = getattr(env, "observation_space", None)
    for library in _libraries():
        if isinstance(space, library.spaces.Space) and not isinstance(space, library.spaces.Box):
            try:
                flattened = np.asarray(library.spaces.flatten(space, observation), np.float32)
            except (ValueError, TypeError, IndexError, KeyError, NotImplementedError):
                break  # A wrapper changed the observation, but not its space.
            return encodings_of(observation, [flattened])
    return encodings_of(observation)


def restore_numpy_aliases() -> None:
    """The old `gym` uses two names that NumPy 2 removed."""
    vars(np).setdefault("bool8", np.bool_)
    vars(np).setdefault("float_", np.float64)


def _libraries() -> list[ModuleType]:
    return [sys.modules[name] for name in LIBRARIES if name in sys.modules]


def _attribute(library: ModuleType, dotted_name: str) -> type | tuple[()]:
    """If the library lacks that class, the empty tuple, from which no class derives."""
    value: object = library
    for name in dotted_name.split("."):
        value = getattr(value, name, ())
    return value  # type: ignore[return-value]


def _layers(env: object) -> Iterator[object]:
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def _number_of_actions(env: object) -> int:
    """0 if the environment does not say."""
    for name in _ACTION_ATTRIBUTES:
        actions = getattr(env, name, None)
        count = getattr(actions, "n", actions)
        if isinstance(count, int | np.integer):
            return int(count)
        if isinstance(actions, list | tuple | range | dict):
            return len(actions)
    return 0
