"""Tells a collector whose rollouts are shorter than the test case from one that is wrong.

A right collector bootstraps at the end of each rollout. If a rollout ends in the middle of a case,
its results differ from the reference's, which sees the case as one rollout. That is a mistake in
how the test is set up, so it is raised as an error and not reported as a mismatch.

The function under test plays a generated input (a case) through the user's collector, and a trial
is one such call. A hypothesis says what the function computes: tdref's own formula (the reference),
perhaps with some known faults. A `Plan` describes how that formula is computed.
"""

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.missing_rows import true_to_the_end
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.plan import Plan, next_rows
from tdref.oracle.signals import Misuse

_ADVICE = (
    "Collect the whole case in one rollout: `pipelines.steps_to_play(case, autoreset_mode)` steps, "
    "with no seed used twice. If the rollout's length is fixed, lower `max_steps` to fit it."
)


def refuse_short_rollouts(
    context: CheckContext, answered: list[Trial], wrong: list[Trial], hypothesis: Hypothesis
) -> None:
    """Raise `Misuse` if the `wrong` calls are wrong only because of where their rollouts end."""
    has_time_limits = "truncated" in wrong[0].case.rows
    if not context.is_pipeline or context.reference.is_tabular or not has_time_limits:
        return

    def is_explained(trial: Trial, rollout_ends: NDArray[np.bool_]) -> bool:
        def bootstrap_there(plan: Plan) -> Plan:
            return plan._replace(stop=plan.stop | rollout_ends)

        changed = hypothesis._replace(changes=(*hypothesis.changes, bootstrap_there))
        return bool(rollout_ends.any()) and context.fits([trial], changed)

    # Cases without episode ends are the clearest: no reset and no fault at an end interferes.
    wrong_without_ends = list(filter(_has_no_episode_end, wrong))
    evidence = wrong_without_ends or wrong
    if all(is_explained(trial, _last_returned_steps(trial)) for trial in evidence):
        shortest = min(evidence, key=lambda trial: trial.case.shape[0])
        steps_played = np.argwhere(_last_returned_steps(shortest))[0, 0] + 1
        raise Misuse(
            f"your collector stopped after {steps_played} of a case's {shortest.case.shape[0]} "
            f"steps, so it bootstraps earlier than the reference. {_ADVICE}"
        )

    if not wrong_without_ends:
        return
    without_ends = list(filter(_has_no_episode_end, answered))
    # Length 1 is left out: it would look the same as ignoring λ or n, which is a fault.
    for length in range(2, wrong_without_ends[0].case.shape[0]):
        longer = [trial for trial in without_ends if trial.case.shape[0] > length]
        if all(is_explained(trial, _every_nth_step(trial, length)) for trial in longer):
            raise Misuse(
                f"your collector cuts a case into rollouts of {length} steps, so it bootstraps "
                f"earlier than the reference. {_ADVICE}"
            )


def _has_no_episode_end(trial: Trial) -> bool:
    return not trial.case.raw("dones").any()


def _last_returned_steps(trial: Trial) -> NDArray[np.bool_]:
    """A [time, batch] mask of the last step with a result, in each column that stops early."""
    if trial.unsampled is None:
        return np.zeros(trial.case.shape, bool)
    return ~trial.unsampled & next_rows(true_to_the_end(trial.unsampled), False)


def _every_nth_step(trial: Trial, n: int) -> NDArray[np.bool_]:
    return np.indices(trial.case.shape)[0] % n == n - 1
