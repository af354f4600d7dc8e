"""Names the faults that a rollout shows.

The shared search proposes hypotheses: the reference with one or two faults, each in one of its
*forms* (ways to write it). This module accepts a hypothesis if it predicts every row (one timestep
of one environment), and could not do so by chance. The *baseline* is the reference with only the
faults that the user declared as intended, with `variant`.

To be fast, each form is first applied alone to a sample of rows. A form that breaks a right row
is rejected at once, and so is a pair that leaves a wrong row unchanged.

A row whose bootstrap was not saved cannot be checked against the baseline. It can still show a
fault, if the saved result implies exactly the bootstrap that the fault would use, such as 0.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from tdref.oracle.audit import residuals
from tdref.oracle.audit.chance import MOST_CHANCE, chance_of_bootstraps
from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.excerpts import Excerpt
from tdref.oracle.audit.rollout import LAST_END_NAMES
from tdref.oracle.diagnose.fit import Residuals
from tdref.oracle.diagnose.hypotheses import Hypothesis, Parameters
from tdref.oracle.diagnose.search import SearchResult, search, search_partial
from tdref.oracle.plan import Change, next_rows

# These faults change every row, so γ and λ must be fitted again under them.
_FAULTS_OF_EVERY_ROW = ("decay-missing-gamma", "first-hop-missing-lambda")
# These faults would also change rows that can be checked.
_FAULTS_OF_CHECKED_ROWS = (*_FAULTS_OF_EVERY_ROW, "done-flag-off-by-one")
# A form changes a row if it moves it by the first number of rounding allowances, and breaks a
# right row if it moves it by the second. The gap keeps a true fault from being rejected early.
_CHANGES_ROW, _BREAKS_ROW = 1e-3, 4
# With more than this many rows inside episodes, and this share, faults at the ends cannot have
# misled the fit of γ and λ.
_MANY_ORDINARY_ROWS, _LARGE_ORDINARY_SHARE = 100, 0.7


def find_faults(context: AuditContext, most: int) -> SearchResult:
    """Up to `most` faults that explain every row, or else one fault that explains some rows.

    That single fault is looked for whatever `most` is, even if it is 0.
    """
    tester, faults, declared = _HypothesisTester(context), context.faults, context.declared
    if context.agrees:  # Then only the rows that could not be checked can show a fault.
        if (context.row_results(context.baseline).checked == context.rollout.kept).all():
            return SearchResult()
        ruled_out = set(_FAULTS_OF_CHECKED_ROWS) - set(declared)
        faults = {name: fault for name, fault in faults.items() if name not in ruled_out}
    elif found := search(faults, tester.match, declared=declared, most=most):
        return found
    found = search_partial(faults, lambda each: tester.match_partly(each)[1], declared=declared)
    with_parameters = [tester.match_partly(hypothesis)[0] for hypothesis in found.hypotheses]
    return replace(found, hypotheses=with_parameters, explains_all=context.agrees)


class _HypothesisTester:
    def __init__(self, context: AuditContext) -> None:
        self._context, self._baseline = context, context.baseline
        # The context's sample grows during the search. The quick tests keep to this one.
        self._first_sample, self._first_residuals = (
            context.sample,
            context.residuals(self._baseline),
        )
        self._wrong_rows_changed = cache(self._find_wrong_rows_changed)
        self._parameters_under = cache(self._fit_parameters_under)

    def match(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """The hypothesis with its parameters if it explains every row, or else None."""
        context, changed = self._context, self._changes_of_new_faults(hypothesis)
        of_every_row = [name for name in changed if name in _FAULTS_OF_EVERY_ROW]
        may_refit = len(changed) == 1 and not self._is_fit_reliable
        if not may_refit and not _could_explain_sample(changed):
            return None
        hypothesis = hypothesis._replace(parameters=self._parameters_under(*of_every_row))
        if not context.fits_sample(hypothesis):
            if not may_refit:
                return None
            hypothesis = context.fit.solve(hypothesis, robust=False)
            if not context.fits_sample(hypothesis):
                return None
            hypothesis = context.fit.round_rates(hypothesis)
        most_chance = MOST_CHANCE ** len(changed)  # Far more pairs are tried than single faults.
        for each in self._with_each_kind_of_end(hypothesis):
            if context.fits_all_rows(each) and self._evidence_for(each)[1] < most_chance:
                return each
        return None

    def match_partly(self, hypothesis: Hypothesis) -> tuple[Hypothesis, np.ndarray]:
        """The hypothesis with its parameters, and the indices of the sample rows that it explains.

        There are none unless it is exactly right on every row that it changes.
        """
        if all(rows is not None for rows in self._changes_of_new_faults(hypothesis).values()):
            candidate = hypothesis._replace(parameters=self._baseline.parameters)
            for each in self._with_each_kind_of_end(candidate):
                rows, chance = self._evidence_for(each)
                if chance < MOST_CHANCE and self._leaves_other_errors_alone(each):
                    return each, np.flatnonzero(rows)
        return hypothesis, np.zeros(0, int)

    def _leaves_other_errors_alone(self, hypothesis: Hypothesis) -> bool:
        """Whether the rows that stay wrong are a minority, and are as wrong as they were."""
        before = self._context.row_results(
            self._baseline._replace(parameters=hypothesis.parameters)
        )
        after = self._context.row_results(hypothesis)
        # If most rows stay wrong, as in a result that is all 0, a few rows would fit any fault.
        is_minority = after.wrong.sum() < after.checked.sum() / 2
        return bool(is_minority) and np.allclose(
            after.errors[after.wrong], before.errors[after.wrong], equal_nan=True
        )

    def _changes_of_new_faults(self, hypothesis: Hypothesis) -> dict[str, np.ndarray | None]:
        """`_find_wrong_rows_changed` for each of the hypothesis's undeclared faults."""
        return {
            name: self._wrong_rows_changed(form)
            for name, form in zip(hypothesis.names, hypothesis.changes, strict=True)
            if name not in self._context.declared
        }

    def _find_wrong_rows_changed(self, form: Change) -> np.ndarray | None:
        """For each wrong row of the sample, whether a form changes it. None if it breaks a row."""
        base = self._first_residuals
        with_form = self._baseline._replace(changes=(*self._baseline.changes, form))
        movement = np.abs(residuals.errors(self._first_sample, with_form) - base.errors)
        is_right = base.checked & ~base.wrong
        if ((movement > _BREAKS_ROW * base.allowed).any(0) & is_right).any():
            return None
        return (movement > _CHANGES_ROW * base.allowed).any(0)[base.wrong]

    def _fit_parameters_under(self, *faults: str) -> Parameters:
        if not faults:
            return self._baseline.parameters
        usual_form = next(self._context.hypotheses(*faults))
        return self._context.fitted(usual_form).parameters

    @cached_property
    def _is_fit_reliable(self) -> bool:
        """Whether the baseline's parameters hold under any fault that acts only at episode ends."""
        rollout, parameters = self._context.rollout, self._baseline.parameters
        if "offset" in rollout.fitted_scaling and parameters.gamma * parameters.lam == 1:
            return False  # With no decay, an offset cancels in every row but an episode's last.
        ordinary = rollout.kept & ~rollout.ends & next_rows(rollout.kept, False)
        enough = max(_MANY_ORDINARY_ROWS, _LARGE_ORDINARY_SHARE * rollout.kept.sum())
        return not rollout.free_parameters or ordinary.sum() > enough

    def _with_each_kind_of_end(self, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
        """The hypothesis under each guess at the ends that have only a `done` flag."""
        rollout = self._context.rollout
        if rollout.unknown_end.any():
            yield hypothesis.with_parameters(ends="terminated")
            if rollout.no_episode_ends_early:
                yield hypothesis.with_parameters(ends="truncated")
        yield hypothesis

    def _evidence_for(self, hypothesis: Hypothesis) -> tuple[np.ndarray, float]:
        """The sample rows that it predicts and the baseline does not, and the chance of that."""
        context, sample = self._context, self._context.sample
        own = context.residuals(hypothesis)
        predicted = own.checked & ~own.wrong
        if own.checked.sum() <= len(context.rollout.free_parameters):
            return predicted, 1.0  # The fit alone could match so few rows.

        parameters = hypothesis.parameters._replace(ends="unknown")
        if parameters == self._baseline.parameters and sample is self._first_sample:
            base = self._first_residuals
        else:
            base = context.residuals(self._baseline._replace(parameters=parameters))
        # A row that is off by e is hit by a random guess with a chance of about allowance / e.
        corrected = predicted & base.wrong
        chance = np.fmin(own.allowed / np.abs(base.errors), 1).min(0)[corrected].prod()

        bootstraps, tolerance = _implied_bootstraps(sample, base, parameters)
        suspicious = (
            predicted & ~base.checked & ~_is_normal_bootstrap(sample, bootstraps, tolerance)
        )
        chance *= chance_of_bootstraps(sample, suspicious, bootstraps, tolerance)
        return corrected | suspicious, chance


def _could_explain_sample(changed: dict[str, np.ndarray | None]) -> bool:
    """Whether these faults break no right row, and between them change every wrong one."""
    local = [rows for name, rows in changed.items() if name not in _FAULTS_OF_EVERY_ROW]
    harmless = [rows for rows in local if rows is not None]
    if len(harmless) < len(local):
        return False
    return len(local) < len(changed) or bool(np.any(harmless, 0).all())


def _implied_bootstraps(
    sample: Excerpt, base: Residuals, parameters: Parameters
) -> tuple[np.ndarray, np.ndarray]:
    """The next value with which correct code would give each saved row, and its tolerance."""
    weight = parameters.gamma
    if next(iter(sample.outputs)) == sample.rollout.scaled_output:
        weight *= parameters.gain
    assumed = np.where(sample.inputs["terminated"], 0, sample.inputs["next_values"])
    return assumed + base.errors[0] / weight, base.allowed[0] / weight


def _is_normal_bootstrap(
    sample: Excerpt, bootstraps: np.ndarray, tolerance: np.ndarray
) -> np.ndarray:
    """The rows at which a correct run has a reason to use exactly this bootstrap."""
    rollout, inputs = sample.rollout, sample.inputs

    def equals(value: np.ndarray | float) -> np.ndarray:
        return np.abs(bootstraps - value) <= tolerance

    may_be_terminal = sample.unknown_end.copy()
    may_be_terminal[-1] |= rollout.names.isdisjoint(LAST_END_NAMES)
    is_terminal = equals(0) & may_be_terminal
    is_saved_value = equals(inputs["next_values"]) & ~sample.missing_bootstrap
    is_autoreset = equals(next_rows(inputs["values"], np.nan)) & rollout.may_have_autoreset_rows
    return is_terminal | is_saved_value | is_autoreset
