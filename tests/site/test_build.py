"""The strict build passes, leaves nothing out, and fails when the project is wrong."""

import inspect
import re
import shutil
from html import unescape
from pkgutil import resolve_name
from unicodedata import normalize

import pytest

import tdref
from proofs import THEOREMS, Derivation
from tdref.arguments import ARGUMENTS
from tdref.cli import build_parser
from tdref.oracle.references import FAULTS, REFERENCES
from tests.site.pages import LESSONS, SOURCES, address

pytestmark = pytest.mark.site


def html_of(site, pattern):
    return "".join(path.read_text("utf-8") for path in site.glob(f"{pattern}/index.html"))


def ids_in(html):
    return set(re.findall(r' id="([^"]+)"', html))


def test_the_extension_is_not_published(site):
    assert (site / "index.html").exists() and not (site / "extension").exists()


def test_every_public_name_is_in_the_api_pages(site):
    modules = (tdref, tdref.pipelines, tdref.strategies)
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert public - ids_in(html_of(site, "api/*")) == set()


def test_every_function_has_its_arguments_its_result_a_run_example_and_its_links(site):
    entries = re.findall(
        r'<h2 id="(tdref[\w.]+)"(.*?)(?=<h2|</article)', html_of(site, "api/*"), re.S
    )
    assert len(entries) > len(tdref.__all__)
    for name, html in entries:
        if not inspect.isfunction(function := resolve_name(name)):
            continue
        shapes = dict(re.findall(r'<dt><code>(\w+)</code> <span class="shape">([^<]*)', html))
        assert set(inspect.signature(function).parameters) <= set(shapes), name
        example = rf"Returns:.*language-python.*>{function.__name__}<.*language-text"
        assert re.search(example, html, re.S), name
        if reference := REFERENCES.get(name.removeprefix("tdref.")):
            arrays = (each for each in shapes if each in ARGUMENTS and ARGUMENTS[each].axes)
            assert all(shapes[each] for each in arrays), name
            assert "derivations/" in html, name
            assert all(f'faults/#{fault}"' in html for fault in reference.faults), name


@pytest.mark.parametrize("name", LESSONS)
def test_a_page_holds_every_line_and_condition_of_its_theorems(site, name):
    html = html_of(site, name.removesuffix(".md"))
    folds = html[re.search(r'<details class="(theorem|failure)"', html).start() :]
    ids = re.findall(r"^::: theorem (\w+)", SOURCES[name], re.M)
    theorems = [each for each in THEOREMS if each.id in ids]
    assert set(ids) <= ids_in(html)
    # A check on instances (L) has no lines, and is slow to run again.
    parts = [part for each in theorems if not each.id.startswith("L") for part in each.parts]
    derivations = [part for part in parts if isinstance(part, Derivation)]
    lines = [line for each in derivations for chain in each.chains for line in chain.lines]
    assert folds.count('class="step"') == len(lines)
    text = unescape(re.sub(r"<[^>]*>", "", folds))
    for words in {condition.words for each in derivations for condition in each.conditions}:
        assert normalize("NFKC", words) in normalize("NFKC", text)
    assert all(tie in html for each in theorems for tie in each.ties)


def test_every_mention_of_a_theorem_is_a_link(site):
    ids = "|".join(each.id for each in THEOREMS)
    for path in site.rglob("index.html"):
        (article,) = re.findall(r"<article.*</article>", path.read_text("utf-8"), re.S)
        unlinked = re.sub(r"<(a|code|summary|svg|h\d)\b.*?</\1>|<[^>]*>", " ", article, flags=re.S)
        assert not re.findall(rf"(?<![\w-])(?:{ids})\b", unlinked), path


def test_a_layout_is_not_taken_for_the_theorem_of_its_name(site):
    html = html_of(site, "cli") + html_of(site, "api/oracle")
    assert "T1" in html and "#T1" not in html


def test_every_slip_fault_and_option_is_listed(site):
    from docs.extension.commands import subcommands

    assert {each.id for each in THEOREMS if each.corrected_by} <= ids_in(html_of(site, "slips"))
    assert set(FAULTS) <= ids_in(html_of(site, "faults"))
    for command in subcommands(build_parser()).values():
        for option in set(re.findall(r"--[\w-]+", command.format_usage())):
            assert option in html_of(site, "cli")


