"""Gathers the rows of one critic's loss, and the ways in which its target might value a state."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tdref.oracle.watch.judge.bootstraps import (
    distributional_bootstraps,
    gradient_fingerprint,
    heads_like,
    value_bootstraps,
)
from tdref.oracle.watch.judge.comparisons import TrainedRows
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.steps import Flags
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head

_SUMS_TO_ZERO = 1e-4  # Relative to the largest gradient.
_EQUAL_IN_FLOAT32 = 1e-7
# With two actions, half of the rows are for the action that was not taken.
_SHARE_OF_COPIED_OUTPUTS = 0.3
_FEWEST_ROWS_IN_A_BATCH = 4  # A shorter list of states may repeat by chance.


def losses_of(findings: Findings, critic: Head) -> Iterator[CriticLoss]:
    for records in separate_losses(findings.critic_records[critic]):
        if records[0].kind is GradientKind.DISTRIBUTIONAL:
            yield _distributional_loss(findings, critic, records)
        else:
            yield _value_loss(findings, critic, records)


def separate_losses(records: list[GradientRecord]) -> list[list[GradientRecord]]:
    """Rainbow calls its critic twice on each batch: for a one-step loss, and for an n-step one."""
    halves = [(_half(record, 0), _half(record, 1)) for record in records]
    if all(
        len(first.keys) >= _FEWEST_ROWS_IN_A_BATCH and np.array_equal(first.keys, second.keys)
        for first, second in halves
    ):
        return [list(each) for each in zip(*halves, strict=True)]
    return [records]


def _half(record: GradientRecord, which: int) -> GradientRecord:
    middle = len(record.keys) // 2
    rows = slice(middle, None) if which else slice(middle)
    return replace(
        record,
        keys=record.keys[rows],
        values=record.values[rows],
        actions=None if record.actions is None else record.actions[rows],
        columns=None if record.columns is None else record.columns[rows],
    )


def _distributional_loss(
    findings: Findings, critic: Head, records: list[GradientRecord]
) -> CriticLoss:
    steps = findings.steps
    rows = TrainedRows.of(records, [gradient_fingerprint(each.values) for each in records], steps)
    gradient = records[0].values
    # The gradients of logits sum to 0, and those of quantiles do not.
    are_logits = abs(gradient.sum(axis=1)).max() < _SUMS_TO_ZERO * abs(gradient).max()
    bootstraps = distributional_bootstraps(
        critic, findings.trace.heads, are_logits, steps.info.num_actions, findings.hyperparameters
    )
    is_compared = ~findings.check_fillers(rows.steps, records)
    return CriticLoss(critic, records, rows, is_compared, list(bootstraps))


def _value_loss(findings: Findings, critic: Head, records: list[GradientRecord]) -> CriticLoss:
    steps, heads = findings.steps, findings.trace.heads
    rows = TrainedRows.of(records, [record.values for record in records], steps)
    columns = np.concatenate([record.columns for record in records])

    def targets_are_outputs_of(head: Head) -> Flags:
        outputs = head.outputs(steps.keys[rows.states])[np.arange(len(rows)), columns]
        return abs(outputs - rows.values) < _EQUAL_IN_FLOAT32

    has_gradient = ~targets_are_outputs_of(critic)
    is_compared = ~findings.check_fillers(rows.steps, records, has_gradient)
    # Some DQN scripts copy a network's whole output as the target, and replace one entry of it.
    for head in heads_like(critic, heads) if critic.width > 1 else ():
        is_copied = targets_are_outputs_of(head)
        if is_copied.mean() > _SHARE_OF_COPIED_OUTPUTS:
            findings.add_note(
                "The actions not taken are trained towards another network's outputs."
            )
            is_compared &= ~is_copied
    bootstraps = value_bootstraps(
        critic, heads, findings.critic_records.keys(), findings.policy_heads, steps.info
    )
    return CriticLoss(critic, records, rows, is_compared, bootstraps)
