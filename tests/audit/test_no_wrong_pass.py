"""Small rollouts that are wrong, or cannot be shown right, beside their right counterparts."""

import numpy as np
import pytest
import torch

import tdref
from tests.audit.runs import FULL, GAMMA, LAM, SCALARS, advantages, collect, outcome, saved

RUN, DONES = collect(), ("rewards", "values", "dones", "last_value")


def small(rewards, **arrays):
    return outcome({"rewards": rewards, "values": [0] * len(rewards)} | arrays, gamma=1, lam=1)


def test_a_bootstrap_that_was_not_saved():
    arrays = {"values": [0.3, 0.7], "truncated": [1, 0], "terminated": [0, 1]}
    report = small([1, 1], **arrays, advantages=[1e6, 0.3])
    assert (report.verdict, report.compared) == ("inconclusive", 1)
    assert small([1, 1], **arrays, advantages=[1e6, 0.3], next_values=[2, 0]).verdict == "mismatch"
    assert small([1, 1], **arrays, advantages=[2.7, 0.3], next_values=[2, 0]).passed


@pytest.mark.parametrize(
    "rollout", [saved(RUN, gamma=LAM, lam=GAMMA), saved(RUN, "decay-missing-gamma")]
)
def test_gamma_and_lam_must_be_given(rollout):
    report = outcome(rollout)
    assert report.verdict == "inconclusive"
    assert str(report).splitlines()[-1].startswith("  gamma=gamma, lam=lam,")
    assert outcome(rollout, **SCALARS).verdict == "mismatch"


def test_time_limits_taken_as_terminal_and_saved_as_dones():
    report = outcome(saved(RUN, "truncation-as-termination", view=DONES), **SCALARS)
    assert report.verdict == "inconclusive"
    assert (report.unverifiable == RUN["dones"]).all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("paid", ["rewards", "bootstrapped_rewards"])
def test_each_rows_own_flag_read_one_row_late(seed, paid):
    run = collect(32, 4, seed, truncations=0)
    late = np.vstack([run["dones"][1:], run["dones"][-1:]])
    wrong = advantages(run | {"terminated": late, "next_values": run["values_with_last"][1:]})
    rollout = {name: run[name] for name in (paid, *DONES[1:], "last_done")} | {"advantages": wrong}
    assert not outcome(rollout, **SCALARS).passed


@pytest.mark.parametrize(("dtype", "size"), [(torch.bfloat16, 100), (torch.float32, 1e6)])
def test_a_critic_so_large_that_rounding_hides_the_rewards(dtype, size):
    rng = np.random.default_rng(0)
    values = torch.tensor(size + rng.normal(size=257)).to(dtype)
    rollout = {"rewards": rng.normal(1, 0.1, 256), "values": values, "advantages": np.zeros(256)}
    for gamma in (0.99, 1):
        assert not outcome(rollout, gamma=gamma, lam=0.95).passed


@pytest.mark.slow
def test_errors_that_each_pass_for_rounding_and_add_up():
    penalties, mask = np.full(4096, -5e-5), np.ones(4096)
    rewards = penalties + (np.arange(4096) == 4095)
    assert small(rewards, mask=mask, advantages=np.float32(rewards[::-1].cumsum()[::-1])).passed
    assert small(rewards, mask=mask, advantages=np.ones(4096)).verdict == "mismatch"


def test_sparse_rewards_and_a_bootstrap_from_the_reset():
    run = RUN | {"rewards": np.float32(np.arange(96)[:, None] % 20 == [0, 0, 0, 0])}
    view = ("rewards", "values_with_last", "terminated", "truncated")
    assert not outcome(saved(run, "truncation-bootstraps-reset-value", view=view), **SCALARS).passed


def test_a_constant_is_no_normalisation():
    assert small([0, 1, 0, 1], mask=[1] * 4, normalized_advantages=[1] * 4).verdict == "mismatch"
    assert small([0, 0, 0, 1], mask=[1] * 4, normalized_advantages=[-3] * 4).passed
    assert small([0, 1, 0, 1], mask=[1] * 4, normalized_advantages=[5, 5, 2, 2]).passed
    assert (
        small([0, 1, 0, 1], mask=[1] * 4, normalized_advantages=[2, 2, 5, 5]).verdict == "mismatch"
    )


@pytest.mark.parametrize(
    ("normalize", "note"),
    [
        (lambda a: (a - a.mean()) / (a.std(ddof=1) + 1e-5), "are normalised:"),
        (lambda a: (a - a.mean()) / np.sqrt(a.var() + 1e-8), "are normalised:"),
        (lambda a: a - a.mean(), "are centred"),
        (lambda a: a / a.std(), "are divided by their deviation"),
        (lambda a: (a - a.mean(0)) / (a.std(0) + 1e-8), "for each environment"),
        (lambda a: (a - a.mean()) / a.var(), None),
        (lambda a: (a - a.mean()) / abs(a).max(), None),
        (lambda a: (a - np.median(a)) / a.std(), None),
        (lambda a: (a.mean(0) - a) / a.std(0), None),
        (lambda a: (a - a.mean(0)) / a.var(0), None),
    ],
)
def test_a_normalisation_must_follow_from_the_inputs(normalize, note):
    rollout = saved(collect(64))
    report = outcome(rollout | {"advantages": normalize(rollout["advantages"])}, **SCALARS)
    assert report.verdict == ("pass" if note else "mismatch")
    assert not note or note in report.notes[0]


