"""Finds the sequences in a language model's batch, and the scores that its mask hides."""

import numpy as np

from tdref.oracle.audit.layout import Layout, Shape
from tdref.oracle.audit.rollout import ParsedRollout


def sequence_ids(layout: Layout, shape: Shape, cu_seqlens: np.ndarray | None) -> np.ndarray:
    """The number of each token's sequence, in `shape`, which is [time, column].

    Without `cu_seqlens`, each column is one sequence. With it, all sequences are packed into one
    column, and the padding after the last one gets −1.
    """
    steps, columns = shape
    if cu_seqlens is None:
        return np.broadcast_to(np.arange(columns), shape)
    bounds = cu_seqlens.ravel()
    rises_from_zero = bounds.size > 1 and bounds[0] == 0 and (bounds[1:] >= bounds[:-1]).all()
    if columns > 1 or not rises_from_zero or bounds[-1] > steps or (bounds % 1).any():
        raise ValueError(
            f"cu_seqlens is {bounds}, and {layout.output} has shape {layout.shape}; expected one "
            "packed row, and whole numbers that rise from 0 to at most its length"
        )
    ids = np.searchsorted(bounds, np.arange(steps)[:, None], "right") - 1
    return np.where(ids < bounds.size - 1, ids, -1)


def scores_on_masked_tokens(rollout: ParsedRollout) -> np.ndarray:
    """The masked tokens that seem to hold their sequence's score, which is then lost.

    Padding may hold anything, such as a KL penalty on every token. So a reward counts as a score
    only if it is the one nonzero reward among its sequence's masked tokens.
    """
    kept, has_reward = rollout.kept, rollout.inputs["rewards"] != 0
    is_first = np.vstack([np.ones_like(kept[:1]), rollout.ends[:-1]])
    ids = is_first.T.cumsum().reshape(kept.T.shape).T

    def count_in_sequence(tokens: np.ndarray) -> np.ndarray:
        return np.bincount(ids[tokens], minlength=ids[-1, -1] + 1)[ids]

    hidden = has_reward & ~kept
    # If a sequence has one masked token and other rewards too, that token does not stand out.
    stands_out = (count_in_sequence(has_reward) == 1) | (count_in_sequence(~kept) > 1)
    return hidden & (count_in_sequence(hidden) == 1) & stands_out & (count_in_sequence(kept) > 0)
