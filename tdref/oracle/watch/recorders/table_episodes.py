"""The rewards and episode ends that are planted for a tabular script.

Much less is planted than for a network. Right tabular code often has no mask for terminations,
because the rows of terminal states stay 0. So the real terminations are kept, and so are the real
rewards, which lead the agent to them. Noise on each reward makes all entries of the table differ.
"""

import random

from tdref.oracle.watch.recorders.episodes import NO_END, EpisodeEnd
from tdref.oracle.watch.table_trace import Episode

TERMINATION = EpisodeEnd(terminated=True, truncated=False)
_TIME_LIMIT = EpisodeEnd(terminated=False, truncated=True)
_SHORT_LENGTHS = (3, 12)
_LONGEST_EPISODE = 2000  # A random walk may take very long to find the goal.
_FEWEST_TERMINATIONS = 5
# A recording is complete after the first number of steps if it holds enough real terminations, and
# after the second in any case.
_FEWEST_STEPS, _MOST_STEPS = 1500, 8000
_FEWEST_EPISODES = 12


class TableSchedule:
    def __init__(self) -> None:
        self._random = random.Random("tables")
        self._length, self._end = _LONGEST_EPISODE, TERMINATION

    def start_episode(self, earlier: list[Episode], time_limit: int | None) -> None:
        """Of three episodes, one is left alone. The others supply the ends that are rare."""
        self._length, self._end = _LONGEST_EPISODE, TERMINATION
        turn, short_length = len(earlier) % 3, self._random.randint(*_SHORT_LENGTHS)
        if turn == 1 and time_limit:
            self._length, self._end = short_length, _TIME_LIMIT
        elif len(earlier) % _FEWEST_EPISODES == 2:  # Too short to fill an n-step window.
            self._length = self._random.randint(1, 2)
        elif turn == 2 and not _real_terminations(earlier[-_FEWEST_EPISODES:]):
            self._length = short_length

    def end_of_step(self, steps_before: int) -> EpisodeEnd:
        return self._end if steps_before + 1 == self._length else NO_END

    def reward_noise(self) -> float:
        """It is negative, so that the agent finds no loop that pays."""
        return -self._random.randint(2**17, 2**20) / 2**24


def is_enough(episodes: list[Episode]) -> bool:
    steps = sum(len(episode.steps) for episode in episodes)
    if steps < _FEWEST_STEPS or len(episodes) < _FEWEST_EPISODES:
        return False
    return steps >= _MOST_STEPS or _real_terminations(episodes) >= _FEWEST_TERMINATIONS


def _real_terminations(episodes: list[Episode]) -> int:
    last_steps = (episode.steps[-1] for episode in episodes if episode.steps)
    return sum(step.terminated and not step.is_artificial_end for step in last_steps)
