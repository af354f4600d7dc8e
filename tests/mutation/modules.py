"""The modules that are mutated, and the survivors that each is allowed."""

import ast
import re
import sys
from pathlib import Path

from tests.mutation.changes import basic, logical
from tests.mutation.mutants import mutants

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest needs it there too.

ROOT = Path(__file__).parents[2]
EQUIVALENTS = Path(__file__).with_name("equivalents")


def _modules_in(folder, *left_out):
    names = {path.stem for path in ROOT.glob(f"{folder}/*.py")} - {"__init__", *left_out}
    return {name: Path(folder, f"{name}.py") for name in sorted(names)}


CORE = _modules_in("proofs/core")
# The proofs judge the mutants of the steps, in tests/proofs/test_steps.py.
MATHS = _modules_in("tdref/maths", "steps", "control_steps")
VALIDATION = {"arrays": Path("tdref/arrays.py")} | {
    name: Path(f"tdref/engines/{name}.py")
    for name in ("batch", "call", "group_ids", "plain", "plans", "validation")
}
MODULES = dict(**MATHS, **VALIDATION, **CORE)  # Unlike `|`, this refuses a name that is in both.


def mutants_in(module, source):
    """Not in code that only Numba or JAX runs, nor in rows, which the proofs judge."""
    unrun = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            is_unrun = node.name.endswith(("_of_many", "_jax", "_row"))
            unrun.update(range(node.lineno, node.end_lineno + 1) if is_unrun else ())
            unrun.update(decorator.lineno for decorator in node.decorator_list)
    found = mutants(source, logical if module in CORE else basic)
    return (
        x
        for x in found
        if module in CORE or not (x.line in unrun or re.search("for_many|look_up|_jax", x.key))
    )


def equivalents(module):
    path = EQUIVALENTS / f"{module}.toml"
    groups = tomllib.loads(path.read_text("utf-8"))["equivalent"] if path.exists() else []
    return {key: group["why"] for group in groups for key in group["mutants"]}
