"""`tdref.source`: one function or class of a file, without running the rest."""

import __future__

import ast
import builtins
import copy
import dis
import functools
import inspect
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from types import CodeType
from typing import Any

from tdref.oracle.check.files import DEFINITIONS, find, importing, new_module, own_nodes, parse

_IMPORTS = (ast.Import, ast.ImportFrom)
_OPERATORS = (ast.UnaryOp, ast.BinOp, ast.unaryop, ast.operator)
_PLAIN = (ast.Constant, ast.Tuple, ast.Name, ast.Load, *_OPERATORS)


def source(file: str | PathLike[str], name: str, /, **given: Any) -> Any:
    """A function or class from any depth of a Python file or notebook, without running the rest.

    It gets those of the file's imports, functions, classes and plain constants that it uses.

    Args:
        file: A .py or .ipynb file.
        name: Where it is defined, such as "make_train._calculate_gae" or "Agent.advantages".
        **given: Each other name that it uses, such as `config`. One of its own parameters, such
            as `self`, is bound.

    Returns:
        The function or class.

    Raises:
        TypeError: If a name is missing, or is given and not used.
    """
    path = Path(file)
    tree, filename = parse(path)
    *around, target = find(tree, name, path)
    scopes = [_bindings(node) for node in around if not isinstance(node, ast.ClassDef)]
    extract = _Extract(scopes, filename, given)
    extract.add(target, len(scopes) - 1)
    if extract.missing:
        raise TypeError(_lacking(name, extract.missing))
    with importing(path):
        found = extract.run(vars(new_module(path)), name)[target.name]
    found = found.__func__ if isinstance(found, staticmethod | classmethod) else found

    parameters = {key: value for key, value in given.items() if key not in extract.used}
    if not parameters:
        return found
    if unused := parameters.keys() - inspect.signature(found).parameters:
        raise TypeError(f"{name} does not use {', '.join(sorted(unused))}")
    bound = functools.partial(found, **parameters)
    bound.__name__ = target.name  # type: ignore[attr-defined]
    return bound


class _Extract:
    """The statements that a definition needs, in each of the scopes around it."""

    def __init__(
        self, scopes: list[dict[str, list[Any]]], filename: str, given: Mapping[str, Any]
    ) -> None:
        self.scopes, self.filename, self.given = scopes, filename, given
        self.statements: list[list[Any]] = [[] for _ in scopes]
        self.used: set[str] = set()
        self.missing: set[str] = set()
        self.imported: set[str] = set()
        # `*` can bring any name, and `check` tries only the array libraries that are imported.
        for node in (node for nodes in scopes[0].values() for node in nodes):
            if isinstance(node, _IMPORTS):
                package = ast.unparse(node).split()[1].split(".")[0]
                if node.names[0].name == "*" or package in ("torch", "jax"):
                    self.add(node, 0)

    def add(self, statement: Any, depth: int) -> None:
        if statement not in self.statements[depth]:
            self.statements[depth].append(statement)
            for name in _free_names(self._compiled(statement)):
                self._provide(name, depth)

    def _provide(self, name: str, depth: int) -> None:
        self.used.add(name)
        if name in self.given:
            return
        owner = next((k for k in range(depth, -1, -1) if name in self.scopes[k]), 0)
        nodes = self.scopes[owner].get(name, [])
        if imports := [node for node in nodes if isinstance(node, _IMPORTS)]:
            self.imported.add(name)
            for node in imports:
                self.add(node, owner)
        elif nodes and all(isinstance(node, DEFINITIONS) for node in nodes):
            self.add(nodes[-1], owner)
        elif len(nodes) == 1 and self._is_constant(nodes[0], owner):
            self.add(nodes[0], owner)
        elif not nodes and (hasattr(builtins, name) or "*" in self.scopes[0]):
            self.imported.add(name)
        else:
            self.missing.add(name)

    def _is_constant(self, node: Any, depth: int) -> bool:
        """Not a list or a dictionary, which the rest of the file may change."""
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            return False
        parts = [] if isinstance(node.value, ast.Lambda) else [*ast.walk(node.value)]
        names = {part.id for part in parts if isinstance(part, ast.Name)} - self.given.keys()
        earlier = (self.scopes[depth].get(name, []) for name in names)
        return all(isinstance(part, _PLAIN) for part in parts) and all(
            len(nodes) == 1 and nodes[0].lineno < node.lineno and self._is_constant(nodes[0], depth)
            for nodes in earlier
        )

    def run(self, namespace: dict[str, Any], name: str) -> dict[str, Any]:
        """The innermost scope, once the statements have run."""
        given = {key: value for key, value in self.given.items() if key in self.used}
        failures, checked = [], set(vars(builtins))
        for depth, statements in enumerate(self.statements):
            namespace = namespace.copy() if depth else namespace
            # Of two imports under one name, the second is the fallback.
            for node in sorted(statements, key=lambda node: -node.lineno):
                try:
                    if isinstance(node, _IMPORTS):
                        exec(self._compiled(node), namespace)
                except (Exception, SystemExit) as error:
                    failures.append(f" `{ast.unparse(node)}` raised {error!r}.")
            namespace |= given
            inner = {key for scope in self.scopes[depth + 1 :] for key in scope}
            if missing := self.imported - inner - checked - namespace.keys():
                raise (ImportError if failures else TypeError)(
                    _lacking(name, missing) + "".join(failures)
                )
            for node in sorted(statements, key=lambda node: node.lineno):
                if not isinstance(node, _IMPORTS):
                    exec(self._compiled(node), namespace)
                    namespace |= given  # One statement may set several names.
        return namespace

    def _compiled(self, statement: Any) -> CodeType:
        if isinstance(statement, ast.FunctionDef):  # What was around it is now its module.
            statement.body = [
                ast.copy_location(ast.Global(node.names), node)
                if isinstance(node, ast.Nonlocal)
                else node
                for node in statement.body
            ]
        lazy_annotations = __future__.annotations.compiler_flag
        return compile(ast.Module([statement], []), self.filename, "exec", lazy_annotations)


def _lacking(name: str, missing: set[str]) -> str:
    keywords = ", ".join(f"{key}=..." for key in sorted(missing))
    return f"{name} uses names that are not at hand. Give them: {keywords}"


def _bindings(scope: ast.AST) -> dict[str, list[Any]]:
    """Everything that gives each name a value in this scope, in the file's order."""
    found: dict[str, list[Any]] = {}
    assignments: dict[ast.AST, ast.AST] = {}
    for node in own_nodes(scope):
        if isinstance(node, _IMPORTS):
            for alias in node.names:  # Apart, so that one that is not needed cannot fail.
                single = copy.copy(node)
                single.names = [alias]
                name = alias.asname or alias.name.split(".")[0]
                found.setdefault(name, []).append(single)
        elif isinstance(node, DEFINITIONS):
            found.setdefault(node.name, []).append(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = [name for target in targets for name in getattr(target, "elts", [target])]
            assignments |= dict.fromkeys(names, node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.setdefault(node.id, []).append(assignments.get(node, node))
        elif isinstance(node, ast.arg):
            found.setdefault(node.arg, []).append(node)
    for node in ast.walk(scope):  # A function may change it later.
        for name in node.names if isinstance(node, ast.Global | ast.Nonlocal) else ():
            found.get(name, []).append(node)
    return found


def _free_names(code: CodeType) -> Iterator[str]:
    stored = set()
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname == "STORE_NAME":
            stored.add(name)
        elif instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name not in stored and not name.startswith("__"):
                yield name
        elif isinstance(name, CodeType):
            yield from _free_names(name)
