"""The reference of the command line, generated from its argument parser."""

import argparse
from collections.abc import Iterator

from docs.extension.page import Page, fenced, table
from tdref.cli import build_parser


def commands(page: Page) -> Iterator[str]:
    """A section for each subcommand, with its usage line and a table of its arguments."""
    for name, command in subcommands(build_parser()).items():
        actions = [action for action in command._actions if action.dest != "help"]
        summary = command.description or ""
        yield f"## tdref {name} {{#{name}}}"
        yield page.text(f"{summary[0].upper()}{summary[1:].removesuffix('.')}.")
        yield fenced(_usage(name, actions), "{ .text .no-copy }")
        rows = ((f"`{_spelling(action)}`", page.text(_meaning(action))) for action in actions)
        yield table(("Argument", "Meaning"), rows)


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    (chooser,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return chooser.choices


def _usage(name: str, actions: list[argparse.Action]) -> str:
    required = [_spelling(action) for action in actions if action.required]
    # If the last argument takes the rest of the line, tdref's own options must come first.
    if any(action.nargs == argparse.REMAINDER for action in actions):
        return " ".join(["tdref", name, "[options]", *required])
    return " ".join(["tdref", name, *required, "[options]"])


def _spelling(action: argparse.Action) -> str:
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    value = str(action.metavar or action.dest.upper())
    if action.nargs == argparse.REMAINDER:
        return f"[{value} ...]"
    if action.nargs in ("+", "*"):
        value += " ..."
    return f"{flags} {value}".strip()


def _meaning(action: argparse.Action) -> str:
    template = action.help or ""
    meaning = template % vars(action)  # As argparse fills in `%(default)s`.
    if action.choices and ", ".join(action.choices) != meaning:
        meaning += ": " + ", ".join(f"`{choice}`" for choice in action.choices)
    if type(action.default) in (str, int, float) and "%(default)" not in template:
        meaning += f" (default: {action.default})"
    return meaning
