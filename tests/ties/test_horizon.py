"""The weights of tdref's GAE and traces, and the growth of rounding errors, are those proved."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import SERIES_HEAD, Valuation
from proofs.theorems import rounding
from proofs.theorems.notation import N, V, gamma, k, lam, n, r, t
from tdref.horizon import effective_horizon
from tdref.oracle.case import Case
from tdref.oracle.references import REFERENCES
from tdref.strategies import exact, rollouts, tables
from tests.ties.agreement import bounds, claim, given_lists

few = settings(max_examples=12)
any_rate = st.fractions(0, 1, max_denominator=10)
fading = st.fractions(0, Fraction(9, 10), max_denominator=10)
ENDLESS = 400  # After so many steps, a weight of 0.9 a step is below the precision of a float.


def assert_close(fraction, number):
    np.testing.assert_allclose(number, float(fraction), rtol=0, atol=1e-11)


@few
@given(any_rate, fading, st.integers(0, 12))
def test_weights_of_gae(either, below_one, steps):
    """With errors of 1 from step k on, the first advantage is the weight that lies there."""

    def weight_beyond(first, discount, decay):
        errors = (np.arange(ENDLESS) >= first).astype(float)
        return tdref.gae_from_td_errors(errors, gamma=float(discount), lam=float(decay))[0]

    model = Valuation({gamma: either, lam: below_one, k: steps})
    assert_close(model(claim("A14", "The effective horizon")), weight_beyond(0, either, below_one))
    for title in ("The weight beyond k steps", "The share beyond k steps"):
        assert_close(model(claim("A14", title)), weight_beyond(steps, either, below_one))
    model = Valuation({gamma: below_one, lam: either, k: steps})
    discounted = claim("A14", "The weight beyond k steps, where γ is below 1")
    assert_close(model(discounted), weight_beyond(steps, below_one, either))


@pytest.mark.slow
@few
@given(any_rate, fading, st.integers(0, 12))
def test_weights_of_a_trace(discount, decay, steps):
    """From a table of 0 with α = 1, a last reward of 1 leaves each state's trace in the table."""
    walk = [tdref.Transition(state, 0, 0, state + 1, 0) for state in range(ENDLESS)]
    walk[-1] = walk[-1]._replace(reward=1)
    rates = {"alpha": 1, "gamma": float(discount), "lam": float(decay)}
    traces = tdref.sarsa_lambda(np.zeros((ENDLESS + 1, 1)), transitions=walk, **rates)
    model = Valuation({gamma: discount, lam: decay, k: steps})
    assert_close(model(claim("A14", "The weight beyond k steps")), traces[: ENDLESS - steps].sum())


@few
@given(tables((2, SERIES_HEAD - 1)), fading)
def test_endless_return(numbers, discount):
    """The last reward and value repeat for ever."""
    rewards, values = np.pad(numbers, [(0, 0), (0, ENDLESS)], mode="edge")
    critic = {"next_values": values[1:], "gamma": float(discount)}
    model = Valuation(exact({r: rewards.tolist(), V: values.tolist()}) | {gamma: discount, t: 0})
    proved = model(claim("A15", "λ = 1, endless"))
    assert_close(proved, tdref.gae(rewards[:-1], values=values[:-1], lam=1, **critic)[0])
    assert_close(proved, tdref.discounted_returns(rewards[:-1], **critic)[0] - values[0])


def growth_of_the_tolerance(case):
    """How many steps' rounding errors `tdref.check` allows in GAE on this rollout."""
    rows = {name: value[:, None] for name, value in case.items() if np.ndim(value)}
    scalars = {name: value for name, value in case.items() if name not in rows}
    return REFERENCES["gae"].error_growth(Case(rows, scalars), has_fault=False)


def rounding_bounds(id, case, data, rates):
    """Each step's bound, once tdref is seen to err as the theorem says."""
    case = exact(case)
    errors = exact(data.draw(tables(case["rewards"].shape))) / 1024
    # To add an error to a step's result is to add it to that step's reward.
    strayed = abs(tdref.gae(**case | {"rewards": case["rewards"] + errors}) - tdref.gae(**case))
    given = {rounding.rounding_error: list(errors), rounding.largest_rounding: abs(errors).max()}
    model, steps = Valuation(given_lists(case).values | given | rates), len(errors)
    proved = [bounds(claim(id, "Rounding"), model, {t: i, N: steps - i}) for i in range(steps)]
    assert [size for size, _ in proved] == list(strayed)
    return abs(errors).max(), proved[0][1]


@few
@given(rollouts(max_batch_axes=0), st.data())
def test_rounding(case, data):
    steps, decay = len(case["rewards"]), case["gamma"] * case["lam"]
    largest, bound = rounding_bounds("A16", case, data, {})
    assert_close(bound, float(largest) * growth_of_the_tolerance(case))
    for title, rate in [("γλ is below 1", Fraction(decay) * 15 / 16), ("γλ is 1", 1)]:
        model = Valuation({gamma: rate, lam: 1, n: steps})
        proved = model(claim("A16", f"The horizon, where {title}"))
        assert_close(proved, effective_horizon(float(rate), steps))


@few
@given(rollouts(per_step=True, max_batch_axes=0), st.data())
def test_rounding_with_per_step_rates(case, data):
    slowest = np.max(exact(case["gamma"]) * exact(case["lam"]))
    largest, bound = rounding_bounds("A17", case, data, {gamma: slowest, lam: 1})
    assert_close(bound, float(largest) * growth_of_the_tolerance(case))
