"""The references of language-model training, on worked inputs and on code as trainers write it."""

import json

import numpy as np
import pytest
import torch

import tdref
from tdref.oracle.check.vectors import vectors
from tests.acceptance.subjects import SLOW, SWEEP, subject, verdict

ONE = {"scores": [1, 0, 0, 0], "groups": [0] * 4}
PAD = {"values": [[1, 0, 0], [0, 0, 0]], "mask": [[1, 0, 0], [1, 1, 1]]}
KL = {"scores": 1, "kl": [1, 1, 1], "kl_coef": 0.1, "mask": [1, 0, 1]}
NO_ENDS = {"next_values": [0] * 3, "terminated": [0] * 3, "truncated": [0] * 3}
UNEVEN = {"scores": [1, 0, 1], "groups": [0, 1, 0]}
# A reference and its input, the start of the right result, a fault and the start of its result.
WORKED = [
    ("grpo_advantages", ONE, [1.5, -0.5, -0.5, -0.5], "divided-by-variance", [3, -1]),
    ("grpo_advantages", UNEVEN, [0, 0, 0], "statistics-of-whole-batch", [0.57735]),
    (
        "grpo_advantages",
        {"scores": [1, 0, 1, 0], "groups": [0, 1, 0, 1]},
        [0] * 4,
        "groups-cut-by-position",
        [0.7071],
    ),
    ("grpo_advantages", {"scores": [1], "groups": [0]}, [0], "lone-sample-keeps-score", [1]),
    ("grpo_advantages", {"scores": [1], "groups": [0]}, [0], "lone-sample-nan", [np.nan]),
    (
        "rloo_advantages",
        ONE,
        [1, -1 / 3, -1 / 3, -1 / 3],
        "baseline-includes-sample",
        [0.75, -0.25],
    ),
    ("whiten", PAD, [1.5], "padding-in-statistics", [2.0412]),
    ("whiten", PAD, [1.5], "whitened-row-by-row", [0]),
    ("whiten", PAD, [1.5], "divided-by-variance", [3]),
    ("token_rewards", KL, [-0.1, 0, 0.9], "kl-on-masked-tokens", [-0.1, -0.1, 0.9]),
    ("token_rewards", KL, [-0.1, 0, 0.9], "score-at-token-count", [-0.1, 1, -0.1]),
    (
        "token_rewards",
        KL | {"mask": [1, 1, 0]},
        [-0.1, 0.9, 0],
        "score-past-last-token",
        [-0.1, -0.1, 1],
    ),
    (
        "token_returns",
        {"rewards": [1] * 3, "mask": [1] * 3, "gamma": 0.5} | NO_ENDS,
        [1.75, 1.5, 1],
        "discounted-from-start",
        [1.75, 0.75, 0.25],
    ),
]


@pytest.mark.parametrize(("reference", "given", "right", "fault", "wrong"), WORKED)
def test_worked_inputs(reference, given, right, fault, wrong):
    given = {k: np.array(v, int if k == "groups" else float) for k, v in given.items()}
    for function, start in ((getattr(tdref, reference), right), (subject(reference, fault), wrong)):
        np.testing.assert_allclose(function(**given).ravel()[: len(start)], start, atol=1e-4)


def in_blocks(eps, correction=1, inside=False):
    def advantages(rewards, num_generations):
        rewards = rewards.view(-1, num_generations)
        variance = rewards.var(1, keepdim=True, correction=correction)
        spread = (variance + eps).sqrt() if inside else variance.sqrt() + eps
        return ((rewards - rewards.mean(1, keepdim=True)) / spread).view(-1)

    return advantages


@pytest.mark.parametrize("correction", [0, pytest.param(1, marks=SWEEP)])
@pytest.mark.parametrize(
    ("eps", "inside"),
    [(1e-4, False), pytest.param(1e-6, False, marks=SWEEP), pytest.param(1e-8, True, marks=SWEEP)],
)
def test_another_eps_or_ddof_is_right(eps, inside, correction):
    report = tdref.check(in_blocks(eps, correction, inside), against=tdref.grpo_advantages)
    assert ("ddof=0" in str(report)) == (correction == 0)
    assert "unsorted, uneven or of one" in " ".join(report.not_covered)


@SWEEP
def test_a_stated_ddof_is_held_to():
    assert not verdict(in_blocks(1e-6, 0), "grpo_advantages", fixed={"ddof": 1}).passed
    assert verdict(in_blocks(1e-6, 0), "grpo_advantages", fixed={"ddof": 0}).passed
    assert not verdict(in_blocks(1e-2), "grpo_advantages").passed


@pytest.mark.parametrize(
    "eps", [1e-9, pytest.param(1e-8, marks=SWEEP), pytest.param(0, marks=SWEEP)]
)
def test_the_flat_group_is_found_unaided(eps):
    assert verdict(in_blocks(eps), "grpo_advantages").faults == ["rounding-divided-by-eps"]


def test_the_flat_group_that_gets_0_907():
    flat = torch.full((8,), 0.35)
    centred = flat - sum(flat) / 8
    naive = centred / ((sum(centred**2) / 7).sqrt() + 1e-9)
    assert naive.abs().max() == pytest.approx(0.907, abs=1e-3)
    assert not tdref.grpo_advantages(flat, groups=torch.zeros(8, dtype=int), eps=1e-9).any()


