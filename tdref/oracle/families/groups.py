"""References that measure numbers against their group: GRPO, RLOO and whitening.

The deviation may use either ddof and any usual ε, so a result is held to a range.
"""

from collections.abc import Collection, Iterator
from functools import cached_property
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, Hypothesis, by_name, forms, replacing
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import LAYOUTS
from tdref.oracle.plan import Plan

_LARGEST_EPS = 1e-4
# What float32 makes of equal scores below ½ when ε is 1e-6. At 1e-9 it makes up to 1.
_FLAT_NOISE = 0.15


def entries(plan: Plan) -> np.ndarray:
    rows = plan.case.rows
    return rows["scores"] if "scores" in rows else rows["values"]


def members(plan: Plan) -> np.ndarray:
    """An id for each entry, shared by those whose mean it is measured against."""
    rows = plan.case.rows
    return rows["groups"] if "groups" in rows else rows.get("mask", np.ones(plan.case.shape, bool))


def spread_members(plan: Plan) -> np.ndarray:
    """Likewise for the deviation."""
    return plan.run(members)


def divisor(plan: Plan, variance: np.ndarray, inside: float, outside: float) -> np.ndarray:
    """The deviation, with an ε inside the root and one outside."""
    return np.sqrt(variance + inside) + outside


def others(plan: Plan, count: np.ndarray) -> np.ndarray:
    """Over how many scores RLOO's baseline is the mean."""
    return count - 1


def alone(plan: Plan) -> Any:
    """The result in a group of one."""
    return 0.0


def flat_noise(plan: Plan) -> bool:
    """Whether rounding may give any result in a group of equal scores."""
    return False


class _Moments(NamedTuple):
    """Of each entry's group."""

    centred: np.ndarray
    many: np.ndarray
    squares: np.ndarray
    size: np.ndarray  # The root of the mean square.


def _moments(values: np.ndarray, ids: np.ndarray) -> _Moments:
    ids = np.unique(ids, return_inverse=True)[1].reshape(ids.shape)
    centred = tdref.grpo_advantages(values, groups=ids, scale=False)
    count, squares, powers = (
        np.bincount(ids.ravel(), each.ravel())[ids] for each in (values**0, centred**2, values**2)
    )
    return _Moments(centred, count, squares, np.sqrt(powers / count))


