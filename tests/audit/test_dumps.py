"""What trainers of language models save: scores, group ids, packed rows and KL."""

import json

import numpy as np
import pytest
import torch

from tests.acceptance import language
from tests.audit.runs import outcome

RNG = np.random.default_rng(0)
IDS = RNG.permutation(np.repeat(np.arange(6), [4, 4, 7, 2, 1, 6]))
SCORES = np.where(IDS == 2, 0.35, RNG.random(24)).astype(np.float32)
LENGTHS = RNG.integers(1, 9, 24)
MASK, BOUNDS = np.arange(9) < LENGTHS[:, None], np.append(0, LENGTHS.cumsum())
KL = RNG.normal(size=MASK.shape).astype(np.float32)
LAST = np.arange(9) == LENGTHS[:, None] - 1
UIDS = np.array([f"prompt-{each}" for each in IDS], object)
SHAPES = {
    "by sequence": lambda a: {"scores": SCORES, "groups": IDS, "advantages": a},
    "by token": lambda a: {
        "scores": SCORES,
        "groups": torch.tensor(IDS),
        "mask": MASK,
        "advantages": a[:, None] * MASK,
    },
    "token rewards": lambda a: (
        {"rewards": SCORES[:, None] * LAST, "groups": UIDS, "mask": MASK}
        | dict.fromkeys(("advantages", "returns"), a[:, None] * MASK)
    ),
    "packed": lambda a: {
        "scores": SCORES,
        "groups": IDS,
        "cu_seqlens": BOUNDS,
        "advantages": a.repeat(LENGTHS)[None],
    },
    "ragged": lambda a: {
        "scores": SCORES.tolist(),
        "groups": UIDS.tolist(),
        "advantages": [[x] * n for x, n in zip(a.tolist(), LENGTHS, strict=True)],
    },
}


@pytest.mark.first_by_default
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("reference", ["grpo_advantages", "rloo_advantages"])
def test_group_advantages_in_every_shape(shape, reference):
    def audit(*faults, **options):
        dump = SHAPES[shape](getattr(language, reference)(faults, SCORES, IDS))
        return outcome(dump, None, **options)

    assert (audit().verdict, audit().reference) == ("pass", reference)
    faults = ["statistics-of-whole-batch", "groups-cut-by-position", "lone-sample-nan"]
    for fault in (*faults, "lone-sample-keeps-score"):
        assert audit(fault).faults == [fault]
    assert audit(fault, variant=fault).passed


def test_the_flat_group_that_gets_0_907(tmp_path):
    scores = torch.tensor([[0.35] * 8, [1, 0] * 4])

    def audit(eps):
        centred = scores - sum(scores.T)[:, None] / 8
        advantages = centred / ((sum(centred.T**2)[:, None] / 7).sqrt() + eps)
        np.savez(tmp_path / "step.npz", scores=scores, advantages=advantages, group_size=8)
        return outcome(tmp_path / "step.npz", None)

    report = audit(1e-9)
    assert report.faults == ["rounding-divided-by-eps"]
    assert (abs(report.first_bad_row.got), report.first_bad_row.expected) == (
        pytest.approx(0.907, abs=1e-3),
        0,
    )
    report.plot(tmp_path / "errors.png")
    assert audit(1e-6).passed
    assert audit(1e-4).as_json()["passed"]


def test_centred_scores_need_scale():
    dump = SHAPES["by sequence"](
        language.rloo_advantages(["baseline-includes-sample"], SCORES, IDS)
    )
    assert outcome(dump, None).doubts[0].remedy.startswith("scale=False")
    assert outcome(dump, None, scale=False).passed
    assert outcome(dump, None, scale=True).verdict == "mismatch"


def test_scores_so_large_that_rounding_hides_their_deviation():
    advantages = 1.05 * language.grpo_advantages((), SCORES, IDS)
    dump = {"scores": SCORES + 1000, "groups": IDS, "advantages": advantages}
    assert not outcome(dump, None).passed


