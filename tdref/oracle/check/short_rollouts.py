"""A right collector that ends a rollout inside the case bootstraps there, unlike the reference."""

import numpy as np

from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.plan import next_rows
from tdref.oracle.signals import Misuse

_ADVICE = (
    "Collect the whole case in one rollout: `pipelines.steps_to_play(case, autoreset_mode)` steps, "
    "with no seed used twice. If the rollout's length is fixed, lower `max_steps` to fit it."
)


def refuse_short_rollouts(
    context: CheckContext, answered: list[Trial], wrong: list[Trial], hypothesis: Hypothesis
) -> None:
    """Raise if a pipeline's results are wrong only because of where its rollouts end."""
    case = wrong[0].case
    if "case" not in context.scope.asked or "states" in case.rows or "truncated" not in case.rows:
        return

    def fits(trial: Trial, cuts: np.ndarray) -> bool:
        changes = (*hypothesis.changes, lambda plan: plan._replace(stop=plan.stop | cuts))
        cut = hypothesis._replace(changes=changes)
        return bool(cuts.any()) and context.fits([trial], cut)

    # Without episode ends, no other fault and no step spent on a reset can blur the picture.
    unbroken = list(filter(_is_unbroken, wrong))
    stopped = [trial for trial in unbroken or wrong if fits(trial, _last_returned(trial))]
    if len(stopped) == len(unbroken or wrong):
        trial = min(stopped, key=lambda trial: trial.case.shape[0])
        raise Misuse(
            f"the subject stopped after {np.argwhere(_last_returned(trial))[0, 0] + 1} of a case's "
            f"{trial.case.shape[0]} steps, and so bootstraps earlier than the reference. {_ADVICE}"
        )

    # Rollouts of one step would look the same as a lost λ or n, which is a fault.
    for length in range(2, unbroken[0].case.shape[0]) if unbroken else ():
        longer = (t for t in answered if t.case.shape[0] > length and _is_unbroken(t))
        if all(fits(trial, _every(length, trial)) for trial in longer):
            raise Misuse(
                f"the subject cuts a case into rollouts of {length} steps, and so bootstraps "
                f"earlier than the reference. {_ADVICE}"
            )


def _is_unbroken(trial: Trial) -> bool:
    return not trial.case.raw("dones").any()


def _last_returned(trial: Trial) -> np.ndarray:
    """In each column that stops short, the last row that came back."""
    if trial.unsampled is None:
        return np.zeros(trial.case.shape, bool)
    nothing_follows = np.logical_and.accumulate(trial.unsampled[::-1])[::-1]
    return ~trial.unsampled & next_rows(nothing_follows, False)


def _every(length: int, trial: Trial) -> np.ndarray:
    return np.indices(trial.case.shape)[0] % length == length - 1
