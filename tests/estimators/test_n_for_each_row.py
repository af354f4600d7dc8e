"""An n for each row gives that row the result that it has when all rows use that n."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from tdref import strategies
from tdref.engines import threads
from tests.estimators.conformance import VARIANTS, converted, drawn, in_python, stacked, takes

NAMES = [name for name, _ in VARIANTS if takes(name, "n")]
SAMPLE = ["n_step_returns", "categorical_targets"]


def each_function(others):
    marks = {name: [] if name in SAMPLE else [others] for name in NAMES}
    return pytest.mark.parametrize("name", [pytest.param(x, marks=marks[x]) for x in NAMES])


def case_and_expected(name, shape=(2, 7, 3), axis=1, dtype="f8"):
    function, case = drawn((name, {}), shape, axis, dtype=dtype, per_step=True)
    n = np.random.default_rng(0).choice([1, 2, 3, 5, 99], shape)
    expected = in_python(function, case | {"n": 1})
    for length in np.unique(n):
        expected[:, n == length] = in_python(function, case | {"n": length})[:, n == length]
    return function, case | {"n": n}, expected


def test_a_worked_example():
    result = tdref.n_step_returns(
        [1, 2, 4, 8],
        next_values=[16, 32, 64, 128],
        terminated=[0, 0, 1, 0],
        gamma=0.5,
        n=[2, 3, 1, 4],
    )
    assert result.tolist() == [1 + 2 / 2 + 32 / 4, 2 + 4 / 2, 4, 8 + 128 / 2]


@pytest.mark.parametrize("name", NAMES)
def test_on_fractions_and_in_torch(name):
    function, case, expected = case_and_expected(name)
    assert_allclose(stacked(function(**strategies.exact(case))), expected, atol=1e-12)
    in_torch = function(**converted(case, torch.tensor), differentiable=True)
    assert_allclose(stacked(in_torch), expected, atol=1e-12)


@each_function(pytest.mark.slow)
def test_compiled_on_any_number_of_threads(name, monkeypatch):
    function, case, expected = case_and_expected(name)
    assert_array_equal(stacked(function(**case)), expected)
    monkeypatch.setattr(threads, "SMALLEST_SHARE", 10)
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    assert_array_equal(stacked(function(**case)), expected)


@each_function(pytest.mark.sweep)
def test_jax_with_n_traced(name):
    function, case, expected = case_and_expected(name, dtype="f4")
    arrays = {key: value for key, value in case.items() if np.ndim(value)}
    result = jax.jit(lambda arrays: function(**case | arrays))(arrays)
    assert_allclose(stacked(result), expected, atol=1e-5)


def test_torch_vmap_with_n_traced():
    function, case, expected = case_and_expected("n_step_advantages", (5,), 0)
    tensors = converted(case, torch.tensor)
    mapped = torch.vmap(lambda n: function(**tensors | {"n": n}))(tensors["n"][None])
    assert_allclose(mapped, expected)


@pytest.mark.parametrize("form", [np.asfortranarray, np.uint8, np.uint64, np.ndarray.tolist])
def test_any_form_of_integers(form):
    function, case, expected = case_and_expected("n_step_returns", (7, 3), 0)
    case = converted(case, np.asfortranarray) | {"n": form(case["n"])}
    assert_array_equal(stacked(function(**case)), expected)


def test_the_largest_integer_means_the_whole_episode():
    n = np.full(2, 2**64 - 1, np.uint64)
    assert tdref.n_step_returns([1, 2], next_values=[0, 4], gamma=1, n=n).tolist() == [7, 6]


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_gradients_see_no_unread_nan(library):
    """Row 0 stops at the termination, and row 2 looks past its own next value."""
    given = {"terminated": np.array([0, 1, 0, 0, 0], bool), "n": np.array([3, 4, 2, 1, 2])}
    next_values = np.array([np.nan, np.nan, np.nan, 2, 4], "f4")

    def total(rewards, next_values, gamma):
        options = {"next_values": next_values, "gamma": gamma, "differentiable": True}
        return tdref.n_step_returns(rewards, **options, **given).sum()

    leaves = [np.ones(5, "f4"), next_values, np.float32(0.5)]
    if library == "jax":
        gradients = jax.grad(total, (0, 1, 2))(*map(jnp.array, leaves))
    else:
        leaves = [torch.tensor(leaf, requires_grad=True) for leaf in leaves]
        gradients = torch.autograd.grad(total(*leaves), leaves)
    assert_allclose(gradients[0], [1, 1.5, 1, 1.5, 1])
    assert_allclose(gradients[1], [0, 0, 0, 0.75, 0.5])
    assert_allclose(gradients[2], 1 + (1 + 2) + 2 + 4)


@pytest.mark.parametrize("differentiable", [False, True])
@pytest.mark.parametrize(
    ("n", "message"),
    [
        ([[1, 0]], "an entry of n is 0; expected a whole number of at least 1"),
        ([[-2, 1]], "an entry of n is -2"),
        ([[1.0, 2.0]], "n has dtype float64; expected an array of integers"),
        ([[True, True]], "n has dtype bool"),
        ([1, 2], r"n has shape \(2,\) but rewards has shape \(1, 2\)"),
    ],
)
def test_a_bad_n_is_named(n, message, differentiable):
    given = {"next_values": torch.ones(1, 2), "gamma": 1, "differentiable": differentiable}
    with pytest.raises((ValueError, TypeError), match=message):
        tdref.n_step_returns(torch.ones(1, 2), **given, n=n, time_axis=1)
    with pytest.raises(ValueError, match="time_axis is needed"):
        tdref.n_step_returns(torch.ones(1, 2), **given, n=[[1, 1]])


def test_under_a_jax_trace_a_bad_n_gives_nan():
    returns = jax.jit(lambda x, n: tdref.n_step_returns(x, next_values=x, gamma=1, n=n))
    assert_array_equal(returns(jnp.ones(3), jnp.array([0, 2, 1])), [np.nan, 3, 2])


@pytest.mark.parametrize("differentiable", [False, True])
def test_no_rows(differentiable):
    given = {"next_values": [], "gamma": 1, "n": [], "differentiable": differentiable}
    assert tdref.n_step_returns(torch.ones(0), **given).shape == (0,)
