"""Records a tabular script: each step that it takes, and how its tables change in between.

At the start of each episode, every container of numbers within the script's reach is copied. Before
each step they are compared with their copies. Nothing is written to them.

A file may train several agents, each for far longer than tdref needs. So once a table has been
recorded for long enough, the recorder *fast-forwards*: it ends every episode at its first step,
until the script creates a new table or steps from a new place in its code. If that takes too long,
the recorder sends its trace, and the parent process stops the script.
"""

import copy
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from tdref.oracle.watch.recorders.environment_apis import StepOutcome
from tdref.oracle.watch.recorders.episodes import EpisodeEnd
from tdref.oracle.watch.recorders.script_numbers import collect_numbers
from tdref.oracle.watch.recorders.table_changes import FollowedContainer, NotATable, label_of
from tdref.oracle.watch.recorders.table_episodes import TERMINATION, TableSchedule, is_enough
from tdref.oracle.watch.recorders.table_search import VariablePath, find_containers, user_frames
from tdref.oracle.watch.sandbox.messages import Crash
from tdref.oracle.watch.table_trace import Episode, Label, RecordedTable, TableStep, TableTrace
from tdref.oracle.watch.trace import ScriptNumbers
from tdref.oracle.watch.user_code import source_location

CallStack = tuple[tuple[str, int], ...]  # The file and line of each running function.

_FOLLOWED_LIBRARIES = ("torch", "jax")
_OTHER_LIBRARIES = ("tensorflow", "keras", "paddle", "mxnet", "chainer", "mindspore", "dezero")
_MOST_STEPS_WITHOUT_TABLE = 6000
_MOST_STEPS_AFTER_A_TABLE = 600  # What follows the training is nearly always an evaluation.
_FEWEST_EPISODES_WITHOUT_TABLE = 6
_MOST_STEPS_OF_AN_EPISODE = 10_000  # The script ignores every end.
_MOST_FAST_FORWARD_STEPS = 6000  # About half a second.
_MOST_AGENTS_PER_CALL_STACK = 3  # More are probably repetitions of one experiment.
# A script may be very slow, or may wait for ever for a key or a window. Then the clock must decide.
_MOST_CPU_SECONDS_WITHOUT_TABLE = 5.0
_MOST_CPU_SECONDS_WITHOUT_STEP = 8.0
_SECONDS_OF_WAITING = 2.0
_BUSY_SHARE = 0.02  # A script that uses less of a processor than this is waiting.
_RECENT_OBSERVATIONS = 6


