"""The rewards and episode ends that are planted in one environment.

Real episodes would show few kinds of end, and CartPole's rewards are all 1. So every reward is a
random number, and episodes follow a cycle: six short ones, which between them are terminated,
truncated and both, and then one that runs to the environment's real time limit.
"""

import random
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

from tdref.oracle.watch.planted import LONGEST_TIME_LIMIT
from tdref.oracle.watch.trace import EnvironmentId, EnvironmentInfo


class EpisodeEnd(NamedTuple):
    terminated: bool
    truncated: bool


NO_END = EpisodeEnd(terminated=False, truncated=False)
_TERMINATED = EpisodeEnd(terminated=True, truncated=False)
_TRUNCATED = EpisodeEnd(terminated=False, truncated=True)
_BOTH = EpisodeEnd(terminated=True, truncated=True)
_ENDS_OF_SHORT_EPISODES = (_TRUNCATED, _TERMINATED, _TRUNCATED, _TERMINATED, _BOTH, _TRUNCATED)
_SHORT_LENGTHS = (5, 24)
_LONG_LENGTH_WITHOUT_LIMIT = 200


class EpisodeSchedule:
    def __init__(self, environment: EnvironmentId, info: EnvironmentInfo) -> None:
        self.environment = environment
        self.info = info
        self.steps_since_reset = 0
        self.is_in_episode = False
        self._random = random.Random(str(environment))
        self._episodes = self._lengths_and_ends()
        self._steps_left, self._end = next(self._episodes)

    def reset(self) -> None:
        if self.is_in_episode:  # The script cut the episode short.
            self._steps_left, self._end = next(self._episodes)
        self.steps_since_reset = 0
        self.is_in_episode = False

    def next_reward(self) -> float:
        """Between 1/128 and 1/16 in size, with either sign. float32 holds it exactly."""
        sign = self._random.choice((-1, 1))
        return sign * self._random.randint(2**17, 2**20) / 2**24

    def next_end(self) -> EpisodeEnd:
        self.steps_since_reset += 1
        self._steps_left -= 1
        if self._steps_left > 0:
            return NO_END
        end = self._end
        self._steps_left, self._end = next(self._episodes)
        return end

    def _lengths_and_ends(self) -> Iterator[tuple[int, EpisodeEnd]]:
        limit = self.info.time_limit
        for end in cycle((*_ENDS_OF_SHORT_EPISODES, None)):
            if end is not None:
                length = self._random.randint(*_SHORT_LENGTHS)
                yield min(length, max(limit - 1, 1)) if limit else length, end
            elif limit and limit <= LONGEST_TIME_LIMIT:
                yield limit, _TRUNCATED
            else:
                yield _LONG_LENGTH_WITHOUT_LIMIT, _TRUNCATED
