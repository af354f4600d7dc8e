"""Plants rewards and episode ends in every Gymnasium environment, and records each step.

An environment is a stack of wrappers around a core, and each layer's `step` is hooked. Episode ends
are planted at the core, so that episode statistics and autoreset wrappers act on them. Rewards are
planted at the outermost layer, so that it does not matter what the wrappers do to them.

A vector environment, or any layer that resets by itself, is not counted as part of that stack. Its
hook only learns which observation it turned into which, and passes the planted rewards through.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

import gymnasium
import numpy as np
import wrapt
from gymnasium import Env
from numpy.typing import NDArray

from tdref.oracle.watch.recorders.episodes import EpisodeEnd, EpisodeSchedule
from tdref.oracle.watch.recorders.history import History, WasReset, WasStepped
from tdref.oracle.watch.recorders.observations import Encodings, encodings_of
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.trace import EnvironmentInfo, Event

Method = Callable[..., tuple[object, ...]]
# Where a vector's `info` holds the last observation of an episode that it has reset.
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")
_STEP_RESULT_LENGTH = 5


class _CallInProgress(threading.local):
    is_inside_environment = False
    planted_end: EpisodeEnd | None = None


class _VectorResult(NamedTuple):
    observations: dict[int, Encodings]  # By the environment's position in the vector.
    final_observations: dict[int, Encodings]
    rewards: object


class EnvironmentRecorder:
    """`before_step` is told the keys of the states that are acted in. `after_step` follows."""

    def __init__(
        self,
        patches: Patches,
        history: History,
        before_step: Callable[[list[int]], None],
        after_step: Callable[[], None],
    ) -> None:
        self._patches = patches
        self._history = history
        self._before_step = before_step
        self._after_step = after_step
        # Both are by worker number and `id`. Keeping the environment stops its id from being
        # reused.
        self._schedules: dict[tuple[int, int], tuple[Env, EpisodeSchedule]] = {}
        self._current_states: dict[int, list[int]] = {}
        self._call = _CallInProgress()
        self._is_inside_vector = False
        self._innermost_result: _VectorResult | None = None

        patches.wrap_in_subclasses(Env, step=self._step, reset=self._reset)
        if not issubclass(gymnasium.vector.VectorEnv, Env):  # Before Gymnasium 1.0 it is one.
            patches.wrap_in_subclasses(
                gymnasium.vector.VectorEnv, step=self._step, reset=self._reset
            )
        patches.wrap(gymnasium, "make", _make_without_window)
        patches.wrap(gymnasium, "make_vec", _make_vector_of_single_environments)
        wrapt.register_post_import_hook(self._hook_sb3, "stable_baselines3.common.vec_env")

    @property
    def is_inside_environment(self) -> bool:
        return self._call.is_inside_environment

    def start_as_worker(self) -> None:
        """A forked worker must forget the call that its parent was in."""
        self._call = _CallInProgress()
        self._is_inside_vector = False

    def _hook_sb3(self, vec_env: ModuleType) -> None:
        """Stable-Baselines3 has vector environments of its own."""
        from stable_baselines3.common.running_mean_std import RunningMeanStd

        self._patches.wrap_in_subclasses(
            vec_env.VecEnv, step_wait=self._vector_step, reset=self._vector_reset
        )
        # Its replay buffer normalises a state when it is sampled, so the statistics must not move.
        self._patches.wrap(RunningMeanStd, "update", lambda *arguments: None)

    def _schedule_of(self, env: Env) -> EpisodeSchedule | None:
        entry = self._schedules.get((self._history.worker_number, id(env)))
        return entry[1] if entry else None

    def _new_schedule(self, env: Env) -> EpisodeSchedule:
        worker = self._history.worker_number
        number = sum(each_worker == worker for each_worker, _ in self._schedules)
        schedule = EpisodeSchedule((worker, number), _environment_info(env))
        self._schedules[worker, id(env)] = env, schedule
        return schedule

    @contextmanager
    def _inside_environment(self, planted_end: EpisodeEnd | None = None) -> Iterator[None]:
        self._call.is_inside_environment = True
        self._call.planted_end = planted_end
        try:
            yield
        finally:
            self._call.is_inside_environment = False

    def _reset(self, reset: Method, env: Env, *args: object, **kwargs: object) -> object:
        if self.is_inside_environment:
            return reset(env, *args, **kwargs)
        if _resets_itself(env):
            return self._vector_reset(reset, env, *args, **kwargs)
        with self._inside_environment():
            result = reset(env, *args, **kwargs)
        if isinstance(result, tuple) and len(result) == 2:
            schedule = self._schedule_of(env) or self._new_schedule(env)
            schedule.reset()
            observation = _encodings(result[0], env)
            self._history.record(WasReset(schedule.environment, observation, schedule.info))
            self._current_states[id(env)] = [observation.key]
        return result

    def _step(
        self, step: Method, env: Env, action: object, *args: object, **kwargs: object
    ) -> tuple[object, ...]:
        if self.is_inside_environment:
            return self._plant_end(step(env, action, *args, **kwargs), env)
        if _resets_itself(env):
            return self._vector_step(step, env, action, *args, **kwargs)
        schedule = self._schedule_of(env)
        if schedule is None:  # It was reset before the watch began, so its state is unknown.
            with self._inside_environment():
                return step(env, action, *args, **kwargs)

        is_called_by_script = self._history.is_main_process and not self._is_inside_vector
        if is_called_by_script:
            self._before_step(self._current_states[id(env)])
        played = _action_as_numbers(action)
        reward, end = schedule.next_reward(), schedule.next_end()
        with self._inside_environment(end):
            result = self._plant_end(step(env, action, *args, **kwargs), env)
        raw_observation, real_reward, real_terminated, real_truncated, info = result
        terminated = bool(real_terminated or end.terminated)
        truncated = bool(real_truncated or end.truncated)

        observation = _encodings(raw_observation, env)
        is_early = end.truncated and schedule.steps_since_reset != schedule.info.time_limit
        self._history.record(
            WasStepped(
                schedule.environment, observation, played, reward, terminated, truncated, is_early
            )
        )
        self._current_states[id(env)] = [observation.key]
        schedule.is_in_episode = not (terminated or truncated)
        if is_called_by_script:
            self._after_step()
        return raw_observation, _with_type_of(real_reward, reward), terminated, truncated, info

    def _plant_end(self, result: tuple[object, ...], env: Env) -> tuple[object, ...]:
        """The result of one layer's step. If that layer is the core, it gets the planted end."""
        end = self._call.planted_end
        if end is None or isinstance(env, gymnasium.Wrapper) or len(result) != _STEP_RESULT_LENGTH:
            return result
        observation, reward, terminated, truncated, info = result
        if terminated and not end.terminated:
            self._history.record(Event.REAL_TERMINATION)
            observation, _ = env.reset()  # The planted episode goes on, from a new start.
        return observation, reward, end.terminated, truncated or end.truncated, info

    def _vector_reset(self, reset: Method, env: object, *args: object, **kwargs: object) -> object:
        result, _ = self._follow_vector(env, lambda: reset(env, *args, **kwargs), is_step=False)
        return result

    def _vector_step(
        self, step: Method, env: object, *args: object, **kwargs: object
    ) -> tuple[object, ...]:
        if self._is_inside_vector or not self._history.is_main_process:
            return self._follow_vector(env, lambda: step(env, *args, **kwargs), is_step=True)[0]
        self._before_step(self._current_states.get(id(env), []))
        ended_before = self._history.ended_environments()
        result, rewards = self._follow_vector(env, lambda: step(env, *args, **kwargs), is_step=True)
        self._history.add_filler_steps(ended_before)
        self._after_step()
        if isinstance(result[1], np.ndarray):
            return (result[0], rewards, *result[2:])
        return result

    def _follow_vector(
        self, env: object, call: Callable[[], tuple[object, ...]], is_step: bool
    ) -> tuple[tuple[object, ...], object]:
        """Call one layer of a vector. Return its result, and the innermost layer's rewards."""
        history = self._history
        if self._is_inside_vector or not history.is_main_process:
            result = call()
            self._innermost_result = self._innermost_result or _read_vector(result, is_step)
            return result, None

        self._is_inside_vector, self._innermost_result = True, None
        try:
            result = call()
        finally:
            self._is_inside_vector = False
        history.read_from_workers()
        outer = _read_vector(result, is_step)
        inner = self._innermost_result or outer
        self._link_observations(outer.observations, inner.observations)
        self._link_observations(outer.final_observations, inner.final_observations)
        self._current_states[id(env)] = [each.key for each in inner.observations.values()]
        return result, inner.rewards

    def _link_observations(self, outer: dict[int, Encodings], inner: dict[int, Encodings]) -> None:
        """What the vector's wrappers made of an observation stands for the same state."""
        for position in outer.keys() & inner.keys():
            key = inner[position].key
            self._history.remember(outer[position], self._history.state_of_key.get(key, key))


