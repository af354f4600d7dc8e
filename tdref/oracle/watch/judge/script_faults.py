"""Faults that a whole script can have, whatever its formula, because it gathers its own rows.

Each is written as a change to a *plan*, which holds the inputs as one implementation reads them.
"""

from collections.abc import Mapping

import numpy as np

from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import ends
from tdref.oracle.plan import Plan
from tdref.oracle.references import FAULTS, REFERENCES


def _bootstrap_from_own_state(plan: Plan) -> Plan:
    return plan._replace(next_values=plan.values)


def _shift_rewards(plan: Plan, rows: int) -> Plan:
    return plan._replace(rewards=np.roll(plan.rewards, rows, 0))


def _ignore_own_reset(plan: Plan) -> Plan:
    """No flag marks the step after which the script itself reset the environment."""
    abandoned = plan.case.rows["abandoned"]
    if plan.stop.ndim > 2:  # A distribution has an axis of atoms.
        abandoned = abandoned[..., None]
    return plan._replace(
        next_values=np.where(abandoned, plan.following_values, plan.next_values),
        terminal=plan.terminal & ~abandoned,
        stop=plan.stop & ~abandoned,
    )


def _add_own_value_to_reward(plan: Plan, kind: str) -> Plan:
    """At a time limit the step's own value is added to its reward, with no discount."""
    next_values = np.where(ends.rows_of(plan, kind), plan.values / plan.gamma, plan.next_values)
    return ends.bootstrap(plan._replace(next_values=next_values), kind)


def _skip_last_step(plan: Plan) -> Plan:
    """The loop begins at the last step but one, so the last step's advantage stays 0."""
    is_last = np.zeros(plan.stop.shape, bool)
    is_last[-1] = True
    return plan._replace(
        rewards=np.where(is_last, plan.values, plan.rewards),
        next_values=np.where(is_last, 0, plan.next_values),
    )


_SKIPPED_LAST_STEP = FAULTS["last-step-skipped"].with_forms([_skip_last_step])
SHIFTED_REWARDS = FAULTS["reward-off-by-one"].with_forms(forms(_shift_rewards, rows=(1, -1)))
_EXTRA_FAULTS = by_name(
    FAULTS["wrong-successor"].with_forms([_bootstrap_from_own_state]),
    REFERENCES["q_lambda_returns"].faults["bootstrap-one-row-late"],
    SHIFTED_REWARDS,
)
_EXTRA_FORMS = {
    "truncation-ignored": (_ignore_own_reset,),
    "truncation-bootstraps-own-value": forms(_add_own_value_to_reward, kind=ends.TIME_LIMITS),
}


def with_script_faults(faults: Mapping[str, Fault]) -> dict[str, Fault]:
    """A reference's faults, with those of scripts added."""
    combined = {**faults, **_EXTRA_FAULTS}
    if "episode-boundary-leak" in faults:  # Only a sum to the rollout's end has such a loop.
        combined |= by_name(_SKIPPED_LAST_STEP)
    for name in _EXTRA_FORMS.keys() & combined.keys():
        combined[name] = combined[name].with_forms((*combined[name].forms, *_EXTRA_FORMS[name]))
    return combined
