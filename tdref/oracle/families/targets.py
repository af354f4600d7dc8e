"""References that bootstrap from a table of next action values."""

from collections.abc import Callable

import numpy as np

import tdref
from tdref.oracle.case import SUCCESSORS, Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import sums
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.windows import OF_WINDOWS, Windows, window
from tdref.oracle.plan import Plan, next_rows

# What each reference values a state by. A case belongs to the first whose inputs it has.
_INPUTS = {
    "double_q_targets": {"next_q", "next_target_q"},
    "expected_sarsa_targets": {"next_q", "next_policy"},
    "sarsa_targets": {"next_q", "next_actions"},
    "q_learning_targets": {"next_q"},
    "sac_targets": {"next_critics", "next_log_probs", "temperature"},
    "td3_targets": {"next_critics"},
    "categorical_targets": {"next_probs", "atoms"},
    "quantile_targets": {"next_quantiles"},
}


def successor_values(case: Case) -> np.ndarray:
    """What the case's reference bootstraps from at each row."""
    known, zeros = case.rows | case.scalars | case.tables, np.zeros(case.shape)
    for reference, names in _INPUTS.items():
        if names <= known.keys():
            given = known.keys() & {*names, "legal", "next_online_probs"}
            return getattr(tdref, reference)(zeros, gamma=1, **{k: known[k] for k in given})
    return known.get("next_values", zeros)


def state_values(case: Case) -> np.ndarray:
    """Like `successor_values`, for the state that each row starts from."""
    rows = case.rows
    own = {SUCCESSORS[name]: rows[name] for name in rows if SUCCESSORS.get(name) in rows}
    return successor_values(case.with_rows(**own))


def valued(plan: Plan, **rows: np.ndarray) -> Plan:
    """The plan with the values that its case gives, once it has these rows."""
    case = plan.case.with_rows(**rows)
    return plan._replace(case=case, values=state_values(case), next_values=successor_values(case))


def edited(plan: Plan, name: str, edit: Callable[[np.ndarray], np.ndarray]) -> Plan:
    """A change of the array `name` in every state, and so of its successor."""
    both = plan.case.rows.keys() & {name, SUCCESSORS[name]}
    return valued(plan, **{each: edit(plan.case.rows[each]) for each in both})


def use_one_estimate(plan: Plan, used: str, unused: str) -> Plan:
    rows = plan.case.rows
    if used not in rows or unused not in rows:
        return plan
    return valued(plan, **{unused: rows[used], SUCCESSORS[unused]: rows[SUCCESSORS[used]]})


class Targets(Windows):
    derived = ()  # type: ignore[assignment]

    def plan(self, case: Case) -> Plan:
        return valued(super().plan(case))

    def evaluate(self, plan: Plan) -> Outputs:
        return {"returns": plan.run(window)}


class QLambda(sums.Returns):
    derived = ()  # type: ignore[assignment]

    def plan(self, case: Case) -> Plan:
        return valued(super().plan(case))


def _act_greedily(plan: Plan) -> Plan:
    rows, greedy = plan.case.rows, {}
    for q, action, policy in (
        ("q_values", "actions", "policy"),
        ("next_q", "next_actions", "next_policy"),
    ):
        greedy[action] = rows[q].argmax(-1)
        greedy[policy] = np.eye(rows[q].shape[-1])[greedy[action]]
    return valued(plan, **{name: greedy[name] for name in greedy.keys() & rows})


USES_MAX = Fault(
    "sarsa-uses-max",
    "the target uses the greedy action in place of the policy's, which makes it Q-learning",
    "value the next state by the action that was taken there, or by the policy's mean",
    (_act_greedily,),
    early=True,
)


ILLEGAL_ACTION = Fault(
    "illegal-action-in-max",
    "the maximum runs over actions that are not legal in the next state",
    "set the values of illegal actions to −inf before the maximum or the argmax",
    forms(edited, name=["legal_now"], edit=[np.ones_like]),
    early=True,
)


DOUBLE_AS_PLAIN = Fault(
    "double-q-as-plain",
    "one estimate both picks the next action and scores it",
    "pick the action with the estimate being trained, and score it with the other",
    forms(use_one_estimate, used=["target_q"], unused=["q_values"])
    + forms(use_one_estimate, used=["q_values"], unused=["target_q"]),
    early=True,
)


def _read_late(plan: Plan, also_at_ends: bool) -> Plan:
    late = next_rows(plan.next_values, plan.next_values[-1])
    read = late if also_at_ends else np.where(plan.stop, plan.next_values, late)
    return sums.from_next_values(plan._replace(next_values=read))


_READ_LATE = Fault(
    "bootstrap-one-row-late",
    "a row bootstraps from the value of the next row's successor, two steps ahead",
    "mix row t's own next value with the return of row t + 1",
    forms(_read_late, also_at_ends=(True, False)),
)
_OF_Q_LAMBDA = by_name(ILLEGAL_ACTION, _READ_LATE, *sums.AT_ENDS, sums.LEAK, sums.DECAY)


def targets(name: str, *faults: Fault) -> Targets:
    return Targets(name, ("returns",), by_name(*faults, *sums.AT_ENDS, *OF_WINDOWS), "targets")


REFERENCES = (
    targets("sarsa_targets", USES_MAX),
    targets("q_learning_targets", ILLEGAL_ACTION),
    targets("expected_sarsa_targets", USES_MAX),
    targets("double_q_targets", ILLEGAL_ACTION, DOUBLE_AS_PLAIN),
    QLambda("q_lambda_returns", ("returns",), _OF_Q_LAMBDA),
)
