"""Threads that wait and work in machine code alone.

A Python thread needs the GIL to start a job and again to report it, which takes longer than a
loop over 100,000 entries. These never take it. They meet the caller at CPython's own locks, which
any thread may release, and which exist on every platform.
"""

import ctypes
import os
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tdref.maths.compiled import compiled, step

FAILED = -1  # What a task gives if its loop raised.
_TRIES = 4000  # Before sleeping on a lock: about 100 µs, or three times what waking takes.

# A team has a row for each thread: three locks, a share and its result. Row 0 is the caller's.
_FREE, _POSTED, _DONE, _CODE, _ARGUMENTS, _FIRST, _STOP, _RESULT = range(8)

_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.void(types.intp))
_TRY, _WAIT = 0, 1

_WORD = cgutils.intp_t
_TASK = ir.FunctionType(_WORD, [_WORD] * 3)


def task_maker(loop: Any) -> Any:
    """A compiled function that binds `loop` to a tuple of all its arguments but the last two.

    The task that it gives is two addresses, of code and of arguments. They hold until the
    compiled function that asked for them returns.
    """

    @intrinsic
    def make_task(typing: Any, arguments: Any) -> Any:
        loop.compile(kinds := (*arguments, types.intp, types.intp))
        machine_code = loop.overloads[kinds]

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kept = cgutils.alloca_once_value(builder, values[0])
            code = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
            code.linkage = "internal"
            body = ir.IRBuilder(code.append_basic_block())
            address, *share = code.args
            bound = cgutils.unpack_tuple(body, body.load(body.inttoptr(address, kept.type)))
            context.add_linking_libs([machine_code.library])
            status, result = context.call_internal_no_propagate(
                body, machine_code.fndesc, machine_code.signature, [*bound, *share]
            )
            body.ret(body.select(status.is_error, _WORD(FAILED), result))
            return cgutils.pack_array(builder, [builder.ptrtoint(x, _WORD) for x in (code, kept)])

        return types.UniTuple(types.intp, 2)(arguments), emit

    return make_task


@intrinsic
def _perform(typing: Any, code: Any, arguments: Any, first: Any, stop: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return types.intp(code, arguments, first, stop), emit


@step
def _wait_for(lock: int) -> None:
    for _ in range(_TRIES):
        if _acquire(lock, _TRY):
            return
    _acquire(lock, _WAIT)


@step
def perform_in_shares(team: np.ndarray, helped: bool, task: Any, units: int, shares: int) -> int:
    """The least result of `task` over equal ranges that make up `units`.

    The caller takes back any share not yet begun, so it never waits for a busy core to come free.
    """
    code, arguments = task
    helped = helped and _acquire(team[0, _FREE], _TRY) == 1  # Another caller may have the team.
    for k in range(1, shares if helped else 0):
        team[k, _CODE], team[k, _ARGUMENTS] = task
        team[k, _FIRST], team[k, _STOP] = units * k // shares, units * (k + 1) // shares
        _release(team[k, _POSTED])
    least = _perform(code, arguments, 0, units // shares)
    for k in range(1, shares):
        if helped and not _acquire(team[k, _POSTED], _TRY):
            _wait_for(team[k, _DONE])
            result = team[k, _RESULT]
        else:
            result = _perform(code, arguments, units * k // shares, units * (k + 1) // shares)
        least = min(least, result)
    if helped:
        _release(team[0, _FREE])
    return least


@compiled
def _serve(row: Any) -> None:
    while True:
        _wait_for(row[_POSTED])
        row[_RESULT] = _perform(row[_CODE], row[_ARGUMENTS], row[_FIRST], row[_STOP])
        _release(row[_DONE])


def _python_api(name: str, *words: int) -> int:
    form = ctypes.PYFUNCTYPE(*[ctypes.c_ssize_t] * (1 + len(words)))
    return form((name, ctypes.pythonapi))(*words)


@cache
def team_of(threads: int) -> np.ndarray:
    """The caller's row, and those of `threads - 1` new workers.

    They are not Python threads, which a program may join, or replace with green ones.
    """
    _serve.compile((types.CPointer(types.intp),))
    (code,) = _serve.overloads.values()
    serve = code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name)
    team = np.zeros((threads, 16), np.intp)  # Wide, so that rows share no cache line.
    _python_api("Py_IncRef", id(team))  # The workers outlive every Python reference.
    for k, row in enumerate(team):
        row[:_CODE] = [_python_api("PyThread_allocate_lock") for _ in range(_CODE)]
        for lock in row[[_POSTED, _DONE]].tolist():
            _python_api("PyThread_acquire_lock", lock, _WAIT)
        if k:  # If the thread cannot start, callers take its shares back.
            _python_api("PyThread_start_new_thread", serve, row.ctypes.data)
    return team


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=team_of.cache_clear)  # A fork inherits no threads.
