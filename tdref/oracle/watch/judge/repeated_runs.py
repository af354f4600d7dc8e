"""Runs the script again with other planted numbers, and pairs its targets with the first run's.

Every run has the same seeds, and the changed numbers change no choice of action. So a repeated run
takes the same steps, and the difference between its targets and the first run's is the effect of
the changed numbers alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tdref.oracle.watch.judge.comparisons import TrainedRows
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags, Steps
from tdref.oracle.watch.planted import Floats, Planting
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Trace

# Runs the script with this planting, until it has done as many updates as in the first run.
Repeat = Callable[[Planting], Trace | None]
_FEWEST_PAIRED_ROWS = 0.5  # As a share. Prioritised replay samples other rows in each run.


class Differences(NamedTuple):
    """How a repeated run differs from the first."""

    is_paired: Flags  # Which of the first run's rows have a target in the repeated run.
    rows: TrainedRows  # Those rows. Each value is the change in the row's target.
    first_targets: Floats  # For each of those rows.
    rewards: Floats  # The change in each step's reward.


@dataclass
class RepeatedRuns:
    trace: Trace  # Of the first run.
    steps: Steps
    repeat: Repeat | None
    _traces: dict[Planting, Trace | None] = field(default_factory=dict)

    @property
    def were_made(self) -> bool:
        return bool(self._traces)

    def differences(self, loss: CriticLoss, planting: Planting) -> Differences | None:
        """None if the script cannot be run again, or if it then behaves differently."""
        if self.repeat is None or not (self.trace.is_repeatable and loss.has_value_targets):
            return None
        planting = replace(planting, critic_seeds=self._critic_seeds())
        if planting not in self._traces:
            self._traces[planting] = self.repeat(planting)
        trace = self._traces[planting]
        if trace is None or not self._has_same_steps(trace):
            return None

        steps = Steps(trace, {})
        records = [
            record
            for record in trace.records
            if record.kind is GradientKind.VALUE_TARGETS
            and record.head is not None
            and record.head.seed == loss.critic.seed
        ]
        targets = _paired_targets(loss, records, steps)[loss.is_compared]
        is_paired = np.isfinite(targets)
        if is_paired.mean() < _FEWEST_PAIRED_ROWS:
            return None
        first, targets = loss.rows[is_paired], targets[is_paired]
        rows = replace(
            first, values=targets - first.values, magnitudes=first.magnitudes + abs(targets)
        )
        return Differences(is_paired, rows, first.values, steps.rewards - self.steps.rewards)

    def _critic_seeds(self) -> frozenset[int]:
        """Those of the trained critics, and of the heads like them that are not actors."""
        trace = self.trace
        critics = {r.head for r in trace.records if r.kind is GradientKind.VALUE_TARGETS and r.head}
        forms = {(head.width, head.takes_actions) for head in critics}
        heads = [
            head
            for head in trace.heads
            if (head.width, head.takes_actions) in forms and (head in critics or not head.is_actor)
        ]
        streams = [head.value_stream for head in heads if head.value_stream]
        return frozenset(head.seed for head in (*heads, *streams))

    def _has_same_steps(self, trace: Trace) -> bool:
        first = self.trace.steps
        return trace.steps.keys() == first.keys() and all(
            np.array_equal(trace.steps[environment][name], first[environment][name])
            for environment in first
            for name in ("state", "next_state", "terminated", "truncated")
        )


def _paired_targets(loss: CriticLoss, records: list[GradientRecord], steps: Steps) -> Floats:
    """The repeated run's target for each row of the first run, or NaN."""
    first = loss.all_rows
    if not records:
        return np.full(len(first), np.nan)
    second = TrainedRows.of(records, [record.values for record in records], steps)
    if np.array_equal(first.states, second.states):
        return second.values

    # The batches differ. A step can still be paired if it has one target throughout each run.
    targets = _constant_targets(second, len(steps))
    targets[np.isnan(_constant_targets(first, len(steps)))] = np.nan
    return np.where(first.steps == UNKNOWN, np.nan, targets[first.steps])


def _constant_targets(rows: TrainedRows, step_count: int) -> Floats:
    targets = rows.value_of_each_step(step_count)
    varies = (abs(targets[rows.steps] - rows.values) > rows.tolerance) & (rows.steps != UNKNOWN)
    targets[rows.steps[varies]] = np.nan
    return targets
