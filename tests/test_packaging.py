"""What a user installs runs outside the checkout, without any extra."""

import os
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_without_torch(source, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True)
    scripts = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")

    def run(program, *arguments):
        command = [scripts / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", ROOT).check_returncode()
        (target,) = tmp_path.glob("tdref-*.whl")
        names = zipfile.ZipFile(target).namelist()
        assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"tdref"}
        assert "tdref/py.typed" in names
    run("pip", "install", target).check_returncode()

    demo = run("tdref", "demo")
    assert (demo.returncode, demo.stderr) == (0, "")
    assert "truncation-as-termination" in demo.stdout
    assert run("python", "-c", "import torch").returncode == 1
    assert run("python", "-c", "from tdref import *").returncode == 0
    assert "'gym' extra" in run("tdref", "train", "CliffWalking-v1", "--method", "sarsa").stderr
