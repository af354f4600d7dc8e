"""Every one-place change to some code. Strings, annotations and messages are left alone."""

import ast
import inspect
from collections import Counter
from typing import NamedTuple

from tests.mutation.changes import basic, edited, thorough, with_item


class Mutant(NamedTuple):
    """`scope` is the qualified name of the function that holds the change, or "" for none."""

    key: str
    scope: str
    line: int
    tree: ast.Module


def _names_in(node):
    """Each name in use, with its annotation if it is a parameter that has one."""
    names = dict.fromkeys(("min", "max", "any", "all", "FLOAT32", "FLOAT64"))
    names |= {name.id: None for name in ast.walk(node) if isinstance(name, ast.Name)}
    for parameter in node.args.args if isinstance(node, ast.FunctionDef) else ():
        names[parameter.arg] = parameter.annotation and ast.unparse(parameter.annotation)
    return names


def _is_code(node, field):
    match node:
        case ast.Raise() | ast.JoinedStr() | ast.If(ast.Name("TYPE_CHECKING")):
            return False
        case ast.AnnAssign(annotation=ast.Name("TypeAlias")):
            return False
    return field not in ("annotation", "returns")


def _distinct(node, replacements):
    """Two kinds of change may come to the same thing, or to no change."""
    found = {ast.dump(new): new for new in replacements}
    return [new for text, new in found.items() if text != ast.dump(node)]


def _line(node):
    return next(part.lineno for part in ast.walk(node) if hasattr(part, "lineno"))


def _changes(node, kinds, names, scope="", prefix=""):
    """Each (copy of `node` with one change, scope, line, what was there, what is there now)."""
    if isinstance(node, ast.FunctionDef) and not scope:
        names = _names_in(node)
    for new in _distinct(node, kinds(node, names)) if _is_code(node, "") else ():
        yield new, scope, _line(node), node, new
    for field, value in ast.iter_fields(node):
        inner = scope, prefix
        if field == "body" and isinstance(node, ast.FunctionDef):
            inner = prefix + node.name, f"{prefix}{node.name}.<locals>."
        elif isinstance(node, ast.ClassDef):
            inner = scope, f"{prefix}{node.name}."
        for k, child in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(child, ast.AST) and _is_code(node, field):
                for new, *place, old, now in _changes(child, kinds, names, *inner):
                    placed = with_item(value, k, new) if isinstance(value, list) else new
                    whole = edited(node, **{field: placed})
                    # A lone name or number is shown with what surrounds it.
                    alone = isinstance(old, ast.Name | ast.Constant | ast.UnaryOp | ast.Slice)
                    yield whole, *place, *((node, whole) if alone and old is child else (old, now))


def _text(node):
    return ast.unparse(ast.fix_missing_locations(node)).lstrip("\n").splitlines()[0]


def mutants(source, kinds=basic):
    """A key names the function and the change, so edits elsewhere leave it as it is."""
    seen, tree = Counter(), ast.parse(source)
    for changed, scope, line, old, new in _changes(tree, kinds, _names_in(tree)):
        key = f"{scope.rpartition('<locals>.')[2] or 'module'}: {_text(old)} → {_text(new)}"
        seen[key] += 1
        yield Mutant(key + f" #{seen[key]}" * (seen[key] > 1), scope, line, changed)


def mutants_of(function, kinds=thorough):
    """Each mutant of an undecorated copy, as a function called `subject`, by source."""
    (tree,) = ast.parse(inspect.getsource(function)).body
    tree.name, tree.decorator_list, found = "subject", [], {}
    for mutant in mutants(ast.unparse(tree), kinds):
        source, namespace = ast.unparse(mutant.tree), dict(function.__globals__)
        exec(source, namespace)
        found[source] = namespace["subject"]
    return found
