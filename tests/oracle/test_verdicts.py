"""Right code passes, what could not be compared does not, and nothing said is false."""

from functools import partial

import numpy as np
import pytest
import torch

import tdref
from tdref import pipelines
from tests.oracle.subjects import amax_loss, edited, failure, plain_gae, ppo_gae


def doubt(subject, against=tdref.gae, **options):
    with pytest.raises(tdref.Inconclusive) as raised:
        tdref.check(subject, against=against, **options)
    report = raised.value.report
    assert str(report).endswith(report.doubts[-1].remedy)
    return report.doubts[-1]


def through_a_normaliser(function, mean=4.5):
    def subject(values, next_values, **others):
        values, next_values = ((v - mean) / 3.5 * 3.5 + mean for v in (values, next_values))
        return function(values=values, next_values=next_values, **others)

    return subject


@pytest.mark.first_by_default
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mean", [0.3, 4.5, -100.0])
def test_a_value_normaliser_passes(mean, dtype):
    report = tdref.check(through_a_normaliser(tdref.gae, mean), against=tdref.gae, dtype=dtype)
    assert report.not_covered[-1].startswith("errors below")


def test_a_fault_behind_a_value_normaliser_is_named():
    def faulty(terminated, truncated, **others):
        return tdref.gae(terminated=terminated | truncated, **others)

    assert failure(through_a_normaliser(faulty)).faults == ["truncation-as-termination"]


@pytest.mark.slow
def test_other_code_is_held_to_tiny_numbers_too():
    assert failure(edited(lambda a, _: a * (abs(a) > 1e-9))).counterexample.got == 0


def test_a_gradient_into_a_separate_target_network_is_a_note():
    def subject(network, target_network, states, actions, rewards, next_states, terminated, gamma):
        targets = rewards + gamma * ~terminated * target_network(next_states).amax(1)
        return (network(states).gather(1, actions[:, None])[:, 0] - targets).square().mean()

    report = tdref.check(subject, against=tdref.dqn_loss, max_steps=8)
    assert "reaches the target network" in report.notes[0]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_loss_is_checked_where_gradients_are_off(mode):
    with mode():
        assert tdref.check(amax_loss, against=tdref.dqn_loss, max_steps=8).passed
        assert not torch.is_grad_enabled()


def with_plain_returns(
    rewards, values, next_values, terminated, truncated, gamma, lam, fault=False
):
    rollout = rewards, values, next_values, terminated | (truncated & fault), truncated, gamma
    return plain_gae(*rollout, lam), plain_gae(*rollout, 1) + values


@pytest.mark.slow
def test_plain_discounted_returns_may_stand_beside_gae():
    outputs = ("advantages", "returns")
    report = tdref.check(with_plain_returns, against=tdref.gae, returns=outputs)
    assert "plain discounted returns" in report.notes[0]
    assert tdref.check(with_plain_returns, against=tdref.gae).reading == {"returns": outputs}
    faulty = partial(with_plain_returns, fault=True)
    assert failure(faulty, returns=outputs).faults == ["truncation-as-termination"]
    failure(with_plain_returns, returns=(None, "returns"))  # Alone, they are not GAE's.


def test_whitened_token_returns_need_no_critic():
    def subject(rewards, mask, gamma):
        zeros = np.zeros_like(rewards)
        returns = tdref.token_gae(rewards, values=zeros, mask=mask, gamma=gamma, lam=1, time_axis=1)
        return (returns - returns[mask].mean()) / (returns[mask].std() + 1e-8)

    options = {"returns": "normalized_advantages", "layout": "BT", "fixed": {"lam": 1}}
    report = tdref.check(subject, against=tdref.token_gae, **options)
    assert "a critic other than 0, since the function takes no `values`" in report.not_covered


@pytest.mark.slow
def test_what_tdref_did_for_the_subject_is_listed():
    def subject(bootstrapped_rewards, values, last_value, dones, gamma, lam):
        return ppo_gae(bootstrapped_rewards, values, last_value, dones, gamma, lam)

    assert "did the time-limit bootstrap" in tdref.check(subject, against=tdref.gae).trusted[0]
    declared = tdref.check(ppo_gae, against=tdref.gae, variant="truncation-as-termination")
    assert declared.trusted == ["truncation-as-termination is intended"]
    assert "in your training, `rewards` holds rewards with γ·V′" in failure(ppo_gae).hints[0]


