"""Gives names from the fault catalogue to the wrong results of a function (the subject).

A hypothesis is the reference with some known faults applied, and each fault has several forms,
since it can be written in several ways. A trial is one call of the subject. The shared search in
`diagnose.search` lists the hypotheses; this module tests each of them on the trials.

If no hypothesis predicts every trial, one known fault may still act beside an unknown one.
`_PartialExplanations` decides that, by much stricter rules, since a wrong name is worse than none.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import search
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import SearchResult
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS
from tdref.oracle.formula import GREEK
from tdref.oracle.plan import Plan

_TRIALS_FOR_RANKING = 24  # Enough to choose between the forms of a declared fault.

# For a fault that explains only some of the wrong results:
_SEEDS = 4  # New cases are generated from this many seeds.
_LEAST_EXPLAINED = 3  # It must predict this many of them exactly.
_LEAST_RATE = 0.01  # A γ, λ or α near 0 would hide the terms that it multiplies.
_LEAST_DISTINCT_SHARE = 0.9  # Equal rewards would hide which of them is used.
_LARGEST_MEDIAN_REWARD = 6  # Larger rewards reach every clip, so different clips would look alike.


def _no_change(plan: Plan) -> Plan:
    """A hypothesis with any change gets a wider tolerance. This change gives it that alone."""
    return plan


def most_informative_first(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that returned numbers. Those of medium length refute a hypothesis soonest."""
    answered = [trial for trial in trials if trial.problem is None]
    return sorted(answered, key=lambda trial: trial.case.shape[0] != MEDIUM_STEPS)


def matching_hypothesis(
    context: CheckContext, trials: list[Trial], names: Iterable[str]
) -> Hypothesis | None:
    """A hypothesis with exactly the faults in `names` that predicts every trial."""
    trials = list(trials)  # `_match` reorders it.
    for hypothesis in _hypotheses_with(context, names):
        if matched := _match(context, trials, hypothesis):
            return matched
    return None


def expected_behaviour(
    context: CheckContext, trials: list[Trial], declared: Sequence[str]
) -> Hypothesis:
    """What the subject should compute: the reference, with the faults that the user declared."""
    if not trials:
        return next(_hypotheses_with(context, declared))
    matched = matching_hypothesis(context, trials, declared)
    if matched is None:
        return _with_fewest_wrong_trials(context, trials, declared)

    # Some forms of a fault change nothing for this reference. A subject that lacks a declared
    # fault must not pass through such a form, so expect a form that does change the results.
    for name in declared:
        if not matching_hypothesis(context, trials, set(declared) - {name}):
            continue
        forms = context.reference.faults[name].forms
        for form in forms:
            changes = tuple(form if change in forms else change for change in matched.changes)
            if not context.fits(trials, matched._replace(changes=changes)):
                return matched._replace(changes=changes)
    return matched


def find_faults(
    context: CheckContext, trials: list[Trial], declared: Sequence[str], most: int = 2
) -> SearchResult:
    """The fewest faults, at most `most` besides the declared ones, that predict every trial."""
    match = partial(_match, context, list(trials))
    if not declared and match(Hypothesis(changes=(_no_change,))):
        return SearchResult()  # The errors are so small that a harmless fault would match too.
    styles = context.reference.styles(context.scope.asked)
    faults = context.reference.faults
    return search.search(faults, match, declared=declared, styles=styles, most=most)


def find_partial_fault(
    context: CheckContext, expected: Hypothesis, declared: Sequence[str]
) -> SearchResult:
    """A fault that explains some of the differences from `expected`, but not all."""
    if not context.reference.allows_partial_names:
        return SearchResult()
    faults, styles = context.reference.faults, context.reference.styles(context.scope.asked)
    candidates = search.with_one_more_fault(faults, declared, styles)
    explanations = _PartialExplanations(context, expected, candidates)
    found = search.search_partial(
        faults, explanations.confirmed_trials, declared=declared, styles=styles
    )
    at_expected_scale = [each._replace(scale=expected.scale) for each in found.hypotheses]
    return replace(found, hypotheses=at_expected_scale)


def _hypotheses_with(context: CheckContext, names: Iterable[str]) -> Iterator[Hypothesis]:
    reference = context.reference
    return search.hypotheses_named(reference.faults, names, reference.styles(context.scope.asked))


def _match(context: CheckContext, trials: list[Trial], hypothesis: Hypothesis) -> Hypothesis | None:
    """The hypothesis, with its scale if it is for a loss, if it predicts every trial."""
    typical = next((each for each in trials if each.case.shape[0] == MEDIUM_STEPS), trials[0])
    for scaled in context.with_possible_scales(hypothesis, typical):
        for index, trial in enumerate(trials):
            if context.discrepancy(trial, scaled):
                if index > 1:  # Remember this counterexample, and try it early next time.
                    trials.insert(1, trials.pop(index))
                break
        else:
            return scaled
    return None