class TableRecorder:
    def __init__(self, send: Callable[[TableTrace], None]) -> None:
        self._send = send
        self.is_active = True  # False once the script has built a network.
        self.steps_taken = 0
        self._schedule = TableSchedule()
        self._episodes: list[Episode] = []
        self._followed: list[FollowedContainer] = []
        self._recorded: list[RecordedTable] = []
        # The containers that are no longer followed, by `id`, and where the last tables were.
        self._finished: dict[int, object] = {}
        self._places_of_finished: list[VariablePath] = []
        self._agents_of_stack: Counter[CallStack] = Counter()
        self._stack: CallStack = ()
        self._first_episode_of_agent = 0

        self._first_observations: dict[int, Label] = {}  # Of the environments that were just reset.
        self._environment: object = None
        self._observation: Label = None
        self._recent_observations: deque[object] = deque(maxlen=_RECENT_OBSERVATIONS)
        self._has_parallel_episodes = False
        self._was_truncated = False

        self._fast_forward_steps: int | None = None  # None unless it is fast-forwarding.
        self._first_episode_of_search = 0
        self._search_started_at = self._last_step_at = 0.0
        self._has_sent = False
        self._lock = threading.RLock()

    @property
    def has_table(self) -> bool:
        return bool(self._recorded) or any(each.numbers for each in self._followed)

    @property
    def is_planting(self) -> bool:
        """A script that imports torch is planted for networks, until a table shows up."""
        return self.is_active and (self.has_table or not uses_followed_library())

    def after_reset(self, env: object, observation: object) -> None:
        if self.is_active:
            self._first_observations[id(env)] = label_of(observation)

    def before_step(self, env: object, time_limit: int | None) -> EpisodeEnd:
        """The result is the end that this step should get."""
        with self._lock:
            if not self.steps_taken:
                threading.Thread(target=self._send_when_script_stalls, daemon=True).start()
            self.steps_taken += 1
            self._last_step_at = time.process_time()
            if id(env) in self._first_observations:
                self._start_episode(env, time_limit)
            elif self._fast_forward_steps is None:
                self._has_parallel_episodes |= env is not self._environment
                self._record_changes(is_last_step=False)
            self._send_if_out_of_patience()
            if self._fast_forward_steps is not None:
                return TERMINATION
            return self._schedule.end_of_step(len(self._episodes[-1].steps))

    def plant(self, result: StepOutcome) -> StepOutcome:
        """The result that the script gets."""
        if self._fast_forward_steps is not None:
            return result
        noise = self._schedule.reward_noise()
        result = result._replace(reward=result.scalar_reward + noise)
        if result.truncated and not (result.terminated or self._was_truncated):
            self._was_truncated = True
            # tdref learns which row belongs to an observation only when the script acts in it.
            if len(self._recent_observations) > 1:
                return result._replace(observation=self._recent_observations[0])
        self._recent_observations.append(copy.copy(result.observation))
        return result

    def after_step(self, action: object, result: StepOutcome, is_artificial_end: bool) -> None:
        if self._fast_forward_steps is not None:
            return
        episode = self._episodes[-1]
        episode.has_truncated_flag = result.has_two_flags or bool(episode.time_limit)
        step = TableStep(
            observation=self._observation,
            action=label_of(action),
            reward=result.scalar_reward,
            next_observation=label_of(result.observation),
            terminated=result.terminated,
            truncated=result.truncated,
            is_artificial_end=is_artificial_end,
            legal_next_actions=result.legal_actions,
        )
        episode.steps.append(step)
        self._observation = step.next_observation

    def skip_sleep(self, sleep: Callable[[float], None], seconds: float) -> None:
        """A hook for `time.sleep`. Lessons sleep between steps, so that one can watch the agent."""
        is_lesson = self.is_planting and self.steps_taken > 0
        if not (is_lesson and threading.current_thread() is threading.main_thread()):
            sleep(seconds)

    def give_up_on_vector(self, steps_taken: int) -> None:
        """Tables are not followed in a vector of environments. Say so, if there is no network."""
        if self.is_active and steps_taken > _MOST_STEPS_WITHOUT_TABLE and self.is_planting:
            self.steps_taken, self._has_parallel_episodes = steps_taken, True
            self._send_trace(stopped_at=self._current_line())

    def before_new_network(
        self, method: Callable[..., None], /, *args: object, **kwargs: object
    ) -> None:
        """A hook for the methods by which a torch module gets its weights."""
        self.stop()
        method(*args, **kwargs)

    def stop(self) -> None:
        """Call this when the script builds a network. A table that it has trained is judged."""
        if self.is_active and self.has_table:
            self._send_trace(stopped_at=self._current_line())
        self.is_active = False

    def finish(self, crash: Crash | None) -> None:
        """Call this when the script has ended. The parent explains an early crash."""
        with self._lock:
            if crash:
                if self._recorded:
                    self._send_trace(stopped_at=None, crash=crash)
                return
            if self._fast_forward_steps is None:
                self._finish_episode()
                self._recognise_tables([])
            if self.has_table or (self.is_planting and self.steps_taken):
                self._send_trace(stopped_at=None)

    def _start_episode(self, env: object, time_limit: int | None) -> None:
        self._environment, self._observation = env, self._first_observations.pop(id(env))
        frames = user_frames()
        stack = tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames)
        is_new_stack = stack not in self._agents_of_stack
        self._stack, self._agents_of_stack[stack] = stack, self._agents_of_stack[stack]

        if self._fast_forward_steps is None:
            self._finish_episode()
            self._recognise_tables(frames)
            if self._is_done_with_agent() and not is_new_stack:
                self._start_fast_forward()
                return
        elif not (is_new_stack or self._has_new_table(frames)):
            return
        if is_new_stack or self._fast_forward_steps is not None:
            self._fast_forward_steps, self._first_episode_of_search = None, len(self._episodes)
            self._search_started_at = time.process_time()

        self._follow_containers(frames, env)
        self._schedule.start_episode(self._episodes, time_limit)
        self._episodes.append(Episode(line=self._current_line(), time_limit=time_limit))
        self._recent_observations.clear()
        self._was_truncated = False

    def _finish_episode(self) -> None:
        if self._episodes and not self._episodes[-1].is_finished:
            self._record_changes(is_last_step=True)
            self._episodes[-1].is_finished = True

    def _record_changes(self, is_last_step: bool) -> None:
        episode, step = len(self._episodes) - 1, len(self._episodes[-1].steps) - 1
        for each in list(self._followed):
            try:
                if not each.record_changes(episode, step, is_last_step):
                    self._stop_following(each)
            except NotATable:
                each.changes.pop(episode, None)
                self._finished[id(each.container)] = each.container
                self._stop_following(each)

    def _recognise_tables(self, frames: list[FrameType]) -> None:
        for each in self._followed:
            if each.numbers is None and each.looks_like_table:
                each.numbers = ScriptNumbers()
                for frame in (each.place.frame, *frames[:1]):
                    collect_numbers(frame, each.numbers)
                self._first_episode_of_agent = min(each.changes)

    def _follow_containers(self, frames: list[FrameType], env: object) -> None:
        found = {id(value): (place, value) for place, value in find_containers(frames, env)}
        for each in list(self._followed):
            each.is_in_reach = id(each.container) in found
            if each.is_in_reach:
                each.place, _ = found.pop(id(each.container))
            elif not each.numbers:  # A table may be out of reach only during an evaluation.
                self._followed.remove(each)
        for identity, (place, container) in found.items():
            if identity not in self._finished:
                with suppress(NotATable):
                    self._followed.append(FollowedContainer(place, container))

    def _stop_following(self, followed: FollowedContainer) -> None:
        self._followed.remove(followed)
        if followed.numbers and followed.changes:
            self._recorded.append(followed.recorded())

    def _is_done_with_agent(self) -> bool:
        if any(each.numbers for each in self._followed):
            return is_enough(self._episodes[self._first_episode_of_agent :])
        searched = self._episodes[self._first_episode_of_search :]
        most_steps = _MOST_STEPS_AFTER_A_TABLE if self.has_table else _MOST_STEPS_WITHOUT_TABLE
        is_long = sum(len(episode.steps) for episode in searched) > most_steps
        return self.is_planting and is_long and len(searched) >= _FEWEST_EPISODES_WITHOUT_TABLE

    def _start_fast_forward(self) -> None:
        """Fast-forwarding trains the tables on nonsense, so they are never followed again."""
        self._places_of_finished = [each.place for each in self._followed if each.numbers]
        for each in list(self._followed):
            if each.changes:
                self._finished[id(each.container)] = each.container
            self._stop_following(each)
        self._agents_of_stack[self._stack] += 1
        self._fast_forward_steps = 0

    def _has_new_table(self, frames: list[FrameType]) -> bool:
        """Whether every variable that held a finished table now holds another object."""
        if self._agents_of_stack[self._stack] >= _MOST_AGENTS_PER_CALL_STACK:
            return False
        places = [place.in_running_call(frames) for place in self._places_of_finished]
        values = [place.value() for place in places if place]
        return bool(values) and all(id(value) not in self._finished for value in values)

    def _send_if_out_of_patience(self) -> None:
        if not self.is_planting:
            return
        if self._fast_forward_steps is not None:
            self._fast_forward_steps += 1
            is_over = self._fast_forward_steps > _MOST_FAST_FORWARD_STEPS
        else:
            is_over = len(self._episodes[-1].steps) > _MOST_STEPS_OF_AN_EPISODE
            is_over |= self._has_parallel_episodes and self.steps_taken > _MOST_STEPS_AFTER_A_TABLE
        is_searching = not any(each.changes for each in self._followed if each.numbers)
        is_slow = self._last_step_at - self._search_started_at > _MOST_CPU_SECONDS_WITHOUT_TABLE
        episodes = len(self._episodes) - self._first_episode_of_search
        if is_over or (is_searching and is_slow and episodes > _FEWEST_EPISODES_WITHOUT_TABLE):
            self._send_trace(stopped_at=self._current_line())

    def _send_when_script_stalls(self) -> None:
        while self.is_active and not self._has_sent:
            before = time.process_time()
            time.sleep(_SECONDS_OF_WAITING)
            with self._lock:
                now = time.process_time()
                is_waiting = now - before < _BUSY_SHARE * _SECONDS_OF_WAITING
                is_busy_elsewhere = now - self._last_step_at > _MOST_CPU_SECONDS_WITHOUT_STEP
                if (
                    self.has_table
                    and self._last_step_at < before
                    and (is_waiting or is_busy_elsewhere)
                ):
                    self._send_trace(stopped_at=self._current_line())

    def _current_line(self) -> str:
        if not self._stack:
            return "the script"
        return source_location(*self._stack[0])

    def _send_trace(self, stopped_at: str | None, crash: Crash | None = None) -> None:
        if self._has_sent:
            return
        self._has_sent = True
        self._recognise_tables([])
        unfinished = [each.recorded() for each in self._followed if each.numbers]
        trace = TableTrace(
            episodes=self._episodes,
            tables=self._recorded + unfinished,
            steps_taken=self.steps_taken,
            has_parallel_episodes=self._has_parallel_episodes,
            other_library=next((name for name in _OTHER_LIBRARIES if name in sys.modules), None),
            stopped_at=stopped_at,
            crash=crash,
        )
        self._send(trace)


def uses_followed_library() -> bool:
    return any(name in sys.modules for name in _FOLLOWED_LIBRARIES)
