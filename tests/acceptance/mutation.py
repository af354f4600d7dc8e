"""Makes every one-edit mutant of a function from its syntax tree."""

import ast
import copy
import inspect

_OPERATORS = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add, ast.Mult),
    ast.Mult: (ast.Add, ast.Div),
    ast.Pow: (ast.Mult,),
    ast.Or: (ast.And,),
    ast.Eq: (ast.NotEq, ast.GtE, ast.LtE),
}
# Names that are easily typed for each other.
_CONFUSED = (
    ("gamma", "lam", "alpha"),
    ("rewards", "values", "next_values"),
    ("terminated", "truncated"),
    ("alive", "goes_on"),
    ("delta", "running", "target", "reward"),
    ("t", "last", "k", "n"),
    ("state", "next_state"),
    ("action", "next_action"),
    ("states", "next_states"),
    ("network", "target_network"),
    ("q", "traces"),
)
_METHODS = {"amax": ("amin", "mean"), "mean": ("sum", "amax"), "zeros_like": ("ones_like",)}


def _edited(node, **fields):
    other = copy.copy(node)
    vars(other).update(fields)
    return other


def _replacements(node, names):
    for operator in _OPERATORS.get(type(node), ()):
        yield operator()
    match node:
        case ast.BinOp(left=left, right=right):
            yield from (left, right)
        case ast.BoolOp(values=values):
            yield from values
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(value=value):
            yield from (ast.Constant(other) for other in (value + 1, value - 1))
            if isinstance(value, float):
                yield ast.Constant(value + 0.001)
        case ast.Name(id=name, ctx=ast.Load()):
            group = next((group for group in _CONFUSED if name in group), ())
            yield from (_edited(node, id=new) for new in group if new != name and new in names)
        case ast.Subscript(slice=ast.Name() as index):
            yield _edited(node, slice=ast.BinOp(index, ast.Sub(), ast.Constant(1)))
        case ast.Attribute(attr=attr):
            yield from (_edited(node, attr=other) for other in _METHODS.get(attr, ()))
        case ast.Call(func=ast.Name(id="reversed"), args=[inner]):
            yield inner
        case ast.Call(func=ast.Attribute(value=inner, attr="detach" | "squeeze" | "copy")):
            yield inner
        case ast.If():
            yield from (ast.Pass(), _edited(node, test=ast.Constant(True)))
        case ast.AugAssign(target=target, value=value):
            yield from (ast.Pass(), ast.Assign([target], value, lineno=0))
        case ast.Break():
            yield ast.Continue()
        case ast.For(body=lines):
            for k in range(len(lines) - 1):
                yield _edited(node, body=[*lines[:k], lines[k + 1], lines[k], *lines[k + 2 :]])


def _mutated(node, names):
    """Each copy of `node` with one edit in it."""
    yield from _replacements(node, names)
    for field, child in ast.iter_fields(node):
        if isinstance(child, ast.AST):
            yield from (_edited(node, **{field: new}) for new in _mutated(child, names))
        elif isinstance(child, list):
            for k, item in enumerate(child):
                for new in _mutated(item, names):
                    yield _edited(node, **{field: [*child[:k], new, *child[k + 1 :]]})


def mutants(function):
    """Each distinct mutant, as a function called `subject`, under the lines that changed."""
    tree = ast.parse(inspect.getsource(function)).body[0]
    tree.name = "subject"
    original = ast.unparse(tree).splitlines()
    found = {}
    for mutant in _mutated(tree, function.__code__.co_varnames):
        source = ast.unparse(mutant)
        lines = source.splitlines()
        changed = [new for new, old in zip(lines, original, strict=False) if new != old]
        if changed:
            label = f"{lines.index(changed[0])}: {changed[0].strip()}"
            namespace = dict(function.__globals__)
            exec(source, namespace)
            found[label + "'" * sum(key.rstrip("'") == label for key in found)] = namespace[
                "subject"
            ]
    return found
