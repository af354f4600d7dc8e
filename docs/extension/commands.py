"""The command line's reference, drawn from its parser."""

import argparse
from collections.abc import Iterator

from docs.extension.page import Page, fenced, table
from tdref.cli import build_parser


def commands(page: Page) -> Iterator[str]:
    parser = build_parser()
    yield page.text(parser.epilog or "")
    for name, command in subcommands(parser).items():
        actions = [action for action in command._actions if action.dest != "help"]
        needed = (_spelling(action) for action in actions if action.required)
        summary = command.description or ""
        yield f"## tdref {name} {{#{name}}}"
        yield page.text(f"{summary[0].upper()}{summary[1:]}.")
        yield fenced(" ".join(["tdref", name, *needed, "[options]"]), "{ .text .no-copy }")
        rows = ((f"`{_spelling(action)}`", page.text(_meaning(action))) for action in actions)
        yield table(("Argument", "Meaning"), rows)


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    (chooser,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return chooser.choices


def _spelling(action: argparse.Action) -> str:
    value = "" if action.nargs == 0 else str(action.metavar or action.dest.upper())
    repeats = " ..." * (action.nargs in ("+", "*"))
    return f"{', '.join(action.option_strings)} {value}{repeats}".strip()


def _meaning(action: argparse.Action) -> str:
    meaning = action.help or ""
    if action.choices and (choices := ", ".join(action.choices)) != meaning:
        meaning += f": {choices}"
    has_default = type(action.default) in (str, int, float)
    return meaning + f" (default {action.default})" * has_default
