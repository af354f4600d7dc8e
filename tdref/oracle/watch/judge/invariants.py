"""Tests three invariants that every right TD method keeps, whatever its formula.

1. A critic that is already right is not moved.
2. A surprise, which is an extra reward, reaches only the past of its own episode.
3. It moves those steps' targets in its own direction.

docs/derivations/invariants.md proves them. Each is tested on the difference between two runs of the
script, which cancels whatever the script adds to its rewards. One run adds surprises. Another adds
a right critic Φ to the planted one, with the rewards that make it right: each target must then rise
by Φ(s).

The invariants assume that rewards reach the targets linearly, and that is tested first. A script
that replaces rewards, or scales them by statistics of many steps, is left without a verdict.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tdref.oracle.diagnose.report import number, told_apart
from tdref.oracle.watch.judge.critic_loss import CriticLoss
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.hyperparameters import nearly_equal
from tdref.oracle.watch.judge.own_rewards import has_own_rewards
from tdref.oracle.watch.judge.repeated_runs import Differences
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags, Indices, Steps
from tdref.oracle.watch.planted import VALUE_AMPLITUDE, Floats, Planting, Potential
from tdref.oracle.watch.trace import Event

_FEWEST_SURPRISES = 3
_SHARE_WITH_ONE_SCALE = 0.7  # V-trace, for one, gives a few steps a smaller weight.
_NEGLIGIBLE_SCALE = 1e-3
_CLEARLY = 10  # A target is called moved if it changes by this many tolerances.
# If this share of unrelated steps moves, the script uses statistics of all its rewards.
_NEARLY_ALL = 0.8
# A method that chooses between two returns, as UPGO does, lowers a few targets when it switches.
_SHARE_MOVED_BACKWARDS = 0.4
_MOST_DISCOUNTS = 2
_MOST_UNKNOWN_STEPS = 0.2  # The share of rows whose state does not tell their step.
_TIME_LIMIT_FAULT = "truncation-as-termination"


class BrokenInvariant(NamedTuple):
    text: str
    wrong_steps: Indices
    tested_steps: Indices
    example: str


class InvariantResult(NamedTuple):
    broken: BrokenInvariant | None = None
    untested_because: str | None = None  # If both are None, all three invariants hold.


def find_broken_invariant(findings: Findings, loss: CriticLoss) -> InvariantResult:
    if reason := _why_not_testable(findings, loss):
        return InvariantResult(untested_because=reason)
    loss = replace(loss, is_compared=loss.is_compared & (loss.all_rows.steps != UNKNOWN))
    surprised = findings.repeated_runs.differences(loss, Planting(surprises=True))
    if surprised is None:
        return InvariantResult(untested_because="tdref could not repeat the run exactly")
    surprises = _Surprises(findings.steps, surprised)
    scale = surprises.reward_scale()
    if scale is None or surprises.reach_nearly_everything():
        # Of the usual statistics, only a mean is linear in the rewards, and it is subtracted.
        is_linear = has_own_rewards(findings, loss) is False
        if is_linear and (broken := surprises.reaching_wrong_steps(only_upwards=True)):
            return InvariantResult(broken)
        reason = "the script replaces its rewards, or does not pass them on linearly"
        return InvariantResult(untested_because=reason)
    broken = surprises.reaching_wrong_steps() or surprises.moving_backwards(scale)
    return InvariantResult(broken) if broken else _test_right_critic(findings, loss, scale)


def _why_not_testable(findings: Findings, loss: CriticLoss) -> str | None:
    steps, critics = findings.steps, findings.critic_records
    if not (findings.trace.is_repeatable and loss.has_value_targets):
        return "they are tested only for a torch critic whose outputs are values"
    if not findings.states_are_certain or findings.has_untraced_inputs:
        return "some inputs of the networks match no observation of the environment"
    if (loss.rows.steps == UNKNOWN).mean() > _MOST_UNKNOWN_STEPS:
        return "the same observations occur in many steps"
    if {*findings.report.declared} - {_TIME_LIMIT_FAULT, "autoreset-filler-row"}:
        return "a declared fault would break them"
    if findings.trace.events & {Event.STEP_AFTER_TERMINATION, Event.STEP_AFTER_TIME_LIMIT}:
        return "the script keeps stepping after an episode has ended"
    if len({head.width for head in critics}) > 1:
        return "the script may add the outputs of several critics"
    known_steps = loss.rows.steps[loss.rows.steps != UNKNOWN]
    positions = known_steps - steps.first_step_of_episode[known_steps]
    if np.gcd.reduce(positions) != 1:
        return "the script repeats each action for several steps"
    return None


@dataclass
class _Surprises:
    """The effect of the surprises. In most episodes, each step up to a random one got one."""

    steps: Steps
    differences: Differences

    def __post_init__(self) -> None:
        rows, steps = self.differences.rows, self.steps
        self.row_steps, self.moves = rows.steps, rows.values
        self.own = self.differences.rewards[rows.steps]  # Each row's surprise, or 0.
        self.has_moved = abs(self.moves) > _CLEARLY * rows.tolerance
        is_surprised = np.append(self.differences.rewards != 0, False)
        self.is_last = (self.own != 0) & (steps.ended[rows.steps] | ~is_surprised[rows.steps + 1])

    def reward_scale(self) -> float | None:
        """The factor by which a reward enters its own step's target, if there is one factor."""
        # A sum that runs the wrong way leaves only an episode's first step with one surprise.
        is_first = (self.own != 0) & self.steps.begins_episode[self.row_steps]
        for has_one_surprise in (self.is_last, is_first):
            if len(np.unique(self.row_steps[has_one_surprise])) < _FEWEST_SURPRISES:
                continue
            moves, own = self.moves[has_one_surprise], self.own[has_one_surprise]
            scale = float(np.median(moves / own))
            agrees = abs(moves - scale * own) <= self.differences.rows.tolerance
            if agrees.mean() >= _SHARE_WITH_ONE_SCALE and abs(scale) > _NEGLIGIBLE_SCALE:
                return scale
        return None

    def reach_nearly_everything(self) -> bool:
        is_touched = abs(self.moves) > self.differences.rows.tolerance
        return bool(is_touched[self.own == 0].mean() > _NEARLY_ALL)

    def reaching_wrong_steps(self, only_upwards: bool = False) -> BrokenInvariant | None:
        is_wrong = self.has_moved & (self.own == 0)
        if not is_wrong.any() or (only_upwards and self.moves[is_wrong].min() < 0):
            return None
        row = np.where(is_wrong, abs(self.moves), 0).argmax()
        return BrokenInvariant(
            "A reward changes the target of a later step, or of a step in another episode. No TD "
            "method does that.",
            self.row_steps[is_wrong],
            self.row_steps[self.own == 0],
            f"{self.steps.describe(self.row_steps[row])}, when only rewards before it or in other "
            f"episodes were raised\n  expected its target to change by  0\n"
            f"  it changed by                     {number(self.moves[row])}",
        )

    def moving_backwards(self, scale: float) -> BrokenInvariant | None:
        if scale < 0:
            is_wrong = self.is_last & self.has_moved
            text = "A higher reward lowers its own step's target."
            moves = self.moves
        else:
            moves = self.moves - scale * self.own  # What the later surprises did.
            is_earlier = (self.own != 0) & ~self.is_last
            is_wrong = is_earlier & (moves < -_CLEARLY * self.differences.rows.tolerance)
            text = "A higher reward lowers the targets of the steps before it."
            if is_wrong.sum() <= _SHARE_MOVED_BACKWARDS * is_earlier.sum():
                return None
        row = np.where(is_wrong, moves, 0).argmin()
        raised = "its reward was" if scale < 0 else "the rewards after it were"
        example = (
            f"{self.steps.describe(self.row_steps[row])}, when {raised} raised\n"
            f"  its target fell by {number(-moves[row])}"
        )
        return BrokenInvariant(
            f"{text} No TD method does that.",
            self.row_steps[is_wrong],
            self.row_steps[self.own != 0],
            example,
        )


