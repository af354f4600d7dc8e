"""How to test Sarsa, Q-learning and related targets on arrays, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

These targets first reduce a state's action values to one value, such as their maximum. After that
they are ordinary n-step returns (`windows.py`) or λ-returns (`sums.py`), and so have those faults
too.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. The forms here edit the action values, so
that the right reduction gives what the wrong code gives. For example, ignoring `legal` is the same
as making every action legal. Such a fault is marked `early`, so that it is applied before other
changes.

A case's `rows` are its [time, batch] arrays. `SUCCESSORS` maps the name of an array, such as
`q_values`, to that of the next state's, such as `next_q`.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.oracle.case import SUCCESSORS, Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import sums
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.action_values import ActionValueCases, DoubleActionValueCases
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.windows import OF_WINDOWS, Windows, window
from tdref.oracle.plan import Plan, next_rows

# For each function that values a state, the inputs that it needs. The first whose inputs a case
# has is used, because `tdref.pipelines` must value the states of a case that a user hands to it.
_REQUIRED_INPUTS = {
    "double_q_targets": {"next_q", "next_target_q"},
    "expected_sarsa_targets": {"next_q", "next_policy"},
    "sarsa_targets": {"next_q", "next_actions"},
    "q_learning_targets": {"next_q"},
    "sac_targets": {"next_critics", "next_log_probs", "temperature"},
    "td3_targets": {"next_critics"},
    "categorical_targets": {"next_probs", "atoms"},
    "quantile_targets": {"next_quantiles"},
}
_OPTIONAL_INPUTS = {"legal", "next_online_probs"}


def successor_values(case: Case) -> NDArray:
    """The value of each step's next state. That is its target with a reward of 0 and γ = 1."""
    inputs, zeros = case.rows | case.scalars | case.tables, np.zeros(case.shape)
    for function, required in _REQUIRED_INPUTS.items():
        if required <= inputs.keys():
            given = {name: inputs[name] for name in inputs.keys() & (required | _OPTIONAL_INPUTS)}
            return getattr(tdref, function)(zeros, gamma=1, **given)
    return inputs.get("next_values", zeros)


def state_values(case: Case) -> NDArray:
    """The value of each step's own state, computed in the same way."""
    rows = case.rows
    own_as_next = {SUCCESSORS[name]: rows[name] for name in rows if SUCCESSORS.get(name) in rows}
    return successor_values(case.with_rows(**own_as_next))


def with_state_values(plan: Plan, **rows: NDArray) -> Plan:
    """The plan with these arrays put into its case, and its values computed from that case."""
    case = plan.case.with_rows(**rows)
    return plan._replace(case=case, values=state_values(case), next_values=successor_values(case))


def edited(plan: Plan, name: str, edit: Callable[[NDArray], NDArray]) -> Plan:
    """Apply `edit` to the array `name`, and to the matching array of the next states."""
    rows = plan.case.rows
    names = rows.keys() & {name, SUCCESSORS[name]}
    return with_state_values(plan, **{each: edit(rows[each]) for each in names})


def use_one_estimate(plan: Plan, used: str, unused: str) -> Plan:
    """Overwrite one of Double Q-learning's two estimates with the other."""
    rows = plan.case.rows
    if used not in rows or unused not in rows:
        return plan
    copies = {unused: rows[used], SUCCESSORS[unused]: rows[SUCCESSORS[used]]}
    return with_state_values(plan, **copies)


class Targets(Windows):
    generator_class: ClassVar[type[CaseGenerator]] = ActionValueCases
    derived = ()

    def plan(self, case: Case) -> Plan:
        return with_state_values(super().plan(case))

    def evaluate(self, plan: Plan) -> Outputs:
        return {"returns": plan.run(window)}


class DoubleTargets(Targets):
    generator_class = DoubleActionValueCases


class QLambda(sums.Returns):
    generator_class = ActionValueCases
    derived = ()

    def plan(self, case: Case) -> Plan:
        return with_state_values(super().plan(case))


def _act_greedily(plan: Plan) -> Plan:
    rows, greedy = plan.case.rows, {}
    for action_values, actions, policy in (
        ("q_values", "actions", "policy"),
        ("next_q", "next_actions", "next_policy"),
    ):
        greedy[actions] = rows[action_values].argmax(-1)
        greedy[policy] = np.eye(rows[action_values].shape[-1])[greedy[actions]]
    return with_state_values(plan, **{name: greedy[name] for name in greedy.keys() & rows})


USES_MAX = Fault(
    "sarsa-uses-max",
    "the target uses the greedy next action instead of the policy's, which makes it Q-learning",
    "use the value of the action that was taken in the next state, or for Expected Sarsa the "
    "mean value under the policy",
    (_act_greedily,),
    early=True,
)
ILLEGAL_ACTION = Fault(
    "illegal-action-in-max",
    "the maximum includes actions that are not legal in the next state",
    "set the values of illegal actions to −inf before the maximum or the argmax",
    forms(edited, name=["legal_now"], edit=[np.ones_like]),
    early=True,
)
DOUBLE_AS_PLAIN = Fault(
    "double-q-as-plain",
    "the same network or table both selects the next action and evaluates it",
    "select the action with the one that is being trained, and evaluate it with the other",
    forms(use_one_estimate, used=["target_q"], unused=["q_values"])
    + forms(use_one_estimate, used=["q_values"], unused=["target_q"]),
    early=True,
)


def _bootstrap_late(plan: Plan, also_at_ends: bool) -> Plan:
    late = next_rows(plan.next_values, plan.next_values[-1])
    next_values = late if also_at_ends else np.where(plan.stop, plan.next_values, late)
    return sums.from_next_values(plan._replace(next_values=next_values))


_BOOTSTRAP_LATE = Fault(
    "bootstrap-one-row-late",
    "each step bootstraps from the state two steps ahead instead of from its next state",
    "at step t, mix the value of state t + 1 with the return of step t + 1",
    forms(_bootstrap_late, also_at_ends=(True, False)),
)
_OF_Q_LAMBDA = by_name(
    ILLEGAL_ACTION, _BOOTSTRAP_LATE, *sums.AT_ENDS, sums.LEAK, sums.DECAY, sums.LAST_VALUE_TWICE
)


def _n_step_targets(name: str, *own_faults: Fault, family: type[Targets] = Targets) -> Targets:
    faults = by_name(*own_faults, *sums.AT_ENDS, *OF_WINDOWS)
    return family(name, ("returns",), faults, label="targets")


REFERENCES = (
    _n_step_targets("sarsa_targets", USES_MAX),
    _n_step_targets("q_learning_targets", ILLEGAL_ACTION),
    _n_step_targets("expected_sarsa_targets", USES_MAX),
    _n_step_targets("double_q_targets", ILLEGAL_ACTION, DOUBLE_AS_PLAIN, family=DoubleTargets),
    QLambda("q_lambda_returns", ("returns",), _OF_Q_LAMBDA),
)
