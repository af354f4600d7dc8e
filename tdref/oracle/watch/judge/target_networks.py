"""Checks that each target network follows the network that is trained.

At each optimiser's step, the recorder moves a few of the trained weights at random, and samples the
same weights of every head. Between two steps, a target network must either stay as it is, or move
some way τ towards its source: all the way for a copy, and a little for a Polyak average.
"""

from typing import NamedTuple

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.findings import Findings, MoreTraining
from tdref.oracle.watch.judge.steps import Indices
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.trace import GradientKind, GradientRecord, Head, WeightSamples

_ROUNDING = 4e-7  # Of float32, relative to the largest weight.
_SMALLEST_GAP = 1e-3  # Between a target and its source. A smaller one shows no rate.
_NEARLY_A_COPY, _A_COPY = 0.9, 0.9999
_FEWEST_UPDATES_FOR_AVERAGE = 1000  # A Polyak average is meant to be updated far more often.
_FAULT = "target-network-not-updated"


class _Following(NamedTuple):
    source: Head
    rate: float


def check_target_networks(findings: Findings) -> None:
    weights = findings.trace.weights
    read = [head for formula in findings.formulas for head in formula.bootstrap.heads]
    targets = [head for head in dict.fromkeys(read) if head not in findings.critic_records]
    if targets and weights is None:
        findings.add_not_covered("the updates of the target network")
    if not targets or weights is None:
        return

    records = next(iter(findings.critic_records.values()))
    sources = []
    for target in (*targets, *_target_actors(findings, weights)):
        if following := _check_target_network(findings, weights, target, records):
            sources.append(following.source)
    if len(set(sources)) < len(sources) <= len(findings.critic_records) and len(targets) > 1:
        findings.add_difference(
            "Two target networks follow the same critic, so the other critic is never used.",
            "update each target network from its own critic",
            records,
        )


def has_unchanged_target_network(findings: Findings) -> bool:
    """Whether some head like a critic's has kept its weights throughout."""
    forms = {(head.width, head.takes_actions) for head in findings.critic_records}
    return any(
        (head.width, head.takes_actions) in forms and not len(_changes(samples.before_step))
        for head, samples in (findings.trace.weights or {}).items()
    )


def _target_actors(findings: Findings, weights: dict[Head, WeightSamples]) -> list[Head]:
    """For DDPG and TD3. SAC chooses a′ with the actor itself."""
    is_deterministic = all(formula.reference == "td3_targets" for formula in findings.formulas)
    if not (is_deterministic and findings.records_of(GradientKind.ACTOR_THROUGH_CRITIC)):
        return []
    # If a critic joins the action to its first layer's output, the actor's loss reaches that layer
    # too. The actor's optimiser does not move it.
    widths = {head.width for head in weights if head.is_actor and _is_trained(weights[head])}
    return [h for h in weights if h.width in widths and not (h.is_actor or h.takes_actions)]


def _check_target_network(
    findings: Findings,
    weights: dict[Head, WeightSamples],
    target: Head,
    records: list[GradientRecord],
) -> _Following | None:
    alike = {
        head: samples
        for head, samples in weights.items()
        if head is not target
        and (head.width, head.takes_actions) == (target.width, target.takes_actions)
    }
    own = weights[target].before_step
    changes = _changes(own)
    if any(_is_pulled_towards(samples, own) for samples in alike.values()) and not len(changes):
        example = "the trained network\n  is overwritten from the target network, not the reverse"
        findings.add_fault(_FAULT, records, example)
    elif not len(changes):
        _report_unchanged(findings, records)
    elif following := _find_source(own, changes, alike):
        _check_rate(findings, following.rate, records)
        return following
    elif any(
        len(_changes_between_steps(samples)) for samples in filter(_is_trained, alike.values())
    ):
        findings.add_not_covered("the updates of the target network, as the script edits weights")
    else:
        findings.add_difference(
            "The target network changes, but it is not a copy or an average of a trained network.",
            "set `target = (1 - tau) * target + tau * online`, or copy the online network",
            records,
        )
    return None


