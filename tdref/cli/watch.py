"""`tdref watch`: test a training script as it is."""

import argparse
import json
import os
import sys
from contextlib import redirect_stdout
from importlib.machinery import PathFinder
from importlib.util import find_spec

from tdref.cli import STATUS
from tdref.oracle.watch.notebooks import read_notebook, watch_notebook
from tdref.oracle.watch.options import DEFAULT_TIMEOUT, WatchOptions
from tdref.oracle.watch.sandbox.process import Sandbox
from tdref.oracle.watch.sandbox.programs import ScriptProgram
from tdref.oracle.watch.session import watch_program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gamma", type=float, help="the discount; by default the script's own")
    parser.add_argument("--lam", type=float, help="the λ of GAE; by default the script's own")
    parser.add_argument(
        "--variant", action="append", metavar="NAME", help="a fault that the script has on purpose"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"the longest time to let the script run (default: {DEFAULT_TIMEOUT:g})",
    )
    parser.add_argument(
        "--unconfined",
        action="store_true",
        help="run the script without the operating system's protection of your files",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT names a module")
    parser.add_argument(
        "script", metavar="SCRIPT", help="a Python file or a notebook that trains an agent"
    )
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="ARGUMENTS", help="the script's own arguments"
    )


def run(arguments: argparse.Namespace) -> int:
    program = ScriptProgram(arguments.script, tuple(arguments.words), arguments.is_module)
    _require_existing(program)
    declared = tuple(arguments.variant or ())
    options = WatchOptions(
        program.name, arguments.gamma, arguments.lam, declared, arguments.timeout
    )
    is_notebook = not program.is_module and program.name.lower().endswith(".ipynb")
    if is_notebook and program.arguments:
        raise ValueError(
            f"a notebook takes no arguments, but got {' '.join(program.arguments)}. "
            "Put tdref's options before the notebook's name."
        )
    sandbox = Sandbox(program, arguments.unconfined)
    if (danger := sandbox.missing_protection()) and sys.stdin and sys.stdin.isatty():
        print(f"{danger} Run it anyway? [y/N] ", end="", file=sys.stderr, flush=True)
        sandbox.unconfined = sys.stdin.readline().strip().lower() in ("y", "yes")

    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):  # The script's output.
        if is_notebook:
            report = watch_notebook(read_notebook(program.name), sandbox, options)
        else:
            report = watch_program(sandbox, options)
    print(json.dumps(report.as_json()) if arguments.json else report)
    return STATUS[report.verdict]


def _require_existing(program: ScriptProgram) -> None:
    if program.is_module:
        package = program.name.partition(".")[0]  # To look deeper would run the user's code.
        if not (PathFinder.find_spec(package, [os.getcwd()]) or find_spec(package)):
            raise ValueError(f"there is no module {program.name!r}")
    elif not os.path.exists(program.name):
        raise ValueError(f"there is no file {program.name!r}")
