"""docs/extending.md, carried out on a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
BLOCKS = re.findall(r'^```(py|diff) title="(.*?)"\n(.*?)^```', PAGE, re.M | re.S)


def patched(text, diff):
    """Each added line goes after the line above it."""
    lines, place = text.splitlines(), 0
    for line in diff.splitlines():
        if line.startswith("+"):
            lines.insert(place := place + 1, line[1:])
        else:
            place = lines.index(line[1:])
    return "\n".join(lines) + "\n"


def followed(folder):
    """Copy the project into `folder`, and make the page's changes there."""
    for name in ("tdref", "proofs", "tests", "docs", ".ci"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "mkdocs.yml", "README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, folder)
    for language, name, code in BLOCKS:
        path = folder / name
        text = code if language == "py" else patched(path.read_text("utf-8"), code)
        path.write_text(text, "utf-8")


def passed_tests(folder, *options):
    """Run pytest on the copy. All must pass."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", *options],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    return re.findall(r"::(test_\S+) PASSED", done.stdout)


def test_the_page_says_how_many_files_it_touches():
    assert f"That touches {len({name for _, name, _ in BLOCKS})} files" in PAGE


def test_each_change_of_the_page_still_applies():
    for language, name, code in BLOCKS:
        if language == "diff":
            before = (ROOT / name).read_text("utf-8")
            added = len(patched(before, code).splitlines()) - len(before.splitlines())
            assert added == len(re.findall(r"^\+", code, re.M))


@pytest.mark.slow
def test_the_new_estimator_gets_the_shared_tests_and_wrong_code_fails(tmp_path):
    """The default tests that run on the new names, or that list every function or theorem."""
    followed(tmp_path)
    listings = "every_reference or every_theorem or every_fault or belongs_to or returns.md"
    passed = " ".join(passed_tests(tmp_path, "-k", f"bonus or X1 or {listings}"))
    for test in (
        "test_code_that_ignores_the_new_flag_fails[True]",
        "test_code_that_ignores_the_new_flag_fails[False]",
        "test_every_argument_varies_and_changes_the_expected_result[bonus_returns]",
        "test_theorem[X1]",
        "test_every_theorem_is_on_one_page",
    ):
        assert test in passed


@pytest.mark.sweep
def test_every_default_test_still_passes(tmp_path):
    followed(tmp_path)
    assert passed_tests(tmp_path)


@pytest.mark.sweep
def test_the_new_estimator_passes_on_every_engine(tmp_path):
    followed(tmp_path)
    folders = [f"tests/{name}" for name in ("estimators", "oracle", "proofs", "ties")]
    chosen = "(bonus or X1) and not machine_code"
    passed = " ".join(passed_tests(tmp_path, "-m", "", "-k", chosen, *folders))
    for test in ("estimator[bonus_returns]", "each_layout", "torch_compile", "gradients"):
        assert f"test_{test}" in passed
