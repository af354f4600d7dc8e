"""`check` on PPO's loss, in the forms in which people write it."""

import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tdref
from tdref.oracle.check.vectors import vectors
from tests.acceptance.subjects import verdict

SLOW = pytest.mark.slow


def losses(ratio, advantages, low=0.2, high=0.2):
    return torch.max(-advantages * ratio, -advantages * ratio.clamp(1 - low, 1 + high))


def with_synonyms(newlogprob, logp_old, adv, clip_coef=0.2):
    return losses((newlogprob - logp_old).exp(), adv, clip_coef, clip_coef).mean()


def summed(log_probs, old_log_probs, advantages):
    return losses((log_probs - old_log_probs).exp(), advantages).sum()


def divides_probabilities(log_probs, old_log_probs, advantages):
    return losses(log_probs.exp() / (old_log_probs.exp() + 1e-10), advantages).mean()


def chooses_a_limit_by_sign(log_ratio, advantages, eps):
    limits = torch.where(advantages > 0, 1 + eps, 1 - eps) * advantages
    return -torch.min(log_ratio.exp() * advantages, limits).mean()


def with_optional_mask(log_probs, old_log_probs, advantages, action_mask=None, clip_high=None):
    terms = losses((log_probs - old_log_probs).exp(), advantages, 0.2, clip_high or 0.2)
    return terms.mean() if action_mask is None else terms[action_mask].mean()


def one_advantage_for_each_response(per_token_logps, old_logps, advantages, completion_mask):
    terms = losses((per_token_logps - old_logps).exp(), advantages.unsqueeze(1))
    return (terms * completion_mask).sum() / completion_mask.sum()


def in_jax_from_ratios(prob_ratios, adv, epsilon):
    return -jnp.minimum(prob_ratios * adv, prob_ratios.clip(1 - epsilon, 1 + epsilon) * adv).mean()


def check(subject, **options):
    return verdict(subject, "ppo_loss", **{"max_steps": 24} | options)


@pytest.mark.parametrize(
    "subject",
    [
        with_synonyms,
        summed,
        divides_probabilities,
        chooses_a_limit_by_sign,
        with_optional_mask,
        one_advantage_for_each_response,
        tdref.ppo_loss,
    ],
)
def test_right_code_passes(subject):
    report = check(subject)
    assert report.passed, report


@SLOW
def test_jax():
    def inverted(log_probs, old_log_probs, advantages):
        return in_jax_from_ratios(jnp.exp(old_log_probs - log_probs), advantages, 0.2)

    assert check(in_jax_from_ratios, array="jax", max_steps=8).passed
    assert check(inverted, array="jax", max_steps=8).faults == ["ratio-inverted"]


@pytest.mark.parametrize(
    "wrong_losses",
    [
        lambda log_ratio, advantages: losses(log_ratio.exp(), advantages, high=0.201),
        lambda log_ratio, advantages: losses(log_ratio.exp(), advantages, low=0.199),
        lambda log_ratio, advantages: losses(log_ratio.clamp(-2, 2).exp(), advantages),
        lambda log_ratio, advantages: losses(log_ratio.exp(), advantages.clamp(-100, 100)),
        lambda log_ratio, advantages: losses(1 + log_ratio.tanh(), advantages),
    ],
    ids=["high", "low", "clamped-log-ratio", "clamped-advantages", "tanh"],
)
@SLOW
def test_a_fault_that_has_no_name_is_a_mismatch_without_one(wrong_losses):
    report = check(lambda log_ratio, advantages: wrong_losses(log_ratio, advantages).mean())
    assert (report.counterexample.kind, report.faults) == ("formula", []), report


def test_a_mean_of_sequences_is_found_on_a_batch_and_can_be_stated():
    def subject(log_ratio, advantages, mask):
        return ((losses(log_ratio.exp(), advantages) * mask).sum(-1) / mask.sum(-1)).mean()

    report = check(subject)
    assert report.faults == ["averaged-by-sequence"]
    assert 'would pass with fixed={"average": "sequences"}' in report.hints[-1]
    assert check(subject, fixed={"average": "sequences"}).passed


@SLOW
def test_a_mean_along_the_wrong_axis_does_not_pass_as_another_layout():
    def subject(log_ratio, advantages, mask):
        return ((losses(log_ratio.exp(), advantages) * mask).sum(0) / mask.sum(0)).mean()

    assert not check(subject, fixed={"average": "sequences"}).passed


@SLOW
def test_a_usual_clip_that_is_built_in_is_suggested():
    report = check(lambda ratio, advantages: losses(ratio, advantages, 0.1, 0.1).mean())
    assert 'would pass with fixed={"clip": 0.1}' in report.hints[-1]


@SLOW
def test_a_clip_high_of_none_is_tried():
    def subject(ratio, advantages, clip, clip_high=None):
        return losses(ratio, advantages, clip, clip_high or math.inf).mean()

    assert check(subject).counterexample.case.scalars["clip_high"] is None


def test_without_an_old_policy_the_ratio_is_1_and_the_pass_says_so():
    def subject(log_probs, advantages, detach=torch.detach):
        return losses((log_probs - detach(log_probs)).exp(), advantages).mean()

    with pytest.warns(tdref.CoverageWarning, match="ratios other than 1"):
        tdref.check(subject, against=tdref.ppo_loss, max_steps=8)
    report = check(lambda log_probs, advantages: subject(log_probs, advantages, torch.clone))
    assert report.faults == ["policy-gradient-zero"]


@SLOW
def test_against_a_loss_of_your_own():
    def halved_bound(log_probs, old_log_probs, advantages, action_mask):
        return with_optional_mask(log_probs, old_log_probs, advantages, action_mask, 0.1)

    for standard in (summed, halved_bound):
        assert verdict(standard, standard, max_steps=8).passed
    assert not verdict(with_optional_mask, halved_bound, max_steps=8).passed


def test_a_synonym_of_log_probs_is_not_guessed_for_the_target_of_sac():
    with pytest.raises(TypeError, match="log_prob"):
        tdref.check(lambda rewards, log_prob, gamma, temperature: rewards, against="sac_targets")


def test_vectors_hold_the_gradient():
    for case in vectors("ppo_loss")["cases"]:
        inputs = case["inputs"] | {"average": "tokens"}  # There is one sequence.
        log_probs = torch.tensor(np.log(inputs.pop("ratios")), requires_grad=True)
        tdref.ppo_loss(log_probs, old_log_probs=0 * log_probs, **inputs).backward()
        exact = [float(Fraction(entry)) for entry in case["exact"]["gradient"]]
        np.testing.assert_allclose(log_probs.grad, exact, rtol=0, atol=case["tolerance"]["float64"])
