"""Reads what a GRPO or RLOO trainer saved: scores, group ids and advantages.

A sequence is one response, and a group is the responses to one prompt. Scores and advantages may
each have one entry for each sequence or one for each token. Tokens may be padded with a `mask`,
packed with `cu_seqlens`, or in lists of uneven lengths.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdref.arrays import Array, is_tensor
from tdref.oracle.audit.conversion import as_array, as_scalar, one_per_sequence, with_lists_padded
from tdref.oracle.audit.layout import Layout, Shape
from tdref.oracle.audit.loading import SavedRollout
from tdref.oracle.audit.parsing import parse
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.audit.sequences import sequence_ids

_SCORE_NAMES: tuple[str, ...] = ("scores", "rewards")


class GroupInputs(NamedTuple):
    """A saved batch, ready to compare.

    Attributes:
        rollout: Holds the saved advantages, as [time, column], and their mask.
        sequence_of: The number of the sequence that each of those entries belongs to.
        group_of: The number of each sequence's group, from 0.
        scores: Each sequence's score, under the name of each saved array that may give it.
            NaN means that the sequence has no score.
    """

    rollout: ParsedRollout
    sequence_of: np.ndarray
    group_of: np.ndarray
    scores: dict[str, np.ndarray]


def parse_groups(saved: SavedRollout) -> GroupInputs:
    """Raises `ValueError` if an array is missing, or if the shapes do not fit together."""
    given = {"time_axis": -1} | with_lists_padded(saved).arrays
    if "advantages" not in given:
        raise saved.missing_error("advantages")
    rewards = {name: as_array(name, given[name]) for name in _SCORE_NAMES if name in given}
    if not rewards:
        raise saved.missing_error(*_SCORE_NAMES)
    if given.get("groups") is not saved.arrays.get("groups"):  # It was padded.
        raise ValueError("groups holds lists of uneven lengths; expected one flat list of ids")
    shape = as_array("advantages", given["advantages"]).shape
    mask = as_array("mask", given["mask"]) if "mask" in given else np.ones(shape, bool)
    if "scores" in rewards and "rewards" in rewards and rewards["rewards"].shape != mask.shape:
        del rewards["rewards"]  # Beside scores, only rewards for each token could add anything.

    # The largest array has an entry for each token. Another may have one for each sequence.
    token_shape = max([shape, mask.shape, *(x.shape for x in rewards.values())], key=math.prod)
    sequence_of, count = _find_sequences(given, shape, token_shape)
    scores = {name: _scores(name, x, mask, sequence_of, count) for name, x in rewards.items()}
    group_of = _find_groups(given, count)

    if math.prod(shape) == count < sequence_of.size:  # One advantage for each sequence.
        sequence_of, mask = np.arange(count).reshape(shape), np.ones(shape, bool)
    if mask.shape == sequence_of.shape:
        mask = mask * (sequence_of >= 0)
    rollout = _parse_results(saved, given, mask, used=set(rewards))
    return GroupInputs(rollout, rollout.layout.by_time("advantages", sequence_of), group_of, scores)


def _find_sequences(
    given: dict[str, Array], advantages_shape: Shape, token_shape: Shape
) -> tuple[np.ndarray, int]:
    """The number of each token's sequence, in `token_shape`, and how many sequences there are."""
    layout = Layout.of("advantages", token_shape, as_scalar("time_axis", given["time_axis"]))
    entries = np.arange(math.prod(token_shape)).reshape(token_shape)
    bounds = as_array("cu_seqlens", given["cu_seqlens"]) if "cu_seqlens" in given else None
    if bounds is None and _each_entry_is_a_sequence(given, advantages_shape, token_shape):
        return entries, entries.size
    ids = sequence_ids(layout, layout.by_time("advantages", entries).shape, bounds)
    return layout.to_saved_shape(ids), ids.shape[1] if bounds is None else bounds.size - 1


def _each_entry_is_a_sequence(
    given: dict[str, Array], advantages_shape: Shape, token_shape: Shape
) -> bool:
    """Whether the arrays have no axis of tokens. Two axes may also be [prompt, response]."""
    if len(token_shape) < 2:
        return True
    if "groups" in given:
        return _saved_ids(given).size == math.prod(token_shape)
    if "mask" in given or token_shape != advantages_shape:
        return False
    if "scores" in given:
        return as_array("scores", given["scores"]).size == math.prod(token_shape)
    return token_shape[-1] == as_scalar("group_size", given["group_size"])


def _scores(
    name: str, array: np.ndarray, mask: np.ndarray, sequence_of: np.ndarray, count: int
) -> np.ndarray:
    """One score for each sequence. Rewards for each token are summed."""
    if array.size != count and array.shape == sequence_of.shape:
        if mask.shape == array.shape:  # Padding may hold NaN.
            array = np.where(np.isfinite(array) | (mask != 0), array, 0)
        in_sequence = sequence_of >= 0
        array = np.bincount(sequence_of[in_sequence], array[in_sequence], count)
    scores = one_per_sequence(name, array, count).astype(float)
    if np.isinf(scores).any() or np.isnan(scores).all():
        sequence = int(np.argmax(np.isinf(scores)))
        raise ValueError(
            f"{name} is not finite: it is {scores[sequence]} for sequence {sequence}. Expected a "
            "finite score, or NaN to leave a sequence out of its group. "
            "At least one must be finite."
        )
    return scores


def _saved_ids(given: dict[str, Array]) -> np.ndarray:
    ids = given["groups"]
    return np.asarray(ids.cpu() if is_tensor(ids) else ids)


def _find_groups(given: dict[str, Array], count: int) -> np.ndarray:
    if "groups" not in given:
        size = as_scalar("group_size", given["group_size"])
        if size < 1 or size % 1 or count % size:
            raise ValueError(f"group_size is {size}; expected a divisor of {count:,} sequences")
        return np.arange(count) // int(size)
    ids = _saved_ids(given)
    if ids.dtype == object and None in ids:
        raise ValueError("groups holds None; expected a number or a string for each sequence")
    return np.unique(one_per_sequence("groups", ids, count), return_inverse=True)[1]


def _parse_results(
    saved: SavedRollout, given: dict[str, Array], mask: np.ndarray, used: set[str]
) -> ParsedRollout:
    """Parses the advantages and their mask as any audit does. Rewards of 0 fill the gap."""
    results = {name: given[name] for name in ("advantages", "returns") if name in given}
    rewards = np.zeros(as_array("advantages", given["advantages"]).shape)
    arrays = results | {"rewards": rewards, "mask": mask, "time_axis": given["time_axis"]}
    grouping = "groups" if "groups" in given else "group_size"
    used = used | {*results, grouping, "scale", "mask", "cu_seqlens", "time_axis"}
    unread = (*saved.unread, *sorted(given.keys() - used))
    rollout = parse(SavedRollout(arrays, unread))  # The declared faults are not those of a sum.
    return replace(rollout, saved=rollout.saved._replace(declared=saved.declared))
