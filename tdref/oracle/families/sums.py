"""How to test discounted returns, λ-returns and GAE, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. In a plan, `terminal` marks the steps that
add no next value, and `stop` those at which the running sum stops. `plan.with_stage(f, g)` makes
`plan.run(f)` call g instead.

No wrong loop is written out here. Instead, `equivalent_arguments` moves the plan's mistakes into
the rewards and next values, so that the right `tdref.lambda_returns` gives what the wrong code
gives.

Right code keeps a running sum of either TD errors or returns. The two agree until there is a fault,
so most faults have a form for each.
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.oracle.case import Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.plan import Change, Plan, next_rows


def sum_discount(plan: Plan) -> float | NDArray:
    """The running sum is multiplied by this and by λ at each step. In right code, it is γ."""
    return plan.gamma


def _as_sum_of_errors(plan: Plan, bootstraps: NDArray) -> tuple[NDArray, NDArray]:
    """Rewards and next values whose TD errors, with `sum_discount` for γ, are the plan's."""
    next_values = np.where(plan.stop | plan.last_row, bootstraps, plan.following_values)
    correction = plan.gamma * bootstraps - plan.run(sum_discount) * next_values
    return plan.rewards + correction, next_values


def _as_sum_of_returns(plan: Plan, bootstraps: NDArray) -> tuple[NDArray, NDArray]:
    """Likewise, for code that computes G = r + γ(1 − λ)·V′ + `sum_discount`·λ·G′."""
    weight_of_value = np.where(plan.stop | plan.last_row, 1, 1 - plan.lam)
    correction = (plan.gamma - plan.run(sum_discount)) * weight_of_value * bootstraps
    return plan.rewards + correction, bootstraps


def from_next_values(plan: Plan) -> Plan:
    """Not a mistake: the running sum holds returns, made from `next_values`, and not TD errors."""
    return plan.with_stage(_as_sum_of_errors, _as_sum_of_returns)


def equivalent_arguments(plan: Plan) -> dict[str, Input]:
    """Arguments on which one of tdref's return functions computes the plan's returns."""
    bootstraps = np.where(plan.terminal, 0, plan.next_values)
    rewards, next_values = plan.run(_as_sum_of_errors, bootstraps)
    return {
        "rewards": rewards,
        "next_values": next_values,
        "gamma": plan.run(sum_discount),
        "truncated": plan.stop,  # The terminal steps already have a next value of 0.
        "time_axis": 0,
    }


def carry(plan: Plan) -> NDArray:
    """The weight of step t + 1's result in step t's. In right code, γλ inside an episode."""
    return np.where(plan.stop, 0.0, plan.run(sum_discount) * plan.lam)


def one_step_backup(plan: Plan, returns: NDArray) -> NDArray:
    """Each step's reward, plus γ times the next step's return."""
    following = np.where(plan.stop, plan.next_values, next_rows(returns, plan.next_values[-1]))
    return plan.rewards + plan.gamma * np.where(plan.terminal, 0, following)


def outputs(plan: Plan, returns: NDArray) -> Outputs:
    return {"advantages": returns - plan.values, "returns": returns}


def as_plain_returns(plan: Plan) -> Plan:
    """The plan of discounted returns (λ = 1) that has only this plan's faults at episode ends."""
    restored = plan.with_stage(outputs, outputs).with_stage(sum_discount, sum_discount)
    return restored._replace(lam=1.0)


class Returns(Reference):
    generator_class: ClassVar[type[CaseGenerator]] = EpisodeCases
    derived: ClassVar[tuple[str, ...]] = ("advantages", "returns", "normalized_advantages")

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return (ends.fold_time_limits,) if asked & {"bootstrapped_rewards", "case"} else ()

    def expected(self, case: Case) -> Outputs:
        """The function's own outputs, and whichever of advantages and returns they lack."""
        own, values = super().expected(case), case.rows.get("values")
        if values is None:
            return own
        if "returns" in own:
            return {"advantages": own["returns"] - values} | own
        return own | {"returns": own["advantages"] + values}

    def evaluate(self, plan: Plan) -> Outputs:
        return plan.run(outputs, tdref.lambda_returns(**equivalent_arguments(plan), lam=plan.lam))


class GAE(Returns):
    is_gae = True


class ErrorSums(Returns):
    """GAE from given TD errors. That is GAE with those as the rewards, and a critic of 0."""

    derived = ("normalized_advantages",)

    def plan(self, case: Case) -> Plan:
        errors, zeros = case.rows["td_errors"], np.zeros(case.shape)
        return super().plan(case)._replace(rewards=errors, values=zeros, next_values=zeros)


