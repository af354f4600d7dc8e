"""Inputs that a fault had already changed, rounding from elsewhere, and dumps of other shapes."""

import numpy as np
import pytest

from tdref.cli import main
from tests.acceptance import language
from tests.audit.runs import SCALARS, advantages, collect, outcome, saved, tokens
from tests.audit.test_dumps import IDS, KL, LAST, LENGTHS, MASK, SCORES, returns_of

RUN = collect()
GRPO = language.grpo_advantages((), SCORES, IDS)
LAST_ROW = np.arange(96)[:, None] == 95


def through_normaliser(run):
    mean, deviation = np.float32(3000), np.float32(800)
    names = ("values", "next_values")
    return run | {k: (run[k] - mean) / deviation * deviation + mean for k in names}


@pytest.mark.parametrize("prepare", [np.array, lambda a: (a - a.mean()) / a.std()])
@pytest.mark.slow
def test_a_value_normaliser_raises_no_alarm_and_excuses_no_fault(prepare):
    def audit(*faults, inputs=RUN, **scalars):
        result = prepare(advantages(through_normaliser(RUN), *faults, **scalars))
        return outcome(saved(inputs) | {"advantages": result}, **SCALARS)

    assert audit().doubts[0].remedy.startswith("values=values,")
    assert audit(inputs=through_normaliser(RUN)).passed
    assert audit("truncation-as-termination").faults == ["truncation-as-termination"]
    assert audit(gamma=0.9871).verdict == audit(lam=0.9302).verdict == "mismatch"


@pytest.mark.parametrize(
    ("where", "stand_in", "variant"),
    [
        (RUN["dones"], 0, "truncation-as-termination"),
        (RUN["truncated"], RUN["values"], "truncation-bootstraps-own-value"),
        (LAST_ROW, 0, "last-value-dropped"),
        (LAST_ROW, RUN["values"], "stale-last-value"),
        (LAST_ROW, RUN["values"][0], None),
        (~RUN["dones"] & ~LAST_ROW, RUN["values"], None),
    ],
)
def test_a_bootstrap_that_was_saved_after_the_fault(where, stand_in, variant):
    rollout = saved(RUN | {"next_values": np.where(where, stand_in, RUN["next_values"])}) | SCALARS
    (doubt,) = outcome(rollout).doubts
    if variant:
        assert variant in doubt.reason
        assert outcome(rollout, variant=variant).passed


def test_terminated_that_holds_both_flags():
    rollout = saved(RUN | {"terminated": RUN["dones"]}) | SCALARS
    assert outcome(rollout).verdict == "inconclusive"
    assert outcome(rollout, variant="truncation-as-termination").passed


def test_a_critic_in_half_precision_does_not_excuse_another_lam():
    run = RUN | {k: np.float32(np.float16(RUN[k])) for k in ("values", "next_values")}
    assert outcome(saved(run), **SCALARS).passed
    assert "lam = 0.9301," in outcome(saved(run, lam=0.9301), **SCALARS).hints[0]


def test_uneven_episodes_with_a_last_value_each():
    runs = [collect(n, 1, n, terminations=0, truncations=0) for n in (9, 20, 14)]
    runs[0]["terminated"][-1] = True
    names = ("rewards", "values", "terminated", "truncated", "values_with_last", "last_value")
    lists = {k: [run[k].ravel() for run in runs] for k in names}
    lists |= SCALARS | {"advantages": [advantages(run).ravel() for run in runs]}
    for other in ("values_with_last", "last_value"):
        assert outcome(lists | {other: None}, None).passed
    wrong = {"values_with_last": None, "last_value": [1, 2, 3]}
    assert outcome(lists | wrong, None).verdict == "mismatch"


def test_padding_needs_its_mask_and_a_bootstrap_beside_it_needs_flags():
    errors = SCORES[:, None] * LAST + np.roll(KL, -1, 1) * ~LAST - KL
    dump = {"rewards": SCORES[:, None] * LAST, "values": KL, "gamma": 1, "lam": 0.5}
    dump["advantages"] = returns_of(errors, 0.5)
    assert outcome(dump, 1).doubts[0].remedy.startswith("mask=mask,")
    dump |= {"mask": MASK, "last_value": SCORES}
    assert outcome(dump, 1).doubts[0].remedy.startswith("terminated=terminated,")
    assert outcome(dump, 1, terminated=LAST, truncated=0 * LAST).passed


