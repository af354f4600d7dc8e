"""What a user installs runs outside the checkout, without any extra, and beside their pins."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
SUBJECT = "from tdref.cli.demo import corrected_gae\n"
ROLLOUT = {
    "rewards": [1.0, 2.0],
    "values": [4.0, 8.0],
    "next_values": [16.0, 32.0],
    "terminated": [False, False],
    "truncated": [True, False],
    "advantages": [5.0, 10.0],
}


def environment(folder, python):
    """Runs a program of a new environment, from a folder outside the checkout."""
    uv = [sys.executable, "-m", "uv", "venv", "--quiet", "--seed", "--python", python]
    subprocess.run([*uv, folder / "venv"], check=True)
    scripts = folder / "venv" / ("Scripts" if os.name == "nt" else "bin")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments, status=0):
        command = [scripts / program, *arguments]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.mark.parametrize(
    ("python", "pins", "source"),
    [
        ("3.10", ["numpy==1.24.4"], ROOT),
        (sys.executable, ["numpy==1.26.4", "sympy==1.13.1"], f"git+{ROOT.as_uri()}"),
    ],
    ids=["NumPy 1.24 from a checkout", "NumPy 1.26 from git"],
)
def test_an_install_changes_no_pin_and_runs(python, pins, source, tmp_path):
    run = environment(tmp_path, python)
    run("pip", "install", "--no-compile", *pins)
    run("pip", "install", "--no-compile", source)
    assert set(pins) <= set(run("pip", "freeze").stdout.split())

    demo = run("tdref", "demo")
    assert "truncation-as-termination" in demo.stdout and not demo.stderr
    assert "next-action-redrawn" in demo.stdout
    (tmp_path / "mine.py").write_text(SUBJECT)
    assert "matches" in run("tdref", "check", "mine.py:corrected_gae", "--against", "gae").stdout
    np.savez(tmp_path / "rollout.npz", **ROLLOUT)
    assert "matches" in run("tdref", "audit", "rollout.npz", "--gamma=.5", "--lam=.5").stdout

    run("python", "-c", "import torch", status=1)
    run("python", "-c", "from tdref import *")
    refusal = run("tdref", "train", "CliffWalking-v1", "--method", "sarsa", status=2)
    assert "'gym' extra" in refusal.stderr


def test_the_wheel_holds_the_package_alone(tmp_path):
    build = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT]
    subprocess.run(build, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("tdref-*.whl"))).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"tdref"}
    assert "tdref/py.typed" in names