def test_one_wrong_token_and_a_flat_group_that_keeps_its_score():
    dump = SHAPES["by token"](language.grpo_advantages((), SCORES, IDS))
    row = LENGTHS.argmax()
    dump["advantages"][row, 2] += 0.01
    assert np.argwhere(outcome(dump, None).wrong).tolist() == [[row, 2]]
    report = outcome({"scores": [1, 1], "group_size": 2, "advantages": [1, 1]}, None)
    assert (report.verdict, report.faults) == ("mismatch", [])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": IDS[:-1]}, "one entry for each of 24 sequences"),
        ({"groups": None, "group_size": 5}, "expected a divisor of 24"),
        ({"scores": None}, "no `scores` or `rewards`"),
        ({"scores": SCORES * np.nan}, "not finite"),
        ({"scores": np.where(np.arange(24) == 5, np.inf, SCORES)}, "inf for sequence 5"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        outcome(SHAPES["by token"](SCORES) | changes, None)


def returns_of(rewards, gamma=1.0):
    ends = np.zeros((3, 9))
    return np.array(
        [language.token_returns((), *row, gamma, *ends) for row in zip(rewards, MASK, strict=True)]
    )


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.slow
def test_scores_and_kl_with_no_critic(is_packed):
    def audit(rewards):
        raw = returns_of(rewards)
        whitened = (raw - raw[MASK].mean()) / raw[MASK].std(ddof=1)
        dump = {"kl": KL, "advantages": whitened, "returns": raw}
        dump = (
            {k: v[MASK] for k, v in dump.items()} | {"cu_seqlens": BOUNDS}
            if is_packed
            else dump | {"mask": MASK}
        )
        return outcome(dump, None, scores=SCORES, kl_coef=0.05, gamma=1)

    assert audit(SCORES[:, None] * LAST - 0.05 * KL).passed
    assert audit(SCORES[:, None] * LAST + 0.05 * KL).faults == ["kl-wrong-sign"]
    assert audit(SCORES[:, None] * np.roll(LAST, 1, 1) - 0.05 * KL).verdict == "mismatch"


def test_another_lam_for_the_critic():
    values = KL * MASK
    errors = SCORES[:, None] * LAST + np.roll(values, -1, 1) * ~LAST - values
    dump = {"scores": SCORES, "values": values, "mask": MASK, "gamma": 1, "lam": 0.5}
    dump |= {"advantages": returns_of(errors, 0.5), "returns": returns_of(errors, 0.9) + values}
    assert outcome(dump, None, critic_lam=0.9).passed
    assert outcome(dump, None).verdict == outcome(dump, None, critic_lam=1).verdict == "mismatch"


def leaving_out_nan(scores, estimator):
    """Each group's advantages from its other scores, and 0 for a score of NaN."""
    result, scored = np.zeros_like(scores), ~np.isnan(scores)
    result[scored] = estimator((), scores[scored], IDS[scored])
    return result


@pytest.mark.parametrize("shape", ["by sequence", "by token"])
@pytest.mark.parametrize("reference", ["grpo_advantages", "rloo_advantages"])
def test_a_score_of_nan_is_left_out_of_its_group(shape, reference):
    scores, estimator = SCORES.copy(), getattr(language, reference)
    for group in (0, 3, 4):  # This leaves three scores, one score and none.
        scores[np.flatnonzero(group == IDS)[0]] = np.nan

    def audit(advantages):
        return outcome(SHAPES[shape](advantages) | {"scores": scores}, None)

    right = leaving_out_nan(scores, estimator)
    assert (audit(right).verdict, audit(right).reference) == ("pass", reference)
    if (shape, reference) == ("by sequence", "grpo_advantages"):
        as_zero = audit(estimator((), np.nan_to_num(scores), IDS))
        assert (as_zero.verdict, as_zero.faults) == ("mismatch", [])
        assert "NaN" in as_zero.hints[0]
        poisoned = audit(np.where(np.isnan(scores), np.nan, right))
        assert (poisoned.wrong == np.isnan(scores)).all()
        json.dumps(poisoned.as_json(), allow_nan=False)


@pytest.mark.parametrize(
    ("gamma", "sums_padding", "is_packed"),
    [
        (1, True, False),
        (1, False, False),
        (1, False, True),
        pytest.param(0.9, False, False, marks=pytest.mark.slow),
    ],
)
def test_kl_on_masked_tokens_is_named(gamma, sums_padding, is_packed):
    kept = MASK & ((np.arange(9) % 3 != 1) | LAST)  # Tool output lies between the turns.

    def audit(penalised, **options):
        rewards = SCORES[:, None] * LAST - 0.05 * KL * penalised
        returns, running = np.zeros_like(rewards), 0
        for t in reversed(range(9)):
            returns[:, t] = running = rewards[:, t] + gamma * running
        dump = {"kl": KL, "mask": kept, "returns": returns}
        if is_packed:
            dump = {name: array[MASK] for name, array in dump.items()} | {"cu_seqlens": BOUNDS}
        return outcome(dump, None, scores=SCORES, kl_coef=0.05, gamma=gamma, **options)

    leaking = MASK | sums_padding
    assert "kl-on-masked-tokens" in audit(leaking).faults
    assert "kl-on-masked-tokens" not in audit(kept).faults
    if gamma == 1:
        assert audit(leaking).faults == ["kl-on-masked-tokens"]
        assert audit(leaking, variant="kl-on-masked-tokens").passed
        assert audit(kept).passed


def test_kl_on_padding_is_named_in_whitened_advantages():
    raw = (SCORES[:, None] * LAST - 0.05 * KL)[:, ::-1].cumsum(1)[:, ::-1]
    dump = {"kl": KL, "mask": MASK, "advantages": (raw - raw[MASK].mean()) / raw[MASK].std()}
    report = outcome(dump, None, scores=SCORES, kl_coef=0.05, gamma=1)
    assert (report.faults, report.hints) == (["kl-on-masked-tokens"], [])
