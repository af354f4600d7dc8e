"""Follows one container of numbers, by comparing it with a copy between the script's steps."""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.recorders.table_search import NUMBER_TYPES, VariablePath, is_data_frame
from tdref.oracle.watch.table_trace import Changes, Label, RecordedTable
from tdref.oracle.watch.trace import ScriptNumbers

_ROWS_IN_BLOCK = 128
_STEPS_IN_PERIOD = 5000  # A period is an episode, or this many steps of one that never ends.
_LONGEST_LABEL = 64  # A longer array is labelled by its checksum.
# A smaller array that is replaced at every step is an observation or a policy, and not a table.
_SMALLEST_REPLACED_TABLE = 17


class NotATable(Exception):
    """The container changed its shape, or holds something that is not a number."""


def label_of(value: object) -> Label:
    """A plain copy of an observation, an action or a key. Equal values get equal labels."""
    if type(value) in (int, str, float) or value is None:
        return value
    if hasattr(value, "tolist"):
        numbers = np.asarray(value.tolist())
        if numbers.size > _LONGEST_LABEL:
            return f"checksum {zlib.crc32(numbers.tobytes())}"
        return label_of(numbers.item() if numbers.size == 1 else numbers.tolist())
    if isinstance(value, Mapping):
        return tuple(map(label_of, value.values()))
    if isinstance(value, tuple | list):
        return tuple(map(label_of, value))
    if isinstance(value, int):
        return int(value)
    if not isinstance(value, Enum) and getattr(value, "__dict__", None):
        return label_of([x for x in vars(value).values() if isinstance(x, (str, *NUMBER_TYPES))])
    return repr(value)


class _ArrayCopy:
    """The copy of an array, or of nested lists."""

    keys = None
    default = 0.0

    def __init__(self, container: object) -> None:
        self._initial = _as_array(container).copy()
        self._latest = self._initial.copy()
        self._latest_as_lists: object = None
        self.resolution = float(np.finfo(self._initial.dtype).eps)

    @property
    def size(self) -> int:
        return self._latest.size

    def initial(self) -> NDArray[np.float64]:
        return self._initial.astype(float)

    def is_uniform(self) -> bool:
        return bool((self._latest == self._latest.flat[0]).all())

    def update(self, container: object) -> Changes:
        if isinstance(container, list) and self._equals_latest(container):
            return {}
        array = _as_array(container)
        if array.shape != self._latest.shape:
            raise NotATable
        (cells,) = (array != self._latest).ravel().nonzero()
        if not len(cells):
            if isinstance(container, list):
                self._latest_as_lists = array.tolist()
            return {}
        self._latest_as_lists = None
        values = array.flat[cells]
        is_new = ~(np.isnan(values) & np.isnan(self._latest.flat[cells]))
        self._latest.flat[cells] = values
        return dict(zip(cells[is_new].tolist(), values[is_new].tolist(), strict=True))

    def _equals_latest(self, lists: list[object]) -> bool:
        """Most lists never change, and comparing them is much faster than converting them."""
        try:
            return lists == self._latest_as_lists
        except (ValueError, RuntimeError):  # Its rows are arrays or tensors.
            return False


