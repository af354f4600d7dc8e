"""`tdref demo`, `tdref check` and `tdref vectors`."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import tdref
from tdref.cli import main
from tests.oracle.subjects import plain_gae

SUBJECTS = Path(__file__).with_name("subjects.py")


def test_the_demo_finds_the_fault_and_passes_the_fix(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "truncation-as-termination" in output
    assert "corrected_gae matches tdref.gae" in output
    assert "sarsa.py does not match tdref.sarsa" in output and "next-action-redrawn" in output


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("plain_gae", 0),
        ("plain_gae --layout TB --dtype float64 --fixed gamma=0.9 --returns advantages", 0),
        ("ppo_gae", 1),
        ("ppo_gae --variant truncation-as-termination", 0),
        ("compute_advantage", 0),
        ("missing", 2),
        ("plain_gae --fixed gamma=high", 2),
    ],
)
def test_exit_status_and_json(arguments, status, capsys):
    name, *options = arguments.split()
    assert main(["check", f"{SUBJECTS}:{name}", "--against", "gae", "--json", *options]) == status
    document = json.loads(capsys.readouterr().out)
    assert "error" in document if status == 2 else document["passed"] == (status == 0)


@pytest.mark.parametrize(
    ("source", "message"), [(None, "no file"), ("def f(:", "SyntaxError"), ("exit()", "SystemExit")]
)
def test_a_file_that_does_not_load(source, message, tmp_path, capsys):
    if source:
        (tmp_path / "mine.py").write_text(source)
    assert main(["check", f"{tmp_path}/mine.py:f", "--against", "gae"]) == 2
    assert message in capsys.readouterr().err


def test_a_talkative_windows_file_leaves_the_json_alone(tmp_path, capsys):
    source = (
        "print('γ')\r\ndef f(td_errors, gamma):\r\n    print(gamma)\r\n    return td_errors\r\n"
    )
    (tmp_path / "my file.py").write_bytes(source.encode("utf-8-sig"))
    assert main(["check", f"{tmp_path}/my file.py:f", "--against", "td_errors", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["not_covered"]


def test_vectors_hold_exact_values(tmp_path):
    assert main(["vectors", "--against", "gae", "--output", str(tmp_path / "gae.json")]) == 0
    document = json.loads((tmp_path / "gae.json").read_text())
    assert (document["format"], document["version"]) == ("tdref-vectors", 1)
    assert len(document["cases"]) > 100
    for case in document["cases"]:
        inputs = {name: np.array(value) for name, value in case["inputs"].items()}
        to_exact = np.vectorize(Fraction, otypes=[object])
        exact = plain_gae(**{k: v if v.dtype == bool else to_exact(v) for k, v in inputs.items()})
        assert exact.tolist() == [Fraction(text) for text in case["exact"]["advantages"]]
        assert exact.astype(float).tolist() == case["expected"]["advantages"]


@pytest.mark.first_by_default
@pytest.mark.parametrize("name", [
    "vtrace", "double_q_targets", "sarsa_lambda", "token_gae", "td3_targets", "sac_targets",
    "q_lambda_returns", "categorical_targets", "quantile_targets",
])  # fmt: skip
def test_vector_inputs_are_the_references_arguments(name, capsys):
    assert main(["vectors", "--against", name]) == 0
    for case in json.loads(capsys.readouterr().out)["cases"]:
        error = np.subtract(getattr(tdref, name)(**case["inputs"]), list(case["expected"].values()))
        assert np.abs(error).max() <= case["tolerance"]["float64"]


def test_vtrace_vectors_have_no_key_for_the_advantages_clip_unless_it_is_fixed(capsys):
    for fixed in ([], ["--fixed", "pg_rho_max=2"]):
        assert main(["vectors", "--against", "vtrace", *fixed]) == 0
        cases = json.loads(capsys.readouterr().out)["cases"]
        assert {"pg_rho_max" in case["inputs"] for case in cases} == {bool(fixed)}


def test_quantile_loss_vectors_hold_its_gradient(capsys):
    assert main(["vectors", "--against", "quantile_loss"]) == 0
    for case in json.loads(capsys.readouterr().out)["cases"]:
        inputs = case["inputs"]
        quantiles = torch.tensor(inputs.pop("quantiles"), dtype=torch.float64, requires_grad=True)
        tdref.quantile_loss(quantiles, **inputs).backward()
        error = quantiles.grad.numpy() - case["expected"]["gradient"]
        assert np.abs(error).max() <= case["tolerance"]["float64"]


@pytest.mark.slow
def test_loss_vectors_hold_the_errors_that_the_loss_squares(capsys):
    assert main(["vectors", "--against", "double_dqn_loss", "--fixed", "steps=1"]) == 0
    for case in json.loads(capsys.readouterr().out)["cases"]:
        inputs = case["inputs"]
        names = ("rewards", "next_q", "next_target_q", "terminated", "gamma")
        targets = tdref.double_q_targets(**{name: inputs[name] for name in names})
        errors = targets - np.choose(inputs["actions"], np.transpose(inputs["q_values"]))
        assert np.abs(errors - case["expected"]["td_errors"]).max() <= case["tolerance"]["float64"]
