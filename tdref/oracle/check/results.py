"""Sorts the calls (trials) of the function under test into right ones and failed ones.

A case is one generated input, and a trial is one call of the function on a case. A context holds
one way to call the function and to compare its outputs. *Lost rows* are timesteps that went into a
collector or replay buffer and never came out. `Problem` explains the kind "seen" that they get.
"""

from collections.abc import Sequence
from dataclasses import replace

from tdref.oracle.check import fault_search
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.missing_rows import describe_lost_rows, missing_rows
from tdref.oracle.check.trial import Problem, Trial


class TrialResults:
    """The trials of one check, compared with what the function should compute.

    Attributes:
        context: How the function was called.
        trials: Every call, in order.
        declared: The differences from the reference that the user declared with `variant`.
        expected: What the function should compute: the reference, with those differences.
        answered: The trials that returned numbers, with the most informative first.
        wrong: The trials that returned wrong numbers.
        problems: The trials that crashed, returned a wrong shape or lost timesteps.
        failed: `wrong`, then `problems`.
    """

    def __init__(self, context: CheckContext, trials: list[Trial], declared: Sequence[str]) -> None:
        self.context = context
        self.trials = trials
        self.declared = declared
        self.answered = fault_search.most_informative_first(trials)
        self.expected = fault_search.expected_behaviour(context, self.answered, declared)
        self.wrong = [
            trial
            for trial in trials
            if trial.problem is None and context.discrepancy(trial, self.expected)
        ]
        self.problems = [trial for trial in map(with_lost_rows_as_problem, trials) if trial.problem]
        self.failed = self.wrong + self.problems

    def run_again_with(self, context: CheckContext) -> "TrialResults":
        """The results of calling the function in another way."""
        return TrialResults(context, context.run_all_cases(), self.declared)

    def compare_again_with(self, context: CheckContext) -> "TrialResults":
        """The same calls, compared in another way."""
        return TrialResults(context, self.trials, self.declared)


def with_lost_rows_as_problem(trial: Trial) -> Trial:
    """The trial, marked as failed if timesteps are missing from its result for no valid reason."""
    if trial.unsampled is None or not missing_rows(trial).lost.any():
        return trial
    return replace(trial, problem=Problem("seen", "steps-never-sampled", describe_lost_rows(trial)))