def _make_without_window(make: Callable[..., Env], *args: object, **kwargs: object) -> Env:
    if kwargs.get("render_mode") == "human":
        del kwargs["render_mode"]
    return make(*args, **kwargs)


def _make_vector_of_single_environments(
    make_vec: Callable[..., object], id: str, num_envs: int = 1, *args: object, **kwargs: object
) -> object:
    """An environment's own vector implementation has no single environments to plant numbers in."""
    if not args and kwargs.get("vectorization_mode") is None:
        kwargs["vectorization_mode"] = "sync"
    return make_vec(id, num_envs, *args, **kwargs)


def _layers(env: object) -> Iterator[object]:
    while env is not None:
        yield env
        env = getattr(env, "__dict__", {}).get("env")


def _resets_itself(env: Env) -> bool:
    return any(
        isinstance(layer, gymnasium.vector.VectorEnv) or "autoreset" in type(layer).__name__.lower()
        for layer in _layers(env)
    )


def _environment_info(env: Env) -> EnvironmentInfo:
    limits = [getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in _layers(env)]
    time_limit = min(filter(None, limits), default=None)
    space = getattr(env, "action_space", None)
    if isinstance(space, gymnasium.spaces.Box):
        half_ranges = (space.high / 2 - space.low / 2).ravel().tolist()
        return EnvironmentInfo(action_half_ranges=tuple(half_ranges), time_limit=time_limit)
    if isinstance(space, gymnasium.spaces.Discrete):
        return EnvironmentInfo(num_actions=int(space.n), time_limit=time_limit)
    return EnvironmentInfo(time_limit=time_limit)


