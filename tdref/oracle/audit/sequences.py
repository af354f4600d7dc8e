"""What trainers of language models save for each sequence: its bounds, and its score."""

from typing import Any

import numpy as np

from tdref.oracle.audit.layout import Layout
from tdref.oracle.audit.recording import Recording


def owners(layout: Layout, shape: tuple[int, ...], bounds: np.ndarray | None) -> np.ndarray:
    """The number of each token's sequence, and −1 after the last of `cu_seqlens`."""
    steps, columns = shape
    if bounds is None:
        return np.broadcast_to(np.arange(columns), shape)
    bounds = bounds.ravel()
    is_sorted = bounds.size > 1 and bounds[0] == 0 and (bounds[1:] >= bounds[:-1]).all()
    if columns > 1 or not (is_sorted and bounds[-1] <= steps) or (bounds % 1).any():
        raise ValueError(
            f"cu_seqlens is {bounds}, and {layout.lead} has shape {layout.shape}; expected one "
            "packed row, and whole numbers that rise from 0 to at most its length"
        )
    return np.searchsorted(bounds, np.arange(steps)[:, None], "right") % bounds.size - 1


def lost_rewards(recording: Recording) -> np.ndarray:
    """A sequence's one reward under the mask. More of them there are just what padding holds."""
    kept, paid = recording.kept, recording.rows["rewards"] != 0
    starts = np.vstack([np.ones_like(kept[:1]), recording.ends[:-1]])
    sequence = starts.T.cumsum().reshape(kept.T.shape).T

    def count(rows: np.ndarray) -> Any:
        return np.bincount(sequence[rows], minlength=sequence[-1, -1] + 1)[sequence]

    stands_out = (count(paid) == 1) | (count(~kept) > 1)
    return paid & ~kept & (count(paid & ~kept) == 1) & stands_out & (count(kept) > 0)
