"""What comes back for each kind of array, and what is refused."""

import tracemalloc

import jax.numpy as jnp
import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tdref

ONES = np.ones(3)


def gae(rewards=ONES, **changes):
    arguments = {"values": rewards, "next_values": rewards, "gamma": 0.5, "lam": 0.5}
    return tdref.gae(rewards, **arguments | changes)


@pytest.mark.parametrize(
    ("rewards", "values", "expected"),
    [
        ("f2", "f2", "f2"),
        ("f2", "f4", "f4"),
        ("f4", "f8", "f8"),
        ("i8", "f4", "f4"),
        ("i4", "u1", "f8"),
        ("?", "?", "f8"),
        (">f4", ">f4", "f4"),
        ("g", "f4", "g"),
        ("O", "O", "f8"),
    ],
)
def test_floats_keep_the_widest_dtype(rewards, values, expected):
    result = gae(ONES.astype(rewards), values=ONES.astype(values))
    assert result.dtype == expected
    assert_array_equal(result, [0.65625, 0.625, 0.5])


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param(
            "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
        ),
    ],
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_torch_in_torch_out(dtype, device):
    rewards = torch.ones(1000, dtype=dtype, device=device, requires_grad=True)
    result = tdref.discounted_returns(rewards, gamma=torch.tensor(0.999))
    assert (result.dtype, result.device, result.requires_grad) == (dtype, rewards.device, False)
    assert result[0].item() == pytest.approx(632.3, abs=2)


def test_mixed_tensors():
    half, brain = torch.ones(3, dtype=torch.float16), torch.ones(3, dtype=torch.bfloat16)
    assert gae(half, values=brain).dtype == torch.float32
    assert gae(torch.ones(3, dtype=torch.int64)).dtype == torch.float64
    assert gae(ONES.astype("f2"), values=half).dtype == torch.float16
    assert gae(ONES, values=half).dtype == torch.float64


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_jax_comes_back_as_numpy(dtype):
    result = gae(jnp.ones(3, dtype))
    assert (type(result), result.dtype) == (np.ndarray, dtype)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_empty_in_empty_out(shape):
    empty = np.empty(shape, np.float32)
    common = {"gamma": 1, "time_axis": 0}
    for result in (
        gae(empty, time_axis=0),
        gae(torch.from_numpy(empty), time_axis=0).numpy(),
        tdref.n_step_returns(empty, next_values=empty, n=2, **common),
        tdref.discounted_returns(empty, terminated=empty, **common),
        tdref.retrace(empty, action_values=empty, next_values=empty, ratios=empty, lam=1, **common),
        tdref.q_learning_targets(empty, next_q=np.empty((*shape, 2), np.float32), **common),
    ):
        assert (result.shape, result.dtype) == (shape, np.float32)
    assert gae([], terminated=[]).shape == (0,)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize(
    "view", [np.asfortranarray, lambda x: x[::-1, ::2], lambda x: x.transpose(1, 0, 2)]
)
def test_memory_order_does_not_matter(view, axis):
    rewards = view(np.random.default_rng(0).normal(size=(3, 4, 5)))
    rewards.flags.writeable = False
    expected = np.apply_along_axis(lambda x: gae(x.copy(), truncated=x > 1), axis, rewards)
    assert_allclose(
        gae(rewards, values=rewards.copy(), truncated=rewards > 1, time_axis=axis), expected
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"values": np.ones((3, 1))},
            ValueError,
            r"values has shape \(3, 1\) but rewards .*\(3,\)",
        ),
        ({"terminated": np.zeros(2, bool)}, ValueError, "terminated has shape"),
        ({"terminated": ONES * 0.99}, ValueError, "terminated holds 0.99"),
        ({"truncated": [0, 2, 0]}, ValueError, "truncated holds 2"),
        ({"truncated": ONES * np.nan}, ValueError, "truncated holds nan"),
        ({"gamma": 1.5}, ValueError, "gamma is 1.5"),
        ({"lam": np.nan}, ValueError, "lam is nan"),
        ({"lam": [0, 2, 0]}, ValueError, "an entry of lam is 2"),
        ({"lam": [0, 1]}, ValueError, "lam has shape"),
        ({"gamma": None}, TypeError, "gamma holds None"),
        ({"gamma": "0.9"}, TypeError, "gamma has dtype"),
        ({"values": None}, TypeError, "values holds None"),
        ({"values": ONES * 1j}, TypeError, "values has dtype complex"),
        ({"values": [[1], [1, 2]]}, ValueError, "values cannot be read"),
        ({"values": np.ma.masked_equal(ONES, 1)}, TypeError, "masked array"),
        ({"rewards": np.ones((2, 2))}, ValueError, "time_axis is needed"),
        ({"rewards": 1.0}, ValueError, "single numbers"),
        ({"time_axis": 1}, ValueError, "time_axis is 1"),
        ({"time_axis": 0.0}, TypeError, "time_axis is 0.0"),
    ],
)
def test_bad_arguments_are_named(changes, error, message):
    with pytest.raises(error, match=message):
        gae(**changes)


