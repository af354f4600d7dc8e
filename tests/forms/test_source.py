"""`tdref.source` takes a definition out of a file, and runs nothing else."""

import json
import sys
from types import SimpleNamespace

import pytest

import tdref

SCRIPT = """
import math, not_installed
from dataclasses import dataclass
try:
    import also_not_installed as xp
except ImportError:
    import numpy as xp

STEP, SCALE, LATER, SETTINGS = 1, 2, 3, 4
RATE = 1 / 2
CHANGED = 1
TABLE = {"rate": 1}

def change():
    global CHANGED
    CHANGED = 2

def helper(x: not_installed.Array):
    return math.floor(x) * RATE

def make_train(config):
    RATE = 10

    def train(rng):
        count = 0

        def inner(x):
            return helper(x) + config["GAMMA"] * RATE + xp.sum([rng])

        def counting():
            nonlocal count
            count += 1
            return count

def unsettled():
    return CHANGED, TABLE, STEP, unknown

def needs_a_package():
    return not_installed.f()

@dataclass
class Base:
    gamma: float = RATE

    def child(self):
        return Agent()

class Agent(Base):
    def discounted(self, x):
        return self.gamma * helper(x)

    @staticmethod
    def inner(x):
        return -x

if SCALE:
    def branched(): ...
else:
    def branched(): ...

raise SystemExit("the script ran")
"""


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "train ppo.py"
    path.write_bytes(SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"))
    return path


@pytest.mark.parametrize("name", ["make_train.train.inner", "make_train.inner", "train.inner"])
def test_each_name_comes_from_its_own_scope(script, name):
    path = list(sys.path)
    assert tdref.source(script, name, config={"GAMMA": 3}, rng=100)(2.5) == 1 + 30 + 100
    assert sys.path == path


def test_a_keyword_replaces_what_the_file_has(script):
    assert tdref.source(script, "helper", RATE=3)(2) == 6
    assert tdref.source(script, "counting", count=4)() == 5


def test_classes_and_methods(script):
    assert tdref.source(script, "Agent")().discounted(4) == 1
    assert tdref.source(script, "Base")().child().gamma == 0.5
    assert tdref.source(script, "Agent.inner")(4) == -4
    assert tdref.source(script, "Agent.discounted", self=SimpleNamespace(gamma=3))(x=4) == 6
    assert tdref.source(script, "Agent.discounted", self=SimpleNamespace(gamma=3))(4) == 6


@pytest.mark.parametrize(
    ("name", "given", "error", "message"),
    [
        ("train.inner", {"rng": 0}, TypeError, r"command line: config=\.\.\.$"),
        ("unsettled", {}, TypeError, "CHANGED=..., TABLE=..., unknown="),
        ("helper", {"RAET": 1}, TypeError, "does not use RAET"),
        ("needs_a_package", {}, ImportError, "No module named 'not_installed'"),
        (
            "inner",
            {},
            ValueError,
            "several definitions named 'inner': make_train.train.inner, Agent.inner",
        ),
        ("helpr", {}, ValueError, "has no 'helpr'; it has helper"),
        ("branched", {}, ValueError, "several branches"),
    ],
)
def test_what_is_lacking_is_named(script, name, given, error, message):
    with pytest.raises(error, match=message):
        tdref.source(script, name, **given)


def test_constants_that_are_set_together_or_from_others(tmp_path):
    path = tmp_path / "c51.py"
    path.write_text(
        "LOW, N = -10, 51\nHIGH = -LOW\ngap = lambda: (HIGH - LOW) / (N - 1)\n"
        "ITEMS = []\nALIAS = ITEMS\nSELF = SELF + 1\n"
        "def f(): return gap()\ndef g(): return ALIAS, SELF"
    )
    assert tdref.source(path, "f")() == 0.4
    assert tdref.source(path, "f", LOW=-25)() == 1
    with pytest.raises(TypeError, match=r"ALIAS=\.\.\., SELF="):
        tdref.source(path, "g")


def test_a_star_import(tmp_path):
    (tmp_path / "a.py").write_text("from math import *\ndef f(): return pow(pi, 0)\ndef g(): h()")
    assert repr(tdref.source(tmp_path / "a.py", "f")()) == "1.0"
    with pytest.raises(TypeError, match="h="):
        tdref.source(tmp_path / "a.py", "g")


def notebook(path, *cells):
    cells = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    cells.append({"cell_type": "markdown", "source": "def errors(): ..."})
    path.write_text(json.dumps({"cells": cells}))
    return path


def test_a_notebook_gives_its_last_definition(tmp_path):
    path = notebook(
        tmp_path / "ppo.ipynb",
        "!pip install gym\n%matplotlib inline\nimport numpy as np",
        "%%bash\nls -l | wc\ncd ..",
        "def errors(deltas, gamma): return -deltas",
        "%%time\ndef errors(deltas, gamma):\n    return np.array(deltas) / gamma * gamma",
        "raise SystemExit",
    )
    with pytest.raises(tdref.Mismatch, match="errors does not match"):
        tdref.check(tdref.source(path, "errors"), against=tdref.td_errors, max_steps=4)
    assert tdref.source(path, "errors")([1], 0.5) == 1


@pytest.mark.parametrize(
    ("file", "text"), [("a.py", "def f(:"), ("a.ipynb", "{"), ("a.ipynb", "[]")]
)
def test_a_file_that_cannot_be_read(tmp_path, file, text):
    (tmp_path / file).write_text(text)
    with pytest.raises(ValueError, match=f"reading .*{file} raised"):
        tdref.source(tmp_path / file, "f")
