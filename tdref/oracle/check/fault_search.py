"""Holds the trials of a check against hypotheses, for the search."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose import search, tolerance
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS

_SEEDS = 4
_WITNESSES = 3  # Cases of several episodes that a fault must explain, if it does not explain all.
# Faults get a wider allowance. One that changes nothing must not match for that reason.
_UNCHANGED = (lambda plan: plan,)


def most_telling_first(trials: Iterable[Trial]) -> list[Trial]:
    """The answered trials, in the order that refutes a hypothesis soonest."""
    answered = [trial for trial in trials if trial.problem is None]
    return sorted(answered, key=lambda trial: trial.case.shape[0] != MEDIUM_STEPS)


def _hypotheses(context: CheckContext, names: Iterable[str]) -> Iterator[Hypothesis]:
    reference, names = context.reference, set(names)
    faults = (fault for name, fault in reference.faults.items() if name in names)
    return search.hypotheses(faults, reference.styles(context.scope.asked))


def _match(context: CheckContext, trials: list[Trial], unscaled: Hypothesis) -> Hypothesis | None:
    """The hypothesis at a scale that explains every trial. Reorders `trials` to fail faster."""
    probe = next((trial for trial in trials if trial.case.shape[0] == MEDIUM_STEPS), trials[0])
    for hypothesis in context.scaled(unscaled, probe):
        k = next((k for k, t in enumerate(trials) if context.discrepancy(t, hypothesis)), None)
        if k is None:
            return hypothesis
        if k > 1:
            trials.insert(1, trials.pop(k))
    return None


def matching(context: CheckContext, trials: list[Trial], names: Iterable[str]) -> Hypothesis | None:
    """A form of these faults that explains every trial."""
    match = partial(_match, context, list(trials))
    return next(filter(None, map(match, _hypotheses(context, names))), None)


def nearest(context: CheckContext, trials: list[Trial], names: Sequence[str]) -> Hypothesis:
    """The form of the declared faults that the subject is held to."""
    if not trials:
        return next(_hypotheses(context, names))
    found = matching(context, trials, names)
    if found is None:
        sample = trials[:: max(1, len(trials) // 24)]
        return min(
            (t for each in _hypotheses(context, names) for t in context.scaled(each, trials[0])),
            key=lambda hypothesis: sum(bool(context.discrepancy(t, hypothesis)) for t in sample),
        )
    # Some forms change nothing for this reference. A subject must show what it declares.
    for name in names:
        if matching(context, trials, set(names) - {name}):
            own = context.reference.faults[name].forms
            for form in own:
                swapped = tuple(form if each in own else each for each in found.changes)
                if not context.fits(trials, found._replace(changes=swapped)):
                    return found._replace(changes=swapped)
    return found


def faults(
    context: CheckContext,
    trials: list[Trial],
    declared: Sequence[str],
    most: int = 2,
    standard: Hypothesis | None = None,
) -> search.SearchResult:
    """The further faults that the trials show.

    Given the `standard` that the subject was held to, a fault may explain only part of the rest.
    """
    reference, match = context.reference, partial(_match, context, list(trials))
    if not declared and match(Hypothesis(changes=_UNCHANGED)):
        return search.SearchResult()
    styles = reference.styles(context.scope.asked)
    found = search.search(reference.faults, match, declared=declared, styles=styles, most=most)
    if found or standard is None:
        return found
    mends = cache(_mending(context, standard))
    rivals = list(filter(mends, search.with_one_more_fault(reference.faults, declared, styles)))

    def mends_beside_rivals(hypothesis: Hypothesis) -> set[int]:
        """One fault can hide what refutes another, so it must leave each rival's cases intact."""
        if not mends(hypothesis):
            return set()
        for rival in rivals:
            first, second = sorted([hypothesis, rival], key=rivals.index)
            both = Hypothesis(changes=tuple(dict.fromkeys(first.changes + second.changes)))
            if rival.names != hypothesis.names and not mends(rival) - mends(hypothesis) <= mends(
                both
            ):
                return set()
        return mends(hypothesis)

    found = search.search_partial(
        reference.faults, mends_beside_rivals, declared=declared, styles=styles
    )
    return replace(found, hypotheses=[t._replace(scale=standard.scale) for t in found.hypotheses])


def _mending(context: CheckContext, standard: Hypothesis) -> Callable[[Hypothesis], set[int]]:
    """The trials that show a fault to be real, though one without a name acts beside it.

    Many faults agree on a short case, on one pattern of ends, or at one value of a scalar. So a
    fault must explain longer cases exactly, which differ in all of those, and spoil no right entry.
    """

    def right_entries(trial: Trial, hypothesis: Hypothesis) -> np.ndarray:
        comparisons = context.comparisons(trial, hypothesis._replace(scale=standard.scale))
        return ~np.array([tolerance.wrong_entries(*each[1:]) for each in comparisons])

    standard = standard._replace(changes=standard.changes + _UNCHANGED)
    judged = [(trial, right_entries(trial, standard)) for trial in _ordinary_trials(context)]
    wrong = [trial for trial, right in judged if not right.all()]

    def mends(hypothesis: Hypothesis) -> set[int]:
        mended = []
        for trial, right in judged:
            explained = right_entries(trial, hypothesis)
            if (right & ~explained).any():
                return set()
            if explained.all() and right.any() and not right.all():
                mended.append(trial)
        is_enough = len(mended) >= _WITNESSES and _varying(mended) >= _varying(wrong)
        return set(map(id, mended)) if is_enough else set()

    return mends


def _ordinary_trials(context: CheckContext) -> list[Trial]:
    """Fresh trials, each with other ends, where no rate or repeated number can hide a term."""
    by_ends: dict[object, Case] = {}
    for seed in range(context.scope.seed, context.scope.seed + _SEEDS):
        scope = replace(context.scope, seed=seed, max_steps=MEDIUM_STEPS)
        for case in replace(context, scope=scope).cases():
            rates = {"gamma", "lam", "alpha"} & {*case.scalars, *case.rows}
            terms = case.raw(case.terms()[0])
            if (
                case.shape[0] == MEDIUM_STEPS >= case.shape[1]
                and np.unique(terms).size > 0.9 * terms.size
                and all(0.01 < np.mean(case.raw(name)) < 1 for name in rates)
            ):
                flags = b"".join(x.tobytes() for x in case.rows.values() if x.dtype == bool)
                by_ends.setdefault(flags or case, case)
    return most_telling_first(map(context.attempt, by_ends.values()))


def _varying(trials: list[Trial]) -> set[str]:
    first = trials[0].case.scalars
    return {k for t in trials for k, value in t.case.scalars.items() if value != first.get(k)}
