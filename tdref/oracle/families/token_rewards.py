"""The reference that spreads a sequence's score and its KL penalty over tokens."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, replacing
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import Form
from tdref.oracle.plan import Plan


def penalty(plan: Plan) -> np.ndarray:
    return plan.case.scalars["kl_coef"] * plan.case.rows["kl"]


def penalised(plan: Plan) -> Any:
    return plan.case.rows["mask"]


def scored(plan: Plan) -> np.ndarray:
    """The token of each sequence that gets its score."""
    mask = plan.case.rows["mask"]
    return len(mask) - 1 - mask[::-1].argmax(0)


class TokenRewards(Reference):
    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        return replace(super().form(layout, array, dtype, device), per_sequence=("scores",))

    def arguments(self, case: Case) -> dict[str, Any]:
        return super().arguments(case) | {"scores": case.rows["scores"][-1]}

    def inputs(self, case: Case) -> dict[str, Any]:
        return super().inputs(case) | {"scores": case.rows["scores"][-1, 0]}

    def evaluate(self, plan: Plan) -> Outputs:
        is_scored = np.arange(plan.case.shape[0])[:, None] == plan.run(scored)
        scores = is_scored * plan.case.rows["scores"][-1]
        return {"rewards": scores - plan.run(penalised) * plan.run(penalty)}

    def compared(self, case: Case) -> np.ndarray | None:
        """Masked tokens too, since sums often read them. Not a sequence that keeps none."""
        return np.broadcast_to(case.rows["mask"].any(0), case.shape)

    def error_growth(self, case: Case, varied: bool) -> float:
        return 1 + case.scalars["kl_coef"]


def _misplaced(plan: Plan, where: str) -> np.ndarray:
    mask, last = plan.case.rows["mask"], plan.case.shape[0] - 1
    return {
        "after": np.minimum(scored(plan) + 1, last),
        "at the end": np.full(mask.shape[1], last),
        "by count": mask.sum(0) - 1,
        "after the count": np.minimum(mask.sum(0), last),
    }[where]


_FAULTS = by_name(
    Fault(
        "kl-on-masked-tokens",
        "masked tokens get a KL penalty, which counts wherever rewards are summed without the mask",
        "multiply the penalty by the mask",
        replacing(penalised, lambda plan: True),
    ),
    Fault(
        "kl-wrong-sign",
        "KL is added to the reward, which pushes the policy away from the reference policy",
        "subtract `kl_coef * kl`, where `kl` is log π − log π_ref",
        replacing(penalty, lambda plan: -penalty(plan)),
    ),
    Fault(
        "score-past-last-token",
        "the score lies after the last kept token, where the mask hides it",
        "add the score at the last token that the mask keeps",
        replacing(
            scored,
            *(
                partial(_misplaced, where=where)
                for where in ("after", "at the end", "after the count")
            ),
        ),
    ),
    Fault(
        "score-at-token-count",
        "the last token is found by counting the kept ones, which misses left padding and gaps",
        "find the last position at which the mask is set",
        replacing(scored, partial(_misplaced, where="by count")),
    ),
)
REFERENCES = (TokenRewards("token_rewards", ("rewards",), _FAULTS),)
