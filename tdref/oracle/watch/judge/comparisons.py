"""Compares the numbers that a script trained on with those that a formula gives.

A *row* is one entry of a training batch. The recorders know its state, but not always its step,
because a state may be visited many times. There are two ways to compare:

- `ExactComparison`, for a critic. A row is right if its target is that of some step from its state.
- `ScaledComparison`, for an actor's weights, which are often normalised. Each row's step must be
  known, and each update may scale and shift the expected numbers.

Both take a *hypothesis*, which is the formula with some faults applied, or with none.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple, Protocol

import numpy as np

from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.regression import fit_scale_and_shift
from tdref.oracle.watch.judge.expected_targets import ExpectedTargets
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags, Indices, Steps, positions_in_sorted
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import GradientRecord, Head

_FLOAT32_EPSILON = 2.0**-23
_ROUNDINGS_IN_A_TARGET = 32
_ROUNDINGS_IN_A_WEIGHT = 64  # It has also been normalised, and multiplied by a ratio.
_SMALLEST_MAGNITUDE = 0.5  # A small target may be the difference of terms as large as this.
_RELATIVE_TOLERANCE = 4e-7
_LOOSENESS_OF_A_DISTRIBUTION = 12  # Its gradient adds up the rounding errors of many atoms.
_TANH_EPSILON = 2e-6  # SAC scripts add about 1e-6 inside the logarithm of tanh's slope.
_FAR = 100  # A target that is off by this many tolerances is plainly another target.
FITTED_NUMBERS_PER_UPDATE = 3  # A scale, a shift, and the weight of an entropy bonus.
_ANY_ROUND = -1


@dataclass(frozen=True)
class TrainedRows:
    """Rows that were trained on. Each array has one entry for each row."""

    states: Indices
    values: Floats  # A critic's target, or an actor's weight.
    rounds: Indices  # Updates with no environment step between them share a round.
    updates: Indices  # The rows that share a scale and a shift have the same number here.
    steps: Indices  # `UNKNOWN` where the state does not tell it.
    entropy_weights: Floats  # What an entropy bonus would add to a weight, up to a scale.
    magnitudes: Floats  # The size of the numbers whose rounding errors are in the value.

    @classmethod
    def of(cls, records: list[GradientRecord], values: list[Floats], steps: Steps) -> "TrainedRows":
        sizes = [len(record.keys) for record in records]
        states = steps.states_of(np.concatenate([record.keys for record in records]))
        rounds = np.repeat([record.round for record in records], sizes)
        # An update with very few rows cannot show a scale, so those of one size share theirs.
        is_batched = max(sizes) > FITTED_NUMBERS_PER_UPDATE
        updates = np.repeat(range(len(sizes)) if is_batched else sizes, sizes)
        found_steps = steps.steps_from(states, rounds)
        joined = np.concatenate(values)
        return cls(states, joined, rounds, updates, found_steps, np.zeros(len(states)), abs(joined))

    def __getitem__(self, rows: slice | Flags | Indices) -> "TrainedRows":
        return TrainedRows(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.states)

    def value_of_each_step(self, step_count: int) -> Floats:
        """The value that each step was last trained on, or NaN."""
        values, is_known = np.full(step_count, np.nan), self.steps != UNKNOWN
        values[self.steps[is_known]] = self.values[is_known]
        return values

    @property
    def tolerance(self) -> float:
        # The 90th percentile, because a few large final rewards must not loosen every row.
        magnitude = max(_SMALLEST_MAGNITUDE, float(np.quantile(self.magnitudes, 0.9)))
        return _ROUNDINGS_IN_A_TARGET * _FLOAT32_EPSILON * magnitude


class Matches(NamedTuple):
    """For each row, the step that it is taken to be, and that step's expected number."""

    steps: Indices
    expected: Floats


