"""Parts of a recording that can be judged alone, since a row depends on its neighbours only."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tdref.oracle.audit.recording import Recording
from tdref.oracle.plan import next_rows

Place = tuple[int, int]  # A time and a column.

_SMALL, _BLOCK, _STRIP = 1024, 2**15, 16
_REACH = 3  # The most rows, on either side, that a row's residual reads under any fault.


class Excerpt(NamedTuple):
    """Some times of some columns, in float64. It keeps each column's first and last row."""

    recording: Recording
    times: np.ndarray
    columns: Any
    rows: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    unknown: np.ndarray
    unkinded: np.ndarray
    counted: np.ndarray  # The rows that have their true neighbours.


def excerpt(recording: Recording, times: np.ndarray, columns: Any, counted: Any) -> Excerpt:
    def taken(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array[times, columns])

    rows = {name: taken(array) for name, array in recording.rows.items()}
    rows |= {k: rows[k].astype(float) for k in rows.keys() & {"rewards", "values", "next_values"}}
    outputs = {name: taken(array).astype(float) for name, array in recording.outputs.items()}
    unknown, unkinded, kept = map(taken, (recording.unknown, recording.unkinded, recording.kept))
    return Excerpt(recording, times, columns, rows, outputs, unknown, unkinded, counted & kept)


def _spans(starts: Any, length: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """For each start, the times to take, and which of them are the `length` rows from there."""
    starts, taken = np.asarray(starts), min(steps, length + 2 * _REACH)
    times = np.clip(starts - _REACH, 0, steps - taken) + np.arange(taken)[:, None]
    times[0], times[-1] = 0, steps - 1  # Some faults wrap around, or single out the last row.
    return times, (times >= starts) & (times < starts + length)


def blocks(recording: Recording) -> Iterator[Excerpt]:
    """Every row once, in pieces that stay in the cache."""
    steps, columns = recording.shape
    length = steps if recording.is_tokens else min(steps, max(_BLOCK // columns, 256))
    width = max(1, _BLOCK // length)
    for start in range(0, steps, length):
        times, counted = _spans([start], length, steps)
        for first in range(0, columns, width):
            yield excerpt(recording, times[:, 0], slice(first, first + width), counted)


def window(recording: Recording, places: Iterable[Place]) -> Excerpt:
    """The rows around each of `places`, side by side. A small recording is its own window."""
    steps, width = recording.shape
    if steps * width <= _SMALL:
        places = [(0, column) for column in range(width)]
    whole = recording.is_tokens or steps * width <= _SMALL  # A gap in a mask has any length.
    length = steps if whole else _STRIP
    corners = sorted({(t - t % length, column) for t, column in places})
    starts, columns = np.array(corners).T
    times, counted = _spans(starts, length, steps)
    return excerpt(recording, times, columns, counted)


def spread(rows: np.ndarray, most: int) -> list[Place]:
    """Up to `most` of the marked rows, from the first to the last."""
    flat = np.flatnonzero(rows)
    chosen = flat[np.linspace(0, flat.size - 1, min(most, flat.size)).astype(int)]
    return [divmod(int(index), rows.shape[1]) for index in chosen]


def telling_places(recording: Recording) -> list[Place]:
    """A few rows of each situation that the recording holds, and some ordinary ones."""
    kept, ends = recording.kept, recording.ends
    steps = len(kept)
    paid = kept & (recording.rows["rewards"] != 0)
    if recording.is_tokens:
        resumed = (kept[1:] & ~kept[:-1]).sum(0) + kept[0]
        kinds = [(resumed > 1)[None], (kept.any(0) & ~kept[-1])[None], kept[-1:], paid.any(0)[None]]
        return [place for rows in kinds for place in spread(rows, 1 + _SMALL // steps)]
    terminated, truncated = recording.rows["terminated"], recording.rows["truncated"]
    kinds = [terminated & ~truncated, terminated & truncated, recording.time_limits]
    places = [place for rows in (*kinds, paid) for place in spread(rows & kept, 8)]
    for rows in (*kinds, ~ends):
        places += [(steps - 1, column) for _, column in spread(rows[-1:] & kept[-1:], 3)]
    return places + spread(kept & next_rows(kept, True), 16)
