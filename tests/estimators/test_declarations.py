"""Rows that tdref does not ship: any declaration gives one result on every engine."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from tdref.arguments import ARGUMENTS, GRID, TERM, Argument
from tdref.engines.array_ops import take
from tdref.engines.compiled import FEWEST_ROWS_FOR_SIMD
from tdref.engines.estimator import Backward, Estimator, Forward, Window
from tdref.engines.jit import sparingly, step
from tdref.engines.operations import clip
from tdref.engines.rows import RowFunction, Rule
from tdref.maths.returns import return_row
from tests.estimators.conformance import stacked


@step
def passes_on(rewards, gamma, mask, carry):
    result = rewards + gamma * carry if mask else carry
    return result, result


@step
def three_flags(rewards, values, mask, terminated, truncated, first, second):
    first = -rewards if terminated else (values - first) / 2 if mask else first
    second = first * first if truncated else 1 - second / (3 + values)
    return first + second, second, first, second


@step
def clips_its_carry(rewards, carry):
    return carry, clip(rewards + carry, 2) / (1 + carry * carry)


@step
def compares_a_number(rewards, carry):
    return carry, 0.0 if rewards == 0 else carry + 1


@step
def swaps_its_carries(rewards, first, second):
    return first, rewards + second / 2, first


def by_hand(row, over, outputs, columns, n):
    """Each of `columns` is [time]."""
    steps, results = len(columns[0]), []
    order = list(range(steps))[:: 1 if over.forward else -1]
    for rows in [order] if n is None else [order[max(k + 1 - n, 0) : k + 1] for k in range(steps)]:
        carry, found = [0] * over.carries, []
        for t in rows:
            given = [column[t].item() for column in columns]
            if row is three_flags:
                given[4] |= t == rows[0]
            result = row(*given, *carry)
            carry = result[outputs:]
            found.append(result[:outputs])
        results += found if n is None else found[-1:]
    return np.array(results[:: 1 if over.forward else -1]).T


@pytest.mark.parametrize(
    ("row", "over", "outputs", "is_affine"),
    [
        (passes_on, Backward(), 1, True),
        (three_flags, Backward(carries=2), 2, True),
        (three_flags, Forward(carries=2), 2, True),
        (three_flags, Window(carries=2), 2, True),
        (clips_its_carry, Backward(), 1, False),
        (swaps_its_carries, Forward(carries=2), 1, False),
        (compares_a_number, Backward(), 1, False),
    ],
    ids=lambda value: getattr(value, "__name__", str(value).partition("(")[0]),
)
@pytest.mark.parametrize(
    "library", ["torch", *(pytest.param(x, marks=pytest.mark.slow) for x in ("compiled", "jax"))]
)
def test_any_row(row, over, outputs, is_affine, library):
    estimator = Estimator(row, over=over, outputs=("a", "b")[:outputs])
    assert estimator.row.is_affine == is_affine
    rng, n = np.random.default_rng(0), 3 if isinstance(over, Window) else None
    large = [(FEWEST_ROWS_FOR_SIMD - 1, 1), (FEWEST_ROWS_FOR_SIMD, 1), (2048, 1), (33, 16)]
    for shape in [*large, (9, 2)] if library == "compiled" else [(9, 2)]:
        given = [rng.integers(0, 8, shape) / 8 for _ in estimator.names]
        for k in estimator.row.flags:
            given[k] = given[k] > (0.1 if estimator.names[k] == "mask" else 0.8)
        columns = ([x[:, b] for x in given] for b in range(shape[1]))
        expected = np.stack([by_hand(row, over, outputs, x, n) for x in columns], -1)

        def call(*given, differentiable=False):
            return estimator(*given, n=n or 1, time_axis=0, differentiable=differentiable)

        if library == "compiled":
            assert_allclose(stacked(call(*given)), expected, atol=1e-13)
    with sparingly():
        assert_allclose(stacked(call(*given)), expected, atol=1e-13)
    if library != "compiled" and row is not compares_a_number:
        given = map(torch.tensor, given) if library == "torch" else given
        call = partial(call, differentiable=True)
        result = (jax.jit(call) if library == "jax" else call)(*given)
        assert_allclose(stacked(result), expected, atol=1e-6)


def test_a_row_is_affine_only_if_it_is_for_every_flag():
    def row(rewards, mask, carry):
        return carry, carry if mask else rewards / carry

    assert not RowFunction(row, 1, 1, None, False).is_affine


@step
def best_part(parts, best):
    """The parts of the action whose first is largest."""
    action = 0
    for other in range(1, len(parts)):
        action = other if parts[other, 0] > parts[action, 0] else action
    for k in range(len(best)):
        best[k] = parts[action, k]
    return parts[action, 0] < 9


def best_part_on_arrays(xp, parts):
    best = take(parts, parts[..., 0].argmax(-1))
    return best, best[..., 0] < 9


@step
def placed_row(rewards, places, next_values, gamma, terminated, truncated, carry):
    return return_row(rewards + places, next_values, gamma, terminated, truncated, carry)


@step
def running_sums(moved, places, sums):
    for k in range(len(sums)):
        sums[k] = moved[k] * places[k] + (sums[k - 1] if k else 0)
    return True


@pytest.mark.parametrize("n", [1, 2, 9])
@pytest.mark.parametrize("library", ["torch", pytest.param("jax", marks=pytest.mark.slow)])
def test_outputs_that_keep_an_axis(n, library, monkeypatch):
    monkeypatch.setitem(ARGUMENTS, "parts", Argument(TERM, ("row", "action", "part")))
    monkeypatch.setitem(ARGUMENTS, "moved", Argument(TERM, ("row", "part")))
    monkeypatch.setitem(ARGUMENTS, "places", Argument(GRID, ("part",)))
    estimator = Estimator(
        placed_row,
        over=Window(),
        outputs=("moved",),
        next_values=Rule(best_part, best_part_on_arrays, "too large at {at}", keeps="part"),
        then=Rule(running_sums, lambda xp, x, y: ((x * y).cumsum(-1), True), keeps="part"),
    )
    rng, places = np.random.default_rng(0), np.array([1.0, 2, 4, 8])
    rewards, parts = rng.random((2, 5)), rng.random((2, 5, 3, 4))
    terminated, truncated = rng.random((2, 2, 5)) < 0.3
    best = np.take_along_axis(parts, parts[..., :1].argmax(2)[..., None], 2)[:, :, 0]
    window = Estimator(return_row, over=Window(), outputs=("returns",))
    options = {"n": n, "time_axis": 1, "differentiable": False}
    moved = [
        window(rewards + place, best[..., k], 0.5, terminated, truncated, **options) * place
        for k, place in enumerate(places)
    ]
    expected = np.stack(moved, -1).cumsum(-1)
    parts[terminated] = np.nan

    def call(rewards, places, parts, *flags, **changes):
        return estimator(rewards, places, parts, 0.5, *flags, **options | changes)

    given = rewards, places, parts, terminated, truncated
    with sparingly():
        assert_allclose(call(*given), expected)
    assert_allclose(call(*given), expected)
    if library == "jax":
        return assert_allclose(jax.jit(call)(*map(jnp.array, given)), expected, rtol=1e-5)
    tensors = [torch.tensor(x, requires_grad=x.dtype != bool) for x in given]
    (result := call(*tensors, differentiable=True)).sum().backward()
    assert_allclose(result.detach(), expected)
    assert all(x.grad.isfinite().all() for x in tensors[:3])

    for changed, message in [
        ((places[::-1], parts), "places holds .* rising order"),
        ((places[:3], parts), "but places has 3 parts"),
        ((places[None], parts), "expected one axis for parts"),
        ((places, parts + 9), "too large at"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(rewards, *changed, terminated, truncated)
