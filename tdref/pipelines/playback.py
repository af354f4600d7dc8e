"""Helpers for playing a generated test case through a user's collector or replay buffer."""

from dataclasses import replace
from enum import Enum

import numpy as np

from tdref.oracle.case import Case, Step
from tdref.oracle.form import one_of

AUTORESET_MODES = ("NextStep", "SameStep", "Disabled")


def mode_name(autoreset_mode: str | Enum) -> str:
    """The name of a member of Gymnasium's `AutoresetMode`, given as that or as its value."""
    name = autoreset_mode.value if isinstance(autoreset_mode, Enum) else autoreset_mode
    one_of("autoreset_mode", name, AUTORESET_MODES)
    return name


def steps_to_play(case: Case, autoreset_mode: str | Enum = "NextStep") -> int:
    """The calls to a vector environment's `step` that take every column through the case.

    Next-step autoreset spends one call on each reset.
    """
    if mode_name(autoreset_mode) != "NextStep":
        return case.shape[0]
    resets_in_each_column = case.raw("dones")[:-1].sum(axis=0)
    return case.shape[0] + int(resets_in_each_column.max())


def closed(case: Case) -> Case:
    """The case with a time limit at its last step, for code that yields only whole episodes.

    The reference gives the same results on it.
    """
    truncated = case.rows["truncated"].copy()
    truncated[-1] |= ~case.rows["terminated"][-1]
    return case.with_rows(truncated=truncated)


def wrapping_steps(case: Case) -> list[Step]:
    """Filler steps, then the case's steps, for a ring buffer with room for `case.shape[0]`.

    The case overwrites the filler steps. So the buffer ends up holding all of the case and nothing
    else, and its storage wraps around in the middle of the case. Each filler step is a terminated
    episode, at a time after the case's last step.
    """
    length = case.shape[0]
    first_half = {name: rows[: (length + 1) // 2] for name, rows in case.rows.items()}
    always = np.ones_like(first_half["terminated"])
    fillers = replace(case, rows=first_half).with_rows(terminated=always)
    time_shift = case.form.convert(np.array([length, 0.0, 0.0]))  # (t, column, final)
    filler_steps = [
        step._replace(
            observation=step.observation + time_shift,
            next_observation=step.next_observation + time_shift,
        )
        for step in fillers.steps
    ]
    return filler_steps + case.steps
