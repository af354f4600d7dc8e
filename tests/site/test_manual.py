"""The manual agrees with the project, and with itself."""

import re

import pytest

from tests.mutation.modules import ROOT, tomllib
from tests.site.pages import SOURCES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
README = (ROOT / "README.md").read_text("utf-8")


def test_the_home_page_begins_with_the_install_and_mentions_watch_and_jax():
    opening = SOURCES["index.md"].partition("\n## ")[0]
    for words in ("pip install .", "install.md", "tdref watch", "JAX", "which.md"):
        assert words in opening


def test_the_installation_page_lists_every_extra():
    first_cells = "".join(re.findall(r"^\| ([^|]*)", SOURCES["install.md"], re.M))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(PROJECT["optional-dependencies"])


@pytest.mark.parametrize("package", ["numpy", "numba", "sympy", "torch", "jax", "gymnasium"])
def test_the_installation_page_gives_the_lowest_version(package):
    requirements = str([PROJECT["dependencies"], PROJECT["optional-dependencies"]])
    (lowest,) = re.findall(rf"'{package}>=([\d.]+)'", requirements)
    assert f"{package} {lowest}" in SOURCES["install.md"].lower()


def test_one_page_compares_the_commands_and_states_the_verdicts():
    for command in ("watch", "check", "audit"):
        assert f"[`tdref {command}`]({command}.md)" in SOURCES["which.md"]
    assert [name for name, text in SOURCES.items() if "\n| inconclusive |" in text] == ["which.md"]


def test_the_version_is_the_newest_in_the_changelog():
    headings = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    assert next(each for each in headings if each != "Unreleased") == PROJECT["version"]


def test_the_links_of_the_readme_lead_to_files():
    links = re.findall(r"\]\((?!https?:)([^)#]+)", README)
    assert links and [link for link in links if not (ROOT / link).exists()] == []
