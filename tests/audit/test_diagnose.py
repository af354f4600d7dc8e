"""The parts that `check`, `audit` and `watch` share: fits, hints, and text on any console."""

import io
import subprocess
import sys

import numpy as np
import pytest

import tdref
from tdref.oracle.diagnose import console, readings, regression
from tdref.oracle.diagnose.fit import fewest_decimals
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import SearchResult

FORMULA = "r₀ + γ·V′₁₂ − γλ²δ"


def console_with(encoding):
    return io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp437", "utf-8"])
def test_a_mismatch_prints_on_any_console(monkeypatch, encoding):
    report = tdref.Report(subject="gae", reference="gae", faults=["decay-missing-gamma"])
    report.hints.append(FORMULA)
    monkeypatch.setattr(sys, "stdout", console_with(encoding))
    print(tdref.Mismatch(report))
    printed = sys.stdout.buffer.getvalue().decode(encoding)
    spelled = "r_0 + gamma*V'_12 - gamma*lambda^2*delta"
    assert (FORMULA if encoding == "utf-8" else spelled) in printed
    assert FORMULA in report.as_json()["text"]


def test_other_characters_are_kept_if_the_console_has_them_and_escaped_if_not():
    assert console.printable("é λ 中", console_with("cp1252")) == r"é lambda \u4e2d"


def test_a_stream_that_spells_out_what_it_cannot_encode():
    stream = console_with("cp1252")
    console.spell_out_on(stream)
    stream.write("é: the λ of γλ − 中")
    assert stream.buffer.getvalue().decode("cp1252") == r"é: the lambda of gamma*lambda - \u4e2d"


def test_robust_fits_ignore_a_minority_of_wrong_rows():
    rng = np.random.default_rng(0)
    columns, weights = rng.normal(size=(200, 3)), np.array([0.99, -1, 0.5])
    is_wrong = rng.random(200) < 0.1
    targets = columns @ weights + is_wrong * rng.uniform(1, 2, 200)
    assert regression.fit_most_rows(columns, targets, 1e-6) == pytest.approx(weights)
    assert regression.fit_most_rows(columns, rng.normal(size=200), 1e-6) is None
    assert (regression.consistent_rows(columns / 1e-6, targets / 1e-6) == ~is_wrong).all()


def test_a_scale_and_a_shift_for_each_group():
    expected, extra = np.random.default_rng(0).normal(size=(2, 20))
    groups = np.arange(20) // 12
    got = np.where(groups, 3 * expected - 1, 0.5 * expected + 2 + extra)
    scales, fitted = regression.fit_scale_and_shift(expected, got, groups, extra)
    assert scales == pytest.approx(np.where(groups, 3, 0.5))
    assert fitted == pytest.approx(got)
    assert regression.fit_scale_and_shift(expected, got, groups)[1] != pytest.approx(got)


def test_fewest_decimals():
    assert [fewest_decimals(0.9871, slack) for slack in (0.1, 0.01, 0)] == [1, 0.99, 0.9871]


def test_only_shared_faults_are_named_and_the_alternatives_are_listed():
    result = SearchResult([Hypothesis(("a", "b")), Hypothesis(("a", "c"))])
    assert result.names == ["a"]
    assert "a and b; or a and c" in result.cannot_tell_which("these cases")[0]
    assert SearchResult(result.hypotheses[:1] * 2).cannot_tell_which("these cases") == []


def test_other_readings_apply_only_to_the_names_that_are_present():
    assert list(readings.swapped_pairs({"gamma", "lam", "terminated"})) == [("gamma", "lam")]
    assert [each.actual for each in readings.misnamings({"continues"})] == ["dones"]


@pytest.mark.slow
def test_an_audit_imports_no_heavy_library():
    program = """
import sys, tdref
try:
    tdref.audit(rewards=[1, 2, 3] * 8, returns=[1] * 24, dones=[0, 0, 1] * 8)
except tdref.Mismatch:
    print(sorted(sys.modules.keys() & {"sympy", "torch", "jax", "gymnasium"}))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
