"""Runs the function under test (the subject) on generated cases, and compares its outputs.

A trial is one call of the subject. A hypothesis says what the subject might compute: the
reference, with none or some known faults applied to it. `CheckContext.predict` gives the outputs
under a hypothesis, and `CheckContext.discrepancy` finds an entry where a trial differs from them
by more than rounding can explain.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.subject import Subject
from tdref.oracle.check.transition_loop import Arguments
from tdref.oracle.check.trial import Trial, call_subject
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

# The bound on rounding errors includes this safety factor. In half precision it is taken out
# again, since the bound would otherwise hide nearly every fault.
_SAFETY_FACTOR = 3


class OutputComparison(NamedTuple):
    """One output of a trial beside what a hypothesis predicts for it."""

    output: str
    expected: NDArray[np.float64]
    got: NDArray[np.float64]
    allowed: float  # The largest difference that rounding can explain.
    counted: NDArray[np.bool_] | None  # The entries to compare, or None for all of them.

    def wrong_entries(self) -> NDArray[np.bool_]:
        return tolerance.wrong_entries(self.expected, self.got, self.allowed, self.counted)


@dataclass(frozen=True)
class CheckContext:
    """One way to call the subject and to read its outputs. To try another way, make a copy.

    Attributes:
        subject: The user's function, and the input that each parameter receives.
        reference: What the subject is compared with.
        scope: The settings that decide which cases are generated.
        returns: The name of each of the subject's outputs, or None for one to ignore.
        epsilon: The machine epsilon of the precision at which outputs are compared.
        negate_outputs: Flip the sign of the outputs before comparing them.
        reverse_outputs: Reverse the outputs in time before comparing them.
        plain_returns: Expect its "returns" to be plain discounted returns, which ignore λ.
        least_magnitude: Allow for rounding as if the inputs were at least this large.
    """

    subject: Subject
    reference: Reference
    scope: Scope
    returns: tuple[str | None, ...]
    epsilon: float
    negate_outputs: bool = False
    reverse_outputs: bool = False
    plain_returns: bool = False
    least_magnitude: float = 0

    def with_subject(self, subject: Subject) -> "CheckContext":
        return replace(self, subject=subject).with_scope(asked=frozenset(subject.views.values()))

    def with_scope(self, **changes: Any) -> "CheckContext":
        return replace(self, scope=replace(self.scope, **changes))

    def with_form(self, **changes: Any) -> "CheckContext":
        """A copy with another layout, array library or type of flags."""
        return self.with_scope(form=replace(self.scope.form, **changes))

    def at_precision(self, dtype: str) -> "CheckContext":
        """A copy that passes the same inputs, but compares at the precision of `dtype`."""
        return replace(self, epsilon=EPSILON[dtype])

    @property
    def is_pipeline(self) -> bool:
        """Whether the subject takes the whole case, to play it through a collector or buffer."""
        return "case" in self.scope.asked

    def reference_output_for(self, output: str) -> str:
        """The reference's output that corresponds to this output of the subject."""
        return self.generator.normalized_source if output == NORMALIZED else output

    # Generating cases

    @cached_property
    def generator(self) -> CaseGenerator:
        return self.reference.generator(self.scope)

    def cases(self) -> Iterator[Case]:
        return filter(self._has_defined_result, self.generator.cases())

    def constrain(self, case: Case) -> Case | None:
        """An edited case, adjusted so that it is a valid input again, or None if it cannot be."""
        valid = self.generator.constrain(case)
        return valid if valid is not None and self._has_defined_result(valid) else None

    def _has_defined_result(self, case: Case) -> bool:
        """Normalising advantages that are all nearly equal would only amplify rounding errors."""
        if NORMALIZED not in self.returns:
            return True
        advantages = self.reference.expected(case)[self.reference_output_for(NORMALIZED)]
        allowed = self.allowed_error(Trial(case), advantages, Hypothesis())
        counted = self.reference.compared(case)
        return normalization.has_spread(
            advantages if counted is None else advantages[counted], allowed
        )

    # Running the subject

    def run_all_cases(self) -> list[Trial]:
        """Run every case. A few run again, to reveal state that is kept between calls."""
        cases = list(self.cases())
        if not cases:
            return []
        return [self.run_case(case) for case in (cases[0], *cases, typical_case(cases), cases[0])]

    def run_case(self, case: Case, arguments: Arguments | None = None) -> Trial:
        if arguments is None:
            arguments = self.subject.arguments(case)
        return call_subject(self.subject, arguments, case, self._read_result)

    def _read_result(self, result: object, arguments: Arguments, case: Case) -> Trial:
        """Convert what the subject returned to named NumPy arrays. Raises if that is impossible."""
        by_view = {view: arguments[parameter] for parameter, view in self.subject.views.items()}
        if self.subject.loop and isinstance(result, list) and len(self.returns) > 1:
            result = tuple(map(list, zip(*result, strict=True)))  # One list for each output.
        parts = self._split_outputs(result, case)
        field_names = getattr(parts, "_fields", ())
        trial = Trial(case, field_names=field_names, is_pipeline=self.is_pipeline)
        for name, part in zip(self.returns, parts, strict=True):
            if name is None:
                continue
            output = self.reference.read(part, by_view, case)
            if self.negate_outputs:
                output = -output
            if self.reverse_outputs:
                output = output[::-1]
            trial.outputs[name] = output
            # A pipeline masks the timesteps that it never produced.
            if isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part):
                mask = self.reference.read(part.mask, by_view, case)
                rows = np.asarray(mask.reshape(*case.shape, -1).any(-1))
                trial.unsampled = rows if trial.unsampled is None else rows | trial.unsampled
        return trial

    def _split_outputs(self, result: object, case: Case) -> Sequence[object]:
        count = len(self.returns)
        if count == 1:
            # On a case of one step, `(x,)` is a sequence of one result, not a tuple of outputs.
            if isinstance(result, tuple) and len(result) == 1 and case.shape[0] > 1:
                return result
            return (result,)
        if not isinstance(result, tuple | list) or len(result) != count:
            raise ValueError(f"expected {count} outputs, {self.returns}")
        return result

    # Predicting outputs

    def predict(self, trial: Trial, hypothesis: Hypothesis) -> Outputs:
        """The outputs that the subject would give on the trial's case, if the hypothesis holds."""
        outputs = self._evaluate(trial, hypothesis)
        critic_case = self._with_critic_lambda(trial.case)
        if critic_case is trial.case:
            return outputs
        if self.plain_returns and hypothesis.changes:
            hypothesis = hypothesis._replace(changes=(*hypothesis.changes, as_plain_returns))
        return outputs | {"returns": self._evaluate(Trial(critic_case), hypothesis)["returns"]}

    def _with_critic_lambda(self, case: Case) -> Case:
        """The case with the λ of the critic's targets, where that differs from the advantages'."""
        lam = 1.0 if self.plain_returns else case.scalars.get("critic_lam")
        if lam is None:
            return case
        return case.with_scalars(lam=lam).with_arrays(lam=np.full(case.shape, lam))

    def _evaluate(self, trial: Trial, hypothesis: Hypothesis) -> Outputs:
        if hypothesis.changes:
            if trial.plan is None:
                trial.plan = self.reference.plan(trial.case)
            return self.reference.evaluate(hypothesis.applied_to(trial.plan))
        if trial.reference_outputs is None:
            trial.reference_outputs = self.reference.expected(trial.case)
        return trial.reference_outputs

    # Comparing outputs

    def fits(self, trials: Iterable[Trial], hypothesis: Hypothesis) -> bool:
        """Whether every trial returned the numbers that the hypothesis predicts."""
        return not any(trial.problem or self.discrepancy(trial, hypothesis) for trial in trials)

    def discrepancy(self, trial: Trial, hypothesis: Hypothesis) -> Discrepancy | None:
        """The worst entry of the first output that differs from the hypothesis, if any does."""
        for comparison in self.comparisons(trial, hypothesis):
            if worst := tolerance.worst_discrepancy(*comparison):
                return worst
        return None

    def comparisons(self, trial: Trial, hypothesis: Hypothesis) -> Iterator[OutputComparison]:
        predicted = self.predict(trial, hypothesis)
        counted = self._entries_to_compare(trial, predicted)
        loss_scale = hypothesis.factor(trial.case)
        for name, got in trial.outputs.items():
            expected = predicted[self.reference_output_for(name)]
            allowed = self.allowed_error(trial, expected, hypothesis)
            if name == NORMALIZED:
                expected, allowed = normalization.nearest_normalized(
                    expected, got, allowed, counted
                )
            # Where several results are right, as with different ε, compare with the nearest.
            if nearest := self.reference.nearest(
                hypothesis, trial.case, got, self.epsilon, self.scope.stated
            ):
                expected, allowed = nearest
            yield OutputComparison(name, loss_scale * expected, got, loss_scale * allowed, counted)

    def _entries_to_compare(self, trial: Trial, predicted: Outputs) -> NDArray[np.bool_] | None:
        counted = self.reference.compared(trial.case)
        if trial.unsampled is not None:
            sampled = ~trial.unsampled
            if predicted[self.reference.outputs[0]].ndim > 2:  # A distribution for each timestep.
                sampled = sampled[..., None]
            counted = sampled if counted is None else counted & sampled
        # A fault with a discontinuity marks the entries where rounding cannot flip its result.
        if "sure" in predicted:
            counted = predicted["sure"] if counted is None else counted & predicted["sure"]
        return counted

    def allowed_error(
        self, trial: Trial, expected: NDArray[np.float64], hypothesis: Hypothesis
    ) -> float:
        """The largest error in `expected` that a right subject could make by rounding."""
        cases = {trial.case, self._with_critic_lambda(trial.case)}
        growth = max(self.reference.error_growth(case, bool(hypothesis.changes)) for case in cases)
        epsilon = self.epsilon / _SAFETY_FACTOR if is_half_precision(self.epsilon) else self.epsilon
        size = self.reference.rounded_size(trial.case, max(trial.magnitude, self.least_magnitude))
        return tolerance.allowance(epsilon, growth, size, expected)

    def with_possible_scales(self, hypothesis: Hypothesis, trial: Trial) -> list[Hypothesis]:
        """The hypothesis at each scale that this trial suggests: a loss may be a sum or a mean."""
        scales = self.reference.scales(
            lambda: self.predict(trial, hypothesis), trial.outputs, trial.case
        )
        return [hypothesis._replace(scale=scale) for scale in scales]


def typical_case(cases: list[Case]) -> Case:
    """The first case of at least medium length. It contains every kind of episode end."""
    return max(cases, key=lambda case: min(case.shape[0], MEDIUM_STEPS))
