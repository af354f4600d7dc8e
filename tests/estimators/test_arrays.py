"""What comes back for each kind of array."""

import sys
import tracemalloc
import weakref
from contextlib import nullcontext
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
import sympy
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from tdref import arrays
from tdref.engines import plans, validation
from tdref.engines.call import flat_repeat_along_time
from tdref.engines.jit import sparingly
from tdref.maths.targets import SARSA
from tests.estimators.elsewhere import DEVICE, SecondDevice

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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_torch_in_torch_out(dtype):
    rewards = torch.ones(1000, dtype=dtype, requires_grad=True)
    result = tdref.discounted_returns(rewards, gamma=torch.tensor(0.999))
    assert (result.dtype, result.device, result.requires_grad) == (dtype, rewards.device, False)
    assert result[0].item() == pytest.approx(632.3, abs=2)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_shapes_and_dtypes_are_validated_once(kind, dtype, monkeypatch):
    x, flags, table = kind(ONES.astype(dtype)), kind(ONES > 1), kind(np.ones((3, 2), dtype))
    actions = kind(np.zeros(3, int))
    calls = [
        lambda: gae(x, gamma=1, terminated=flags, truncated=x),
        lambda: tdref.discounted_returns(x, gamma=np.float32(0.5)),
        lambda: tdref.sarsa_targets(x, next_q=table, next_actions=actions, gamma=0.5),
    ]
    first_results = [call() for call in calls]
    monkeypatch.delattr(validation, "check_dimensions")
    for call, first in zip(calls, first_results, strict=True):
        result = call()
        assert (type(result), result.dtype) == (type(x), x.dtype)
        assert_array_equal(result, first)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ({"gamma": 0.5}, {"gamma": 1.5}, "gamma is 1.5"),
        ({"gamma": 0.5}, {"gamma": -0.5}, "gamma is -0.5"),
        ({"gamma": 0.5}, {"gamma": np.nan}, "gamma is nan"),
        ({"gamma": 1}, {"gamma": 2}, "gamma is 2"),
        ({"gamma": 1}, {"gamma": True}, "gamma is True"),
        ({"gamma": np.float32(1)}, {"gamma": np.float32(2)}, "gamma is 2"),
        ({"lam": np.array(0.5)}, {"lam": np.array(2.0)}, "lam is 2"),
        ({"lam": ONES}, {"lam": 2 * ONES}, "an entry of lam is 2"),
        ({"terminated": ONES}, {"terminated": ONES / 2}, "terminated holds 0.5"),
        ({"time_axis": 0}, {"time_axis": False}, "time_axis is False"),
        ({"time_axis": 0}, {"time_axis": 0.0}, "time_axis is 0.0"),
        ({"time_axis": 0}, {"time_axis": [0]}, "time_axis is .0."),
        ({"values": ONES}, {"values": ONES[:, None]}, "values has shape"),
    ],
)
def test_values_are_checked_on_every_call(good, bad, message):
    gae(**good)
    with pytest.raises((ValueError, TypeError), match=message):
        gae(**bad)


def test_a_saved_plan_serves_any_values_and_memory_order():
    square = np.arange(4.0).reshape(2, 2)
    for rewards in (square, square.T, square[::-1], np.broadcast_to(square[0], (2, 2)), square):
        for gamma in (0.5, 0.25):
            result = tdref.discounted_returns(rewards, gamma=gamma, time_axis=0)
            assert_array_equal(result, [rewards[0] + gamma * rewards[1], rewards[1]])


def test_each_dtype_has_a_plan_of_its_own():
    for dtype in ("f4", "f8", "f2"):
        assert gae(ONES.astype(dtype)).dtype == dtype


def test_no_plan_is_saved_for_objects_whose_entries_decide_the_dtype():
    assert tdref.discounted_returns(np.ones(2, object), gamma=1).dtype == "f8"
    returns = tdref.discounted_returns(np.array([THIRD, 1], object), gamma=1)
    assert returns.tolist() == [1 + THIRD, 1]


