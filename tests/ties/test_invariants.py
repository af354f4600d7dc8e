"""tdref's multi-step methods are the proved weighted sum, and keep its three invariants."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import Valuation
from proofs.theorems import invariants, off_policy
from proofs.theorems.notation import N, V, j, k, t
from tdref.strategies import arguments_for, exact, tables
from tests.ties.agreement import bounds, claim, given_lists

few = settings(max_examples=8)
cases = arguments_for(tdref.vtrace, max_steps=6, max_batch_axes=0).map(exact)
surprises = st.sampled_from([Fraction(3), Fraction(-5, 2)])
ROLLOUT = "rewards", "next_values", "gamma", "terminated", "truncated"


def by_gae(case):
    """Each method gives its targets minus its estimates, its weights ω and its coefficients c."""
    rollout, ones = {name: case[name] for name in (*ROLLOUT, "values")}, 0 * case["rewards"] + 1
    return tdref.gae(**rollout, lam=case["lam"]), ones, case["lam"] * ones


def by_n_steps(case):
    rollout, ones = {name: case[name] for name in (*ROLLOUT, "values")}, 0 * case["rewards"] + 1
    return tdref.n_step_advantages(**rollout, n=len(ones)), ones, ones


def by_vtrace(case):
    rho, c = (np.minimum(case["ratios"], case[clip]) for clip in ("rho_max", "c_max"))
    return tdref.vtrace(**case)[0] - case["values"], rho, case["lam"] * c


def by_retrace(case):
    rollout = {name: case[name] for name in (*ROLLOUT, "lam", "ratios")}
    targets = tdref.retrace(**rollout, action_values=case["values"])
    next_ratios = np.roll(np.minimum(case["ratios"], 1), -1)
    return targets - case["values"], 0 * targets + 1, case["lam"] * next_ratios


METHODS = {"GAE": by_gae, "N-step returns": by_n_steps, "V-trace": by_vtrace, "Retrace": by_retrace}
each_method = pytest.mark.parametrize("method", METHODS)


def changes_and_model(method, case, more_values=None):
    changes, own_weights, coefficients = METHODS[method](case)
    values = given_lists(case).values | (more_values or {})
    values |= {invariants.own_weight: list(own_weights), invariants.coefficient: list(coefficients)}
    return changes, Valuation(values | {off_policy.action_value: values[V]})


def planted(method, case, step=0, surprise=0):
    """The critic is right, but for one extra reward."""
    rewards = case["values"] - case["gamma"] * ~case["terminated"] * case["next_values"]
    rewards[step] += surprise
    return changes_and_model(method, case | {"rewards": rewards}, {invariants.surprise: surprise})


@each_method
@few
@given(cases, st.data())
def test_the_weighted_sum(method, case, data):
    extra = exact(data.draw(tables(case["rewards"].shape)))
    changes, model = changes_and_model(method, case, {invariants.extra: list(extra)})
    raised, *_ = METHODS[method](case | {"rewards": case["rewards"] + extra})
    for step, change in enumerate(changes):
        at = {t: step, N: len(changes) - step}
        assert change == model(claim("I4", "The weighted sum"), at)
        assert change == model(claim("I4", method), at)
        assert raised[step] - change == model(claim("I4", "Extra rewards"), at)


@each_method
@few
@given(cases)
def test_a_right_critic(method, case):
    changes, model = planted(method, case)
    for step, change in enumerate(changes):
        assert change == model(claim("I1", "A right critic"), {t: step, N: len(changes) - step})


@each_method
@few
@given(cases, surprises)
def test_a_surprise_stays_in_its_past(method, case, surprise):
    ends = case["terminated"] | case["truncated"]
    for surprised in range(len(ends)):
        changes, model = planted(method, case, surprised, surprise)
        for step, change in enumerate(changes):
            if step > surprised:
                title, at = "A later step", {t: surprised, k: 0, j: step - surprised - 1}
            elif ends[step:surprised].any():
                title, at = "An earlier episode", {t: step, k: surprised - step}
            else:
                title, at = "How a surprise reaches an earlier step", {t: step, k: surprised - step}
            assert change == model(claim("I2", title), at | {N: len(ends) - step})


@each_method
@few
@given(cases, surprises)
def test_a_surprise_pulls_its_own_way(method, case, surprise):
    steps = len(case["rewards"])
    for surprised in range(steps):
        changes, model = planted(method, case, surprised, surprise)
        own = model(claim("I3", "Its own step"), {t: surprised, k: 0, N: steps - surprised})
        assert changes[surprised] == own
        for step in range(surprised + 1):
            at = {t: step, k: surprised - step, N: steps - step}
            assert bounds(claim("I3", "The direction"), model, at) == (0, surprise * changes[step])
