"""The ways to read a recorded container as a table, with a row for each state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.table_trace import Changes, Label, RecordedTable

ChangesByStep = dict[int, dict[int, Changes]]  # By episode, and by step within it.


class ActionAxis(Enum):
    LAST = auto()
    FIRST = auto()
    NONE = auto()  # A table of state values.


@dataclass(eq=False)
class Table:
    """A *cell* is a position in the flattened `initial`."""

    sources: Sequence[RecordedTable]
    initial: Floats  # [table, state, action]. Double Q-learning has two tables. NaN is no entry.
    changes: ChangesByStep
    row_of_label: Callable[[Label], int | None]  # If the script indexes it by observations.
    column_labels: Sequence[Label]

    @property
    def name(self) -> str:
        return " and ".join(f"`{source.name}`" for source in self.sources)

    @property
    def resolution(self) -> float:
        return max(source.resolution for source in self.sources)

    @property
    def is_double(self) -> bool:
        return len(self.initial) == 2

    @property
    def has_actions(self) -> bool:
        return self.initial.shape[2] > 1

    @cached_property
    def distinct_rows(self) -> NDArray[np.intp]:
        """The rows that ever change, and the others too unless they are all alike."""
        is_kept = np.zeros(self.initial.shape[1], bool)
        for steps in self.changes.values():
            is_kept[[self.position(cell)[1] for each in steps.values() for cell in each]] = True
        others = self.initial[:, ~is_kept]
        if (others == others[:, :1]).all():
            is_kept[is_kept.argmin()] = True
            return np.flatnonzero(is_kept)
        return np.arange(len(is_kept))

    def cell(self, table: int, row: int, column: int) -> int:
        _, rows, columns = self.initial.shape
        return (table * rows + row) * columns + column

    def position(self, cell: int) -> tuple[int, int, int]:
        _, rows, columns = self.initial.shape
        table, within = divmod(cell, rows * columns)
        return table, *divmod(within, columns)


def layouts_of(*sources: RecordedTable) -> Iterator[Table]:
    """Of one container, or of the two that Double Q-learning keeps. The likeliest comes first."""
    shapes = {source.initial.shape if source.keys is None else None for source in sources}
    if len(shapes) > 1:
        return
    axes = [ActionAxis.LAST, ActionAxis.FIRST, ActionAxis.NONE][: 3 if len(sources) == 1 else 2]
    if None in shapes:
        for axis in axes:
            yield from _dictionary_layouts(sources, axis)
        return
    array = np.stack([source.initial for source in sources])
    if len(sources) == 1 and array.ndim > 3 and array.shape[1] == 2:
        yield _array_layout(sources, array[0], ActionAxis.LAST)
    for axis in axes:
        if array.ndim > 2 or axis is ActionAxis.NONE:
            yield _array_layout(sources, array, axis)


def _array_layout(sources: Sequence[RecordedTable], tables: Floats, axis: ActionAxis) -> Table:
    """The first axis of `tables` counts the tables."""
    size, first_axis = tables[0].size, tables.shape[1]
    if axis is ActionAxis.FIRST:
        tables = np.moveaxis(tables, 1, -1)
    elif axis is ActionAxis.NONE:
        tables = tables[..., None]

    def new_cell(source: int, cell: int) -> int:
        if axis is ActionAxis.FIRST:
            column, row = divmod(cell, size // first_axis)
            cell = row * first_axis + column
        return source * size + cell

    return Table(
        sources,
        initial=tables.reshape(len(tables), -1, tables.shape[-1]),
        changes=_merged_changes(sources, new_cell),
        row_of_label=partial(_row_of_index, tables.shape[1:-1]),
        column_labels=range(tables.shape[-1]),
    )


def _row_of_index(shape: tuple[int, ...], label: Label) -> int | None:
    index = label if isinstance(label, tuple) else (label,)
    if len(index) != len(shape) or not all(isinstance(each, int) for each in index):
        return None
    is_inside = all(0 <= each < size for each, size in zip(index, shape, strict=True))
    return int(np.ravel_multi_index(index, shape)) if is_inside else None


def _dictionary_layouts(sources: Sequence[RecordedTable], axis: ActionAxis) -> Iterator[Table]:
    """A missing entry either has the default value, or is an action that the state lacks."""
    labels = [[_state_and_action(path, axis) for path in source.keys or ()] for source in sources]
    pairs = [pair for each in labels for pair in each]
    rows = {state: row for row, state in enumerate(dict.fromkeys(state for state, _ in pairs))}
    columns = list(dict.fromkeys(action for _, action in pairs))
    if axis is not ActionAxis.NONE and len(columns) < 2:
        return
    column_of = {action: column for column, action in enumerate(columns)}
    blank_row = len(rows)  # It stands for every state that is not in the dictionary.
    entries = np.full((len(sources), blank_row + 1, len(columns)), np.nan)
    entries[:, blank_row] = sources[0].default
    cells = []
    for table, (source, its_labels) in enumerate(zip(sources, labels, strict=True)):
        index = [(table, rows[state], column_of[action]) for state, action in its_labels]
        cells.append(np.ravel_multi_index(tuple(np.transpose(index)), entries.shape))
        entries.flat[cells[-1]] = source.initial

    def row_of_label(label: Label) -> int:
        written_as_text = str(list(label)) if isinstance(label, tuple) else None
        spellings = (label, (label,), str(label), written_as_text)
        return next((rows[each] for each in spellings if each in rows), blank_row)

    changes = _merged_changes(sources, lambda source, cell: int(cells[source][cell]))
    is_missing = np.isnan(entries)
    filled = np.where(is_missing, sources[0].default, entries)
    yield Table(sources, filled, changes, row_of_label, columns)
    if is_missing.any():
        yield Table(sources, entries, changes, row_of_label, columns)


def _state_and_action(path: tuple[Label, ...], axis: ActionAxis) -> tuple[Label, Label]:
    """Both `q[s][a]` and `q[s, a]` give (s, a)."""
    if len(path) == 1 and isinstance(path[0], tuple) and axis is not ActionAxis.NONE:
        path = path[0]
    action = None
    if axis is ActionAxis.LAST and len(path) > 1:
        path, action = path[:-1], path[-1]
    elif axis is ActionAxis.FIRST and len(path) > 1:
        action, path = path[0], path[1:]
    return path[0] if len(path) == 1 else path, action


def _merged_changes(
    sources: Sequence[RecordedTable], new_cell: Callable[[int, int], int]
) -> ChangesByStep:
    merged: ChangesByStep = {}
    for number, source in enumerate(sources):
        for episode, steps in source.changes.items():
            for step, changes in steps.items():
                renumbered = {new_cell(number, cell): value for cell, value in changes.items()}
                merged.setdefault(episode, {}).setdefault(step, {}).update(renumbered)
    return merged
