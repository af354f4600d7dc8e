"""`watch` on jitted Flax scripts. Each case compiles a program, so most are in the sweep."""

import importlib
import subprocess
import sys
from functools import partial

import pytest

from tests.watch.running import report_of

pytestmark = pytest.mark.peers
sweep = partial(pytest.param, marks=pytest.mark.sweep)


def _run(module, script, *changes):
    """Only the child imports JAX."""
    getattr(importlib.import_module(f"tests.watch.jax_scripts.{module}"), script)(*changes)


def report_on(script, module="agents"):
    """`script` is a function's name, and then its changes, with commas between them."""
    return report_of(_run, module, *script.split(", "))


@pytest.fixture(scope="session")
def folder_with_new_gymnax(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gymnax")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*install, "gymnax==1.1.0"], check=True)
    return folder


@pytest.fixture
def new_gymnax(folder_with_new_gymnax, monkeypatch):
    monkeypatch.syspath_prepend(folder_with_new_gymnax)


@pytest.mark.parametrize(
    ("script", "reference", "formula"),
    [
        ("ppo, seeds", "lambda_returns", "actor: y − V(s)"),
        sweep("ppo, continuous", "lambda_returns", "actor: y − V(s)"),
        sweep("ppo, hand-written softmax", "lambda_returns", "actor: y − V(s)"),
        sweep("pqn, unused last step", "q_lambda_returns", "(1 − λ)·max Q(s′, ·)"),
        sweep("pqn", "q_lambda_returns", "(1 − λ)·max Q(s′, ·)"),
        sweep("dqn", "q_learning_targets", "max Q⁻(s′, ·)"),
        ("dqn, double, dueling, seeds", "double_q_targets", "Q⁻(s′, argmax Q(s′, ·))"),
        sweep("gymnasium_dqn", "q_learning_targets", "max Q⁻(s′, ·)"),
        ("nnx_dqn", "q_learning_targets", "max Q⁻(s′, ·)"),
        sweep("twin_critics", "td3_targets", "min Q⁻(s′, a′)"),
        ("twin_critics, sac", "sac_targets", "α = 0.22313"),
        sweep("twin_critics, sac, tfp", "sac_targets", "α = 0.22313"),
    ],
)
def test_a_right_script_passes(new_gymnax, script, reference, formula):
    report = report_on(script)
    assert (report.verdict, report.reference, report.gamma) == ("pass", reference, 0.98), report
    assert formula in "\n".join(report.targets)
    assert ("every run under `vmap` but the first" in report.not_covered) == ("seeds" in script)
    assert "time limits" not in report.not_covered


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("pqn, time limit is terminal", "truncation-as-termination"),
        sweep("pqn, no mask, seeds", "terminal-bootstrap"),
        sweep("ppo, advantage not stopped", "advantage-not-detached"),
        sweep("ppo, shuffled advantages", "advantages-misaligned"),
        sweep("ppo, max for min", "max-instead-of-min"),
        sweep("ppo, broadcast", "shape-broadcast"),
        sweep("dqn, time limit is terminal", "truncation-as-termination"),
        ("gymnasium_dqn, target not stopped", "target-not-detached"),
        sweep("nnx_dqn, time limit is terminal", "truncation-as-termination"),
        sweep("twin_critics, reversed actor", "actor-gradient-reversed"),
        sweep("twin_critics, sac, entropy sign", "entropy-wrong-sign"),
    ],
)
def test_a_fault_gets_the_name_that_it_gets_in_torch(new_gymnax, script, fault):
    report = report_on(script)
    assert (report.verdict, report.faults) == ("mismatch", [fault]), report
    assert "agents.py:" in report.line


def test_old_gymnax_is_blamed_for_its_time_limits():
    report = report_on("pqn, time limit is terminal")
    assert report.verdict == "pass", report
    assert "time limits" in report.not_covered
    assert any("Upgrade to gymnax 1.1" in note for note in report.notes)


@pytest.mark.sweep
def test_a_fault_is_still_found_with_old_gymnax():
    assert report_on("dqn, no mask").faults == ["terminal-bootstrap"]


@pytest.mark.sweep
def test_an_optimiser_that_climbs_the_loss_does_not_pass():
    assert report_on("gymnasium_dqn, ascent").verdict != "pass"


@pytest.mark.parametrize(
    ("module", "script", "reason"),
    [
        ("unfollowed", "plain_arrays, equinox", "The script imports Equinox"),
        sweep("unfollowed", "plain_arrays", "Flax's `Dense` or `Linear`"),
        sweep("unfollowed", "recurrent_network", "recurrent network (GRUCell)"),
        sweep("unfollowed", "network_in_a_loop", "inside `scan`"),
        sweep("unfollowed", "custom_last_layer", "has 32 outputs"),
        sweep("unfollowed", "half_precision", "bfloat16"),
        sweep("unfollowed", "other_environment, brax", "It imports Brax"),
        sweep("unfollowed", "other_environment", "gymnax or Gymnasium environment"),
        sweep("agents", "pqn, vjp", "without `jax.grad`"),
        sweep("agents", "ppo, continuous, hand-written Gaussian", "written by hand"),
        sweep("agents", "gymnasium_dqn, never applied", "did not change"),
    ],
)
def test_a_script_that_cannot_be_followed_is_told_why(module, script, reason):
    report = report_on(script, module)
    assert report.verdict == "inconclusive", report
    assert [reason in doubt.reason for doubt in report.doubts] == [True], report