def test_integers_among_fractions_become_fractions():
    given = np.array([THIRD, 1], object), np.ones((2, 2)), [0, 0], 1, None, None
    arguments = dict(zip(SARSA.names, given, strict=True))
    inputs = validation.read_arguments(arguments, arrays.to_numpy, validation.read_number)
    plan = plans.HostPlan(SARSA, arguments, inputs, 1, None)
    assert type(plan.check_and_flatten(list(inputs.values()))[0][1]) is Fraction


def test_a_tensor_beside_the_widest_numpy_float():
    result = gae(torch.ones(3), values=ONES.astype(np.longdouble))
    assert result.tolist() == [0.65625, 0.625, 0.5]


def test_one_transition_with_no_axes():
    error = tdref.td_errors(np.array(1.0), values=4.0, next_values=2.0, gamma=0.5)
    assert (error.shape, error) == ((), -2)


def test_flags_as_rewards_are_summed_in_double_precision():
    assert tdref.discounted_returns(ONES[:2] > 0, gamma=0.1)[0] == 1.1


def test_saved_plans_are_few_and_keep_no_array(monkeypatch):
    monkeypatch.setattr(plans, "MOST_SAVED_PLANS", 3)
    counts = []
    for steps in range(1, 6):
        rewards = np.ones(steps)
        gae(rewards, lam=rewards)
        counts.append(len(plans._SAVED_PLANS))
        alive = weakref.ref(rewards)
        del rewards
        assert alive() is None
    assert counts == [1, 2, 3, 1, 2]


def test_integers_keep_their_digits_beside_float32():
    whole, zeros = np.array([16777217, -16777216]), np.zeros(2, "f4")
    for kind, options in [(np.asarray, {}), (torch.tensor, {"differentiable": True})]:
        result = tdref.discounted_returns(kind(whole), next_values=kind(zeros), gamma=1, **options)
        assert (result[0], result.dtype) == (1, kind(zeros).dtype)


def test_mixed_tensors():
    half, brain = torch.ones(3, dtype=torch.float16), torch.ones(3, dtype=torch.bfloat16)
    assert gae(half, values=brain).dtype == torch.float32
    assert gae(torch.ones(3, dtype=torch.int8)).dtype == torch.float64
    assert gae(half, values=[1.0, 1, 1]).dtype == torch.float64
    assert tdref.ewma(torch.tensor([0.1], dtype=float), lam=0).item() == 0.1
    assert gae(ONES.astype("f2"), values=half).dtype == torch.float16
    assert gae(ONES.astype("f2"), terminated=torch.zeros(3)).dtype == torch.float16
    assert gae(ONES, values=half).dtype == torch.float64


def test_tensors_come_back_on_their_device():
    with SecondDevice():
        away = torch.ones(3).to(DEVICE)
        table = tdref.td_lambda(away, transitions=[], alpha=1, gamma=1, lam=1)
        for result in (gae(away), gae(ONES.astype("f4"), values=away), table):
            assert (result.device, result.dtype) == (DEVICE, torch.float32)
        assert gae(away).numpy(force=True).tolist() == [0.65625, 0.625, 0.5]
        with pytest.raises(ValueError, match="values is on cpu but rewards is on meta"):
            gae(away, values=torch.ones(3))


def test_a_numpy_method_does_not_make_a_torch_tensor():
    foreign = ONES.view(type("Foreign", (np.ndarray,), {"numpy": lambda self: ONES}))
    assert type(gae(foreign)) is np.ndarray


def test_bfloat16_in_numpy():
    brain = ONES.astype(jnp.bfloat16)
    assert (gae(brain).dtype, gae(brain, values=ONES.astype("f2")).dtype) == (brain.dtype, "f4")


THIRD, X = Fraction(1, 3), sympy.Symbol("x")