def in_either_sum(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    """Each form twice: in a running sum of TD errors, and in one of returns."""

    def apply(plan: Plan, change: Change, sums_returns: bool) -> Plan:
        return change(from_next_values(plan) if sums_returns else plan)

    return forms(apply, change=changes, sums_returns=(False, True))


def _shift_without_next_values(plan: Plan, shift: Change) -> Plan:
    """Code that has no `next_values` reads `values[t + 1]` wherever it sees no time limit."""
    shifted = shift(plan)
    sees_no_time_limit = plan.terminated | ~shifted.stop
    next_values = np.where(sees_no_time_limit, plan.following_values, plan.next_values)
    return shifted._replace(next_values=next_values)


OFF_BY_ONE = ends.OFF_BY_ONE.with_forms(
    in_either_sum(ends.OFF_BY_ONE.forms)
    + forms(_shift_without_next_values, shift=ends.OFF_BY_ONE.forms)
)
LEAK = Fault(
    "episode-boundary-leak",
    "each step's own term is right, but the running sum continues into the next episode",
    "stop the running sum wherever `terminated | truncated` is set",
    in_either_sum(forms(ends.leak, kind=ends.ENDS)),
    yields_to=ends.TRUNCATION_IGNORED.name,
)
UNDISCOUNTED = replacing(sum_discount, lambda plan: 1.0)
DECAY = Fault(
    "decay-missing-gamma",
    "the running sum, or the traces, are multiplied by λ at each step instead of by γλ",
    "multiply the running sum, or the traces, by `gamma * lam`",
    in_either_sum(UNDISCOUNTED),
)


def _back_up_both_outputs(plan: Plan, returns: NDArray) -> Outputs:
    return outputs(plan, one_step_backup(plan, returns))


def _back_up_advantages(plan: Plan, returns: NDArray) -> Outputs:
    return _back_up_both_outputs(plan, returns) | {"returns": returns}


FIRST_HOP = Fault(
    "first-hop-missing-lambda",
    "the next step's advantage is multiplied by γ instead of by γλ",
    "use the running sum itself as the advantage, not `reward + gamma * next_return - value`",
    replacing(outputs, _back_up_advantages, _back_up_both_outputs),
)


def _use_last_value_twice(plan: Plan, is_masked: bool, also_at_ends: bool) -> Plan:
    """A backward scan over steps T − 2 to 0 starts with the next value of step T − 1."""
    next_values = plan.next_values.copy()
    if len(next_values) > 1:
        last_value = np.where(plan.terminal[-1] & is_masked, 0, next_values[-1])
        keeps_own = plan.stop[-2] & (not also_at_ends)
        next_values[-2] = np.where(keeps_own, next_values[-2], last_value)
    return from_next_values(plan._replace(next_values=next_values))


LAST_VALUE_TWICE = Fault(
    "last-value-used-twice",
    "the rollout's second-to-last step bootstraps from the value that follows the last step, "
    "which is two steps ahead of it",
    "start the backward loop with the value of the last step's own state, and use the value "
    "that follows the rollout only for the last step's target",
    forms(_use_last_value_twice, is_masked=(True, False), also_at_ends=(True, False)),
)

# The faults at the end of an episode or of the rollout, which every kind of target can have.
AT_ENDS = (
    ends.INTEGER_REWARDS,
    OFF_BY_ONE,
    ends.AS_TERMINATION,
    ends.TRUNCATION_IGNORED,
    ends.OWN_VALUE,
    ends.RESET_VALUE,
    ends.DROPS_STEP,
    ends.TERMINAL_BOOTSTRAP_IN_ROLLOUTS,
    ends.STALE_LAST_VALUE,
    ends.LAST_VALUE_DROPPED,
)
_OF_GAE = (LEAK, DECAY, FIRST_HOP)
REFERENCES = (
    Returns("discounted_returns", ("returns",), by_name(*AT_ENDS, LEAK)),
    Returns("lambda_returns", ("returns",), by_name(*AT_ENDS, *_OF_GAE, LAST_VALUE_TWICE)),
    GAE("gae", ("advantages",), by_name(*AT_ENDS, *_OF_GAE)),
    ErrorSums(
        "gae_from_td_errors", ("advantages",), by_name(OFF_BY_ONE, ends.DROPS_STEP, *_OF_GAE)
    ),
)
