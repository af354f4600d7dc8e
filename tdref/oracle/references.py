"""Looks up what tdref can compare user code with, and the known mistakes that it can name.

A *reference* is one of tdref's own functions, such as `tdref.gae`, and a `Reference` describes how
to test code against it. A *fault* is a named mistake in such code. A *family* is a module of
`tdref.oracle.families` that describes related references. A new reference goes into the
`REFERENCES` of its family. Only a new family must be listed here.
"""

from tdref.oracle import signals
from tdref.oracle.families import (
    averages,
    critics,
    distributions,
    groups,
    losses,
    off_policy,
    ppo_loss,
    quantile_loss,
    sums,
    tables,
    targets,
    token_rewards,
    tokens,
    traces,
    turns,
    windows,
)
from tdref.oracle.families.base import Reference

_FAMILIES = (
    sums,
    windows,
    averages,
    tokens,
    turns,
    token_rewards,
    groups,
    off_policy,
    targets,
    critics,
    distributions,
    tables,
    traces,
    losses,
    quantile_loss,
    ppo_loss,
)

REFERENCES: dict[str, Reference] = {
    reference.name: reference for family in _FAMILIES for reference in family.REFERENCES
}
# Use this to look up a fault's cause and fix. How a fault changes the numbers depends on the
# reference, so take that from `REFERENCES[name].faults`.
FAULTS = {
    name: fault for reference in REFERENCES.values() for name, fault in reference.faults.items()
} | signals.FAULTS


def describe(against: object) -> Reference:
    """The description of a reference function, given as itself or by name."""
    name = against if isinstance(against, str) else getattr(against, "__name__", "")
    reference = REFERENCES.get(name.removeprefix("tdref."))
    if reference is None or not (isinstance(against, str) or against is reference.function):
        raise ValueError(
            f"against is {against!r}; expected one of tdref's functions: {', '.join(REFERENCES)}"
        )
    return reference