def text_of(html):
    return unescape(re.sub(r"<[^>]*>", "", html))


def test_the_api_shows_no_private_name_and_no_name_of_a_constant(site):
    html = html_of(site, "api/*")
    declarations = re.findall(r'<div class="[^"]*no-copy.*?</pre>', html, re.S)
    assert len(declarations) > len(tdref.__all__)
    for declaration in map(text_of, declarations):
        assert not re.findall(r"\b_\w+|= [A-Z_]{3,}\b", declaration), declaration
    for article in re.findall(r"<article.*?</article>", html, re.S):
        assert not re.findall(r"tdref\.(?:oracle|engines)\.[\w.]+", text_of(article))


def test_the_api_gives_the_formula_of_sac_and_the_unit_of_target_every(site):
    (sac,) = re.findall(r'<h2 id="tdref.sac_targets".*?Returns:', html_of(site, "api/*"), re.S)
    assert re.search(r"= r.*γ.*min.*−.*log π", text_of(sac))
    assert re.search(r"target_every[^.]*environment steps", text_of(html_of(site, "api/training")))


def test_the_options_of_watch_stand_before_the_script(site):
    assert "tdref watch [options] SCRIPT" in text_of(html_of(site, "cli"))


def test_the_catalogue_has_an_index_groups_and_whole_scripts(site):
    html = html_of(site, "faults")
    (index,) = re.findall(r'<div class="fault-index".*?</div>', html, re.S)
    groups = set(re.findall(r'<h2 id="([^"]+)"', html)) - {"getting-the-final-observation"}
    assert len(groups) > 5 and set(re.findall(r'href="#([^"]+)"', index)) == groups | set(FAULTS)
    entries = dict(re.findall(r'<h3 id="([^"]+)"(.*?)(?=<h[23])', html, re.S))
    assert [name for name in FAULTS if "import tdref" not in text_of(entries[name])] == []
    assert "#getting-the-final-observation" in entries["truncation-as-termination"]


def test_every_page_with_examples_names_its_install(site):
    for name, source in SOURCES.items():
        if "```python" in source:
            assert "pip install" in text_of(html_of(site, address(name).strip("/") or ".")), name


def test_every_picture_is_shown(site):
    figures = re.findall(r'<figure id="(\w+)"><div class="panels"><svg', html_of(site, "*/*"))
    assert sorted(figures) == [
        "bias_and_variance",
        "cliff_walking",
        "episode_ends",
        "lambda_weights",
        "random_walk",
        "trace_kinds",
    ]


@pytest.mark.parametrize(
    ("file", "old", "new", "error"),
    [
        ("tdref/maths/steps.py", "", "", None),
        ("tdref/maths/steps.py", "lam * average + (1", "lam * average - (1", "Unproved"),
        ("tdref/maths/steps.py", "def debiased(", "def unbiased(", "debiased"),
        ("tdref/maths/averages.py", "def ewma(", "def average(", "ewma"),
        ("docs/derivations/ewma.md", r"$\lambda$", r"$\lamda$", "lamda"),
        ("docs/derivations/ewma.md", "  # (2)", "", "marks"),
    ],
    ids=["unchanged", "failed proof", "renamed step", "renamed function", "bad TeX", "lost mark"],
)
def test_a_fault_fails_the_build(mkdocs_build, pytestconfig, tmp_path, file, old, new, error):
    """On a copy, with one page, and not strict, so that only the fault can be the cause."""
    for folder in ("docs", "proofs", "tdref", "tests/ties"):
        shutil.copytree(pytestconfig.rootpath / folder, tmp_path / folder)
    shutil.copy(pytestconfig.rootpath / "mkdocs.yml", tmp_path / "whole.yml")
    one_page = 'INHERIT: whole.yml\nexclude_docs: "*.md\\n!/derivations/ewma.md"\n'
    (tmp_path / "mkdocs.yml").write_text(one_page)
    text = (tmp_path / file).read_text("utf-8")
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new), "utf-8")

    build = mkdocs_build(tmp_path, "--no-strict", "--quiet")
    assert (build.returncode != 0) == bool(error), build.stderr
    assert not error or error in build.stderr
