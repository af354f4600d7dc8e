"""Reads a user's Python file or notebook, and finds a definition in it."""

import ast
import difflib
import importlib.machinery
import importlib.util
import json
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def parse(path: Path) -> tuple[ast.Module, str]:
    """The file's code, and the name under which tracebacks find its lines."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    filename = str(path.resolve())
    try:
        if path.suffix != ".ipynb":
            return ast.parse(path.read_bytes(), filename), filename
        text, filename = "".join(_code_cells(path)), f"{filename} (code cells)"
    except (SyntaxError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"reading {path} raised {type(error).__name__}: {error}") from None
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    return ast.parse(text, filename), filename


def _code_cells(path: Path) -> Iterator[str]:
    """The cells that are Python, if need be without their magics and shell lines."""
    for cell in json.loads(path.read_bytes())["cells"]:
        text = "".join(cell["source"]) + "\n" if cell["cell_type"] == "code" else ""
        for code in (text, re.sub(r"(?m)^([ \t]*)[%!].*", r"\1pass", text)):
            try:
                ast.parse(code)
            except SyntaxError:
                continue
            yield code
            break


def own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """What lies in a scope, and not in one inside it."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
            yield from own_nodes(node)


def find(tree: ast.Module, name: str, path: Path) -> list[Any]:
    """The module, and each definition down to the named one. Levels between may be left out."""
    chains = {_dotted(chain): chain for chain in _chains([tree])}  # The last of a name counts.
    pattern = r"(.*\.)?" + r"\.(.*\.)?".join(map(re.escape, name.split(".")))
    matches = [name] if name in chains else [key for key in chains if re.fullmatch(pattern, key)]
    if len(matches) > 1:
        raise ValueError(f"{path} has several of {name!r}: {', '.join(matches)}")
    if not matches:
        nearest = difflib.get_close_matches(name, chains, 20, 0)
        raise ValueError(f"{path} has no {name!r}; it has {', '.join(nearest) or 'no function'}")
    *_, scope, target = chain = chains[matches[0]]
    rivals = [n for n in own_nodes(scope) if isinstance(n, DEFINITIONS) and n.name == target.name]
    if len(rivals) > 1 and target not in scope.body:
        lines = " and ".join(str(node.lineno) for node in rivals)
        raise ValueError(f"{path} defines {name!r} in several branches, at lines {lines}")
    return chain


def _chains(around: list[Any]) -> Iterator[list[Any]]:
    for node in own_nodes(around[-1]):
        if isinstance(node, DEFINITIONS):
            yield [*around, node]
            yield from _chains([*around, node])


def _dotted(chain: list[Any]) -> str:
    return ".".join(node.name for node in chain[1:])


def _packages(path: Path) -> list[Path]:
    """The folders of the file's package, innermost first."""
    folders = path.resolve().parents
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), folders))
    if not packages and Path.cwd() in folders:  # A package need not have that file.
        packages = list(takewhile(lambda folder: folder != Path.cwd(), folders))
    return list(takewhile(lambda folder: folder.name.isidentifier(), packages))


def new_module(path: Path) -> ModuleType:
    """An empty module for the file, in its package, under a name that hides no other module."""
    stem = re.sub(r"\W", "_", path.stem)
    name = ".".join([*(folder.name for folder in _packages(path)[::-1]), f"_tdref_subject_{stem}"])
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(path.resolve()))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module


@contextmanager
def importing(path: Path) -> Iterator[None]:
    """Lets the file import its neighbours, as under `python FILE`, and its own package."""
    packages, folder = _packages(path), path.resolve().parent
    # Inside a package, a neighbour such as random.py must not hide the standard library's.
    is_package = bool(packages) and (folder / "__init__.py").is_file()
    first = [*([] if is_package else [folder]), *(top.parent for top in packages[-1:])]
    last = [folder, Path.cwd()]
    sys.path[:] = [*map(str, first), *sys.path, *map(str, last)]
    try:
        yield
    finally:
        for added in map(str, first):
            sys.path.remove(added)
        for added in map(str, last):
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(added)]