def test_a_missing_package_is_a_usage_error():
    with pytest.raises(ModuleNotFoundError):
        tdref.check(edited(lambda a, _: __import__("no_such_package")), against=tdref.gae)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without CUDA")
@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (plain_gae, {"array": "torch", "device": "cuda"}),
        (plain_gae, {"array": "jax", "device": "gpu"}),
        (edited(lambda a, _: torch.as_tensor(a).cuda()), {}),
    ],
)
def test_a_missing_device_is_a_usage_error(subject, options):
    with pytest.raises(ValueError, match="device"):
        tdref.check(subject, against=tdref.gae, **options)


def test_half_precision_passes_only_if_nothing_but_the_result_is_rounded():
    options = {"array": "torch", "dtype": "bfloat16", "max_steps": 130}
    assert tdref.check(tdref.gae, against=tdref.gae, **options).passed
    assert doubt(plain_gae, dtype="float16", layout="TB").remedy == 'dtype="float32"'
    doubt(edited(lambda a, _: a * 1.02), **options)


def test_an_option_that_is_wrong_at_one_value_gets_no_hint_to_pin_it():
    def subject(samples, lam, debias):
        return tdref.ewma(samples, lam=lam, debias=debias) * (1.5 if debias else 1)

    assert failure(subject, tdref.ewma).hints == []


@pytest.mark.slow
def test_wrong_rows_that_share_a_position_are_said_to_first():
    def doubled(advantages, _):
        advantages[-2:-1] *= 2
        return advantages

    report = failure(edited(doubled))
    assert str(report).splitlines()[2] == report.pattern == "Every wrong row is at T − 2."


@pytest.mark.slow
def test_an_error_that_starts_at_a_kind_of_end_is_said_to():
    def subject(rewards, terminated, **others):
        return tdref.gae(rewards * ~terminated, terminated=terminated, **others)

    assert (
        failure(subject).pattern
        == "In every stretch of consecutive wrong rows, the last one is terminated."
    )


def returning(kept):
    """A right pipeline, of whose rows only `kept(case)` come back."""

    def subject(case):
        names = ("rewards", "values", "next_values", "terminated", "truncated", "gamma", "lam")
        advantages, rows = plain_gae(*map(case.view, names)), kept(case)
        return pipelines.as_rows(case, case.observations[rows], advantages[rows])

    return subject


@pytest.mark.first_by_default
@pytest.mark.parametrize("rows", [slice(-1, None), slice(1, None), slice(-1), slice(0)])
def test_rows_that_never_come_back_are_a_fault(rows):
    assert failure(returning(lambda case: rows), max_steps=8).faults == ["steps-never-sampled"]


def test_an_unfinished_episode_that_is_withheld_is_inconclusive_until_it_is_closed():
    subject = returning(lambda case: case.dones[::-1].cumsum()[::-1] > 0)
    assert doubt(subject, max_steps=8).remedy.startswith("case = tdref.pipelines.closed(case)")
    assert tdref.check(lambda case: subject(pipelines.closed(case)), against=tdref.gae).passed


@pytest.mark.first_by_default
@pytest.mark.parametrize("bias", [1e-5, -1e-7])
def test_a_small_constant_is_not_taken_for_a_normalisers_rounding(bias):
    failure(edited(lambda advantages, _: advantages + bias), max_steps=8)


@pytest.mark.slow
def test_only_a_pipeline_may_mask_rows_as_still_waiting():
    def subject(**arguments):
        returns = tdref.n_step_returns(**arguments)
        return np.ma.masked_array(returns, np.arange(len(returns)) == len(returns) - 1)

    failure(subject, tdref.n_step_returns, max_steps=8)


def test_plain_returns_do_not_excuse_an_ignored_lambda_of_the_critic():
    def subject(rewards, values, next_values, terminated, truncated, gamma, lam, critic_lam):
        return with_plain_returns(rewards, values, next_values, terminated, truncated, gamma, lam)

    report = failure(subject, returns=("advantages", "returns"), max_steps=8)
    assert report.counterexample.entry.startswith("returns")


def test_overwriting_the_critics_values_is_no_pass():
    def subject(values, **others):
        advantages = tdref.gae(values=values, **others)
        values += advantages
        return advantages

    assert "overwrites its input `values`" in doubt(subject, max_steps=8).reason