class ExactComparison:
    """With `ignore_states`, a row may have the target of any step, even from another state."""

    def __init__(
        self,
        steps: Steps,
        critic: Head,
        formula: TargetFormula,
        rows: TrainedRows,
        ignore_states: bool = False,
    ) -> None:
        self.rows = rows
        self.tolerance = rows.tolerance
        if formula.bootstrap.loss_gradient:
            self.tolerance *= _LOOSENESS_OF_A_DISTRIBUTION
        self.tolerance += _TANH_EPSILON * formula.temperature * len(steps.info.action_half_ranges)

        is_wanted = np.isin(steps.states, rows.states) | ignore_states
        self._candidates, rounds = _candidate_steps(
            steps, formula, is_wanted, np.unique(rows.rounds)
        )
        environments = steps.environment[self._candidates]
        stops = np.where(
            rounds == _ANY_ROUND, steps.stops[environments], steps.round_stops[rounds, environments]
        )
        self.expected_targets = ExpectedTargets(steps, formula, self._candidates, stops, critic)

        # Candidates with the same state and round form a group. A row may match in two groups: that
        # of its state in any round, and that of its state in its own round.
        def group_code(states: Indices, rounds: Indices | int) -> Indices:
            state_codes = np.zeros_like(states) if ignore_states else states
            return state_codes * (steps.round_count + 1) + (rounds - _ANY_ROUND)

        codes, self._group_of_candidate = np.unique(
            group_code(steps.states[self._candidates], rounds), return_inverse=True
        )
        wanted_codes = [group_code(rows.states, _ANY_ROUND), group_code(rows.states, rows.rounds)]
        self._groups_of_row = positions_in_sorted(codes, np.stack(wanted_codes))

    def matches(self, hypothesis: Hypothesis) -> Matches:
        """Each row's step with the nearest target. A row with no step gets `UNKNOWN` and ∞."""
        entries, expected = self._nearest(hypothesis, self.rows.values)
        steps = self._candidates[entries % len(self._candidates)]
        return Matches(np.where(np.isfinite(expected), steps, UNKNOWN), expected)

    def expected_under(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> Floats:
        """What one hypothesis expects at the steps that another one matches to the rows."""
        entries, _ = self._nearest(matched_by, self.rows.values)
        return self.expected_targets(hypothesis).ravel()[entries]

    def wrong(self, hypothesis: Hypothesis) -> Flags:
        return self._differs(hypothesis, self.rows.values)

    def far_off(self, hypothesis: Hypothesis) -> Flags:
        return abs(self.matches(hypothesis).expected - self.rows.values) > _FAR * self.tolerance

    def chance_of_match(self, hypothesis: Hypothesis) -> float:
        """The share of rows that would match some step even if their targets were wrong."""
        made_wrong = self.rows.values + _FAR * self.tolerance
        return 1 - float(self._differs(hypothesis, made_wrong).mean())

    def _differs(self, hypothesis: Hypothesis, values: Floats) -> Flags:
        _, expected = self._nearest(hypothesis, values)
        return abs(expected - values) > self.tolerance + _RELATIVE_TOLERANCE * abs(values)

    def _nearest(self, hypothesis: Hypothesis, values: Floats) -> tuple[Indices, Floats]:
        """For each row, the position and the size of the nearest expected target in its groups."""
        expected = self.expected_targets(hypothesis).ravel()
        groups = np.resize(self._group_of_candidate, len(expected))  # Repeated for each guess.
        # arctan lies within ±2, so these numbers sort by group first, and then by target.
        sort_keys = 4 * groups + np.arctan(expected)
        order = sort_keys.argsort()
        above = np.searchsorted(sort_keys[order], 4 * self._groups_of_row + np.arctan(values))
        neighbours = order[np.concatenate([above - 1, above]).clip(0, len(order) - 1)]
        is_in_group = groups[neighbours] == np.tile(self._groups_of_row, (2, 1))
        targets = np.where(is_in_group, expected[neighbours], np.inf)
        best = abs(targets - values).argmin(axis=0), np.arange(len(values))
        return neighbours[best], targets[best]


def _candidate_steps(
    steps: Steps, formula: TargetFormula, is_wanted: Flags, trained_rounds: Indices
) -> tuple[Indices, Indices]:
    """Pairs of a step and a round. A sum stops at the newest step, so its round can matter."""
    if formula.lam is not None:
        candidates = np.flatnonzero(is_wanted & np.isin(steps.first_round, trained_rounds))
        rounds = steps.first_round[candidates]
    else:
        candidates = np.flatnonzero(is_wanted)
        rounds = np.full(len(candidates), _ANY_ROUND)
        for distance in range(1, formula.n):  # These steps had an unfinished window in that round.
            newest = steps.round_stops[trained_rounds] - distance
            exists = (newest >= steps.starts) & is_wanted[newest.clip(min=0)]
            candidates = np.concatenate([candidates, newest[exists]])
            rounds = np.concatenate([rounds, trained_rounds[exists.nonzero()[0]]])
    if len(candidates) == 0:  # Any step will do. No row will match it.
        return np.zeros(1, int), np.full(1, _ANY_ROUND)
    return candidates, rounds


def targets_of_known_steps(
    steps: Steps, formula: TargetFormula, rows: TrainedRows
) -> ExpectedTargets:
    round_stops = steps.round_stops[rows.rounds, steps.environment[rows.steps]]
    return ExpectedTargets(steps, formula, rows.steps, np.maximum(round_stops, rows.steps + 1))


class ScaledComparison:
    """`output` is "returns" or "advantages"."""

    def __init__(
        self, steps: Steps, output: str, formula: TargetFormula, rows: TrainedRows
    ) -> None:
        self.rows = rows
        self._output = output
        self.expected_targets = targets_of_known_steps(steps, formula, rows)

    def matches(self, hypothesis: Hypothesis) -> Matches:
        return Matches(self.rows.steps, self.expected_targets(hypothesis, self._output)[0])

    def expected_under(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> Floats:
        return self.matches(hypothesis).expected

    def wrong(self, hypothesis: Hypothesis) -> Flags:
        return wrong_after_scaling(self.rows, self.matches(hypothesis).expected)

    def chance_of_match(self, hypothesis: Hypothesis) -> float:
        return 0.0


class Comparison(Protocol):
    rows: TrainedRows
    expected_targets: ExpectedTargets

    def matches(self, hypothesis: Hypothesis) -> Matches: ...

    def expected_under(self, hypothesis: Hypothesis, matched_by: Hypothesis) -> Floats: ...

    def wrong(self, hypothesis: Hypothesis) -> Flags: ...

    def chance_of_match(self, hypothesis: Hypothesis) -> float: ...


def wrong_after_scaling(rows: TrainedRows, expected: Floats) -> Flags:
    """The rows that differ from `expected`, even with a positive scale and a shift per update."""
    groups = np.unique(rows.updates, return_inverse=True)[1]
    finite = expected.clip(-1e6, 1e6)
    scales, fitted = fit_scale_and_shift(finite, rows.values, groups, rows.entropy_weights)
    magnitude = max(_SMALLEST_MAGNITUDE, abs(expected).max())
    allowed = scales * _ROUNDINGS_IN_A_WEIGHT * _FLOAT32_EPSILON * magnitude
    is_wrong = (abs(fitted - rows.values) > allowed) | (scales <= 0)
    has_enough_rows = np.bincount(groups)[groups] > FITTED_NUMBERS_PER_UPDATE
    return is_wrong & has_enough_rows