def test_none_in_an_npz(tmp_path):
    np.savez(tmp_path / "run.npz", **saved(RUN), **SCALARS, mask=None, groups=None)
    assert outcome(tmp_path / "run.npz").passed


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_lam_for_each_sequence(is_packed):
    lams = np.linspace(0.5, 1, 6)

    def audit(*faults, lam=lams):
        rows = [tokens(*faults, gamma=1, lam=each)["advantages"][b] for b, each in enumerate(lams)]
        dump = tokens() | {"advantages": np.array(rows)}
        if is_packed:
            dump = {k: v.ravel() for k, v in dump.items()} | {"cu_seqlens": 48 * np.arange(7)}
        return outcome(dump, -1, gamma=1, lam=lam)

    assert (audit().verdict, audit().lam) == ("pass", None)
    assert audit("mask-as-terminal").faults == ["mask-as-terminal"]
    assert audit(lam=lams[::-1]).verdict == "mismatch"
    for lam, message in ((lams[1:], "each of 6 sequences"), (lams - 1, "lam is"), (2 * lams, "is")):
        with pytest.raises(ValueError, match=message):
            audit(lam=lam)


def test_scores_for_each_token():
    rewards = SCORES[:, None] * LAST
    dump = {"scores": rewards, "kl": KL, "mask": MASK, "returns": returns_of(rewards - KL / 8)}
    assert outcome(dump, None, kl_coef=1 / 8, gamma=1).passed
    assert outcome(dump, None, kl_coef=1 / 9, gamma=1).verdict == "mismatch"


def test_returns_discounted_from_the_first_token():
    wrong = returns_of(KL * 0.5 ** np.arange(9))
    report = outcome({"rewards": KL * MASK, "mask": MASK, "returns": wrong}, 1, gamma=0.5)
    assert report.faults == ["discounted-from-start"]


@pytest.mark.parametrize("name", ["scores", "rewards"])
@pytest.mark.parametrize("paid", [SCORES, np.where(MASK, SCORES[:, None] * LAST, np.nan)])
@pytest.mark.parametrize("result", [GRPO, GRPO[:, None], GRPO[:, None] * MASK])
@pytest.mark.slow
def test_scores_and_advantages_by_sequence_or_by_token(name, paid, result):
    dump = {name: paid, "groups": IDS, "mask": MASK}
    assert outcome(dump | {"advantages": result}, None).passed
    assert outcome(dump | {"advantages": 1.1 * result}, None).verdict == "mismatch"


def test_groups_along_an_axis_from_a_shell(tmp_path):
    rewards, path = SCORES.reshape(6, 4), tmp_path / "step.npz"
    np.savez(path, rewards=rewards, advantages=rewards - rewards.mean(1, keepdims=True))
    command = ["audit", str(path), "--group-size", "4"]
    assert [main(command + more) for more in ([], ["--no-scale"], ["--scale"])] == [3, 0, 1]


def test_groups_that_cannot_be_judged():
    def remedy(**dump):
        return outcome(dump, None).doubts[0].remedy

    assert "prompt" in remedy(scores=SCORES, groups=np.arange(24), advantages=np.zeros(24))
    near = np.float32([100, 100.01, 100.02, 100.03])
    assert "double" in remedy(scores=near, group_size=4, advantages=[1, -1, 1, -1])
    exact = language.grpo_advantages((), np.float64(near), np.zeros(4, int))
    assert outcome({"scores": near, "group_size": 4, "advantages": exact}, None).passed
    dump = {"groups": IDS, "mask": MASK, "rewards": SCORES[:, None] * LAST, "advantages": GRPO}
    assert "rewards.sum" in remedy(**dump, scores=SCORES[::-1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"advantages": GRPO[:, None] * MASK}, "no `mask`"),
        ({"groups": [None, *map(str, IDS[1:])]}, "groups holds None"),
        ({"groups": [[0] * n for n in LENGTHS]}, "one flat list"),
        ({"groups": np.arange(6)}, "each of 24 sequences"),
    ],
)
def test_bad_groups(changes, message):
    with pytest.raises(ValueError, match=message):
        outcome({"scores": SCORES, "groups": IDS, "advantages": GRPO} | changes, None)
