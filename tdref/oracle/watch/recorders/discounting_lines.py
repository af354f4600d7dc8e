"""Finds the lines of the user's code that multiply by γ. They usually make the targets.

A report gives the line of `backward`, which is often far from the bug. The lines are found in the
source of the files that are running when `backward` is called.
"""

import ast
import linecache
import re
from collections import defaultdict
from types import FrameType

from tdref.oracle.watch.user_code import is_user_file, source_location

_DISCOUNT_NAME = re.compile("gamma|discount|γ", re.IGNORECASE)
_MOST_LINES = 4  # A longer list would not help to find the bug.


def find_discounting_lines(frame: FrameType | None) -> list[str]:
    running: dict[str, set[str]] = defaultdict(set)  # The names of functions, by file.
    while frame is not None:
        running[frame.f_code.co_filename].add(frame.f_code.co_name)
        frame = frame.f_back
    lines = [
        source_location(filename, number)
        for filename in filter(is_user_file, running)
        for number in _lines_in(filename, running[filename])
    ]
    return lines if len(lines) <= _MOST_LINES else []


def _lines_in(filename: str, running: set[str]) -> list[int]:
    try:
        tree = ast.parse("".join(linecache.getlines(filename)))
    except (SyntaxError, ValueError):  # It is not plain Python, such as a notebook.
        return []
    products = (
        node
        for node in _reachable_code(tree, running)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow)
    )
    operands = (operand for node in products for operand in (node.left, node.right))
    return sorted({operand.lineno for operand in operands if _is_discount(operand)})


def _reachable_code(tree: ast.Module, running: set[str]) -> list[ast.AST]:
    """The code of the running functions, and of every function that they name, directly or not."""
    functions: dict[str, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            functions[node.name].append(node)
    is_definition = ast.FunctionDef | ast.ClassDef
    functions["<module>"] = [each for each in tree.body if not isinstance(each, is_definition)]

    reached: list[ast.AST] = []
    names = list(running)
    for name in names:
        for node in (each for code in functions.pop(name, ()) for each in ast.walk(code)):
            reached.append(node)
            if isinstance(node, ast.Name | ast.Attribute):
                names.append(node.id if isinstance(node, ast.Name) else node.attr)
    return reached


def _is_discount(node: ast.expr) -> bool:
    is_variable = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
    return is_variable and bool(_DISCOUNT_NAME.search(ast.unparse(node)))
