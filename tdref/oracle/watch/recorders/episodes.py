"""The rewards and episode ends that are planted in one environment.

Real episodes would show few kinds of end, and CartPole's rewards are all 1. So every reward is a
random number, and episodes follow a cycle: six short ones, which between them are terminated,
truncated and both, and then one that runs to the environment's real time limit.
"""

import random
import sys
from collections.abc import Iterator
from itertools import cycle, repeat
from typing import NamedTuple

from tdref.oracle.watch.planted import LONGEST_TIME_LIMIT, Planting
from tdref.oracle.watch.trace import EnvironmentId, EnvironmentInfo


class EpisodeEnd(NamedTuple):
    terminated: bool
    truncated: bool


NO_END = EpisodeEnd(terminated=False, truncated=False)
TERMINATED = EpisodeEnd(terminated=True, truncated=False)
TRUNCATED = EpisodeEnd(terminated=False, truncated=True)
_BOTH = EpisodeEnd(terminated=True, truncated=True)
_ENDS_OF_SHORT_EPISODES = (TRUNCATED, TERMINATED, TRUNCATED, TERMINATED, _BOTH, TRUNCATED)
_SHORT_LENGTHS = (5, 24)
_LONG_LENGTH_WITHOUT_LIMIT = 200
_EPISODES_PER_UNSURPRISED_ONE = 3
_CHANCE_OF_SURPRISES_TO_THE_END = 0.25


class EpisodeSchedule:
    def __init__(
        self, environment: EnvironmentId, info: EnvironmentInfo, planting: Planting | None = None
    ) -> None:
        self.environment = environment
        self.info = info
        self.steps_since_reset = 0
        self.is_in_episode = False
        self.has_reached_time_limit = False
        self._planting = planting or Planting()
        self._random = random.Random(str(environment))
        self._surprise_random = random.Random(f"surprises {environment}")
        self._episode_count = 0
        self._episodes = self._lengths_and_ends()
        self._begin_episode(*next(self._episodes))

    def reset(self) -> None:
        if self.is_in_episode:  # The script cut the episode short.
            self._begin_episode(*next(self._episodes))
        self.steps_since_reset = 0
        self.is_in_episode = False

    def next_reward(self) -> float:
        """Between 1/128 and 1/16 in size, with either sign. float32 holds it exactly."""
        sign = self._random.choice((-1, 1))
        reward = sign * self._random.randint(2**17, 2**20) / 2**24
        if self._planting.surprises and self.steps_since_reset < self._surprised_steps:
            reward += self._surprise_random.randint(2**17, 2**18) / 2**24
        return reward

    def next_end(self, aimed: EpisodeEnd | None = None) -> EpisodeEnd:
        """`aimed` ends the episode now. The planned episode is then played again from its start."""
        self.steps_since_reset += 1
        self._steps_left -= 1
        if aimed:
            self._begin_episode(self._length, self._end)
            return aimed
        if self._steps_left > 0:
            return NO_END
        end = self._end
        self.has_reached_time_limit |= self._length > _SHORT_LENGTHS[1]
        self._begin_episode(*next(self._episodes))
        return end

    def _begin_episode(self, length: int, end: EpisodeEnd) -> None:
        self._length, self._steps_left, self._end = length, length, end
        self._episode_count += 1
        # A run with surprises adds one to each of this many first steps of the episode.
        self._surprised_steps = self._surprise_random.randint(1, length)
        if self._surprise_random.random() < _CHANCE_OF_SURPRISES_TO_THE_END:
            self._surprised_steps = length
        if self._episode_count % _EPISODES_PER_UNSURPRISED_ONE == 0:
            self._surprised_steps = 0

    def _lengths_and_ends(self) -> Iterator[tuple[int, EpisodeEnd]]:
        limit = self.info.time_limit
        if not self._planting.early_ends:
            yield from repeat((limit or sys.maxsize, TRUNCATED))
        for end in cycle((*_ENDS_OF_SHORT_EPISODES, None)):
            if end is not None:
                length = self._random.randint(*_SHORT_LENGTHS)
                yield min(length, max(limit - 1, 1)) if limit else length, end
            elif limit and limit <= LONGEST_TIME_LIMIT:
                yield limit, TRUNCATED
            else:
                yield _LONG_LENGTH_WITHOUT_LIMIT, TRUNCATED
