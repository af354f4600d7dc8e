"""References that spread each error over a table by eligibility traces."""

from typing import Any

import numpy as np

from tdref.maths import control_steps
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums, tables
from tdref.oracle.families.base import Outputs
from tdref.oracle.plan import Change, Plan


def _mark(traces: np.ndarray, entry: Any, kind: str, alpha: float) -> None:
    if kind == "dutch":
        traces[entry] = control_steps.dutch_mark(traces[entry], alpha, True)
    elif kind == "accumulating":
        traces[entry] = control_steps.accumulating_mark(traces[entry], True)
    else:
        traces[entry[0]] = control_steps.clearing_mark(traces[entry[0]], False, kind == "clearing")
        traces[entry] = control_steps.replacing_mark(traces[entry], True)


def _credit(plan: Plan, marked: np.ndarray, decayed: np.ndarray) -> np.ndarray:
    return marked


def _restarts(plan: Plan) -> np.ndarray:
    """The rows after which true online TD(λ) forgets its old value."""
    return plan.stop | plan.terminal


def _judged(plan: Plan) -> np.ndarray:
    """The rows at which Watkins's method asks whether the next action explores."""
    return np.ones_like(plan.stop)


def _judging_table(plan: Plan, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return before


def _is_greedy(plan: Plan, values: np.ndarray, action: int) -> bool:
    return values[action] == values.max()


class Traces(tables.Tables):
    def evaluate(self, plan: Plan) -> Outputs:
        rows, scalars, table = plan.case.rows, plan.case.scalars, plan.case.tables[self.table]
        kind, alpha = scalars.get("trace", "dutch"), scalars["alpha"]
        gamma, restarts = plan.run(sums.sum_discount), plan.run(_restarts)[:, 0]
        judged = plan.run(_judged)[:, 0] & (self.bootstrap == "max")
        traces, old_value = np.zeros_like(table), 0.0
        for t, stop in enumerate(plan.stop[:, 0]):
            entry, delta = tables.entry_of(plan, table, t), plan.run(tables.error, table, [t])
            drift = table[entry] - old_value if kind == "dutch" else 0
            old_value = 0 if restarts[t] else plan.run(tables.next_value, table, t)
            _mark(traces, entry, kind, alpha)
            decayed = control_steps.decayed(traces, gamma, plan.lam, False, False)
            credit = plan.run(_credit, traces, decayed)
            before, table = table, control_steps.credited(table, delta + drift, credit, alpha)
            table[entry] = control_steps.true_online_update(
                before[entry], delta, drift, credit[entry], alpha, True
            )
            traces = decayed * ~stop
            if judged[t]:
                values = plan.run(_judging_table, before, table)[rows["next_states"][t, 0]]
                traces *= plan.run(_is_greedy, values, rows["next_actions"][t, 0])
        return {"table": table}

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        if self.bootstrap == "max":
            return replacing(_judged, lambda p: ~p.terminal, lambda p: ~ends.rows_of(p, "ended"))
        if "trace" not in self.parameters:
            return replacing(_restarts, lambda plan: _restarts(plan) | ends.rows_of(plan, "ended"))
        return ()


_OF_TRACES = (
    *tables.AT_ENDS,
    Fault(
        "trace-not-reset",
        "traces outlive their episode, so it gets credit for the next one",
        "zero every trace after a step with `terminated | truncated`",
        forms(ends.leak, kind=ends.ENDS),
    ),
    sums.DECAY.written(sums.UNDISCOUNTED),
    Fault(
        "trace-decayed-before-update",
        "traces decay between the mark and the update, which scales every update by γλ",
        "mark the trace, update the table, and only then decay",
        replacing(_credit, lambda plan, marked, decayed: decayed),
    ),
)
_OF_CUTS = (
    Fault(
        "watkins-trace-not-cut",
        "traces survive an exploring action",
        "zero every trace when the next action is not greedy",
        replacing(_judged, lambda plan: np.zeros_like(plan.stop)),
    ),
    Fault(
        "watkins-cut-after-update",
        "the next action is judged greedy or not on the table that this step has already changed",
        "decide whether it is greedy before the update",
        replacing(_judging_table, lambda plan, before, after: after),
    ),
    Fault(
        "watkins-tie-not-greedy",
        "an action that ties for the maximum counts as exploring unless it is the first of the tie",
        "compare the next action's value with the maximum, not its index with the argmax",
        replacing(_is_greedy, lambda plan, values, action: action == values.argmax()),
    ),
)

REFERENCES = (
    Traces("sarsa_lambda", ("table",), by_name(tables.USES_MAX, *_OF_TRACES)),
    Traces("watkins_q_lambda", ("table",), by_name(*_OF_TRACES, *_OF_CUTS), bootstrap="max"),
    Traces("td_lambda", ("table",), by_name(*_OF_TRACES), bootstrap="state"),
    Traces("true_online_td_lambda", ("table",), by_name(*_OF_TRACES), bootstrap="state"),
)
