"""Options, recovered numbers, scripts that cannot be judged, and the command."""

import re
import sys
import time
import tracemalloc
import types
import warnings
from functools import partial
from pathlib import Path

import pytest

import tdref
from tdref.cli import main

gym, torch = pytest.importorskip("gymnasium", "1.1"), pytest.importorskip("torch")

import numpy as np  # noqa: E402

from tests.watch.off_policy import Screen, dqn  # noqa: E402
from tests.watch.on_policy import by_hand, ppo, reinforce  # noqa: E402
from tests.watch.running import forked_children, report_of  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_fault_comes_with_a_row_a_line_and_a_fix():
    report = report_of(dqn, "time limits end")
    text, (file, line) = str(report), report.line.rsplit(":", 1)
    assert "loss.backward()" in Path(file).read_text().splitlines()[int(line) - 1]
    reward = text.split("planted reward of ")[1].split()[0]
    assert "(truncated)" in text and f"trained on  {reward}" in text
    assert "γ = 0.97" in text and "Fix: " in text


def test_a_misspelt_variant_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'terminal-bootstrap'"):
        tdref.watch(dqn, variant="terminal_bootstrap")


@pytest.mark.slow
def test_a_declared_variant_passes():
    assert report_of(dqn, "time limits end", variant="truncation-as-termination").passed


@pytest.mark.slow
def test_swapped_rates_are_a_mismatch_once_they_are_given():
    assert report_of(ppo, "swapped").verdict == "inconclusive"
    assert report_of(ppo, "swapped", gamma=0.98, lam=0.9).verdict == "mismatch"
    assert report_of(ppo, gamma=0.98, lam=0.9).passed


@pytest.mark.slow
def test_a_discount_that_the_script_does_not_hold_can_be_given():
    assert report_of(dqn, "no discount", gamma=1).passed


def one_step(successor, discount, held):
    """Fresh rows, and a discount that no variable holds."""
    env, critic = gym.make("CartPole-v1"), torch.nn.Linear(4, 1)
    optimiser, (state, _) = torch.optim.SGD(critic.parameters(), lr=1), env.reset(seed=0)
    env.action_space.seed(0)
    while True:
        rows = []
        for _ in range(128):
            after, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            rows.append((state, reward, (state, after)[successor], terminated))
            state = env.reset()[0] if terminated or truncated else after
        s, r, following, end = (torch.tensor(np.array(x)).float() for x in zip(*rows, strict=True))
        targets = r + float(discount) * (1 - end) * critic(following)[:, 0].detach()
        optimiser.zero_grad()
        (critic(s)[:, 0] - targets).square().mean().backward()
        optimiser.step()


@pytest.mark.slow
def test_the_numbers_in_tdref_itself_confirm_nothing():
    script = {"tdref": tdref, "gym": gym, "np": np, "torch": torch}
    train = types.FunctionType(one_step.__code__, script)
    report = report_of(train, 1, "0.95", ())
    assert report.gamma == 0.95 and "--gamma" in report.doubts[0].remedy
    assert report_of(train, 1, "0.95", (), gamma=0.95).passed


@pytest.mark.slow
def test_an_optimiser_a_scheduler_and_a_wrapper_confirm_nothing():
    rate = float("0.93")  # A literal would be one of the script's numbers.
    adam = torch.optim.Adam(torch.nn.Linear(1, 1).parameters(), betas=(rate, 0.999))
    wrapper = gym.wrappers.NormalizeReward(gym.make("CartPole-v1"), gamma=rate)
    held = adam, torch.optim.lr_scheduler.ExponentialLR(adam, gamma=rate), wrapper
    assert (
        "none of its variables holds that number"
        in report_of(one_step, 1, "0.93", held).doubts[0].reason
    )


@pytest.mark.slow
def test_returns_without_a_discount_are_recognised():
    report = report_of(partial(reinforce, gamma=1), gamma=0.9)
    assert report.differences == [
        "The script trains with γ = 1, and not with the 0.9 that you gave."
    ]


