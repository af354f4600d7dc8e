"""How to test GRPO, RLOO and whitening, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

`standardizing.py` computes these references from small functions, such as `entries` (the scores),
`members` (each score's group id), `spread_members` (the groups of the standard deviation) and
`divisor`. A `Plan` holds a case, and says which of those functions some code gets wrong. Each
`Fault` has a name, a cause, a fix and its *forms*: one for each way to write the mistake.
`replacing(f, g)` is the form that runs g in place of f, and `plan.with_stage(f, g)` does the same
to one plan.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.groups import EPS_NOT_COVERED, GroupCases
from tdref.oracle.families.drawing.masks import MaskedCases
from tdref.oracle.families.standardizing import (
    Standardizing,
    allows_noise_on_equal_scores,
    baseline_count,
    divisor,
    entries,
    group_statistics,
    ignores_groups,
    mean_members,
    members,
    result_when_alone,
    spread_entries,
    spread_members,
    whole_batch,
)
from tdref.oracle.families.tokens import MaskedReference
from tdref.oracle.form import LAYOUTS
from tdref.oracle.plan import Plan, Stage


class Grouped(Standardizing):
    generator_class = GroupCases
    # The reference's `mask` leaves scores out. In user code, a mask beside groups marks tokens.
    never_offered = (*Standardizing.never_offered, "mask")

    def evaluate(self, plan: Plan) -> Outputs:
        ddof, eps = plan.case.scalars.get("ddof", 0), plan.case.scalars.get("eps", 0)
        return {self.outputs[0]: self.result(plan, ddof, eps_inside=0, eps_outside=eps)}


class LeaveOneOut(Grouped):
    leaves_one_out = True


class WhiteningCases(MaskedCases):
    reported_separately = ("mask", "ddof", "eps")

    def constrain(self, case: Case) -> Case | None:
        constrained = super().constrain(case)
        if constrained is None:
            return None
        kept_values = constrained.rows.get("mask", np.ones(case.shape)).sum()
        return constrained if kept_values > 1 else None  # One value has no standard deviation.

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        yield EPS_NOT_COVERED
        yield "a batch of equal values, or of one"


class Whitening(MaskedReference, Standardizing):
    generator_class = WhiteningCases
    # Try a batch first, because some faults show only between sequences.
    layouts = ("BT", *(layout for layout in LAYOUTS if layout != "BT"))

    def plan(self, case: Case) -> Plan:
        """The kept values are one group, and the masked values are another."""
        is_kept = case.rows.get("mask", np.ones(case.shape, bool))
        as_groups = case.with_rows(scores=case.rows["values"], groups=is_kept)
        # A batch of equal values is not compared, because much right code has a tiny ε.
        return Plan(as_groups).with_stage(allows_noise_on_equal_scores, lambda plan: True)

    def evaluate(self, plan: Plan) -> Outputs:
        ddof, eps = plan.case.scalars["ddof"], plan.case.scalars["eps"]
        return {"whitened": self.result(plan, ddof, eps_inside=eps, eps_outside=0)}


def _only_for_the_mean(plan: Plan, wrong_ids: Stage) -> Plan:
    """The mean is taken over the wrong groups, and the standard deviation over the right ones."""
    return plan.with_stage(members, wrong_ids).with_stage(spread_members, members)


def _group_sizes(plan: Plan) -> NDArray:
    return np.unique(members(plan), return_counts=True)[1]


def _groups_are_uneven(plan: Plan) -> bool:
    return bool(np.ptp(_group_sizes(plan)))


def _cannot_be_reshaped(plan: Plan) -> bool:
    sizes = _group_sizes(plan)
    return bool(sizes.sum() % len(sizes))


def _is_not_full(plan: Plan) -> bool:
    """Whether the batch differs from one in which every group is as large as the first."""
    ids = members(plan)
    first_size = np.count_nonzero(ids == ids[0, 0])
    return ids.size != first_size * len(_group_sizes(plan))


_BATCH_STATISTICS = Fault(
    "statistics-of-whole-batch",
    "scores are compared with the mean of the whole batch, always or when the groups are uneven, "
    "so answers to easy prompts get higher advantages than answers to hard ones",
    "take the mean, and any standard deviation, over the scores that share a prompt",
    replacing(members, whole_batch)
    + replacing(ignores_groups, _groups_are_uneven, _cannot_be_reshaped, _is_not_full),
    yields_to="scaled-by-batch-deviation",
)


def _centred_scores(plan: Plan) -> NDArray:
    return group_statistics(plan.run(entries), mean_members(plan)).centred


def _scale_by_batch(plan: Plan, after_centring: bool) -> Plan:
    plan = plan.with_stage(spread_members, whole_batch)
    return plan.with_stage(spread_entries, _centred_scores) if after_centring else plan


_BATCH_DEVIATION = Fault(
    "scaled-by-batch-deviation",
    "each score minus its group's mean is divided by one standard deviation for the whole batch, "
    "so groups whose scores vary more keep larger advantages",
    "divide by the standard deviation of each score's own group, unless you intend this common "
    "variant",
    forms(_scale_by_batch, after_centring=(False, True)),
)
# Dividing by the batch's deviation is reported under its own name. A user who declares that the
# code uses the whole batch's statistics may still mean that.
_BATCH_STATISTICS_IN_GRPO = _BATCH_STATISTICS.with_forms(
    _BATCH_STATISTICS.forms
    + forms(_only_for_the_mean, wrong_ids=[whole_batch])
    + replacing(spread_members, whole_batch)
)


def _group_by_position(plan: Plan, how: str) -> Plan:
    """The scores are listed column by column, and grouped by their place in that list."""
    true_ids = members(plan).T.ravel()
    positions, groups = np.arange(true_ids.size), len(set(true_ids.tolist()))
    ids = {
        "blocks of one size": positions // (true_ids.size // groups),
        "nearly equal parts": positions * groups // true_ids.size,
        "taking turns": positions % groups,
        "runs of one id": np.cumsum(true_ids != np.roll(true_ids, 1)),
    }[how]
    return plan.with_stage(members, lambda plan: ids.reshape(plan.case.shape[::-1]).T)


_BY_POSITION = Fault(
    "groups-cut-by-position",
    "scores are grouped by their position in the batch, which is right only for one order and "
    "size of the groups",
    "group the scores by their ids, or reshape to fit their order: `(-1, size)` if each prompt's "
    "scores lie together, and `(size, -1)` if the prompts alternate",
    forms(
        _group_by_position,
        how=("blocks of one size", "nearly equal parts", "taking turns", "runs of one id"),
    ),
)
_LONE_KEEPS_SCORE = Fault(
    "lone-sample-keeps-score",
    "a group of one sample gets a baseline of 0, so its advantage is its score",
    "give it an advantage of 0, unless you intend this common variant",
    replacing(result_when_alone, entries),
)
_LONE_NAN = Fault(
    "lone-sample-nan",
    "a group of one sample gives NaN, because the code divides by n − 1, which is 0",
    "give a group of one an advantage of 0",
    replacing(result_when_alone, lambda plan: np.nan),
)
_TINY_EPS = Fault(
    "rounding-divided-by-eps",
    "a group of equal scores gets advantages far from 0, because ε is tiny or missing, so the "
    "rounding error of the mean is divided by a standard deviation that is just as small",
    "give 0 where a group's scores are all equal, or use float32 and an ε of at least 1e-6",
    replacing(allows_noise_on_equal_scores, lambda plan: True),
)
BY_VARIANCE = Fault(
    "divided-by-variance",
    "the centred values are divided by their variance instead of their standard deviation",
    "divide by the square root of the variance",
    replacing(divisor, lambda plan, variance, inside, outside: variance + inside + outside),
)
_INCLUDES_SAMPLE = Fault(
    "baseline-includes-sample",
    "the baseline is the mean of the whole group, which multiplies each advantage by (n − 1)/n",
    "leave the sample out of its own baseline: `(total - score) / (n - 1)`",
    replacing(baseline_count, lambda plan, group_size: group_size),
)


def _include_padding(plan: Plan, stage: Stage, is_zeroed: bool) -> Plan:
    if "mask" not in plan.case.rows:
        return plan
    if is_zeroed:
        plan = plan.with_stage(entries, lambda plan: np.where(members(plan), entries(plan), 0))
    return plan.with_stage(stage, whole_batch)


def _divisor_counting_padding(
    plan: Plan, variance: NDArray, eps_inside: float, eps_outside: float
) -> NDArray:
    """The kept entries' squares are divided by the number of all entries."""
    kept_fraction = members(plan).mean()
    return divisor(plan, variance * kept_fraction, eps_inside, eps_outside)


