"""Answers each call of a planted layer on the host, and remembers the latest calls.

Every planted row gets a running number. The program carries those numbers to the loss, so the
gradient that comes back can be matched with the row's state, action and head.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.watch.planted import Floats, Keys
from tdref.oracle.watch.recorders.heads import HeadRegistry, is_state_value
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.jax_scripts import limits
from tdref.oracle.watch.recorders.jax_scripts.networks import (
    FINGERPRINT_SIZE,
    Layer,
    Network,
    Networks,
    Place,
)
from tdref.oracle.watch.recorders.states import Reading, StateBatch, StateRecogniser, whole_rows

RowNumbers = NDArray[np.uint32]
_REMEMBERED_CALLS = 64  # More than one loss makes.


class CallForm(NamedTuple):
    """What is known of a call while the script is traced."""

    layer: Layer
    # Of each array in the module's first argument. An action may follow them in a row of inputs.
    field_sizes: tuple[int, ...]
    dtype: np.dtype[np.floating]


@dataclass(eq=False)
class PlantedCall:
    """Its arrays have one entry for each row, with the axes of `vmap` flattened."""

    first_row: int
    keys: Keys
    actions: Floats | None
    numbers: Floats
    owners: NDArray[np.intp]  # Each row's position in `weights`.
    weights: list[tuple[Network, float]]  # Each network that was called, and its version.


class PlantedCalls:
    def __init__(self, history: History, give_up: Callable[[Doubt], None]) -> None:
        self._history = history
        self._give_up = give_up
        self._registry = HeadRegistry(history)
        self.networks = Networks(self._registry)
        self.recogniser = StateRecogniser(history)
        self.runs: tuple[int, ...] = ()  # The shape of the axes of `vmap` that hold whole runs.
        self._recent: deque[PlantedCall] = deque(maxlen=_REMEMBERED_CALLS)
        self._rows_planted = 0

    def plant(
        self, form: CallForm, weights: Floats, inputs: Floats, added: Floats | None
    ) -> tuple[Floats, RowNumbers]:
        """`inputs` is [..., row, size]. `added` is what a dueling module adds to its advantages."""
        if added is not None and not is_state_value(added.reshape(-1, form.layer.width)):
            self._give_up(limits.not_a_dueling_sum())
        batch = self._recognise(inputs.reshape(-1, inputs.shape[-1]), form.field_sizes)
        mapped_shapes = [each.shape[:-2] for each in (inputs, added) if each is not None]
        shape = (*np.broadcast_shapes(weights.shape[:-1], *mapped_shapes), inputs.shape[-2])
        unmapped_rows = np.arange(len(batch.keys)).reshape(inputs.shape[:-1])
        input_rows = np.broadcast_to(unmapped_rows, shape).ravel()
        keys = batch.keys[input_rows]
        actions = None if batch.actions is None else batch.actions[input_rows]

        called, positions = self._identify(form.layer, weights)
        owners = np.broadcast_to(positions[..., None], shape).ravel()
        numbers = np.zeros((len(keys), form.layer.width))
        for position, (network, version) in enumerate(called):
            rows = owners == position
            head = self.networks.head_for_call(network, version)
            numbers[rows] = head.outputs(keys[rows])
            if network.place.is_in_first_run(self.runs):
                self._registry.note_call(
                    head, keys[rows], None if actions is None else actions[rows]
                )

        self._recent.append(PlantedCall(self._rows_planted, keys, actions, numbers, owners, called))
        row_numbers = self._rows_planted + np.arange(len(keys), dtype=np.uint32)
        self._rows_planted += len(keys)
        return numbers.reshape(*shape, -1).astype(form.dtype), row_numbers.reshape(shape)

    def call_of(self, row_numbers: RowNumbers) -> tuple[PlantedCall, NDArray[np.intp]]:
        """The call that planted these rows, and their positions in it."""
        rows = row_numbers.ravel().astype(np.intp)
        call = next(each for each in reversed(self._recent) if each.first_row <= rows[0])
        return call, rows - call.first_row

    def states_with_outputs(self, first_column: Floats) -> Keys | None:
        """The states of a recent call whose first outputs were exactly these."""
        for call in reversed(self._recent):
            if np.array_equal(call.numbers[:, 0], first_column):
                return call.keys
        return None

    def _recognise(self, rows: Floats, field_sizes: tuple[int, ...]) -> StateBatch:
        """The first argument is an observation, or else exactly one of its fields is."""
        *fields, second_argument = np.split(rows, np.cumsum(field_sizes), axis=1)
        first_argument = rows[:, : sum(field_sizes)]
        reading = self._known_reading(first_argument)
        possible_actions = [second_argument]
        if reading is None and len(fields) > 1:
            readings = [self._known_reading(field) for field in fields]
            known = [each for each in readings if each]
            if known and all(each.keys == known[0].keys for each in known):
                reading = known[0]
                others = zip(fields, readings, strict=True)
                possible_actions += [field for field, each in others if each is None]
        reading = reading or [*self._readings(first_argument), whole_rows(first_argument)][0]

        action_size = len(self._history.environment.action_half_ranges)
        actions = [each for each in possible_actions if 0 < each.shape[1] == action_size]
        if len(actions) == 1:
            reading = reading._replace(actions=actions[0].astype(float))
        return self.recogniser.begin_batch(reading)

    def _readings(self, rows: Floats) -> list[Reading]:
        readings = self.recogniser.readings(rows.shape, True, lambda: rows)
        return [reading for reading in readings if len(reading.keys) == len(rows)]

    def _known_reading(self, rows: Floats) -> Reading | None:
        return next(filter(self.recogniser.is_mostly_known, self._readings(rows)), None)

    def _identify(
        self, layer: Layer, weights: Floats
    ) -> tuple[list[tuple[Network, float]], NDArray[np.intp]]:
        """The networks that were called, and which of them is at each place along `vmap`'s axes.

        Runs that differ only in a setting share a fingerprint. The first one's version counts.
        """
        versions: dict[Network, float] = {}
        positions = np.zeros(weights.shape[:-1], np.intp)
        for index in np.ndindex(positions.shape):
            version, own, of_layer_before = np.split(weights[index], [1, 1 + FINGERPRINT_SIZE])
            fingerprint = own if own.any() else of_layer_before  # A last layer may start at zero.
            network = self.networks.identify(layer, fingerprint, Place(index, positions.shape))
            versions.setdefault(network, float(version[0]))
            positions[index] = list(versions).index(network)
        return list(versions.items()), positions