@pytest.mark.slow
def test_a_running_product_that_stays_at_one_confirms_nothing():
    report = report_of(one_step, 1, "1", {"gamma": 0.9, "discount": 1.0})
    assert "γ = 1, but its variable for γ holds 0.9." in report.doubts[0].reason


@pytest.mark.slow
def test_a_running_sum_or_a_coefficient_is_not_lambda():
    held = {"gae": 0.0233836, "entropy_lambda": 0.01, "lr_gamma": 0.5}
    assert report_of(lambda held: by_hand(), held).passed


@pytest.mark.slow
def test_rates_that_a_call_swapped_do_not_pass():
    def train(gamma, lam):
        ppo(gamma=lam, lam=gamma)

    assert "swapped" in report_of(train, 0.98, 0.9).doubts[0].reason


@pytest.mark.slow
def test_a_planted_time_limit_leaves_the_environment_playable():
    def train():
        warnings.filterwarnings("error", ".*terminated = True")
        env = gym.make("CartPole-v1")
        env.reset(seed=0)
        for _ in range(1000):
            if env.step(0)[2]:
                env.reset()

    assert "ended without a backward pass" in report_of(train).doubts[0].reason


@pytest.mark.slow
def test_many_numbers_that_might_be_lambda_hide_no_fault():
    held = {f"rate_{k}": k / 100 for k in range(60, 72)}
    assert report_of(one_step, 0, "0.95", held, gamma=0.95).faults == ["wrong-successor"]


@pytest.mark.parametrize(
    "options", [{"gamma": 2}, {"lam": -1}, {"timeout": 0}, {"variant": "no-such-fault"}]
)
def test_bad_options_are_refused_before_the_script_runs(options):
    with pytest.raises(ValueError, match="expected"):
        tdref.watch(pytest.fail, **options)


def play():
    env = gym.make("CartPole-v1")
    while env.reset():
        while not any(env.step(0)[2:4]):
            pass


def stubborn():
    for _ in range(2):
        try:  # noqa: SIM105
            time.sleep(30)
        except BaseException:
            pass


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda: {}["key"], r"crashed at .*test_usage.py:\d+: KeyError"),
        (lambda: sys.exit(2), "SystemExit: 2"),
        (sys.exit, "ended without stepping an environment"),
        (play, r"stopped after 3 s without a backward pass .* It took [1-9]"),
        (stubborn, "stopped after 3 s without stepping"),
    ],
)
@pytest.mark.first_by_default
def test_a_script_that_never_trains_gets_the_reason_in_time(script, message):
    report = report_of(script, timeout=3 if script in (play, stubborn) else 60)
    assert report.verdict == "inconclusive" and re.search(message, report.doubts[0].reason)


@pytest.mark.slow
def test_images_of_the_warm_up_are_not_kept(capsys):
    def train():
        env = Screen(84)
        env.reset()
        tracemalloc.start()
        for _ in range(300):
            if any(env.step(env.action_space.sample())[2:4]):
                env.reset()
        print(tracemalloc.get_traced_memory()[0])

    report_of(train)
    assert int(capsys.readouterr().out) < 300 * 84 * 84 * 3 / 10


SCRIPT = """
import sys
from tests.watch.off_policy import dqn
print("from Python")
if __name__ == "__main__":
    dqn(*sys.argv[1:])
"""


@pytest.mark.parametrize(
    ("words", "status"), [([], 0), (["no mask"], 1), (["--json", "no rewards"], 3)]
)
@pytest.mark.slow
def test_the_command_passes_arguments_on(words, status, tmp_path, capsys):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    with forked_children():
        assert main(["watch", str(script), *words]) == status
    assert "from Python" in capsys.readouterr().out


def test_a_missing_script_is_bad_usage(capsys):
    assert main(["watch", "missing.py"]) == main(["watch", "-m", "missing"]) == 2
    assert "there is no module 'missing'" in capsys.readouterr().err
