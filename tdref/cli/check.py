"""`tdref check`: loads a function from a file or module, and runs `tdref.check` on it."""

import argparse
import ast
import functools
import importlib.util
import inspect
import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tdref.cli import STATUS
from tdref.oracle.check import files
from tdref.oracle.check.binding import UnknownParameter
from tdref.oracle.check.checker import check
from tdref.oracle.check.report import Check
from tdref.oracle.check.source import source_with_free_variables
from tdref.oracle.check.subject import UserFunction
from tdref.oracle.diagnose.report import CoverageWarning, Inconclusive, Mismatch
from tdref.oracle.families.drawing.scope import MASKS
from tdref.oracle.form import EPSILON, LAYOUTS, LIBRARIES
from tdref.oracle.references import REFERENCES

Assignment = tuple[str, object]  # NAME=VALUE on the command line.

_MISSING_SETTING = "the object given to --with has no"


class _Settings(dict[str, Any]):
    """An object given to --with. It works both as `config["GAMMA"]` and as `config.GAMMA`."""

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"{_MISSING_SETTING} {name!r}")

    def __getattr__(self, name: str) -> object:
        if name not in self:
            raise AttributeError(f"{_MISSING_SETTING} {name!r}")
        return self[name]


def assignment(text: str) -> Assignment:
    """Parses NAME=VALUE, where the value is JSON, a Python literal or a plain word."""
    name, equals_sign, value = text.partition("=")
    if not equals_sign:
        raise argparse.ArgumentTypeError(f"{text!r} has no value; expected NAME=VALUE")
    with suppress(ValueError):
        return name, json.loads(value, object_hook=_Settings)
    with suppress(ValueError, SyntaxError):
        # Capitalising accepts "none" and "TRUE" too.
        literal = ast.literal_eval(value.capitalize() if value.isalpha() else value)
        return name, _Settings(literal) if isinstance(literal, dict) else literal
    return name, value


# Arguments of `add_argument` for an option that takes several values, and may be repeated.
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
_ASSIGNMENTS: dict[str, Any] = _SEVERAL | {"type": assignment, "metavar": "NAME=VALUE"}


def add_reference_arguments(parser: argparse.ArgumentParser, allow_function: bool = False) -> None:
    """The options that choose a reference and its cases. `tdref vectors` has them too."""
    choices = ", ".join(REFERENCES)
    parser.add_argument(
        "--against",
        required=True,
        choices=None if allow_function else REFERENCES,
        metavar="NAME",
        help=f"{choices}, or FILE:NAME for a function of your own" if allow_function else choices,
    )
    parser.add_argument(
        "--fixed",
        default=[],
        help="keep a parameter of the reference at one value, such as gamma=0.99",
        **_ASSIGNMENTS,
    )
    parser.add_argument("--seed", type=int, default=0, help="chooses the numbers in the cases")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "subject",
        metavar="FILE:NAME",
        help="the function to test, in a .py file, a notebook or a module; NAME may be outer.inner",
    )
    add_reference_arguments(parser, allow_function=True)
    add(
        "--names", default=[], help="what a parameter gets, such as rew_buf=rewards", **_ASSIGNMENTS
    )
    add(
        "--with",
        dest="given",
        nargs="*",  # With no value, it only keeps the file from being run.
        action="extend",
        type=assignment,
        metavar="NAME=VALUE",
        help="take the function out of its file without running the rest, and give it these names",
    )
    add("--variant", metavar="NAME", help="a fault of the catalogue that you intend", **_SEVERAL)
    add(
        "--returns",
        nargs="+",
        metavar="NAME",
        help="its outputs in order: advantages, returns, normalized_advantages or none",
    )
    add("--layout", choices=LAYOUTS, help="the axes of its arrays: T is time, and B is batch")
    add("--array", choices=LIBRARIES, help="the library of its arrays")
    add("--dtype", choices=EPSILON, default="float32", help="the dtype of its arrays")
    add("--device", help="where torch or JAX arrays are put")
    add("--max-steps", type=int, help="the length of the longest case")
    rates: dict[str, Any] = {"metavar": "gamma|lam", **_SEVERAL}
    add("--per-step", help="a rate that comes as an array, in the shape of the rewards", **rates)
    add("--per-sequence", help="a rate that comes as one number for each column", **rates)
    add(
        "--sizes", default=[], help="a size that is built into it, such as action=4", **_ASSIGNMENTS
    )
    add("--masks", choices=MASKS, help="where the masks of its trainer can be false")
    add(
        "--per-transition",
        action=argparse.BooleanOptionalAction,
        help="whether it handles one transition in each call, so that tdref runs the loop",
    )
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    # Only the report goes to standard output, whatever the user's code prints.
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", CoverageWarning)  # The report says the same.
        report = _load_and_check(arguments)
    for finding in report.findings:
        _refuse_missing_setting(finding.detail)
    print(json.dumps(report.as_json()) if arguments.json else report)
    return STATUS[report.verdict]