def _with_fewest_wrong_trials(
    context: CheckContext, trials: list[Trial], names: Sequence[str]
) -> Hypothesis:
    sample = trials[:: max(1, len(trials) // _TRIALS_FOR_RANKING)]

    def wrong_count(hypothesis: Hypothesis) -> int:
        return sum(context.discrepancy(trial, hypothesis) is not None for trial in sample)

    candidates = [
        scaled
        for hypothesis in _hypotheses_with(context, names)
        for scaled in context.with_possible_scales(hypothesis, trials[0])
    ]
    return candidates[0] if len(candidates) == 1 else min(candidates, key=wrong_count)


class _PartialExplanations:
    """Finds the wrong trials that a known fault predicts, while an unknown fault spoils others.

    Many faults give the same numbers on a short case, on one pattern of episode ends, or at one
    value of γ. So a fault must exactly predict several new cases that differ in all of those, and
    it must not mispredict any entry that the subject got right.
    """

    def __init__(
        self, context: CheckContext, expected: Hypothesis, candidates: Iterable[Hypothesis]
    ) -> None:
        self.context = context
        self.scale = expected.scale
        self.trials = most_informative_first(map(context.run_case, _generic_cases(context)))
        expected = expected._replace(changes=(*expected.changes, _no_change))
        self.expected = expected
        self.right_entries = [self._predicted_entries(trial, expected) for trial in self.trials]
        wrong = [index for index, right in enumerate(self.right_entries) if not right.all()]
        self.varied_in_wrong_trials = self._varied_scalars(wrong)
        self._cache: dict[Hypothesis, set[int]] = {}
        self.competitors = [each for each in candidates if self._explained_trials(each)]

    def confirmed_trials(self, hypothesis: Hypothesis) -> set[int]:
        """The indices of the trials that it explains, unless a competing fault contradicts it.

        If this fault is real, it is also present in the trials that only a competitor explains.
        So both faults together must still predict those trials.
        """
        explained = self._explained_trials(hypothesis)
        if not explained or not self._is_right_where_fault_is_idle(hypothesis):
            return set()
        for competitor in self.competitors:
            if competitor.names == hypothesis.names:
                continue
            first, second = sorted([hypothesis, competitor], key=self.competitors.index)
            both = Hypothesis(changes=tuple(dict.fromkeys(first.changes + second.changes)))
            only_by_competitor = self._explained_trials(competitor) - explained
            if not only_by_competitor <= self._explained_trials(both):
                return set()
        return explained

    def _is_right_where_fault_is_idle(self, hypothesis: Hypothesis) -> bool:
        """If the fault leaves some nonzero entries unchanged, the subject must get one right.

        For example, an absolute error has the gradient of a Huber loss wherever that clips. But it
        is wrong wherever a Huber loss does not clip, so it is no Huber loss.
        """
        is_ever_idle = False
        for trial, right in zip(self.trials, self.right_entries, strict=True):
            expected = self._predictions(trial, self.expected)
            is_nonzero = expected != 0
            if (right & is_nonzero).any():
                return True
            is_unchanged = self._predictions(trial, hypothesis) == expected
            is_ever_idle |= bool((is_unchanged & is_nonzero).any())
        return not is_ever_idle

    def _predictions(self, trial: Trial, hypothesis: Hypothesis) -> NDArray[np.float64]:
        comparisons = self.context.comparisons(trial, hypothesis._replace(scale=self.scale))
        return np.array([comparison.expected for comparison in comparisons])

    def _explained_trials(self, hypothesis: Hypothesis) -> set[int]:
        if hypothesis not in self._cache:
            self._cache[hypothesis] = self._find_explained_trials(hypothesis)
        return self._cache[hypothesis]

    def _find_explained_trials(self, hypothesis: Hypothesis) -> set[int]:
        explained = []
        for index, right in enumerate(self.right_entries):
            predicted = self._predicted_entries(self.trials[index], hypothesis)
            if (right & ~predicted).any():
                return set()
            is_partly_wrong = right.any() and not right.all()
            if is_partly_wrong and predicted.all():
                explained.append(index)
        is_varied_enough = self._varied_scalars(explained) >= self.varied_in_wrong_trials
        return set(explained) if len(explained) >= _LEAST_EXPLAINED and is_varied_enough else set()

    def _predicted_entries(self, trial: Trial, hypothesis: Hypothesis) -> NDArray[np.bool_]:
        comparisons = self.context.comparisons(trial, hypothesis._replace(scale=self.scale))
        return ~np.array([comparison.wrong_entries() for comparison in comparisons])

    def _varied_scalars(self, indices: list[int]) -> set[str]:
        """The names of the numbers, such as γ or n, that differ between these trials."""
        scalars = [self.trials[index].case.scalars for index in indices]
        return {name for each in scalars for name in each if each[name] != scalars[0].get(name)}


def _generic_cases(context: CheckContext) -> list[Case]:
    """New cases of medium length, each with other episode ends, in which no term is hidden."""
    by_flags: dict[bytes | Case, Case] = {}
    for seed in range(context.scope.seed, context.scope.seed + _SEEDS):
        for case in filter(
            _is_generic, context.with_scope(seed=seed, max_steps=MEDIUM_STEPS).cases()
        ):
            flags = b"".join(rows.tobytes() for rows in case.rows.values() if rows.dtype == bool)
            by_flags.setdefault(flags or case, case)  # Cases without flags are all kept.
    return list(by_flags.values())


def _is_generic(case: Case) -> bool:
    steps, columns = case.shape
    if steps != MEDIUM_STEPS or columns > MEDIUM_STEPS:
        return False
    rewards = case.raw(case.terms()[0])
    if np.unique(rewards).size <= _LEAST_DISTINCT_SHARE * rewards.size:
        return False
    if np.median(np.abs(rewards)) > _LARGEST_MEDIAN_REWARD:
        return False
    rates = GREEK.keys() & {*case.scalars, *case.rows}
    return all(_LEAST_RATE < np.mean(case.raw(name)) < 1 for name in rates)
