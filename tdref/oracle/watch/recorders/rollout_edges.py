"""Aims episode ends at the first and last steps of a rollout.

Those steps often have code of their own, and in a long rollout no end would fall on them by chance.
A rollout's length is known once the script has made its first update. Until then, it is guessed.
"""

from tdref.oracle.watch.recorders.episodes import TERMINATED, TRUNCATED, EpisodeEnd, EpisodeSchedule
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.trace import Event

# A right guess saves one rollout. Shorter rollouts take too little time for that to matter.
_USUAL_LONG_ROLLOUTS = (1000, 1024, 2000, 2048, 4000, 4096)


class RolloutEdges:
    def __init__(self, history: History) -> None:
        self._history = history
        self._for_first_step = [TRUNCATED, TERMINATED]
        self._for_last_step = [TRUNCATED, TERMINATED]
        self._guessed_lengths: set[int] = set()

    def aimed_end(self, schedule: EpisodeSchedule) -> EpisodeEnd | None:
        """The end that this environment's next step should have, if it needs one."""
        history = self._history
        if not (history.is_main_process and history.planting.early_ends):
            return None
        history.events.add(Event.AIMED_ENDS)
        log = history.logs.get(schedule.environment)
        if log is None:
            return None
        if not history.rounds:
            if log.length + 1 in _USUAL_LONG_ROLLOUTS and schedule.has_reached_time_limit:
                self._guessed_lengths.add(log.length + 1)
                return TERMINATED
            return None

        length = history.rounds[0].get(schedule.environment, 0)
        is_regular = history.rounds[-1].get(schedule.environment) == length * len(history.rounds)
        if length < 2 or not is_regular or not (self._for_first_step or self._for_last_step):
            return None
        if length in self._guessed_lengths and TERMINATED in self._for_last_step:
            self._for_last_step.remove(TERMINATED)
        position = log.length % length
        if position not in (0, length - 1) or self._is_one_episode(schedule, length):
            return None
        waiting = self._for_first_step if position == 0 else self._for_last_step
        return waiting.pop() if waiting else None

    def _is_one_episode(self, schedule: EpisodeSchedule, length: int) -> bool:
        """Whether the first rollout ended because its episode did."""
        steps = self._history.logs[schedule.environment].steps[:length]
        ended = steps["terminated"] | steps["truncated"]
        return bool(ended[-1] and ended.sum() == 1)
