"""`ppo_loss` against worked numbers and the usual torch code, in each library."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tdref
from tdref.maths.ppo import ppo_objective

AVERAGES = pytest.mark.parametrize("average", ["tokens", "sequences"])


def usual_loss(log_probs, old_log_probs, advantages, mask, average):
    ratios = (log_probs - old_log_probs).exp()
    losses = torch.max(-advantages * ratios, -advantages * ratios.clamp(0.8, 1.3)) * mask
    if average == "tokens":
        return losses.sum() / mask.sum()
    return (losses.sum(-1) / mask.sum(-1)).mean()


def drawn_batch():
    rng = np.random.default_rng(0)
    log_probs, old_log_probs = -rng.random((2, 4, 9))
    mask = np.arange(9) < np.array([[9], [1], [4], [7]])
    return log_probs, old_log_probs, rng.normal(size=(4, 9)), mask


def test_the_objective_on_each_side_of_each_bound():
    ratios = np.array([0.5, 1, 2, 0.5, 1, 2])
    advantages = np.array([4, 4, 4, -4, -4, -4])
    expected = [2, 4, 6, -3, -4, -8]
    assert ppo_objective(ratios, advantages, 0.25, 0.5).tolist() == expected
    pairs = zip(ratios, advantages, strict=True)
    assert [ppo_objective(*pair, 0.25, 0.5) for pair in pairs] == expected


def test_worked_averages():
    loss = partial(tdref.ppo_loss, [[0, 0, 0]] * 3, old_log_probs=np.zeros((3, 3)))
    mask = [[1, 1, 1], [0, 1, 0], [0, 0, 0]]
    assert loss(advantages=[2, 6, 50], mask=mask) == -3
    assert loss(advantages=[[2], [6], [50]], mask=mask, average="sequences") == -4


def test_clip_high_is_clip_unless_it_is_given():
    loss = partial(tdref.ppo_loss, [0.0], old_log_probs=[-1.0], advantages=[1.0])
    assert (loss(), loss(clip=0.5), loss(clip=0.5, clip_high=0.25)) == (-1.2, -1.5, -1.25)
    assert loss(clip_high=math.inf) == pytest.approx(-math.e)


@AVERAGES
def test_each_library_gives_the_usual_loss_and_gradient_whatever_masked_tokens_hold(average):
    *numbers, mask = drawn_batch()
    tensors = [torch.tensor(array, requires_grad=True) for array in numbers]
    expected = usual_loss(*tensors, torch.tensor(mask), average)
    (slopes,) = torch.autograd.grad(expected, tensors[0])
    numbers = [np.where(mask, array, np.nan) for array in numbers]

    def loss(log_probs, old_log_probs, advantages, mask, clip_high=0.3):
        rest = {"clip_high": clip_high, "mask": mask, "average": average}
        return tdref.ppo_loss(log_probs, old_log_probs=old_log_probs, advantages=advantages, **rest)

    assert_allclose(loss(*numbers, mask), expected.item())

    tensors = [torch.tensor(array, requires_grad=True) for array in numbers]
    result = loss(*tensors, torch.tensor(mask).float())
    result.backward()
    assert_allclose(result.item(), expected.item())
    assert_allclose(tensors[0].grad, slopes)
    assert tensors[1].grad is None and tensors[2].grad is None

    differentiated = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))
    result, gradients = differentiated(*map(jnp.array, numbers), mask.astype(int), 0.3)
    assert_allclose(result, expected.item(), rtol=1e-5)
    assert_allclose(gradients[0], slopes, rtol=1e-5)
    assert not np.any(gradients[1:])


def test_the_same_tensor_as_old_log_probs_gives_the_policy_gradient():
    log_probs = torch.tensor([-1.0, -2.0], requires_grad=True)
    tdref.ppo_loss(log_probs, old_log_probs=log_probs, advantages=[2, -6], clip=0).backward()
    assert log_probs.grad.tolist() == [-1, 3]


def test_a_clipped_ratio_that_overflows_has_no_gradient():
    log_probs = torch.zeros(2, requires_grad=True)
    loss = tdref.ppo_loss(log_probs, old_log_probs=[-math.inf, -500], advantages=[1, 0], clip=0.5)
    loss.backward()
    assert (loss.item(), log_probs.grad.tolist()) == (-0.75, [0, 0])


@pytest.mark.parametrize("name", ["log_probs", "old_log_probs", "advantages"])
def test_nan_in_a_kept_sample_is_not_hidden(name):
    given = {"log_probs": [0.0], "old_log_probs": [0.0], "advantages": [1.0]}
    assert np.isnan(tdref.ppo_loss(**given | {name: [math.nan]}))


@AVERAGES
@pytest.mark.parametrize("tokens", [0, 3])
def test_no_kept_sample_gives_zero(tokens, average):
    ones = np.ones((2, tokens))
    rest = {"mask": 0 * ones, "average": average}
    assert tdref.ppo_loss(-ones, old_log_probs=-ones, advantages=ones, **rest) == 0


@pytest.mark.parametrize(
    ("log_probs", "dtype"),
    [
        (np.zeros(2, "float16"), np.float32),
        (np.zeros(2, int), np.float64),
        (torch.zeros(2, dtype=torch.bfloat16), torch.float32),
        (torch.zeros(2, dtype=torch.float64), torch.float64),
        (torch.zeros(2, device="meta"), torch.float32),
    ],
)
def test_the_loss_has_the_precision_of_log_probs_or_at_least_single(log_probs, dtype):
    loss = tdref.ppo_loss(log_probs, old_log_probs=np.zeros(2), advantages=[1, 2], mask=[1, 0])
    assert (loss.dtype, loss.shape) == (dtype, ())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"advantages": [[1.0], [2.0]]}, r"advantages has shape \(2, 1\) but log_probs .* \(2,\)"),
        ({"old_log_probs": [[0.0], [0.0]]}, r"old_log_probs has shape \(2, 1\)"),
        ({"mask": [1]}, r"mask has shape \(1,\)"),
        ({"mask": [1, 0.5]}, "mask holds 0.5"),
        ({"clip": -0.2}, "clip is -0.2; expected a number of at least 0"),
        ({"clip_high": math.nan}, "clip_high is nan"),
        ({"average": "mean"}, 'expected "tokens" or "sequences"'),
        ({"average": np.array(["tokens"])}, 'expected "tokens" or "sequences"'),
        ({"average": "sequences"}, r"expected \[sequences, tokens\]"),
        ({"log_probs": 0.0}, "log_probs is a single number"),
    ],
)
@pytest.mark.parametrize("log_probs", [np.zeros(2), torch.zeros(2)], ids=["numpy", "torch"])
def test_bad_input_is_refused(log_probs, change, message):
    given = {"log_probs": log_probs, "old_log_probs": [0.0, 0.0], "advantages": [1.0, 2.0]}
    with pytest.raises(ValueError, match=message):
        tdref.ppo_loss(**given | change)


def test_bad_input_that_is_traced_gives_nan():
    @jax.jit
    def loss(mask, clip):
        zeros = jnp.zeros(2)
        return tdref.ppo_loss(zeros, old_log_probs=zeros, advantages=[1, 3], mask=mask, clip=clip)

    assert loss(jnp.array([1.0, 1.0]), 0.2) == -2
    assert np.isnan(loss(jnp.array([1.0, 0.5]), 0.2))
    assert np.isnan(loss(jnp.array([1.0, 1.0]), -0.2))


@pytest.mark.slow
def test_torch_compile_and_vmap():
    log_probs, old_log_probs, advantages, mask = map(torch.tensor, drawn_batch())

    def loss(log_probs, old_log_probs, advantages, mask):
        rest = {"advantages": advantages, "mask": mask, "clip_high": 0.3}
        return tdref.ppo_loss(log_probs, old_log_probs=old_log_probs, **rest)

    given = log_probs, old_log_probs, advantages, mask.double()
    assert_allclose(torch.vmap(loss)(*given).mean(), usual_loss(*given, "sequences"))
    compiled = torch.compile(loss, fullgraph=True, backend="eager")
    assert_allclose(compiled(*given), usual_loss(*given, "tokens"))
