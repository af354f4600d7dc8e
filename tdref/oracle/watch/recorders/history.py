"""The steps that the environments really took.

An environment in a worker process cannot reach this object. Its resets and steps are appended to a
file, and the script's own process reads them from there.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.planted import Planting
from tdref.oracle.watch.recorders.observations import Encodings
from tdref.oracle.watch.sandbox.message_file import MessageReader, MessageWriter
from tdref.oracle.watch.trace import EnvironmentId, EnvironmentInfo, Event, step_dtype

_WORKER_FILE = "worker-messages"


class WasReset(NamedTuple):
    environment: EnvironmentId
    observation: Encodings
    info: EnvironmentInfo


class WasStepped(NamedTuple):
    environment: EnvironmentId
    observation: Encodings
    action: tuple[float, ...]
    reward: float
    terminated: bool
    truncated: bool
    early_time_limit: bool


class StepLog:
    """The steps of one environment, in an array that grows."""

    def __init__(self, state: int) -> None:
        self.state = state  # The key of the state that it is in now.
        self.was_just_reset = True
        self.length = 0
        self._steps = np.zeros(0, step_dtype(0))

    @property
    def steps(self) -> NDArray[np.void]:
        return self._steps[: self.length]

    @property
    def last_step(self) -> np.void:
        """A view, so setting a field changes the log."""
        return self._steps[self.length - 1]

    def append(self, state: int, next_state: int, action: tuple[float, ...]) -> np.void:
        """Add a step, and return it so that the caller can set its other fields."""
        if self.length == 0:
            self._steps = np.zeros(1, step_dtype(len(action)))
        elif self.length == len(self._steps):
            self._steps = np.concatenate([self._steps, np.zeros_like(self._steps)])
        self.length += 1
        step = self.last_step
        step["state"], step["next_state"] = state, next_state
        size = min(len(action), len(step["action"]))
        step["action"][:size] = action[:size]
        return step


class History:
    def __init__(self, folder: Path, planting: Planting, worker_number: int = 0) -> None:
        self.planting = planting
        self._reader = MessageReader(folder / _WORKER_FILE)
        self._writer = MessageWriter(folder / _WORKER_FILE)
        self._process_id = os.getpid()
        self.worker_number = worker_number  # 0 in the script's own process.

        self.logs: dict[EnvironmentId, StepLog] = {}
        self.step_count = 0
        self.rounds: list[dict[EnvironmentId, int]] = []
        self.environment = EnvironmentInfo()
        self.events: set[Event] = set() if planting.early_ends else {Event.NO_EARLY_ENDS}
        self.state_of_key: dict[int, int] = {}  # From any encoding's key to its observation's key.
        self.encoding_sizes: list[int] = []  # Largest first.
        self.observations: dict[int, bytes] = {}  # By key, except for images.

    @property
    def is_main_process(self) -> bool:
        return self.worker_number == 0 and os.getpid() == self._process_id

    def record(self, message: WasReset | WasStepped | Event) -> None:
        if self.is_main_process:
            self._apply(message)
        else:
            self._writer.send(message)

    def read_from_workers(self) -> None:
        if self.is_main_process:
            for message in self._reader.receive():
                self._apply(message)

    def remember(self, encodings: Encodings, state: int | None = None) -> int:
        """From now on, these encodings stand for `state`, or else for their own observation."""
        if state is None:
            state = self.state_of_key[encodings.key] = encodings.key
        if encodings.numbers and state == encodings.key:
            self.observations[state] = encodings.numbers
        for size, key in encodings.sizes_and_keys:
            self.state_of_key.setdefault(key, state)
            if size not in self.encoding_sizes:
                self.encoding_sizes = sorted([*self.encoding_sizes, size], reverse=True)
        return state

    def lengths(self) -> dict[EnvironmentId, int]:
        return {environment: log.length for environment, log in self.logs.items()}

    def ended_environments(self) -> dict[EnvironmentId, int]:
        """The lengths of the logs whose episode has ended, and that have not been reset yet."""
        return {
            environment: log.length
            for environment, log in self.logs.items()
            if not log.was_just_reset and _ends_episode(log.last_step)
        }

    def add_filler_steps(self, ended_before: dict[EnvironmentId, int]) -> None:
        """Call this after a vector's step, with what `ended_environments` gave before it.

        With next-step autoreset, such an environment is reset instead of stepped. The script still
        gets a row for it, which leads from the final observation to the next episode's first.
        """
        for environment, length in ended_before.items():
            log = self.logs[environment]
            if log.was_just_reset and log.length == length:
                last = log.last_step
                filler = log.append(int(last["next_state"]), log.state, tuple(last["action"]))
                filler["filler"] = True
                self.step_count += 1

    def current_round(self) -> int:
        """The number of the round that an update made now belongs to."""
        self.read_from_workers()
        if not self.rounds or sum(self.rounds[-1].values()) != self.step_count:
            self.rounds.append(self.lengths())
        return len(self.rounds) - 1

    def _apply(self, message: object) -> None:
        if isinstance(message, WasReset):
            self._apply_reset(message)
        elif isinstance(message, WasStepped):
            self._apply_step(message)
        elif isinstance(message, Event):
            self.events.add(message)

    def _apply_reset(self, reset: WasReset) -> None:
        self.environment = reset.info
        state = self.remember(reset.observation)
        log = self.logs.setdefault(reset.environment, StepLog(state))
        if not log.was_just_reset and not _ends_episode(log.last_step):
            log.last_step["truncated"] = log.last_step["abandoned"] = True
        log.state, log.was_just_reset = state, True

    def _apply_step(self, stepped: WasStepped) -> None:
        log = self.logs[stepped.environment]
        if not log.was_just_reset and _ends_episode(log.last_step):
            self._undo_ignored_end(log.last_step)
        next_state = self.remember(stepped.observation)
        step = log.append(log.state, next_state, stepped.action)
        for name in ("reward", "terminated", "truncated", "early_time_limit"):
            step[name] = getattr(stepped, name)
        log.state, log.was_just_reset = next_state, False
        self.step_count += 1

    def _undo_ignored_end(self, step: np.void) -> None:
        """The script played on without a reset, so for it the episode did not end."""
        if step["terminated"]:
            self.events.add(Event.STEP_AFTER_TERMINATION)
        else:
            self.events.add(Event.STEP_AFTER_TIME_LIMIT)
        step["terminated"] = step["truncated"] = step["early_time_limit"] = False


def _ends_episode(step: np.void) -> bool:
    return bool(step["terminated"] or step["truncated"])
