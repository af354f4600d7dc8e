"""Checks that the rows that were compared include every kind of episode end.

Most faults show only at a termination or at a time limit, so a pass needs several of each. If the
script takes many such steps and never trains on one, that is a fault in itself. Rare cases that did
not occur are listed in the report as not covered.
"""

import numpy as np

from tdref.oracle.watch.judge.findings import Findings, MoreTraining
from tdref.oracle.watch.judge.steps import Flags, Steps
from tdref.oracle.watch.planted import LONGEST_TIME_LIMIT
from tdref.oracle.watch.trace import Event, GradientRecord

_FEWEST_ENDS = 3  # Of each kind.
# An episode's first and last steps are about equally likely to be sampled. If this many first steps
# were trained on and no last one, the chance of that is 1 in 2¹⁴.
_FEWEST_MISSED_ENDS = 14
_MANY_STEPS = 1000
_TIME_LIMIT_FAULT = "truncation-as-termination"
_GYMNAX_LIMIT = (
    "This version of gymnax returns one `done` and no final observation, so no script can "
    "bootstrap at a time limit. That is a limit of the environment. Upgrade to gymnax 1.1, which "
    'returns `terminated`, `truncated` and `info["final_observation"]`.'
)


def has_enough_ends(findings: Findings) -> bool:
    """Whether enough episode ends have been trained on, or it is clear that they will not be."""
    steps, is_trained = findings.steps, findings.was_compared
    if (
        is_trained.sum() > _MANY_STEPS
        or (is_trained & steps.begins_episode).sum() >= _FEWEST_MISSED_ENDS
    ):
        return True
    kinds = [] if Event.NO_EARLY_ENDS in findings.trace.events else [steps.only_terminated]
    if Event.NO_TRUNCATED_FLAG not in findings.trace.events:
        kinds.append(steps.only_truncated)
    return all((is_trained & kind).sum() >= _FEWEST_ENDS for kind in kinds)


def check_episode_ends(findings: Findings) -> None:
    steps, was_compared = findings.steps, findings.was_compared
    records = next(iter(findings.critic_records.values()), findings.policy_records)
    _check_terminations(findings, records)
    if Event.SEVERAL_RUNS in findings.trace.events:
        findings.report.not_covered.append("every run under `vmap` but the first")
    if Event.GYMNAX_WITH_ONE_FLAG in findings.trace.events:
        findings.report.not_covered.append("time limits")
        findings.add_note(_GYMNAX_LIMIT)
    else:
        _check_time_limits(findings, records)

    if not (was_compared & steps.begins_episode).any():
        if (was_compared & steps.ended).sum() >= _FEWEST_MISSED_ENDS:
            example = "an episode's first step\n  is never trained on"
            findings.add_fault("steps-never-sampled", records, example)
        else:
            findings.need_more_training("The script has not trained on any episode's first step.")
    if Event.STEP_AFTER_TERMINATION in findings.trace.events:
        findings.more_training = MoreTraining.NOTHING
        findings.add_doubt(
            "The script keeps stepping the environment after an episode has terminated.",
            "Reset the environment when `terminated` is true.",
        )
    if findings.formulas[0].n > 1 and not _has_rollouts(findings):
        findings.add_not_covered("n-step windows in a replay buffer that has wrapped around")
    check_rare_ends(findings)


def check_rare_ends(findings: Findings) -> None:
    steps, was_compared = findings.steps, findings.was_compared
    if not (was_compared & steps.terminated & steps.truncated).any():
        findings.report.not_covered.append("a step that is both terminated and truncated")
        can_occur = Event.NO_EARLY_ENDS not in findings.trace.events
        if can_occur and (was_compared & steps.only_truncated).any():
            findings.want_more_training()
    _check_edges_of_rollouts(findings)


def _has_rollouts(findings: Findings) -> bool:
    """Whether every round trains on the steps since the one before, and on as many of them."""
    steps = findings.steps
    trained = np.unique(steps.environment[findings.was_compared])
    lengths = np.diff(steps.round_stops - steps.starts, axis=0, prepend=0)[:, trained]
    return bool(lengths.size and (lengths == lengths[0]).all() and lengths.min() > 1)


def _check_edges_of_rollouts(findings: Findings) -> None:
    """A rollout's first and last steps often have code of their own, which ends must reach too."""
    steps, was_compared = findings.steps, findings.was_compared
    if not _has_rollouts(findings) or Event.NO_EARLY_ENDS in findings.trace.events:
        return
    if steps.ends_rollout[steps.ended & was_compared].all():
        return  # Each rollout is one episode.
    is_later_rollout = steps.begins_rollout & (steps.first_round > 0)
    situations = {
        "a termination on a rollout's last step": steps.ends_rollout & steps.only_terminated,
        "a time limit on a rollout's last step": steps.ends_rollout & steps.only_truncated,
        "an episode's end on a rollout's first step": steps.begins_rollout & steps.ended,
        "a rollout that follows an episode's end": is_later_rollout & np.roll(steps.ended, 1),
    }
    if findings.trace.events & {Event.NO_TRUNCATED_FLAG, Event.GYMNAX_WITH_ONE_FLAG}:
        del situations["a time limit on a rollout's last step"]
    was_seen = was_compared | (steps.filler & (steps.first_round < steps.round_count))
    for situation, flags in situations.items():
        if not (flags & was_seen).any():
            findings.add_not_covered(situation)
            if Event.AIMED_ENDS in findings.trace.events and findings.report.verdict != "mismatch":
                findings.more_training = MoreTraining.NEEDED


