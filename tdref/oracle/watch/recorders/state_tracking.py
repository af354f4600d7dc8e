"""Works out which states the rows of a network's input stand for.

An input is recognised in one of three ways, in this order:

1. By its content: its rows have the checksums of observations, alone or joined to actions.
2. By its origin: it was computed from the output of a network whose states were known.
3. By its timing: it is taken to belong to the latest batch, as a hidden layer's input does.

A script that rescales its observations gives inputs that match no checksum. The input that a
network saw just before an environment step then shows what the script made of that step's state.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from tdref.oracle.watch.planted import Floats, Keys
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.observations import Encodings, keys_of_rows, numbers_unless_image
from tdref.oracle.watch.recorders.planted_outputs import graph_up_to_planted_outputs
from tdref.oracle.watch.recorders.tensors import to_numpy
from tdref.oracle.watch.trace import ChangedObservations, Event

_BATCH_TAG = "tdref batch"


@dataclass(eq=False)
class StateBatch:
    """The states that one call of a network was given."""

    keys: Keys
    actions: Floats | None  # The actions that came with the states.
    row_size: int
    is_unknown: bool  # No row is a known state.
    reached_last_layer: bool = False


class _Reading(NamedTuple):
    """One way to read a tensor as rows of observations."""

    rows: NDArray[np.floating]
    keys: list[int]
    actions: Floats | None


class StateTracker:
    def __init__(self, history: History) -> None:
        self._history = history
        self.batch: StateBatch | None = None  # The latest one.
        self._step_count_at_batch = -1
        self._first_modules: set[nn.Module] = set()  # The modules that have been given states.
        self._batch_of_output = WeakIdKeyDictionary()
        self._recognised_states: set[int] = set()
        self._unknown_inputs: dict[int, bytes] = {}
        self._input_of_state: dict[int, int] = {}

    def see_input(
        self, module: nn.Module, is_nested: bool, first: Tensor, second: Tensor | None = None
    ) -> bool:
        """Update `batch` for a module's first two tensor arguments. Return whether one begins."""
        readings = list(self._readings(first))
        recognised = [reading for reading in readings if self._is_mostly_known(reading)]
        if not recognised and not is_nested and (origin := self._origin(first)):
            self.batch = origin
            return False

        follows_step = self._step_count_at_batch != self._history.step_count
        may_be_rescaled = bool(readings and self._input_of_state and not is_nested)
        if not (recognised or follows_step or may_be_rescaled or module in self._first_modules):
            return False
        reading = (recognised or readings or [_whole_rows(first)])[0]
        self._begin_batch(reading, second, is_nested, follows_step)
        self._first_modules.add(module)
        return True

    def tag_output(self, output: Tensor) -> None:
        """Whatever is computed from `output` stands for the states of the latest batch."""
        self._batch_of_output[output] = self.batch
        if output.grad_fn is not None:
            output.grad_fn.metadata[_BATCH_TAG] = self.batch

    def is_acting(self, keys: Keys) -> bool:
        """Whether a batch may hold just the states that the environments are in now."""
        current_states = {log.state for log in self._history.logs.values()}
        return len(keys) == 1 or current_states.issuperset(keys)

    def before_step(self, states: list[int]) -> None:
        """If the latest input was unknown, it is what the script made of these states."""
        batch = self.batch
        if batch is None or not batch.is_unknown or batch.actions is not None:
            return
        if self._step_count_at_batch != self._history.step_count or len(batch.keys) != len(states):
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

    def _begin_batch(
        self, reading: _Reading, second: Tensor | None, is_nested: bool, follows_step: bool
    ) -> None:
        state_of_key = self._history.state_of_key
        states = np.array([state_of_key.get(key, key) for key in reading.keys], np.int64)
        unknown = {
            key: numbers_unless_image(row)
            for key, row in zip(reading.keys, reading.rows, strict=True)
            if key not in state_of_key
        }
        self._unknown_inputs |= unknown
        self._recognised_states.update(state_of_key[k] for k in reading.keys if k not in unknown)

        actions = reading.actions
        action_size = len(self._history.environment.action_half_ranges)
        if actions is None and second is not None and second.numel() == action_size * len(states):
            actions = to_numpy(second).reshape(len(states), action_size).astype(float)

        previous = self.batch
        if previous is not None and np.array_equal(previous.keys, states):
            if actions is None and is_nested:  # An inner module got the states alone.
                actions = previous.actions
        elif previous is not None and not previous.reached_last_layer and not follows_step:
            self._history.record(Event.INTERLEAVED_BATCHES)

        is_unknown = len(unknown) == len(set(reading.keys))
        self.batch = StateBatch(states, actions, reading.rows.shape[1], is_unknown)
        self._step_count_at_batch = self._history.step_count

    def _is_mostly_known(self, reading: _Reading) -> bool:
        known = sum(key in self._history.state_of_key for key in reading.keys)
        return 2 * known >= len(reading.keys)

    def _readings(self, tensor: Tensor) -> Iterator[_Reading]:
        """The ways to read a tensor as rows of observations, alone or joined to actions."""
        action_size = len(self._history.environment.action_half_ranges)
        row_sizes = {math.prod(tensor.shape[axis:]) for axis in range(tensor.ndim)}
        if not tensor.is_floating_point():
            row_sizes.add(1)  # Each integer may be a state.
        for size in self._history.encoding_sizes:
            if size in row_sizes:
                yield _reading(to_numpy(tensor).reshape(-1, size))
            elif action_size and tensor.ndim and tensor.shape[-1] == size + action_size:
                rows = to_numpy(tensor).reshape(-1, size + action_size)
                yield _reading(rows[:, :size], actions=rows[:, size:].astype(float))
                yield _reading(rows[:, action_size:], actions=rows[:, :action_size].astype(float))

    def _origin(self, tensor: Tensor) -> StateBatch | None:
        if batch := self._batch_of_output.get(tensor):
            return batch
        tags = (node.metadata.get(_BATCH_TAG) for node in graph_up_to_planted_outputs(tensor))
        return next(filter(None, tags), None)


def _reading(rows: NDArray[np.floating], actions: Floats | None = None) -> _Reading:
    return _Reading(rows, keys_of_rows(rows), actions)


def _whole_rows(tensor: Tensor) -> _Reading:
    return _reading(to_numpy(tensor).reshape(len(tensor) if tensor.ndim > 1 else 1, -1))
