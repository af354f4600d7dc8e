"""Every one-place change to a module. Strings, annotations and messages are left alone."""

import ast
import copy
from collections import Counter
from typing import NamedTuple


def _both_ways(*pairs):
    return dict(pairs) | {second: first for first, second in pairs}


_OPERATORS = _both_ways(
    (ast.Add, ast.Sub),
    (ast.Mult, ast.FloorDiv),
    (ast.BitOr, ast.BitAnd),
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
) | {ast.Mult: ast.Add, ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult}
_CONFUSED = _both_ways(
    ("min", "max"),
    ("any", "all"),
    ("amax", "amin"),
    ("mean", "sum"),
    ("gamma", "lam"),
    ("terminated", "truncated"),
    ("value", "next_value"),
    ("values", "next_values"),
    ("state", "next_state"),
    ("states", "next_states"),
    ("action", "next_action"),
    ("network", "target_network"),
    ("rho", "c"),
    ("rho_max", "c_max"),
    ("outer", "inner"),
    ("first", "stop"),
    ("FLOAT32", "FLOAT64"),
    ("float32", "float64"),
)
# Calls that return much what they were given, so that leaving one out may go unnoticed.
_CONVERSIONS = {"abs", "bool", "exact", "float", "int", "list", "tuple", "_widened", "asarray"}
_CONVERTING_METHODS = {"astype", "detach", "float", "item", "long", "ravel", "to", "tolist"}


class Mutant(NamedTuple):
    """`scope` is the qualified name of the function that holds the change, or "" for none."""

    key: str
    scope: str
    line: int
    tree: ast.Module


def _edited(node, **fields):
    other = copy.copy(node)
    vars(other).update(fields)
    return other


def _with(items, place, item):
    return [*items[:place], item, *items[place + 1 :]]


def _replacements(node, names):
    match node:
        case ast.BinOp(left, ast.BitOr() | ast.BitAnd(), right):
            yield from (left, right)
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator):
            yield _edited(node, op=_OPERATORS[type(operator)]())
        case ast.BoolOp(values=values):
            for k in range(len(values)):
                rest = values[:k] + values[k + 1 :]
                yield _edited(node, values=rest) if rest[1:] else rest[0]
        case ast.Compare(ops=operators):
            for k, operator in enumerate(operators):
                yield _edited(node, ops=_with(operators, k, _OPERATORS[type(operator)]()))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield from map(ast.Constant, [value + 1, value - 1] if value else [value + 1])
        case ast.Name(name, ast.Load()) if _CONFUSED.get(name) in names:
            yield _edited(node, id=_CONFUSED[name])
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _CONFUSED and name != "values":
            yield _edited(node, attr=_CONFUSED[name])
        case ast.Call(function, arguments, keywords):
            name = getattr(function, "id", None) or getattr(function, "attr", None)
            if isinstance(function, ast.Attribute) and name in _CONVERTING_METHODS:
                yield function.value
            elif name in _CONVERSIONS and arguments:
                yield arguments[0]
            for keyword in keywords:
                if not isinstance(getattr(keyword.value, "value", None), bool):  # That is flipped.
                    yield _edited(node, keywords=[k for k in keywords if k is not keyword])
        case ast.If():
            yield _edited(node, test=ast.Constant(False))
    match node:
        case ast.Expr(ast.Call()) | ast.AugAssign() | ast.Break():
            yield ast.Pass()
        case ast.Assign([ast.Subscript() | ast.Attribute()]):
            yield ast.Pass()


def _names_in(node):
    names = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
    return names | {"min", "max", "any", "all", "FLOAT32", "FLOAT64"}


def _is_code(node, field):
    match node:
        case ast.Raise() | ast.JoinedStr() | ast.If(ast.Name("TYPE_CHECKING")):
            return False
        case ast.AnnAssign(annotation=ast.Name("TypeAlias")):
            return False
    return field not in ("annotation", "returns")


def _changes(node, names, scope="", prefix=""):
    """Each (copy of `node` with one change, scope, line, what was there, what is there now)."""
    if isinstance(node, ast.FunctionDef) and not scope:
        names = _names_in(node)
    for new in _replacements(node, names) if _is_code(node, "") else ():
        yield new, scope, node.lineno, node, new
    for field, value in ast.iter_fields(node):
        inner = scope, prefix
        if field == "body" and isinstance(node, ast.FunctionDef):
            inner = prefix + node.name, f"{prefix}{node.name}.<locals>."
        elif isinstance(node, ast.ClassDef):
            inner = scope, f"{prefix}{node.name}."
        for k, child in enumerate(value if isinstance(value, list) else [value]):
            if isinstance(child, ast.AST) and _is_code(node, field):
                for new, *place, old, now in _changes(child, names, *inner):
                    placed = _with(value, k, new) if isinstance(value, list) else new
                    whole = _edited(node, **{field: placed})
                    # A lone name or number is shown with what surrounds it.
                    alone = isinstance(old, ast.Name | ast.Constant | ast.UnaryOp | ast.Slice)
                    yield whole, *place, *((node, whole) if alone and old is child else (old, now))


def _text(node):
    return ast.unparse(ast.fix_missing_locations(node)).splitlines()[0]


def mutants(source):
    """A key names the function and the change, so edits elsewhere leave it as it is."""
    seen, tree = Counter(), ast.parse(source)
    for changed, scope, line, old, new in _changes(tree, _names_in(tree)):
        key = f"{scope.rpartition('<locals>.')[2] or 'module'}: {_text(old)} → {_text(new)}"
        seen[key] += 1
        yield Mutant(key + f" #{seen[key]}" * (seen[key] > 1), scope, line, changed)
