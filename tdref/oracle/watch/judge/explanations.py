"""Finds the formula, and the fewest known faults, under which every trained row is right.

The candidate formulas are ranked by the share of rows that they get right. Then simpler
explanations are tried before more complex ones: no fault, one fault, and two faults. A formula
whose numbers the script holds is tried before any formula with merely fitted numbers. If nothing
explains every row, the result is the nearest formula, with any one fault that explains a part.

A *trained row* is one entry of a training batch, and its value is the target or the weight that the
script gave it. A formula that *counts steps* is that of a script which recognises a time limit by
the episode's length, and so takes tdref's early time limits for terminations.

A *hypothesis* is a formula's reference code with some faults applied. To be quick, each hypothesis
is tested on a few rows first, then on a sample, and only then on all.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tdref.oracle.diagnose.hypotheses import Fault, Hypothesis
from tdref.oracle.diagnose.search import SearchResult, hypotheses, search, search_partial
from tdref.oracle.watch.judge.comparisons import Comparison, ExactComparison, TrainedRows
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.formulas import TargetFormula
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters
from tdref.oracle.watch.judge.script_faults import SHIFTED_REWARDS, with_script_faults

_FEW_ROWS = 3  # Of the right rows, and as many of the wrong ones.
_SAMPLED_ROWS = 60  # Likewise.
_FORMULAS_TRIED_WITH_ONE_FAULT = 8
_FORMULAS_TRIED_WITH_STEP_COUNTING = 2
_FORMULAS_TRIED_QUICKLY = 2
# If even the best formula has this share of wrong rows, chance has decided the ranking.
NEARLY_ALL = 0.9
FORMULAS_RANKED_AGAIN = 16
# A fault is then named only if it leaves at most this share wrong. Otherwise nothing shows that the
# script means this formula.
_MOST_ROWS_LEFT_WRONG = 0.5
# A fault that explains only a part must explain this many rows, plus four times what chance would.
_FEWEST_EXPLAINED_ROWS = 3
_MARGIN_OVER_CHANCE = 4
# Some form of a shifted flag gives the same numbers as most faults of a one-step target. And if
# each update follows a whole episode, a fault in the rollout's last row looks like one at a time
# limit.
_FAULTS_THAT_IMITATE_OTHERS = {"done-flag-off-by-one", "last-value-dropped", "stale-last-value"}


@dataclass(frozen=True)
class Explanation:
    formula: TargetFormula
    faults: SearchResult  # Empty if nothing explains the rows. The formula is then the nearest.
    comparison: Comparison

    @property
    def explains_all(self) -> bool:
        return bool(self.faults) and self.faults.explains_all

    @property
    def hypothesis(self) -> Hypothesis:
        return self.faults.hypotheses[0] if self.faults else NO_FAULT


def explain(
    compare: Callable[[TargetFormula, TrainedRows], Comparison],
    rows: TrainedRows,
    formulas: Iterable[TargetFormula],
    known: Hyperparameters,
    *,
    most_faults: int = 2,
    likely: Hypothesis = NO_FAULT,
    samples_whole_updates: bool = False,
    is_quick: bool = False,
) -> Explanation | None:
    """The best explanation, or None if there is no formula.

    `likely` holds faults that were found elsewhere in the script. Formulas are ranked with them.
    `samples_whole_updates` is for a comparison that fits several numbers
    to each update, and so would match any few rows of it. With `is_quick`, faults are looked for
    only in the likeliest formulas.
    """
    search = _ExplanationSearch(compare, rows, formulas, known, likely, samples_whole_updates)
    return search.best(most_faults, is_quick)


class _ExplanationSearch:
    def __init__(
        self,
        compare: Callable[[TargetFormula, TrainedRows], Comparison],
        rows: TrainedRows,
        formulas: Iterable[TargetFormula],
        known: Hyperparameters,
        likely: Hypothesis,
        samples_whole_updates: bool,
    ) -> None:
        self._compare = compare
        self._rows = rows
        self._known = known
        self._likely = likely
        self._comparisons: dict[tuple[TargetFormula, int | None], Comparison] = {}
        self._samples_whole_updates = samples_whole_updates
        self._spread_rows = rows[:: len(rows) // (2 * _SAMPLED_ROWS) + 1]
        if samples_whole_updates:
            self._spread_rows = rows[rows.updates == rows.updates[0]][: 2 * _SAMPLED_ROWS]
        self._wrong_share = {
            formula: compare(formula, self._spread_rows).wrong(likely).mean()
            for formula in dict.fromkeys(formulas)
        }

    def best(self, most_faults: int, is_quick: bool) -> Explanation | None:
        is_fitted = {
            each: bool(each.unconfirmed_numbers(self._known)) for each in self._wrong_share
        }
        ranked = sorted(is_fitted, key=lambda each: (self._wrong_share[each], is_fitted[each]))
        confirmed = [formula for formula in ranked if not is_fitted[formula]]
        fitted = [formula for formula in ranked if is_fitted[formula]]
        for formulas in (confirmed, fitted):
            for formula, result in self._attempts(formulas, most_faults, is_quick):
                if result:
                    return Explanation(formula, result, self._on_all_rows(formula))
        return self._partial_explanation(ranked) if ranked else None

    def _attempts(
        self, ranked: list[TargetFormula], most_faults: int, is_quick: bool
    ) -> Iterator[tuple[TargetFormula, SearchResult]]:
        """Formulas with what was found for each, from the simplest explanations on."""
        for formula in ranked:
            for hypothesis in (NO_FAULT, self._likely) if self._wrong_share[formula] == 0 else ():
                if not self._on_all_rows(formula).wrong(hypothesis).any():
                    yield formula, SearchResult([hypothesis])

        tried = _FORMULAS_TRIED_QUICKLY if is_quick else _FORMULAS_TRIED_WITH_ONE_FAULT
        for formula in ranked[:tried]:
            yield formula, self._search(formula, most_faults=1)
        if is_quick:
            return
        counting_steps = [
            replace(formula, counts_steps=True)
            for formula in ranked[:_FORMULAS_TRIED_WITH_STEP_COUNTING]
        ]
        for formula in counting_steps:
            if self._if_all_right(formula, NO_FAULT):
                yield formula, SearchResult([NO_FAULT])
        for formula in counting_steps:
            yield formula, self._search(formula, most_faults=1)
        if ranked and most_faults > 1:
            yield ranked[0], self._search(ranked[0], most_faults)

    def _search(self, formula: TargetFormula, most_faults: int) -> SearchResult:
        result = search(
            self._faults(formula), partial(self._if_all_right, formula), most=most_faults
        )
        plainer = [h for h in result.hypotheses if _FAULTS_THAT_IMITATE_OTHERS.isdisjoint(h.names)]
        return SearchResult(plainer or result.hypotheses)

    def _faults(self, formula: TargetFormula) -> dict[str, Fault]:
        faults = with_script_faults(self._on_all_rows(formula).expected_targets.reference.faults)
        if formula.lam not in self._known.stated("lam"):  # A number with no name may be γλ itself.
            faults.pop("decay-missing-gamma", None)
        return faults

    def _if_all_right(self, formula: TargetFormula, hypothesis: Hypothesis) -> Hypothesis | None:
        for size in (_FEW_ROWS, _SAMPLED_ROWS):
            if self._on_sample(formula, size).wrong(hypothesis).any():
                return None
        return None if self._on_all_rows(formula).wrong(hypothesis).any() else hypothesis

    def _on_all_rows(self, formula: TargetFormula) -> Comparison:
        if (formula, None) not in self._comparisons:
            self._comparisons[formula, None] = self._compare(formula, self._rows)
        return self._comparisons[formula, None]

    def _on_sample(self, formula: TargetFormula, size: int) -> Comparison:
        """A comparison on about `size` distinct wrong rows, and as many right ones."""
        if (formula, size) not in self._comparisons and self._samples_whole_updates:
            self._comparisons[formula, size] = self._compare(formula, self._spread_rows)
        elif (formula, size) not in self._comparisons:
            is_wrong = self._on_all_rows(formula).wrong(NO_FAULT)
            distinct = np.sort(
                np.unique(self._rows.values.astype(np.float32), return_index=True)[1]
            )
            kinds = distinct[is_wrong[distinct]], distinct[~is_wrong[distinct]]
            sample = np.concatenate([rows[:: len(rows) // size + 1] for rows in kinds])
            self._comparisons[formula, size] = self._compare(formula, self._rows[sample])
        return self._comparisons[formula, size]

    def _partial_explanation(self, ranked: list[TargetFormula]) -> Explanation:
        formula = ranked[0]
        is_ranked_by_chance = self._wrong_share[formula] > NEARLY_ALL
        if is_ranked_by_chance:
            formula = min(
                ranked[:FORMULAS_RANKED_AGAIN], key=self._wrong_share_with_any_reward_shift
            )
        sample, result = self._on_sample(formula, _SAMPLED_ROWS), SearchResult()
        # A fitted scale spreads one row's error over the others, so no part of them would be exact.
        if isinstance(sample, ExactComparison):
            result = search_partial(self._faults(formula), _rows_explained_in(sample))
        comparison = self._on_all_rows(formula)
        if result and is_ranked_by_chance:
            still_wrong = comparison.wrong(result.hypotheses[0]).mean()
            if still_wrong > _MOST_ROWS_LEFT_WRONG:
                result = SearchResult()
        return Explanation(formula, result, comparison)

    def _wrong_share_with_any_reward_shift(self, formula: TargetFormula) -> float:
        comparison = self._compare(formula, self._spread_rows)
        return min(
            comparison.wrong(each).mean() for each in (NO_FAULT, *hypotheses([SHIFTED_REWARDS]))
        )


def _rows_explained_in(sample: ExactComparison) -> Callable[[Hypothesis], list[int]]:
    """A function that lists the wrong rows that a hypothesis explains, if that is convincing."""
    was_wrong = sample.wrong(NO_FAULT)
    # An error fades along a sum. Where it nears the tolerance, a false hypothesis fits rows too.
    was_plainly_wrong = was_wrong & sample.far_off(NO_FAULT)
    by_chance = sample.chance_of_match(NO_FAULT) * was_wrong.sum()
    fewest = _FEWEST_EXPLAINED_ROWS + _MARGIN_OVER_CHANCE * by_chance

    def explained_rows(hypothesis: Hypothesis) -> list[int]:
        is_wrong = sample.wrong(hypothesis)
        explained = np.flatnonzero(was_plainly_wrong & ~is_wrong).tolist()
        spoils_a_right_row = (is_wrong & ~was_wrong).any()
        return [] if spoils_a_right_row or len(explained) < fewest else explained

    return explained_rows
