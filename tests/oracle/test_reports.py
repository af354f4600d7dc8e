"""What a failure says."""

import io
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tdref
from tests.oracle.subjects import edited, failure, plain_gae, ppo_gae

LIBRARIES = {"np": np, "torch": torch, "jnp": jnp, "tdref": tdref}


def test_a_named_fault_comes_with_its_smallest_case_and_formula():
    report = failure(ppo_gae)
    assert report.faults == ["truncation-as-termination"]
    assert report.counterexample.case.shape == (1, 1)
    for line in ("expected  0.5  =  r₀ + γ·V′₀ − V₀", "got         0  =  r₀ − V₀", "γ·V′₀\n"):
        assert line in str(report)
    copy = pickle.loads(pickle.dumps(tdref.Mismatch(report)))
    assert (str(copy), copy.report.faults) == (str(report), report.faults)


def test_an_unnamed_fault_is_shown_as_a_formula():
    def subject(gamma, lam, **others):
        return tdref.gae(gamma=gamma, lam=lam * lam, **others)

    report = failure(subject)
    assert report.faults == []
    formulas = report.counterexample.formulas
    assert str(formulas.expected) == "r₀ + γλ·r₁ + γ²λ·V′₁ + γ(1 − λ)·V₁ − V₀"
    assert str(formulas.got) == "r₀ + γλ²·r₁ + γ²λ²·V′₁ + γ(1 − λ²)·V₁ − V₀"


@pytest.mark.slow
def test_a_built_in_constant_shows_in_the_formula():
    report = failure(lambda gamma, **others: tdref.gae(gamma=0.99, **others))
    assert str(report.counterexample.formulas.got) == "r₀ + 0.99·V′₀ − V₀"


@pytest.mark.slow
def test_a_subject_that_is_not_linear_gets_no_formula():
    report = failure(edited(lambda advantages, _: advantages.clip(-1000, 1000)))
    assert "not linear" in str(report)
    assert abs(report.counterexample.expected) < 4000


def in_half_precision(advantages, _):
    return torch.from_numpy(advantages).bfloat16()


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("edit", "dtype", "kinds"),
    [
        (lambda a, _: a * (1 + 1e-4), "float32", ["formula"]),
        (lambda a, _: a * (1 + 1e-9), "float64", ["formula"]),
        (in_half_precision, "float32", ["rounding"]),
        (lambda a, _: a[:, None], "float32", ["shape"]),
        (lambda a, _: None, "float32", ["shape"]),
        (lambda a, _: [10**400] * len(a), "float32", ["shape"]),
        (lambda a, _: a * 1j, "float32", ["shape"]),
        (lambda a, given: a + 0 / given["lam"], "float32", ["crash"]),
        (lambda a, given: a + 1 + 0 / given["lam"], "float32", ["formula", "crash"]),
        (lambda a, _: a * np.nan, "float32", ["formula"]),
        (lambda a, _: a + np.random.default_rng().random(), "float32", ["state"]),
    ],
)
def test_kinds_of_failure_are_told_apart(edit, dtype, kinds):
    report = failure(edited(edit), dtype=dtype, max_steps=130)
    assert ([finding.kind for finding in report.findings], report.faults) == (kinds, [])


def test_a_crash_shows_the_subjects_own_line():
    text = str(failure(edited(lambda a, given: a + 0 / given["lam"])))
    assert "lam = 0" in text
    assert f"{__file__}:" in text
    assert "ZeroDivisionError" in text


def clean_rl(bootstrapped_rewards, values, last_value, dones, last_done, gamma, lam):
    ends = np.append(dones[1:], last_done)
    return ppo_gae(bootstrapped_rewards, values, last_value, ends, gamma, lam)


def both(advantages, arguments):
    return advantages + arguments["values"], advantages


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("subject", "options", "hint"),
    [
        (edited(lambda a, _: -a), {}, "with its sign flipped"),
        (
            lambda values, **others: tdref.lambda_returns(**others),
            {"returns": "advantages"},
            'with returns="returns"',
        ),
        (edited(lambda a, _: a[::-1]), {}, "with its output reversed in time"),
        (edited(both), {"returns": "advantages"}, 'with returns=["returns", "advantages"]'),
        (edited(both), {"returns": ("advantages", "returns")}, '["returns", "advantages"]'),
        (plain_gae, {"layout": "BT"}, 'with layout="TB"'),
        (clean_rl, {}, 'with names={"dones": "episode_starts"}'),
        (
            lambda gamma, lam, **others: tdref.gae(gamma=lam, lam=gamma, **others),
            {},
            "with `gamma` and `lam` swapped",
        ),
        (
            lambda q, transitions, alpha, gamma, lam: tdref.sarsa_lambda(
                q, transitions=transitions, alpha=alpha, gamma=gamma, lam=lam, trace="clearing"
            ),
            {"against": tdref.sarsa_lambda},
            "it uses clearing traces",
        ),
    ],
)
def test_another_reading_is_suggested(subject, options, hint):
    hints = failure(subject, max_steps=130, **options).hints
    assert any(each.startswith("It would pass") and hint in each for each in hints), hints


