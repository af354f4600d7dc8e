"""Finds what the wrong rows have in common, so that a report can point to a bug with no name.

A row is one timestep of one environment (one column). The candidates are a position, such as
t = 0 or column 3, and a relation to an episode's end, such as "truncated". The candidate that
covers all wrong rows and the fewest rows overall is reported, unless chance could explain it.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
# Which rows of one rollout are wrong, terminated and truncated, each as [time, batch].
MarkedRollout = tuple[Flags, Flags, Flags]
RowFacts = dict[str, np.ndarray]  # For each fact, one entry for each row.

_MOST_CHANCE = 0.01  # A pattern that random rows would show more often is not reported.
_MOST_SHARE = 0.5  # A description that fits most of the rows says nothing.


def shared_by_wrong_rows(rollouts: Iterable[MarkedRollout]) -> str | None:
    """A sentence that says where the wrong rows are, or None if they share nothing."""
    parts = [_facts_of_rows(*rollout) for rollout in rollouts]
    if not parts:
        return None
    facts = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    if not facts["wrong"].any():
        return None
    if place := _describe(facts, facts["wrong"]):
        return f"Every wrong row is {place}."
    # A backward sum passes an error on to earlier rows, so look at where each error starts.
    if facts["wrong"].mean() < _MOST_SHARE and (place := _describe(facts, facts["last_wrong"])):
        return f"In every stretch of consecutive wrong rows, the last one is {place}."
    return None


def _facts_of_rows(wrong: Flags, terminated: Flags, truncated: Flags) -> RowFacts:
    done = terminated | truncated
    t, column = np.broadcast_arrays(*np.indices(wrong.shape, sparse=True))
    has_next = ~done & (t < len(t) - 1)  # The next row belongs to the same episode.
    return {
        "wrong": wrong,
        "last_wrong": wrong & ~(has_next & np.roll(wrong, -1, 0)),
        "t": t,
        "from_end": len(t) - t,
        "column": column,
        "terminated": terminated,
        "truncated": truncated,
        "before_done": has_next & np.roll(done, -1, 0),
        "after_done": np.roll(done, 1, 0) & (t > 0),
    }


def _describe(facts: RowFacts, rows: Flags) -> str | None:
    """The narrowest description that fits all of `rows`, unless they could fit it by chance."""
    descriptions = _descriptions(facts, example=int(rows.argmax()))
    shares = {text: fits.mean() for text, fits in descriptions.items() if fits[rows].all()}
    if not shares:
        return None
    best = min(shares, key=lambda text: shares[text])
    chance = shares[best] ** rows.sum()
    return best if shares[best] <= _MOST_SHARE and chance <= _MOST_CHANCE else None


def _descriptions(facts: RowFacts, example: int) -> dict[str, Flags]:
    """Each description with the rows that it fits. Positions are those of the `example` row."""
    t, from_end, column = (int(facts[name][example]) for name in ("t", "from_end", "column"))
    terminated, truncated = facts["terminated"], facts["truncated"]
    counted_from_start = {f"at t = {t}": facts["t"] == t}
    counted_from_end = {f"at T − {from_end}": facts["from_end"] == from_end}
    # Of two equal descriptions the first is reported, so count from the nearer end first.
    if from_end <= t:
        times = counted_from_end | counted_from_start
    else:
        times = counted_from_start | counted_from_end
    return times | {
        f"in column {column}": facts["column"] == column,
        "terminated": terminated,
        "truncated": truncated,
        "truncated and not terminated": truncated & ~terminated,
        "both terminated and truncated": terminated & truncated,
        "at an episode's end": terminated | truncated,
        "just before an episode's last": facts["before_done"],
        "just after an episode's end": facts["after_done"],
    }
