"""The `tdref` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import importlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from tdref.oracle.diagnose.console import spell_out_on

COMMANDS = {
    "demo": "find a bug in a GAE function, and one in a Sarsa script",
    "check": "test a function against a reference",
    "watch": "test a training script as it is",
    "audit": "test the advantages or returns saved from a real run",
    "vectors": "write test vectors with exact expected values, as JSON",
    "train": "learn a Gymnasium environment with the reference updates",
}
RIGHT, MISMATCH, BAD_USAGE, INCONCLUSIVE = 0, 1, 2, 3
STATUS = {"pass": RIGHT, "mismatch": MISMATCH, "inconclusive": INCONCLUSIVE}
INTERRUPTED, PIPE_CLOSED = 130, 141  # As a shell reports SIGINT and SIGPIPE.


def build_parser(commands: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """The parser, with the options of `commands` filled in."""
    parser = argparse.ArgumentParser(
        prog="tdref",
        description="The verified reference for temporal-difference learning.",
        epilog="Exit status: 0 pass, 1 mismatch, 2 bad usage or input, 3 inconclusive.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in commands:
            module = importlib.import_module(f"tdref.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status. Without `argv`, it is the whole process."""
    spell_out_on(sys.stdout)  # Reports hold Greek letters, which not every console has.
    spell_out_on(sys.stderr)
    words, output = sys.argv[1:] if argv is None else argv, sys.stdout
    try:
        arguments = build_parser(words[:1]).parse_args(words)
        if argv is None and arguments.json and arguments.command != "vectors":
            # The user's code may write to descriptor 1 from C, a child or an exit handler.
            output = os.fdopen(os.dup(1), "w")
            os.dup2(2, 1)
        with redirect_stdout(output):
            status = _run(arguments)
        output.flush()
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())  # Python flushes again at exit.
        return PIPE_CLOSED


def _run(arguments: argparse.Namespace) -> int:
    try:
        return arguments.run(arguments)
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        message, status = "interrupted", INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError, ArithmeticError) as error:
        message, status = str(error), BAD_USAGE
    print(f"tdref {arguments.command}: {message}", file=sys.stderr)
    if arguments.json:
        print(json.dumps({"error": message}))
    return status
