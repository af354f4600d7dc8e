"""CUDA tensors give the CPU's results, and come back on their device."""

import copy
import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tdref
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.references import REFERENCES
from tests.oracle.subjects import amax_loss, edited, failure

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICE = "cuda"
DTYPES = ["float16", "bfloat16", "float32", "float64"]


def on_device(value):
    if isinstance(value, nn.Module):
        return copy.deepcopy(value).to(DEVICE)
    return value.to(DEVICE) if isinstance(value, torch.Tensor) else value


def assert_same(away, home):
    parts = (away, home) if isinstance(home, tuple) else ([away], [home])
    for one, other in zip(*parts, strict=True):
        assert one.device.type == DEVICE
        assert_close(one.cpu(), other, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REFERENCES)
def test_every_reference_function(name, dtype):
    reference = REFERENCES[name]
    form = reference.form(reference.default_layout(reference.parameters), "torch", dtype, None)
    for case in reference.generator(
        Scope(frozenset(reference.parameters), form=form, max_steps=8)
    ).cases():
        home = {parameter: case.view(parameter) for parameter in reference.parameters}
        away = {parameter: on_device(value) for parameter, value in home.items()}
        results = [reference.function(**arguments) for arguments in (away, home)]
        assert_same(*results)  # The device sums in another order.
        if reference.is_loss:
            inputs = (arguments[reference.trained[0]] for arguments in (away, home))
            leaves = [getattr(trained, "weight", trained) for trained in inputs]
            assert_same(*map(torch.autograd.grad, results, leaves))


def test_large_strided_tensors_with_gradients():
    rewards, values, next_values = torch.randn(3, 700, 1200, requires_grad=True)

    def gae(move):
        r, v, following = (move(x).T[::2] for x in (rewards, values, next_values))
        return tdref.gae(
            r, values=v, next_values=following, terminated=r > 2, gamma=0.9, lam=0.8, time_axis=0
        )

    away = gae(on_device)
    assert not away.requires_grad
    assert_same(away, gae(torch.clone))


def test_two_devices_are_refused():
    ones = torch.ones(3)
    with pytest.raises(ValueError, match=f"values is on cpu but rewards is on {DEVICE}"):
        tdref.td_errors(on_device(ones), values=ones, next_values=ones, gamma=1.0)


def test_a_stray_action_is_an_error_that_the_device_survives():
    states = np.zeros((2, 3))
    loss = functools.partial(
        tdref.dqn_loss, on_device(nn.Linear(3, 2)), states=states, next_states=states,
        rewards=[1, 1], terminated=[False, True], gamma=0.5,
    )  # fmt: skip
    with pytest.raises(ValueError, match="actions holds 2"):
        loss(actions=[0, 2])
    assert loss(actions=[0, 1]).isfinite()


@pytest.mark.parametrize("array", ["torch", "jax"])
def test_the_oracle_hands_over_arrays_on_the_device(array, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if array == "jax" and pytest.importorskip("jax").default_backend() == "cpu":
        pytest.skip("this JAX has no CUDA")

    def inspect(advantages, arguments):
        assert DEVICE in str(arguments["rewards"].device)
        return advantages

    assert tdref.check(edited(inspect), against=tdref.gae, array=array, device=DEVICE).passed


@pytest.mark.parametrize("precision", ["highest", "high", "medium"])
def test_the_oracle_judges_a_loss(precision, request):
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    torch.set_float32_matmul_precision(precision)

    options = {"against": tdref.dqn_loss, "device": DEVICE}
    assert tdref.check(amax_loss, **options).passed
    report = failure(functools.partial(amax_loss, detach=False), **options)
    assert report.faults == ["target-not-detached"]


def test_a_default_device_changes_no_verdict():
    with torch.device(DEVICE):
        assert tdref.check(tdref.dqn_loss, against=tdref.dqn_loss, device=DEVICE).passed
        assert tdref.check(tdref.gae, against=tdref.gae, array="torch", device=DEVICE).passed


def test_a_rollout_is_audited_in_memory_and_from_its_file(tmp_path):
    rewards, values = torch.randn(2, 51, 4, device=DEVICE)
    rollout = {"rewards": rewards[1:], "values": values[:-1], "next_values": values[1:]}
    rollout |= {"terminated": rewards[1:] > 1, "truncated": rewards[1:] < -9}
    rollout["advantages"] = tdref.gae(**rollout, gamma=0.9, lam=0.8, time_axis=0)
    rollout |= {"gamma": 0.9, "lam": 0.8}
    torch.save(rollout, tmp_path / "run.pt")
    for report in (
        tdref.audit(**rollout, time_axis=0),
        tdref.audit(tmp_path / "run.pt", time_axis=0),
    ):
        assert (report.gamma, report.lam) == pytest.approx((0.9, 0.8))
