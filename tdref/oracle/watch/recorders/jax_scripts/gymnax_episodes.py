"""Chooses the rewards and episode ends of gymnax environments on the host, and records the steps.

A gymnax environment is a pure function, so nothing tells one environment of a batch from another.
Each state therefore carries a *tag*, which is a few integers that the host writes at each reset and
step. The tag names the environment, and tells it how its next step must end.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.recorders.episodes import NO_END, EpisodeEnd, EpisodeSchedule
from tdref.oracle.watch.recorders.history import History, WasReset, WasStepped
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.host import Operand, Tree
from tdref.oracle.watch.recorders.jax_scripts.networks import Place
from tdref.oracle.watch.recorders.observations import Encodings, encodings_of
from tdref.oracle.watch.recorders.rollout_edges import RolloutEdges
from tdref.oracle.watch.trace import EnvironmentId, EnvironmentInfo, Event

Tags = NDArray[np.uint32]  # The last axis has the fields of `Tag`.
_IN_PLACE_OF_A_WORKER = -1  # Keeps these environments' ids apart from those of Gymnasium's.


class Tag(NamedTuple):
    environment: int = 0  # From 1. With 0, the environment runs as it is.
    steps: int = 0
    state: int = 0  # The key of the observation.
    must_terminate: int = 0
    must_truncate: int = 0
    really_terminated: int = 0  # Set by the environment's step.


class StepResult(NamedTuple):
    """What the outermost wrapper returned, with the tags before and after."""

    tags: Operand
    new_tags: Operand
    action: Operand
    flags: list[Operand]  # `done` alone, or `terminated` and `truncated`.
    observation: Tree
    final_observation: Tree | None


@dataclass
class _Environment:
    number: int
    place: Place
    info: EnvironmentInfo
    schedule: EpisodeSchedule
    steps: int = 0

    @property
    def id(self) -> EnvironmentId:
        return self.schedule.environment


class GymnaxEpisodes:
    def __init__(
        self,
        history: History,
        before_step: Callable[[list[int]], None],
        after_step: Callable[[], None],
        give_up: Callable[[Doubt], None],
    ) -> None:
        self._history = history
        self._before_step = before_step
        self._after_step = after_step
        self._give_up = give_up
        self._rollout_edges = RolloutEdges(history)
        self._environments: list[_Environment] = []
        self.stepped_shapes: set[tuple[int, ...]] = set()
        self.has_time_limits = (
            True  # Before gymnax 1.0, a script cannot tell one from a termination.
        )

    def outside_first_run(self, runs: tuple[int, ...]) -> set[EnvironmentId]:
        return {each.id for each in self._environments if not each.place.is_in_first_run(runs)}

    def reset(
        self, num_actions: int, tags: Tags, observation: Tree, half_ranges: Floats, limit: Floats
    ) -> tuple[Tags, Tree]:
        new_tags, shape = np.zeros_like(tags), tags.shape[:-1]
        leaves = jax.tree.leaves(observation)
        for index in np.ndindex(shape):
            ranges = tuple(half_ranges[index].tolist())
            info = EnvironmentInfo(num_actions, ranges, int(limit[index]) or None)
            encodings = _encodings_at(leaves, index)
            environment = self._new_environment(Place(index, shape), info, encodings)
            new_tags[index] = self._next_tag(environment, encodings)
        return new_tags, observation

    def step(self, result: StepResult) -> tuple[Tags, NDArray[np.float32], Tree, Tree | None]:
        """The new tags, the planted rewards, and the observations."""
        shape = result.tags.shape[:-1]
        self.stepped_shapes.add(shape)
        tags = [Tag(*each) for each in result.tags.reshape(-1, len(Tag._fields)).tolist()]
        self._before_step([tag.state for tag in tags])
        if np.any(Tag(*np.moveaxis(result.new_tags, -1, 0)).really_terminated):
            self._history.record(Event.REAL_TERMINATION)

        new_tags, rewards = np.zeros_like(result.tags), np.zeros(shape, np.float32)
        leaves = jax.tree.leaves(result.observation)
        final_leaves = jax.tree.leaves(result.final_observation)
        for index, tag in zip(np.ndindex(shape), tags, strict=True):
            if not tag.environment:
                continue
            environment = self._environment_of(tag, Place(index, shape))
            planned = EpisodeEnd(bool(tag.must_terminate), bool(tag.must_truncate))
            end = self._end_of([bool(flag[index]) for flag in result.flags], planned)
            observation = next_state = _encodings_at(leaves, index)
            if end != NO_END and final_leaves:
                next_state = _encodings_at(final_leaves, index)
            elif end.truncated:  # The script may find the final observation in a place of its own.
                next_state = Encodings(key=observation.key ^ 1, sizes_and_keys=[])
            action = tuple(result.action[index].tolist())
            rewards[index] = self._record_step(environment, action, end, next_state)
            if end != NO_END:
                environment.schedule.is_in_episode = planned == NO_END
                environment.schedule.reset()
                self._history.record(WasReset(environment.id, observation, environment.info))
            new_tags[index] = self._next_tag(environment, observation)
        self._after_step()
        return new_tags, rewards, result.observation, result.final_observation

    def _new_environment(
        self, place: Place, info: EnvironmentInfo, observation: Encodings
    ) -> _Environment:
        scheduled = info
        if not self.has_time_limits:
            self._history.record(Event.GYMNAX_WITH_ONE_FLAG)
            # Every episode ends before the real limit, so that each end is a true termination.
            scheduled = replace(info, time_limit=info.time_limit and max(info.time_limit - 1, 1))
            info = replace(info, time_limit=None)
        number = len(self._environments) + 1
        schedule = EpisodeSchedule((_IN_PLACE_OF_A_WORKER, number), scheduled)
        environment = _Environment(number, place, info, schedule)
        self._environments.append(environment)
        self._history.record(WasReset(environment.id, observation, info))
        return environment

    def _environment_of(self, tag: Tag, place: Place) -> _Environment:
        """A state that is stepped a second time begins another environment."""
        environment = self._environments[tag.environment - 1]
        if tag.steps == environment.steps:
            return environment
        copy = self._new_environment(place, environment.schedule.info, Encodings(tag.state, []))
        copy.schedule.next_end()  # This step's end is already in the tag.
        return copy

    def _end_of(self, flags: list[bool], planned: EpisodeEnd) -> EpisodeEnd:
        if len(flags) == len(EpisodeEnd._fields):
            return EpisodeEnd(*flags)
        (done,) = flags
        if done and planned == NO_END:
            self._give_up(limits.unexplained_done())
        return planned if done else NO_END

    def _record_step(
        self,
        environment: _Environment,
        action: tuple[float, ...],
        end: EpisodeEnd,
        next_state: Encodings,
    ) -> float:
        schedule = environment.schedule
        reward = schedule.next_reward()
        is_early = end.truncated and schedule.steps_since_reset != environment.info.time_limit
        self._history.record(WasStepped(environment.id, next_state, action, reward, *end, is_early))
        environment.steps += 1
        return reward

    def _next_tag(self, environment: _Environment, observation: Encodings) -> Tag:
        end = environment.schedule.next_end(self._rollout_edges.aimed_end(environment.schedule))
        if not self.has_time_limits:
            end = EpisodeEnd(terminated=end != NO_END, truncated=False)
        return Tag(environment.number, environment.steps, observation.key, *end)


def _encodings_at(leaves: list[NDArray[np.generic]], index: tuple[int, ...]) -> Encodings:
    parts = tuple(leaf[index] for leaf in leaves)
    return encodings_of(parts[0] if len(parts) == 1 else parts)
