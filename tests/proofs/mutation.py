"""Mechanical mutants of a function, and proofs run afresh while one is in place."""

import ast
import copy
import importlib
import inspect
import sys
from contextlib import contextmanager
from types import CodeType
from unittest import mock

import proofs

OTHER_OPERATORS = {
    ast.Add: [ast.Sub, ast.Mult],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add, ast.Div],
    ast.Div: [ast.Mult],
    ast.Pow: [ast.Mult],
    ast.BitOr: [ast.BitAnd, ast.BitXor],
    ast.And: [ast.Or],
    ast.Eq: [ast.NotEq],
    ast.LtE: [ast.Lt, ast.GtE],
}


def _replacements(node, kinds):
    """`kinds` maps each parameter and local to its annotation."""

    def changed(**fields):
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.BinOp(left, operator, right):
            yield from (changed(op=other()) for other in OTHER_OPERATORS[type(operator)])
            yield from (left, right)
        case ast.BoolOp(operator, values):
            yield from (changed(op=other()) for other in OTHER_OPERATORS[type(operator)])
            yield from values
        case ast.Compare(ops=[operator]):
            yield from (changed(ops=[other()]) for other in OTHER_OPERATORS[type(operator)])
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Name(name, ast.Load()) if name in kinds:
            is_flag = kinds[name] is bool
            yield ast.UnaryOp(ast.Not() if is_flag else ast.USub(), node)
            yield from map(ast.Constant, [True, False] if is_flag else [])
            others = (other for other in kinds if other != name and kinds[other] == kinds[name])
            yield from (ast.Name(other, ast.Load()) for other in others)


def mutants(function):
    """Each one-place change, as (its source, its code)."""
    (original,) = ast.parse(inspect.getsource(function)).body
    original.decorator_list, original.body = [], original.body[bool(function.__doc__) :]
    kinds = {name: p.annotation for name, p in inspect.signature(function).parameters.items()}
    for place, node in enumerate(ast.walk(original)):
        for replacement in _replacements(node, kinds):
            tree = copy.deepcopy(original)
            target = list(ast.walk(tree))[place]
            target.__class__, target.__dict__ = type(replacement), dict(vars(replacement))
            source = ast.unparse(tree)
            constants = compile(source, "<mutant>", "exec").co_consts
            yield source, next(code for code in constants if isinstance(code, CodeType))


@contextmanager
def running(function, code):
    """Every reference to `function` runs `code`, and the theorems' modules are built anew."""
    stale = [name for name in sys.modules if name.startswith(("proofs.theorems", "proofs.predict"))]
    saved, original = {name: sys.modules.pop(name) for name in stale}, function.__code__
    function.__code__ = code
    try:
        with mock.patch.object(proofs, "theorems"):
            yield
    finally:
        function.__code__ = original
        sys.modules.update(saved)


def afresh(theorem):
    return getattr(importlib.import_module(theorem.build.__module__), theorem.build.__name__)
