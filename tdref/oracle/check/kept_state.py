"""Signs that a subject keeps something from one call to the next."""

from collections.abc import Callable
from itertools import product

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.formula import GREEK


def is_unrepeatable(
    context: CheckContext, trials: list[Trial], failed: Trial, hypothesis: Hypothesis
) -> bool:
    """Whether a case that failed gives another result at another time."""

    def differs(other: Trial) -> bool:
        if failed.problem or other.problem:
            return (failed.problem or "")[:2] != (other.problem or "")[:2]
        return not all(
            np.allclose(
                output,
                other.outputs[name],
                rtol=0,
                atol=2 * context.allowance(failed, output, hypothesis),
                equal_nan=True,
            )
            for name, output in failed.outputs.items()
        )

    repeats = [trial for trial in trials if trial.case is failed.case]
    return any(map(differs, [*repeats, *map(context.attempt, [failed.case] * 2)]))


def remembered(
    context: CheckContext, trials: list[Trial], hypothesis: Hypothesis
) -> Callable[[Case], Case] | None:
    """If the subject keeps using the weights or flags of an earlier call: which call that was."""
    first = trials[0].case
    by_shape = {trial.case.shape: trial.case for trial in reversed(trials)}
    weights = tuple(name for name in first.scalars if name in GREEK)
    # A table's path would not fit other flags.
    flags = (
        ()
        if "states" in first.rows
        else tuple(first.rows.keys() & {"terminated", "truncated", "mask"})
    )
    memories: list[tuple[Callable[[Case], Case], tuple[str, ...]]] = [
        *product((lambda case: first, lambda case: by_shape[case.shape]), (weights, *zip(weights))),
        (lambda case: by_shape[case.shape], flags),
    ]
    for earlier, names in memories:
        stale = (
            Trial(_with_parts(trial.case, earlier(trial.case), names), trial.outputs)
            for trial in trials
            if trial.problem is None
        )
        if context.fits(stale, hypothesis):
            return earlier
    return None


def _with_parts(case: Case, other: Case, names: tuple[str, ...]) -> Case:
    scalars = {name: other.scalars[name] for name in names if name in other.scalars}
    rows = {name: other.rows[name] for name in names if name in other.rows}
    return case.with_scalars(**scalars).with_rows(**rows)
