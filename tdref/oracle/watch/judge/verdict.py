"""Judges one trace of a script, or decides that the script should run for longer first.

A pass explains every gradient that an optimiser would have applied, and has seen every kind of
episode end. The critics are judged first, then the actor, and then the coverage.
"""

import numpy as np

from tdref.oracle.watch.judge import coverage
from tdref.oracle.watch.judge.actors import judge_actor
from tdref.oracle.watch.judge.critics import judge_critic
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.optimizers import check_optimizers
from tdref.oracle.watch.judge.patience import is_too_short_to_judge, is_worth_waiting
from tdref.oracle.watch.judge.policy_weights import judge_weights_without_critic
from tdref.oracle.watch.judge.recovered_numbers import check_recovered_numbers
from tdref.oracle.watch.judge.repeated_runs import Repeat
from tdref.oracle.watch.judge.steps import Steps
from tdref.oracle.watch.judge.target_networks import check_target_networks
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Trace

_UNREADABLE_LOSSES = {
    GradientKind.UNSUPPORTED: "is not a squared, Huber, cross-entropy or quantile loss",
    GradientKind.LINEAR: "is linear in the output of a network that it trains, so it has no target",
    GradientKind.COUPLED_ROWS: "ties together the outputs for different states or actions",
}


def judge(
    trace: Trace, options: WatchOptions, can_wait: bool = False, repeat: Repeat | None = None
) -> Watch | None:
    """The report. With `can_wait`, it is None if more training could still change the report.

    `repeat` runs the script again. It is called only if no known formula explains the targets,
    and there is then always a report.
    """
    if Event.STEP_AFTER_TERMINATION in trace.events:  # No further run would change that.
        can_wait, repeat = False, None
    if can_wait and is_too_short_to_judge(trace, options):
        return None
    findings = Findings(trace, options, repeat)
    _judge_all(findings)
    if can_wait and not findings.repeated_runs.were_made and is_worth_waiting(findings):
        return None
    return findings.report


def _judge_all(findings: Findings) -> None:
    report = findings.report
    check_optimizers(findings)
    for record in findings.trace.records:
        _check_form_of_loss(findings, record)
    if "target-not-detached" in (*report.faults, *report.declared):
        judge_weights_without_critic(findings)
    elif report.verdict != "mismatch":
        explanations = {
            critic: judge_critic(findings, critic) for critic in findings.critic_records
        }
        findings.has_wrong_targets = report.verdict == "mismatch"
        if findings.understands_every_loss:
            report.critics_match = bool(findings.formulas) and not findings.has_wrong_targets
            judge_actor(findings, {critic: each for critic, each in explanations.items() if each})
    if findings.understands_every_loss and findings.formulas:
        check_recovered_numbers(findings)
        check_target_networks(findings)
        coverage.check_episode_ends(findings)
    coverage.check_real_episode_ends(findings)
    if Event.HUBER_LOSS in findings.trace.events:
        findings.add_note("The script uses a Huber loss.")
    if Event.ABSOLUTE_LOSS in findings.trace.events:
        findings.add_note("The script uses an absolute loss, which learns a median and not a mean.")
    if findings.has_wrong_targets:
        report.discounting_lines = findings.trace.numbers.discounting_lines
    report.compared = int(findings.was_compared.sum())


def _check_form_of_loss(findings: Findings, record: GradientRecord) -> None:
    if record.kind is GradientKind.POLICY_LOSS_IN_CRITIC:
        findings.add_fault_that_hides_targets("advantage-not-detached", [record])
    elif record.kind is GradientKind.COUPLED_ROWS and _couples_neighbours(findings.steps, record):
        findings.add_fault_that_hides_targets("target-not-detached", [record])
    elif record.kind in _UNREADABLE_LOSSES and findings.understands_every_loss:
        reason = f"The loss at {record.line} {_UNREADABLE_LOSSES[record.kind]}."
        trace = findings.trace
        has_distribution = Event.TORCH_DISTRIBUTION in trace.events or not trace.is_repeatable
        if trace.environment.action_half_ranges and not has_distribution:
            reason += (
                " tdref cannot read a Gaussian policy that does not use `torch.distributions`."
            )
        findings.give_up(reason)


def _couples_neighbours(steps: Steps, record: GradientRecord) -> bool:
    """Whether the first state's gradient depends on the state just before it or just after it."""
    first, *others = steps.states_of(record.keys)
    after, before = (
        steps.next_states[steps.states == first],
        steps.states[steps.next_states == first],
    )
    neighbours = np.concatenate([after, before])
    return bool(np.isin(neighbours[neighbours != first], others).any())
