"""Holds the numbers that a script trained on against a law, with or without faults."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tdref.arguments import ARGUMENTS
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.references import REFERENCES
from tdref.oracle.scripts.bootstraps import direction
from tdref.oracle.scripts.history import Steps
from tdref.oracle.scripts.laws import Law
from tdref.oracle.scripts.networks import Head

RIGHT = Hypothesis()
_FAR = 100  # Tolerances. A target that is this far off is plainly another one.
_OWN = {each.successor: name for name, each in ARGUMENTS.items() if each.successor}


@dataclass(frozen=True)
class Trained:
    """Rows that were trained on, with the number that was read for each."""

    states: np.ndarray
    numbers: np.ndarray
    rounds: np.ndarray
    updates: np.ndarray  # Rows of one backward pass share a number.
    steps: np.ndarray  # Where known, or -1.
    extra: np.ndarray  # What else a weight may hold, up to a scale.

    def __getitem__(self, rows: Any) -> "Trained":
        return Trained(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.states)

    @property
    def tolerance(self) -> float:
        """32 roundings in float32 of the largest number in play. Planted values are within ⅛."""
        return 32 * 2.0**-23 * max(0.5, float(np.quantile(abs(self.numbers), 0.9)))


class Expectation:
    """What a law makes of some steps, when the sums stop before `heads`.

    Each stretch of steps is a column of one case, and all columns end together, so that a fault
    in a rollout's last row acts where it did in the script.
    """

    def __init__(
        self, steps: Steps, law: Law, t: np.ndarray, heads: np.ndarray, critic: Head | None
    ) -> None:
        bootstrap = law.bootstrap
        stops = heads if law.lam is not None else np.minimum(t + law.n + 1, heads)
        ends, columns = np.unique(stops, return_inverse=True)
        depth = (stops - t).max() + 1
        index = ends + np.arange(-depth, 0)[:, None]
        first = steps.starts[steps.stream[ends - 1]]
        real, index = index >= first, np.maximum(index, first)
        self._cells = (depth - (stops - t), columns)

        terminated = (steps.terminated | (steps.early & law.counts_steps))[index] & real
        rewards = law.rewards(steps.rewards[index], terminated, steps.ended[index])
        truncated = steps.truncated[index] & real
        rows = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
        rows["abandoned"] = steps.abandoned[index] & real
        scalars = {"gamma": law.gamma, "n": law.n, "temperature": law.temperature}
        scalars |= {} if law.lam is None else {"lam": law.lam}
        atoms = {} if bootstrap.atoms is None else {"atoms": bootstrap.atoms}
        self.family = REFERENCES[bootstrap.family if law.lam is None else "lambda_returns"]

        def tables(states: np.ndarray, actions: np.ndarray) -> dict[str, np.ndarray]:
            flat = bootstrap.tables(
                steps.keys[states[index.ravel()]], *[actions.ravel()] * bootstrap.by_action
            )
            return {
                name: each.reshape(*index.shape, *each.shape[1:]) for name, each in flat.items()
            }

        own = tables(steps.states, steps.chosen[index])
        rows |= {_OWN[name]: each for name, each in own.items() if name in _OWN}
        # Sarsa's next action was never played at an episode's end, so there it may be any.
        following = np.minimum(index + 1, len(steps.states) - 1)
        unplayed = steps.ended[index] | np.isin(index + 1, steps.stops)
        self._plans = []
        for guess in range(bootstrap.heads[0].width if bootstrap.by_action else 1):
            later = tables(steps.successors, np.where(unplayed, guess, steps.chosen[following]))
            self._plans.append(self.family.plan(Case(rows | later, scalars, atoms)))
        self._gradient = bootstrap.gradient
        self._latest: Any = None, None
        if self._gradient and critic:
            outputs = critic.by_action(critic.at(steps.keys[steps.states[t]]), steps.task.choices)
            self._outputs = outputs[np.arange(len(t)), steps.chosen[t] % steps.task.choices]

    def __call__(self, hypothesis: Hypothesis, output: str = "returns") -> np.ndarray:
        """[guess, step]"""
        if self._latest[0] == (hypothesis, output):
            return self._latest[1]
        found = []
        for plan in self._plans:
            each = self.family.evaluate(hypothesis.applied_to(plan))[output][self._cells]
            found.append(direction(self._gradient(each, self._outputs)) if self._gradient else each)
        self._latest = (hypothesis, output), np.nan_to_num(found, nan=1e9)
        return self._latest[1]


class Lookup:
    """Each row must have the target of some step from its state. A state may have many steps.

    With `anywhere`, it may have that of any step.
    """

    def __init__(
        self, steps: Steps, critic: Head, law: Law, rows: Trained, anywhere: bool = False
    ) -> None:
        self.rows, self.tolerance = rows, rows.tolerance
        self.tolerance *= 12 if law.bootstrap.gradient else 1
        # Scripts add about 1e-6 inside the logarithm of tanh's slope.
        self.tolerance += 2e-6 * law.temperature * len(steps.task.half_ranges)
        wanted = np.isin(steps.states, rows.states) | anywhere
        rounds, slots = np.unique(rows.rounds), len(steps.heads) + 1

        # A step's target may depend on the round, since a sum stops at the newest step.
        if law.lam is not None:
            t = np.flatnonzero(wanted & np.isin(steps.round_of, rounds))
            when = steps.round_of[t]
        else:
            t, when = np.flatnonzero(wanted), np.full(wanted.sum(), -1)
            for back in range(1, law.n):
                newest = steps.heads[rounds] - back
                kept = (newest >= steps.starts) & wanted[newest.clip(min=0)]
                t, when = np.r_[t, newest[kept]], np.r_[when, rounds[kept.nonzero()[0]]]
        if not len(t):
            t, when = np.zeros(1, int), np.full(1, -1)
        heads = np.where(when < 0, steps.stops[steps.stream[t]], steps.heads[when, steps.stream[t]])
        self._t, self._expect = t, Expectation(steps, law, t, heads, critic)
        self.faults = self._expect.family.faults

        states, own = (0 * t, 0 * rows.states) if anywhere else (steps.states[t], rows.states)
        groups, self._group = np.unique(states * slots + when + 1, return_inverse=True)
        asked = np.stack([own * slots, own * slots + rows.rounds + 1])
        found = np.searchsorted(groups, asked).clip(max=len(groups) - 1)
        self._asked = np.where(groups[found] == asked, found, -1)

    def nearest(self, hypothesis: Hypothesis, nudge: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's step with the nearest target, and that target. -1 and ∞ if it has no step."""
        cells, targets = self._cells(hypothesis, nudge)
        return np.where(np.isfinite(targets), self._t[cells % len(self._t)], -1), targets

    def at(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> np.ndarray:
        """What one hypothesis makes of the steps that another finds for the rows."""
        return self._expect(hypothesis).ravel()[self._cells(matched_by, 0)[0]]

    def _cells(self, hypothesis: Hypothesis, nudge: float) -> tuple[np.ndarray, np.ndarray]:
        expected, got = self._expect(hypothesis).ravel(), self.rows.numbers + nudge
        cells = np.arange(len(expected)) % len(self._t)
        places = 4 * self._group[cells] + np.arctan(expected)  # Sorted by group, then by target.
        order = places.argsort()
        above = np.searchsorted(places[order], 4 * self._asked + np.arctan(got))
        near = order[np.concatenate([above - 1, above]).clip(0, len(order) - 1)]
        is_own = self._group[cells[near]] == np.tile(self._asked, (2, 1))
        targets = np.where(is_own, expected[near], np.inf)
        best = abs(targets - got).argmin(0), np.arange(len(got))
        return near[best], targets[best]

    def wrong(self, hypothesis: Hypothesis, nudge: float = 0) -> np.ndarray:
        errors = abs(self.nearest(hypothesis, nudge)[1] - self.rows.numbers - nudge)
        return errors > self.tolerance + 4e-7 * abs(self.rows.numbers)

    def far_off(self, hypothesis: Hypothesis) -> np.ndarray:
        return abs(self.nearest(hypothesis)[1] - self.rows.numbers) > _FAR * self.tolerance

    def luck(self, hypothesis: Hypothesis) -> float:
        """The share of rows that would match even with a wrong target."""
        return 1 - float(self.wrong(hypothesis, nudge=_FAR * self.tolerance).mean())


class Scaled:
    """Rows of known steps must have an output of the law, up to a scale and shift per update."""

    def __init__(self, steps: Steps, output: str, law: Law, rows: Trained) -> None:
        heads = steps.heads[rows.rounds, steps.stream[rows.steps]]
        self._expect = Expectation(steps, law, rows.steps, np.maximum(heads, rows.steps + 1), None)
        self.rows, self._output, self.faults = rows, output, self._expect.family.faults

    def nearest(self, hypothesis: Hypothesis) -> tuple[np.ndarray, np.ndarray]:
        return self.rows.steps, self._expect(hypothesis, self._output)[0]

    def at(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> np.ndarray:
        return self.nearest(hypothesis)[1]

    def wrong(self, hypothesis: Hypothesis) -> np.ndarray:
        return unscaled(self.rows, self.nearest(hypothesis)[1])

    def luck(self, hypothesis: Hypothesis) -> float:
        return 0


def unscaled(rows: Trained, expected: np.ndarray) -> np.ndarray:
    """The rows that no positive scale and shift, one for each update, brings to `expected`."""
    groups = np.unique(rows.updates, return_inverse=True)[1]
    columns = np.stack([expected.clip(-1e6, 1e6), np.ones(len(rows)), rows.extra], 1)
    products, sums = np.zeros((groups.max() + 1, 3, 3)), np.zeros((groups.max() + 1, 3, 1))
    np.add.at(products, groups, columns[:, :, None] * columns[:, None])
    np.add.at(sums, groups, (columns * rows.numbers[:, None])[:, :, None])
    weights = (np.linalg.pinv(products, 1e-13) @ sums)[groups, :, 0]
    errors = abs((weights * columns).sum(1) - rows.numbers)
    wrong = errors > weights[:, 0] * 64 * 2.0**-23 * max(0.5, abs(expected).max())
    # So few rows would fit anything.
    return (wrong | (weights[:, 0] <= 0)) & (np.bincount(groups)[groups] > 3)
