"""`tdref check`: test a function in a Python file against a reference."""

import argparse
import ast
import functools
import importlib.util
import inspect
import json
import re
import sys
import warnings
from contextlib import ExitStack, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from tdref.cli import STATUS
from tdref.oracle.check import files
from tdref.oracle.check.checker import check
from tdref.oracle.check.source import source
from tdref.oracle.diagnose.report import CoverageWarning, Inconclusive, Mismatch
from tdref.oracle.families.drawing.scope import MASKS
from tdref.oracle.form import EPSILON, LAYOUTS, LIBRARIES
from tdref.oracle.references import REFERENCES

_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_LACKING = "the object given to --with has no"


class _Settings(dict[str, Any]):
    """A JSON object, which stands for `config["GAMMA"]` and for `args.gamma` alike."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{_LACKING} {name!r}")

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{_LACKING} {name!r}")
        return self[name]


def assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where the value is JSON, a Python literal or a bare word."""
    name, is_pair, value = text.partition("=")
    if not is_pair:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; expected NAME=VALUE")
    with suppress(ValueError):
        return name, json.loads(value, object_hook=_Settings)
    with suppress(ValueError, SyntaxError):
        literal = ast.literal_eval(value.capitalize() if value.isalpha() else value)
        return name, _Settings(literal) if isinstance(literal, dict) else literal
    return name, value


_PAIRS: dict[str, Any] = _SEVERAL | {"type": assignment, "metavar": "NAME=VALUE"}


def add_reference_arguments(parser: argparse.ArgumentParser, own: str = "") -> None:
    """The options that choose a reference and its cases. `own` describes any other reference."""
    parser.add_argument(
        "--against",
        required=True,
        choices=None if own else REFERENCES,
        metavar="NAME",
        help=", ".join(REFERENCES) + own,
    )
    parser.add_argument(
        "--fixed", default=[], help="pin a parameter of the reference, such as gamma=0.99", **_PAIRS
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the numbers in the cases")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subject",
        metavar="FILE:NAME",
        help="the function to test, in a .py file, a notebook or a module; NAME may be outer.inner",
    )
    add_reference_arguments(parser, own=", or FILE:NAME for a function of your own")
    add("--names", default=[], help="the view for a parameter, such as rew_buf=rewards", **_PAIRS)
    any_number: dict[str, Any] = {**_PAIRS, "nargs": "*"}
    add(
        "--with",
        dest="given",
        help="take the function out of its file without running the rest, and give it these names",
        **any_number,
    )
    add("--variant", metavar="NAME", help="a convention that it follows", **_SEVERAL)
    add(
        "--returns",
        nargs="+",
        metavar="NAME",
        help="its outputs in order: advantages, returns, normalized_advantages or none",
    )
    add("--layout", choices=LAYOUTS, help="the axes of its arrays")
    add("--array", choices=LIBRARIES, help="their library")
    add("--dtype", choices=EPSILON, default="float32", help="their dtype")
    add("--device", help="where torch or JAX arrays are put")
    add("--max-steps", type=int, help="the longest case")
    rates: dict[str, Any] = {"metavar": "gamma|lam", **_SEVERAL}
    add("--per-step", help="a rate that comes as an array, in the shape of the rewards", **rates)
    add("--per-sequence", help="a rate that comes as one number for each column", **rates)
    add("--sizes", default=[], help="a size that it has built in, such as action=4", **_PAIRS)
    add("--masks", choices=MASKS, help="where its trainer's masks can be false")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    values = {name: getattr(arguments, name) for name in inspect.signature(check).parameters}
    options = {name: value for name, value in values.items() if value is not None}
    options |= {name: dict(options[name]) for name in ("fixed", "names", "sizes")}
    if arguments.returns:
        names = ",".join(arguments.returns).split(",")
        options["returns"] = [None if name.lower() == "none" else name for name in names]
    # Standard output is the report's alone, and the report says what was not covered.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(), ExitStack() as paths:
        warnings.simplefilter("ignore", CoverageWarning)
        options["subject"] = _load(arguments.subject, arguments.given, paths)
        if ":" in arguments.against:
            alone: Any = None if arguments.given is None else []
            options["against"] = _load(arguments.against, alone, paths)
        try:
            report = check(**options)
        except (Mismatch, Inconclusive) as error:
            report = error.report
    for finding in report.findings:
        if lacking := re.search(f"{_LACKING}.*", finding.detail):  # The code is not at fault.
            raise ValueError(lacking[0].rstrip('"'))
    print(json.dumps(report.as_json()) if arguments.json else report)
    return STATUS[report.verdict]


def _load(location: str, given: list[tuple[str, Any]] | None, paths: ExitStack) -> Any:
    place, _, name = location.replace("::", ":").rpartition(":")
    if not (place and name):
        raise ValueError(f"the function is {location!r}; expected FILE:NAME or MODULE:NAME")
    path = Path(place)
    is_module = not path.is_file() and path.suffix not in (".py", ".ipynb") and path.name == place
    paths.enter_context(files.importing(Path("any.py") if is_module else path))
    if is_module:
        spec = _importing(place, lambda: importlib.util.find_spec(place))
        if spec is None:
            raise ImportError(f"there is no file or module {place}")
        path = Path(spec.origin or place)
    if given is not None or path.suffix == ".ipynb" or _is_nested(path, name):
        return source(path, name, **_nested(given or []))

    if is_module:
        module = _importing(place, lambda: importlib.import_module(place))
    else:
        tree, filename = files.parse(path)
        module = files.new_module(path)
        _importing(place, lambda: exec(compile(tree, filename, "exec"), vars(module)))
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise ValueError(f"{place} has no {name!r}; it has {', '.join(functions)}") from None


def _nested(pairs: list[tuple[str, Any]]) -> _Settings:
    """A name with dots, such as `self.args.gamma`, makes the objects on its way."""
    settings = _Settings()
    for key, value in pairs:
        *path, last = key.split(".")
        owner = settings
        for name in path:
            owner = dict.setdefault(owner, name, _Settings())
        owner[last] = value
    return settings


def _is_nested(path: Path, name: str) -> bool:
    """Whether the name leads into a function, where no import reaches."""
    if path.suffix != ".py":
        return False
    tree, _ = files.parse(path)
    functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    return not functions.isdisjoint(name.split(".")[:-1])


def _importing(place: str, action: Any) -> Any:
    try:
        return action()
    except (Exception, SystemExit) as error:
        raise ImportError(
            f"importing {place} raised {type(error).__name__}: {error}. To take the function out "
            "without running the rest, pass --with."
        ) from error
