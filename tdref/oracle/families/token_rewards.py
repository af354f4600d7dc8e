"""How to test the per-token rewards of RLHF, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

Each kept (unmasked) token's reward is minus a KL penalty, and a sequence's last kept token also
gets its score. Arrays are [token, sequence]. `evaluate` computes those rewards for a `Plan`, which
holds a case and says which parts some code gets wrong. Each `Fault` has a name, a cause and a fix.
Its `replacing(f, g)` says that the wrong code runs g wherever `plan.run(f)` is called.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, replacing
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.tokens import MaskedReference
from tdref.oracle.form import Form
from tdref.oracle.plan import Plan


def penalty(plan: Plan) -> NDArray:
    return plan.case.scalars["kl_coef"] * plan.case.rows["kl"]


def penalised(plan: Plan) -> NDArray | bool:
    """Which tokens get the penalty."""
    return plan.case.rows["mask"]


def scored(plan: Plan) -> NDArray:
    """The index of the token that gets each sequence's score."""
    mask = plan.case.rows["mask"]
    return len(mask) - 1 - mask[::-1].argmax(0)


class TokenRewards(MaskedReference):
    """A case repeats each sequence's score at every token. The functions get it only once."""

    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        return replace(super().form(layout, array, dtype, device), per_sequence=("scores",))

    def arguments(self, case: Case) -> dict[str, Input]:
        return super().arguments(case) | {"scores": case.rows["scores"][-1]}

    def inputs(self, case: Case) -> dict[str, Input]:
        return super().inputs(case) | {"scores": case.rows["scores"][-1, 0]}

    def evaluate(self, plan: Plan) -> Outputs:
        is_scored = np.arange(plan.case.shape[0])[:, None] == plan.run(scored)
        scores = np.where(is_scored, plan.case.rows["scores"][-1], 0)
        return {"rewards": scores - np.where(plan.run(penalised), plan.run(penalty), 0)}

    def compared(self, case: Case) -> NDArray | None:
        """Masked tokens too, since later sums often read them. But no sequence that keeps none."""
        return np.broadcast_to(case.rows["mask"].any(0), case.shape)

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """One rounding error for the score, and one for the KL term, times its coefficient."""
        return 1 + case.scalars["kl_coef"]


def _final_position(plan: Plan) -> NDArray:
    tokens, sequences = plan.case.shape
    return np.full(sequences, tokens - 1)


def _after_last_kept(plan: Plan) -> NDArray:
    return np.minimum(scored(plan) + 1, _final_position(plan))


def _count_minus_one(plan: Plan) -> NDArray:
    return plan.case.rows["mask"].sum(0) - 1


def _count(plan: Plan) -> NDArray:
    return np.minimum(plan.case.rows["mask"].sum(0), _final_position(plan))


_FAULTS = by_name(
    Fault(
        "kl-on-masked-tokens",
        "masked tokens get a KL penalty, which is counted wherever rewards are summed without the "
        "mask",
        "multiply the penalty by the mask",
        replacing(penalised, lambda plan: True),
    ),
    Fault(
        "kl-wrong-sign",
        "the KL term is added to the reward, which pushes the policy away from the reference "
        "policy",
        "subtract `kl_coef * kl`, where `kl` is log π − log π_ref",
        replacing(penalty, lambda plan: -penalty(plan)),
    ),
    Fault(
        "score-past-last-token",
        "the score is placed after the last kept token, where the mask hides it",
        "add the score at the last token that the mask keeps",
        replacing(scored, _after_last_kept, _final_position, _count),
    ),
    Fault(
        "score-at-token-count",
        "the last token's index is computed as `mask.sum() - 1`, which is wrong with left padding "
        "or gaps",
        "find the last position at which the mask is set",
        replacing(scored, _count_minus_one),
    ),
)
REFERENCES = (TokenRewards("token_rewards", ("rewards",), _FAULTS),)