TARGET = {"rewards": [0], "next_q": [[1, 2]], "gamma": 1}
OFF_POLICY = {"rewards": [0], "values": [0], "next_values": [0], "gamma": 1, "lam": 1}


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        ("discounted_returns", {"rewards": [1], "gamma": 1, "terminated": [0]}, "not terminated"),
        (
            "discounted_returns",
            {"rewards": [1, 1], "gamma": 1, "terminated": [0, 1], "truncated": [1, 0]},
            "is truncated",
        ),
        ("ewma", {"samples": [1], "lam": 1, "debias": True}, "debias needs lam below 1"),
        ("q_learning_targets", TARGET | {"n": 0}, "n is 0"),
        ("q_learning_targets", TARGET | {"n": 1.5}, "n is 1.5"),
        ("q_learning_targets", TARGET | {"next_q": [1, 2]}, "one more axis"),
        ("q_learning_targets", TARGET | {"next_q": [[]]}, "at least one action"),
        ("q_learning_targets", TARGET | {"legal": [[0, 0]]}, r"allows no action at \[0\]"),
        ("q_learning_targets", TARGET | {"legal": [[1]]}, "legal has shape"),
        ("q_learning_targets", TARGET | {"next_q": [sympy.symbols("a b")]}, "holds symbols"),
        ("double_q_targets", TARGET | {"next_target_q": [[1]]}, "next_target_q has shape"),
        ("sarsa_targets", TARGET | {"next_actions": [2]}, "next_actions holds 2"),
        ("sarsa_targets", TARGET | {"next_actions": [-1]}, "next_actions holds -1"),
        ("sarsa_targets", TARGET | {"next_actions": [0.5]}, "next_actions holds 0.5"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[2, -1]]}, "sum to 1"),
        ("expected_sarsa_targets", TARGET | {"next_policy": [[0.1, 0.1]]}, "sum to 1"),
        ("vtrace", OFF_POLICY | {"ratios": [-0.1]}, "not its log"),
        ("vtrace", OFF_POLICY | {"ratios": [1], "c_max": -1}, "c_max is -1"),
    ],
)
def test_bad_arguments_of_single_functions(function, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(tdref, function)(**arguments)


@pytest.mark.parametrize("shape", [(2, 25_000), (500, 100), (50_000, 1)])
def test_a_call_allocates_little_beyond_its_output(shape):
    x, flags, table = np.ones(shape, "f4"), np.zeros(shape, "f4"), np.ones((*shape, 2), "f4")
    common = {"gamma": 0.5, "terminated": flags, "truncated": flags, "time_axis": 0}
    for call in (
        lambda: gae(x, **common),
        lambda: tdref.q_learning_targets(x, next_q=table, n=3, **common),
    ):
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert x.nbytes <= peak <= 1.1 * x.nbytes