@pytest.mark.parametrize(
    ("rewards", "gamma", "expected"),
    [
        ([1, 1], THIRD, 1 + THIRD),
        (np.ones(2, "u1"), THIRD, 1 + THIRD),
        (np.array([np.int8(1), THIRD], object), np.int8(1), 1 + THIRD),
        ([1, 1], [THIRD, 0], 1 + THIRD),
        ([True], THIRD, Fraction(1)),
        ([1, 1], np.array([0.5, 0]), np.float64(1.5)),
        ([1, 1], (0.5, 0), np.float64(1.5)),
        ([1, 1], np.int8(1), np.float64(2)),
        ([1.0, 1.0], THIRD, np.float64(4 / 3)),
        ([1.0, 1.0], sympy.Rational(1, 3), np.float64(4 / 3)),
        ([1.0, 1.0], X, 1.0 + 1.0 * X),
        ([1, 1], [X, 0], 1 + X),
        ([np.True_, 2**70], 0, np.float64(1)),
        (torch.ones(2, dtype=int), THIRD, torch.tensor(4 / 3, dtype=float)),
        (torch.ones(2, dtype=int), [THIRD, 0], 1 + THIRD),
    ],
)
def test_what_makes_a_result_exact(rewards, gamma, expected):
    result = tdref.discounted_returns(rewards, gamma=gamma)[0]
    assert (type(result), result) == (type(expected), expected)


@pytest.mark.parametrize(
    ("reward", "lam", "kind"), [(np.True_, THIRD, Fraction), (np.float32(1), X, float)]
)
def test_one_exact_scalar_makes_every_entry_a_python_number(reward, lam, kind):
    assert type(tdref.gae_from_td_errors([reward], gamma=1, lam=lam)[0]) is kind


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_jax_in_jax_out(dtype):
    ones = jnp.ones(3, dtype)
    for result in (gae(ones), tdref.td_lambda(ones, transitions=[], alpha=1, gamma=1, lam=1)):
        assert (type(result), result.dtype) == (type(ones), dtype)
    assert gae(ones).tolist() == [0.65625, 0.625, 0.5]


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
    assert gae(np.empty(0, ">f4"), values=[]).dtype == np.float32
    assert tdref.q_learning_targets([], next_q=np.empty((0, 0)), gamma=1).shape == (0,)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, np.int8(-3)])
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


def test_a_transposed_batch_stays_transposed():
    rewards = np.arange(6.0).reshape(2, 3).T
    assert gae(rewards, time_axis=0).flags.fnc
    assert gae(rewards.copy(), time_axis=0).flags.c_contiguous
    targets = tdref.q_learning_targets(rewards, next_q=np.dstack([-rewards, rewards]), gamma=1.0)
    assert_array_equal(targets, 2 * rewards)


@pytest.mark.parametrize("dtype", ["f2", "f8", ">i4", "O", "?"])
def test_flags_and_actions_of_any_dtype(dtype):
    marks = np.array([1, 0, 1]).astype(dtype)
    assert_array_equal(gae(truncated=marks), [0.5, 0.625, 0.5])
    result = tdref.sarsa_targets(0 * ONES, next_q=[[3, 4]] * 3, next_actions=marks, gamma=1)
    assert_array_equal(result, [4, 3, 4])


@pytest.mark.parametrize(
    ("rewards", "actions", "expected"),
    [("f2", "i1", ["f4", "i1"]), (">f8", ">i4", ["f8", "f8"]), ("i1", "f2", ["f8", "f8"])],
)
def test_the_loops_get_dtypes_that_numba_has(rewards, actions, expected):
    given = ONES.astype(rewards), np.ones((3, 2), rewards), ONES.astype(actions), 1, None, None
    values = plans.saved_plan(SARSA, given, 1, None).check_and_flatten(given)
    assert [values[0].dtype, values[2].dtype] == expected
    assert type(values[3]) is float


def test_the_loops_get_flat_arrays_and_a_time_axis_that_exists():
    given = ONES, np.ones((3, 2)), ONES, 1.0, None, None
    dims = plans.saved_plan(SARSA, given, 1, None).dims
    assert dims.around_time() == (1, 3, 1)
    assert flat_repeat_along_time(np.array([2.0]), dims).tolist() == [2, 2, 2]


def test_the_loops_get_each_n_as_a_wide_integer():
    assert validation.check_entries("n", np.ones(2, "u1")).dtype == "i8"


def test_wider_ratios_widen_the_result():
    narrow = dict.fromkeys(("rewards", "values", "next_values"), ONES.astype("f4"))
    assert tdref.vtrace(**narrow, ratios=ONES, gamma=1, lam=1)[0].dtype == "f8"