def _load_and_check(arguments: argparse.Namespace) -> Check:
    options = _options_of_check(arguments)
    with ExitStack() as import_paths:  # The functions may import more while they run.
        options["subject"] = _load(arguments.subject, arguments.given, import_paths)
        if ":" in arguments.against:
            # With --with, neither file is run. Its values are for the tested function only.
            no_values: list[Assignment] | None = None if arguments.given is None else []
            options["against"] = _load(arguments.against, no_values, import_paths)
        try:
            return check(**options)
        except (Mismatch, Inconclusive) as error:
            return error.report
        except UnknownParameter as error:
            raise TypeError(
                f"{error} On the command line, give a value with --with NAME=VALUE, or an input "
                "with --names NAME=INPUT."
            ) from None
        except TypeError as error:
            _refuse_missing_setting(str(error))
            raise


def _options_of_check(arguments: argparse.Namespace) -> dict[str, Any]:
    """Each parameter of `tdref.check` has a command-line option of the same name."""
    values = {name: getattr(arguments, name) for name in inspect.signature(check).parameters}
    options = {name: value for name, value in values.items() if value is not None}
    for name in ("fixed", "names", "sizes"):
        options[name] = dict(options[name])
    if arguments.returns:
        names = ",".join(arguments.returns).split(",")  # Spaces or commas may separate them.
        options["returns"] = [None if name.lower() == "none" else name for name in names]
    return options


def _refuse_missing_setting(crash: str) -> None:
    """A crash for lack of a value in --with is the command line's fault, not the function's."""
    if missing := re.search(f"{_MISSING_SETTING} '[^']*'", crash):
        raise ValueError(f"{missing[0]}, which the function reads. Add it to --with.")


def _load(location: str, given: list[Assignment] | None, import_paths: ExitStack) -> UserFunction:
    """The function at FILE:NAME or MODULE:NAME. `given` holds the values of --with, if used."""
    place, _, name = location.replace("::", ":").rpartition(":")
    if not (place and name):
        raise ValueError(f"the function is {location!r}; expected FILE:NAME or MODULE:NAME")
    path = Path(place)
    is_module = not path.is_file() and path.suffix not in (".py", ".ipynb") and path.name == place
    # A module is looked up as a script in the working directory would look it up.
    import_paths.enter_context(files.import_paths_for(Path("script.py") if is_module else path))
    if is_module:
        path = _file_of_module(place)
    if given is not None or path.suffix == ".ipynb" or _is_inside_function(path, name):
        return source_with_free_variables(path, name, _as_nested_settings(given or []))

    module = _import_module(place) if is_module else _run_file(path)
    try:
        return functools.reduce(getattr, name.split("."), module)  # type: ignore[return-value]
    except AttributeError:
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise ValueError(f"{place} has no {name!r}; it has {', '.join(functions)}") from None


def _file_of_module(name: str) -> Path:
    with _explaining_import_errors(name):  # Finding `a.b` imports `a`.
        spec = importlib.util.find_spec(name)
    if spec is None:
        raise ImportError(f"there is no file or module {name}")
    return Path(spec.origin or name)


def _import_module(name: str) -> ModuleType:
    with _explaining_import_errors(name):
        return importlib.import_module(name)


def _run_file(path: Path) -> ModuleType:
    tree, filename = files.parse(path)
    module = files.new_module(path)
    with _explaining_import_errors(str(path)):
        exec(compile(tree, filename, "exec"), vars(module))
    return module


@contextmanager
def _explaining_import_errors(place: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise ImportError(
            f"importing {place} raised {type(error).__name__}: {error}. To take the function out "
            "of its file without running the rest, add --with."
        ) from error


def _as_nested_settings(assignments: list[Assignment]) -> _Settings:
    """A name with dots, such as `self.args.gamma`, creates the objects `self` and `self.args`."""
    settings = _Settings()
    for dotted_name, value in assignments:
        *owners, last = dotted_name.split(".")
        owner = settings
        for name in owners:
            owner = owner.setdefault(name, _Settings())
        owner[last] = value
    return settings


def _is_inside_function(path: Path, dotted_name: str) -> bool:
    """Whether the name is of a function nested in another, which no import can reach."""
    if path.suffix != ".py":
        return False
    tree, _ = files.parse(path)
    functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    *outer_names, name = dotted_name.split(".")
    if outer_names:
        return not functions.isdisjoint(outer_names)
    return name in functions and name not in files.names_set_in(tree)
