"""The cases are as wide as real use, and the report states where they stop."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import tdref
from tdref.arguments import ARGUMENTS, GRID, INDEX, PROBABILITY, ROWS, SIZE, Argument
from tdref.oracle.check import checker
from tdref.oracle.families.base import Reference
from tests.acceptance.subjects import SLOW, sampled
from tests.oracle.subjects import amax_loss, edited, failure, plain_gae


def replacing(reference, **edits):
    """The reference, with `edit(arguments)` in place of some of its arguments."""

    def subject(**arguments):
        return reference(**arguments | {name: edit(arguments) for name, edit in edits.items()})

    return subject


def thirds(q, transitions, alpha, gamma, epsilon):
    for state, action, reward, next_state, _, terminated, _ in transitions:
        mean = (1 - epsilon) * q[next_state].max() + epsilon / 3 * q[next_state].sum()
        q[state, action] += alpha * (reward + gamma * mean * (not terminated) - q[state, action])
    return q


def test_a_built_in_number_of_actions_fails_unless_it_is_stated():
    assert failure(thirds, tdref.expected_sarsa).counterexample.case.sizes()["action"] != 3
    report = tdref.check(thirds, against=tdref.expected_sarsa, sizes={"action": 3})
    assert "fewer than 3 or more than 3 actions" in report.not_covered


@pytest.mark.parametrize("most", sampled([256, 18, 3], default_every=None, slow_every=3))
def test_a_maximum_over_the_first_actions(most):
    def subject(rewards, next_q, terminated, gamma):
        return rewards + gamma * ~terminated * next_q[:, :most].max(-1)

    case = failure(subject, tdref.q_learning_targets).counterexample.case
    assert case.rows["next_q"].shape == (1, 1, most + 1)


@pytest.mark.parametrize(
    "bounds", sampled([(None, 10), (1e-2, None), (0.25, 2.5)], default_every=None, slow_every=3)
)
def test_ratios_that_are_clipped(bounds):
    failure(replacing(tdref.vtrace, ratios=lambda a: a["ratios"].clip(*bounds)), tdref.vtrace)


@SLOW
def test_small_probabilities_that_are_dropped():
    def subject(rewards, next_q, next_policy, terminated, gamma):
        return rewards + gamma * ~terminated * (next_q * next_policy * (next_policy > 1e-3)).sum(-1)

    failure(subject, tdref.expected_sarsa_targets)


@SLOW
def test_powers_that_underflow_on_one_long_episode():
    def subject(td_errors, dones):
        def episode(errors):
            powers = np.float32(0.99 * 0.95) ** np.arange(len(errors), dtype="float32")
            return np.cumsum((errors * powers)[::-1])[::-1] / powers

        return np.concatenate([*map(episode, np.split(td_errors, np.flatnonzero(dones) + 1))])

    case = failure(subject, fixed={"gamma": 0.99, "lam": 0.95}).counterexample.case
    assert 1000 < case.shape[0] < 2048


@pytest.mark.parametrize("combine", [pytest.param("sum", marks=SLOW), "mean", "last"])
def test_tied_maxima_may_be_broken_in_any_way_but_not_added_up(combine):
    def subject(rewards, next_q, next_target_q, terminated, gamma):
        best = next_q == next_q.max(-1, keepdims=True)
        weights = {
            "sum": best,
            "mean": best / best.sum(-1, keepdims=True),
            "last": best & (best[:, ::-1].cumsum(-1)[:, ::-1] == 1),
        }[combine]
        return rewards + gamma * ~terminated * (weights * next_target_q).sum(-1)

    if combine == "sum":
        failure(subject, tdref.double_q_targets)
    else:
        tdref.check(subject, against=tdref.double_q_targets)


@SLOW
def test_two_tables_that_add_up_tied_maxima():
    def subject(q, transitions, alpha, gamma, coins):
        for (s, a, reward, later, _, terminated, _), coin in zip(transitions, coins, strict=True):
            value = q[1 - coin, later] @ (q[coin, later] == q[coin, later].max())
            q[coin, s, a] += alpha * (reward + gamma * value * (not terminated) - q[coin, s, a])
        return q

    failure(subject, tdref.double_q_learning)


@SLOW
def test_a_cap_on_the_traces_alive_at_once():
    def subject(values, transitions, alpha, gamma, lam):
        traces = np.zeros_like(values)
        for state, _, reward, next_state, _, terminated, truncated in transitions:
            error = reward + gamma * values[next_state] * (not terminated) - values[state]
            traces[state] += 1
            traces[np.argsort(-traces)[256:]] = 0
            values += alpha * error * traces
            traces *= gamma * lam * (not (terminated or truncated))
        return values

    failure(subject, tdref.td_lambda)


@SLOW
@pytest.mark.parametrize(
    ("reference", "name", "edit"),
    [
        (tdref.n_step_returns, "n", lambda a: min(a["n"], 255)),
        (tdref.gae, "truncated", lambda a: a["truncated"] & (a["truncated"].cumsum() < 256)),
        (tdref.gae, "gamma", lambda a: min(a["gamma"], 0.999) if a["gamma"] < 1 else 1),
    ],
)
def test_a_cap_on_a_count_or_a_rate(reference, name, edit):
    failure(replacing(reference, **{name: edit}), reference)


@SLOW
def test_a_loss_that_reads_only_the_first_rows_of_a_large_batch():
    def subject(network, states, actions, rewards, next_states, terminated, gamma):
        batch = (rows[:256] for rows in (states, actions, rewards, next_states, terminated))
        return amax_loss(network, *batch, gamma)

    assert failure(subject, tdref.dqn_loss).counterexample.case.shape[0] > 256


def test_max_steps_is_honoured_upwards():
    def subject(mask, **others):
        return tdref.token_gae(mask=mask & (np.arange(len(mask)) < 8192), **others)

    passed = tdref.check(subject, against=tdref.token_gae)
    assert "more than 4,200 steps (see max_steps)" in passed.not_covered
    report = failure(subject, tdref.token_gae, max_steps=32768)
    assert report.counterexample.case.shape == (8193, 1)
    assert len(report.counterexample.reproduce) < 600


@SLOW
def test_a_gamma_for_each_step_that_is_read_one_row_late():
    def late(arguments):
        return (
            np.roll(arguments["gamma"], -1) if np.ndim(arguments["gamma"]) else arguments["gamma"]
        )

    subject = replacing(tdref.gae, gamma=late)
    limits = tdref.check(subject, against=tdref.gae).not_covered
    assert "gamma or lam for each step (see per_step)" in limits
    assert failure(subject, per_step="gamma").counterexample.case.shape == (2, 1)


@pytest.mark.parametrize(
    "name",
    sampled(
        ["gae", "n_step_returns", "token_gae", "vtrace", "sarsa_targets"],
        default_every=5,
        slow_every=3,
    ),
)
def test_right_code_passes_with_a_gamma_for_each_step(name):
    reference = getattr(tdref, name)
    tdref.check(lambda **given: reference(**given), against=name, per_step="gamma", layout="BT")


@SLOW
def test_a_lam_for_each_sequence():
    def subject(lam, rewards, columns=slice(None), **others):
        assert lam.shape == rewards.shape[:1]
        each = np.broadcast_to(lam[columns, None], rewards.shape)
        return tdref.token_gae(rewards, lam=each, **others)

    def first_for_all(**arguments):
        return subject(**arguments, columns=slice(1))

    options = {"against": tdref.token_gae, "layout": "BT", "per_sequence": "lam"}
    tdref.check(subject, **options)
    assert failure(first_for_all, **options).counterexample.case.shape[1] == 2


def test_a_fault_is_named_beside_arrays_of_rates():
    subject = replacing(tdref.gae, terminated=lambda a: a["terminated"] | a["truncated"])
    assert failure(subject, per_step=("gamma", "lam")).faults == ["truncation-as-termination"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per_step": "alpha"}, "per_step is 'alpha'"),
        ({"per_step": "lam", "fixed": {"lam": 1}}, "per_step is 'lam'"),
        ({"sizes": {"action": 4}}, "nothing that it can name"),
        ({"max_steps": 10**9}, "at most 1,048,576"),
    ],
)
def test_cases_that_cannot_be_drawn_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        tdref.check(plain_gae, against=tdref.gae, **options)


@pytest.mark.sweep
def test_a_large_pinned_size_shortens_the_cases_and_says_so():
    report = tdref.check(amax_loss, against=tdref.dqn_loss, sizes={"action": 2048})
    assert "more than 64 steps (see max_steps)" in report.not_covered
    with pytest.raises(ValueError, match="limit is 10,000 actions"):
        tdref.check(amax_loss, against=tdref.dqn_loss, sizes={"action": 10**9})


def test_the_limits_are_those_of_the_cases_that_ran():
    shapes = []
    subject = edited(lambda result, _: (shapes.append(result.shape), result)[1])
    limits = tdref.check(subject, against=tdref.gae, layout="TB", max_steps=77).not_covered
    steps, columns, rows = np.max([(*shape, np.prod(shape)) for shape in shapes], 0)
    assert f"more than {steps} steps (see max_steps)" in limits
    assert f"more than {columns:,} columns, or {rows:,} rows in all" in limits


def blend(rewards, *, chances, levels, teams, boost):
    """A reference of which the drawing knows nothing but the table's entries."""
    assert (chances.sum(-1) == 1).all() and (np.diff(levels) > 0).all()
    return rewards + boost * (chances @ levels).mean(-1) + teams


