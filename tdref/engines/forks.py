"""Makes `os.fork` wait while another thread imports tdref's modules or compiles a loop.

Data loaders and vector environments fork worker processes. A child gets a copy of every lock, but
only the thread that forked. If another thread held the import lock or Numba's compiler lock at that
moment, nothing in the child could release it, and the child's first tdref call would hang. So these
locks are taken just before each fork, and released in both processes just after it.
"""

# Fork handlers run in reverse order of registration. `logging` has one too, and its lock must be
# taken after ours, so it must register first.
import logging  # noqa: F401
import os
import sys
import threading
from contextlib import ExitStack, nullcontext

LOADING = threading.RLock()  # Held while tdref imports one of its modules or sets Numba up.
_locks_held_for_fork: list[ExitStack] = []


def _acquire_locks() -> None:
    locks = ExitStack()
    locks.enter_context(LOADING)
    numba_module = sys.modules.get("numba.core.compiler_lock")  # Private, so it may be missing.
    locks.enter_context(getattr(numba_module, "global_compiler_lock", nullcontext()))
    _locks_held_for_fork.append(locks)


def _release_locks() -> None:
    _locks_held_for_fork.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
