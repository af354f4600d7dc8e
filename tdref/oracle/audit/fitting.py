"""Recovers γ, λ and a normalisation from the rows that agree on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tdref.oracle.audit.excerpts import Excerpt
from tdref.oracle.audit.residuals import errors, judge, varied
from tdref.oracle.diagnose.hypotheses import Hypothesis

_BOUNDS = {"gamma": (0, 1), "lam": (0, 1), "gain": (1e-30, np.inf), "offset": (-np.inf, np.inf)}
_NUDGE, _RIDGE, _MOST_ROUNDS = 1e-5, 1e-6, 20
_VAGUE = 0.05  # A γ or λ that could be off by this much is not reported.


@dataclass(frozen=True)
class Fitting:
    """The problem of choosing a hypothesis's `free` parameters so that it explains an excerpt."""

    excerpt: Excerpt
    free: Sequence[str]

    def solve(self, hypothesis: Hypothesis, robust: bool) -> Hypothesis:
        """Gauss–Newton. If `robust`, each round listens only to the rows that agree best."""
        for _ in range(_MOST_ROUNDS if self.free else 0):
            slopes, residuals = self._linearised(hypothesis)
            if robust and residuals.size > len(self.free) + 1:
                agreeing = _consensus(slopes, residuals)
                slopes, residuals = slopes[agreeing], residuals[agreeing]
            if not residuals.any():
                break
            hypothesis, step = self._stepped(hypothesis, slopes, residuals)
            if np.abs(slopes @ step).mean() < 1e-4 + np.abs(residuals).mean() / 20:
                break
        return hypothesis

    def tidy(self, hypothesis: Hypothesis) -> Hypothesis:
        """γ and λ with the fewest decimals that the rows allow, as they were probably typed."""
        fit, wrong = self, self._wrong(hypothesis)
        for name in ("gamma", "lam"):
            if (error := fit.uncertainty(hypothesis).get(name)) is not None:
                exact = getattr(hypothesis.parameters, name)
                slack = 4 * error + max(self.excerpt.recording.epsilon / 2, 3e-7)
                short = (round(exact, digits) for digits in range(9))
                typed = next(number for number in short if abs(number - exact) <= slack)
                rest = replace(fit, free=[other for other in fit.free if other != name])
                tidier = rest.solve(varied(hypothesis, **{name: typed}), robust=wrong > 0)
                if self._wrong(tidier) <= wrong:
                    fit, hypothesis = rest, tidier
        return hypothesis

    def uncertainty(self, hypothesis: Hypothesis) -> dict[str, float]:
        """The standard error of γ and λ, for each that is free and that the rows determine."""
        if {"gamma", "lam"}.isdisjoint(self.free):
            return {}
        slopes, residuals = self._linearised(hypothesis)
        right, informative = np.abs(residuals) <= 1, np.abs(slopes).max(1, initial=0) > 1
        agreeing = (right & informative).sum()
        if not agreeing or not (right.all() or agreeing > max(8, informative.sum() / 4)):
            return {}
        slopes, noise = slopes[right], max(np.sqrt(np.mean(residuals[right] ** 2)), 1e-3)
        found = {}
        for k, name in enumerate(self.free):
            others = np.delete(slopes, k, 1)
            own = slopes[:, k] - others @ np.linalg.lstsq(others, slopes[:, k], rcond=1e-9)[0]
            # Rounding in the inputs looks like information, and more rows do not average it out.
            if name in ("gamma", "lam") and noise < _VAGUE * np.sqrt(np.mean(own**2)):
                found[name] = float(noise / np.linalg.norm(own))
        if {"gamma", "lam"} <= {*self.free}:
            # With a critic of zero only γλ matters. At γλ = 0 no slope shows that.
            is_zero = self._wrong(varied(hypothesis, gamma=0.5, lam=0.0)) <= self._wrong(hypothesis)
            if "gamma" not in found or (is_zero and hypothesis.parameters.gamma < _VAGUE):
                return {}
        return found

    def _wrong(self, hypothesis: Hypothesis) -> int:
        return int(judge(self.excerpt, hypothesis).wrong.sum())

    def _unit(self, name: str) -> float:
        return 1 / self.excerpt.recording.scale if name == "gain" else 1.0

    def _linearised(self, hypothesis: Hypothesis) -> tuple[np.ndarray, np.ndarray]:
        """Each usable row's slopes and residual, in allowances."""
        base, changes = judge(self.excerpt, hypothesis), []
        for name in self.free:
            value = getattr(hypothesis.parameters, name)
            nudge = -_NUDGE if value > 0.5 else _NUDGE
            nudged = varied(hypothesis, **{name: value + nudge * self._unit(name)})
            changes.append((errors(self.excerpt, nudged) - base.errors) / nudge)
        slopes = np.stack(changes, -1) / base.allowed[..., None]
        usable = base.checked & np.isfinite(slopes).all(-1)
        return slopes[usable], (base.errors / base.allowed)[usable]

    def _stepped(
        self, hypothesis: Hypothesis, slopes: np.ndarray, residuals: np.ndarray
    ) -> tuple[Hypothesis, np.ndarray]:
        """The next parameters, kept within their bounds, and the step to them."""
        values = np.array([getattr(hypothesis.parameters, name) for name in self.free])
        units = np.array([self._unit(name) for name in self.free])
        low, high = np.array([_BOUNDS[name] for name in self.free]).T
        step = least_squares(slopes, residuals)
        blocked = ((values <= low) & (step < 0)) | ((values >= high) & (step > 0))
        if blocked.any():
            step = least_squares(slopes * ~blocked, residuals)
        moved = np.clip(values + step * units, low, high)
        changes = dict(zip(self.free, moved.tolist(), strict=True))
        return varied(hypothesis, **changes), (moved - values) / units


def least_squares(slopes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """For each problem of a stack, the shortest step that cancels its residuals."""
    left, strengths, right = np.linalg.svd(slopes, full_matrices=False)
    strengths = strengths * (strengths > 1e-9 * strengths[..., :1])  # The rest is float64 noise.
    along = np.einsum("...ij,...i->...j", left, residuals) * strengths / (strengths**2 + _RIDGE)
    return -np.einsum("...jk,...j->...k", right, along)


def _consensus(slopes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The rows that one step can fit exactly, found by fitting small random sets of them."""
    informative = np.flatnonzero(np.abs(slopes).max(1) > 1)
    if not informative.size:
        return np.ones(residuals.size, bool)
    rng = np.random.default_rng(0)
    sets = rng.choice(informative, (96, slopes.shape[1] + (informative.size > 16)))
    steps = np.vstack([np.zeros(slopes.shape[1]), least_squares(slopes[sets], residuals[sets])])
    jury = informative[:: informative.size // 256 + 1]
    # A logarithm rewards each exact row, and hardly cares how wrong the others are.
    losses = np.log1p(16 * np.abs(residuals[jury] + steps @ slopes[jury].T)).sum(1)
    left = np.abs(residuals + slopes @ steps[np.nanargmin(losses)])
    return left <= max(1, np.quantile(left[informative], 0.3))