def _encodings(observation: object, env: Env) -> Encodings:
    """The usual encodings, and Gymnasium's flattened one, which is one-hot for an integer."""
    space = getattr(env, "observation_space", None)
    if space is None or isinstance(space, gymnasium.spaces.Box):
        return encodings_of(observation)
    try:
        flattened = np.asarray(gymnasium.spaces.flatten(space, observation), np.float32)
    except (ValueError, TypeError, IndexError, KeyError, NotImplementedError):
        return encodings_of(observation)  # A wrapper changed the observation, but not its space.
    return encodings_of(observation, [flattened])


def _action_as_numbers(action: object) -> tuple[float, ...]:
    try:
        numbers = np.array(action.tolist() if hasattr(action, "tolist") else action, float)
    except (TypeError, ValueError):
        return ()
    return tuple(numbers.ravel().tolist())


def _with_type_of(real_reward: object, reward: float) -> object:
    """A script may rely on a reward being a NumPy number."""
    if isinstance(real_reward, np.float32 | np.float64):
        return type(real_reward)(reward)
    return reward


def _read_vector(result: tuple[object, ...] | NDArray[np.generic], is_step: bool) -> _VectorResult:
    observations = result[0] if isinstance(result, tuple) else result
    rewards = copy.copy(result[1]) if is_step else None
    if not isinstance(observations, np.ndarray) or observations.ndim < 2:
        return _VectorResult({}, {}, rewards)
    finals = _final_observations(result[-1]) if is_step else {}
    return _VectorResult(
        {position: encodings_of(row) for position, row in enumerate(observations)},
        {position: encodings_of(row) for position, row in finals.items()},
        rewards,
    )


def _final_observations(info: object) -> dict[int, object]:
    """`info` is a dictionary of arrays, or a list with a dictionary for each environment."""
    found: dict[int, object] = {}
    for key in _FINAL_OBSERVATION_KEYS:
        if isinstance(info, Mapping):
            rows = info.get(key, ())
        else:
            rows = [each.get(key) for each in info] if isinstance(info, list | tuple) else []
        found |= {position: row for position, row in enumerate(rows) if row is not None}
    return found
