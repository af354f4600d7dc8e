"""Plants rewards and episode ends in every environment, and records each step.

An environment is a stack of wrappers around a core, and each layer's `step` is hooked. Episode ends
are planted at the core, so that episode statistics and autoreset wrappers act on them. Rewards are
planted at the outermost layer, so that it does not matter what the wrappers do to them.

A vector environment, or any layer that resets by itself, is not counted as part of that stack. Its
hook only learns which observation it turned into which, and passes the planted rewards through.

Gymnasium and the old `gym` are hooked through their base classes. Any class of the user's with
`step` and `reset` is hooked too, but it may be an agent or a wrapper. It counts as an environment
once its `step` has returned what an environment does, without stepping another one.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import NamedTuple

import numpy as np
import wrapt
from numpy.typing import NDArray

from tdref.oracle.watch.recorders.cells import CellRecorder
from tdref.oracle.watch.recorders.environment_apis import (
    LIBRARIES,
    StepOutcome,
    environment_info,
    first_observation,
    is_a,
    is_step_result,
    observation_encodings,
    read_step,
    resets_itself,
    restore_numpy_aliases,
)
from tdref.oracle.watch.recorders.episodes import EpisodeEnd, EpisodeSchedule
from tdref.oracle.watch.recorders.history import History, WasReset, WasStepped
from tdref.oracle.watch.recorders.observations import Encodings, encodings_of
from tdref.oracle.watch.recorders.patches import Hook, Patches
from tdref.oracle.watch.recorders.rollout_edges import RolloutEdges
from tdref.oracle.watch.recorders.tables import TableRecorder
from tdref.oracle.watch.recorders.user_classes import listen_for_environment_classes
from tdref.oracle.watch.trace import Event

Env = object  # Of Gymnasium, of `gym`, or of a class of the user's.
Method = Callable[..., tuple[object, ...]]
# Where a vector's `info` holds the last observation of an episode that it has reset.
_FINAL_OBSERVATION_KEYS = ("final_obs", "final_observation", "terminal_observation")


class _CallInProgress(threading.local):
    is_inside_environment = False
    planted_end: EpisodeEnd | None = None
    has_time_limit = False
    keeps_real_terminations = False
    has_really_terminated = False
    candidate: object = None  # An object of the user's, whose `step` or `reset` is running.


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
        tables: TableRecorder,
        cells: CellRecorder,
        before_step: Callable[[list[int]], None],
        after_step: Callable[[], None],
    ) -> None:
        self._patches = patches
        self._history = history
        self._rollout_edges = RolloutEdges(history)
        self._tables = tables
        self._cells = cells
        self._before_step = before_step
        self._after_step = after_step
        # Both are by worker number and `id`. Keeping the environment stops its id from being
        # reused.
        self._schedules: dict[tuple[int, int], tuple[Env, EpisodeSchedule]] = {}
        self._current_states: dict[int, list[int]] = {}
        self._call = _CallInProgress()
        self._is_inside_vector = False
        self._innermost_result: _VectorResult | None = None
        self._hooked_calls = 0
        self._first_observations: dict[int, object] = {}  # Of the user's objects, by `id`.

        for library in LIBRARIES:
            wrapt.register_post_import_hook(self._hook_library, library)
        listen_for_environment_classes(self._hook_user_class)
        wrapt.register_post_import_hook(self._hook_sb3, "stable_baselines3.common.vec_env")

    @property
    def is_inside_environment(self) -> bool:
        return self._call.is_inside_environment

    def start_as_worker(self) -> None:
        """A forked worker must forget the call that its parent was in."""
        self._call = _CallInProgress()
        self._is_inside_vector = False

    def _hook_library(self, library: ModuleType) -> None:
        patches = self._patches
        hooks: dict[str, Hook] = {"step": self._step, "reset": self._reset}
        if library.__name__ == "gym":
            restore_numpy_aliases()
            hooks["render"] = _render_without_window
        patches.wrap_in_subclasses(library.Env, **hooks)
        vector = library.vector.VectorEnv
        if not issubclass(vector, library.Env):  # Before Gymnasium 1.0 it is one.
            patches.wrap_in_subclasses(vector, step=self._step, reset=self._reset)
        patches.wrap(library.vector.AsyncVectorEnv, "step_wait", self._vector_step)
        patches.wrap(library, "make", _make_without_window)
        if hasattr(library, "make_vec"):
            patches.wrap(library, "make_vec", _make_vector_of_single_environments)

    def _hook_user_class(self, cls: type) -> None:
        self._patches.wrap(cls, "step", self._step_user_object)
        self._patches.wrap(cls, "reset", self._reset_user_object)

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
        schedule = EpisodeSchedule((worker, number), environment_info(env), self._history.planting)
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

    def _reset(self, reset: Method, env: Env, /, *args: object, **kwargs: object) -> object:
        self._hooked_calls += 1
        if self.is_inside_environment:
            return reset(env, *args, **kwargs)
        if resets_itself(env):
            return self._vector_reset(reset, env, *args, **kwargs)
        with self._inside_environment():
            result = reset(env, *args, **kwargs)
        self._start_episode(env, first_observation(result))
        return result

    def _start_episode(self, env: Env, raw_observation: object) -> None:
        schedule = self._schedule_of(env) or self._new_schedule(env)
        schedule.reset()
        if self._is_called_by_script:
            self._tables.after_reset(env, raw_observation)
        if not (self._tables.is_active and self._tables.has_table):
            observation = observation_encodings(raw_observation, env)
            self._history.record(WasReset(schedule.environment, observation, schedule.info))
            self._current_states[id(env)] = [observation.key]

    @property
    def _is_called_by_script(self) -> bool:
        return self._history.is_main_process and not self._is_inside_vector

    def _step(
        self, step: Method, env: Env, action: object, *args: object, **kwargs: object
    ) -> tuple[object, ...]:
        self._hooked_calls += 1
        if self.is_inside_environment:
            return self._plant_end(step(env, action, *args, **kwargs), env)
        if resets_itself(env):
            return self._vector_step(step, env, action, *args, **kwargs)
        return self._step_single(env, action, lambda: step(env, action, *args, **kwargs))

    def _step_single(
        self, env: Env, action: object, call: Callable[[], tuple[object, ...]]
    ) -> tuple[object, ...]:
        schedule = self._schedule_of(env)
        if schedule is None:  # It was reset before the watch began, so its state is unknown.
            with self._inside_environment():
                return call()
        if self._is_called_by_script:
            self._cells.before_step()
        if not (self._tables.is_active and self._is_called_by_script):
            return self._step_for_networks(env, action, call, schedule).in_original_form()

        end = self._tables.before_step(env, schedule.info.time_limit)
        if self._tables.is_planting:
            result = self._tables.plant(self._play(env, call, end, schedule, keep_real=True))
        else:
            result = self._step_for_networks(env, action, call, schedule)
        if result.terminated:
            is_artificial = not self._call.has_really_terminated
        else:
            is_artificial = result.truncated and not schedule.info.time_limit
        self._tables.after_step(action, result, is_artificial)
        return result.in_original_form()

    def _step_for_networks(
        self,
        env: Env,
        action: object,
        call: Callable[[], tuple[object, ...]],
        schedule: EpisodeSchedule,
    ) -> StepOutcome:
        if self._is_called_by_script:
            self._before_step(self._current_states.get(id(env), []))
        played = _action_as_numbers(action)
        reward, end = (
            schedule.next_reward(),
            schedule.next_end(self._rollout_edges.aimed_end(schedule)),
        )
        # It may not be safe to reset an environment of the user's behind the script's back.
        result = self._play(env, call, end, schedule, keep_real=not is_a(env, "Env"))
        terminated, truncated = result.terminated, result.truncated
        if not (result.has_two_flags or schedule.info.time_limit):
            self._history.record(Event.NO_TRUNCATED_FLAG)

        observation = observation_encodings(result.observation, env)
        (state,) = self._current_states.get(id(env), [observation.key])
        reward = self._history.planting.changed_reward(reward, state, observation.key, terminated)
        is_planted_limit = truncated and end.truncated
        is_early = is_planted_limit and schedule.steps_since_reset != schedule.info.time_limit
        self._history.record(
            WasStepped(
                schedule.environment, observation, played, reward, terminated, truncated, is_early
            )
        )
        self._current_states[id(env)] = [observation.key]
        schedule.is_in_episode = not (terminated or truncated)
        if self._is_called_by_script:
            self._after_step()
        return result._replace(reward=_with_type_of(result.reward, reward))

    def _play(
        self,
        env: Env,
        call: Callable[[], tuple[object, ...]],
        end: EpisodeEnd,
        schedule: EpisodeSchedule,
        keep_real: bool,
    ) -> StepOutcome:
        """Step the whole stack, with this end planted. `keep_real` keeps real terminations too."""
        self._call.has_time_limit = bool(schedule.info.time_limit)
        self._call.keeps_real_terminations, self._call.has_really_terminated = keep_real, False
        with self._inside_environment(end):
            result = read_step(self._plant_end(call(), env))
        end = self._possible_end(end, result)
        if not result.has_two_flags and end.truncated:  # A wrapper may have lost the reason.
            is_real = keep_real and self._call.has_really_terminated
            result = result._replace(terminated=is_real)
        return result._replace(
            terminated=result.terminated or end.terminated,
            truncated=result.truncated or end.truncated,
        )

    def _possible_end(self, end: EpisodeEnd, result: StepOutcome) -> EpisodeEnd:
        """An environment with one flag and no time limit has no way to report a truncation."""
        if result.has_two_flags or self._call.has_time_limit:
            return end
        return EpisodeEnd(terminated=end.terminated or end.truncated, truncated=False)

    def _plant_end(self, raw_result: tuple[object, ...], env: Env) -> tuple[object, ...]:
        """The result of one layer's step. If that layer is the core, it gets the planted end."""
        if self._call.planted_end is None or is_a(env, "Wrapper"):
            return raw_result
        result = read_step(raw_result)
        end = self._possible_end(self._call.planted_end, result)
        if result.terminated and not end.terminated:
            self._history.record(Event.REAL_TERMINATION)
            self._call.has_really_terminated = True
            if not self._call.keeps_real_terminations:  # The episode goes on, from a new start.
                observation = first_observation(env.reset())  # type: ignore[attr-defined]
                result = result._replace(observation=observation, terminated=False)
        return result._replace(
            terminated=result.terminated or end.terminated,
            truncated=result.truncated or end.truncated,
        ).in_original_form()

    def _reset_user_object(
        self, reset: Method, env: Env, /, *args: object, **kwargs: object
    ) -> object:
        if self.is_inside_environment or env is self._call.candidate:
            return reset(env, *args, **kwargs)
        if self._schedule_of(env):
            return self._reset(reset, env, *args, **kwargs)
        result, is_innermost = self._call_candidate(env, lambda: reset(env, *args, **kwargs))
        if is_innermost:
            self._first_observations[id(env)] = copy.copy(first_observation(result))
        return result

    def _step_user_object(
        self, step: Method, env: Env, /, *args: object, **kwargs: object
    ) -> object:
        actions = [*args, *kwargs.values()]
        if self.is_inside_environment or env is self._call.candidate or len(actions) != 1:
            return step(env, *args, **kwargs)
        if self._schedule_of(env):
            self._hooked_calls += 1
            return self._step_single(env, actions[0], lambda: step(env, *args, **kwargs))
        result, is_innermost = self._call_candidate(env, lambda: step(env, *args, **kwargs))
        if not (is_innermost and is_step_result(result) and id(env) in self._first_observations):
            return result
        self._hooked_calls += 1
        self._start_episode(env, self._first_observations.pop(id(env)))
        return self._step_single(env, actions[0], lambda: result)

    def _call_candidate(
        self, candidate: object, call: Callable[[], tuple[object, ...]]
    ) -> tuple[tuple[object, ...], bool]:
        """The call's result, and whether no environment was called during it."""
        calls_before, outer = self._hooked_calls, self._call.candidate
        self._call.candidate = candidate
        try:
            return call(), self._hooked_calls == calls_before
        finally:
            self._call.candidate = outer

    def _vector_reset(self, reset: Method, env: object, *args: object, **kwargs: object) -> object:
        result, _ = self._follow_vector(env, lambda: reset(env, *args, **kwargs), is_step=False)
        return result

    def _vector_step(
        self, step: Method, env: object, *args: object, **kwargs: object
    ) -> tuple[object, ...]:
        if self._is_inside_vector or not self._history.is_main_process:
            return self._follow_vector(env, lambda: step(env, *args, **kwargs), is_step=True)[0]
        self._cells.before_step()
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


def _render_without_window(
    render: Callable[..., object], env: Env, *args: object, **kwargs: object
) -> object:
    """The old `gym` chooses the mode at each call, and a window slows it to the screen's rate."""
    mode = getattr(env, "render_mode", None) or (args[0] if args else kwargs.get("mode", "human"))
    return None if mode == "human" else render(env, *args, **kwargs)


def _make_vector_of_single_environments(
    make_vec: Callable[..., object], id: str, num_envs: int = 1, *args: object, **kwargs: object
) -> object:
    """An environment's own vector implementation has no single environments to plant numbers in."""
    if not args and kwargs.get("vectorization_mode") is None:
        kwargs["vectorization_mode"] = "sync"
    return make_vec(id, num_envs, *args, **kwargs)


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