class Grouped(Reference):
    on_request = ("eps",)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """A subject's `mask` beside `groups` marks tokens, and not scores to leave out."""
        parameters = dict(super().parameters)
        if "groups" in parameters:
            del parameters["mask"]
        return parameters

    def plan(self, case: Case) -> Plan:
        return Plan(case)

    def _result(self, plan: Plan, ddof: int, inside: float, outside: float) -> np.ndarray:
        values = plan.run(entries)
        centred, count, *_ = _moments(values, plan.run(members))
        if "ddof" not in self.parameters:
            centred = centred * count / np.maximum(plan.run(others, count), 1)
        elif plan.case.scalars.get("scale", True):
            _, many, squares, _ = _moments(values, plan.run(spread_members))
            scale = plan.run(divisor, squares / np.maximum(many - ddof, 1), inside, outside)
            centred = np.divide(centred, scale, out=np.zeros_like(centred), where=scale > 0)
        return np.where(count > 1, centred, plan.run(alone))

    def evaluate(self, plan: Plan) -> Outputs:
        ddof, eps = (plan.case.scalars.get(name, 0) for name in ("ddof", "eps"))
        return {self.outputs[0]: self._result(plan, ddof, 0, eps)}

    def nearest(
        self,
        hypothesis: Hypothesis,
        case: Case,
        got: np.ndarray,
        epsilon: float,
        stated: Collection[str],
    ) -> tuple[np.ndarray, float] | None:
        plan, counted = hypothesis.applied_to(self.plan(case)), self.compared(case)
        ddofs = [case.scalars.get("ddof", 1)] if "ddof" in stated else (1, 0)
        fits = {ddof: self._fits(plan, got, epsilon, ddof) for ddof in ddofs}
        ddof = max(fits, key=lambda ddof: fits[ddof][... if counted is None else counted].sum())
        expected = self.evaluate(plan._replace(case=case.with_scalars(ddof=ddof)))
        right = expected[self.outputs[0]]
        # An entry that fits stands for itself, so the allowance is only what a report shows.
        shown = epsilon * np.nan_to_num(np.abs(right)).max()
        return np.where(fits[ddof], got, right), float(shown)

    def _fits(self, plan: Plan, got: np.ndarray, epsilon: float, ddof: int) -> np.ndarray:
        """Which entries lie between the results for no ε and the largest, give or take rounding."""
        eps = max(_LARGEST_EPS, plan.case.scalars.get("eps", 0))
        sharp, blunt = self._result(plan, ddof, 0, 0), self._result(plan, ddof, eps, eps)
        _, count, squares, size = _moments(plan.run(entries), plan.run(spread_members))
        error = epsilon * np.maximum(4, np.sqrt(count))
        if "ddof" in self.parameters and plan.case.scalars.get("scale", True):
            ratio = size / (np.sqrt(squares / count) + 1e-6)
            # The square is for code that takes the variance as the mean square less mean².
            slack = error * (ratio + (2 + ratio**2) * np.abs(sharp))
            is_flat, noise = (squares == 0) & (count > 1), plan.run(flat_noise)
            slack = np.where(is_flat, np.minimum(slack, _FLAT_NOISE), slack)
            if noise:  # Whole numbers and halves have an exact mean, but may still give 0/0.
                slack[is_flat & ((plan.run(entries) * 256 % 1 != 0) | ~np.isfinite(got))] = np.inf
            slack = np.where(count > 1, slack, (error + eps) * np.abs(sharp))
        else:
            slack = 2 * error * (size + np.abs(sharp))
        nearest = got.clip(np.minimum(sharp, blunt), np.maximum(sharp, blunt))
        return (np.abs(got - nearest) <= slack) | (slack == np.inf)

    def notes(self, case: Case, got: Outputs, stated: Collection[str]) -> Iterator[str]:
        (output,), counted = got.values(), self.compared(case)
        fits = self._fits(self.plan(case), output, 2.0**-23, ddof=1)
        if "ddof" not in stated and not fits[... if counted is None else counted].all():
            yield "Its deviation divides by n, not n − 1: it matches with ddof=0."

    def error_growth(self, case: Case, varied: bool) -> float:
        plan = self.plan(case)
        _, count, squares, _ = _moments(entries(plan), members(plan))
        gains = 1 / (np.sqrt(squares / count) + 1e-6) if case.scalars.get("scale", True) else count
        return float(np.max(gains, initial=2, where=(count > 1) & ("ddof" in self.parameters)))


class Whitening(Grouped):
    layouts = ("BT", *(layout for layout in LAYOUTS if layout != "BT"))  # A batch, if it takes one.

    def plan(self, case: Case) -> Plan:
        # A batch of equal values is not compared: much code adds a tiny ε to its deviation.
        return Plan(case).with_step(flat_noise, lambda plan: True)

    def evaluate(self, plan: Plan) -> Outputs:
        ddof, eps = plan.case.scalars["ddof"], plan.case.scalars["eps"]
        return {"whitened": self._result(plan, ddof, eps, 0)}

    def compared(self, case: Case) -> np.ndarray | None:
        return case.rows.get("mask")


def _cut_by_position(plan: Plan, how: str) -> Plan:
    ids = members(plan).T.ravel()
    places, count = np.arange(ids.size), len(set(ids.tolist()))
    cuts = {
        "blocks": places // (ids.size // count),
        "parts": places * count // ids.size,
        "strides": places % count,
        "runs": np.cumsum(ids != np.roll(ids, 1)),
    }
    return plan.with_step(members, lambda plan: cuts[how].reshape(plan.case.shape[::-1]).T)


def _everything(plan: Plan) -> np.ndarray:
    return np.zeros(plan.case.shape, int)


def _by_row(plan: Plan) -> np.ndarray:
    return 2 * np.arange(plan.case.shape[1]) + members(plan)


