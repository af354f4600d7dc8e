"""One trace, prepared for judging, and what has been concluded from it so far."""

from collections import defaultdict
from enum import IntEnum

import numpy as np

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.report import number, told_apart
from tdref.oracle.watch.advice import TRAIN_LONGER, USE_CHECK_OR_AUDIT
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.explanations import Explanation
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters
from tdref.oracle.watch.judge.repeated_runs import Repeat, RepeatedRuns
from tdref.oracle.watch.judge.rescaled_observations import input_of_each_state
from tdref.oracle.watch.judge.steps import UNKNOWN, Flags, Indices, Steps
from tdref.oracle.watch.judge.unused_steps import without_unused_last_steps
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.trace import Event, GradientKind, GradientRecord, Head, Trace

_MOST_CHANCE_OF_MATCH = 0.2  # Above this share of rows, a match is no evidence.
_SMALLEST_SHOWN_ERROR = 1e-4
_HARMLESS_UNTRACED_INPUTS = 2  # Scripts often call a network once on zeros, to learn its shapes.


class MoreTraining(IntEnum):
    """What the report would gain if the script ran for longer."""

    NOTHING = 0
    USEFUL = 1  # It might cover a rare kind of episode end.
    NEEDED = 2  # It cannot be a pass without more.


class Findings:
    def __init__(self, trace: Trace, options: WatchOptions, repeat: Repeat | None = None) -> None:
        self.trace = trace = without_unused_last_steps(trace)
        self.report = options.empty_report()
        self.hyperparameters = Hyperparameters(trace.numbers, options.gamma, options.lam)

        input_of_state = input_of_each_state(trace.changed_observations)
        self.steps = Steps(trace, input_of_state)
        unknown_inputs = trace.changed_observations.unknown_inputs.keys()
        untraced_inputs = unknown_inputs - input_of_state.values()
        self.has_untraced_inputs = len(untraced_inputs) > _HARMLESS_UNTRACED_INPUTS
        self.repeated_runs = RepeatedRuns(trace, self.steps, repeat)
        # A row is called misplaced only if its state was recognised beyond doubt.
        self.states_are_certain = (
            not input_of_state and Event.INTERLEAVED_BATCHES not in trace.events
        )

        self.critic_records: dict[Head, list[GradientRecord]] = defaultdict(list)
        for record in self.records_of(GradientKind.VALUE_TARGETS, GradientKind.DISTRIBUTIONAL):
            if record.head is not None:
                self.critic_records[record.head].append(record)
        self.policy_records = self.records_of(GradientKind.POLICY_WEIGHTS)
        # The policies whose logits a loss reads by itself, and not through `log_prob`.
        self.policy_heads = [*dict.fromkeys(r.head for r in self.policy_records if r.head)]
        _join_dueling_streams(trace)

        self.formulas: list[TargetFormula] = []  # Those that were accepted.
        self.critic_targets = np.full(len(self.steps), np.nan)  # For each step.
        # For each step, the factor that brings V(s) into the units of a normalised target.
        self.baseline_scales = np.ones(len(self.steps))
        # The steps in each batch of a critic, by the round and the keys of the batch's states.
        self.steps_of_batch: dict[tuple[int, bytes], Indices] = {}
        self.was_compared = np.zeros(len(self.steps), bool)  # For each step.
        self.understands_every_loss = True
        self.has_wrong_targets = False
        self.more_training = MoreTraining.NOTHING

    def records_of(self, *kinds: GradientKind) -> list[GradientRecord]:
        return [record for record in self.trace.records if record.kind in kinds]

    def add_fault(
        self, name: str, records: list[GradientRecord], example: str | None = None
    ) -> None:
        report = self.report
        if name in report.faults or name in report.declared:
            return
        if not report.faults:
            report.line = records[0].line
        report.faults.append(name)
        if example:
            report.rows.append(example)

    def add_difference(
        self, text: str, fix: str, records: list[GradientRecord], example: str | None = None
    ) -> None:
        """Report something that is certainly wrong, but has no name in the fault catalogue."""
        report = self.report
        if text in report.differences:
            return
        if report.verdict != "mismatch":
            report.line = records[0].line
        report.differences.append(text)
        report.fixes.append(fix)
        if example:
            report.rows.append(example)

    def add_fault_that_hides_targets(
        self, name: str, records: list[GradientRecord], example: str | None = None
    ) -> None:
        self.understands_every_loss = False
        self.add_fault(name, records, example)
        if name in self.report.declared:
            self.add_doubt(f"With {name}, tdref cannot read the targets from the gradient.")

    def add_doubt(self, reason: str, remedy: str = USE_CHECK_OR_AUDIT) -> None:
        if Doubt(reason, remedy) not in self.report.doubts:
            self.report.doubts.append(Doubt(reason, remedy))

    def add_note(self, note: str) -> None:
        if note not in self.report.notes:
            self.report.notes.append(note)

    def add_not_covered(self, situation: str) -> None:
        if situation not in self.report.not_covered:
            self.report.not_covered.append(situation)

    def add_target(self, text: str) -> None:
        if text not in self.report.targets:
            self.report.targets.append(text)

    def give_up(self, reason: str) -> None:
        self.understands_every_loss = False
        self.add_doubt(reason)

    def give_up_on_untraced_rows(self, count: int, total: int, line: str) -> None:
        self.give_up(
            f"tdref could not match {count:,} of the {total:,} rows in the loss at {line} to "
            "environment steps. This happens when a script changes its observations itself, and "
            "not in a wrapper of the environment."
        )

    def need_more_training(self, reason: str) -> None:
        self.more_training = MoreTraining.NEEDED
        self.add_doubt(reason, TRAIN_LONGER)

    def want_more_training(self) -> None:
        self.more_training = max(self.more_training, MoreTraining.USEFUL)

    def check_fillers(
        self, steps: Indices, records: list[GradientRecord], has_gradient: Flags | bool = True
    ) -> Flags:
        """Which steps are filler rows of next-step autoreset. Training on one is a fault."""
        is_filler = self.steps.filler[steps] & (steps != UNKNOWN)
        trained = steps[is_filler & has_gradient]
        if len(trained):
            example = (
                f"{self.steps.describe(trained[0])}\n"
                "  leads from an episode's final observation to the next episode's first"
            )
            self.add_fault("autoreset-filler-row", records, example)
        return is_filler

    def accept(self, label: str, explanation: Explanation, records: list[GradientRecord]) -> None:
        """Put an explanation's formula and faults in the report, unless it may be chance."""
        comparison, hypothesis = explanation.comparison, explanation.hypothesis
        is_wrong = comparison.wrong(hypothesis)
        if comparison.chance_of_match(hypothesis) > _MOST_CHANCE_OF_MATCH:
            self.give_up(
                "The same observations occur so often that a wrong target would match too."
            )
        elif "wrong-successor" in hypothesis.names and not self.states_are_certain:
            self.give_up_on_untraced_rows(len(is_wrong), len(is_wrong), records[0].line)
        else:
            self.was_compared[comparison.matches(hypothesis).steps[~is_wrong]] = True
            self.add_formula(label, explanation.formula)
            if explanation.formula.bootstrap.fault:
                self.add_fault(explanation.formula.bootstrap.fault, records)
            self._add_faults(explanation, records)

    def add_formula(self, label: str, formula: TargetFormula) -> None:
        report = self.report
        if not self.formulas:
            report.reference, report.gamma = formula.reference, formula.gamma
            report.n = formula.n if formula.lam is None else None
        if formula.lam is not None and report.lam in (None, 1):
            report.lam = formula.lam
        self.formulas.append(formula)
        self.add_target(f"{label}{formula}")
        if formula.counts_steps:
            self.add_note(
                "The script recognises the time limit by counting steps. It would treat an "
                "earlier time limit as a termination."
            )

    def _add_faults(self, explanation: Explanation, records: list[GradientRecord]) -> None:
        result, report = explanation.faults, self.report
        for name in result.names:
            self.add_fault(name, records, self._example_of(name, explanation))
        is_declared = any(set(each.names) <= set(report.declared) for each in result.hypotheses)
        if not result.names and not is_declared:  # The hypotheses share no fault.
            report.line = report.line or records[0].line
            report.differences += result.cannot_tell_which("this run")
            if example := self._example_of(explanation.hypothesis.names[0], explanation):
                report.rows.append(example)

    def _example_of(self, fault: str, explanation: Explanation) -> str | None:
        """A real row that this fault changes. One at an episode's end is preferred."""
        comparison, hypothesis = explanation.comparison, explanation.hypothesis
        named_changes = zip(hypothesis.names, hypothesis.changes, strict=True)
        other_faults = NO_FAULT._replace(
            changes=tuple(c for name, c in named_changes if name != fault)
        )
        steps, got = comparison.matches(hypothesis)
        effect = abs(got - comparison.expected_under(other_faults, matched_by=hypothesis))
        shows_fault = (effect > _SMALLEST_SHOWN_ERROR) & ~comparison.wrong(hypothesis)
        if not shows_fault.any():
            return None
        has_one_flag = self.steps.terminated[steps] != self.steps.truncated[steps]
        row = np.lexsort([effect, has_one_flag, shows_fault])[-1]  # The last key counts most.
        expected = comparison.expected_under(NO_FAULT, matched_by=hypothesis)[row]
        return self.describe_wrong_row(explanation.formula, steps[row], expected, got[row])

    def describe_wrong_row(
        self, formula: TargetFormula, step: int, expected: float, got: float
    ) -> str:
        place = self.steps.describe(step)
        if formula.bootstrap.loss_gradient:
            return f"{place}\n  is trained towards the wrong distribution"
        reward = self.steps.rewards[step]
        title = f"{place}, with a planted reward of {number(reward)}"
        used = formula.reward.apply(reward, self.steps.terminated[step], self.steps.ended[step])
        if used != reward:
            title += f", which the script turns into {number(used)}"
        expected_text, got_text = told_apart(expected, got)
        return f"{title}\n  expected    {expected_text}\n  trained on  {got_text}"


def _join_dueling_streams(trace: Trace) -> None:
    """Give each advantage stream its value stream. A target network is built in the same order."""
    head_of_seed = {head.seed: head for head in trace.heads}
    pairs = {(r.head, r.value_stream) for r in trace.records if r.head and r.value_stream}
    for advantages, values in pairs:
        for head in trace.heads:
            partner = head_of_seed.get(head.seed + values.seed - advantages.seed)
            if head.width == advantages.width and partner and partner.width == values.width:
                head.value_stream = partner
