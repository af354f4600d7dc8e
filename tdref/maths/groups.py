"""Scores compared with their group, and values compared with their batch.

A row function here takes one entry and four sums over its group. It returns the entry's result,
and then what the entry adds to each sum. The sums are:

- `count`: the number of entries.
- `total`: their sum, which gives a rough mean.
- `residue`: the sum of their distances from the rough mean. Only rounding makes it differ from 0.
- `squares`: the sum of the squares of those distances.

An entry whose `mask` is false adds nothing, and its result is 0.
"""

from tdref.arrays import Array
from tdref.engines.estimator import Estimator, Groups
from tdref.engines.group_ids import as_group_numbers
from tdref.engines.jit import step
from tdref.engines.operations import quotient, root
from tdref.maths.steps import Number, Numbers


@step
def centred_row(
    scores: Number, mask: bool, count: Number, total: Number, residue: Number, squares: Number
) -> Numbers:
    """A score minus its group's mean.

    Without the correction by `residue`, equal scores would not give exactly 0, and dividing by
    their tiny standard deviation would magnify that error.
    """
    if not mask:
        return 0, 0, 0, 0, 0
    rough = scores - quotient(total, count)
    return rough - quotient(residue, count), 1, scores, rough, rough * rough


@step
def variance(count: Number, residue: Number, squares: Number, ddof: Number) -> Number:
    """The squared distances from the mean, summed and divided by `count - ddof`."""
    return quotient(squares - residue * quotient(residue, count), count - ddof)


@step
def grpo_row(
    scores: Number,
    ddof: Number,
    eps: Number,
    mask: bool,
    count: Number,
    total: Number,
    residue: Number,
    squares: Number,
) -> Numbers:
    centred, one, score, rough, square = centred_row(scores, mask, count, total, residue, squares)
    scale = quotient(1, root(variance(count, residue, squares, ddof)) + eps)
    return centred * scale if mask else 0, one, score, rough, square


@step
def rloo_row(
    scores: Number, mask: bool, count: Number, total: Number, residue: Number, squares: Number
) -> Numbers:
    centred, one, score, rough, square = centred_row(scores, mask, count, total, residue, squares)
    return centred * quotient(count, count - 1), one, score, rough, square


@step
def whitened_row(
    values: Number,
    ddof: Number,
    eps: Number,
    mask: bool,
    count: Number,
    total: Number,
    residue: Number,
    squares: Number,
) -> Numbers:
    centred, one, value, rough, square = centred_row(values, mask, count, total, residue, squares)
    scale = quotient(1, root(variance(count, residue, squares, ddof) + eps))
    return centred * scale if mask else 0, one, value, rough, square


_GROUPS = Groups(carries=4, by="groups")
CENTRED = Estimator(centred_row, over=_GROUPS, outputs=("advantages",))
GRPO = Estimator(grpo_row, over=_GROUPS, outputs=("advantages",))
RLOO = Estimator(rloo_row, over=_GROUPS, outputs=("advantages",))
WHITENED = Estimator(whitened_row, over=Groups(carries=4), outputs=("whitened",))


def grpo_advantages(
    scores: Array,
    *,
    groups: Array,
    mask: Array | None = None,
    scale: bool = True,
    ddof: int = 1,
    eps: float | Array = 1e-6,
    differentiable: bool = False,
) -> Array:
    """Each score minus its group's mean, divided by the group's standard deviation plus `eps`.

    A group of one, or of equal scores, gives exactly 0.

    Args:
        scores: The reward of each sampled response.
        groups: The id of each response's prompt: whole numbers or strings, in any order.
        mask: True for the scores that count. The others are left out of their groups: they are
            not read, and their result is 0. To leave out NaN scores, pass `scores == scores`.
        scale: False leaves out the division.
        ddof: 1 divides the squares by n − 1, as torch does, and 0 by n, as NumPy does.
        eps: Added to the standard deviation.
    """
    ids = as_group_numbers(groups)
    if scale:
        return GRPO(scores, ddof, eps, mask, ids, differentiable=differentiable)
    return CENTRED(scores, mask, ids, differentiable=differentiable)


def rloo_advantages(
    scores: Array, *, groups: Array, mask: Array | None = None, differentiable: bool = False
) -> Array:
    """Each score minus the mean of the others in its group. A group of one gives 0.

    The arguments are those of `grpo_advantages`.
    """
    return RLOO(scores, mask, as_group_numbers(groups), differentiable=differentiable)


def whiten(
    values: Array,
    *,
    mask: Array | None = None,
    ddof: int = 1,
    eps: float | Array = 1e-8,
    differentiable: bool = False,
) -> Array:
    """Each value minus the mean, divided by √(variance + `eps`). No axis is special.

    Args:
        values: The numbers to whiten, such as the advantages of a whole batch.
        mask: True for the entries that count. The others are not read, and their result is 0.
        ddof: As in `grpo_advantages`.
        eps: Added to the variance.
    """
    return WHITENED(values, ddof, eps, mask, differentiable=differentiable)