def _is_trained(samples: WeightSamples) -> bool:
    return bool((abs(samples.after_step - samples.before_step) > 0).any())


def _changes(samples: Floats) -> Indices:
    """The steps after which the weights changed by more than rounding."""
    return np.flatnonzero((abs(np.diff(samples, axis=0)) > _allowed_error(samples)).any(axis=1))


def _changes_between_steps(samples: WeightSamples) -> Indices:
    return np.flatnonzero((abs(samples.before_step[1:] - samples.after_step[:-1]) > 0).any(axis=1))


def _allowed_error(samples: Floats) -> float:
    return _ROUNDING * float(np.nan_to_num(abs(samples)).max(initial=0.1))


def _rates(start: Floats, end: Floats, goal: Floats) -> Floats | None:
    """For each row, how far it moved from `start` to `goal`, if every row moved along that line."""
    gaps, moves = goal - start, end - start
    rates = (moves * gaps).sum(axis=1) / np.square(gaps).sum(axis=1).clip(min=1e-30)
    is_on_line = abs(moves - rates[:, None] * gaps) <= 2 * _allowed_error(np.r_[end, goal])
    rates = rates[abs(gaps).max(axis=1) > _SMALLEST_GAP]
    is_towards_goal = (rates > 0) & (rates <= 1 + _SMALLEST_GAP)
    return rates if is_on_line.all() and is_towards_goal.all() and len(rates) else None


def _is_pulled_towards(samples: WeightSamples, target: Floats) -> bool:
    steps = _changes_between_steps(samples)
    start, end = samples.after_step[steps], samples.before_step[steps + 1]
    return _is_trained(samples) and _rates(start, end, target[steps]) is not None


def _find_source(
    own: Floats, changes: Indices, alike: dict[Head, WeightSamples]
) -> _Following | None:
    for head, samples in alike.items():
        rates = _rates(own[changes], own[changes + 1], samples.after_step[changes])
        if rates is not None:
            return _Following(head, float(np.median(rates)))
    for head, samples in alike.items():  # It may be loaded from a snapshot that was taken earlier.
        if np.isin(own[changes + 1], [samples.before_step, samples.after_step]).all():
            return _Following(head, 1.0)
    return None


def _check_rate(findings: Findings, rate: float, records: list[GradientRecord]) -> None:
    """No script means to keep only a trace of the old target network in each update."""
    if _NEARLY_A_COPY < rate < _A_COPY:
        example = (
            "in each update, the target network\n"
            f"  moves {number(rate, 4)} of the way to the trained one"
        )
        findings.add_fault("polyak-weights-swapped", records, example)


def _report_unchanged(findings: Findings, records: list[GradientRecord]) -> None:
    updates, trace = len(records), findings.trace
    episodes = int(findings.steps.ended.sum())
    # The interval may count updates, steps or episodes. The script may have ended before its first.
    is_due = all(each < updates for each in findings.hyperparameters.target_intervals())
    if _FAULT in findings.report.declared:
        return
    interval = findings.hyperparameters.soft_update_interval()
    is_overdue = interval is not None and updates > max(2 * interval, _FEWEST_UPDATES_FOR_AVERAGE)
    if (trace.is_final and is_due) or is_overdue:
        example = (
            f"the target network\n  never changed in {updates:,} updates and {episodes:,} episodes"
        )
        findings.add_fault(_FAULT, records, example)
    elif findings.report.verdict != "mismatch":
        findings.more_training = MoreTraining.NEEDED
        findings.add_doubt(
            f"The target network did not change in {updates:,} updates and {episodes:,} episodes.",
            "Check that the script updates its target network. If it does so rarely, shorten that\n"
            "interval while you watch.",
        )