def _check_terminations(findings: Findings, records: list[GradientRecord]) -> None:
    terminations = findings.steps.only_terminated
    if Event.NO_EARLY_ENDS in findings.trace.events:
        findings.add_not_covered(
            "terminations, since the script ignores them and the task had none"
        )
    elif example := _example_if_never_trained(findings, terminations):
        findings.add_fault(_fault_for_lost_steps(findings), records, example)
    else:
        _require_enough(findings, terminations, "terminations")


def _check_time_limits(findings: Findings, records: list[GradientRecord]) -> None:
    steps = findings.steps
    time_limits = steps.only_truncated
    # A script that ignores time limits leaves at most one for each environment: its latest step.
    ignores_them = Event.STEP_AFTER_TIME_LIMIT in findings.trace.events
    if example := _example_if_never_trained(findings, time_limits):
        keeps_terminations = (findings.was_compared & steps.only_terminated).any()
        name = "truncation-drops-step" if keeps_terminations else _fault_for_lost_steps(findings)
        findings.add_fault(name, records, example)
    elif Event.NO_TRUNCATED_FLAG in findings.trace.events:
        findings.report.not_covered.append("time limits, since the environment returns one flag")
    elif ignores_them and time_limits.sum() <= len(steps.starts):
        findings.report.not_covered.append(
            "time limits, since the script keeps stepping after them"
        )
    else:
        _require_enough(findings, time_limits & _has_distinct_final_state(steps), "time limits")


def _fault_for_lost_steps(findings: Findings) -> str:
    return "n-step-tail-not-flushed" if findings.formulas[0].n > 1 else "steps-never-sampled"


def _example_if_never_trained(findings: Findings, ends: Flags) -> str | None:
    steps = findings.steps
    was_available = steps.first_round < steps.round_count
    missed = np.flatnonzero(
        ends & was_available & findings.was_compared[steps.first_step_of_episode]
    )
    if (findings.was_compared & ends).any() or len(missed) < _FEWEST_MISSED_ENDS:
        return None
    return f"{steps.describe(missed[0])}\n  is never trained on, and neither is any other such step"


def _has_distinct_final_state(steps: Steps) -> Flags:
    """A faulty script bootstraps from the step's own state, or from the next episode's first."""
    next_start = np.roll(np.where(steps.filler, steps.next_states, steps.states), -1)
    return (steps.next_states != steps.states) & (steps.next_states != next_start)


def _require_enough(findings: Findings, ends: Flags, name: str) -> None:
    count = (findings.was_compared & ends).sum()
    if count < _FEWEST_ENDS:
        findings.need_more_training(
            f"A pass needs {_FEWEST_ENDS} {name} among the steps trained on. There were {count}."
        )


def check_real_episode_ends(findings: Findings) -> None:
    """Allow for a script that relies on how its real environment ends episodes."""
    report, limit = findings.report, findings.steps.info.time_limit
    if limit:
        _check_real_time_limit(findings, limit)
    harmless = "If the real environment has none, this fault does no harm."
    if (
        "terminal-bootstrap" in report.faults
        and Event.REAL_TERMINATION not in findings.trace.events
    ):
        report.hints.append(f"tdref added the terminations in this run. {harmless}")
    if _TIME_LIMIT_FAULT in report.faults and not limit:
        report.hints.append(f"tdref added the time limits in this run. {harmless}")


def _check_real_time_limit(findings: Findings, limit: int) -> None:
    steps, report, was_compared = findings.steps, findings.report, findings.was_compared
    if (was_compared & steps.only_truncated & ~steps.early_time_limit).any():
        return
    can_occur = (
        limit <= LONGEST_TIME_LIMIT and Event.STEP_AFTER_TIME_LIMIT not in findings.trace.events
    )
    if findings.understands_every_loss:
        report.not_covered.append(f"an episode as long as the time limit of {limit:,} steps")
        if can_occur and steps.truncated[was_compared].any():
            findings.want_more_training()

    if _TIME_LIMIT_FAULT in report.faults and findings.hyperparameters.knows_time_limit(limit):
        report.faults.remove(_TIME_LIMIT_FAULT)
        findings.need_more_training(
            "The script treats an early time limit as a termination. It may be counting steps to "
            f"recognise the real limit of {limit:,}, but it has not trained on such a step."
        )
        if not can_occur:
            findings.more_training = MoreTraining.NOTHING
