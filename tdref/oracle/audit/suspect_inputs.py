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
from tdref.oracle.audit.conversion import FLOAT32_EPSILON, as_array
from tdref.oracle.audit.excerpts import first_position
from tdref.oracle.audit.rollout import AUTORESET_ROWS, ParsedRollout
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.report import told_apart
from tdref.oracle.diagnose.tolerance import EPSILONS_PER_STEP
from tdref.oracle.plan import next_rows

# In float32, a network gives slightly different values for one observation in batches of different
# sizes. Up to this share of the size of the rewards and values is put down to that.
_CRITIC_ROUNDING = 1e-4


class _Suspicion(NamedTuple):
    """It is suspicious if, on all of `rows`, the saved next value equals `value`."""

    rows: np.ndarray
    value: np.ndarray | float
    reason: str


def suspect_inputs(context: AuditContext) -> Iterator[Doubt]:
    rollout = context.rollout
    yield from _terminated_holds_both_flags(rollout)
    yield from _rewards_without_bootstrap(rollout)
    if "values" in rollout.names and rollout.names & {"next_values", "last_value"}:
        suspicions = [*_at_time_limits(rollout), *_at_last_step(rollout), *_in_episodes(rollout)]
        confirmed = [each for each in suspicions if _is_confirmed(context, each)]
        yield from (Doubt(suspicion.reason, SAVE_NEXT_VALUES) for suspicion in confirmed)
        if not confirmed:  # Otherwise the cause of any difference has just been given.
            yield from _next_values_differ_from_values(rollout)
    if _has_autoreset_rows(rollout) and not _declares(rollout, AUTORESET_ROWS):
        yield Doubt(
            "Every row after an episode's end has a reward of 0. Gymnasium's next-step autoreset "
            "adds such rows. They are not real steps, and training on them is the fault "
            f"{AUTORESET_ROWS}. If your loss leaves them out, save its mask. If they are real "
            f'steps, or you train on them on purpose, pass variant="{AUTORESET_ROWS}".',
            "mask=mask,  # False for each row that follows an episode's end.",
        )


def _has_autoreset_rows(rollout: ParsedRollout) -> bool:
    """Whether every row after an episode's end has a reward of 0, and not by chance.

    Gymnasium's next-step autoreset adds such a row between two episodes. It holds the final
    observation, so its value is the bootstrap of a time limit.
    """
    if not rollout.may_have_autoreset_rows:
        return False
    limits = rollout.time_limits & ~rollout.missing_bootstrap & next_rows(rollout.kept, False)
    if not rollout.has_second_critic and "values" in rollout.names:
        following = next_rows(rollout.inputs["values"], 0)
        if (limits & _differ(rollout, rollout.inputs["next_values"], following)).any():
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


def _rewards_without_bootstrap(rollout: ParsedRollout) -> Iterator[Doubt]:
    """With a bootstrap added, a time limit's reward is a number that no plain reward equals."""
    if not {"bootstrapped_rewards", "truncated", "values"} <= rollout.names:
        return
    if _declares(rollout, "truncation"):
        return
    truncated = _saved_rows(rollout, "truncated") != 0
    limits = rollout.kept & truncated & (rollout.inputs["values"] != 0)  # A critic of 0 adds 0.
    if "terminated" in rollout.names:
        limits &= _saved_rows(rollout, "terminated") == 0
    rewards = rollout.inputs["rewards"]
    is_plain = np.isin(rewards[limits], rewards[rollout.kept & ~truncated])
    if "rewards" in rollout.saved.arrays:
        is_plain |= (rewards == _saved_rows(rollout, "rewards"))[limits]
    if limits.any() and is_plain.all():
        yield Doubt(
            "At every time limit, `bootstrapped_rewards` holds a plain reward, with no value "
            "added. That suggests truncation-as-termination.",
            f"rewards=rewards,  # As env.step returned them.\n{SAVE_NEXT_VALUES}",
        )


def _saved_rows(rollout: ParsedRollout, name: str) -> np.ndarray:
    """A saved array that the inputs of GAE no longer show, as [time, column]."""
    array = as_array(name, rollout.saved.arrays[name])
    return rollout.layout.by_time(name, array) if array.ndim else np.full(rollout.shape, array)


def _next_values_differ_from_values(rollout: ParsedRollout) -> Iterator[Doubt]:
    """Inside an episode, a row's next observation is the next row's observation."""
    if rollout.has_second_critic or "next_values" not in rollout.names:
        return
    next_values, values = rollout.inputs["next_values"], rollout.inputs["values"]
    last_value = np.nan if rollout.last_value is None else rollout.last_value
    following = next_rows(values, last_value)
    goes_on = rollout.kept & ~rollout.ends & ~rollout.missing_bootstrap
    differs = goes_on & _differ(rollout, next_values, following)
    if differs.any():
        position = first_position(differs)
        next_value, value = told_apart(next_values[position], following[position])
        yield Doubt(
            f"Inside an episode, `next_values` should equal the next row's value, but in "
            f"{differs.sum():,} of {goes_on.sum():,} rows it does not. The first is next_values"
            f"{list(rollout.layout.saved_index(*position))}, which is {next_value}, while the "
            f"value that follows is {value}. Your code may bootstrap from the wrong observation. "
            "If `next_values` comes from another network or precision, pass second_critic=True "
            "(command line: --second-critic).",
            SAVE_NEXT_VALUES,
        )


def _differ(rollout: ParsedRollout, values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Where two values are too far apart to be one critic's output for one observation."""
    share = max(_CRITIC_ROUNDING, EPSILONS_PER_STEP * rollout.epsilon)
    return np.abs(values - others) > share * rollout.magnitude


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
    if not _has_autoreset_rows(rollout):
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
