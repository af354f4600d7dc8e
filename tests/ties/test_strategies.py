"""The strategies reach the cases that they promise, and refuse what they cannot draw."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import tdref
from tdref import strategies


def drawn(strategy, count=60):
    cases = []
    settings(max_examples=count, phases=[Phase.generate])(
        given(strategy)(lambda c: cases.append(c))
    )()
    return cases


def test_rollouts_reach_every_kind_of_end_and_rate_and_axis():
    cases = drawn(strategies.rollouts(), 100)
    ends = {
        pair for c in cases for pair in zip(c["terminated"].flat, c["truncated"].flat, strict=True)
    }
    assert len(ends) == 4
    assert {(c["rewards"].ndim, c["time_axis"]) for c in cases} == {
        (axes, axis) for axes in (1, 2, 3) for axis in range(axes)
    }
    for rate in ("gamma", "lam"):
        assert {0, 1} < {c[rate] for c in cases}


def test_one_critic_holds_inside_episodes_only():
    def differs(case):
        rows = {k: np.moveaxis(v, case["time_axis"], 0) for k, v in case.items() if np.ndim(v)}
        done = (rows["terminated"] | rows["truncated"])[:-1]
        return set(done[rows["next_values"][:-1] != rows["values"][1:]])

    assert set().union(*map(differs, drawn(strategies.rollouts()))) == {True}
    assert set().union(*map(differs, drawn(strategies.rollouts(one_critic=False)))) == {True, False}


def test_options_set_the_length_the_axes_the_dtype_and_the_ends():
    options = {"max_steps": 3, "max_batch_axes": 0, "dtype": "float16", "ends": False}
    cases = drawn(strategies.rollouts(**options, per_step=True), 30)
    assert {c["gamma"].shape for c in cases} == {(1,), (2,), (3,)}
    assert {c[name].dtype.name for c in cases for name in ("values", "lam")} == {"float16"}
    assert not any(c["terminated"].any() or c["truncated"].any() for c in cases)


def test_masks_have_padding_on_either_side_and_gaps():
    cases = drawn(strategies.token_sequences(max_batch_axes=0), 100)
    masks = ["".join(map(str, case["mask"].astype(int))) for case in cases]
    assert any(mask.startswith("01") for mask in masks)
    assert any(mask.endswith("10") for mask in masks)
    assert any("101" in mask for mask in masks)


def test_action_values_tie_and_leave_a_legal_action():
    cases = drawn(strategies.action_values())
    assert all(case["legal"].any(-1).all() for case in cases)
    assert not all(case["legal"].all() for case in cases)
    varied = [case["next_q"] for case in cases if np.ptp(case["next_q"])]
    assert any(((q == q.max(-1, keepdims=True)).sum(-1) > 1).any() for q in varied)


def test_transitions_follow_on_inside_an_episode_only():
    pairs = [p for path in drawn(strategies.transitions()) for p in pairwise(path)]
    breaks = [before for before, after in pairs if before[3:5] != after[:2]]
    assert breaks and all(step.terminated or step.truncated for step in breaks)


def test_exact_turns_floats_alone_into_fractions():
    step = tdref.Transition(0, 1, 0.5)
    case = strategies.exact({"q": np.array([[0.25]]), "steps": [step], "n": 2, "gamma": 0.5})
    exact = case["q"][0, 0], case["steps"][0].reward, case["gamma"]
    assert [(type(value), value) for value in exact] == [(Fraction, v) for v in (0.25, 0.5, 0.5)]
    assert type(case["n"]) is int


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: strategies.arguments_for(tdref.dqn_loss), "no strategy for 'dqn_loss'"),
        (lambda: strategies.arguments_for("gae"), "no strategy for 'gae'"),
        (lambda: strategies.arguments_for(tdref.ewma, per_step=True), "one lam"),
        (lambda: strategies.rollouts(max_steps=0), "max_steps"),
        (lambda: strategies.rollouts(max_steps=10**6), "at most 256"),
        (lambda: strategies.rollouts(max_batch_axes=9), "max_batch_axes"),
        (lambda: strategies.rollouts(dtype="int64"), "expected a float type"),
        (lambda: strategies.transitions(states=0), "states"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
