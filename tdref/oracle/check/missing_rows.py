"""Rows that a pipeline never produced: lost, withheld, or still waiting for a window."""

from typing import NamedTuple

import numpy as np

from tdref.oracle.check.trial import Trial


class Missing(NamedTuple):
    absent: np.ndarray
    lost: np.ndarray
    withheld: np.ndarray  # They would come if their episode ended.


def missing(trial: Trial) -> Missing:
    case = trial.case
    rows = np.zeros(case.shape, bool) if trial.unsampled is None else trial.unsampled
    rows = rows & case.rows.get("mask", True)
    if "terminated" not in case.rows or not trial.may_wait:
        return Missing(rows, rows, np.zeros_like(rows))
    newest = np.logical_and.accumulate(rows[::-1])[::-1]
    unfinished = np.logical_and.accumulate(~case.raw("dones")[::-1])[::-1]
    # A right buffer may hold a step back until n more have come, even from the next episode.
    waiting = newest & (np.indices(case.shape)[0] >= case.shape[0] - case.scalars.get("n", 0))
    withheld = newest & unfinished & ~waiting
    return Missing(rows, rows & ~waiting & ~withheld, withheld)


def lost_steps(trial: Trial) -> str:
    steps = np.unique(np.nonzero(missing(trial).lost)[0]).tolist()
    return f"no result came back for t = {str(steps[:8])[1:-1]}{', …' * (len(steps) > 8)}"
