"""The kinds of change: what may stand in the place of one node.

Each level includes the one before: `basic` for the maths, `thorough` for the steps, `careless` for
the code that the oracle must catch, and `logical` for the proof core.
"""

import ast
import copy


def _both_ways(*pairs):
    return dict(pairs) | {second: first for first, second in pairs}


_OPERATORS = _both_ways(
    (ast.Add, ast.Sub),
    (ast.Mult, ast.FloorDiv),
    (ast.BitOr, ast.BitAnd),
    (ast.LShift, ast.RShift),
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
) | {ast.Mult: ast.Add, ast.Div: ast.Mult, ast.Mod: ast.FloorDiv, ast.Pow: ast.Mult}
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

_MORE_OPERATORS = {
    ast.Add: [ast.Mult],
    ast.Sub: [ast.Mult],
    ast.Mult: [ast.Div],
    ast.BitOr: [ast.BitAnd, ast.BitXor],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.LtE: [ast.GtE],
}
_MORE_CONFUSED = (
    ("gamma", "lam", "alpha"),
    ("rewards", "values", "next_values"),
    ("alive", "goes_on"),
    ("delta", "running", "target", "reward"),
    ("t", "last", "k", "n"),
    ("q", "traces"),
)
_MORE_METHODS = {"amax": ["mean"], "mean": ["amax"], "zeros_like": ["ones_like"]}

_OPPOSITES = _both_ways(
    ("left", "right"),
    ("start", "stop"),
    ("body", "step"),
    ("parameters", "implicit"),
    ("constant", "varying"),
    ("Atom", "Natural"),
) | {"Flag": "Natural"}
# These take any number of arguments, so one can go missing without an error.
_VARIADIC = {"Atom", "Flag", "kind", "fresh", "_assumed_by", "_times"}


def edited(node, **fields):
    other = copy.copy(node)
    vars(other).update(fields)
    return other


def with_item(items, place, item):
    return [*items[:place], item, *items[place + 1 :]]


def _one_fewer(items):
    return (items[:k] + items[k + 1 :] for k in range(len(items)))


def basic(node, names):
    """One or two changes of each kind. `names` maps the names in use to their annotations."""
    match node:
        case ast.BinOp(left, ast.BitOr() | ast.BitAnd(), right):
            yield from (left, right)
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator):
            yield edited(node, op=_OPERATORS[type(operator)]())
        case ast.BoolOp(values=values):
            for rest in _one_fewer(values):
                yield edited(node, values=rest) if rest[1:] else rest[0]
        case ast.Compare(ops=operators):
            for k, operator in enumerate(operators):
                yield edited(node, ops=with_item(operators, k, _OPERATORS[type(operator)]()))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(_, body, orelse):
            yield from (body, orelse)
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value) | float(value)):
            yield from map(ast.Constant, [value + 1, value - 1] if value else [value + 1])
        case ast.Name(name, ast.Load()) if _CONFUSED.get(name) in names:
            yield edited(node, id=_CONFUSED[name])
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _CONFUSED and name != "values":
            yield edited(node, attr=_CONFUSED[name])
        case ast.Call(function, arguments, keywords):
            name = getattr(function, "id", None) or getattr(function, "attr", None)
            if isinstance(function, ast.Attribute) and name in _CONVERTING_METHODS:
                yield function.value
            elif name in _CONVERSIONS and arguments:
                yield arguments[0]
            for keyword in keywords:
                if not isinstance(getattr(keyword.value, "value", None), bool):  # That is flipped.
                    yield edited(node, keywords=[k for k in keywords if k is not keyword])
        case ast.If():
            yield edited(node, test=ast.Constant(False))
    match node:
        case ast.Expr(ast.Call()) | ast.AugAssign() | ast.Break():
            yield ast.Pass()
        case ast.Assign([ast.Subscript() | ast.Attribute()]):
            yield ast.Pass()


def thorough(node, names):
    """The basic changes and many more, for code that is short or quick to judge."""
    for kind in (basic, _other_operators, _other_values, _left_out, _other_flow):
        yield from kind(node, names)


def _other_operators(node, _):
    match node:
        case ast.BinOp(op=operator) | ast.AugAssign(op=operator) | ast.BoolOp(operator):
            yield from (edited(node, op=new()) for new in _MORE_OPERATORS.get(type(operator), ()))
        case ast.Compare(ops=[operator]):
            for new in _MORE_OPERATORS.get(type(operator), ()):
                yield edited(node, ops=[new()])


def _other_values(node, names):
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            yield ast.Constant(value - 1)
            if isinstance(value, float):
                yield ast.Constant(value + 0.001)
        case ast.Name(name, ast.Load()):
            kind = names.get(name)
            if kind == "bool":
                yield from (ast.UnaryOp(ast.Not(), node), ast.Constant(True), ast.Constant(False))
            elif kind == "Number":
                yield ast.UnaryOp(ast.USub(), node)
            yield from (edited(node, id=other) for other in names if kind and names[other] == kind)
        case ast.Subscript(slice=ast.Name() as index):
            yield edited(node, slice=ast.BinOp(index, ast.Sub(), ast.Constant(1)))


def _left_out(node, _):
    match node:
        case ast.BinOp(left, _, right):
            yield from (left, right)
        case ast.BoolOp(values=values):
            yield from values
        case ast.Call(ast.Name("reversed"), [inner]):
            yield inner
        case ast.Call(ast.Attribute(inner, "squeeze" | "copy")):
            yield inner
        case ast.AugAssign(target, _, value):
            yield ast.Assign([target], value)


def _other_flow(node, _):
    match node:
        case ast.If():
            yield edited(node, test=ast.Constant(True))
        case ast.Break():
            yield ast.Continue()
        case ast.For(body=lines):
            for k in range(len(lines) - 1):
                yield edited(node, body=[*lines[:k], lines[k + 1], lines[k], *lines[k + 2 :]])


def careless(node, names):
    """The thorough changes, and one name or comparison typed for another."""
    yield from thorough(node, names)
    match node:
        case ast.Compare(ops=[ast.Eq()]):
            yield from (edited(node, ops=[new]) for new in (ast.GtE(), ast.LtE()))
        case ast.Name(name, ast.Load()):
            confused = next((group for group in _MORE_CONFUSED if name in group), ())
            yield from (edited(node, id=other) for other in confused if other in names)
        case ast.Attribute(attr=name):
            yield from (edited(node, attr=other) for other in _MORE_METHODS.get(name, ()))


def logical(node, names):
    """The careless changes, and those that make a rule of inference overlook something."""
    yield from careless(node, names)
    match node:
        case ast.match_case(guard=guard):
            yield edited(node, guard=ast.Constant(False))
            if guard:
                yield edited(node, guard=None)
        case ast.MatchOr(patterns):
            yield from (ast.MatchOr(rest) if rest[1:] else rest[0] for rest in _one_fewer(patterns))
        case ast.comprehension():
            yield edited(node, ifs=[])
        case ast.Tuple(items, ast.Load()) | ast.List(items, ast.Load()) | ast.Set(items):
            yield from (edited(node, elts=rest) for rest in _one_fewer(items))
        case ast.Call(ast.Name(name), arguments) if name in _VARIADIC:
            yield from (edited(node, args=rest) for rest in _one_fewer(arguments))
        case ast.Name(name, ast.Load()) if name in _OPPOSITES:
            if name.istitle() or _OPPOSITES[name] in names:
                yield edited(node, id=_OPPOSITES[name])
        case ast.Attribute(attr=name, ctx=ast.Load()) if name in _OPPOSITES:
            yield edited(node, attr=_OPPOSITES[name])
