"""Audits GRPO and RLOO, whose advantages compare each response's score with its group's.

The user does not say which estimator the run uses. So the saved advantages are compared with each
candidate: GRPO, RLOO, and GRPO without its division. The one with the fewest wrong entries is
reported, unless known faults explain the entries exactly under another.

A response whose score is NaN is left out of its group and must get an advantage of 0, as in TRL.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.context import RowResults
from tdref.oracle.audit.conversion import FLOAT32_EPSILON, as_scalar
from tdref.oracle.audit.excerpts import first_position
from tdref.oracle.audit.group_inputs import GroupInputs, parse_groups
from tdref.oracle.audit.loading import SavedRollout
from tdref.oracle.audit.report import Audit, BadRow
from tdref.oracle.case import Case
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import SearchResult, hypotheses_named, search
from tdref.oracle.diagnose.tolerance import wrong_entries
from tdref.oracle.families.base import Reference
from tdref.oracle.form import one_of
from tdref.oracle.references import REFERENCES

_USUAL_EPS = 1e-6  # For the expected value that a report shows. Any usual ε passes.
# For a pass, advantages must be this close to the exact ones, whatever rounding could explain.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-2, 1e-3
_NOISE_OF_EQUAL_SCORES = 0.15  # What float32 can make of a group of equal scores, with that ε.
_MOST_LONE_RESPONSES = 3  # More responses than this, all alone in their groups, suggest wrong ids.

_USE_FLOAT64 = "scores = scores.double()  # In your code, before the advantages are computed."


class _GroupComparison(NamedTuple):
    """One saved output beside what a hypothesis predicts, as [time, column]."""

    expected: np.ndarray
    wrong: np.ndarray
    allowance: float


@dataclass(frozen=True)
class _Candidate:
    """One estimator that the run may use.

    Attributes:
        inputs: What the run saved.
        score_name: The saved array that the scores come from: "scores" or "rewards".
        reference: GRPO or RLOO.
        divides: Whether GRPO divides by the group's standard deviation.
        epsilon: The machine epsilon that errors are judged by.
        ddof: The one ddof to accept for that deviation, or None to accept 0 or 1.
    """

    inputs: GroupInputs
    score_name: str
    reference: Reference
    divides: bool
    epsilon: float
    ddof: int | None = None

    @property
    def is_scored(self) -> np.ndarray:
        return ~np.isnan(self.inputs.scores[self.score_name])

    @property
    def group_sizes(self) -> np.ndarray:
        """How many scores each group has."""
        return np.bincount(self.inputs.group_of, self.is_scored).astype(int)

    def compare(self, hypothesis: Hypothesis, output: str) -> _GroupComparison:
        rollout, sequence_of, group_of, scores = self.inputs
        saved, kept = rollout.outputs[output].astype(float), rollout.kept
        # Take each sequence's first kept entry. Of several assignments, NumPy keeps the last.
        got = np.full(len(group_of), np.nan)
        got[sequence_of[kept][::-1]] = saved[kept][::-1]
        scored = self.is_scored
        case = Case(
            {"scores": scores[self.score_name][scored, None], "groups": group_of[scored, None]},
            {
                "scale": self.divides,
                "ddof": 1 if self.ddof is None else self.ddof,
                "eps": _USUAL_EPS,
            },
        )
        stated = () if self.ddof is None else ("ddof",)
        # A range of results is right. This gives the one that is nearest to the saved result.
        nearest = self.reference.nearest(hypothesis, case, got[scored, None], self.epsilon, stated)
        assert nearest is not None
        per_sequence, allowance = np.zeros(len(group_of)), nearest[1]
        per_sequence[scored] = nearest[0][:, 0]
        expected = per_sequence[sequence_of]
        return _GroupComparison(
            expected, wrong_entries(expected, saved, allowance, kept), allowance
        )

    def wrong(self, hypothesis: Hypothesis) -> np.ndarray:
        """The entries that are wrong in any saved output."""
        outputs = self.inputs.rollout.outputs
        return np.any([self.compare(hypothesis, name).wrong for name in outputs], 0)

    def baseline(self) -> Hypothesis:
        """The estimator with the declared faults only, written in the way that fits best."""
        forms = hypotheses_named(self.reference.faults, self.inputs.rollout.saved.declared)
        return min(forms, key=lambda hypothesis: self.wrong(hypothesis).sum())

    def find_faults(self) -> SearchResult:
        def match(hypothesis: Hypothesis) -> Hypothesis | None:
            return None if self.wrong(hypothesis).any() else hypothesis

        return search(self.reference.faults, match, declared=self.inputs.rollout.saved.declared)

    def is_close_to_exact(self, ddof: int) -> bool:
        """Whether it fits without the rounding allowance, which is wide if scores are close."""
        exact = (
            replace(self, epsilon=0.0, ddof=ddof).compare(self.baseline(), "advantages").expected
        )
        saved = self.inputs.rollout.outputs["advantages"]
        is_noise = np.maximum(np.abs(exact), np.abs(saved)) < _NOISE_OF_EQUAL_SCORES
        is_close = np.isclose(
            saved, exact, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE, equal_nan=True
        )
        return bool((is_noise | is_close)[self.inputs.rollout.kept].all())


def audit_groups(subject: str, saved: SavedRollout) -> Audit:
    inputs = parse_groups(saved)
    scale = bool(as_scalar("scale", saved.arrays["scale"])) if "scale" in saved.arrays else None
    candidate, found = _best_candidate(_candidates(inputs, scale))

    rollout, baseline = inputs.rollout, candidate.baseline()
    comparisons = {name: candidate.compare(baseline, name) for name in rollout.outputs}
    output = max(comparisons, key=lambda name: comparisons[name].wrong.any())
    comparison, got = comparisons[output], rollout.outputs[output]
    if "mask" not in saved.arrays and _only_padding_is_wrong(inputs, got, comparison.wrong):
        raise saved.missing_error("mask")

    wrong = candidate.wrong(baseline)
    report = Audit(
        subject=subject,
        reference=candidate.reference.name,
        compared=int(rollout.kept.sum()),
        declared=list(saved.declared),
        faults=found.names,
        trusted=[f"the run has {name} on purpose" for name in saved.declared],
        unread=list(rollout.saved.unread),
        _rollout=rollout,
        _results=RowResults(got - comparison.expected, wrong, rollout.kept),
    )
    if 1 not in candidate.group_sizes:
        report.not_covered.append("a group of one")
    if not wrong.any() and not got.any():
        report.not_covered.append("a group whose scores differ")
    if wrong.any():
        report.first_bad_row = _first_wrong_row(candidate, output, comparison)
        if np.isnan(inputs.scores[candidate.score_name]).any() and not found:
            report.hints.append(
                "Some scores are NaN. Leave each of those out of its group's mean and standard "
                "deviation, and give it an advantage of 0."
            )
    else:
        report.doubts = list(_doubts(candidate, scale))
    return report


def _candidates(inputs: GroupInputs, scale: bool | None) -> list[_Candidate]:
    """The estimators that the run may use, likeliest first."""
    grpo, rloo = REFERENCES["grpo_advantages"], REFERENCES["rloo_advantages"]
    estimators = [(grpo, True), (rloo, True), (grpo, False)] if scale is None else [(grpo, scale)]
    declared = inputs.rollout.saved.declared
    known = dict.fromkeys(name for reference, _ in estimators for name in reference.faults)
    for name in declared:
        one_of("variant", name, known)
    candidates = [
        _Candidate(inputs, score_name, reference, divides, epsilon)
        for epsilon in sorted({FLOAT32_EPSILON, inputs.rollout.epsilon})
        for score_name in inputs.scores
        for reference, divides in estimators
        if reference.faults.keys() >= set(declared)
    ]
    if not candidates:
        raise ValueError(
            f"variant is {list(declared)}, but no estimator has all of these: some belong to GRPO "
            "and some to RLOO. Declare only those of the estimator that the run uses."
        )
    return candidates


def _best_candidate(candidates: list[_Candidate]) -> tuple[_Candidate, SearchResult]:
    """One that fits; or else the one that the fewest faults explain; or else the nearest."""
    wrong_counts = [each.wrong(each.baseline()).sum() for each in candidates]
    nearest = candidates[np.argmin(wrong_counts)], SearchResult()
    if min(wrong_counts) == 0:
        return nearest
    explained = [(each, found) for each in candidates if (found := each.find_faults())]
    return min(explained, key=lambda pair: len(pair[1].hypotheses[0].names), default=nearest)


def _only_padding_is_wrong(inputs: GroupInputs, got: np.ndarray, wrong: np.ndarray) -> bool:
    """Whether there are unmasked tokens, and the wrong ones are all 0, as padding would be."""
    has_tokens = inputs.sequence_of.size > inputs.group_of.size
    if not has_tokens or not inputs.rollout.kept.all():
        return False
    return bool(got.any() and wrong.any() and not got[wrong].any())


def _first_wrong_row(candidate: _Candidate, output: str, comparison: _GroupComparison) -> BadRow:
    rollout, sequence_of, group_of, scores = candidate.inputs
    position = first_position(comparison.wrong)
    sequence = sequence_of[position]
    return BadRow(
        output=output,
        index=rollout.layout.saved_index(*position),
        got=float(rollout.outputs[output][position]),
        expected=float(comparison.expected[position]),
        allowance=comparison.allowance,
        inputs={
            "score": float(scores[candidate.score_name][sequence]),
            "group_size": int(candidate.group_sizes[group_of[sequence]]),
        },
    )


def _doubts(candidate: _Candidate, scale: bool | None) -> Iterator[Doubt]:
    """The reasons why advantages that all agree still cannot pass."""
    if candidate.epsilon > FLOAT32_EPSILON:
        reason = "The advantages agree only to half precision, which could hide a fault."
        yield Doubt(reason, _USE_FLOAT64)
    elif not (candidate.is_close_to_exact(ddof=1) or candidate.is_close_to_exact(ddof=0)):
        yield Doubt(
            "Some advantages are more than 1% off. The scores in their group are so close together "
            "that float32 rounding could cause this, but so could a fault.",
            _USE_FLOAT64,
        )
    if scale is None and not candidate.divides:
        yield Doubt(
            "Each advantage is the score minus its group's mean, and is not divided by the "
            "standard deviation. That is right for Dr. GRPO. If you meant RLOO, it is the fault "
            "baseline-includes-sample.",
            "scale=False,  # Command line: --no-scale. Only if you mean not to divide.",
        )
    sizes = candidate.group_sizes
    if sizes.max() == 1 and sizes.size > _MOST_LONE_RESPONSES:
        yield Doubt(
            "Every response is alone in its group, so no score is compared with another.",
            "groups=prompt_ids,  # The responses to one prompt must share an id.",
        )
    if candidate.score_name == "rewards" and "scores" in candidate.inputs.scores:
        yield Doubt(
            "The advantages come from each sequence's sum of `rewards`, not from `scores`.",
            "scores=rewards.sum(-1),  # Only if you mean that, as when the rewards include KL.",
        )