@SWEEP
def test_a_subject_keeps_its_own_eps_and_a_tiny_one_is_right_in_float64():
    def advantages(scores, eps=1e-9):
        return (scores - scores.mean()) / (scores.std() + eps)

    options = {"against": "grpo_advantages", "layout": "T"}
    assert verdict(advantages, **options).faults == ["rounding-divided-by-eps"]
    assert verdict(advantages, **options, fixed={"eps": 1e-5}).passed
    assert verdict(lambda scores: advantages(scores.astype(float)), **options).passed


@SLOW
def test_ids_that_are_ignored_beside_a_group_size():
    def advantages(scores, groups, group_size):
        return in_blocks(1e-6)(scores, group_size)

    assert verdict(advantages, "grpo_advantages").faults == ["groups-cut-by-position"]


@SLOW
def test_no_division_is_a_hint_and_then_a_pass():
    def centred(scores):
        return scores - scores.mean()

    assert 'fixed={"scale": False}' in str(verdict(centred, "grpo_advantages"))
    unscaled = {"fixed": {"scale": False}}
    assert verdict(centred, "grpo_advantages", **unscaled, layout="T").passed
    # On a batch it would take the mean over all groups.
    assert verdict(centred, "grpo_advantages", **unscaled).verdict == "inconclusive"


@SWEEP
def test_whitening_as_it_is_often_written():
    assert verdict(lambda values: (values - values.mean()) / (values.std() + 1e-8), "whiten").passed

    def over_all_entries(values, mask):
        centred = (values - values[mask].mean()) * mask
        return centred / np.sqrt((centred**2).mean() + 1e-8)

    assert verdict(over_all_entries, "whiten").faults == ["padding-in-statistics"]

    def uncentred(values):
        return values / (values.std() + 1e-8)

    assert verdict(uncentred, "whiten").verdict == "mismatch"


@SLOW
@pytest.mark.parametrize(
    ("reference", "fault", "passes"),
    [
        ("token_rewards", "score-at-token-count", {"right"}),
        ("token_returns", "masked-tokens-as-steps", {"left", "right", "both"}),
        ("token_returns", "padding-leak", {"left"}),
    ],
)
def test_masks_says_what_a_trainer_can_produce(reference, fault, passes):
    faulty = subject(reference, fault)
    for masks in ("left", "right", "both", "gaps"):
        report = verdict(faulty, reference, masks=masks, layout="T", max_steps=130)
        assert report.passed == (masks in passes), report
    assert "It would pass with masks=" in report.hints[0]


@pytest.mark.parametrize("layout", ["T", "BT"])
@pytest.mark.parametrize("masks", ["gaps", "right"])
def test_packed_by_cu_seqlens(layout, masks):
    def returns(rewards, mask, cu_seqlens, gamma, split=True):
        bounds = cu_seqlens[1:-1] if split else []
        parts = zip(np.split(rewards, bounds, -1), np.split(mask, bounds, -1), strict=True)
        each = [tdref.token_returns(r, mask=m, gamma=gamma, time_axis=-1) for r, m in parts]
        return np.concatenate(each, -1)

    def as_one(rewards, mask, cu_seqlens, gamma):
        return returns(rewards, mask, cu_seqlens, gamma, split=False)

    options = {"layout": layout, "masks": masks, "max_steps": 130}
    assert verdict(returns, "token_returns", **options).passed
    assert verdict(as_one, "token_returns", **options).faults == ["packing-ignored"]


def test_a_subject_that_takes_any_keyword_is_not_given_packed_rows():
    def advantages(rewards, values, mask, gamma, lam, **_):
        return tdref.token_gae(rewards, values=values, mask=mask, gamma=gamma, lam=lam)

    report = tdref.check(advantages, against=tdref.token_gae, max_steps=130)
    assert any("packed sequences" in limit for limit in report.not_covered)


@SLOW
def test_another_lam_for_the_critic():
    def both(rewards, values, mask, gamma, lam, critic_lam):
        advantages, targets = (
            tdref.token_gae(rewards, values=values, mask=mask, gamma=gamma, lam=each)
            for each in (lam, critic_lam)
        )
        return advantages, targets + values

    def one(rewards, values, mask, gamma, lam, critic_lam):
        return both(rewards, values, mask, gamma, lam, lam)

    assert verdict(both, "token_gae", max_steps=130).passed
    assert verdict(one, "token_gae", max_steps=130).verdict == "mismatch"


@pytest.mark.parametrize(
    "name", ["grpo_advantages", "rloo_advantages", "whiten", "token_rewards", "token_returns"]
)
def test_vectors(name):
    cases = json.loads(json.dumps(vectors(name)))["cases"]
    for case in cases:
        (expected,) = case["expected"].values()
        got = getattr(tdref, name)(**case["inputs"])
        np.testing.assert_allclose(got, expected, rtol=0, atol=case["tolerance"]["float64"])
    if "groups" in cases[0]["inputs"]:
        groups = [case["inputs"]["groups"] for case in cases]
        assert any(ids != sorted(ids) for ids in groups)
        assert any(
            min(counts := np.unique(ids, return_counts=True)[1]) == 1 < max(counts)
            for ids in groups
        )
        assert any(case["inputs"]["scores"] == [float(np.float32(0.35))] * 8 for case in cases)
