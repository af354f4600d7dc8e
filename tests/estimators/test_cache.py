"""A loop's machine code is reused until anything that went into it changes."""

from types import ModuleType, SimpleNamespace
from unittest import mock

import numba
import numpy as np
import pytest
from numba.core import caching

from tdref.engines import disk_cache
from tdref.engines import jit as glue

SOURCE = """
from typing import NamedTuple
from numba.extending import intrinsic
from tdref.engines.jit import compiled, compiled_as

class Pair(NamedTuple):
    left: int
    right: int

class Base:
    def emit(self):
        return 18

class Emitter(Base):
    def __init__(self, held):
        self.held = held, 10

Emitter.itself = Emitter

FLAG, COUNT, SHARE, WORD, PAIR = True, 11, 12.5, "a", Pair(None, 0)
INSTANCE = Emitter(19)

@intrinsic
def emitted(typing): return 20

def far(): return 13

@compiled_as(lambda: nested())
def plain(): pass

def nested(default=14): return nested() + 15 - module.far()

@compiled
def other_loop(): return 16, INSTANCE, emitted()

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
    cache = disk_cache.FormulaCache(loop)
    cache._select_file(signature, SimpleNamespace(magic_tuple=tuple))
    return cache._cache_file._index_name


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
from tdref.engines.jit import compiled_as, step

@step
def inverse(x): return 1 / x

@compiled_as(lambda x: 0 + 1 / x)
def varies(x): pass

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


def test_a_damaged_file_is_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    assert glue.compiled(load(LOOP, tmp_path).loop)(1.0) == 2
    for path in (saved := list(tmp_path.rglob("*.nb?"))):
        path.write_bytes(path.read_bytes()[:50])
    assert saved
    assert glue.compiled(load(LOOP, tmp_path).loop)(1.0) == 2


def test_closures_get_names_of_their_own():
    def make(held):
        return glue.compiled(lambda: held).py_func.__qualname__

    assert make(1) == make(1) != make(2)
