"""Turns failed trials into findings: what kind of failure, its name, and its smallest case."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tdref.oracle.case import FLAGS, Case
from tdref.oracle.check import fault_search
from tdref.oracle.check.alternatives import best_rereading
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.findings import Check, Finding
from tdref.oracle.check.formula_recovery import recover
from tdref.oracle.check.kept_state import is_unrepeatable, remembered
from tdref.oracle.check.missing_rows import lost_steps, missing
from tdref.oracle.check.rounding import only_rounds
from tdref.oracle.check.short_rollouts import refuse_short_rollouts
from tdref.oracle.check.shrinking import shrink
from tdref.oracle.check.trial import Problem, Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.pattern import shared_by_wrong_rows
from tdref.oracle.diagnose.search import SearchResult
from tdref.oracle.diagnose.tolerance import wrong_entries
from tdref.oracle.literals import keywords, source_of

_NOT_ALL = "That is not all. The case below shows what differs besides."


class Diagnosis:
    """The trials of one check, held against the reference or the declared variants."""

    def __init__(self, context: CheckContext, trials: list[Trial], declared: Sequence[str]):
        self.context, self.trials, self.declared = context, trials, declared
        self.answered = fault_search.most_telling_first(trials)
        self.hypothesis = fault_search.nearest(context, self.answered, declared)
        self.wrong = [
            trial
            for trial in trials
            if trial.problem is None and context.discrepancy(trial, self.hypothesis)
        ]
        self.problems = [trial for trial in map(_with_loss_seen, trials) if trial.problem]
        self.failed = self.wrong + self.problems

    def explain(self, report: Check) -> None:
        stateful = self._state_finding()
        if stateful:
            report.findings.append(stateful)
            return
        if self.wrong:
            refuse_short_rollouts(self.context, self.answered, self.wrong, self.hypothesis)
            report.findings.append(self._wrong_values(report))
        for kind in ("seen", "crash", "shape"):
            trial = next((t for t in self.problems if t.problem and t.problem.kind == kind), None)
            if trial and trial.problem:
                report.findings.append(self._problem_finding(trial))
                report.faults += [trial.problem.label] if kind == "seen" else []
        if self.answered and not self.wrong and report.findings[0].kind != "seen":
            report.hints.append(
                f"It matches on the other {len(self.answered)} cases of {len(self.trials)}."
            )
        if report.findings[0].kind not in ("rounding", "seen"):
            most = int(len(report.faults) != 1 or _NOT_ALL in report.hints)
            if hint := best_rereading(self.context, self.failed, self.declared, most):
                report.hints.append(hint)

    def _wrong_values(self, report: Check) -> Finding:
        context, hypothesis, found = self.context, self.hypothesis, SearchResult()
        if self.declared and fault_search.matching(context, list(self.answered), ()):
            report.hints.append("It would pass without `variant`.")
        else:
            found = fault_search.faults(context, self.answered, self.declared, standard=hypothesis)
        rounds = not found and only_rounds(context, self.answered, self.hypothesis, "bfloat16")
        report.faults = found.names
        if not found and self._ignores_flags():
            report.hints.append("Its result does not depend on the flags: episodes run together.")
        if len(found.hypotheses) > 1:
            options = " or ".join(" + ".join(each.names) for each in found.hypotheses[:3])
            report.hints.append(f"It behaves as {options}: these cases cannot tell which.")
        if not found.explains_all and found:
            report.hints.append(_NOT_ALL)
            hypothesis, found = found.hypotheses[0], SearchResult()
        if found:  # The named fault tells the scale of a loss better than any guess.
            rescaled = hypothesis._replace(scale=found.hypotheses[0].scale)
            hypothesis = hypothesis if context.fits(self.answered, rescaled) else rescaled

        if not found and not rounds:
            report.pattern = self._pattern(hypothesis)

        def fails(case: Case) -> bool:
            trial = context.attempt(case)
            if trial.problem or not context.discrepancy(trial, hypothesis):
                return False
            return not found or context.fits([trial], found.hypotheses[0])  # Keeps its name.

        first = next(t for t in self.trials if not t.problem and context.discrepancy(t, hypothesis))
        case = shrink(first.case, fails, context.generator, context.settle)
        trial = context.attempt(case)
        if trial.problem or not context.discrepancy(trial, hypothesis):
            trial = first
        finding = self._finding("rounding" if rounds else "formula", trial, hypothesis)
        if not found and not rounds and self._is_right_alone(finding, hypothesis):
            report.hints.append("That column is right on its own, and wrong beside the others.")
        return finding

    def _pattern(self, hypothesis: Hypothesis) -> str | None:
        if self.context.reference.outputs[0] in ("table", "loss"):
            return None
        sightings = []
        for trial in self.answered:
            wrong = np.zeros(trial.case.shape, bool)
            for each in self.context.comparisons(trial, hypothesis):
                wrong |= wrong_entries(*each[1:]).reshape(*wrong.shape, -1).any(-1)
            ended, cut = (trial.case.rows.get(name, np.zeros_like(wrong)) for name in FLAGS)
            sightings.append((wrong, ended, cut))
        return shared_by_wrong_rows(sightings)

    def _is_right_alone(self, finding: Finding, hypothesis: Hypothesis) -> bool:
        """Whether the error goes with the other columns, which the report does not show."""
        case, context = finding.case, self.context
        if case.shape[1] == 1:
            return False
        alone = context.settle(case.with_columns([finding.position[1]]))
        return alone is not None and context.fits([context.attempt(alone)], hypothesis)

    def _ignores_flags(self) -> bool:
        if "terminated" not in self.answered[0].case.rows or "case" in self.context.scope.asked:
            return False

        def is_unmoved(trial: Trial) -> bool:
            clear = np.zeros(trial.case.shape, bool)
            other = self.context.attempt(trial.case.with_rows(terminated=clear, truncated=clear))
            return all(
                np.array_equal(x, other.outputs.get(k, ())) for k, x in trial.outputs.items()
            )

        ended = [trial for trial in self.answered if trial.case.raw("dones")[:-1].any()]
        return bool(ended) and all(map(is_unmoved, ended))

    def _problem_finding(self, trial: Trial) -> Finding:
        smallest = [trial]

        def fails(case: Case) -> bool:
            other = _with_loss_seen(self.context.attempt(case))
            if other.problem and trial.problem and other.problem[:2] == trial.problem[:2]:
                smallest.append(other)
                return True
            return False

        shrink(trial.case, fails, self.context.generator, self.context.settle)
        return self._finding("", smallest[-1], self.hypothesis)

    def _state_finding(self) -> Finding | None:
        """A finding if what the subject returns depends on what it was given before."""
        context, first = self.context, self.failed[0]
        if first.problem and first.outputs:  # A buffer that samples at random loses other steps.
            return None
        if is_unrepeatable(context, self.trials, first, self.hypothesis):
            smallest = [first]

            def fails(case: Case) -> bool:
                _, second = context.attempt(case), context.attempt(case)
                if not context.fits([second], self.hypothesis):
                    smallest.append(second)
                    return True
                return False

            # State left by one candidate would make the next look simpler than it is.
            shrink(first.case, fails, context.generator, context.settle, numbers=False)
            finding = self._finding("state", smallest[-1], self.hypothesis)
            calls = f"[{finding.reproduce} for _ in range(2)]"
        elif len(self.wrong) > 1 and (earlier := remembered(context, self.trials, self.hypothesis)):
            finding = self._finding("state", first, self.hypothesis)
            calls = f"[{self._call(earlier(first.case))}, {finding.reproduce}]"
        else:
            return None
        return replace(finding, kind="state", reproduce=calls)

    def _finding(self, kind: str, trial: Trial, hypothesis: Hypothesis) -> Finding:
        context, case = self.context, trial.case
        finding = Finding(kind, case, context.subject.arguments(case), self._call(case))
        if trial.problem:
            return replace(finding, kind=trial.problem.kind, detail=trial.problem.detail)
        where = context.discrepancy(trial, hypothesis)
        assert where is not None
        return replace(
            finding,
            detail=hypothesis.scale.text and f"The loss was taken to be {hypothesis.scale.text}.",
            entry=context.reference.entry(where.output, where.position, case),
            position=where.position,
            expected=where.expected,
            got=where.got,
            allowance=where.allowance,
            formulas=recover(context, case, where, hypothesis) if kind == "formula" else None,
        )

    def _call(self, case: Case) -> str:
        subject = self.context.subject
        arguments = subject.arguments(case)
        positional = [source_of(arguments.pop(name)) for name in subject.positional]
        return f"{subject.name}({', '.join(filter(None, [*positional, keywords(arguments)]))})"


def _with_loss_seen(trial: Trial) -> Trial:
    if trial.unsampled is None or not missing(trial).lost.any():
        return trial
    return replace(trial, problem=Problem("seen", "steps-never-sampled", lost_steps(trial)))
