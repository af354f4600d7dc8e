"""Subjects that were written without sight of the oracle's cases."""

import numpy as np
import pytest

import tdref
from tests.acceptance.subjects import sampled
from tests.blind import right, wrong_control, wrong_rollouts, wrong_variations  # noqa: F401
from tests.blind.trial import RIGHT, WRONG, both_results

# What the report says that it did not cover, for each wrong subject that passes.
BEYOND = {
    "gae_in_chunks_of_8192": "more than 4,200 steps",
    "targets_masking_with_minus_10000": "`next_q` beyond",
    "double_dqn_taking_the_last_tied_action": "which of several best actions it picks",
    "sarsa_loss_taking_standing_still_as_terminal": "a state that comes twice in a batch",
}


def each(entries, *, default_every=None, slow_every=1):
    parameters = sampled(entries, default_every=default_every, slow_every=slow_every)
    return pytest.mark.parametrize("entry", parameters, ids=lambda entry: entry.subject.__name__)


def distance(got, expected):
    assert got.shape == expected.shape
    return np.abs(got - expected).max() / np.abs(expected).max()


@each(WRONG)
def test_a_wrong_subject_differs_on_its_witness(entry):
    assert distance(*both_results(entry, **entry.witness)) > 1e-4


@each(WRONG)
def test_a_wrong_subject_is_right_on_some_ordinary_input(entry):
    shape = (6, 3) if "layout" in entry.options else (6,)
    results = (both_results(entry, seed=seed, shape=shape) for seed in range(20))
    assert any(distance(*pair) < 1e-3 for pair in results)


@each(RIGHT)
def test_a_right_subject_agrees_on_drawn_inputs(entry):
    batch = (3,) if "layout" in entry.options else ()
    for seed, (length, knobs) in enumerate([
        (2, {}),
        (24, {"ends": 0.5, "scale": 1e4, "debias": False}),
        (24, {"gamma": 0.0, "lam": 0.0, "n": 1}),
        (60, {"gamma": 1.0, "n": 100, "rho_max": 2.0, "c_max": 0.5, "n_actions": 1}),
        (300, {"ends": 0.003, "gamma": 0.99, "lam": 0.97, "n_states": 40, "n_actions": 20}),
    ]):  # fmt: skip
        assert distance(*both_results(entry, seed=seed, shape=(length, *batch), **knobs)) < 1e-5


@each([entry for entry in WRONG if entry.subject.__name__ in BEYOND])
def test_check_states_the_limit_that_hides_a_fault(entry):
    report = tdref.check(entry.subject, against=entry.against, **entry.options)
    assert any(limit.startswith(BEYOND[entry.subject.__name__]) for limit in report.not_covered)


@each(
    [entry for entry in WRONG if entry.subject.__name__ not in BEYOND],
    default_every=100,
    slow_every=7,
)
def test_check_fails_a_wrong_subject(entry):
    with pytest.raises(tdref.Mismatch):
        tdref.check(entry.subject, against=entry.against, **entry.options)


@each(RIGHT, default_every=100, slow_every=6)
def test_check_passes_a_right_subject(entry):
    assert tdref.check(entry.subject, against=entry.against, **entry.options).passed
