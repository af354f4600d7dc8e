"""How to test tabular methods with eligibility traces, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

`Traces.evaluate` is one learner that covers TD(λ), Sarsa(λ), Watkins's Q(λ) and true online TD(λ),
and that can imitate each fault. Per-step arrays are [time, 1], so a step is read as `[t, 0]`.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `replacing(f, g)` is the form that runs g
wherever `plan.run(f)` is called. In a plan, `terminal` marks the steps that add no next value, and
`stop` those after which the traces are reset. `styles` are other right ways to write the code, in
which a fault gives other numbers.
"""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tdref.maths import control_steps
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums, tables
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.tables import TraceCases
from tdref.oracle.plan import Change, Plan


def _mark(traces: NDArray, entry: tuple[int, ...], kind: str, alpha: float) -> None:
    """Raise the trace of the visited entry, in place."""
    if kind == "dutch":
        traces[entry] = control_steps.dutch_mark(traces[entry], alpha, True)
    elif kind == "accumulating":
        traces[entry] = control_steps.accumulating_mark(traces[entry], True)
    else:  # A "clearing" trace is a replacing one that also zeroes the state's other actions.
        state = entry[0]
        traces[state] = control_steps.clearing_mark(traces[state], False, kind == "clearing")
        traces[entry] = control_steps.replacing_mark(traces[entry], True)


def _traces_for_update(plan: Plan, marked: NDArray, decayed: NDArray) -> NDArray:
    return marked


def _forgets_old_value(plan: Plan) -> NDArray:
    """The steps after which true online TD(λ) sets its old value to 0."""
    return plan.stop | plan.terminal


def _tests_for_exploration(plan: Plan) -> NDArray:
    """The steps at which Watkins's method cuts the traces if the next action is not greedy."""
    return np.ones_like(plan.stop)


def _table_for_greedy_test(plan: Plan, before_update: NDArray, after_update: NDArray) -> NDArray:
    return before_update


def _is_greedy(plan: Plan, action_values: NDArray, action: int) -> bool:
    return action_values[action] == action_values.max()


class Traces(tables.Tables):
    generator_class = TraceCases
    cuts_traces: ClassVar[bool] = False  # Whether an action that is not greedy zeroes the traces.

    def kind_of_trace(self, case: Case) -> str:
        return case.scalars["trace"]

    def evaluate(self, plan: Plan) -> Outputs:
        rows, table = plan.case.rows, plan.case.tables[self.table]
        kind, alpha = self.kind_of_trace(plan.case), plan.case.scalars["alpha"]
        gamma_of_traces = plan.run(sums.sum_discount)
        forgets_old_value = plan.run(_forgets_old_value)[:, 0]
        tests_for_exploration = plan.run(_tests_for_exploration)[:, 0]

        traces, old_value = np.zeros_like(table), 0.0
        for t, stop in enumerate(plan.stop[:, 0]):
            entry, delta = tables.entry_of(plan, table, t), plan.run(tables.error, table, [t])
            # How far the last update moved this value. True online TD(λ) corrects for it.
            drift = table[entry] - old_value if kind == "dutch" else 0
            old_value = 0 if forgets_old_value[t] else plan.run(tables.next_value, table, t)

            _mark(traces, entry, kind, alpha)
            decayed = control_steps.decayed(traces, gamma_of_traces, plan.lam, False, False)
            used = plan.run(_traces_for_update, traces, decayed)
            before, table = table, control_steps.credited(table, delta + drift, used, alpha)
            table[entry] = control_steps.true_online_update(
                before[entry], delta, drift, used[entry], alpha, True
            )

            traces = np.zeros_like(decayed) if stop else decayed
            if self.cuts_traces and tests_for_exploration[t]:
                tested = plan.run(_table_for_greedy_test, before, table)
                next_state, next_action = rows["next_states"][t, 0], rows["next_actions"][t, 0]
                if not plan.run(_is_greedy, tested[next_state], next_action):
                    traces = np.zeros_like(traces)
        return {"table": table}


class Watkins(Traces):
    cuts_traces = True

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        """Right code may skip its greedy test at an end. That shows only if traces survive it."""
        return replacing(
            _tests_for_exploration,
            lambda plan: ~plan.terminal,
            lambda plan: ~ends.rows_of(plan, "ended"),
        )


class TrueOnline(Traces):
    def kind_of_trace(self, case: Case) -> str:
        return "dutch"

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        """Code whose traces wrongly survive an end may still reset its old value there."""
        return replacing(
            _forgets_old_value,
            lambda plan: _forgets_old_value(plan) | ends.rows_of(plan, "ended"),
        )


_OF_TRACES = (
    *tables.AT_ENDS,
    Fault(
        "trace-not-reset",
        "the traces are not reset at an episode's end, so the next episode's errors also update "
        "this episode's states",
        "set every trace to 0 after a step with `terminated | truncated`",
        forms(ends.leak, kind=ends.ENDS),
    ),
    sums.DECAY.with_forms(sums.UNDISCOUNTED),
    Fault(
        "trace-decayed-before-update",
        "the traces decay after the visited entry's trace is raised and before the table is "
        "updated, which scales every update by γλ",
        "raise the visited entry's trace, then update the table, and only then decay the traces",
        replacing(_traces_for_update, lambda plan, marked, decayed: decayed),
    ),
)
_OF_WATKINS = (
    Fault(
        "watkins-trace-not-cut",
        "the traces are kept after an action that is not greedy",
        "set every trace to 0 when the next action is not greedy",
        replacing(_tests_for_exploration, lambda plan: np.zeros_like(plan.stop)),
    ),
    Fault(
        "watkins-cut-after-update",
        "whether the next action is greedy is decided after this step has changed the table",
        "decide whether it is greedy before the update",
        replacing(_table_for_greedy_test, lambda plan, before_update, after_update: after_update),
    ),
    Fault(
        "watkins-tie-not-greedy",
        "of several actions that tie for the maximum, only the first counts as greedy",
        "compare the next action's value with the maximum, not its index with the argmax",
        replacing(_is_greedy, lambda plan, action_values, action: action == action_values.argmax()),
    ),
)

REFERENCES = (
    Traces("sarsa_lambda", ("table",), by_name(tables.USES_MAX, *_OF_TRACES)),
    Watkins("watkins_q_lambda", ("table",), by_name(*_OF_TRACES, *_OF_WATKINS), bootstrap="max"),
    Traces("td_lambda", ("table",), by_name(*_OF_TRACES), bootstrap="state"),
    TrueOnline("true_online_td_lambda", ("table",), by_name(*_OF_TRACES), bootstrap="state"),
)
