"""The estimators for groups and for tokens return the values of the proved expressions."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tdref
from proofs.core.terms import ROOT
from proofs.evaluate import Valuation
from proofs.predictions import Given, predict
from proofs.theorems import groups, packing
from proofs.theorems.notation import i, n, t
from proofs.theorems.tokens import mask
from tdref.strategies import arguments_for, exact, rates, tables
from tests.ties.agreement import assert_all_paths_give, by_sequence, claim, converted
from tests.ties.test_estimators import assert_as_predicted

few = settings(max_examples=12)
masks = st.lists(st.booleans(), min_size=6, max_size=6).map(np.array)


def model_of(entries, **settings):
    """The first total is far out, which the theorems allow."""
    given = dict.fromkeys((groups.R, groups.X), entries.tolist()) | {n: len(entries)}
    given |= {getattr(groups, name): value for name, value in settings.items()}
    return Valuation(exact(given) | {ROOT: groups.nearest_root, groups.rough_total: 77}, seed=0)


def each_member(model, proved):
    return [model(proved, {t: row, i: row}) for row in range(model(n))]


def assert_close(floats, fractions):
    np.testing.assert_allclose(floats, np.array(fractions, float), rtol=1e-9, atol=1e-9)


@pytest.mark.slow
@few
@given(tables((7,)), st.integers(0, 1), tables(()))
def test_grpo(scores, ddof, shift):
    ids = np.array([4, 9, 4, 4, 9, 4, 9])
    centred = np.empty(7, object)
    for id in (4, 9):
        model = model_of(scores[ids == id], ddof=ddof, eps=0.25, shift=float(shift))
        centred[ids == id] = each_member(model, claim("E5", "Without scaling"))
        for title, moved in [("GRPO", scores), ("A shift changes nothing", scores + shift)]:
            result = tdref.grpo_advantages(moved, groups=ids, ddof=ddof, eps=0.25)[ids == id]
            assert_close(result, each_member(model, claim("E5", title)))
        assert_close(result.sum(), model(claim("E5", "The group's sum")))
    unscaled = {"scores": scores, "groups": ids, "scale": False}
    assert_all_paths_give(centred, tdref.grpo_advantages, unscaled)


@pytest.mark.slow
@pytest.mark.parametrize("function", [tdref.grpo_advantages, tdref.rloo_advantages, tdref.whiten])
@given(data=st.data())
def test_groups_of_any_size(function, data):
    """Groups of one and groups of equal scores too, of which the theorems say nothing."""
    case = converted(data.draw(arguments_for(function, rare=True)), np.ravel)
    assert_close(function(**case), predict(function, **converted(exact(case), np.ndarray.tolist)))


@few
@given(tables((5,)))
def test_rloo(scores):
    for title in ("RLOO", "The baseline"):
        expected = each_member(model_of(scores), claim("E6", title))
        case = {"scores": scores, "groups": np.zeros(5, int)}
        assert_all_paths_give(expected, tdref.rloo_advantages, case)


@pytest.mark.slow
@few
@given(tables((6,)), masks, st.integers(0, 1))
def test_whitening(values, kept, ddof):
    values = values + np.arange(6) / 7
    assume(kept.sum() > 1 and values[kept].std() > 1e-3)
    model = model_of(values, ddof=ddof, eps=0.25, mask=kept.tolist())
    for title, padding in [("Whitening", values), ("Padding changes nothing", np.nan)]:
        result = tdref.whiten(np.where(kept, values, padding), mask=kept, ddof=ddof, eps=0.25)
        assert_close(result, each_member(model, claim("E7", title)))
    assert_close(result.sum(), model(claim("E7", "The sum")))
    variance = tdref.whiten(values, mask=kept, ddof=ddof, eps=0)[kept].var(ddof=ddof)
    unit = claim("E7", "The variance")
    assert_close([variance] * 2, [model(unit.left), model(unit.right)])


@pytest.mark.slow
@few
@given(tables((6,)), masks.filter(any), tables(()), rates())
def test_token_rewards(kl, kept, score, rate):
    given = {packing.kl: kl.tolist(), packing.score: float(score), packing.beta: rate}
    model = Valuation(exact(given | {mask: kept.tolist()}))
    expected = [model(claim("E8", "One token's reward"), {t: row, n: 5 - row}) for row in range(6)]
    case = {"kl": kl, "scores": float(score), "kl_coef": rate, "mask": kept}
    assert_all_paths_give(expected, tdref.token_rewards, case)
    total = tdref.token_rewards(**exact(case)).sum()
    assert total == model(claim("E8", "The sum of the rewards"), {n: 6})


@pytest.mark.slow
@few
@given(arguments_for(tdref.token_returns))
def test_token_returns(case):
    proved = mask(t) * claim("E9", "Token returns").right
    expected = by_sequence(lambda **lists: Given(**lists).at_rows(proved), case)
    assert_all_paths_give(expected, tdref.token_returns, case)


@given(arguments_for(tdref.token_gae, rare=True))
def test_packing(case):
    assert_as_predicted(tdref.token_gae, case)
