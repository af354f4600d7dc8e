"""What the wrong rows have in common: a position, or a kind of end."""

from collections.abc import Iterable

import numpy as np

# Which rows are wrong, terminated and truncated, each as [time, batch].
Sighting = tuple[np.ndarray, np.ndarray, np.ndarray]

_MOST_CHANCE = 0.01


def shared_by_wrong_rows(sightings: Iterable[Sighting]) -> str | None:
    """A sentence that holds for every wrong row, and that chance would not explain."""
    parts = [_facts(*sighting) for sighting in sightings]
    if not parts:
        return None
    facts = {name: np.concatenate([part[name].ravel() for part in parts]) for name in parts[0]}
    if not facts["wrong"].any():
        return None
    if place := _place(facts, facts["wrong"]):
        return f"Every wrong row is {place}."
    # A running sum hands an error on to the rows before it.
    if facts["wrong"].mean() < 0.5 and (place := _place(facts, facts["source"])):
        return f"In every run of wrong rows, the last is {place}."
    return None


def _facts(wrong: np.ndarray, ended: np.ndarray, cut: np.ndarray) -> dict[str, np.ndarray]:
    done = ended | cut
    t, column = np.broadcast_arrays(*np.indices(wrong.shape, sparse=True))
    inside = ~done & (t < len(t) - 1)
    return {
        "wrong": wrong,
        "source": wrong & ~(inside & np.roll(wrong, -1, 0)),
        "t": t,
        "back": len(t) - t,
        "column": column,
        "terminated": ended,
        "truncated": cut,
        "before": inside & np.roll(done, -1, 0),
        "after": np.roll(done, 1, 0) & (t > 0),
    }


def _place(facts: dict[str, np.ndarray], rows: np.ndarray) -> str | None:
    """The narrowest description that takes in all of `rows`."""
    t, back, column = (facts[name][rows.argmax()] for name in ("t", "back", "column"))
    terminated, truncated = facts["terminated"], facts["truncated"]
    positions = [(f"at T − {back}", facts["back"] == back), (f"at t = {t}", facts["t"] == t)]
    places = {
        **dict(positions if back <= t else positions[::-1]),  # Counted from the nearer end.
        f"in column {column}": facts["column"] == column,
        "terminated": terminated,
        "truncated": truncated,
        "truncated and not terminated": truncated & ~terminated,
        "both terminated and truncated": terminated & truncated,
        "at an episode's end": terminated | truncated,
        "just before an episode's last": facts["before"],
        "just after an episode's end": facts["after"],
    }
    shares = {text: place.mean() for text, place in places.items() if place[rows].all()}
    best = min(shares, key=shares.__getitem__, default=None)
    if best is None or shares[best] > 0.5:
        return None
    return best if shares[best] ** rows.sum() <= _MOST_CHANCE else None
