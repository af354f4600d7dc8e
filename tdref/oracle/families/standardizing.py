"""Tests user code that subtracts a group's mean, and may divide by its standard deviation.

GRPO, RLOO and whitening do this. `Standardizing` is the base class that says how a user's version
is compared with tdref's own (the *reference*) on a generated input (a *case*).

There is no single right result. Libraries divide the variance by n or by n − 1 (`ddof`), and add
different small numbers ε. So an entry is accepted if it lies between the result for ε = 0 and the
result for the largest usual ε, give or take rounding.

Each part that can go wrong is a small function that is called through `plan.run`. A `Plan` holds a
case, and may replace some of those functions to imitate known mistakes, which `groups.py` lists. A
`Hypothesis` is a guess at which of those mistakes the user's code has.
"""

from collections.abc import Collection, Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.families.base import Reference
from tdref.oracle.form import EPSILON
from tdref.oracle.plan import Plan

_LARGEST_EPS = 1e-4  # Any ε from 0 to this is accepted.
_USUAL_EPS = 1e-6
# A group of equal scores should give 0. With scores below ½ and ε = 1e-6, float32 gives up to this
# much, because it divides the mean's rounding error by ε. With ε = 1e-9 it gives up to 1.
_MOST_NOISE_ON_EQUAL_SCORES = 0.15
_EXACT_DENOMINATOR = 256  # The mean of equal multiples of 1/256 has no rounding error.
_FEWEST_ROUNDINGS = 4  # Even a small group's mean may be off by this many machine epsilons.


def entries(plan: Plan) -> NDArray:
    """The numbers to standardise."""
    return plan.case.rows["scores"]


def members(plan: Plan) -> NDArray:
    """Each entry's group id."""
    return plan.case.rows["groups"]


def whole_batch(plan: Plan) -> NDArray:
    """Ids that put all entries in one group."""
    return np.zeros(plan.case.shape, int)


def ignores_groups(plan: Plan) -> bool:
    return False


def mean_members(plan: Plan) -> NDArray:
    """The groups over which the mean is taken."""
    return whole_batch(plan) if plan.run(ignores_groups) else plan.run(members)


def spread_members(plan: Plan) -> NDArray:
    """The groups over which the standard deviation is taken."""
    return mean_members(plan)


def spread_entries(plan: Plan) -> NDArray:
    """The numbers whose standard deviation is taken."""
    return plan.run(entries)


def divisor(plan: Plan, variance: NDArray, eps_inside: float, eps_outside: float) -> NDArray:
    return np.sqrt(variance + eps_inside) + eps_outside


def baseline_count(plan: Plan, group_size: NDArray) -> NDArray:
    """How many scores RLOO's baseline is the mean of."""
    return group_size - 1


def result_when_alone(plan: Plan) -> NDArray | float:
    """The result in a group of one."""
    return 0.0


def allows_noise_on_equal_scores(plan: Plan) -> bool:
    """Whether a group of equal scores may give any result, as it does when ε is tiny."""
    return False


class GroupStatistics(NamedTuple):
    """For each entry, the statistics of its group."""

    centred: NDArray  # The entry minus the group's mean.
    size: NDArray
    squares: NDArray  # The sum of centred².
    root_mean_square: NDArray  # Of the entries themselves.

    @property
    def deviation(self) -> NDArray:
        return np.sqrt(self.squares / self.size)


def group_statistics(values: NDArray, ids: NDArray) -> GroupStatistics:
    ids = np.unique(ids, return_inverse=True)[1].reshape(ids.shape)

    def group_sum(array: NDArray) -> NDArray:
        return np.bincount(ids.ravel(), array.ravel())[ids]

    centred = tdref.grpo_advantages(values, groups=ids, scale=False)
    size = group_sum(np.ones(values.shape))
    root_mean_square = np.sqrt(group_sum(values**2) / size)
    return GroupStatistics(centred, size, group_sum(centred**2), root_mean_square)


def _spread_statistics(plan: Plan) -> GroupStatistics:
    return group_statistics(plan.run(spread_entries), plan.run(spread_members))


