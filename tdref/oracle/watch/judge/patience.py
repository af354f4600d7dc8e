"""Decides whether the script should train for longer before its trace is judged.

Judging a script with a bug can take seconds, so it is put off until the rare situations that a
verdict needs have occurred. The time is estimated from counts of the script's work, and not
measured, so that a run always stops at the same step.
"""

import numpy as np

from tdref.oracle.watch.judge import coverage
from tdref.oracle.watch.judge.findings import Findings, MoreTraining
from tdref.oracle.watch.judge.optimizers import untrained_networks
from tdref.oracle.watch.judge.policy_ratios import has_few_changed_rows
from tdref.oracle.watch.judge.target_networks import has_unchanged_target_network
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.trace import Trace

_SECONDS_TO_WAIT = {MoreTraining.NOTHING: 0.0, MoreTraining.USEFUL: 5.0, MoreTraining.NEEDED: 30.0}


def is_worth_waiting(findings: Findings) -> bool:
    return findings.trace.training_seconds < _SECONDS_TO_WAIT[findings.more_training]


def is_too_short_to_judge(trace: Trace, options: WatchOptions) -> bool:
    if untrained_networks(trace):
        return False
    findings = Findings(trace, options)  # As they would be if every trained row were right.
    steps = findings.steps
    trained_keys = np.concatenate([[-1], *(record.keys for record in trace.records)])
    is_available = steps.first_round < steps.round_count
    findings.was_compared = np.isin(steps.keys[steps.states], trained_keys) & is_available
    if findings.was_compared.any():
        coverage.check_rare_ends(findings)
        coverage.check_real_episode_ends(findings)
    if (
        not coverage.has_enough_ends(findings)
        or has_unchanged_target_network(findings)
        or has_few_changed_rows(findings)
    ):
        findings.want_more_training()
    return is_worth_waiting(findings)