def _only_the_mean(plan: Plan, ids: Any) -> Plan:
    return plan.with_step(members, ids).with_step(spread_members, members)


def _with_padding(plan: Plan, step: Any, is_zeroed: bool) -> Plan:
    if "mask" not in plan.case.rows:
        return plan
    zeroed = plan.with_step(entries, lambda plan: entries(plan) * members(plan))
    return (zeroed if is_zeroed else plan).with_step(step, _everything)


def _counting_padding(plan: Plan, variance: np.ndarray, inside: float, outside: float) -> Any:
    """The kept entries' squares, divided by the number of all entries."""
    return divisor(plan, variance * members(plan).mean(), inside, outside)


_BATCH = Fault(
    "statistics-of-whole-batch",
    "the mean or the deviation is that of the whole batch, so prompts are ranked by their ease",
    "take both from the scores that share a prompt",
    replacing(members, _everything) + forms(_only_the_mean, ids=[_everything]),
)
_BY_POSITION = Fault(
    "groups-cut-by-position",
    "groups are cut by position, which is right only for one order and size of the groups",
    "group the scores by their ids, or reshape to fit their order: `(-1, size)` if each prompt's "
    "scores lie together, and `(size, -1)` if the prompts take turns",
    forms(_cut_by_position, how=("blocks", "parts", "strides", "runs")),
)
_KEEPS_SCORE = Fault(
    "lone-sample-keeps-score",
    "a group of one has a baseline of 0, so its advantage is its score",
    "give it 0, or declare the variant: it is often intended",
    replacing(alone, entries),
)
_LONE_NAN = Fault(
    "lone-sample-nan",
    "a group of one divides by n − 1, which is 0",
    "give a group of one an advantage of 0",
    replacing(alone, lambda plan: np.nan),
)
_FLAT = Fault(
    "rounding-divided-by-eps",
    "in a group of equal scores, the rounding error of the mean is divided by a deviation just as "
    "small, since ε is tiny or missing",
    "give 0 where a group's scores are all equal, or use float32 and an ε of at least 1e-6",
    replacing(flat_noise, lambda plan: True),
)
BY_VARIANCE = Fault(
    "divided-by-variance",
    "the centred values are divided by their variance, not by their deviation",
    "divide by the square root of the variance",
    replacing(divisor, lambda plan, variance, inside, outside: variance + inside + outside),
)
_INCLUDES_SAMPLE = Fault(
    "baseline-includes-sample",
    "the baseline is the mean of the whole group, which shrinks each advantage by (n − 1)/n",
    "leave the sample out of its own baseline: `(total - score) / (n - 1)`",
    replacing(others, lambda plan, count: count),
)
_PADDING = Fault(
    "padding-in-statistics",
    "masked entries count in the mean or the variance",
    "take both over the kept entries alone",
    forms(_with_padding, step=(members, spread_members), is_zeroed=(False, True))
    + replacing(divisor, _counting_padding),
)
_BY_ROW = Fault(
    "whitened-row-by-row",
    "each sequence has its own mean or deviation, which hides how it compares with the others",
    "take one mean and one variance over the whole batch",
    replacing(members, _by_row)
    + replacing(spread_members, _by_row)
    + forms(_only_the_mean, ids=[_by_row]),
)

_OF_GROUPS = (_BY_POSITION, _KEEPS_SCORE, _LONE_NAN)
_GRPO_BATCH = _BATCH.written(_BATCH.forms + replacing(spread_members, _everything))
REFERENCES = (
    Grouped(
        "grpo_advantages", ("advantages",), by_name(_GRPO_BATCH, *_OF_GROUPS, _FLAT, BY_VARIANCE)
    ),
    Grouped(
        "rloo_advantages",
        ("advantages",),
        by_name(_BATCH.written(_BATCH.forms[:1]), *_OF_GROUPS, _INCLUDES_SAMPLE),
    ),
    Whitening("whiten", ("whitened",), by_name(_PADDING, _BY_ROW, BY_VARIANCE)),
)