@pytest.mark.parametrize("name", ["advantages", "normalized_advantages"])
def test_division_by_the_variance_is_said(name):
    rollout = saved(collect(64))
    raw = rollout.pop("advantages")
    report = outcome(rollout | {name: (raw - raw.mean()) / raw.var()}, **SCALARS)
    assert report.verdict == "mismatch"
    assert "variance" in str(report)


def test_every_result_that_is_saved_is_compared():
    right = saved(RUN, view=(*FULL, "td_errors")) | SCALARS
    raw, values = right["advantages"], right["values"]
    errors = {k: v for k, v in right.items() if k not in ("rewards", "next_values")}
    for rollout, name, result in (
        (right, "normalized_advantages", raw / 3 + 1),
        (errors, "returns", raw + values),
    ):
        assert outcome(rollout | {name: result}).passed
        assert outcome(rollout | {name: result[::-1]}).verdict == "mismatch"


def test_a_gap_beside_flags_is_skipped():
    arrays = {"mask": [1, 0, 1], "terminated": [0, 0, 1]}
    row = small([0, 0, 1], **arrays, advantages=[999, 0, 1]).first_bad_row
    assert (row.index, row.expected) == ((0,), 1)
    assert small([0, 0, 1], **arrays, advantages=[1, 0, 1]).passed


def test_packed_sequences():
    assert small([0, 1, 0, 1], cu_seqlens=[0, 2, 4], advantages=[2, 2, 1, 1]).faults == [
        "packing-ignored"
    ]
    assert small([0, 1, 0, 1], cu_seqlens=[0, 2, 4], advantages=[1, 1, 1, 1]).passed
    assert small(
        [1, 0, 0, 1, 7], cu_seqlens=[0, 2, 2, 4], mask=[1, 0, 1, 1, 1], advantages=[1, 5, 1, 1, 5]
    ).passed


def test_a_response_that_was_cut_off_bootstraps():
    arrays = {"mask": [1, 1, 0], "truncated": [0, 1, 0], "advantages": [4, 3, 0]}
    assert small([1, 1, 0], **arrays).verdict == "inconclusive"
    assert small([1, 1, 0], **arrays, next_values=[0, 2, 0]).passed
    assert small([1, 1, 0], **arrays, next_values=[0, 5, 0]).verdict == "mismatch"


def test_a_reward_on_a_masked_token():
    assert small([0, 0, 1], mask=[1, 1, 0], advantages=[0, 0, 0]).faults == [
        "reward-on-masked-token"
    ]
    lost = small([-0.25, -0.25, 1, 0], mask=[1, 1, 0, 0], advantages=[-0.5, -0.25, 0, 0])
    assert (lost.faults, lost.first_bad_row.index) == (["reward-on-masked-token"], (2,))
    assert small([0, 1, -0.1, -0.2], mask=[1, 1, 0, 0], advantages=[1, 1, 0, 0]).passed


def test_a_keyword_that_is_no_name_is_refused_and_unread_keys_are_listed(tmp_path):
    for typo, meant in (("retruns", "returns"), ("gama", "gamma"), ("gae_lambda", "lam")):
        with pytest.raises(TypeError, match=f"no `{typo}`.*`{meant}`"):
            tdref.audit(**saved(RUN), time_axis=0, **{typo: 0.5})
    np.savez(tmp_path / "run.npz", **saved(RUN), **SCALARS, ret=RUN["values"])
    report = outcome(tmp_path / "run.npz")
    assert report.unread == report.as_json()["unread"] == ["ret"]
    assert "Not read: ret." in str(report)
    assert "returns=ret" in str(report)
    assert report.verdict == "inconclusive"


def test_a_mask_taken_as_terminal_without_a_critic():
    rollout = {"rewards": [0, 0, 0, 1], "mask": [1, 0, 1, 1], "returns": [0, 1, 1, 1]}
    assert outcome(rollout, gamma=1).faults == outcome(rollout).faults == ["mask-as-terminal"]


@pytest.mark.parametrize("flags", [("terminated",), ("dones",)])
def test_wrong_rows_that_share_a_position_are_said_first(flags):
    run = collect(32, 8, truncations=0)
    finals = run["next_values"].copy()
    finals[-2] = finals[-1]
    rollout = saved(run, view=("rewards", "values", "last_value", *flags))
    del rollout["advantages"]
    returns = advantages(run | {"next_values": finals}) + run["values"]
    report = outcome(rollout | {"returns": returns}, **SCALARS)
    assert str(report).splitlines()[2] == "Every wrong row is at T − 2."
    assert (report.faults, report.hints) == ([], [])
