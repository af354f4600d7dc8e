"""The rows of the losses that put a weight on each played action's log-probability."""

from dataclasses import dataclass, replace

import numpy as np

from tdref.oracle.watch.judge.comparisons import TrainedRows
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags, Indices
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import GradientRecord


@dataclass(frozen=True)
class PolicyRows:
    """`trace.GradientRecord` explains the arrays. Each has one entry for each row, or NaN."""

    rows: TrainedRows  # Their values are the weights.
    log_probs: Floats
    log_ratios: Floats
    clipped_ratios: Floats

    def __getitem__(self, kept: Flags) -> "PolicyRows":
        arrays = (self.log_probs, self.log_ratios, self.clipped_ratios)
        return PolicyRows(self.rows[kept], *(array[kept] for array in arrays))

    @property
    def shows_advantage(self) -> Flags:
        """The rows whose weight is the advantage itself: not masked, and with a ratio of 1."""
        return (self.rows.values != 0) & (self.log_ratios == 0)

    def divided_by(self, factors: Floats) -> "PolicyRows":
        values, entropy_weights = self.rows.values / factors, self.rows.entropy_weights / factors
        return replace(
            self, rows=replace(self.rows, values=values, entropy_weights=entropy_weights)
        )


def read_policy_rows(findings: Findings) -> PolicyRows:
    records, steps = findings.policy_records, findings.steps
    rows = TrainedRows.of(records, [np.zeros(len(record.keys)) for record in records], steps)
    # If a state repeats, the row's step is that of the same row in the critic's batch.
    in_critic_batches = np.concatenate([_steps_in_critic_batch(findings, r) for r in records])
    row_steps = np.where(rows.steps == UNKNOWN, in_critic_batches, rows.steps)
    sizes = [len(record.keys) for record in records]
    actions = np.split(steps.action_indices[row_steps], np.cumsum(sizes)[:-1])

    def column(name: str, default: float) -> Floats:
        arrays = (getattr(record, name) for record in records)
        parts = zip(arrays, actions, strict=True)
        return np.concatenate([_of_played_actions(*part, default) for part in parts])

    rows = replace(
        rows,
        steps=row_steps,
        values=column("values", 0),
        entropy_weights=column("entropy_weights", 0),
    )
    return PolicyRows(
        rows, column("log_probs", np.nan), column("log_ratios", 0), column("clipped_ratios", np.nan)
    )


def _steps_in_critic_batch(findings: Findings, record: GradientRecord) -> Indices:
    unknown = np.full(len(record.keys), UNKNOWN)
    return findings.steps_of_batch.get((record.round, record.keys.tobytes()), unknown)


def _of_played_actions(array: Floats | None, actions: Indices, default: float) -> Floats:
    """The record of a softmax policy has an entry for each action that may have been played."""
    if array is None:
        return np.full(len(actions), float(default))
    return array if array.ndim == 1 else array[np.arange(len(actions)), actions % array.shape[1]]
