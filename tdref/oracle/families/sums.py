"""References that sum to the end of an episode: discounted returns, λ-returns and GAE."""

from typing import Any

import numpy as np

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.plan import Change, Plan, next_rows


def sum_discount(plan: Plan) -> Any:
    """The γ by which the running sum decays, besides λ."""
    return plan.gamma


def _terms(plan: Plan, bootstraps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rewards and next values whose right sum is this plan's sum of TD errors."""
    following = np.where(plan.stop | plan.last_row, bootstraps, plan.following_values)
    return plan.rewards + (plan.gamma * bootstraps - plan.run(sum_discount) * following), following


def _terms_of_returns(plan: Plan, bootstraps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    share = np.where(plan.stop | plan.last_row, 1, 1 - plan.lam)
    return plan.rewards + (plan.gamma - plan.run(sum_discount)) * share * bootstraps, bootstraps


def from_next_values(plan: Plan) -> Plan:
    """A style: the running sum holds returns, made from `next_values`, and not TD errors."""
    return plan.with_step(_terms, _terms_of_returns)


def summed(plan: Plan) -> dict[str, Any]:
    """Arguments on which a right return estimator computes the plan's returns."""
    rewards, next_values = plan.run(_terms, np.where(plan.terminal, 0, plan.next_values))
    return {
        "rewards": rewards,
        "next_values": next_values,
        "gamma": plan.run(sum_discount),
        "truncated": plan.stop,
        "time_axis": 0,
    }


def carry(plan: Plan) -> np.ndarray:
    """The weight of the next row's result in each row's."""
    return np.where(plan.stop, 0.0, plan.run(sum_discount) * plan.lam)


def hop(plan: Plan, returns: np.ndarray) -> np.ndarray:
    """Each row's reward, plus the next row's return."""
    following = np.where(plan.stop, plan.next_values, next_rows(returns, plan.next_values[-1]))
    return plan.rewards + plan.gamma * np.where(plan.terminal, 0, following)


def outputs(plan: Plan, returns: np.ndarray) -> Outputs:
    return {"advantages": returns - plan.values, "returns": returns}


def as_plain_returns(plan: Plan) -> Plan:
    """The discounted returns, with the faults that the plan has at its ends."""
    plain = plan.with_step(outputs, outputs).with_step(sum_discount, sum_discount)
    return plain._replace(lam=1.0)


class Returns(Reference):
    derived = ("advantages", "returns", "normalized_advantages")

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return (ends.fold_time_limits,) if asked & {"bootstrapped_rewards", "case"} else ()

    def expected(self, case: Case) -> Outputs:
        own, values = super().expected(case), case.rows.get("values")
        if values is None:
            return own
        if "returns" in own:
            return {"advantages": own["returns"] - values} | own
        return own | {"returns": own["advantages"] + values}

    def evaluate(self, plan: Plan) -> Outputs:
        return plan.run(outputs, tdref.lambda_returns(**summed(plan), lam=plan.lam))


class ErrorSums(Returns):
    """GAE from TD errors, which is GAE with those for rewards and a critic of zero."""

    derived = ("normalized_advantages",)  # type: ignore[assignment]

    def plan(self, case: Case) -> Plan:
        errors, zeros = case.rows["td_errors"], np.zeros(case.shape)
        return super().plan(case)._replace(rewards=errors, values=zeros, next_values=zeros)


def in_either_sum(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    """Each change in a sum of TD errors and in a sum of returns, where it acts differently."""

    def change_sum(plan: Plan, change: Change, of_returns: bool) -> Plan:
        return change(from_next_values(plan) if of_returns else plan)

    return forms(change_sum, change=changes, of_returns=(False, True))


def _shift_without_next_values(plan: Plan, shift: Change) -> Plan:
    """Code that has only `values` takes the next row's wherever it sees no time limit."""
    shifted = shift(plan)
    unseen = plan.terminated | ~shifted.stop
    return shifted._replace(next_values=np.where(unseen, plan.following_values, plan.next_values))


OFF_BY_ONE = ends.OFF_BY_ONE.written(
    in_either_sum(ends.OFF_BY_ONE.forms)
    + forms(_shift_without_next_values, shift=ends.OFF_BY_ONE.forms)
)
LEAK = Fault(
    "episode-boundary-leak",
    "each step's own term is right, but the sum runs on into the next episode",
    "stop the running sum wherever `terminated | truncated` is set",
    in_either_sum(forms(ends.leak, kind=ends.ENDS)),
    yields_to=ends.TRUNCATION_IGNORED.name,
)
UNDISCOUNTED = replacing(sum_discount, lambda plan: 1.0)
DECAY = Fault(
    "decay-missing-gamma",
    "credit decays by λ a step, not by γλ",
    "multiply the running sum, or the traces, by `gamma * lam`",
    in_either_sum(UNDISCOUNTED),
)
FIRST_HOP = Fault(
    "first-hop-missing-lambda",
    "the next row's advantage is weighed by γ, not by γλ",
    "use the running sum itself as the advantage, not a one-step backup of the λ-return",
    replacing(
        outputs,
        lambda plan, returns: outputs(plan, hop(plan, returns)) | {"returns": returns},
        lambda plan, returns: outputs(plan, hop(plan, returns)),
    ),
)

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
    Returns("lambda_returns", ("returns",), by_name(*AT_ENDS, *_OF_GAE)),
    Returns("gae", ("advantages",), by_name(*AT_ENDS, *_OF_GAE)),
    ErrorSums(
        "gae_from_td_errors", ("advantages",), by_name(OFF_BY_ONE, ends.DROPS_STEP, *_OF_GAE)
    ),
)