def _test_right_critic(findings: Findings, loss: CriticLoss, scale: float) -> InvariantResult:
    known = findings.hyperparameters
    gammas = known.possible("gamma")
    if not 0 < len(gammas) <= _MOST_DISCOUNTS:
        return InvariantResult(untested_because="tdref does not know the script's γ. Pass --gamma")
    scale = nearly_equal(scale, [1, *known.reward_scales()], within=1e-3) or scale
    results = []
    for gamma in gammas:
        # The extra rewards stay small, since a script may clip its rewards to ±1.
        potential = Potential(VALUE_AMPLITUDE * min(scale, 1), gamma, scale)
        results.append(_test_with_potential(findings, loss, potential))
        if not results[-1].broken:
            return results[-1]
    return min(results, key=lambda result: len(result.broken.wrong_steps) if result.broken else 0)


def _test_with_potential(
    findings: Findings, loss: CriticLoss, potential: Potential
) -> InvariantResult:
    steps = findings.steps
    differences = findings.repeated_runs.differences(loss, Planting(potential=potential))
    if differences is None:
        return InvariantResult(untested_because="tdref could not repeat the run exactly")
    rows = differences.rows
    expected = potential.of(steps.keys[rows.states])
    is_tested = _has_plain_end(findings)[rows.steps]
    is_wrong = is_tested & (abs(rows.values - expected) > _CLEARLY * rows.tolerance)
    if not is_wrong.any():
        return InvariantResult()

    # Where the script pays a reward of its own in place of the planted one, Φ is not right.
    may_replace_rewards = has_own_rewards(findings, loss) or _has_fixed_final_target(steps, loss)
    if may_replace_rewards and is_wrong[is_tested].mean() < _NEARLY_ALL:
        return InvariantResult(untested_because="the script may replace some of its rewards")
    if _holds_at_another_scale(findings, loss, potential, differences, is_tested):
        return InvariantResult()

    row = np.where(is_wrong, abs(rows.values - expected), 0).argmax()
    expected_text, got_text = told_apart(expected[row], rows.values[row])
    return InvariantResult(
        BrokenInvariant(
            "A critic that is already right would be moved. tdref chose values and rewards for "
            f"which every TD error is 0, with γ = {number(potential.gamma)}. Any TD method's "
            "target then equals the step's own value.",
            rows.steps[is_wrong],
            rows.steps[is_tested],
            f"{steps.describe(rows.steps[row])}, with those values and rewards\n"
            f"  expected    {expected_text}\n  trained on  {got_text}",
        )
    )


