"""Runs one subject on cases, and holds what came back against a hypothesis of what it computes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.subject import Subject
from tdref.oracle.check.trial import Trial, attempt
from tdref.oracle.diagnose import normalization, tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.tolerance import Discrepancy
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.families.sums import as_plain_returns
from tdref.oracle.form import EPSILON, is_half_precision

NORMALIZED = "normalized_advantages"


class Comparison(NamedTuple):
    output: str
    expected: np.ndarray
    got: np.ndarray
    allowed: float
    counted: np.ndarray | None


@dataclass(frozen=True)
class CheckContext:
    subject: Subject
    reference: Reference
    scope: Scope
    returns: tuple[str | None, ...]
    epsilon: float
    sign: int = 1
    time_step: int = 1  # −1 reads the outputs backwards.
    plain_returns: bool = False  # Its "returns" ignore λ.
    floor: float = 0  # The least size at which it is taken to round.

    @property
    def generator(self) -> CaseGenerator:
        return self.reference.generator(self.scope)

    def cases(self) -> Iterator[Case]:
        return filter(self._can_judge, self.generator.cases())

    def settle(self, case: Case) -> Case | None:
        """An edited case made fit for the subject, or None."""
        settled = self.generator.constrain(case)
        return settled if settled is not None and self._can_judge(settled) else None

    def _can_judge(self, case: Case) -> bool:
        if NORMALIZED not in self.returns:
            return True
        advantages, counted = (
            self.reference.expected(case)[self.source_of(NORMALIZED)],
            self.reference.compared(case),
        )
        allowed = self.allowance(Trial(case), advantages, Hypothesis())
        return normalization.has_spread(
            advantages if counted is None else advantages[counted], allowed
        )

    def source_of(self, output: str) -> str:
        """Which of the reference's outputs the subject's is, or is the normalised form of."""
        if output != NORMALIZED:
            return output
        return self.generator.normalized_source

    def run(self) -> list[Trial]:
        """Every case, with the first one twice and two again at the end, in case state is kept."""
        cases = list(self.cases())
        if not cases:
            return []
        return [self.attempt(case) for case in (cases[0], *cases, richest(cases), cases[0])]

    def attempt(self, case: Case, arguments: dict[str, Any] | None = None) -> Trial:
        arguments = self.subject.arguments(case) if arguments is None else arguments
        return attempt(self.subject, arguments, case, self._read)

    def _read(self, result: Any, arguments: dict[str, Any], case: Case) -> Trial:
        count = len(self.returns)
        arguments = {view: arguments[name] for name, view in self.subject.views.items()}
        if count == 1 and not (isinstance(result, tuple) and len(result) == 1 < case.shape[0]):
            result = (result,)
        if not isinstance(result, tuple | list) or len(result) != count:
            raise ValueError(f"expected {count} outputs, {self.returns}")
        trial = Trial(case, labels=getattr(result, "_fields", ()))
        for name, part in zip(self.returns, result, strict=True):
            if name is not None:
                output = self.reference.read(part, arguments, case)
                trial.outputs[name] = self.sign * output[:: self.time_step]
                if type(part) is not np.ndarray and np.ma.is_masked(part):
                    masked = self.reference.read(part.mask, arguments, case)
                    rows = np.asarray(masked.reshape(*case.shape, -1).any(-1))
                    trial.unsampled = rows if trial.unsampled is None else rows | trial.unsampled
                    trial.may_wait = "case" in self.scope.asked
        return trial

    def predict(self, trial: Trial, hypothesis: Hypothesis) -> Outputs:
        if not (self.plain_returns or "critic_lam" in trial.case.scalars):
            return self._predict(trial, hypothesis)
        style = (as_plain_returns,) if self.plain_returns and hypothesis.changes else ()
        other = hypothesis._replace(changes=hypothesis.changes + style)
        returns = self._predict(Trial(self._for_the_critic(trial.case)), other)["returns"]
        return self._predict(trial, hypothesis) | {"returns": returns}

    def _for_the_critic(self, case: Case) -> Case:
        """The case with the λ of the critic's target."""
        lam = 1.0 if self.plain_returns else case.scalars.get("critic_lam")
        if lam is None:
            return case
        return case.with_scalars(lam=lam).with_arrays(lam=np.full(case.shape, lam))

    def _predict(self, trial: Trial, hypothesis: Hypothesis) -> Outputs:
        if hypothesis.changes:
            return self.reference.evaluate(hypothesis.applied_to(self.reference.plan(trial.case)))
        if trial.reference_outputs is None:
            trial.reference_outputs = self.reference.expected(trial.case)
        return trial.reference_outputs

    def allowance(self, trial: Trial, expected: np.ndarray, hypothesis: Hypothesis) -> float:
        cases = dict.fromkeys([trial.case, self._for_the_critic(trial.case)])
        growth = max(self.reference.error_growth(case, bool(hypothesis.changes)) for case in cases)
        # Half precision cannot spare the bound's margin, which is a factor of 3 on these inputs.
        epsilon = self.epsilon / 3 if is_half_precision(self.epsilon) else self.epsilon
        size = self.reference.rounded_size(trial.case, max(trial.magnitude, self.floor))
        return tolerance.allowance(epsilon, growth, size, expected)

    def discrepancy(self, trial: Trial, hypothesis: Hypothesis) -> Discrepancy | None:
        """An entry that the hypothesis does not explain."""
        found = (tolerance.worst_discrepancy(*each) for each in self.comparisons(trial, hypothesis))
        return next(filter(None, found), None)

    def comparisons(self, trial: Trial, hypothesis: Hypothesis) -> Iterator[Comparison]:
        predicted = self.predict(trial, hypothesis)
        counted = self.reference.compared(trial.case)
        if trial.unsampled is not None:
            sampled = ~trial.unsampled
            sampled = (
                sampled[..., None] if predicted[self.reference.outputs[0]].ndim > 2 else sampled
            )
            counted = sampled if counted is None else counted & sampled
        if "sure" in predicted:  # A fault with a jump in it may go either way near the jump.
            counted = predicted["sure"] & (True if counted is None else counted)
        factor = hypothesis.factor(trial.case)
        for name, got in trial.outputs.items():
            expected = predicted[self.source_of(name)]
            allowed = self.allowance(trial, expected, hypothesis)
            if name == NORMALIZED:
                expected, allowed = normalization.nearest_normalized(
                    expected, got, allowed, counted
                )
            nearest = self.reference.nearest(
                hypothesis, trial.case, got, self.epsilon, self.scope.stated
            )
            expected, allowed = nearest or (expected, allowed)
            yield Comparison(name, factor * expected, got, factor * allowed, counted)

    def fits(self, trials: Iterable[Trial], hypothesis: Hypothesis) -> bool:
        return not any(trial.problem or self.discrepancy(trial, hypothesis) for trial in trials)

    def scaled(self, hypothesis: Hypothesis, trial: Trial) -> list[Hypothesis]:
        """The hypothesis at each scale that the reference allows, judging by this trial."""
        scales = self.reference.scales(
            lambda: self.predict(trial, hypothesis), trial.outputs, trial.case
        )
        return [hypothesis._replace(scale=scale) for scale in scales]

    def with_subject(self, subject: Subject) -> "CheckContext":
        scope = replace(self.scope, asked=frozenset(subject.views.values()))
        return replace(self, subject=subject, scope=scope)

    def with_form(self, **changes: Any) -> "CheckContext":
        return replace(self, scope=replace(self.scope, form=replace(self.scope.form, **changes)))

    def at_precision(self, dtype: str) -> "CheckContext":
        return replace(self, epsilon=EPSILON[dtype])


def richest(cases: list[Case]) -> Case:
    """The first medium case, which holds every kind of end."""
    return max(cases, key=lambda case: min(case.shape[0], MEDIUM_STEPS))
