"""Right rollouts that were saved in another sense or shape than the audit first takes them in."""

import numpy as np
import pytest

from tests.audit.runs import advantages, collect, outcome

OFF_BY_ONE, AMBIGUOUS = "done-flag-off-by-one", "`dones` is ambiguous"


def smooth_run(seed=0):
    """A critic that drifts inside an episode, and jumps at a reset."""
    run, rng = collect(seed=seed, truncations=0), np.random.default_rng(seed)
    moves = rng.normal(size=run["dones"].shape) * np.where(run["dones"], 2, 0.05)
    values = np.vstack([np.zeros((1, 4)), moves.cumsum(0)]).astype(np.float32)
    return run | {"values": values[:-1], "next_values": values[1:], "last_value": values[-1]}


def saved_as(flags, run, *faults):
    inputs = {name: run[name] for name in ("rewards", "values", "last_value")}
    return inputs | {"dones": run[flags], "advantages": advantages(run, *faults)}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", [smooth_run, lambda seed: collect(seed=seed, truncations=0)])
def test_start_flags_saved_as_dones_are_never_blamed(make, seed):
    run = make(seed)
    rollout = saved_as("episode_starts", run)
    with pytest.raises(ValueError, match=AMBIGUOUS):
        outcome(rollout)
    assert outcome(rollout, names={"episode_starts": "dones"}).passed
    assert not outcome(rollout, names={"terminated": "dones"}).passed
    assert outcome(rollout | {"last_done": run["last_done"]}).passed


def test_a_late_flag_is_named_where_the_critic_shows_the_resets():
    run = smooth_run()
    rollout = saved_as("dones", run, OFF_BY_ONE)
    assert outcome(rollout).faults == [OFF_BY_ONE]
    assert outcome(rollout | {"last_done": run["last_done"]}).faults == [OFF_BY_ONE]


def test_the_reset_after_a_filler_row_is_no_evidence():
    run = smooth_run()
    run["rewards"] = run["rewards"] * ~run["dones"]
    with pytest.raises(ValueError, match=AMBIGUOUS):
        outcome(saved_as("dones", run, OFF_BY_ONE))


def test_a_late_flag_is_named_where_filler_rows_follow_the_flags():
    run = collect(truncations=0)
    run["terminated"] = run["dones"] = run["dones"] & ~run["episode_starts"]
    run["rewards"][1:][run["dones"][:-1]] = 0
    run["next_values"] = run["values_with_last"][1:]
    assert outcome(saved_as("dones", run, OFF_BY_ONE)).faults == [OFF_BY_ONE]


def test_a_last_done_that_repeats_the_last_flags_settles_nothing():
    run = collect(truncations=0)
    run["dones"][-1, 0] = run["terminated"][-1, 0] = True
    run["next_values"] = run["values_with_last"][1:]
    with pytest.raises(ValueError, match=AMBIGUOUS):
        outcome(saved_as("dones", run, OFF_BY_ONE) | {"last_done": run["dones"][-1]})


def test_episodes_that_end_with_the_rollout_have_no_start_flag():
    run = collect(terminations=0, truncations=0)
    run["terminated"][-1], run["episode_starts"][0] = True, False
    rollout = saved_as("episode_starts", run)
    with pytest.raises(ValueError, match=f"{AMBIGUOUS}.*last-value-dropped"):
        outcome(rollout)
    assert outcome(rollout | {"last_done": run["terminated"][-1]}).passed


def test_only_a_fault_under_both_meanings_is_named():
    run = collect(seed=1, truncations=0)
    assert not run["last_done"].any()
    report = outcome(saved_as("episode_starts", run, "stale-last-value"))
    assert report.faults == ["stale-last-value"]
    assert AMBIGUOUS in report.hints[0]


@pytest.mark.parametrize(
    ("order", "hint"), [("C", "(48, 6), and time_axis=0"), ("F", "(6, 48), and time_axis=1")]
)
def test_the_shape_of_a_flattened_batch_is_found(order, hint):
    run = collect(steps=48, columns=6, truncations=0)
    flat = {name: run[name].ravel(order) for name in ("rewards", "values", "terminated")}
    report = outcome(flat | {"advantages": advantages(run).ravel(order)})
    assert report.faults == []
    assert report.hints == [f"It would pass with its flat arrays reshaped to {hint}."]
