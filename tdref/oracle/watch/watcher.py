"""`tdref.watch`: test a training function as it is."""

from collections.abc import Callable, Sequence

from tdref.oracle.diagnose.report import require_pass
from tdref.oracle.watch.options import DEFAULT_TIMEOUT, WatchOptions
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.sandbox.process import Sandbox
from tdref.oracle.watch.sandbox.programs import FunctionProgram
from tdref.oracle.watch.session import watch_program


def watch(
    train: Callable[[], object],
    *,
    gamma: float | None = None,
    lam: float | None = None,
    variant: str | Sequence[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    unconfined: bool = False,
) -> Watch:
    """Run `train` on rewards and values that tdref chooses, and test what it trains towards.

    It may be any function that steps an environment and trains a table, a torch network or a Flax
    network. It runs in a child process, in a temporary copy of the current folder, and is stopped
    once enough has been seen. It cannot change your files, or any object of this process.

    Args:
        train: A function of no arguments. cloudpickle must be able to send it.
        gamma: The discount that you intend. By default, the one that its variables hold.
        lam: The λ that you intend. By default, the one that its variables hold.
        variant: Names from the fault catalogue, for faults that it has on purpose.
        timeout: The most seconds to let it run.
        unconfined: Run it even if the operating system cannot refuse its writes outside the copy.
            It can then change any file that it names by an absolute path.

    Raises:
        Mismatch: If a target or a weight is wrong.
        Inconclusive: If tdref could not follow it, or if it crashed or never trained.
        PermissionError: If the system cannot protect your files, and `unconfined` is false.
    """
    __tracebackhide__ = True
    if not callable(train):
        raise TypeError(f"train is {train!r}; expected a function of no arguments")
    program = FunctionProgram(train)
    declared = (variant,) if isinstance(variant, str) else tuple(variant or ())
    options = WatchOptions(program.name, gamma, lam, declared, timeout)
    return require_pass(watch_program(Sandbox(program, unconfined), options))
