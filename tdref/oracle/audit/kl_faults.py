"""The faults in a KL penalty that an audit can name, if `scores`, `kl` and `kl_coef` were saved.

The audit builds each token's reward from those three. Each function here is one way to write a
fault: it changes those rewards in a `Plan` to what the faulty code would sum.
"""

import numpy as np

from tdref.oracle.diagnose.hypotheses import by_name, forms
from tdref.oracle.plan import Plan
from tdref.oracle.references import FAULTS

KL_PENALTY = "kl_penalty"  # The input that holds kl_coef * kl at every token, masked or not.


def _add_penalty_instead(plan: Plan) -> Plan:
    rows = plan.case.rows
    return plan._replace(rewards=plan.rewards + 2 * rows[KL_PENALTY] * rows["mask"])


def _penalize_masked_tokens(plan: Plan, also_padding: bool) -> Plan:
    """Code that sums each sequence up to its own length never reads the padding after it."""
    rows = plan.case.rows
    masked = ~rows["mask"]
    if not also_padding:
        has_kept_token_later = np.logical_or.accumulate(rows["mask"][::-1])[::-1]
        masked &= has_kept_token_later
    return plan._replace(rewards=plan.rewards - rows[KL_PENALTY] * masked)


KL_FAULTS = by_name(
    FAULTS["kl-on-masked-tokens"].with_forms(
        forms(_penalize_masked_tokens, also_padding=(True, False))
    ),
    FAULTS["kl-wrong-sign"].with_forms([_add_penalty_instead]),
)
