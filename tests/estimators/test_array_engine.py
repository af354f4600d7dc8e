"""Every estimator on tensors and JAX arrays: traced, differentiated and on another device."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tdref
from proofs.catalogue import all_theorems
from proofs.predictions import PREDICTIONS, predict
from tdref import strategies
from tdref.engines.jit import sparingly
from tests.estimators.conformance import (
    converted,
    drawn,
    each_estimator,
    floats_of,
    in_python,
    stacked,
)

CLOSE = {"rtol": 1e-12, "atol": 1e-12}


@pytest.fixture
def float64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def split(function, case, **options):
    """A function of the arrays alone, and those."""
    arrays = {key: value for key, value in case.items() if np.ndim(value)}
    return lambda arrays: function(**{**case, **arrays, **options}), arrays


def in_jax(call, arrays):
    return jax.jit(call)(converted(arrays, jnp.array))


def in_torch(call, arrays):
    return call(converted(arrays, torch.tensor))


each_library = pytest.mark.parametrize("run", [in_jax, in_torch])


def total(result, weights):
    parts = result if isinstance(result, tuple) else [result]
    return sum((part * weight).sum() for part, weight in zip(parts, weights, strict=True))


def torch_gradients(function, case, weights):
    given = converted(case, torch.tensor)
    leaves = {
        key: torch.tensor(case[key], dtype=float, requires_grad=True) for key in floats_of(case)
    }
    result = function(**given | leaves, differentiable=True)
    total(result, torch.tensor(weights)).backward()
    return stacked(result), {
        key: torch.zeros_like(x) if x.grad is None else x.grad for key, x in leaves.items()
    }


def jax_gradients(function, case, weights):
    def loss(leaves):
        result = function(**case | leaves, differentiable=True)
        return total(result, weights), result

    gradients, result = jax.jit(jax.grad(loss, has_aux=True))({x: case[x] for x in floats_of(case)})
    return stacked(result), gradients


@each_estimator()
@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((2, 17, 3), 1), ((3, 4), -1), ((0, 2), 0)])
def test_torch(variant, shape, axis):
    for n, per_step in [(1, False), (3, True), (20, False)]:
        function, case = drawn(variant, shape, axis, n=n, per_step=per_step)
        first = next(iter(case.values()))
        first.flat[first.size // 2 :: 50] = np.nan
        result = function(**converted(case, torch.tensor), differentiable=True)
        assert_allclose(stacked(result), in_python(function, case), **CLOSE)


@each_estimator("gae", slow=["double_q_targets", "rloo_advantages"])
def test_torch_compile_and_vmap(variant):
    function, case = drawn(variant, (2, 5), 1)
    call, arrays = split(function, case)
    torch.compiler.reset()
    result = torch.compile(call, fullgraph=True, backend="eager")(converted(arrays, torch.tensor))
    assert_allclose(stacked(result), in_python(function, case), **CLOSE)

    twice = torch.vmap(call)(converted(arrays, lambda x: torch.tensor(np.stack([x, x]))))
    assert_allclose(stacked(twice)[:, 1], in_python(function, case), **CLOSE)


@pytest.mark.sweep
@each_estimator()
def test_torch_compile_to_machine_code(variant):
    function, case = drawn(variant, (9, 3), dtype="f4")
    call, arrays = split(function, case)
    torch.compiler.reset()
    result = torch.compile(call, fullgraph=True)(converted(arrays, torch.tensor))
    assert_allclose(stacked(result), in_python(function, case), rtol=1e-6, atol=1e-6)


@each_estimator("gae", "grpo_advantages")
def test_jax_jit_and_vmap(variant):
    function, case = drawn(variant, (2, 9), 1, dtype="f4")
    call, arrays = split(function, case)
    twice = jax.jit(jax.vmap(call))(converted(arrays, lambda x: jnp.stack([x, x])))
    assert {(isinstance(x, jax.Array), x.dtype.name) for x in jax.tree.leaves(twice)} == {
        (True, "float32")
    }
    assert_allclose(stacked(twice)[:, 1], in_python(function, case), rtol=1e-5, atol=1e-5)


@each_estimator()
def test_nothing_leaves_its_device(variant):
    """A tensor on the meta device has no numbers to copy."""
    function, case = drawn(variant, (5, 2), dtype="f2")
    result = function(**converted(case, lambda x: torch.tensor(x, device="meta")))
    for part in result if isinstance(result, tuple) else [result]:
        assert (part.device.type, part.dtype) == ("meta", torch.float16)


def proved(function, case):
    """From the theorems where they predict the function, and else from the exact engine."""
    all_theorems()  # Their modules register the predictions.
    given = converted({k: v for k, v in case.items() if k != "time_axis"}, np.ndarray.tolist)
    if function in PREDICTIONS:
        return np.array(predict(function, **given), object)
    return np.array(function(**case), object)


@each_estimator("gae", "vtrace", "retrace", "token_gae", "expected_sarsa_targets", "whiten")
def test_torch_gradients_are_the_proved_ones(variant):
    assert_proved_gradients_despite_unread_nan(variant, torch_gradients)


@each_estimator("gae", slow=["vtrace", "token_gae", "expected_sarsa_targets", "grpo_advantages"])
def test_jax_gradients_are_the_proved_ones(variant, float64):
    assert_proved_gradients_despite_unread_nan(variant, jax_gradients)


def assert_proved_gradients_despite_unread_nan(variant, gradients_in):
    function, case = drawn(variant, (8,), ties=False)
    for flag, row in [("terminated", 2), ("truncated", 6)]:
        case |= {flag: np.arange(8) == row} if flag in case else {}
    rng, expected = np.random.default_rng(0), in_python(function, case)
    weights, spoilt = rng.integers(1, 9, expected.shape).astype(float), dict(case)
    for key in filter(lambda key: np.ndim(case[key]), floats_of(case)):
        for place in np.ndindex(case[key].shape):
            (trial := spoilt[key].copy())[place] = np.nan
            with np.errstate(all="ignore"):
                try:
                    is_unread = np.array_equal(in_python(function, spoilt | {key: trial}), expected)
                except ValueError:
                    is_unread = False
            spoilt |= {key: trial} if is_unread else {}

    result, gradients = gradients_in(function, spoilt, weights)
    # Central differences on fractions. A root is a float, so the step cannot be much smaller.
    exact, h = strategies.exact(case), Fraction(1, 10**6)
    assert_allclose(result.ravel(), proved(function, exact).astype(float).ravel(), **CLOSE)
    for key in floats_of(case):
        # A probability of 0 must stay one, since its value is not read.
        moves = np.isfinite(spoilt[key]) & (np.asarray(case[key]) != 0)
        direction = rng.integers(1, 9, np.shape(case[key])) * moves
        step = h * np.asarray(direction, object)
        above, below = (proved(function, exact | {key: exact[key] + x}) for x in (step, -step))
        slope = ((above - below) / (2 * h)).astype(float).ravel() @ weights.ravel()
        assert (np.asarray(gradients[key]) * direction).sum() == pytest.approx(slope, 1e-7, 1e-7), (
            key
        )


@pytest.mark.parametrize(
    "name", ["q_learning_targets", "double_q_targets", "expected_sarsa_targets"]
)
@pytest.mark.parametrize("actions", [3, 18])
@pytest.mark.parametrize("run", [pytest.param(in_jax, marks=pytest.mark.slow), in_torch])
def test_ties_nan_and_infinities_among_the_actions(name, actions, run):
    function, case = drawn(
        (name, {}), (50, 100 if run is in_jax else 2), actions=actions, dtype="f4", n=1
    )
    rng = np.random.default_rng(0)
    for special in (np.nan, np.inf, -np.inf):
        case["next_q"][rng.random(case["next_q"].shape) < 0.2 / actions] = special
    case["next_q"][:5] = -np.inf
    for given in (case, {key: x for key, x in case.items() if key != "legal"}):
        call, arrays = split(function, given, differentiable=True)
        assert_allclose(stacked(run(call, arrays)), in_python(function, given), atol=1e-6)


@each_estimator()
def test_results_are_detached_by_default(variant):
    function, case = drawn(variant, (3,))
    needed = floats_of({key: x for key, x in case.items() if np.ndim(x)})
    needed = set(needed) - ({"values"} if function is tdref.td_errors else set())
    tensors = {key: torch.tensor(case[key], requires_grad=True) for key in needed}
    with sparingly():
        result = function(**case | tensors)
    assert not any(x.requires_grad for x in (result if isinstance(result, tuple) else [result]))


def test_the_edges_of_a_table_of_actions():
    def targets(function, **given):
        given = {key: torch.tensor(x, dtype=float, requires_grad=True) for key, x in given.items()}
        rows = torch.zeros(given["next_q"].shape[:-1])
        return function(rows, **given, gamma=1, differentiable=True), given

    assert targets(tdref.sarsa_targets, next_q=[[[1, 2]]], next_actions=[[1]])[0] == 2
    for mass in (0.98, 1.02):
        policy = [[mass, 0]]
        result, given = targets(tdref.expected_sarsa_targets, next_q=[[1, 2]], next_policy=policy)
        assert result.item() == mass
        assert torch.autograd.grad(result, given["next_policy"])[0].tolist() == [[1, 2]]
    only = {"next_q": [[1]], "next_actions": [7], "terminated": [True], "differentiable": True}
    assert tdref.sarsa_targets(torch.ones(1), gamma=1, **only) == 1


@each_library
def test_narrow_integers_reach_every_action(run):
    case = {"rewards": [0.0], "next_q": [np.arange(300.0)], "gamma": 1, "differentiable": True}
    call, arrays = split(tdref.sarsa_targets, case | {"next_actions": np.array([255], "u1")})
    assert run(call, converted(arrays, np.array)) == 255


@pytest.mark.skipif(not hasattr(jax, "shard_map"), reason="needs a newer JAX")
def test_jax_shard_map():
    function, case = drawn(("gae", {}), (5, 2), dtype="f4")
    call, arrays = split(function, case)
    mesh, columns = jax.sharding.Mesh(jax.devices()[:1], "b"), jax.sharding.PartitionSpec(None, "b")
    result = jax.jit(jax.shard_map(call, mesh=mesh, in_specs=columns, out_specs=columns))(arrays)
    assert_allclose(stacked(result), in_python(function, case), atol=1e-5)


def test_results_in_torch_and_jax_are_detached_unless_asked():
    rewards = torch.ones(3, requires_grad=True)
    assert not tdref.discounted_returns(rewards, gamma=0.5).requires_grad

    def first(rewards, **options):
        return tdref.discounted_returns(rewards, gamma=0.5, **options)[0]

    for grad, ones in [(jax.grad, jnp.ones(3)), (torch.func.grad, torch.ones(3))]:
        assert_array_equal(grad(first)(ones), 0)
        assert_array_equal(grad(lambda x: first(x, differentiable=True))(ones), [1, 0.5, 0.25])
    with pytest.raises(TypeError, match="differentiable is 'yes'"):
        first(rewards, differentiable="yes")


def td_loss(values, **options):
    return tdref.td_errors([1.0], values=values, next_values=[0.0], gamma=1, **options).sum()


def test_td_errors_do_not_guess_whether_they_are_a_loss():
    values = torch.ones(1, requires_grad=True)
    with pytest.raises(ValueError, match="differentiable=True for a loss"):
        td_loss(values)
    assert torch.autograd.grad(td_loss(values, differentiable=True), values)[0] == -1
    assert not td_loss(values, differentiable=False).requires_grad
    with torch.no_grad():
        assert td_loss(values) == 0


def test_nor_do_they_in_jax():
    for loss in (td_loss, jax.jit(td_loss)):
        with pytest.raises(ValueError, match="differentiable=True for a loss"):
            jax.grad(loss)(jnp.ones(1))
    assert jax.jit(td_loss)(jnp.ones(1)) == 0
    assert jax.grad(jax.jit(lambda x: td_loss(jax.lax.stop_gradient(x))))(jnp.ones(1)) == 0


GOOD = {"rewards": [1.0, 1.0], "gamma": 0.5, "terminated": [0.0, 0.0]}
OFF_POLICY = GOOD | {"values": [0.0, 0.0], "next_values": [0.0, 0.0], "lam": 0.5}
TABLE = GOOD | {"next_q": [[1.0, 2.0]] * 2}


@pytest.mark.parametrize(
    ("name", "case", "message"),
    [
        ("gae", OFF_POLICY | {"terminated": [0.99, 0]}, "terminated holds 0.9"),
        ("gae", OFF_POLICY | {"lam": [2.0, 0]}, "an entry of lam is 2"),
        ("gae", OFF_POLICY | {"lam": [np.nan, 0]}, "an entry of lam is nan"),
        ("vtrace", OFF_POLICY | {"ratios": [-1.0, 0]}, "not its log"),
        ("discounted_returns", GOOD, "next_values is needed"),
        ("sarsa_targets", TABLE | {"next_actions": [2, 0]}, "next_actions holds 2"),
        ("sarsa_targets", TABLE | {"next_actions": [-1, 0]}, "next_actions holds -1"),
        ("expected_sarsa_targets", TABLE | {"next_policy": [[0.5, 0], [1, 0]]}, "sum to 1"),
        ("expected_sarsa_targets", TABLE | {"next_policy": [[0.6, 0.6], [1, 0]]}, "sum to 1"),
        ("sarsa_targets", TABLE | {"next_actions": [0.5, 0]}, "next_actions holds 0.5"),
        ("q_learning_targets", TABLE | {"legal": [[0, 0], [1, 0]]}, "allows no action"),
        ("q_learning_targets", TABLE | {"legal": [[2, 0], [1, 0]]}, "legal holds 2"),
        ("expected_sarsa_targets", TABLE | {"next_policy": [[2, -1], [1, 0]]}, "sum to 1"),
    ],
)
@pytest.mark.parametrize("traced_by_jax", [False, True], ids=["torch", "jax"])
def test_a_bad_entry_is_an_error_or_under_a_trace_nan(name, case, message, traced_by_jax):
    call, arrays = split(getattr(tdref, name), case, differentiable=True)
    if traced_by_jax:
        assert np.isnan(in_jax(call, arrays)[0]).any()
    else:
        with pytest.raises(ValueError, match=message), sparingly():
            in_torch(call, arrays)
        assert in_torch(torch.vmap(call), converted(arrays, lambda x: [x]))[0][0].isnan().any()


def test_shapes_and_plain_numbers_are_checked_under_a_jax_trace():
    for changes, message in [
        ({"values": np.ones(3)}, "values has shape"),
        ({"gamma": 2}, "gamma is 2"),
        ({"values": jnp.ones(2) * 1j}, "values has dtype complex"),
        ({"time_axis": 1}, "time_axis is 1"),
    ]:
        call, _ = split(tdref.gae, OFF_POLICY | changes)
        with pytest.raises((ValueError, TypeError), match=message):
            jax.jit(call)({"rewards": jnp.ones(2)})


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_sums_in_torch_and_jax_are_never_made_in_half_precision(dtype):
    def first(rewards, **options):
        return tdref.discounted_returns(rewards, gamma=1.0, **options)[0]

    ones = torch.ones(4096, dtype=getattr(torch, dtype))
    for result in (first(ones, differentiable=True), jax.jit(first)(jnp.ones(4096, dtype))):
        assert (float(result), str(result.dtype).endswith(dtype)) == (4096, True)


@pytest.mark.sweep
def test_torch_compile_with_other_sizes_rates_and_kinds_of_array():
    def returns(rewards, gamma):
        return tdref.discounted_returns(rewards, gamma=gamma)

    torch.compiler.reset()
    whole = torch.compile(returns, fullgraph=True, backend="eager")
    for steps, gamma in [(2, 1.0), (3, 0.5), (9, 0.25), (9, torch.tensor(0.5))]:
        assert_allclose(whole(torch.ones(steps), gamma), returns(np.ones(steps), gamma), rtol=1e-6)
    for rewards in (np.ones(2), [1, 1]):
        assert_array_equal(torch.compile(returns, backend="eager")(rewards, 0.5), [1.5, 1])
