"""Checks that the optimisers apply each loss's gradient once, and to the right network."""

import numpy as np

from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.trace import (
    Event,
    GradientKind,
    GradientRecord,
    Head,
    Trace,
    UnappliedGradients,
)

_FEWEST_WITHOUT_OPTIMIZER = 3  # By then, a script that moves its weights itself has done so.
_FEWEST_ADDED_UP = 100  # No script adds up this many gradients for one step.
_FEWEST_CLEARED = 20  # A script may update one network less often than another.
_FEWEST_LINEAR_ROWS = 100


def untrained_networks(trace: Trace) -> list[UnappliedGradients]:
    """The networks that a loss is meant to train, and that have lost many gradients."""
    return [
        each
        for each in trace.unapplied
        if _has_lost_many(each) and _is_meant_to_be_trained(trace, each)
    ]


def _has_lost_many(unapplied: UnappliedGradients) -> bool:
    if unapplied.is_in_optimizer:
        return unapplied.times_cleared >= _FEWEST_CLEARED or unapplied.count >= _FEWEST_ADDED_UP
    return unapplied.count >= _FEWEST_WITHOUT_OPTIMIZER


def _is_meant_to_be_trained(trace: Trace, unapplied: UnappliedGradients) -> bool:
    """A target network or an old policy also gets a gradient, if the script does not detach it."""
    head, record = unapplied.head, unapplied.latest
    of_same_kind = [each for each in trace.records if each.kind is record.kind]
    if head.is_actor:
        return not of_same_kind
    if head.width != 1 and head.width % (trace.environment.num_actions or head.width + 1):
        return False  # It has the shape of no critic.
    batches = {each.keys.tobytes() for each in of_same_kind}
    is_twin_of_trained_critic = head.takes_actions and record.keys.tobytes() in batches
    return is_twin_of_trained_critic or not of_same_kind


def check_optimizers(findings: Findings) -> None:
    for unapplied in findings.trace.unapplied:
        if not _is_meant_to_be_trained(findings.trace, unapplied):
            continue
        if _has_lost_many(unapplied):
            _report_untrained_network(findings, unapplied)
        else:
            findings.need_more_training(
                f"No optimiser has applied the gradient of the loss at {unapplied.latest.line} yet."
            )
    if not_cleared := findings.records_of(GradientKind.NOT_CLEARED):
        findings.add_fault_that_hides_targets("gradient-not-cleared", not_cleared)
    linear = findings.records_of(GradientKind.LINEAR)
    head = linear[0].head if linear else None
    if head and sum(len(record.values) for record in linear) >= _FEWEST_LINEAR_ROWS:
        _report_critic_without_target(findings, head)


def _report_untrained_network(findings: Findings, unapplied: UnappliedGradients) -> None:
    name = "actor" if unapplied.head.is_actor else "critic"
    records = [unapplied.latest]
    findings.understands_every_loss = False
    if Event.WEIGHTS_MOVED_WITHOUT_OPTIMIZER in findings.trace.events:
        findings.add_doubt(
            f"No torch optimiser holds the {name}'s weights. The script updates them by itself, "
            "or hands their gradient to another network. tdref cannot follow that."
        )
    elif unapplied.is_in_optimizer:
        findings.add_difference(
            f"The {name} never learns. It got {unapplied.count} gradients, and no optimiser's step "
            "applied any of them.",
            f"call `zero_grad`, then `backward`, and then `step`, on the {name}'s optimiser",
            records,
        )
        if findings.trace.records:  # The script may train its other network alone at first.
            findings.want_more_training()
    else:
        findings.add_difference(
            f"The {name} never learns. A loss gives it a gradient, but no optimiser holds its "
            "weights.",
            f"give the parameters of the {name} that the loss reads to an optimiser",
            records,
        )


def _pushes_all_rows_alike(head: Head, records: list[GradientRecord]) -> bool:
    if head.is_actor or head.takes_actions or len(records[0].values) < 2:
        return False
    return all(np.ptp(record.values.sum(axis=1)) == 0 for record in records)


def _report_critic_without_target(findings: Findings, head: Head) -> None:
    records = [r for r in findings.records_of(GradientKind.LINEAR) if r.head is head]
    is_actors_loss = any(record.head is head for record in findings.trace.critic_gradients)
    if is_actors_loss and head in findings.critic_records:
        text = "The gradient of the actor's loss is also applied to the critic."
        fix = (
            "give the actor's optimiser only the actor's parameters, and clear the critic's "
            "gradient before the critic's own `backward`"
        )
    elif head not in findings.critic_records and _pushes_all_rows_alike(head, records):
        text = "The critic's loss pushes every value in the same direction, whatever its target is."
        fix = "square the difference between each value and its target, and then take the mean"
    else:
        return
    findings.understands_every_loss = False
    findings.add_difference(text, fix, records)
