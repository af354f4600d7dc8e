"""Runs a step of tdref on symbols, and refuses a step that could behave otherwise on numbers.

A symbol stands for every number, so one run must follow the path that every number would take.
`if gamma:` raises on a symbol. But `gamma == 1`, `gamma is None` and `isinstance(gamma, float)` are
simply false, and a proof would never see the other branch. So a step may hold only arithmetic,
branches on its flags, and calls of other such steps. That is read from the bytecode that will run.
"""

import dis
import inspect
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from types import CodeType, FunctionType
from typing import Any, cast

from proofs.core.terms import Term, operation, require, term
from tdref.engines.operations import clip, quotient, root

# These do compare numbers. On symbols they give a minimum, a plain quotient and an unknown root.
TRUSTED_OPERATIONS = clip, quotient, root

# What a step may not do, by parts of the instructions' names, which vary between Python versions.
_FORBIDDEN = {
    "compares values": ("COMPARE_OP", "IS_OP", "CONTAINS_OP", "_NONE", "MATCH_"),
    "reads an attribute": ("LOAD_ATTR", "LOAD_METHOD"),
    "looks a value up in a dictionary": ("BUILD_MAP", "KEY_MAP"),
    "builds a set": ("BUILD_SET",),
    "catches an exception": ("SETUP_FINALLY", "SETUP_WITH", "PUSH_EXC_INFO"),
    "defines a function": ("MAKE_FUNCTION",),
    "imports a module": ("IMPORT_NAME",),
}


def run(step: Callable[..., Any], *arguments: Any, output: int | None = None) -> Term:
    """Call a step of tdref on symbols. It runs once for each value of each symbolic flag."""
    require_plain_arithmetic(step)
    parameters = inspect.signature(step).parameters.values()
    for place, (parameter, flag) in enumerate(zip(parameters, arguments, strict=True)):
        if parameter.annotation in (bool, "bool") and isinstance(flag, Term):
            if_set, if_clear = (
                run(step, *arguments[:place], value, *arguments[place + 1 :], output=output)
                for value in (True, False)
            )
            return if_set if if_set == if_clear else operation("if", flag, if_set, if_clear)
    result = step(*arguments)
    return term(result if output is None else result[output])


def require_plain_arithmetic(step: Callable[..., Any]) -> None:
    """Neither the step nor any function that it calls can tell one number from another."""
    advice = "which a proof cannot follow on symbols. Pass the decision in as a bool argument"
    deed = _forbidden_deed(step.__code__)
    require(deed is None, f"{step.__name__} {deed}, {advice}")
    for name, value in _outside_names(step).items():
        if type(value) in (int, Fraction) or any(value is each for each in TRUSTED_OPERATIONS):
            continue
        require(isinstance(value, FunctionType), f"{step.__name__} uses {name}, {advice}")
        require_plain_arithmetic(cast(FunctionType, value))


@cache
def _forbidden_deed(code: CodeType) -> str | None:
    instructions = " ".join(each.opname for each in dis.get_instructions(code))
    for deed, names in _FORBIDDEN.items():
        if any(name in instructions for name in names):
            return deed
    return None


def _outside_names(step: Callable[..., Any]) -> dict[str, object]:
    """What the step reads from its module or its closure. A built-in name is given as None."""
    code, cells = step.__code__, step.__closure__ or ()
    captured = zip(code.co_freevars, (cell.cell_contents for cell in cells), strict=True)
    return {name: step.__globals__.get(name) for name in code.co_names} | dict(captured)
