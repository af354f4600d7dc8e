"""Recognises the rows of a network's input as observations, alone or joined to actions.

A script that rescales its observations gives inputs that match no checksum. The input that a
network saw just before an environment step then shows what the script made of that step's state.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.planted import Floats, Keys
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.observations import Encodings, keys_of_rows, numbers_unless_image
from tdref.oracle.watch.trace import ChangedObservations


@dataclass(eq=False)
class StateBatch:
    """The states that one call of a network was given."""

    keys: Keys
    actions: Floats | None  # The actions that came with the states.
    row_size: int
    is_unknown: bool  # No row is a known state.
    reached_last_layer: bool = False


class Reading(NamedTuple):
    """One way to read an array as rows of observations."""

    rows: NDArray[np.floating]
    keys: list[int]
    actions: Floats | None


class StateRecogniser:
    def __init__(self, history: History) -> None:
        self._history = history
        self.batch: StateBatch | None = None  # The latest one.
        self._step_count_at_batch = -1
        self._recognised_states: set[int] = set()
        self._unknown_inputs: dict[int, bytes] = {}
        self._input_of_state: dict[int, int] = {}

    @property
    def follows_step(self) -> bool:
        """Whether an environment has stepped since the latest batch began."""
        return self._step_count_at_batch != self._history.step_count

    def readings(
        self, shape: Sequence[int], is_float: bool, numbers: Callable[[], NDArray[np.floating]]
    ) -> list[Reading]:
        """The ways to read an array. Its `numbers` are fetched only if its shape allows one."""
        action_size = len(self._history.environment.action_half_ranges)
        row_sizes = {math.prod(shape[axis:]) for axis in range(len(shape))}
        if not is_float:
            row_sizes.add(1)  # Each integer may be a state.
        found = []
        for size in self._history.encoding_sizes:
            if size in row_sizes:
                found.append(_reading(numbers().reshape(-1, size)))
            elif action_size and shape and shape[-1] == size + action_size:
                rows = numbers().reshape(-1, size + action_size)
                found.append(_reading(rows[:, :size], rows[:, size:].astype(float)))
                found.append(_reading(rows[:, action_size:], rows[:, :action_size].astype(float)))
        return found

    def is_mostly_known(self, reading: Reading) -> bool:
        known = sum(key in self._history.state_of_key for key in reading.keys)
        return 2 * known >= len(reading.keys)

    def begin_batch(self, reading: Reading) -> StateBatch:
        state_of_key = self._history.state_of_key
        states = np.array([state_of_key.get(key, key) for key in reading.keys], np.int64)
        unknown = {
            key: numbers_unless_image(row)
            for key, row in zip(reading.keys, reading.rows, strict=True)
            if key not in state_of_key
        }
        self._unknown_inputs |= unknown
        self._recognised_states.update(state_of_key[k] for k in reading.keys if k not in unknown)

        is_unknown = len(unknown) == len(set(reading.keys))
        self.batch = StateBatch(states, reading.actions, reading.rows.shape[1], is_unknown)
        self._step_count_at_batch = self._history.step_count
        return self.batch

    def is_acting(self, keys: Keys) -> bool:
        """Whether a batch may hold just the states that the environments are in now."""
        current_states = {log.state for log in self._history.logs.values()}
        return len(keys) == 1 or current_states.issuperset(keys)

    def before_step(self, states: list[int]) -> None:
        """If the latest input was unknown, it is what the script made of these states."""
        batch = self.batch
        if batch is None or not batch.is_unknown or batch.actions is not None:
            return
        if self.follows_step or len(batch.keys) != len(states):
            return
        for state, key in zip(states, batch.keys.tolist(), strict=True):
            encodings = Encodings(key, [(batch.row_size, key)])
            self._input_of_state[state] = self._history.remember(encodings)

    def changed_observations(self) -> ChangedObservations:
        input_of_state = {
            state: key
            for state, key in self._input_of_state.items()
            if state not in self._recognised_states
        }
        observations = self._history.observations if input_of_state else {}
        return ChangedObservations(self._unknown_inputs, input_of_state, observations)


def whole_rows(array: NDArray[np.floating]) -> Reading:
    """The reading of an input whose rows have the size of no observation."""
    return _reading(array.reshape(len(array) if array.ndim > 1 else 1, -1))


def _reading(rows: NDArray[np.floating], actions: Floats | None = None) -> Reading:
    return Reading(rows, keys_of_rows(rows), actions)
