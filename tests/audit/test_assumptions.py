"""Nothing that wrong code could have saved is assumed. The user states it, or it is a doubt."""

import numpy as np
import pytest

from tdref.cli import main
from tests.audit.runs import FULL, SCALARS, collect, outcome, saved

RUN, UNLIMITED = collect(), collect(truncations=0)
NEXT, INSIDE = RUN["next_values"], ~RUN["dones"]


def at(t):
    """One row of this timestep that does not end an episode."""
    rows = np.zeros_like(INSIDE)
    rows[t, INSIDE[t].argmax()] = True
    return rows


@pytest.mark.parametrize(
    "next_values",
    [NEXT + 1, 0.999 * NEXT, np.roll(NEXT, 1, 1), NEXT + 0.01 * at(40), NEXT + at(-1)],
    ids=["shifted", "discounted twice", "another column", "one row", "the last row"],
)
def test_next_values_that_are_not_the_next_rows_values(next_values):
    rollout = saved(RUN | {"next_values": next_values}, view=(*FULL, "last_value")) | SCALARS
    report = outcome(rollout)
    assert (report.verdict, report.trusted) == ("inconclusive", [])
    assert "second_critic=True" in report.doubts[0].reason
    declared = outcome(rollout, second_critic=True)
    assert declared.passed
    assert "second critic" in declared.trusted[0]


def test_a_critic_that_rounds_differently_in_another_batch_is_one_critic():
    noise = 1e-5 * np.random.default_rng(0).standard_normal(NEXT.shape, np.float32)
    report = outcome(saved(RUN | {"next_values": NEXT + noise}), **SCALARS)
    assert (report.verdict, report.trusted) == ("pass", [])


def test_a_second_critic_excuses_no_wrong_row():
    rollout = saved(RUN | {"next_values": NEXT + 1}, "stale-last-value")
    assert outcome(rollout, **SCALARS, second_critic=True).verdict == "mismatch"


@pytest.mark.parametrize("missing", [["truncated"], ["terminated"], ["terminated", "truncated"]])
def test_code_that_ignores_a_flag_and_does_not_save_it(missing):
    ignored = dict.fromkeys(missing, np.zeros_like(INSIDE))
    run = RUN | ignored | {"next_values": RUN["values_with_last"][1:]}
    if missing == ["terminated"]:
        run["next_values"] = np.where(RUN["truncated"], NEXT, run["next_values"])
    rollout = saved(run, view=[name for name in FULL if name not in missing]) | SCALARS
    (doubt,) = outcome(rollout).doubts
    assert all(f"{name}=False" in doubt.reason for name in missing)
    assert outcome(rollout, **dict.fromkeys(missing, False)).passed


def test_time_limits_that_are_saved_as_terminations():
    rollout = saved(RUN | {"terminated": RUN["dones"]}, view=FULL[:-1]) | SCALARS
    assert outcome(rollout).verdict == "inconclusive"
    assert outcome(rollout, variant="truncation-as-termination").passed


def test_the_statements_from_a_shell(tmp_path):
    run = collect(terminations=0, truncations=0)
    rollout = saved(run | {"next_values": run["next_values"] + 1}, view=FULL[:3])
    np.savez(tmp_path / "run.npz", **rollout, **SCALARS, time_axis=0)
    options = ["--second-critic", "--no-time-limits", "--no-terminations"]
    command = ["audit", str(tmp_path / "run.npz")]
    assert main(command + options) == 0
    for left_out in options:
        assert main(command + [each for each in options if each != left_out]) == 3


def test_autoreset_rows_pass_once_they_are_masked():
    fillers = RUN["episode_starts"].copy()
    fillers[0] = False
    run = RUN | {"rewards": RUN["rewards"] * ~fillers, "next_values": RUN["values_with_last"][1:]}
    assert outcome(saved(run), **SCALARS).doubts[0].remedy.startswith("mask=mask,")
    assert outcome(saved(run), **SCALARS, mask=~fillers).passed


def test_first_steps_that_pay_nothing_are_no_autoreset_rows_if_final_values_differ():
    run = RUN | {"rewards": RUN["rewards"] * ~RUN["episode_starts"]}
    assert outcome(saved(run), **SCALARS).passed


@pytest.mark.parametrize("rewards", [np.ones_like(NEXT), RUN["rewards"]])
def test_bootstrapped_rewards_that_hold_no_bootstrap(rewards):
    view = ("rewards", "bootstrapped_rewards", "values", "last_value", "terminated", "truncated")
    run = RUN | {"rewards": rewards, "bootstrapped_rewards": rewards}
    (doubt,) = outcome(saved(run, "truncation-as-termination", view=view), **SCALARS).doubts
    assert "truncation-as-termination" in doubt.reason
    run["bootstrapped_rewards"] = rewards + (RUN["bootstrapped_rewards"] - RUN["rewards"])
    assert outcome(saved(run, view=view), **SCALARS).passed


def test_a_mask_that_was_not_read():
    rollout = saved(UNLIMITED) | SCALARS | {"loss_mask": INSIDE}
    assert outcome(rollout).doubts[0].remedy.startswith('names={"mask": "loss_mask"}')
    assert outcome(saved(UNLIMITED) | SCALARS | {"observations": NEXT}).passed
