"""The estimators return the values of the proved expressions."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tdref
from proofs.evaluate import SERIES_HEAD, Valuation
from proofs.predictions import ROW_BY_ROW, Given, predict
from proofs.theorems.notation import N, V, gamma, k, lam, m, r, t
from proofs.theorems.returns import U
from tdref.strategies import arguments_for, rollouts
from tests.proofs.sampling import function_name, sampled
from tests.ties.agreement import assert_all_paths_give, by_sequence, claim, converted

WITH_PER_STEP_RATES = [estimator for estimator in ROW_BY_ROW if estimator is not tdref.ewma]
few = settings(max_examples=12)
one_episode = rollouts(ends=False, max_steps=SERIES_HEAD - 1, max_batch_axes=1)


def assert_as_predicted(estimator, case):
    assert_all_paths_give(by_sequence(partial(predict, estimator), case), estimator, case)


@sampled("estimator", ROW_BY_ROW, default=["gae", "token_gae"], id_of=function_name)
@given(data=st.data())
def test_estimator(estimator, data):
    assert_as_predicted(estimator, data.draw(arguments_for(estimator, one_critic=False)))


@few
@given(rollouts(dtype="float32"))
def test_gae_in_float32(case):
    assert_as_predicted(tdref.gae, case)


@sampled("estimator", WITH_PER_STEP_RATES, default=["gae"], id_of=function_name)
@few
@given(data=st.data())
def test_estimator_with_per_step_rates(estimator, data):
    cases = arguments_for(estimator, one_critic=False, per_step=True, max_batch_axes=1)
    assert_as_predicted(estimator, data.draw(cases))


@sampled("name", ["gae", "n_step_returns", "vtrace"], default=["gae"])
@pytest.mark.parametrize("time_axis", [0, 1])
@few
@given(data=st.data())
def test_a_rollout_large_enough_for_the_vector_loops(name, time_axis, data):
    """Copies of one short rollout, each cut off from the next, repeat its results."""

    def tiled(array):
        copies = np.tile(array[..., None, :], (37, 61))
        return np.ascontiguousarray(np.moveaxis(copies, -1, time_axis - 2))

    estimator = getattr(tdref, name)
    case = data.draw(arguments_for(estimator, one_critic=False, max_batch_axes=0))
    expected = by_sequence(partial(predict, estimator), case).astype(float)
    case["truncated"][-1] = True
    result = estimator(**converted(case, tiled) | {"time_axis": time_axis})
    np.testing.assert_allclose(result, tiled(expected), rtol=0, atol=1e-11)


def in_one_episode(expression, case, longest=SERIES_HEAD):
    """An expression of section A at each row, where every length is the number of rows left."""

    def rows(rewards, values, next_values, **rest):
        critic = [*values, next_values[-1]]
        # One more reward, equal to the last value, makes every δ past the end 0.
        given = {r: [*rewards, critic[-1]], V: critic, U: critic}
        model = Valuation(given | {gamma: rest["gamma"], lam: rest["lam"]})
        lengths = (min(len(rewards) - row, longest) for row in range(len(rewards)))
        return [model(expression, {t: row, N: n, k: n, m: n}) for row, n in enumerate(lengths)]

    return by_sequence(rows, case)


def without(case, *names):
    return {name: value for name, value in case.items() if name not in names}


@few
@given(one_episode, st.integers(1, 4))
def test_one_episode(case, n):
    unrolled, telescoped = claim("A1", "Unrolling").right, claim("A2", "Telescoping")
    for_returns = without(case, "values", "lam")
    assert_all_paths_give(in_one_episode(unrolled, case), tdref.discounted_returns, for_returns)
    expected = in_one_episode(unrolled, case, n)
    assert_all_paths_give(expected, tdref.n_step_returns, for_returns | {"n": n})
    expected = in_one_episode(telescoped, case, n)
    assert_all_paths_give(expected, tdref.n_step_advantages, without(case, "lam") | {"n": n})
    two_steps = in_one_episode(claim("A2", "Two steps"), case)
    assert_all_paths_give(two_steps, tdref.n_step_advantages, without(case, "lam") | {"n": 2})
    errors = in_one_episode(telescoped.right, case, 1)
    assert_all_paths_give(errors, tdref.td_errors, without(case, "lam", "truncated", "time_axis"))
    assert_all_paths_give(in_one_episode(claim("A4", "Finite GAE"), case), tdref.gae, case)
    summed = in_one_episode(claim("A7", "The loop").right, case)
    assert_all_paths_give(summed, tdref.gae, case)
    rest = without(case, "rewards", "values", "next_values")
    result = tdref.gae_from_td_errors(errors.astype(float), **rest)
    np.testing.assert_allclose(result, summed.astype(float), rtol=0, atol=1e-11)


@few
@given(one_episode.filter(lambda case: case["lam"] < 1))
def test_infinite_mixture(case):
    assert_all_paths_give(in_one_episode(claim("A5", "Infinite GAE"), case), tdref.gae, case)


@few
@given(one_episode)
def test_ends_of_lambda(case):
    for end in (0, 1):
        expected = in_one_episode(claim("A6", f"λ = {end}").right, case)
        assert_all_paths_give(expected, tdref.gae, case | {"lam": float(end)})


@pytest.mark.parametrize("id", ["A9", "C1"])
@few
@given(data=st.data())
def test_lambda_return_is_gae_plus_value(id, data):
    case = data.draw(rollouts(per_step=id == "C1"))
    proved = claim(id, "λ-return from GAE").right
    expected = by_sequence(lambda **lists: Given(**lists).at_rows(proved), case)
    assert_all_paths_give(expected, tdref.lambda_returns, without(case, "values"))


@pytest.mark.slow
@pytest.mark.parametrize("id", ["C3", "C1"])
@few
@given(data=st.data())
def test_published_vtrace(id, data):
    case = data.draw(arguments_for(tdref.vtrace, per_step=id == "C1"))
    published = claim(id, "V-trace").right + V(t)
    expected = by_sequence(lambda **lists: Given(**lists).at_rows(published), case)
    assert_all_paths_give(expected, lambda **arguments: tdref.vtrace(**arguments)[0], case)
