"""Every Python block in the README and the docs runs, and every `tdref` command line parses."""

import inspect
import re
import shlex
from pathlib import Path

import pytest

from docs.extension import samples
from docs.extension.commands import subcommands
from tdref.cli import build_parser

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}


def lines_of(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def run_page(markdown):
    """The blocks in order, in one namespace. A test that a block defines is called too."""
    namespace = {}
    for block in samples.python_blocks(markdown):
        printed = samples.run(block.code, namespace)
        if block.shown_output is not None:
            assert lines_of(printed) == lines_of(block.shown_output), f"at line {block.line}"
        for name in re.findall(r"^def (test_\w+)", block.code, re.M):
            if not inspect.signature(namespace[name]).parameters:
                samples.run(f"{name}()", namespace)


def parse_commands(markdown):
    """Whole command lines in shell blocks, and the options that inline code mentions."""
    parser = build_parser()
    for block in samples.blocks(markdown):
        if block.language in ("sh", "bash", "shell", "console"):
            command = r"(?:^|\$ |&& |-m |bin/)tdref (.*?)(?: +(?:[|>]|&&) .*)?$"
            for words in re.findall(command, block.code.replace("\\\n", " "), re.M):
                if "--help" not in words:
                    parser.parse_args(shlex.split(words, comments=True))
    for name, rest in re.findall(r"`tdref ([a-z]+)([^`\n]*)`", markdown):
        known = re.findall(r"--[\w-]+", subcommands(parser)[name].format_help())
        assert set(re.findall(r"--[\w-]+", rest)) <= set(known)


@pytest.mark.filterwarnings("ignore::tdref.CoverageWarning")
@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "```python" in text])
def test_python_blocks_run_and_print_what_is_shown(page):
    assert len(samples.python_blocks(PAGES[page])) == PAGES[page].count("```python")
    run_page(PAGES[page])


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if "tdref " in text])
def test_command_lines_parse(page):
    parse_commands(PAGES[page])


@pytest.mark.parametrize(
    ("test", "markdown", "error"),
    [
        (run_page, "```python\nprint(1)\n```\n\n```text\n2\n```", AssertionError),
        (run_page, "- A list\n\n    ```python\n    1 / 0\n    ```", ZeroDivisionError),
        (run_page, "```python\ndef test_it():\n    1 / 0\n```", ZeroDivisionError),
        (parse_commands, "```sh\ncd x && tdref vectors --against nothing\n```", SystemExit),
        (parse_commands, "Run `tdref check --colour`.", AssertionError),
    ],
)
def test_a_wrong_sample_is_caught(test, markdown, error):
    with pytest.raises(error):
        test(markdown)
