"""Turns the method that explains a table into a report: its faults, its numbers, its coverage."""

import numpy as np

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.report import number, told_apart
from tdref.oracle.watch.advice import TRAIN_LONGER
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters, Rate, nearly_equal
from tdref.oracle.watch.judge.tables.methods import (
    Cut,
    EndHandling,
    Successor,
    TableMethod,
    Updated,
)
from tdref.oracle.watch.judge.tables.replay import Difference, TableComparison, compare
from tdref.oracle.watch.judge.tables.report import TableWatch
from tdref.oracle.watch.judge.tables.training_run import End, TrainingRun

_SYMBOLS: dict[Rate, str] = {"gamma": "γ", "lam": "λ"}
_FEWEST_ENDS = 3
_TIME_LIMITS = (End.TIME_LIMIT, End.EARLY_TIME_LIMIT)


class TableFindings:
    def __init__(
        self,
        report: TableWatch,
        run: TrainingRun,
        comparison: TableComparison,
        known: Hyperparameters,
    ) -> None:
        self._report, self._run, self._comparison, self._known = report, run, comparison, known
        self._method = comparison.method

    def add_to_report(self) -> None:
        self._add_faults_inside_episodes()
        self._add_faults_at_ends()
        self._add_faults_of_traces()
        self._check_numbers()
        self._check_terminations()
        self._check_time_limits()

        report, method = self._report, self._method
        report.reference, report.gamma = method.reference, method.gamma
        report.alpha = method.alpha.value
        if method.traces:
            report.lam, report.trace = round(method.traces.lam, 6), method.traces.kind
        else:
            report.n = method.n
        report.targets.append(f"{self._run.table.name}, by {method}")
        report.compared = len(self._run.steps)

    def _add_fault(self, name: str, example: Difference | None = None) -> None:
        report = self._report
        if name not in report.faults and name not in report.declared:
            report.faults.append(name)
            if example and (text := describe_difference(self._run, example)) not in report.rows:
                report.rows.append(text)

    def _add_faults_inside_episodes(self) -> None:
        if faults := self._method.faults:
            corrected = compare(self._run, self._method.corrected())
            example = corrected.unexplained or next(iter(corrected.examples.values()), None)
            for name in faults:
                self._add_fault(name, example)
        if self._method.traces and self._method.traces.cut is Cut.IF_NOT_GREEDY_AFTER_UPDATE:
            self._report.notes.append(
                "Whether an action is greedy is decided after the previous step's update. That is "
                "right if the action is also chosen after that update."
            )

    def _add_faults_at_ends(self) -> None:
        comparison, report = self._comparison, self._report
        handling_of = {end: each[0] for end, each in comparison.handlings.items() if each}
        if self._may_count_steps(handling_of):
            del handling_of[End.EARLY_TIME_LIMIT]
        terminations = handling_of.get(End.TERMINATION, EndHandling(Successor.NONE))
        for end, handling in handling_of.items():
            for name in handling.faults(end, self._method):
                if name == "last-step-not-updated" and terminations.updated is Updated.ALL:
                    name = "truncation-drops-step" if End.TERMINATION in handling_of else name
                self._add_fault(name, comparison.examples.get(end))
        if (skipped := self._run.skipped_episodes) and self._run.lag:
            is_one_step = self._method.n == 1
            self._add_fault("last-step-not-updated" if is_one_step else "n-step-tail-not-flushed")
            report.rows.append(
                f"an episode that ends after {len(skipped[0].steps)} of the {self._run.lag + 1} "
                "steps that the first update needs\n  changes nothing in the table"
            )
            if skipped[0].steps[-1].is_artificial_end and len(report.faults) == 1:
                report.hints.append(
                    "tdref ended that episode early. If no real episode is shorter than "
                    f"{self._run.lag + 1} steps, this fault does no harm."
                )
        if EndHandling(Successor.FINAL) in comparison.lenient_handlings.get(End.BOTH, ()):
            self._add_fault("terminal-bootstrap", comparison.examples.get(End.BOTH))

        if any(handling.replaces_reward for handling in handling_of.values()):
            remark = "At an episode's end, the script uses a reward of its own."
            (report.hints if report.faults else report.notes).append(remark)
        if any(handling.assigns for handling in handling_of.values()):
            report.notes.append("At an episode's end, the entry is set to its target, with α = 1.")
        unclear = comparison.lenient_handlings.get(End.UNCLEAR, [])
        if any(each and each.updated is not Updated.ALL for each in unclear[:-1]):
            report.notes.append(
                "Some episodes ended for a reason that tdref cannot see, such as the script's own "
                "limit on steps. Their last steps were not updated."
            )

    def _may_count_steps(self, handling_of: dict[End, EndHandling]) -> bool:
        """A script may recognise the time limit by its length, and so miss an early one."""
        early, real = handling_of.get(End.EARLY_TIME_LIMIT), handling_of.get(End.TIME_LIMIT)
        limit = self._run.episodes[0].time_limit
        if early is None or early.successor is not Successor.NONE or early.updated != Updated.ALL:
            return False
        if real is not None and real.successor is Successor.FINAL:
            self._report.notes.append("The script recognises the time limit by counting steps.")
            return True
        if real is None and limit and self._known.knows_time_limit(limit) and self._method.n:
            reason = (
                "The script treats an early time limit as a termination. It may be counting steps "
                f"to recognise the real limit of {limit:,}, but no episode was that long."
            )
            remedy = "Read the flag `truncated`, and mask the next value by `terminated` alone."
            self._report.doubts.append(Doubt(reason, remedy))
            return True
        return False

    def _add_faults_of_traces(self) -> None:
        """These two faults look like another λ and another α. The script's variables tell."""
        method, known = self._method, self._known
        if method.traces is None:
            return
        decay, stated = method.gamma * method.traces.lam, known.stated("lam")
        if nearly_equal(method.traces.lam, stated) is None and nearly_equal(decay, stated):
            self._add_fault("decay-missing-gamma")
            self._method = method = method._replace(traces=method.traces._replace(lam=decay))
        alpha, held = method.alpha.value, known.all_numbers()
        if alpha and nearly_equal(alpha, held) is None and nearly_equal(alpha / decay, held):
            self._add_fault("trace-decayed-before-update")
            meant = method.alpha._replace(text=f"= {number(alpha / decay)}", value=alpha / decay)
            self._method = method._replace(alpha=meant)

    def _check_numbers(self) -> None:
        method, known, report = self._method, self._known, self._report
        is_undiscounted = method.gamma == 1 and not known.stated("gamma")
        if not is_undiscounted:
            self._check_rate("gamma", method.gamma)
        if method.traces or "lam" in known.given:
            self._check_rate("lam", method.traces.lam if method.traces else 0.0)
        if (alpha := method.alpha.value) is not None and alpha < 0:
            report.differences.append(
                "Each update moves the entry away from its target. Check the sign of the TD error."
            )
        elif alpha is not None and alpha > 1:
            reason = f"Each update moves the entry {number(alpha)} times as far as its target."
            report.doubts.append(Doubt(reason, "Use a step size of at most 1."))
        if not _holds_reward_numbers(method, known):
            reason = (
                f"The script turns a reward r into {number(method.reward_scale)}·r + "
                f"{number(method.reward_shift)}, but none of its variables explains that."
            )
            remedy = "Check the brackets of the update. Change rewards in the environment."
            report.doubts.append(Doubt(reason, remedy))

    def _check_rate(self, rate: Rate, value: float) -> None:
        known, symbol = self._known, _SYMBOLS[rate]
        meant = known.stated(rate) or known.all_numbers()
        if rate not in known.given and value == 1:  # `stated` takes a 1 for a running product.
            meant = [*meant, *known.named(f"^{rate}$")]
        if nearly_equal(value, meant) is not None:
            return
        trains_with = f"The script trains with {symbol} = {number(value)}"
        if rate in known.given:
            self._report.differences.append(
                f"{trains_with}, and not with the {number(known.given[rate])} that you gave."
            )
            return
        reason = "none of its variables holds that number"
        if stated := known.stated(rate):
            reason = f"its variable for {symbol} holds {' or '.join(map(number, stated))}"
        self._report.doubts.append(
            Doubt(f"{trains_with}, but {reason}.", f"Pass --{rate} with the value that you intend.")
        )

    def _check_terminations(self) -> None:
        """If the agent never reached the end of its task, tdref's own terminations must do."""
        report, run = self._report, self._run
        if End.TERMINATION in run.ends.values():
            return
        if (
            any(step.terminated and not step.is_artificial_end for step in run.steps[:-1])
            and not run.ends
        ):
            reason = (
                "The script keeps stepping after a termination. It may be waiting for an exact "
                "reward, which tdref's noise on the rewards prevents."
            )
            report.doubts.append(
                Doubt(reason, "End each episode when `step` says that it is done.")
            )
            return
        planted = [
            *self._comparison.lenient_handlings.get(End.ARTIFICIAL, []),
            *self._comparison.lenient_handlings.get(End.UNCLEAR, [])[:-1],
        ]
        is_updated = all(each and each.updated is Updated.ALL for each in planted)
        is_masked = all(each and each.successor is Successor.NONE for each in planted)
        observations = [step.observation for step in run.steps]
        is_discrete = len(set(observations)) < len(observations) / 2
        if len(planted) >= _FEWEST_ENDS and is_updated and is_masked:
            return
        if is_updated and planted and is_discrete and not np.nan_to_num(run.table.initial).any():
            report.not_covered.append(
                "a real termination. The script has no mask for it, which is right as long as the "
                "rows of terminal states stay 0"
            )
            return
        reason = (
            f"The task did not terminate in {len(run.steps):,} steps, so tdref could not see "
            "whether the script handles a termination rightly."
        )
        remedy = "Use the reward alone as the target whenever `terminated` is true."
        report.doubts.append(Doubt(reason, remedy if planted else TRAIN_LONGER))

    def _check_time_limits(self) -> None:
        run = self._run
        if run.episodes[0].time_limit and not any(end in _TIME_LIMITS for end in run.ends.values()):
            ignores_them = any(step.truncated and not step.terminated for step in run.steps)
            why = ", since the script keeps stepping after them" if ignores_them else ""
            self._report.not_covered.append(f"time limits{why}")


def describe_difference(run: TrainingRun, difference: Difference) -> str:
    t = difference.step
    title = f"{run.describe(t)}, with a planted reward of {number(run.rewards[t])}"
    if np.isnan(difference.old):
        return f"{title}\n  changes nothing in the table"
    expected, got = told_apart(difference.expected, difference.got)
    return (
        f"{title}\n  entry before  {number(difference.old)}\n"
        f"  expected      {expected}\n  entry after   {got}"
    )


def _holds_reward_numbers(method: TableMethod, known: Hyperparameters) -> bool:
    scale, shift = method.reward_scale, method.reward_shift
    holds_scale = scale == 1 or nearly_equal(scale, known.reward_scales()) is not None
    return holds_scale and nearly_equal(shift, known.reward_shifts(scale)) is not None
