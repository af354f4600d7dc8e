"""`tdref.watch`."""

import threading
from collections.abc import Callable, Sequence

from tdref.extras import require
from tdref.oracle.diagnose.report import require_pass
from tdref.oracle.references import FAULTS
from tdref.oracle.scripts.report import Watch

TIMEOUT = 300.0
_ONE_AT_A_TIME = threading.Lock()


def watch(
    train: Callable[[], object],
    *,
    gamma: float | None = None,
    lam: float | None = None,
    variant: str | Sequence[str] | None = None,
    timeout: float = TIMEOUT,
) -> Watch:
    """Run `train` on planted rewards and values, and test what it trains its networks towards.

    It may be any function that steps a Gymnasium environment and trains a torch network. It is
    stopped once enough has been seen. Its weights and files are left as they were.

    Args:
        train: A function of no arguments.
        gamma: The discount that you intend. By default, the one that its variables hold.
        lam: Likewise for λ.
        variant: Names from the fault catalogue that it shows on purpose.
        timeout: The most seconds to let it run.

    Raises:
        Mismatch: If a target or a weight is wrong.
        Inconclusive: If it could not be followed, or if it crashed or never trained.
    """
    __tracebackhide__ = True
    subject = getattr(train, "__name__", "the function").replace("<lambda>", "the function")
    return require_pass(observe(train, subject, gamma, lam, variant, timeout))


def observe(
    train: Callable[[], object],
    subject: str,
    gamma: float | None = None,
    lam: float | None = None,
    variant: str | Sequence[str] | None = None,
    timeout: float = TIMEOUT,
) -> Watch:
    """The report, whatever its verdict."""
    if not callable(train):
        raise TypeError(f"train is {train!r}; expected a function of no arguments")
    for name, rate in (("gamma", gamma), ("lam", lam)):
        if rate is not None and not 0 <= rate <= 1:
            raise ValueError(f"{name} is {rate}; expected a number from 0 to 1")
    if not 0 < timeout < 1e8:
        raise ValueError(f"timeout is {timeout}; expected a positive number of seconds")
    declared = [variant] if isinstance(variant, str) else list(variant or ())
    if unknown := [name for name in declared if name not in FAULTS]:
        raise ValueError(f"{unknown[0]!r} is not in the fault catalogue: {', '.join(FAULTS)}")
    require("torch", extra="torch"), require("gymnasium", extra="gym")
    if not _ONE_AT_A_TIME.acquire(blocking=False):
        raise ValueError("another watch is running in this process")
    try:
        from tdref.oracle.scripts.run import Watcher  # It needs both extras.

        return Watcher(subject, declared, timeout, gamma=gamma, lam=lam).of(train)
    finally:
        _ONE_AT_A_TIME.release()