@dataclass(frozen=True)
class Blends(Reference):
    function = staticmethod(blend)

    def evaluate(self, plan):
        return self.expected(plan.case)

    def error_growth(self, case, has_fault):
        return 8


def test_a_new_reference_needs_only_entries_in_the_table(monkeypatch):
    entries = {
        "chances": Argument(PROBABILITY, ("row", "head", "level"), simplest=()),
        "levels": Argument(GRID, ("level",), simplest=()),
        "teams": Argument(INDEX, ROWS),
        "boost": Argument(SIZE, samples=(0.5, 3.0), simplest=(1.0,)),
    }
    for name, entry in entries.items():
        monkeypatch.setitem(ARGUMENTS, name, entry)
    monkeypatch.setattr(checker, "describe", lambda _: Blends("blend", ("returns",), {}))
    limits = tdref.check(blend, against="blend").not_covered
    assert {"fewer than 2 or more than 200 levels", "boost below 0.5 or above 3"} <= set(limits)

    subject = replacing(blend, chances=lambda a: a["chances"][:, :4])
    case = failure(subject, "blend").counterexample.case
    assert (case.sizes(), case.scalars) == ({"head": 5, "level": 2}, {"boost": 1.0})


@SLOW
def test_check_does_not_import_sympy():
    program = (
        "import sys, tdref; tdref.check(tdref.gae, against='gae'); exit('sympy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
