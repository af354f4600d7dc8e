"""Fits γ, λ, and the scale and shift of normalised advantages, when they were not given.

The caller supplies the error of each row under a hypothesis. The fit is Gauss-Newton: it measures
how the errors change with each parameter, solves that linear problem, and repeats. Errors are
divided by what rounding allows, so a row is right when its error is at most 1.

People type short numbers such as 0.99. So a fitted γ or λ is then rounded to the fewest decimals
that keep the rows right.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.regression import RANK_CUTOFF, Floats, consistent_rows, least_squares

RATES = ("gamma", "lam")
_BOUNDS = {"gamma": (0, 1), "lam": (0, 1), "gain": (1e-30, np.inf), "offset": (-np.inf, np.inf)}
_DIFFERENCE_STEP = 1e-5  # For slopes by finite differences, in float64.
_MOST_ROUNDS = 20
# The fit stops when a round changes the errors by less than this amount plus this share of them.
_SMALL_CHANGE, _SMALL_SHARE = 1e-4, 0.05

_VAGUE = 0.05  # A γ or λ that could be off by this much is not reported.
_LEAST_NOISE = 1e-3  # Even exact rows are taken to have this share of their rounding allowance.
# If some rows are wrong, more than this many, and this share, must agree on a γ or λ.
_FEWEST_AGREEING, _LEAST_AGREEING_SHARE = 8, 0.25
_STANDARD_ERRORS = 4  # How far rounding to fewer decimals may move a fitted number.
_FLOAT32_SLACK = 3e-7  # Code often rounds γ, λ and their product to float32.


class Residuals(NamedTuple):
    """How far each row is from what a hypothesis predicts."""

    errors: Floats  # [output, time, column]
    allowed: Floats  # The error that rounding could explain, in the same shape.
    checked: NDArray[np.bool_]  # [time, column]: the rows whose inputs are all known.

    @property
    def wrong(self) -> NDArray[np.bool_]:
        """The checked rows in which some output is off by more than rounding, or is NaN."""
        return self.checked & ~(np.abs(self.errors) <= self.allowed).all(0)


class FitEvidence(Protocol):
    """The rows that parameters are fitted to."""

    def residuals(self, hypothesis: Hypothesis) -> Residuals: ...

    def errors(self, hypothesis: Hypothesis) -> Floats:
        """The same as `residuals(hypothesis).errors`, but it may be faster."""


@dataclass(frozen=True)
class ParameterFit:
    """Chooses some of a hypothesis's parameters so that it explains the evidence.

    Attributes:
        evidence: The rows.
        free: The names of the parameters to fit: "gamma", "lam", "gain" or "offset".
        magnitude: The usual size of the rewards and values. A gain is about its inverse.
        epsilon: The precision that the rows were computed in.
    """

    evidence: FitEvidence
    free: Sequence[str]
    magnitude: float
    epsilon: float

    def solve(self, hypothesis: Hypothesis, robust: bool) -> Hypothesis:
        """The hypothesis with fitted parameters. If `robust`, rows that disagree are ignored."""
        if not self.free:
            return hypothesis
        for _ in range(_MOST_ROUNDS):
            slopes, errors = self._linearize(hypothesis)
            if robust and errors.size > len(self.free) + 1:
                agreeing = consistent_rows(slopes, -errors)
                slopes, errors = slopes[agreeing], errors[agreeing]
            if not errors.any():
                break
            hypothesis, step = self._take_step(hypothesis, slopes, errors)
            if np.abs(slopes @ step).mean() < _SMALL_CHANGE + _SMALL_SHARE * np.abs(errors).mean():
                break
        return hypothesis

    def round_rates(self, hypothesis: Hypothesis) -> Hypothesis:
        """Rounds γ and λ to the fewest decimals that make no more rows wrong."""
        fit, wrong_count = self, self._count_wrong(hypothesis)
        for name in RATES:
            standard_error = fit.standard_errors(hypothesis).get(name)
            if standard_error is None:
                continue
            slack = _STANDARD_ERRORS * standard_error + max(self.epsilon / 2, _FLOAT32_SLACK)
            short = fewest_decimals(getattr(hypothesis.parameters, name), slack)
            fit_of_rest = replace(fit, free=[other for other in fit.free if other != name])
            rounded = hypothesis.with_parameters(**{name: short})
            rounded = fit_of_rest.solve(rounded, robust=wrong_count > 0)
            if self._count_wrong(rounded) <= wrong_count:
                fit, hypothesis = fit_of_rest, rounded
        return hypothesis

    def standard_errors(self, hypothesis: Hypothesis) -> dict[str, float]:
        """The standard errors of γ and λ. One is absent if it is not free or not determined."""
        rates = [name for name in RATES if name in self.free]
        if not rates:
            return {}
        slopes, errors = self._linearize(hypothesis)
        right = np.abs(errors) <= 1
        if not _enough_rows_agree(slopes, right):
            return {}
        noise = max(_root_mean_square(errors[right]), _LEAST_NOISE)
        found = {}
        for name in rates:
            own_slopes = _unexplained_by_others(slopes[right], self.free.index(name))
            # Rounding in the inputs looks like information, and more rows do not average it out.
            # So a typical row must determine the number, and not only all rows together.
            if noise < _VAGUE * _root_mean_square(own_slopes):
                found[name] = float(noise / np.linalg.norm(own_slopes))
        if len(rates) == 2 and ("gamma" not in found or self._only_product_is_zero(hypothesis)):
            return {}
        return found

    def _only_product_is_zero(self, hypothesis: Hypothesis) -> bool:
        """With a critic of zero only γλ matters. If that is 0, γ = 0 and λ = 0 fit equally well."""
        if hypothesis.parameters.gamma >= _VAGUE:
            return False
        with_zero_lam = hypothesis.with_parameters(gamma=0.5, lam=0.0)
        return self._count_wrong(with_zero_lam) <= self._count_wrong(hypothesis)

    def _count_wrong(self, hypothesis: Hypothesis) -> int:
        return int(self.evidence.residuals(hypothesis).wrong.sum())

    def _unit(self, name: str) -> float:
        """The usual size of a parameter. Slopes and steps are measured in it."""
        return 1 / self.magnitude if name == "gain" else 1.0

    def _linearize(self, hypothesis: Hypothesis) -> tuple[Floats, Floats]:
        """The slopes, [row, parameter], and errors of the checked rows, in rounding allowances."""
        base, columns = self.evidence.residuals(hypothesis), []
        for name in self.free:
            value = getattr(hypothesis.parameters, name)
            step = -_DIFFERENCE_STEP if value > 0.5 else _DIFFERENCE_STEP  # Stay within [0, 1].
            moved = hypothesis.with_parameters(**{name: value + step * self._unit(name)})
            columns.append((self.evidence.errors(moved) - base.errors) / step)
        slopes = np.stack(columns, -1) / base.allowed[..., None]
        usable = base.checked & np.isfinite(slopes).all(-1)
        return slopes[usable], (base.errors / base.allowed)[usable]

    def _take_step(
        self, hypothesis: Hypothesis, slopes: Floats, errors: Floats
    ) -> tuple[Hypothesis, Floats]:
        """The next parameters, kept within their bounds, and the step that led to them."""
        values = np.array([getattr(hypothesis.parameters, name) for name in self.free])
        units = np.array([self._unit(name) for name in self.free])
        low, high = np.array([_BOUNDS[name] for name in self.free]).T
        step = least_squares(slopes, -errors)
        blocked = ((values <= low) & (step < 0)) | ((values >= high) & (step > 0))
        if blocked.any():
            step = least_squares(slopes * ~blocked, -errors)
        moved = np.clip(values + step * units, low, high)
        changes = dict(zip(self.free, moved.tolist(), strict=True))
        return hypothesis.with_parameters(**changes), (moved - values) / units


def fewest_decimals(value: float, slack: float) -> float:
    """The number with the fewest decimals that is within `slack` of `value`."""
    candidates = (round(value, decimals) for decimals in range(17))
    return next((short for short in candidates if abs(short - value) <= slack), value)


def _enough_rows_agree(slopes: Floats, right: NDArray[np.bool_]) -> bool:
    """Whether enough of the rows that depend on the parameters are right."""
    informative = np.abs(slopes).max(1, initial=0) > 1
    agreeing = (right & informative).sum()
    if right.all():
        return bool(agreeing > 0)
    return bool(agreeing > max(_FEWEST_AGREEING, _LEAST_AGREEING_SHARE * informative.sum()))


def _unexplained_by_others(slopes: Floats, column: int) -> Floats:
    """The part of one parameter's effect that no change in the others could imitate."""
    own, others = slopes[:, column], np.delete(slopes, column, 1)
    return own - others @ np.linalg.lstsq(others, own, rcond=RANK_CUTOFF)[0]


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
