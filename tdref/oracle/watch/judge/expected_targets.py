"""Computes the targets that a formula gives for recorded steps, with or without faults.

The oracle's reference code works on a *case*: arrays of shape [time, column]. The steps that share
a rollout's end become one column, and all columns end on the same row. So a fault in a rollout's
last row acts here where it did in the script. A *hypothesis* is the reference with some faults
applied.
"""

from dataclasses import replace

import numpy as np

from tdref.arguments import ARGUMENTS
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.plan import Plan
from tdref.oracle.references import REFERENCES
from tdref.oracle.watch.judge.bootstraps import Arguments, NextStates, gradient_fingerprint
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.steps import Indices, Steps
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import Head

NO_FAULT = Hypothesis()
# From an argument about the next state to the same one about the present state. Some faults read
# it.
_PRESENT_STATE_ARGUMENT = {
    each.successor: name for name, each in ARGUMENTS.items() if each.successor
}
_IN_PLACE_OF_NAN = 1e9


class ExpectedTargets:
    """The targets of the steps `wanted`, whose sums cannot go past the steps `rollout_stops`.

    `critic` is needed for a distribution, whose target is compared through its gradient.
    """

    def __init__(
        self,
        steps: Steps,
        formula: TargetFormula,
        wanted: Indices,
        rollout_stops: Indices,
        critic: Head | None = None,
    ) -> None:
        self._steps = steps
        self._bootstrap, self._n = formula.bootstrap, formula.n
        name = formula.bootstrap.computed_by if formula.lam is None else "lambda_returns"
        self.reference = REFERENCES[name]

        stops = rollout_stops
        if formula.lam is None:  # A window needs only its own steps, and one more.
            stops = np.minimum(wanted + formula.n + 1, rollout_stops)
        column_stops, columns = np.unique(stops, return_inverse=True)
        height = (stops - wanted).max() + 1
        self._wanted_cells = (height - (stops - wanted), columns)
        grid = column_stops + np.arange(-height, 0)[:, None]  # The step in each cell of the case.
        first_steps = steps.starts[steps.environment[column_stops - 1]]
        self._is_real = grid >= first_steps  # The other cells only pad a short column.
        self._grid = np.maximum(grid, first_steps)

        # Sarsa's next action was never played at an episode's end, so each possible one is tried.
        guesses = self._bootstrap.heads[0].width if self._bootstrap.uses_next_action else 1
        parts = [replace(formula, n=1), formula] if formula.adds_one_step_loss else [formula]
        self._plans = [
            [self.reference.plan(self._case(part, guess)) for part in parts]
            for guess in range(guesses)
        ]
        self._trained_outputs: Floats | None = None
        if critic and self._bootstrap.loss_gradient:
            self._trained_outputs = _outputs_of_played_actions(critic, steps, wanted)
        self._latest: tuple[Hypothesis, str, Floats] | None = None

    def __call__(self, hypothesis: Hypothesis, output: str = "returns") -> Floats:
        """The "returns" or the "advantages", as [guess of the next action, wanted step]."""
        if self._latest and self._latest[:2] == (hypothesis, output):
            return self._latest[2]
        by_guess = []
        for plans in self._plans:
            # A sum of two equally weighted losses pulls towards the mean of their targets.
            targets = np.mean([self._evaluate(hypothesis, plan, output) for plan in plans], axis=0)
            if self._bootstrap.loss_gradient and self._trained_outputs is not None:
                gradients = self._bootstrap.loss_gradient(targets, self._trained_outputs)
                targets = gradient_fingerprint(gradients)
            by_guess.append(targets)
        result = np.nan_to_num(np.array(by_guess), nan=_IN_PLACE_OF_NAN)
        self._latest = hypothesis, output, result
        return result

    def _evaluate(self, hypothesis: Hypothesis, plan: Plan, output: str) -> Floats:
        return self.reference.evaluate(hypothesis.applied_to(plan))[output][self._wanted_cells]

    def _case(self, formula: TargetFormula, unplayed_action: int) -> Case:
        steps, grid = self._steps, self._grid
        terminated = steps.terminated[grid]
        if formula.counts_steps:  # Such a script takes an early time limit for a termination.
            terminated = terminated | steps.early_time_limit[grid]
        terminated = terminated & self._is_real
        rows = {
            "rewards": formula.reward.apply(steps.rewards[grid], terminated, steps.ended[grid]),
            "terminated": terminated,
            "truncated": steps.truncated[grid] & self._is_real,
            "abandoned": steps.abandoned[grid] & self._is_real,
        }
        for name, array in self._arguments(
            steps.states, steps.action_indices[grid], self._n
        ).items():
            if name in _PRESENT_STATE_ARGUMENT:
                rows[_PRESENT_STATE_ARGUMENT[name]] = array

        next_actions = steps.action_indices[np.minimum(grid + 1, len(steps) - 1)]
        is_unplayed = steps.ended[grid] | np.isin(grid + 1, steps.stops)
        rows |= self._arguments(
            steps.next_states, np.where(is_unplayed, unplayed_action, next_actions), self._n - 1
        )

        scalars = {"gamma": formula.gamma, "n": formula.n, "temperature": formula.temperature}
        if formula.lam is not None:
            scalars["lam"] = formula.lam
        tables = {} if self._bootstrap.atoms is None else {"atoms": self._bootstrap.atoms}
        return Case(rows, scalars, tables)

    def _arguments(self, state_of_step: Indices, actions: Indices, lag: int) -> Arguments:
        """The window that bootstraps from a cell's state began `lag` steps before that cell."""
        steps, cells = self._steps, self._grid.ravel()
        first_cells = np.maximum(cells - lag, 0)
        next_states = NextStates(
            keys=steps.keys[state_of_step[cells]],
            actions=actions.ravel(),
            from_keys=steps.keys[steps.states[first_cells]],
            from_actions=steps.action_indices[first_cells],
        )
        flat = self._bootstrap.arguments(next_states)
        return {
            name: each.reshape(*self._grid.shape, *each.shape[1:]) for name, each in flat.items()
        }


def _outputs_of_played_actions(critic: Head, steps: Steps, wanted: Indices) -> Floats:
    num_actions = steps.info.num_actions
    outputs = critic.split_by_action(critic.outputs(steps.keys[steps.states[wanted]]), num_actions)
    return outputs[np.arange(len(wanted)), steps.action_indices[wanted] % num_actions]
