"""Right scripts pass, no planted bug does, and a bug that has a name gets that name alone."""

from functools import partial

import numpy as np
import pytest

gym, torch = pytest.importorskip("gymnasium", "1.1"), pytest.importorskip("torch")

import tdref  # noqa: E402
from tdref.oracle.watch.judge.bootstraps import quantile_loss_gradient  # noqa: E402
from tdref.oracle.watch.judge.verdict import judge  # noqa: E402
from tdref.oracle.watch.options import WatchOptions  # noqa: E402
from tests.watch import saved_traces  # noqa: E402
from tests.watch.cases import CASES  # noqa: E402
from tests.watch.on_policy import ppo  # noqa: E402
from tests.watch.running import report_of  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

RUN_BY_DEFAULT = ("clipped ratio", "target copied the wrong way")
# Right scripts that resemble a fault, and a wrong one whose planted numbers all look right.
ALWAYS_IN_CI = ("late action", "sac with V", "density after tanh")
SHARE_IN_CI = 2  # CI runs every second one of the other scripts.


def marked(index, name):
    if name in RUN_BY_DEFAULT:
        return name
    is_sampled = index % SHARE_IN_CI == 0 or name in ALWAYS_IN_CI
    is_in_ci = is_sampled and name not in saved_traces.SAVED
    return pytest.param(name, marks=pytest.mark.slow if is_in_ci else pytest.mark.sweep)


def assert_right(report, case):
    text = " ".join(str(report).split())
    assert (report.verdict, sorted(report.faults)) == (case.verdict, sorted(case.faults)), text
    assert case.says in text
    assert "crashed" not in text and "tdref failed" not in text, text
    if case.numbers:
        assert (report.reference, report.gamma, report.lam, report.n) == case.numbers
    if case.verdict == "pass":
        assert text.endswith("how a network is built.")


@pytest.mark.parametrize("name", saved_traces.SAVED)
def test_the_judge_on_a_saved_trace(name):
    trace, repeats = saved_traces.load(name)
    assert_right(judge(trace, WatchOptions(name), repeat=repeats.get), CASES[name])


@pytest.mark.parametrize(
    ("name", "blamed"),
    [("ppo: time limits end", "tdref.lambda_returns"), ("max for min", "tdref's references")],
)
def test_the_title_names_the_reference_of_the_critic_only_if_its_targets_are_wrong(name, blamed):
    trace, _ = saved_traces.load(name)
    report = judge(trace, WatchOptions("ppo.py"))
    assert str(report).startswith(f"ppo.py does not match {blamed}\n")


@pytest.mark.parametrize("name", [marked(index, name) for index, name in enumerate(CASES)])
def test_a_script_gets_its_verdict(name):
    assert_right(report_of(CASES[name].script), CASES[name])


def test_a_script_that_only_crashes_satisfies_no_case():
    report = report_of(lambda: 1 / 0)
    for case in CASES.values():
        with pytest.raises(AssertionError):
            assert_right(report, case)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [4, 6])
def test_errors_that_fade_to_the_tolerance_name_no_fault(seed):
    """Far back in a long episode, almost any hypothesis brings some rows within the tolerance."""

    def envs():
        make = partial(gym.make, "CartPole-v1", max_episode_steps=200)
        return gym.vector.SyncVectorEnv([make], autoreset_mode="SameStep")

    def train():
        torch.manual_seed(seed)
        ppo("value before an end lost", "time limits end", envs=envs, horizon=1024)

    report = report_of(train)
    assert not report.passed and "crashed" not in str(report), str(report)
    assert {*report.faults} <= {"truncation-as-termination"}, str(report)


@pytest.mark.parametrize("kappa", [1.0, 0.3, 0.0])
def test_the_judge_has_the_gradient_of_the_quantile_loss(kappa):
    targets, quantiles = np.random.default_rng(0).normal(size=(2, 5, 7))
    leaf = torch.tensor(quantiles, requires_grad=True)
    tdref.quantile_loss(leaf, targets=torch.tensor(targets), kappa=kappa).backward()
    factors = quantile_loss_gradient(kappa, targets, quantiles) / leaf.grad.numpy()
    assert factors.min() > 0 and np.allclose(factors, factors.flat[0])
