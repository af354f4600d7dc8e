"""Sharded JAX arrays, a device without float64, and a Numba whose internals have changed."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tdref
from tdref import arrays
from tdref.engines import llvm
from tdref.engines.estimator import EachRow, Estimator
from tdref.engines.jit import step
from tests.estimators.elsewhere import DEVICE, SecondDevice


def run_python(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


ON_A_MESH = """
import jax, numpy as np, tdref
from jax.sharding import AxisType, PartitionSpec

rng = np.random.default_rng(0)
x, table = rng.random((6, 4), "f4"), rng.random((6, 4, 3, 2), "f4")
ids = rng.integers(1, 4, (6, 4))
rates = {"gamma": 0.5, "time_axis": 0}
calls = [
    lambda x, ids, _: tdref.gae(x, values=x, next_values=x, lam=0.5, terminated=ids == 1, **rates),
    lambda x, ids, _: tdref.n_step_returns(x, next_values=x, n=3, **rates),
    lambda x, ids, _: tdref.n_step_returns(x, next_values=x, n=ids, **rates),
    lambda x, ids, _: tdref.grpo_advantages(x, groups=ids),
    lambda x, ids, table: tdref.quantile_targets(x, next_quantiles=table, n=2, **rates),
]
expected = [call(x, ids, table) for call in calls]
with jax.set_mesh(jax.make_mesh((2,), ("batch",), (AxisType.Explicit,))):
    sharded = [jax.device_put(each, PartitionSpec(None, "batch")) for each in (x, ids, table)]
    for call, right in zip(calls, expected):
        for result in (jax.jit(call)(*sharded), call(*sharded)):
            np.testing.assert_allclose(result, right, atol=1e-5)
            print(result.sharding.spec[1])
    total = lambda x: tdref.discounted_returns(x, **rates, differentiable=True).sum()
    print(jax.jit(jax.grad(total))(sharded[0]).tolist()[1][0])
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(jax, "set_mesh"), reason="needs a newer JAX")
def test_jax_with_the_batch_axis_sharded():
    printed = run_python(ON_A_MESH, XLA_FLAGS="--xla_force_host_platform_device_count=2")
    assert printed == ["batch"] * 10 + ["1.5"]


class WithoutFloat64(SecondDevice):
    """Like Apple's MPS, which can neither hold float64 nor narrow it on the way."""

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = super().__torch_dispatch__(operation, types, arguments, options)
        if torch.is_tensor(result) and result.device == DEVICE:
            assert torch.float64 not in [getattr(x, "dtype", None) for x in (result, *arguments)]
        return result


@pytest.fixture
def device_without_float64(monkeypatch):
    monkeypatch.setattr(arrays, "widest_float_on", lambda device: "float32")
    with WithoutFloat64():
        yield


@pytest.mark.parametrize("form", [list, np.array])
def test_float64_is_narrowed_before_it_moves(form, device_without_float64):
    away, ones = torch.ones(3).to(DEVICE), form([1.0, 1.0, 1.0])
    gamma = torch.tensor(0.5, dtype=torch.float64)
    advantages = tdref.gae(away, values=ones, next_values=ones, gamma=gamma, lam=0.5)
    assert advantages.numpy(force=True).tolist() == [0.65625, 0.625, 0.5]
    assert tdref.td_lambda(away, transitions=[], alpha=1, gamma=1, lam=1).device == DEVICE

    network = torch.nn.Module()
    network.parameters, network.forward = lambda: iter([away]), lambda states: states[:, None]
    batch = {"states": ones, "next_states": ones, "rewards": ones, "terminated": ones}
    assert tdref.dqn_loss(network, **batch, actions=[0, 0, 0], gamma=1).item() == 0


def test_integers_move_as_they_are(device_without_float64):
    assert arrays.to_device(torch.ones(1, dtype=torch.int64), DEVICE).dtype == torch.int64


def test_only_mps_lacks_float64():
    widest = [arrays.widest_float_on(torch.device(name)) for name in ("mps", "cuda", "cpu")]
    assert widest == ["float32", "float64", "float64"]


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
@pytest.mark.parametrize("library", ["numpy", "torch", "differentiable", "jax"])
def test_a_single_number_may_be_an_array_of_one_entry(shape, library):
    def targets(rewards, temperature, **options):
        given = {"next_critics": [[4.0], [8.0]], "next_log_probs": [2.0, 4.0], "gamma": 1}
        return tdref.sac_targets(rewards, **given, temperature=temperature, **options)

    given = np.zeros(2), np.full(shape, 0.5)
    if library == "jax":
        result = jax.jit(targets)(*given)
    elif library == "numpy":
        result = targets(*given)
    else:
        rewards, temperature = (torch.tensor(each, requires_grad=True) for each in given)
        result = targets(rewards, temperature, differentiable=library == "differentiable")
        if library == "differentiable":
            assert torch.autograd.grad(result.sum(), temperature)[0].item() == -6
        result = result.detach()
    assert_allclose(result, [3, 6])
    with pytest.raises(TypeError, match=r"temperature has shape \(2,\); expected one number"):
        targets(torch.zeros(2), torch.ones(2), differentiable=library == "differentiable")


WITH_A_CHANGE = """
import sys, warnings, numba, numpy as np
numba.njit(lambda: 0)()  # Numba loads what it needs itself, and then the name goes missing.
{change}
import tdref
warnings.simplefilter("ignore")
print(tdref.discounted_returns(np.ones(600), gamma=1.0)[0])
print(tdref.q_learning_targets(np.ones(2), next_q=np.arange(40.0).reshape(2, 20), gamma=1.0)[0])
path = [tdref.Transition(0, 0, 2.0, 0)]
print(tdref.q_learning([[0.0]], transitions=path, alpha=1, gamma=1)[0, 0])
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        "sys.modules['numba.core.cgutils'] = None",
        "sys.modules['numba.core.codegen'] = sys.modules['numba.core.caching'] = None",
        "import llvmlite.ir; del llvmlite.ir.VectorType",
    ],
)
def test_results_survive_the_loss_of_numbas_internals(change, tmp_path):
    printed = run_python(WITH_A_CHANGE.format(change=change), NUMBA_CACHE_DIR=str(tmp_path))
    assert printed == ["600.0", "20.0", "2.0"]


def test_a_loop_that_does_not_compile_runs_as_plain_python(monkeypatch):
    """A new row function, so that no machine code for it is in memory or on disk."""
    monkeypatch.setattr(llvm, "cgutils", None)
    row = step(lambda rewards: (rewards + 0.8125,))
    estimator = Estimator(row, over=EachRow(), outputs=("shifted",))
    with pytest.warns(RuntimeWarning, match="runs as plain Python"):
        assert estimator(np.ones(2), differentiable=False).tolist() == [1.8125] * 2


@pytest.mark.parametrize(("features", "is_wide"), [("+avx2,-avx512f", False), ("+avx512f", True)])
def test_the_vector_width_follows_numbas_target(features, is_wide, monkeypatch):
    monkeypatch.setattr(llvm.numba.config, "CPU_FEATURES", features)
    assert llvm.targets_avx512() == is_wide
