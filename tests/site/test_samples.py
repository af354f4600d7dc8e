"""Every Python block in the README and the docs runs, and every `tdref` command line parses."""

import re
import shlex
import subprocess
from collections import defaultdict

import pytest

from docs.extension import samples
from docs.extension.commands import subcommands
from tdref.cli import COMMANDS, build_parser
from tests.site.installs import ROOT, extras_named_by, python_with

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
QUICK_PAGES = ["README.md", "docs/index.md", "docs/audit.md", "docs/conventions.md"]
WITH_EXAMPLES = [page for page, text in PAGES.items() if "```python" in text]
# An editable install, like the one that runs these tests, can also import `proofs`.
FOR_CONTRIBUTORS = [
    page for page in WITH_EXAMPLES if page != "README.md" and "pip install -e" in PAGES[page]
]
PAGES_BY_EXTRAS = defaultdict(list)
for page in WITH_EXAMPLES:
    if page not in FOR_CONTRIBUTORS:
        PAGES_BY_EXTRAS[extras_named_by(PAGES[page])].append(page)


@pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
@pytest.mark.parametrize("page", QUICK_PAGES)
def test_python_blocks_run_and_print_what_is_shown(page):
    assert samples.run_page(PAGES[page]) > 0


def test_no_python_block_is_overlooked():
    for page, text in PAGES.items():
        assert len(samples.python_blocks(text)) == len(re.findall(r"(?m)^ *```python", text)), page


def run_after_install(extras, pages, folder):
    command = [python_with(extras, folder), "-I", samples.__file__, *pages]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


@pytest.mark.site
@pytest.mark.parametrize("extras", PAGES_BY_EXTRAS, ids=lambda extras: ",".join(extras) or "plain")
def test_every_example_runs_after_the_install_that_its_page_names(extras, tmp_path):
    run = run_after_install(extras, PAGES_BY_EXTRAS[extras], tmp_path)
    assert run.returncode == 0, run.stderr
    assert set(PAGES_BY_EXTRAS[extras]) <= set(run.stdout.splitlines())


@pytest.mark.site
@pytest.mark.parametrize("page", FOR_CONTRIBUTORS)
def test_an_example_for_contributors_runs_in_a_checkout(page):
    assert samples.run_page(PAGES[page]) > 0


@pytest.mark.site
def test_an_example_that_needs_an_unnamed_extra_is_caught(tmp_path):
    (tmp_path / "page.md").write_text("```python\nimport gymnasium\n```\n")
    run = run_after_install(("hypothesis",), [tmp_path / "page.md"], tmp_path / "venv")
    assert run.returncode and "No module named 'gymnasium'" in run.stderr


def shell_commands(markdown):
    """What follows `tdref` in each command line of a shell block."""
    command = r"(?:^|\$ |&& |-m |bin/)tdref (.*?)(?: +(?:[|>]|&&) .*)?$"
    return [
        words
        for block in samples.blocks(markdown)
        if block.language in ("sh", "bash", "shell", "console")
        for words in re.findall(command, block.code.replace("\\\n", " "), re.M)
    ]


def inline_commands(markdown):
    return re.findall(r"`tdref ([a-z]+)([^`]*)`", markdown)


def parse_commands(markdown):
    """Parses whole command lines, and looks up the options that inline code mentions."""
    whole, inline = shell_commands(markdown), inline_commands(markdown)
    assert whole or inline, "there is no command to parse"
    parser = build_parser()
    for words in whole:
        if "--help" not in words:
            parser.parse_args(shlex.split(words, comments=True))
    for name, rest in inline:
        known = re.findall(r"--[\w-]+", subcommands(parser)[name].format_help())
        assert set(re.findall(r"--[\w-]+", rest)) <= set(known)


def mentions_a_command(markdown):
    """Deliberately independent of the shell blocks' parser, so that a fault in that one shows."""
    return re.search(rf"`tdref [a-z]|^tdref ({'|'.join(COMMANDS)})\b(?!:)", markdown, re.M)


@pytest.mark.parametrize(
    "page",
    [page for page, text in PAGES.items() if mentions_a_command(text) or shell_commands(text)],
)
def test_command_lines_parse(page):
    parse_commands(PAGES[page])


def test_every_command_is_shown_in_a_shell_block():
    shown = {words.split()[0] for text in PAGES.values() for words in shell_commands(text)}
    assert shown >= set(COMMANDS)


@pytest.mark.parametrize(
    ("test", "markdown", "error"),
    [
        (samples.run_page, "```python\nprint(1)\n```\n\n```text\n2\n```", AssertionError),
        (samples.run_page, "- A list\n\n    ```python\n    1 / 0\n    ```", ZeroDivisionError),
        (samples.run_page, "```python\ndef test_it():\n    1 / 0\n```", ZeroDivisionError),
        (parse_commands, "```sh\ncd x && tdref vectors --against nothing\n```", SystemExit),
        (parse_commands, "Run `tdref check --colour`.", AssertionError),
        (parse_commands, "```zsh\ntdref demo\n```", AssertionError),
    ],
)
def test_a_wrong_sample_is_caught(test, markdown, error):
    with pytest.raises(error):
        test(markdown)