def test_start_flags_called_dones_get_the_name_and_the_other_reading():
    """The subject was handed `dones` as it is defined, and did read it a row late."""
    report = failure(clean_rl, max_steps=8)
    assert report.faults == ["done-flag-off-by-one"]
    (hint,) = report.hints
    assert "only if, in your training, `dones` holds the flag of the step before" in hint


@pytest.mark.slow
def test_an_error_that_comes_from_another_column_is_said_to():
    def subject(truncated, **others):
        return tdref.gae(truncated=truncated | truncated.any(1, keepdims=True), **others)

    (hint,) = failure(subject, layout="TB", max_steps=8).hints
    assert hint.startswith("The column shown is right when it is passed alone")


@pytest.mark.parametrize(
    ("edit", "advice"),
    [(lambda a, _: {"adv": a}, "one of its keys ('adv')"), (lambda a, _: None, "also return it")],
)
def test_an_output_that_is_no_array_gets_advice(edit, advice):
    def subject(td_errors, gamma, lam):
        return edit(td_errors, None)

    assert advice in failure(subject, max_steps=3).counterexample.detail


@pytest.mark.slow
def test_a_loss_for_each_row_gets_advice():
    report = failure(lambda network, states, gamma: network(states), tdref.dqn_loss, max_steps=3)
    assert "return its mean or its sum" in report.counterexample.detail


def test_a_kept_gamma_is_state():
    kept = {}

    def subject(gamma, **others):
        return tdref.gae(gamma=kept.setdefault(len(others["rewards"]), gamma), **others)

    finding = failure(subject).counterexample
    kept.clear()
    assert finding.kind == "state"
    _, second = eval(finding.reproduce, LIBRARIES | {"subject": subject})
    assert second[finding.position[0]] == finding.got


def late(advantages, _):
    return advantages * (len(advantages) <= 1024)


def wrong_table(q, transitions, alpha, gamma):
    return tdref.q_learning(q, transitions=transitions, alpha=alpha, gamma=gamma)


def wrong_loss(network, states, actions, rewards, gamma):
    return ((network(states)[range(len(actions)), actions] - rewards) ** 2).mean()


@pytest.mark.first_by_default
@pytest.mark.parametrize(
    ("subject", "options"),
    [
        (ppo_gae, {"dtype": "float64", "layout": "TB1"}),
        (edited(late), {"array": "torch"}),
        (edited(lambda a, _: 2 * a), {"array": "jax", "layout": "BT", "max_steps": 8}),
        (lambda case: case.td_errors, {"layout": "TB"}),
        (wrong_table, {"against": tdref.sarsa}),
        (wrong_loss, {"against": tdref.dqn_loss}),
    ],
)
def test_the_reproduce_line_runs_as_printed(subject, options):
    report = failure(subject, **options)
    lines = str(report).splitlines()
    line = lines[-1].removeprefix("Reproduce: ")
    result = eval(line, LIBRARIES | {report.subject: subject})
    finding = report.counterexample
    np.testing.assert_array_equal(result.tolist(), subject(**finding.inputs).tolist())
    assert len(lines) <= 24
    assert len(line) < 600


@pytest.mark.slow
def test_a_lambda_is_reproduced_by_its_source():
    with pytest.raises(tdref.Mismatch) as raised:
        tdref.check(lambda td_errors, gamma, /, lam: td_errors, against=tdref.gae)
    finding = raised.value.report.counterexample
    assert eval(finding.reproduce, LIBRARIES)[0] == finding.got


@pytest.mark.slow
def test_a_failure_under_pytest_fits_one_screen_without_our_frames(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "import tdref\n"
        "def test_gae():\n"
        "    tdref.check(lambda td_errors, gamma, lam: td_errors, against=tdref.gae)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-rN", "-p", "no:cacheprovider"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "does not match tdref.gae" in output
    assert "oracle" not in output
    assert len(output.splitlines()) <= 30


def test_the_expected_formula_is_the_references_beside_a_partly_named_fault():
    def subject(rewards, values_with_last, next_values, terminated, truncated, gamma, lam):
        values, following = values_with_last[:-1], values_with_last[1:]
        following = np.where(truncated, next_values, following)
        never = np.zeros_like(terminated)
        return plain_gae(rewards, values, following, never, terminated | truncated, gamma, lam)

    finding = failure(subject, max_steps=8).counterexample
    assert finding.case.rows["terminated"][finding.position]
    assert str(finding.formulas.expected) == "r₀ − V₀"


def test_a_report_is_readable_in_cp1252(monkeypatch):
    with pytest.raises(tdref.Mismatch) as raised:
        tdref.check(ppo_gae, against=tdref.gae, max_steps=8)
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    print(raised.value)
    assert "r_0 + gamma*V'_0 - V_0" in stream.buffer.getvalue().decode("cp1252")