class Standardizing(Reference):
    on_request = ("eps",)
    # Whether a score's baseline is the mean of the other scores, as in RLOO. Such a method never
    # divides by a standard deviation.
    leaves_one_out: ClassVar[bool] = False

    @property
    def has_exact_cases(self) -> bool:
        return self.leaves_one_out

    def _divides(self, case: Case) -> bool:
        return not self.leaves_one_out and case.scalars.get("scale", True)

    def plan(self, case: Case) -> Plan:
        return Plan(case)

    def result(self, plan: Plan, ddof: int, eps_inside: float, eps_outside: float) -> NDArray:
        """The plan's result, with one ε added to the variance and one to its root."""
        groups = group_statistics(plan.run(entries), mean_members(plan))
        result = groups.centred
        if self.leaves_one_out:
            result = result * groups.size / np.maximum(plan.run(baseline_count, groups.size), 1)
        elif self._divides(plan.case):
            spread = _spread_statistics(plan)
            variance = spread.squares / np.maximum(spread.size - ddof, 1)
            scale = plan.run(divisor, variance, eps_inside, eps_outside)
            result = np.divide(result, scale, out=np.zeros_like(result), where=scale > 0)
        return np.where(groups.size > 1, result, plan.run(result_when_alone))

    def nearest(
        self,
        hypothesis: Hypothesis,
        case: Case,
        got: NDArray,
        epsilon: float,
        stated: Collection[str],
    ) -> tuple[NDArray, float] | None:
        """`got` where it is acceptable, and elsewhere the result with the `ddof` that fits best."""
        plan = hypothesis.applied_to(self.plan(case))
        ddofs = [case.scalars.get("ddof", 1)] if "ddof" in stated else [1, 0]
        accepted = {ddof: self._is_accepted(plan, got, epsilon, ddof) for ddof in ddofs}
        best_ddof = max(ddofs, key=lambda ddof: self._only_compared(accepted[ddof], case).sum())
        best_plan = plan._replace(case=plan.case.with_scalars(ddof=best_ddof))
        expected = self.evaluate(best_plan)[self.outputs[0]]
        # An accepted entry is returned as it is. So the allowance matters only to the report.
        allowance = epsilon * np.nan_to_num(np.abs(expected)).max()
        return np.where(accepted[best_ddof], got, expected), float(allowance)

    def _only_compared(self, array: NDArray, case: Case) -> NDArray:
        is_compared = self.compared(case)
        return array if is_compared is None else array[is_compared]

    def _is_accepted(self, plan: Plan, got: NDArray, epsilon: float, ddof: int) -> NDArray:
        """`epsilon` is the precision of the user's dtype, and `eps` is the ε of the formula."""
        eps = max(_LARGEST_EPS, plan.case.scalars.get("eps", 0))
        without_eps, with_eps = self.result(plan, ddof, 0, 0), self.result(plan, ddof, eps, eps)
        nearest = got.clip(np.minimum(without_eps, with_eps), np.maximum(without_eps, with_eps))
        allowed = self._rounding_error(plan, got, np.abs(without_eps), epsilon, eps)
        return (np.abs(got - nearest) <= allowed) | (allowed == np.inf)

    def _rounding_error(
        self, plan: Plan, got: NDArray, result_size: NDArray, epsilon: float, eps: float
    ) -> NDArray:
        """How far rounding can move each entry of a right result."""
        spread = _spread_statistics(plan)
        # Relative to the entries. The error of a sum grows with the root of its length.
        error_of_mean = epsilon * np.maximum(_FEWEST_ROUNDINGS, np.sqrt(spread.size))
        input_size = spread.root_mean_square
        if spread_entries in plan.replaced:  # The mean is still that of the original entries.
            input_size = np.maximum(input_size, np.abs(plan.run(entries)).max())
        if not self._divides(plan.case):
            return 2 * error_of_mean * (input_size + result_size)

        gain = input_size / (spread.deviation + _USUAL_EPS)
        # The gain is squared for code that computes the variance as mean(x²) − mean(x)².
        error = error_of_mean * (gain + (2 + gain**2) * result_size)
        are_equal = (spread.squares == 0) & (spread.size > 1)
        error = np.where(are_equal, np.minimum(error, _MOST_NOISE_ON_EQUAL_SCORES), error)
        if plan.run(allows_noise_on_equal_scores):
            mean_is_rounded = plan.run(entries) * _EXACT_DENOMINATOR % 1 != 0
            # An exact mean gives no noise, but it can still give 0/0.
            error[are_equal & (mean_is_rounded | ~np.isfinite(got))] = np.inf
        return np.where(spread.size > 1, error, (error_of_mean + eps) * result_size)

    def notes(self, case: Case, got: dict[str, NDArray], stated: Collection[str]) -> Iterator[str]:
        (output,) = got.values()
        accepted = self._is_accepted(self.plan(case), output, EPSILON["float32"], ddof=1)
        if "ddof" not in stated and not self._only_compared(accepted, case).all():
            yield "Its deviation divides by n, not n − 1: it matches with ddof=0."

    def error_growth(self, case: Case, has_fault: bool) -> float:
        if self.leaves_one_out:
            return 2.0
        plan = self.plan(case)
        groups = group_statistics(entries(plan), members(plan))
        gains = 1 / (groups.deviation + _USUAL_EPS) if self._divides(case) else groups.size
        return float(np.max(gains, initial=2, where=groups.size > 1))