def _has_plain_end(findings: Findings) -> Flags:
    """The steps of all episodes, except those whose end a right script may take as terminal."""
    steps = findings.steps
    is_unclear = steps.abandoned.copy()
    if _TIME_LIMIT_FAULT in findings.report.declared:
        is_unclear |= steps.truncated
    if steps.info.time_limit and findings.hyperparameters.knows_time_limit(steps.info.time_limit):
        is_unclear |= steps.early_time_limit  # It may recognise the limit by counting steps.
    episodes = steps.first_step_of_episode
    return ~np.isin(episodes, episodes[is_unclear])


def _has_fixed_final_target(steps: Steps, loss: CriticLoss) -> bool:
    rows = loss.rows[steps.terminated[loss.rows.steps]]
    return len(np.unique(rows.steps)) > 1 and bool(np.ptp(rows.values) <= loss.rows.tolerance)


def _holds_at_another_scale(
    findings: Findings, loss: CriticLoss, potential: Potential, both: Differences, is_tested: Flags
) -> bool:
    """Whether Φ would be right with larger or smaller rewards.

    That happens if a value is the sum of several heads, or if the target is a mixture of the old
    value and the usual target.
    """
    critic_count = len(findings.critic_records)
    like_critics = [head for head in findings.trace.heads if head.width == loss.critic.width]
    if (
        potential.reward_scale == 1
        and sum(not h.is_actor for h in like_critics) <= 2 * critic_count
    ):
        return False
    only_critics = Potential(potential.amplitude, potential.gamma, reward_scale=None)
    critics = findings.repeated_runs.differences(loss, Planting(potential=only_critics))
    if critics is None or not np.array_equal(critics.is_paired, both.is_paired):
        return False
    from_rewards: Floats = (both.rows.values - critics.rows.values)[is_tested]
    wanted = (potential.of(findings.steps.keys[both.rows.states]) - critics.rows.values)[is_tested]
    factor = from_rewards @ wanted / (from_rewards @ from_rewards)
    errors = abs(factor * from_rewards - wanted)
    return bool(factor > _NEGLIGIBLE_SCALE and errors.max() <= _CLEARLY * both.rows.tolerance)
