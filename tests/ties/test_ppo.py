"""`ppo_loss` and its gradient have the values that the theorems give for each sample."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems.ppo import advantage, change, clip_high, clip_low, old, ratio
from tests.ties.agreement import bounds, claim

few = settings(max_examples=15)
# An odd number of 16ths is never a bound, where the gradient would jump.
ratios = st.integers(0, 24).map(lambda count: Fraction(2 * count + 1, 16))
clips = st.integers(1, 7).map(lambda count: Fraction(count, 8))
sizes = st.integers(1, 32).map(lambda count: Fraction(count, 8))
advantages = st.integers(-32, 32).map(lambda count: Fraction(count, 8))


def objective_and_slope(values):
    """Minus the loss of one sample, and its derivative in the log-probability."""
    log_probs = torch.tensor([math.log(values[ratio])], dtype=torch.float64, requires_grad=True)
    objective = -tdref.ppo_loss(
        log_probs,
        old_log_probs=[0],
        advantages=[values[advantage]],
        clip=values[clip_low],
        clip_high=values[clip_high],
    )
    objective.backward()
    return objective.item(), log_probs.grad.item()


@few
@given(st.lists(st.tuples(ratios, advantages), min_size=1, max_size=6), clips, clips)
def test_ppo_objective(samples, low, high):
    proved = []
    for rho, gain in samples:
        values = {ratio: rho, advantage: gain, clip_low: low, clip_high: high}
        model = Valuation(values)
        proved.append(model(claim("P1", "A good action" if gain >= 0 else "A bad action").right))
        pessimistic, unclipped = bounds(claim("P1", "A pessimistic bound"), model)
        assert objective_and_slope(values)[0] == pytest.approx(pessimistic)
        assert unclipped == rho * gain

    rhos, gains = np.array(samples, float).T
    loss = tdref.ppo_loss(
        np.log(rhos) - 1, old_log_probs=0 * rhos - 1, advantages=gains, clip=low, clip_high=high
    )
    assert loss == pytest.approx(-sum(proved) / len(proved))


@pytest.mark.parametrize(
    ("title", "sign", "is_flat"),
    [
        ("A good action that has risen enough", 1, True),
        ("Any other good action", 1, False),
        ("A bad action that has fallen enough", -1, True),
        ("Any other bad action", -1, False),
    ],
)
@few
@given(data=st.data(), size=sizes, low=clips, high=clips)
def test_ppo_on_each_side_of_a_bound(title, sign, is_flat, data, size, low, high):
    bound = 1 + high if sign > 0 else 1 - low
    is_above = is_flat == (sign > 0)
    share = data.draw(st.integers(1, 7)) * Fraction(1, 8)
    rho = bound / share if is_above else bound * share
    values = {ratio: rho, advantage: sign * size, clip_low: low, clip_high: high}
    proved = Valuation(values)(claim("P1", title).right)
    # The derivative of ρ·A in log ρ is ρ·A again.
    assert objective_and_slope(values) == pytest.approx((proved, 0 if is_flat else proved))


@few
@given(advantages, clips, clips, st.sampled_from([-7, -2, 1, 5]))
def test_ppo_near_the_old_policy(gain, low, high, count):
    relative_change = Fraction(count, 64)
    values = {advantage: gain, clip_low: low, clip_high: high}
    model = Valuation(values | {old: Fraction(1, 2), change: relative_change / 2})
    proved = model(claim("P2", "The policy gradient").right)
    before, slope = objective_and_slope(values | {ratio: 1})
    after, _ = objective_and_slope(values | {ratio: 1 + relative_change})
    assert after - before == pytest.approx(proved)
    assert slope == pytest.approx(proved / relative_change)
