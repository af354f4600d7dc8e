"""No module of tdref depends on itself, by any route: even imports inside functions count."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import tdref

ROOT = Path(tdref.__file__).parent
SOURCES = {
    ".".join(("tdref", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for path in ROOT.rglob("*.py")
}


def used_names(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would go unseen"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "tdref":
            yield f"tdref.{node.attr}"


def module_of(name):
    """Public names are loaded on first use, so each counts as the module that defines it."""
    parent, _, last = name.rpartition(".")
    if parent == "tdref" and last in tdref._MODULE_OF:
        return f"tdref.{tdref._MODULE_OF[last]}"
    return name if name in SOURCES else parent


def imports(source):
    return set(map(module_of, used_names(source))) & SOURCES.keys() - {"tdref"}


GRAPH = {module: imports(path.read_text("utf-8")) for module, path in SOURCES.items()}


def circle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def test_no_modules_import_each_other():
    assert circle(GRAPH) is None


@pytest.mark.parametrize("room", ["check", "audit", "watch"])
def test_the_shared_part_of_the_oracle_imports_no_room(room):
    rooms = ("tdref.oracle.check", "tdref.oracle.audit", "tdref.oracle.watch")
    shared = [m for m in GRAPH if m.startswith("tdref.oracle.") and not m.startswith(rooms)]
    prefix = f"tdref.oracle.{room}"
    assert [(m, used) for m in shared for used in GRAPH[m] if used.startswith(prefix)] == []


@pytest.mark.parametrize(
    "source",
    [
        "def late():\n    from tdref.oracle.diagnose import search",
        "if TYPE_CHECKING:\n    from tdref.oracle.diagnose.search import SearchResult",
        "def late():\n    return tdref.check",
    ],
)
def test_a_hidden_import_would_close_a_circle(source):
    assert circle(GRAPH | {"tdref.oracle.plan": imports(source)})


def test_no_two_classes_share_a_name():
    paths = [*SOURCES.values(), *ROOT.with_name("proofs").rglob("*.py")]
    trees = (ast.parse(path.read_text("utf-8")) for path in paths)
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
