"""Lists the limits of an audit: what it assumed, and what the rollout could not show."""

from collections.abc import Iterator

import numpy as np

from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.excerpts import kept_stretches
from tdref.oracle.audit.rollout import ParsedRollout


def assumptions(rollout: ParsedRollout) -> Iterator[str]:
    """What the user stated, by the names of the arrays or by an option. It is not tested."""
    names = rollout.names
    if "bootstrapped_rewards" in names:
        yield (
            "`bootstrapped_rewards` includes the right bootstrap at each time limit, and none at "
            "a termination"
        )
    if "td_errors" in names:
        yield "`td_errors` is right"
    if rollout.has_second_critic:
        yield "`next_values` comes from a second critic"
    if "normalized_advantages" in names:
        yield "the scale and shift of `normalized_advantages` are right"
    if rollout.saved.declared:
        yield f"the run has {' and '.join(rollout.saved.declared)} on purpose"


def situations_not_covered(rollout: ParsedRollout) -> list[str]:
    """The situations that never arise in this rollout, so that the code for them is not tested."""
    return [situation for situation, rows in _situations(rollout).items() if not rows.any()]


def _situations(rollout: ParsedRollout) -> dict[str, np.ndarray]:
    """Each situation that matters for this kind of rollout, and where it arises."""
    if rollout.is_tokens:
        stretches = kept_stretches(rollout.kept)
        return {
            "gaps in the mask": stretches > 1,
            "padding after a sequence": ~rollout.kept[-1] & (stretches > 0),
        }
    terminated, truncated = rollout.inputs["terminated"], rollout.inputs["truncated"]
    if rollout.unknown_end.any() or rollout.names & {"bootstrapped_rewards", "td_errors"}:
        situations = {"episode ends": rollout.ends}
    else:
        situations = {"terminations": terminated, "time limits": rollout.time_limits}
        if rollout.time_limits.any():
            situations["a step that is both terminated and truncated"] = terminated & truncated
    if "td_errors" not in rollout.names:
        situations["an episode that the last row leaves unfinished"] = ~rollout.ends[-1]
    return situations


def undetectable_faults(context: AuditContext) -> Iterator[str]:
    """The faults that would have given these same numbers, in whichever way they were written."""
    parameters = context.baseline.parameters
    for name in context.faults:
        if name not in context.declared:
            forms = (each._replace(parameters=parameters) for each in context.hypotheses(name))
            if all(context.fits_sample(form) for form in forms):
                yield name
