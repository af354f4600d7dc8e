"""Reads a user's Python file or notebook, finds a definition in it, and prepares its imports."""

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
from typing import NamedTuple

Definition = ast.FunctionDef | ast.ClassDef

_MAGIC_OR_SHELL_LINE = re.compile(r"(?m)^([ \t]*)[%!].*")
_MOST_NAMES_LISTED = 20  # In the error for a name that the file does not define.


class NestedDefinition(NamedTuple):
    """A function or class, with the module, functions and classes around it, outermost first."""

    enclosing: tuple[ast.Module | Definition, ...]
    node: Definition

    @property
    def dotted_name(self) -> str:
        outer_names = [each.name for each in self.enclosing if isinstance(each, Definition)]
        return ".".join([*outer_names, self.node.name])


def parse(path: Path) -> tuple[ast.Module, str]:
    """The file's syntax tree, and the file name under which tracebacks find its lines."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    filename = str(path.resolve())
    try:
        if path.suffix != ".ipynb":
            return ast.parse(path.read_bytes(), filename), filename
        code = "".join(_code_cells(path))
    except (SyntaxError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"reading {path} raised {type(error).__name__}: {error}") from None
    # The joined cells exist in no file, so tracebacks must find their lines in the cache.
    filename = f"{filename} (code cells)"
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    return ast.parse(code, filename), filename


def _code_cells(path: Path) -> Iterator[str]:
    """The notebook's cells that are valid Python, as they are or without magics and shell lines."""
    for cell in json.loads(path.read_bytes())["cells"]:
        if cell["cell_type"] != "code":
            continue
        code = "".join(cell["source"]) + "\n"
        if not _is_python(code):
            code = _MAGIC_OR_SHELL_LINE.sub(r"\1pass", code)
        if _is_python(code):
            yield code


def _is_python(code: str) -> bool:
    try:
        ast.parse(code)
    except SyntaxError:
        return False
    return True


def nodes_in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module, function or class, without the contents of scopes nested in it."""
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, Definition | ast.Lambda | ast.comprehension):
            yield from nodes_in_scope(node)


def names_set_in(scope: ast.AST) -> Iterator[str]:
    """The names that a module, function or class defines, assigns or imports itself."""
    for node in nodes_in_scope(scope):
        if isinstance(node, Definition):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def find_definition(tree: ast.Module, name: str, path: Path) -> NestedDefinition:
    """The definition with a dotted name. The name may skip levels: "a.c" also finds "a.b.c"."""
    # As in Python, a later definition replaces an earlier one of the same name.
    definitions = {each.dotted_name: each for each in _definitions_inside((tree,))}
    if name in definitions:
        matches = [name]
    else:
        any_levels = r"(.*\.)?"
        pattern = r"\.".join(any_levels + re.escape(part) for part in name.split("."))
        matches = [candidate for candidate in definitions if re.fullmatch(pattern, candidate)]

    if len(matches) > 1:
        raise ValueError(
            f"{path} has several definitions named {name!r}: {', '.join(matches)}. "
            "Use one of these full names."
        )
    if not matches:
        nearest = difflib.get_close_matches(name, definitions, _MOST_NAMES_LISTED, cutoff=0)
        raise ValueError(f"{path} has no {name!r}; it has {', '.join(nearest) or 'no function'}")
    found = definitions[matches[0]]
    _refuse_conditional_definition(found, path)
    return found


def _definitions_inside(
    enclosing: tuple[ast.Module | Definition, ...],
) -> Iterator[NestedDefinition]:
    for node in nodes_in_scope(enclosing[-1]):
        if isinstance(node, Definition):
            yield NestedDefinition(enclosing, node)
            yield from _definitions_inside((*enclosing, node))


def _refuse_conditional_definition(found: NestedDefinition, path: Path) -> None:
    """If `if` and `else` both define the name, only running the file shows which one counts."""
    scope = found.enclosing[-1]
    lines = [
        str(node.lineno)
        for node in nodes_in_scope(scope)
        if isinstance(node, Definition) and node.name == found.node.name
    ]
    if len(lines) > 1 and found.node not in scope.body:
        raise ValueError(
            f"{path} defines {found.dotted_name!r} in several branches, at lines "
            f"{' and '.join(lines)}, and tdref cannot tell which one runs. Give them different "
            "names."
        )


def _package_folders(path: Path) -> list[Path]:
    """The folders of the package that contains the file, innermost first."""
    parents = path.resolve().parents
    folders = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), parents))
    if not folders and Path.cwd() in parents:  # A namespace package has no __init__.py.
        folders = list(takewhile(lambda folder: folder != Path.cwd(), parents))
    return list(takewhile(lambda folder: folder.name.isidentifier(), folders))


def new_module(path: Path) -> ModuleType:
    """An empty module for the file, in its package, under a name that hides no other module."""
    packages = [folder.name for folder in reversed(_package_folders(path))]
    stem = re.sub(r"\W", "_", path.stem)
    name = ".".join([*packages, f"_tdref_subject_{stem}"])
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(path.resolve()))
    spec.has_location = True
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module


@contextmanager
def import_paths_for(path: Path) -> Iterator[None]:
    """Extends `sys.path`, so that the file can import its package and the files beside it."""
    folder, packages = path.resolve().parent, _package_folders(path)
    prepended = []
    # Inside a package, a file such as random.py must not hide the standard library's module.
    if not (packages and (folder / "__init__.py").is_file()):
        prepended.append(str(folder))
    if packages:
        prepended.append(str(packages[-1].parent))
    appended = [str(folder), str(Path.cwd())]

    sys.path[:] = [*prepended, *sys.path, *appended]
    try:
        yield
    finally:
        # Remove only these entries: the user's code may have added its own.
        for entry in prepended:
            sys.path.remove(entry)
        for entry in appended:
            last_index = max(index for index, each in enumerate(sys.path) if each == entry)
            del sys.path[last_index]
