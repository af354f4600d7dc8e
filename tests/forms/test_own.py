"""`against=` may be the user's own function."""

import numpy as np
import pytest
import torch

import tdref
from tdref.cli import main
from tests.forms import written
from tests.oracle.subjects import amax_loss, failure, plain_gae

pytestmark = pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")


def slow(rew_buf, dones, discount):
    """Not one of tdref's: rewards are clipped."""
    returns = [0.0]
    for reward, done in zip(rew_buf[::-1], dones[::-1], strict=True):
        returns.append(min(reward, 1) + (0 if done else discount * returns[-1]))
    return returns[:0:-1]


def fast(rewards, masks, gamma, limit=1):
    out = rewards.clamp(max=limit)
    for t in reversed(range(out.shape[1] - 1)):
        out[:, t] += gamma * masks[:, t] * out[:, t + 1]
    return out


@pytest.mark.sweep
def test_two_functions_in_different_names_and_forms():
    options = {"names": {"rew_buf": "rewards"}, "max_steps": 130}
    report = tdref.check(fast, against=slow, **options)
    assert str(report).startswith("fast matches slow on")
    assert (report.reference, report.reading["layout"]) == ("slow", "BT")

    report = failure(lambda rewards, masks, gamma: fast(rewards, masks, gamma, 2), slow, **options)
    assert (report.faults, report.counterexample.expected) == ([], 1)


def test_tdrefs_own_answer_does_not_pass_for_a_function_that_departs_from_it():
    def subject(last_value, rewards, continues, values, gamma, lam):
        successors = np.append(values[1:], last_value)
        ends = {"terminated": ~continues}
        return tdref.lambda_returns(rewards, next_values=successors, gamma=gamma, lam=lam, **ends)

    assert tdref.check(subject, against=written.compute_gae, max_steps=20).passed
    report = failure(tdref.lambda_returns, written.compute_gae, max_steps=20)
    assert report.faults == []
    assert report.counterexample.case.rows["truncated"].any()


@pytest.mark.slow
def test_a_fault_in_long_input_is_found():
    def chunked(**arguments):
        arguments["truncated"][255::256] = True
        return tdref.gae(**arguments)

    assert failure(chunked, plain_gae).counterexample.case.shape == (257, 1)


@pytest.mark.slow
def test_normalised_outputs():
    def subject(rewards, values, mask, gamma, lam, ddof=1):
        raw = tdref.token_gae(rewards, values=values, mask=mask, gamma=gamma, lam=lam, time_axis=1)
        return (raw - raw[mask].mean()) / np.sqrt(raw[mask].var(ddof=ddof) + 1e-8), raw + values

    options = {"layout": "BT", "max_steps": 20}
    assert tdref.check(subject, against=written.token_advantages, **options).passed
    other = lambda rewards, values, mask, gamma, lam: subject(rewards, values, mask, gamma, lam, 0)  # noqa: E731
    assert failure(other, written.token_advantages, **options).faults == []


@pytest.mark.slow
def test_a_family_lends_no_formula():
    def centred(values, mask):
        return (values - values[mask].mean()) * mask

    assert tdref.check(centred, against=centred, max_steps=8).passed
    assert failure(lambda values, mask: tdref.whiten(values, mask=mask), centred, max_steps=8)


@pytest.mark.slow
def test_a_table_and_a_loss():
    def mine(q, transitions, alpha, gamma):
        return tdref.q_learning(q, transitions=transitions, alpha=alpha, gamma=gamma)

    assert tdref.check(tdref.q_learning, against=mine, fixed={"n": 1}, max_steps=8).passed
    assert failure(tdref.sarsa, mine, fixed={"n": 1}, max_steps=8).counterexample.entry
    assert tdref.check(amax_loss, against=amax_loss, max_steps=8).passed
    with torch.no_grad():
        assert tdref.check(amax_loss, against=amax_loss, max_steps=4).passed


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("against", "message"),
    [
        (lambda prizes, gamma, lam: 0, "cannot be called.*`prizes`"),
        (lambda deltas, gamma, lam: deltas.nothing, "(?s)cannot be called.*AttributeError"),
        (lambda deltas, gamma, lam: deltas + 0 / lam, "(?s)the reference .* fails.*ZeroDivision"),
    ],
)
def test_a_reference_that_does_not_run_is_no_mismatch(against, message):
    with pytest.raises(ValueError, match=message):
        tdref.check(lambda td_errors, gamma, lam: td_errors, against=against, max_steps=8)


@pytest.mark.slow
def test_on_the_command_line():
    options = ["--against", f"{__file__}:slow", "--names", "rew_buf=rewards", "--max-steps", "4"]
    assert main(["check", f"{__file__}:fast", *options]) == 0
