"""Tests hypotheses about the code on one rollout: first on a sample of rows, then on all.

A hypothesis is the reference, perhaps with faults, and values for γ and λ. A row is one timestep
of one environment. The search for faults tries hundreds of hypotheses, and a rollout may have
millions of rows. So each hypothesis must first fit a small sample. If it then fails on other rows,
those counterexamples join the sample, where they reject similar hypotheses cheaply.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

import tdref
from tdref.oracle.audit import excerpts, residuals
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.diagnose.fit import RATES, ParameterFit, Residuals
from tdref.oracle.diagnose.hypotheses import Fault, Hypothesis, Parameters
from tdref.oracle.diagnose.search import hypotheses_named

_COUNTEREXAMPLES_KEPT = 2  # From each failure on the whole rollout.
_MOST_REFITS = 8  # Of the baseline, each after new counterexamples joined the sample.
_LEAST_SUM_GROWTH = 2  # A whole sum may always be off by this many single-row allowances.


class RowResults(NamedTuple):
    """How every row of a rollout compares with one hypothesis, as [time, column]."""

    errors: np.ndarray  # Of the output that is furthest off.
    wrong: np.ndarray
    checked: np.ndarray  # The rows that need nothing that was not saved.


class AuditContext:
    """One interpretation of a rollout, and what has been learned by testing it so far.

    Attributes:
        rollout: The interpretation.
        declared: The faults that the user says the run has on purpose.
        sample: The rows that a hypothesis is tested on first.
        faults: The faults that a hypothesis may have, by name.
    """

    def __init__(self, rollout: ParsedRollout) -> None:
        self.rollout, self.faults = rollout, dict(rollout.faults)
        self.declared = [name for name in rollout.saved.declared if name in self.faults]
        # Normalised advantages are about 1 in size.
        gain = 1 / rollout.magnitude if "gain" in rollout.fitted_scaling else 1.0
        self._first_guess = Hypothesis(parameters=Parameters(gain=gain)).with_parameters(
            **rollout.rates
        )
        self._positions = excerpts.representative_positions(rollout)
        self.sample = excerpts.around(rollout, self._positions)
        self._recent_results: list[tuple[Hypothesis, RowResults]] = []
        for name in self.declared:
            self.faults[name] = self._without_invisible_forms(self.faults[name])

    @cached_property
    def baseline(self) -> Hypothesis:
        """The reference with only the declared faults, with the forms, γ and λ that fit best."""
        forms = list(self.hypotheses())
        best = self.fitted(forms[0])
        for _ in range(_MOST_REFITS):
            if len(forms) > 1:
                rivals = [form._replace(parameters=best.parameters) for form in forms]
                best = self.fitted(min(rivals, key=lambda each: self.residuals(each).wrong.sum()))
            if not self.fits_sample(best) or self.fits_all_rows(best):
                break
            best = self.fitted(best)  # The sample has grown, and may determine the numbers better.
        return best

    @cached_property
    def agrees(self) -> bool:
        """Whether the baseline explains every row that can be checked."""
        return self.fits_all_rows(self.baseline)

    @property
    def fit(self) -> ParameterFit:
        rollout = self.rollout
        return ParameterFit(self, rollout.free_parameters, rollout.magnitude, rollout.epsilon)

    def hypotheses(self, *other_faults: str) -> Iterator[Hypothesis]:
        """Every way to write the declared faults together with these."""
        return hypotheses_named(self.faults, (*self.declared, *other_faults))

    def fitted(self, hypothesis: Hypothesis) -> Hypothesis:
        """The hypothesis with the parameters that most rows of the sample agree on."""
        start = hypothesis._replace(parameters=self._first_guess.parameters)
        hypothesis = self.fit.solve(start, robust=False)
        if self.rollout.free_parameters and not self.fits_sample(hypothesis):
            hypothesis = self.fit.solve(start, robust=True)
        return self.fit.round_rates(hypothesis)

    def errors(self, hypothesis: Hypothesis) -> np.ndarray:
        """The errors on the sample."""
        return residuals.errors(self.sample, hypothesis)

    def residuals(self, hypothesis: Hypothesis) -> Residuals:
        """The errors on the sample, with what rounding allows."""
        return residuals.residuals(self.sample, hypothesis)

    def fits_sample(self, hypothesis: Hypothesis) -> bool:
        return not self.residuals(hypothesis).wrong.any()

    def fits_all_rows(self, hypothesis: Hypothesis) -> bool:
        """Whether it explains every row that can be checked. Counterexamples join the sample."""
        if not self.fits_sample(hypothesis):
            return False
        wrong = self.row_results(hypothesis).wrong
        if wrong.any():
            self._positions += excerpts.evenly_spaced(wrong, _COUNTEREXAMPLES_KEPT)
            self.sample = excerpts.around(self.rollout, self._positions)
        return not wrong.any()

    def row_results(self, hypothesis: Hypothesis) -> RowResults:
        """Tests every row. Results are large, so only those of the last two hypotheses are kept."""
        known = [results for each, results in self._recent_results if each == hypothesis]
        others = [pair for pair in self._recent_results if pair[0] != hypothesis]
        results = known[0] if known else self._test_every_row(hypothesis)
        self._recent_results = [*others[-1:], (hypothesis, results)]
        return results

    def _test_every_row(self, hypothesis: Hypothesis) -> RowResults:
        shape, largest_allowance = self.rollout.shape, 0.0
        errors = np.zeros(shape, np.float32)
        wrong, checked = np.zeros(shape, bool), np.zeros(shape, bool)
        for block in excerpts.blocks(self.rollout):
            found, counted = residuals.residuals(block, hypothesis), block.counted.any(1)
            rows = block.times[counted], block.columns
            errors[rows] = _worst_output(found)[counted]
            wrong[rows], checked[rows] = found.wrong[counted], found.checked[counted]
            largest_allowance = found.allowed[:, found.checked].max(initial=largest_allowance)
        if self.rollout.rates.keys() == set(RATES) and not wrong.any():
            # Errors that are each small enough for rounding must not add up to a large one.
            growth = residuals.rounding_growth(self.rollout, hypothesis.parameters)
            bound = largest_allowance * max(_LEAST_SUM_GROWTH, growth)
            wrong = checked & (np.abs(self._summed(np.where(checked, errors, 0))) > bound)
        return RowResults(errors, wrong, checked)

    def _summed(self, errors: np.ndarray) -> np.ndarray:
        """Each row's own error plus those that it inherits from later rows."""
        rollout = self.rollout
        gamma, lam = rollout.rates["gamma"], rollout.inputs.get("lam", rollout.rates["lam"])
        return tdref.gae_from_td_errors(
            errors, gamma=gamma, lam=lam, truncated=rollout.ends, time_axis=0
        )

    def _without_invisible_forms(self, fault: Fault) -> Fault:
        """A declared fault without its rarer forms that change nothing in this rollout.

        With such a form, a run that lacks the declared fault would pass as if it had it.
        """
        probe = self._first_guess.with_parameters(gamma=0.5, lam=0.5)  # No term vanishes here.
        base = self.errors(probe)
        noise = residuals.FLOAT64_NOISE * probe.parameters.gain * self.rollout.magnitude
        usual, *rarer = fault.forms
        visible = [
            form
            for form in rarer
            if (np.abs(self.errors(probe._replace(changes=(form,))) - base) > noise).any()
        ]
        return fault.with_forms([usual, *visible])


def _worst_output(found: Residuals) -> np.ndarray:
    """Each row's error in the output where it is largest, relative to what rounding allows."""
    if len(found.errors) == 1:
        return found.errors[0]
    return np.abs(found.errors / found.allowed).argmax(0).choose(found.errors)
