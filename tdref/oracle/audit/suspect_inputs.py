"""Looks for faults that changed the inputs before they were saved.

If a script zeroes the bootstrap at a time limit and then saves `next_values`, its advantages
follow exactly from the saved inputs, and no row is wrong. But the inputs show the fault: a real
critic does not return exactly 0 at every time limit. Each such sign is a `Doubt`, which makes the
verdict inconclusive. A fault that the user declared as intended raises none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.advice import SAVE_BOTH_FLAGS, SAVE_NEXT_VALUES
from tdref.oracle.audit.chance import MOST_CHANCE, chance_of_bootstraps
from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.conversion import FLOAT32_EPSILON
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.diagnose.report import Doubt
from tdref.oracle.plan import next_rows


class _Suspicion(NamedTuple):
    """It is suspicious if, on all of `rows`, the saved next value equals `value`."""

    rows: np.ndarray
    value: np.ndarray | float
    reason: str


def suspect_inputs(context: AuditContext) -> Iterator[Doubt]:
    rollout = context.rollout
    yield from _terminated_holds_both_flags(rollout)
    if "values" in rollout.names and rollout.names & {"next_values", "last_value"}:
        suspicions = [*_at_time_limits(rollout), *_at_last_step(rollout), *_in_episodes(rollout)]
        for suspicion in suspicions:
            if _is_confirmed(context, suspicion):
                yield Doubt(suspicion.reason, SAVE_NEXT_VALUES)


def has_autoreset_rows(rollout: ParsedRollout) -> bool:
    """Whether every row after an episode's end has a reward of 0, and not by chance.

    Gymnasium's next-step autoreset adds such a row between two episodes.
    """
    if not rollout.may_have_autoreset_rows:
        return False
    zero_share = np.mean(rollout.inputs["rewards"] == 0)
    count = (rollout.ends & next_rows(rollout.kept, False)).sum()
    return bool(zero_share**count < MOST_CHANCE)


def _declares(rollout: ParsedRollout, part_of_name: str) -> bool:
    return any(part_of_name in name for name in rollout.saved.declared)


def _terminated_holds_both_flags(rollout: ParsedRollout) -> Iterator[Doubt]:
    terminated, truncated = rollout.inputs["terminated"], rollout.inputs["truncated"]
    if not truncated.any() or _declares(rollout, "truncation"):
        return
    if rollout.time_limits.any() or rollout.unknown_end.any():
        return
    if terminated[~truncated].mean() ** truncated.sum() < MOST_CHANCE:
        yield Doubt(
            "Every truncated row is also terminated. So `terminated` may hold `terminated | "
            "truncated`, and then no time limit bootstraps. If the time limit really ends the "
            'task, pass variant="truncation-as-termination".',
            SAVE_BOTH_FLAGS,
        )


def _at_time_limits(rollout: ParsedRollout) -> Iterator[_Suspicion]:
    if _declares(rollout, "truncation"):
        return
    values = rollout.inputs["values"]
    rows = rollout.kept & ~rollout.missing_bootstrap & rollout.time_limits
    start = "At every time limit, the saved next value"
    yield _Suspicion(rows, 0, f"{start} is 0. That suggests truncation-as-termination.")
    yield _Suspicion(
        rows,
        values,
        f"{start} equals the row's own value. That suggests truncation-bootstraps-own-value.",
    )
    if not has_autoreset_rows(rollout):
        yield _Suspicion(
            rows & next_rows(rollout.kept, False),
            next_rows(values, 0),
            f"{start} equals the next row's value. If that row starts a new episode, the fault is "
            "truncation-bootstraps-reset-value. If it is the extra row that next-step autoreset "
            "adds, save a `mask` that is false there.",
        )


def _at_last_step(rollout: ParsedRollout) -> Iterator[_Suspicion]:
    if _declares(rollout, "last-value"):
        return
    values, rows = rollout.inputs["values"], np.zeros_like(rollout.kept)
    rows[-1] = rollout.kept[-1] & ~rollout.missing_bootstrap[-1] & ~rollout.ends[-1]
    start = "At the rollout's last step, the saved next value"
    if rollout.flag_names:  # Without flags, 0 is the way to say that an episode is over.
        yield _Suspicion(rows, 0, f"{start} is 0. That suggests last-value-dropped.")
    yield _Suspicion(
        rows, values, f"{start} equals the row's own value. That suggests stale-last-value."
    )
    yield _Suspicion(
        rows, values[:1], f"{start} equals the first row's value, as if an index wrapped around."
    )


def _in_episodes(rollout: ParsedRollout) -> Iterator[_Suspicion]:
    if "next_values" not in rollout.names:
        return
    rows = rollout.kept & ~rollout.missing_bootstrap & ~rollout.ends
    rows[-2:] = False  # Code often treats these separately.
    start = "Inside every episode, the saved next value"
    end = "It should be the value of the next observation."
    yield _Suspicion(rows, 0, f"{start} is 0. {end}")
    yield _Suspicion(rows, rollout.inputs["values"], f"{start} equals the row's own value. {end}")


def _is_confirmed(context: AuditContext, suspicion: _Suspicion) -> bool:
    """Whether it holds on all its rows, and a real critic would not give that by chance."""
    rollout, sample = context.rollout, context.sample
    if (suspicion.rows & (rollout.inputs["next_values"] != suspicion.value)).any():
        return False
    rows = suspicion.rows[sample.times, sample.columns] & sample.counted
    tolerance = np.full(rows.shape, FLOAT32_EPSILON * rollout.magnitude)
    return chance_of_bootstraps(sample, rows, sample.inputs["next_values"], tolerance) < MOST_CHANCE
