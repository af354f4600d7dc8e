"""Cuts a rollout into small parts that can be tested on their own.

A row is one timestep of one environment (one column). Its error depends only on its own inputs
and those of its neighbours in time. So a few rows, with their neighbours, are enough to reject
most hypotheses about the code. `around` builds such a sample, and `blocks` covers every row.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.plan import next_rows

Position = tuple[int, int]  # A time and a column.

_NEIGHBOURS = 3  # The most rows, on either side, that a row's error depends on under any fault.
_SMALL_ROLLOUT = 1024  # A rollout with at most this many rows is its own sample.
_STRIP_LENGTH = 16  # A sample consists of strips of this many consecutive rows.
_BLOCK_ROWS = 2**15  # A block of this many rows stays in the processor's cache.
_SHORTEST_BLOCK = 256  # In shorter blocks, the neighbours would be a large part of the work.
# How many positions a sample takes of each kind of row, of each kind of last row, and anywhere.
_PER_KIND, _PER_KIND_OF_LAST_ROW, _ANYWHERE = 8, 3, 16


class Excerpt(NamedTuple):
    """Some rows of a rollout, in float64. The arrays are those of `ParsedRollout`, cut down.

    Attributes:
        times: The time of each row in the whole rollout.
        columns: The columns that it was taken from.
        counted: The rows to test. The others are masked, or are only there as neighbours.
    """

    rollout: ParsedRollout
    times: np.ndarray
    columns: np.ndarray | slice
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    missing_bootstrap: np.ndarray
    unknown_end: np.ndarray
    counted: np.ndarray


def whole(rollout: ParsedRollout) -> Excerpt:
    """Every row, in one excerpt."""
    return _take(rollout, np.arange(rollout.shape[0]), slice(None), np.array(True))


def blocks(rollout: ParsedRollout) -> Iterator[Excerpt]:
    """Excerpts that between them count every row once."""
    steps, columns = rollout.shape
    if rollout.is_tokens:  # A token depends on the next kept one, which may be far away.
        length = steps
    else:
        length = min(steps, max(_BLOCK_ROWS // columns, _SHORTEST_BLOCK))
    width = max(1, _BLOCK_ROWS // length)
    for start in range(0, steps, length):
        times, counted = _strips(np.array([start]), length, steps)
        for first in range(0, columns, width):
            yield _take(rollout, times[:, 0], slice(first, first + width), counted)


def around(rollout: ParsedRollout, positions: Iterable[Position]) -> Excerpt:
    """A strip of rows around each position. Each strip is one column of the excerpt."""
    steps, width = rollout.shape
    is_small = steps * width <= _SMALL_ROLLOUT
    if is_small:
        positions = [(0, column) for column in range(width)]
    length = steps if is_small or rollout.is_tokens else _STRIP_LENGTH
    strips = sorted({(t - t % length, column) for t, column in positions})
    starts, columns = np.array(strips).T
    times, counted = _strips(starts, length, steps)
    return _take(rollout, times, columns, counted)


def evenly_spaced(marked: np.ndarray, most: int) -> list[Position]:
    """The positions of up to `most` marked rows, from the first to the last."""
    flat = np.flatnonzero(marked)
    chosen = flat[np.linspace(0, flat.size - 1, min(most, flat.size)).astype(int)]
    return [divmod(int(index), marked.shape[1]) for index in chosen]


def first_position(marked: np.ndarray) -> Position:
    """The position of the earliest marked row."""
    return divmod(int(marked.argmax()), marked.shape[1])


def representative_positions(rollout: ParsedRollout) -> list[Position]:
    """A few rows of each situation in which faults show, and some ordinary rows."""
    kept, steps = rollout.kept, rollout.shape[0]
    has_reward = kept & (rollout.inputs["rewards"] != 0)
    positions = []
    if rollout.is_tokens:  # Only the column matters, since whole columns are taken.
        has_padding = kept.any(0) & ~kept[-1]
        for columns in (kept_stretches(kept) > 1, has_padding, kept[-1], has_reward.any(0)):
            positions += evenly_spaced(columns[None], 1 + _SMALL_ROLLOUT // steps)
        return positions

    terminated, truncated = rollout.inputs["terminated"], rollout.inputs["truncated"]
    kinds_of_end = [terminated & ~truncated, terminated & truncated, rollout.time_limits]
    for rows in (*kinds_of_end, has_reward):
        positions += evenly_spaced(rows & kept, _PER_KIND)
    for rows in (*kinds_of_end, ~rollout.ends):
        last_rows = evenly_spaced(rows[-1:] & kept[-1:], _PER_KIND_OF_LAST_ROW)
        positions += [(steps - 1, column) for _, column in last_rows]
    return positions + evenly_spaced(kept & next_rows(kept, True), _ANYWHERE)


def kept_stretches(kept: np.ndarray) -> np.ndarray:
    """For each column, the number of stretches of kept rows. Above 1, the mask has gaps."""
    return (kept[1:] & ~kept[:-1]).sum(0) + kept[0]


def _strips(starts: np.ndarray, length: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The times of `length` rows from each start plus their neighbours, and which to count."""
    taken = min(steps, length + 2 * _NEIGHBOURS)
    times = np.clip(starts - _NEIGHBOURS, 0, steps - taken) + np.arange(taken)[:, None]
    # Some faults wrap around, or act on the last row. So each strip begins and ends as the
    # rollout does.
    times[0], times[-1] = 0, steps - 1
    return times, (times >= starts) & (times < starts + length)


def _take(
    rollout: ParsedRollout, times: np.ndarray, columns: np.ndarray | slice, counted: np.ndarray
) -> Excerpt:
    def cut(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array[times, columns])

    inputs = {name: cut(array) for name, array in rollout.inputs.items()}
    for name in ("rewards", "values", "next_values"):
        inputs[name] = inputs[name].astype(float)
    return Excerpt(
        rollout=rollout,
        times=times,
        columns=columns,
        inputs=inputs,
        outputs={name: cut(array).astype(float) for name, array in rollout.outputs.items()},
        missing_bootstrap=cut(rollout.missing_bootstrap),
        unknown_end=cut(rollout.unknown_end),
        counted=counted & cut(rollout.kept),
    )