@pytest.mark.parametrize("mode", [nullcontext, sparingly])
def test_float32_is_summed_in_float64(mode):
    terms = np.array([2**30, 4, -(2**30)], "f4")
    rows = {"rewards": np.zeros(1, "f4"), "gamma": 1}
    policy = np.array([[0.25, 0.5, 0.25]], "f4")
    with mode():
        assert tdref.discounted_returns(terms, gamma=1)[0] == 4
        assert tdref.expected_sarsa_targets(**rows, next_q=terms[None], next_policy=policy) == 2
        halves = {"next_probs": policy[None], "atoms": np.arange(3, dtype="f4")}
        assert tdref.categorical_targets(**rows, **halves).dtype == "f4"


def test_single_conversions():
    for name in ("int16", "float64"):
        assert arrays.to_numpy("x", torch.ones(1, dtype=getattr(torch, name))).dtype == name
    assert arrays.dtype_name(ONES.astype(">f4")) == "float32"
    assert arrays.like(None, ONES.astype("f4")).dtype == "f4"
    assert type(arrays.exact(np.int8(1)).numerator) is int
    assert type(arrays.as_flags("flag", np.array(1))) is np.ndarray
    assert type(arrays.positive_integer("n", np.int8(1))) is int
    assert arrays.like(torch.ones(1, dtype=int), ONES / 2).tolist() == [0.5] * 3
    assert arrays.like(torch.ones(1), np.array([THIRD])) == THIRD


def test_a_library_need_not_be_loaded(monkeypatch):
    monkeypatch.delitem(sys.modules, "sympy")
    assert gae([1], gamma=np.float32(0.5)) == 0.5


@pytest.mark.parametrize(
    "shape",
    [(500, 100), *(pytest.param(x, marks=pytest.mark.slow) for x in [(2, 25_000), (50_000, 1)])],
)
def test_a_call_allocates_little_beyond_its_output(shape):
    x, flags, table = np.ones(shape, "f4"), np.zeros(shape, bool), np.ones((*shape, 2), "f4")
    common = {"gamma": 0.5, "terminated": flags, "truncated": flags, "time_axis": 0}
    for call in (
        lambda: gae(x, **common),
        lambda: gae(x, lam=np.float32(0.5), **common),  # This is converted, but no array is.
        lambda: tdref.token_gae(x, values=x, mask=flags, gamma=1.0, lam=1.0, time_axis=0),
        lambda: tdref.q_learning_targets(x, next_q=table, **common),
    ):
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert x.nbytes <= peak <= 1.1 * x.nbytes


TABLE = np.arange(12.0).reshape(2, 2, 3)


@pytest.mark.parametrize(
    "form", [np.array, np.asfortranarray, np.ndarray.tolist, np.float32, torch.from_numpy]
)
def test_action_values_in_any_form_beside_float_rewards(form):
    result = tdref.q_learning_targets(np.zeros((2, 2)), next_q=form(TABLE), gamma=1.0)
    assert_array_equal(result, [[2, 5], [8, 11]])


def test_flags_are_no_discounts():
    with pytest.raises(TypeError, match="an entry of gamma"):
        tdref.discounted_returns(np.ones(2), next_values=np.ones(2), gamma=np.ones(2, bool))


def test_wider_action_values_widen_the_targets():
    assert tdref.q_learning_targets(np.zeros((2, 2), "f4"), next_q=TABLE, gamma=1.0).dtype == "f8"


@pytest.mark.parametrize(("rewards", "table"), [((4,), (2, 2, 3)), ((2,), (2, 1, 3)), ((), ())])
def test_float_action_values_of_another_shape(rewards, table):
    with pytest.raises(ValueError, match="one more axis"):
        tdref.q_learning_targets(np.zeros(rewards), next_q=np.zeros(table), gamma=1.0)


def test_a_time_axis_is_checked_even_for_one_step():
    with pytest.raises(ValueError, match="time_axis is 1"):
        tdref.n_step_returns(ONES, next_values=ONES, gamma=1.0, n=1, time_axis=1)


def test_windows_of_fractions_stay_exact():
    third = sympy.Rational(1, 3)
    assert tdref.n_step_returns([0, 1, 0], next_values=[0, 0, 0], gamma=third, n=2)[0] == third