class _DictionaryCopy:
    """The copy of a dictionary or a data frame, which may get new entries at any time.

    An entry may be created and updated between two steps. Its old value is then taken to be the
    *default*: the value that new entries most often have, or else 0.
    """

    def __init__(self, container: object) -> None:
        self.resolution = float(np.finfo(float).eps)
        self._keys: list[Hashable] = []
        self._rows: list[object] = []
        self._cells: dict[tuple[Hashable, ...], int] = {}
        self._latest: list[float] = []
        self._first_values: Counter[float] = Counter()
        self.update(container)
        self._initial = list(self._latest)

    @property
    def size(self) -> int:
        return len(self._latest)

    @property
    def keys(self) -> list[tuple[Label, ...]]:
        return [tuple(map(label_of, path)) for path in self._cells]

    @property
    def default(self) -> float:
        return next((x for x, count in self._first_values.most_common(1) if count > 1), 0.0)

    def initial(self) -> NDArray[np.float64]:
        return np.array(self._initial + [self.default] * (self.size - len(self._initial)))

    def is_uniform(self) -> bool:
        return self._latest.count(self._latest[0]) == self.size

    def update(self, container: object) -> Changes:
        changes = {}
        for key, row in self._changed_rows(container):
            for path, value in _numbers_in(row, (key,)):
                cell = self._cells.setdefault(path, self.size)
                if cell == self.size:
                    self._latest.append(math.nan)
                    self._first_values[value] += 1
                if value != self._latest[cell] and not math.isnan(value):
                    changes[cell] = self._latest[cell] = value
        return changes

    def _changed_rows(self, container: object) -> Iterator[tuple[Hashable, object]]:
        """A dictionary keeps its order, so whole blocks of rows can be compared in one call."""
        if is_data_frame(container):
            container = container.to_dict("index")  # type: ignore[attr-defined]
        if isinstance(container, list):
            container = dict(enumerate(container))
        if not isinstance(container, dict) or len(container) < len(self._rows):
            raise NotATable
        rows = list(container.values())
        if len(rows) > len(self._rows):
            self._keys = list(container)
            self._rows += [None] * (len(rows) - len(self._rows))
        try:
            if rows and isinstance(rows[0], np.ndarray):
                self._copy(rows[0])  # For its dtype.
                rows = list(map(np.ndarray.tolist, rows))
            for start in range(0, len(rows), _ROWS_IN_BLOCK):
                block = slice(start, start + _ROWS_IN_BLOCK)
                if rows[block] != self._rows[block]:
                    for position, row in enumerate(rows[block], start):
                        if row != self._rows[position]:
                            self._rows[position] = self._copy(row)
                            yield self._keys[position], self._rows[position]
        except (TypeError, ValueError, RuntimeError):  # It holds arrays or tensors deep inside.
            raise NotATable from None

    def _copy(self, value: object) -> object:
        if type(value) is float or type(value) is np.float64:
            return value
        if isinstance(value, np.ndarray | np.floating):
            if value.dtype == np.float32:
                self.resolution = float(np.finfo(np.float32).eps)
            return value.tolist()
        if isinstance(value, dict):
            return {key: self._copy(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._copy(each) for each in value]
        if isinstance(value, NUMBER_TYPES):
            return value
        raise NotATable


class FollowedContainer:
    def __init__(self, place: VariablePath, container: object) -> None:
        self.place = place
        self.container = container
        self.is_in_reach = True  # If not, its variable may now hold another agent's table.
        self.numbers: ScriptNumbers | None = None  # The script's, once this looks like a table.
        self.changes: dict[int, dict[int, Changes]] = defaultdict(dict)
        is_array = isinstance(container, np.ndarray) or (
            isinstance(container, list) and not isinstance(container[0], dict)
        )
        self._copy = _ArrayCopy(container) if is_array else _DictionaryCopy(container)
        self._is_replaced_by_updates = False  # As in `q = q + alpha * delta * traces`.
        self._period_of_cell: dict[int, tuple[int, int]] = {}  # In which it first changed.
        self._has_changed_a_cell_again = False
        self._has_fractions = False
        self._partial_changes = self._whole_changes = 0

    @property
    def looks_like_table(self) -> bool:
        """Counts hold whole numbers, a log writes each cell once, and weights all move at once."""
        if self._is_replaced_by_updates and self._copy.size < _SMALLEST_REPLACED_TABLE:
            return False
        changes_in_part = self._partial_changes > self._whole_changes
        return self._has_fractions and self._has_changed_a_cell_again and changes_in_part

    def record_changes(self, episode: int, step: int, is_last_step: bool) -> bool:
        """Note what changed after this step. The result is whether it is still the same table."""
        current = self.place.value() if self.is_in_reach else self.container
        if current is not self.container and (self._is_replaced_by_updates or not is_last_step):
            self.container, self._is_replaced_by_updates = current, True
        changes = self._copy.update(self.container)
        if not changes:
            return True
        if is_last_step and self.changes and self._copy.is_uniform():  # The script started afresh.
            self.changes.pop(episode, None)
            return False
        self.changes[episode][step] = changes
        if len(changes) < self._copy.size:
            self._partial_changes += 1
        else:
            self._whole_changes += 1
        if not (self._has_fractions and self._has_changed_a_cell_again):
            for cell, value in changes.items():
                self._has_fractions |= not value.is_integer()
                period = episode, step // _STEPS_IN_PERIOD
                first_period = self._period_of_cell.setdefault(cell, period)
                self._has_changed_a_cell_again |= first_period != period
        return True

    def recorded(self) -> RecordedTable:
        copy, initial = self._copy, self._copy.initial()
        return RecordedTable(
            name=self.place.name,
            initial=initial,
            keys=copy.keys,
            default=copy.default,
            resolution=copy.resolution,
            changes=_real_changes(self.changes, initial),
            numbers=self.numbers or ScriptNumbers(),
        )


def _real_changes(
    changes: dict[int, dict[int, Changes]], initial: NDArray[np.float64]
) -> dict[int, dict[int, Changes]]:
    """A dictionary's entry that appears with the default value has not changed."""
    latest = initial.flatten()
    real: dict[int, dict[int, Changes]] = {}
    for episode, steps in changes.items():
        for step, cells in steps.items():
            for cell, value in cells.items():
                if value != latest[cell]:
                    real.setdefault(episode, {}).setdefault(step, {})[cell] = latest[cell] = value
    return real


def _as_array(container: object) -> NDArray[np.floating]:
    if isinstance(container, np.ndarray) and container.dtype.kind == "f":
        return np.asarray(container)
    try:
        return np.array(container, float)
    except (TypeError, ValueError, RuntimeError):
        raise NotATable from None


def _numbers_in(
    value: object, path: tuple[Hashable, ...]
) -> Iterator[tuple[tuple[Hashable, ...], float]]:
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _numbers_in(each, (*path, key))
    elif isinstance(value, NUMBER_TYPES):
        yield path, float(value)
    else:
        raise NotATable
