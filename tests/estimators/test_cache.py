"""A loop's machine code is reused until anything that went into it changes."""

from types import ModuleType, SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core import caching

from tdref.maths import compiled as glue

SOURCE = """
from typing import NamedTuple
from llvmlite import ir
from numba import types
from tdref.maths.compiled import compiled, step, typed_version_of

class Pair(NamedTuple):
    left: int
    right: int

class Emitter:
    def emit(self):
        return 10

Emitter.itself = Emitter

FLAG, COUNT, SHARE, WORD, PAIR = True, 11, 12.5, "a", Pair(None, 0)
EMITTED = ir.IntType(18), ir.DoubleType()(19), types.ExternalFunction("f20", types.void())

def far(): return 13
def plain(): pass

@typed_version_of(plain)
def typed(): return lambda: nested()

def nested(default=14): return nested() + 15 - module.far()

@compiled
def other_loop(): return 16, EMITTED

def make(held):
    def loop():
        return FLAG, COUNT, SHARE, WORD, PAIR, Emitter, held, plain(), other_loop(), outside.COUNT
    return loop

loop = make(17)
"""


def load(source, folder):
    (folder / "loops.py").write_text(source)
    module, far = ModuleType("tdref.loops"), ModuleType("tdref.far")
    module.module, module.outside = far, None
    exec(compile(source, folder / "loops.py", "exec"), vars(module))
    far.far = vars(module).pop("far", None)
    return module


def file_of(loop, signature=()):
    machine = SimpleNamespace(magic_tuple=tuple)
    return glue._FormulaCache(loop)._file_for(signature, machine)._index_name


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((str(number), "99") for number in range(10, 21)),
        ("True", "False"),
        ('"a"', '"b"'),
        ("None, 0", "0, None"),
        ("left", "first"),
        ("+", "*"),
        ("outside.COUNT", "outside.SHARE"),
    ],
)
def test_each_change_gets_a_file_of_its_own(old, new, tmp_path):
    before, again, after = (
        file_of(load(source, tmp_path).loop)
        for source in (SOURCE, f"\n{SOURCE}", SOURCE.replace(old, new))
    )
    assert before == again != after


def test_other_libraries_are_not_part_of_the_key(tmp_path):
    module = load(SOURCE, tmp_path)
    module.Emitter.__module__, module.outside = "other", ModuleType("other")
    before = file_of(module.loop)
    module.Emitter.emit = module.outside.COUNT = 1
    assert file_of(module.loop) == before


def test_records_with_other_fields_get_other_files(tmp_path):
    one, other = (load(SOURCE.replace("left", name), tmp_path) for name in ("left", "first"))
    assert file_of(one.loop, (numba.typeof(one.PAIR),)) != file_of(
        one.loop, (numba.typeof(other.PAIR),)
    )


LOOP = """
import numpy as np
from tdref.maths.compiled import step, typed_version_of

@step
def inverse(x): return 1 / x

def varies(x): pass

@typed_version_of(varies)
def typed(x: object): return lambda x: 0 + 1 / x

def loop(x): return inverse(np.full(1, x)[0]) + varies(x) / x
"""


def test_machine_code_is_saved_and_loaded(tmp_path):
    first, second = (glue.compiled(load(LOOP, tmp_path).loop) for _ in range(2))
    with mock.patch.object(caching.IndexDataCacheFile, "save", side_effect=OSError("disk full")):
        assert glue.compiled(first.py_func)(1.0) == 2
    assert first(0.0) == second(0.0) == np.inf
    assert (len(first.stats.cache_hits), len(second.stats.cache_hits)) == (0, 1)
    assert first.targetoptions["nogil"]


def test_a_loop_keeps_its_original_with_the_compiler_switched_off(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    assert glue.compiled(load(SOURCE, tmp_path).nested).py_func.__name__ == "nested"


def test_closures_get_names_of_their_own():
    assert glue.named_after(file_of, lambda: 0).__qualname__ == "file_of_<lambda>"


def test_an_inline_version_is_compiled_and_is_part_of_the_key():
    def plain(number):
        return 0

    def loop():
        return plain(3)

    before = file_of(loop)

    @glue.inline_version_of(plain, numba.intp, numba.types.Integer)
    def doubled(context, builder, signature, arguments):
        return builder.add(*arguments * 2)

    assert numba.njit(loop)() == 6
    assert file_of(loop) != before
