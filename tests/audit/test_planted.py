"""No wrong rollout passes, no right one is a mismatch, and with everything saved none is open."""

import itertools

import numpy as np
import pytest

from tests.audit import planted
from tests.audit.planted import RESULTS, WORLDS, collect, estimate, inputs, is_everything, results
from tests.audit.runs import outcome

FAULTS = [(name, name, fault) for name, fault in planted.NAMED]
FAULTS += [(label, None, fault) for label, fault in planted.NAMELESS.items()]
RIGHT = ("right", None, None)
WAYS = list(planted.ways())
EVERYTHING = ("rewards", "next_values", "terminated", True)


def shown_in(fault):
    """The worlds in which a fault changes some number."""
    runs = {world: collect(world) for world in WORLDS}
    return [w for w, run in runs.items() if abs(estimate(run, fault) - estimate(run)).max() > 1e-3]


def verdicts(kind, trials):
    """Audits each (world, way, form), holds it to the rules, and yields its verdict."""
    label, name, fault = kind
    for world, way, form in trials:
        run = collect(world)
        report = outcome(inputs(run, *way) | results(run, estimate(run, fault), form))
        story = f"{label} in {world}, saved as {way} and {form}:\n{report}"
        assert report.verdict != ("pass" if fault else "mismatch"), story
        if is_everything(*way):
            assert report.verdict != "inconclusive", story
        if way[0] == "rewards" and way[2] == "terminated" and way[3]:
            assert set(report.faults) <= {name}, story
        yield report.verdict


def every_way(kind):
    """Each way once, with the worlds and the forms of the result taking turns."""
    worlds = shown_in(kind[2]) if kind[2] else list(WORLDS)
    rng = np.random.default_rng(list(kind[0].encode()))
    return [(rng.choice(worlds), way, rng.choice(RESULTS)) for way in WAYS]


def test_there_are_enough_kinds_and_each_shows_with_dense_and_with_sparse_rewards():
    assert len({label for label, *_ in FAULTS}) >= 20
    for label, _, fault in FAULTS:
        worlds = set(shown_in(fault))
        assert worlds & {"cartpole", "pendulum"}, label
        assert worlds & {"frozen lake", "sparse cartpole"}, label


def with_everything_saved(kind):
    worlds = shown_in(kind[2])
    return [(world, EVERYTHING, form) for world, form in zip(worlds, RESULTS[1:], strict=False)]


@pytest.mark.slow
@pytest.mark.parametrize("turn", range(len(FAULTS)), ids=[label for label, *_ in FAULTS])
def test_a_fault_with_everything_saved_and_in_one_other_way(turn):
    kind = FAULTS[turn]
    trials = with_everything_saved(kind)
    assert list(verdicts(kind, [trials[turn % len(trials)]])) == ["mismatch"]
    assert "pass" not in verdicts(kind, [every_way(kind)[7 * turn % len(WAYS)]])


@pytest.mark.parametrize(("name", "fault"), planted.NAMED)
def test_a_named_fault_gets_its_name(name, fault):
    run = collect("cartpole")
    assert outcome(inputs(run, *EVERYTHING) | {"advantages": estimate(run, fault)}).faults == [name]


def test_a_right_run():
    assert set(verdicts(RIGHT, itertools.product(WORLDS, [EVERYTHING], RESULTS))) == {"pass"}
    assert set(verdicts(RIGHT, every_way(RIGHT)[::7])) == {"pass", "inconclusive"}


@pytest.mark.sweep
@pytest.mark.parametrize("kind", FAULTS, ids=[label for label, *_ in FAULTS])
def test_every_fault_in_every_way(kind):
    assert set(verdicts(kind, with_everything_saved(kind))) == {"mismatch"}
    assert "pass" not in verdicts(kind, every_way(kind))


@pytest.mark.sweep
def test_a_right_run_in_every_way():
    assert set(verdicts(RIGHT, itertools.product(WORLDS, WAYS, RESULTS))) == {
        "pass",
        "inconclusive",
    }
