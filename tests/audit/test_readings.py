"""Right rollouts that were saved in another sense or shape than the audit first takes them in."""

import pytest

from tests.audit.runs import FULL, SCALARS, advantages, collect, outcome, saved

OFF_BY_ONE, AMBIGUOUS = "done-flag-off-by-one", "`dones` fits two readings"


def saved_as(flags, run, *faults):
    inputs = {name: run[name] for name in ("bootstrapped_rewards", "values", "last_value")}
    return inputs | SCALARS | {"dones": run[flags], "advantages": advantages(run, *faults)}


@pytest.mark.parametrize("seed", range(2))
def test_start_flags_saved_as_dones_are_neither_blamed_nor_passed(seed):
    run = collect(seed=seed, truncations=0)
    rollout = saved_as("episode_starts", run)
    whole = rollout | {"last_done": run["last_done"]}
    for report in (outcome(rollout), outcome(whole)):
        assert report.verdict == "inconclusive"
        assert AMBIGUOUS in report.doubts[0].reason
    assert outcome(whole, names={"episode_starts": "dones"}).passed
    assert outcome(rollout, names={"terminated": "dones"}).faults == [OFF_BY_ONE]


def test_start_flags_that_are_saved_and_used_as_dones():
    run = collect(truncations=0)
    assert (run["last_done"] != run["episode_starts"][-1]).any()
    late = run | {"terminated": run["episode_starts"], "next_values": run["values_with_last"][1:]}
    report = outcome(saved_as("episode_starts", late) | {"last_done": run["last_done"]})
    assert OFF_BY_ONE in report.doubts[0].reason


def test_episodes_that_end_with_the_rollout_have_no_start_flag():
    run = collect(terminations=0, truncations=0)
    run["terminated"][-1], run["episode_starts"][0] = True, False
    assert AMBIGUOUS in outcome(saved_as("episode_starts", run)).doubts[0].reason


def test_only_a_fault_under_both_meanings_is_named():
    run = collect(seed=1, truncations=0)
    assert not run["last_done"].any()
    report = outcome(saved_as("episode_starts", run, "stale-last-value"))
    assert report.faults == ["stale-last-value"]
    assert OFF_BY_ONE in report.hints[0]


def flattened(run, order, view, *faults):
    rollout = saved(run, *faults, view=view)
    return {name: array.ravel(order) for name, array in rollout.items()} | SCALARS


@pytest.mark.parametrize(
    ("order", "view"),
    [
        ("C", FULL),
        ("F", ("rewards", "values", "terminated")),
        pytest.param("F", FULL, marks=pytest.mark.slow),
        pytest.param("C", ("rewards", "values", "dones", "last_value"), marks=pytest.mark.slow),
        ("F", ("bootstrapped_rewards", "values_with_last", "episode_starts", "last_done")),
    ],
)
def test_a_right_batch_that_was_flattened_is_inconclusive(order, view):
    report = outcome(flattened(collect(48, 6, truncations=0), order, view))
    shape, axis = ((48, 6), 0) if order == "C" else ((6, 48), 1)
    assert (report.verdict, report.faults) == ("inconclusive", [])
    assert report.doubts[0].remedy.startswith(f"time_axis={axis},")
    assert str(shape) in report.doubts[0].remedy
    assert report.wrong.shape == report.unverifiable.shape == (288,)


def test_a_flattened_batch_of_two_steps():
    assert outcome(flattened(collect(2, 37), "C", FULL)).verdict == "inconclusive"


def test_a_wrong_batch_that_was_flattened_is_still_a_mismatch():
    assert outcome(flattened(collect(23, 3), "C", FULL, "terminal-bootstrap")).verdict == "mismatch"


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
def test_a_large_normalised_batch_that_was_flattened(order):
    rollout = flattened(collect(67, 4099), order, FULL)
    raw = rollout["advantages"]
    report = outcome(rollout | {"advantages": (raw - raw.mean()) / raw.std()})
    assert report.verdict == "inconclusive"
    assert "4,099 environments of 67 steps" in report.doubts[0].reason


def test_an_inverted_flag_is_no_hint_if_it_leaves_most_rows_unchecked():
    run = collect(truncations=0)
    rollout = saved(run, "stale-last-value", view=("rewards", "values", "continues", "last_value"))
    report = outcome(rollout, **SCALARS)
    assert (report.faults, report.hints) == (["stale-last-value"], [])