def _ids_of_sequences(plan: Plan) -> NDArray:
    """Two groups for each column: its masked entries, and its kept ones."""
    return 2 * np.arange(plan.case.shape[1]) + members(plan)


_PADDING = Fault(
    "padding-in-statistics",
    "masked entries are included in the mean or the variance",
    "take both over the kept entries alone",
    forms(_include_padding, stage=(members, spread_members), is_zeroed=(False, True))
    + replacing(divisor, _divisor_counting_padding),
)
_BY_SEQUENCE = Fault(
    "whitened-row-by-row",
    "each sequence uses its own mean or standard deviation, which removes the differences between "
    "sequences",
    "take one mean and one variance over the whole batch",
    replacing(members, _ids_of_sequences)
    + replacing(spread_members, _ids_of_sequences)
    + forms(_only_for_the_mean, wrong_ids=[_ids_of_sequences]),
)

_OF_GROUPS = (_BY_POSITION, _LONE_KEEPS_SCORE, _LONE_NAN)
_OF_GRPO = by_name(_BATCH_STATISTICS_IN_GRPO, _BATCH_DEVIATION, *_OF_GROUPS, _TINY_EPS, BY_VARIANCE)
_OF_RLOO = by_name(_BATCH_STATISTICS, *_OF_GROUPS, _INCLUDES_SAMPLE)
REFERENCES = (
    Grouped("grpo_advantages", ("advantages",), _OF_GRPO),
    LeaveOneOut("rloo_advantages", ("advantages",), _OF_RLOO),
    Whitening("whiten", ("whitened",), by_name(_PADDING, _BY_SEQUENCE, BY_VARIANCE)),
)
