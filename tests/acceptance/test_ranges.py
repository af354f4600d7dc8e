"""A mistake that shows in only a part of a range is found, and the report's ranges are true."""

import re
from itertools import product

import numpy as np
import pytest

import tdref
from tests.acceptance.subjects import SLOW, SWEEP, quick_if, sampled, verdict


def filling(fill):
    def targets(rewards, next_q, legal, terminated, gamma):
        return rewards + gamma * ~terminated * np.where(legal, next_q, fill).max(-1)

    return targets


def adding(penalty):
    def targets(rewards, next_q, legal, terminated, gamma):
        return rewards + gamma * ~terminated * (next_q + np.float32(penalty) * ~legal).max(-1)

    return targets


def double_filling(fill):
    def targets(rewards, next_q, next_target_q, legal, terminated, gamma):
        best = np.where(legal, next_q, fill).argmax(-1)
        return rewards + gamma * ~terminated * next_target_q[np.arange(len(best)), best]

    return targets


HIDING = {
    "fill": (filling, "q_learning_targets"),
    "add": (adding, "q_learning_targets"),
    "double": (double_filling, "double_q_targets"),
}


@pytest.mark.parametrize(
    ("how", "number", "seed"),
    [
        quick_if(case in [("fill", -100, 0), ("fill", -1e4, 0)], *case, otherwise=SWEEP)
        for case in product(HIDING, (-100, -999, -1e4, -1e9), range(10))
    ],
)
def test_illegal_actions_hidden_under_a_number(how, number, seed):
    make, reference = HIDING[how]
    passes = number <= -1e4  # That is below every action value that the report claims to cover.
    report = verdict(make(number), reference, seed=seed)
    assert report.verdict == ("pass" if passes else "mismatch"), report


@pytest.mark.parametrize("seed", sampled(range(10), default_every=None, slow_every=10))
def test_a_fill_inside_the_stated_range_of_action_values_is_found(seed):
    report = verdict(filling(-np.inf), "q_learning_targets", seed=seed)
    bound = int(re.search(r"`next_q` beyond ±(\d+)", "; ".join(report.not_covered))[1])
    assert bound > 2048
    assert verdict(filling(2 - bound), "q_learning_targets", seed=seed).verdict == "mismatch"


def with_argument(reference, name, edit):
    def subject(**arguments):
        return getattr(tdref, reference)(**arguments | {name: edit(arguments[name])})

    return subject


WRONG_N = {
    "even above 5": lambda n: n - n % 2 if n > 5 else n,
    "even above 128": lambda n: n - n % 2 if n > 128 else n,
    "odd above 40": lambda n: n | 1 if n > 40 else n,
    "only 13": lambda n: 12 if n == 13 else n,
}


@pytest.mark.parametrize(
    ("reference", "mistake"),
    [quick_if(mistake == "even above 5", "n_step_returns", mistake) for mistake in WRONG_N]
    + [pytest.param("sarsa", mistake, marks=SWEEP) for mistake in WRONG_N],
)
def test_n_that_is_wrong_in_a_part_of_its_range(reference, mistake):
    report = verdict(with_argument(reference, "n", WRONG_N[mistake]), reference)
    assert (report.verdict, report.faults) == ("mismatch", [])


def test_the_report_says_which_n_were_tried():
    report = verdict(tdref.n_step_returns, "n_step_returns")
    assert {"n above 300", "most values of n above 16"} <= set(report.not_covered)


@pytest.mark.parametrize(
    ("reference", "name", "edit"),
    [
        (
            "token_rewards",
            "kl_coef",
            lambda beta: round(beta, 3) if beta < 0.01 else round(beta, 1),
        ),
        pytest.param("sac_targets", "temperature", lambda alpha: round(alpha, 2), marks=SLOW),
        pytest.param("gae", "gamma", lambda x: 0.25 if 0.01 < x < 0.5 else x, marks=SLOW),
        pytest.param("dqn_loss", "steps", lambda m: m - (m == 7).int(), marks=SLOW),
    ],
)
def test_a_parameter_that_is_right_only_at_its_usual_values(reference, name, edit):
    assert verdict(with_argument(reference, name, edit), reference).verdict == "mismatch"
