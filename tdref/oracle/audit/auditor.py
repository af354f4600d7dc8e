"""`tdref.audit`: test the advantages or returns that a real run saved."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tdref.arrays import Array
from tdref.oracle.audit.findings import report_of
from tdref.oracle.audit.groups import examine_groups
from tdref.oracle.audit.loading import GROUPS, gather
from tdref.oracle.audit.reading import read
from tdref.oracle.audit.report import Audit
from tdref.oracle.audit.verdict import decide
from tdref.oracle.diagnose.report import require_pass
from tdref.oracle.form import one_of

__all__ = ["Audit", "audit", "examine"]

Source = str | os.PathLike[str] | Mapping[str, Any] | None


def audit(
    rollout: Source = None,
    /,
    *,
    gamma: Any = None,
    lam: Any = None,
    time_axis: int | None = None,
    variant: str | Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    **arrays: Array,
) -> Audit:
    """Test the advantages or returns of a real run against its own rewards, values and flags.

    Args:
        rollout: A .npz, .pt or .safetensors file, or a mapping, that holds the arrays.
        gamma: The discount, unless it is among the arrays. A pass needs it.
        lam: The λ of GAE, likewise. It may be one number for each sequence.
        time_axis: The axis of time. Needed for two or more axes, unless it is among the arrays.
        variant: One or more named conventions that the run follows. It is held to them.
        names: The key of each array that goes by another name, such as `{"rewards": "rew"}`.
        **arrays: `advantages` or `returns`, and what they were computed from, under the names
            that `tdref.check` offers: `rewards`, `values`, `terminated` and so on.

    Returns:
        The report, if every row was compared and is right.

    Raises:
        Mismatch: If a row is wrong. The exception's `report` holds the details.
        Inconclusive: If none is, but not all could be compared. Its `report` says what to add.
    """
    __tracebackhide__ = True
    options = {"gamma": gamma, "lam": lam, "time_axis": time_axis}
    return require_pass(examine(rollout, variant=variant, names=names, **options, **arrays))


def examine(
    rollout: Source,
    /,
    *,
    variant: str | Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    **arrays: Any,
) -> Audit:
    """The report of `audit`, whatever its verdict."""
    declared = tuple(dict.fromkeys([variant] if isinstance(variant, str) else variant or ()))
    saved = gather(rollout, {k: v for k, v in arrays.items() if v is not None}, names or {})
    subject = str(rollout) if isinstance(rollout, str | os.PathLike) else "the rollout"
    with np.errstate(all="ignore"):
        saved = saved._replace(declared=declared)
        if saved.arrays.keys() & GROUPS:
            return examine_groups(subject, saved)
        recording = read(saved)
        for name in declared:
            one_of("variant", name, recording.faults)
        return report_of(subject, decide(recording))
