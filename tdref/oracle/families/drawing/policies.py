"""Test cases for PPO's loss: log-probabilities whose ratios lie on both sides of each bound.

The loss's gradient jumps at the bounds 1 − clip and 1 + clip_high. Many ratios are drawn close to
a bound, so that a bound that is slightly wrong shows. None is so close that rounding could move it
across.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.families.drawing.masks import MaskedCases
from tdref.oracle.families.drawing.numbers import Floats, Numbers
from tdref.oracle.families.drawing.outlines import Outline
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.form import EPSILON

RATIO_VIEWS = ("ratios", "log_ratios")  # User code may take one in place of both log-probabilities.

# Some code divides probabilities and adds 1e-8 to the divisor, which is harmless in this range.
# The log of a density can be above 0.
_LOWEST_LOG_PROB, _HIGHEST_LOG_PROB = -5, 2
_LARGEST_LOG_RATIO = 3  # A ratio of 20 lies beyond the usual dual clips, of 3 and 10.
_LEAST_MARGIN = 1e-4  # Far above the rounding error of a ratio in float32.
_WIDEST_NEAR_GAP = 0.3  # A ratio that is drawn near a bound lies within this share of it.
# A wrong shape can broadcast to [batch, batch, time], which must still fit in memory.
_MOST_SEQUENCES = 260
# For a function whose bounds are built in: usual values other than the reference's default.
_USUAL_BOUNDS = ({"clip": 0.1}, {"clip": 0.25}, {"clip": 0.3}, {"clip": 0.2, "clip_high": 0.28})


def clips(case: Case) -> tuple[float, float]:
    """How far a ratio may fall below 1, and how far it may rise above."""
    clip, clip_high = case.scalars["clip"], case.scalars["clip_high"]
    return clip, clip if clip_high is None else clip_high


def is_near(ratios: Floats, bounds: Sequence[float], case: Case) -> NDArray[np.bool_]:
    """Where rounding could move a ratio across one of the bounds."""
    margin = max(_LEAST_MARGIN, 4 * EPSILON[case.form.dtype])
    return np.any([abs(ratios - bound) <= margin * abs(bound) for bound in bounds], axis=0)


class PolicyCases(MaskedCases):
    reported_separately = ()

    @property
    def is_on_policy(self) -> bool:
        """Whether the function gets no old policy, so that it can only assume a ratio of 1."""
        return not self.scope.sees("old_log_probs", *RATIO_VIEWS)

    def adapt_outline(self, outline: Outline) -> Outline:
        return outline._replace(ends=outline.ends[:, :_MOST_SEQUENCES])

    def arrange(self, case: Case, outline: Outline, turn: int, numbers: Numbers) -> Case:
        if "clip_high" in self.scope.may_be_none and self.varies("clip_high") and turn % 3 == 0:
            case = case.with_scalars(clip_high=None)
        old_log_probs = numbers.rng.uniform(_LOWEST_LOG_PROB, _HIGHEST_LOG_PROB, case.shape)
        log_probs = old_log_probs + _draw_log_ratios(case, numbers.rng)
        return case.with_rows(log_probs=log_probs, old_log_probs=old_log_probs)

    def constrain(self, case: Case) -> Case | None:
        case = self._with_usable_ratios(case)
        if _is_near_a_bound(case).any():
            return None  # `clip` is so small that even a ratio of 1 is too near.
        if "sequence_advantages" in self.scope.asked:
            advantages = np.broadcast_to(case.rows["advantages"][-1], case.shape)
            case = case.with_rows(advantages=advantages.copy())
        if "mask" in case.rows:
            # Trainers differ on whether a sequence with no kept token counts in their mean.
            mask = case.rows["mask"].copy()
            mask[0] |= ~mask.any(0)
            case = case.with_rows(mask=mask)
        return super().constrain(case)

    def _with_usable_ratios(self, case: Case) -> Case:
        """Log-probabilities and ratios in their ranges. A ratio that is near a bound becomes 1."""
        limit = 0 if self.is_on_policy else _LARGEST_LOG_RATIO
        old = case.rows["old_log_probs"].clip(_LOWEST_LOG_PROB, _HIGHEST_LOG_PROB)
        old = case.form.representable(old)
        new = case.form.representable(case.rows["log_probs"].clip(old - limit, old + limit))
        case = case.with_rows(log_probs=new, old_log_probs=old)
        return case.with_rows(log_probs=np.where(_is_near_a_bound(case), old, new))

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        yield from super().narrower_scopes()
        for bounds in _USUAL_BOUNDS:
            if self.scope.stated.isdisjoint(bounds):
                fixed = {**self.scope.fixed, **bounds}
                condition = f"with fixed={json.dumps(fixed)}, if that is built into the function"
                yield condition, replace(self.scope, fixed=fixed)

    def missed_ends(self) -> str | None:
        if self.is_on_policy:
            return "ratios other than 1, or clipping, since the function takes no `old_log_probs`"
        return None

    def not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        """A `clip_high` of None stands for `clip`, in the range that is reported."""
        return super().not_covered([case.with_scalars(clip_high=clips(case)[1]) for case in cases])

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        if not self.is_on_policy:
            ratios = np.concatenate([case.raw("ratios").ravel() for case in cases])
            yield f"ratios below {ratios.min():.2g}, above {ratios.max():.2g} or at a bound"
        if "mask" in cases[0].rows:
            yield "sequences with no kept token"
        if self.scope.masks != "gaps":
            yield f'masks other than "{self.scope.masks}"'
        if "sequence_advantages" in self.scope.asked:
            yield "advantages that vary within a sequence"
        yield "advantages or old log-probabilities that are not detached"


def _bounds(case: Case) -> tuple[float, float]:
    clip, clip_high = clips(case)
    return 1 - clip, 1 + clip_high


def _is_near_a_bound(case: Case) -> NDArray[np.bool_]:
    return is_near(case.raw("ratios"), _bounds(case), case)


def _draw_log_ratios(case: Case, rng: np.random.Generator) -> Floats:
    """Each ratio is exactly 1, near a bound, or anywhere in the range."""
    shape = case.shape
    bounds = rng.choice([bound for bound in _bounds(case) if 0 < bound < np.inf] or [1], shape)
    gaps = np.exp(rng.uniform(np.log(_LEAST_MARGIN), np.log(_WIDEST_NEAR_GAP), shape))
    near_a_bound = np.log(bounds) + rng.choice([-1, 1], shape) * gaps
    anywhere = rng.uniform(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO, shape)
    kinds = rng.choice(3, shape, p=[0.15, 0.5, 0.35])
    return np.choose(kinds, [np.zeros(shape), near_a_bound, anywhere])
