"""Keeps the masks and groups of a case to those that the subject's trainer can produce."""

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.schedule import Scope

MASKS = ("gaps", "both", "left", "right")
GROUPING = {"groups", "group_size"}
_ONE_ROW = {"cu_seqlens", "seq_lens"}  # They describe one packed row.
_BOUNDARIES = {*_ONE_ROW, "position_ids"}
PACKING = {"terminated", "truncated", "dones", *_BOUNDARIES}


def with_fair_mask(case: Case, scope: Scope) -> Case:
    if scope.asked & _ONE_ROW:
        case = case.with_columns([0])
    kept, ends = case.rows["mask"], np.zeros(case.shape, bool)
    if "terminated" in case.rows:
        ends = case.raw("dones")
        # Trainers differ on whether a flag may lie on a masked token.
        kept = kept if scope.asked & _BOUNDARIES else kept | ends
    if scope.masks != "gaps":
        ends[-1] = True
        starts = np.roll(ends, 1, 0)
        sequence = starts.cumsum(0)

        def so_far(rows: np.ndarray) -> np.ndarray:
            return np.maximum.accumulate(sequence * rows) == sequence

        def still(rows: np.ndarray) -> np.ndarray:
            return np.minimum.accumulate(np.where(rows, sequence, np.inf)[::-1])[::-1] == sequence

        kept = kept | {"left": ends, "right": starts, "both": starts & ~still(kept)}[scope.masks]
        kept = so_far(kept) & still(kept)
    return case.with_rows(mask=kept)


def in_whole_groups(ends: np.ndarray, scope: Scope) -> np.ndarray:
    """A draft's rows, made up to several groups of the fixed size, if there is one."""
    size = scope.fixed.get("group_size")
    if size is None:
        return ends
    return np.zeros((size * max(len(ends) // size, min(len(ends), 3)), ends.shape[1]), int)


def group_ids(
    shape: tuple[int, ...], scope: Scope, is_one: bool, rng: np.random.Generator
) -> np.ndarray:
    """Unsorted, uneven and with gaps, as far as the subject is told."""
    if "group_size" in scope.stated:
        sizes = [size for size in range(2, 65) if shape[0] % size == 0] or [shape[0]]
        size = shape[0] if is_one else rng.choice(sizes)
        ids = _in_blocks(shape, scope.fixed.get("group_size", size))
        return rng.permuted(ids, axis=0) if "groups" in scope.asked else ids
    if is_one or not scope.sees("groups"):
        return _in_blocks(shape, shape[0])
    mean_size = rng.choice([1.5, 3, 3, 16 if shape[0] > 32 else 2])
    return 7 * rng.integers(1 + shape[0] // mean_size, size=shape)


def _in_blocks(shape: tuple[int, ...], size: int) -> np.ndarray:
    return (np.arange(np.prod(shape)) // size).reshape(shape[::-1]).T


def with_fair_groups(case: Case, scope: Scope) -> Case | None:
    """A subject that gets no ids takes blocks of `group_size`, or else each column, as a group."""
    if scope.sees("groups") and "group_size" not in scope.stated:
        return case
    size = case.raw("group_size") if "group_size" in scope.asked else case.shape[0]
    size = scope.fixed.get("group_size", size)
    if size < 2 or case.shape[0] % size:
        return None
    if "groups" not in scope.asked:
        return case.with_rows(groups=_in_blocks(case.shape, size))
    return case if (np.unique(case.rows["groups"], return_counts=True)[1] == size).all() else None
