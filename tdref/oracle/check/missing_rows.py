"""Sorts the timesteps for which a user's collector or replay buffer returned no result.

Not every missing timestep is a fault. An n-step buffer must wait for later rewards, and some
collectors return only whole episodes.

`tdref.check` plays a generated input (a case) through that code, and a trial is one such call. A
pipeline is a function that takes the whole case for that purpose.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.check.trial import Trial

_MOST_STEPS_LISTED = 8


class MissingRows(NamedTuple):
    """Boolean [time, batch] masks."""

    absent: NDArray[np.bool_]  # No result came back, for any reason.
    lost: NDArray[np.bool_]  # Absent for no valid reason. This is a fault.
    unfinished: NDArray[np.bool_]  # Absent, perhaps only because their episode has not ended.


def missing_rows(trial: Trial) -> MissingRows:
    case = trial.case
    absent = np.zeros(case.shape, bool) if trial.unsampled is None else trial.unsampled
    absent = absent & case.rows.get("mask", True)  # Masked tokens need no result.
    if "terminated" not in case.rows or not trial.is_pipeline:
        return MissingRows(absent, lost=absent, unfinished=np.zeros_like(absent))

    absent_to_the_end = true_to_the_end(absent)
    in_open_episode = true_to_the_end(~case.raw("dones"))
    # A right buffer may hold a timestep back until n more have come, even from the next episode.
    n = case.rows["n"] if "n" in case.rows else case.scalars.get("n", 0)
    among_last_n = np.indices(case.shape)[0] >= case.shape[0] - n
    waiting = absent_to_the_end & among_last_n
    unfinished = absent_to_the_end & in_open_episode & ~waiting
    return MissingRows(absent, lost=absent & ~waiting & ~unfinished, unfinished=unfinished)


def true_to_the_end(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a [time, batch] flag is true, and stays true at every later timestep."""
    return np.logical_and.accumulate(flags[::-1])[::-1]


def describe_lost_rows(trial: Trial) -> str:
    steps = np.flatnonzero(missing_rows(trial).lost.any(axis=1))
    listed = [str(step) for step in steps[:_MOST_STEPS_LISTED]]
    if len(steps) > _MOST_STEPS_LISTED:
        listed.append("…")
    return f"no result came back for t = {', '.join(listed)}"
