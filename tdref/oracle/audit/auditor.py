"""`tdref.audit`: test the advantages or returns that a real run saved."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from tdref.arrays import Array
from tdref.oracle.audit.flattened import audit_unflattened
from tdref.oracle.audit.groups import audit_groups
from tdref.oracle.audit.layout import LayoutError
from tdref.oracle.audit.loading import GROUPS, SavedRollout, Source, load
from tdref.oracle.audit.parsing import parse
from tdref.oracle.audit.report import Audit
from tdref.oracle.audit.reporting import build_report
from tdref.oracle.audit.verdict import decide
from tdref.oracle.diagnose.report import require_pass

__all__ = ["Audit", "audit", "audit_report"]


def audit(
    rollout: Source = None,
    /,
    *,
    gamma: float | Array | None = None,
    lam: float | Array | None = None,
    time_axis: int | None = None,
    variant: str | Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    second_critic: bool | None = None,
    **arrays: Array,
) -> Audit:
    """Test the advantages or returns of a real run against its own rewards, values and flags.

    Args:
        rollout: A .npz, .pt or .safetensors file, or a mapping, that holds the arrays.
        gamma: The discount, unless it is among the arrays. A pass needs it.
        lam: The λ of GAE, unless it is among the arrays. It may be one number for each sequence.
        time_axis: The axis of time. Needed for two or more axes, unless it is among the arrays.
        variant: The names of the faults that the run has on purpose. It is then compared with
            the reference as those faults change it.
        names: The key of each array that goes by another name, such as `{"rewards": "rew"}`.
        second_critic: True if `next_values` comes from another network than `values`, such as a
            target network. Otherwise it must equal the next row's value inside an episode.
        **arrays: `advantages` or `returns`, and what they were computed from, under the names
            that `tdref.check` offers: `rewards`, `values`, `terminated` and so on. Pass
            `truncated=False` or `terminated=False` if no episode ends in that way.

    Returns:
        The report, if every row was compared and is right.

    Raises:
        Mismatch: If a row is wrong. The exception's `report` holds the details.
        Inconclusive: If none is, but not all could be compared. Its `report` says what to add.
    """
    __tracebackhide__ = True
    settings = {"gamma": gamma, "lam": lam, "time_axis": time_axis, "second_critic": second_critic}
    return require_pass(audit_report(rollout, variant=variant, names=names, **settings, **arrays))


def audit_report(
    rollout: Source,
    /,
    *,
    variant: str | Sequence[str] | None = None,
    names: Mapping[str, str] | None = None,
    **arrays: Array,
) -> Audit:
    """Like `audit`, but it returns the report under every verdict instead of raising."""
    variants = [variant] if isinstance(variant, str) else variant or ()
    keywords = {name: array for name, array in arrays.items() if array is not None}
    saved = load(rollout, keywords, names or {})._replace(declared=tuple(dict.fromkeys(variants)))
    subject = str(rollout) if isinstance(rollout, str | os.PathLike) else "the rollout"
    with np.errstate(all="ignore"):  # Wrong results may hold NaN or infinity.
        if saved.arrays.keys() & GROUPS:
            return audit_groups(subject, saved)
        return _audit_sums(subject, saved)


def _audit_sums(subject: str, saved: SavedRollout) -> Audit:
    """Audits results that are summed over time: GAE, λ-returns and discounted returns."""
    try:
        rollout = parse(saved)
    except LayoutError:  # As when `last_value` has an entry for each environment of a flat batch.
        if report := audit_unflattened(subject, saved):
            return report
        raise
    verdict = decide(rollout)
    is_unexplained = not (verdict.agrees or verdict.scaling or verdict.is_explained)
    if is_unexplained and (report := audit_unflattened(subject, saved)):
        return report
    return build_report(subject, verdict)
