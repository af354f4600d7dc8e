"""How to test tabular Sarsa, Q-learning and their relatives, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

These references replay a list of transitions and return the updated table. `Tables.evaluate` is one
n-step learner that covers them all, and that can imitate each fault. A step's *window* is the steps
whose rewards its update sums. Per-step arrays are [time, 1], so a step is read as `[t, 0]`.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `replacing(f, g)` is the form that runs g
wherever `plan.run(f)` is called. `forms(f, kind=kinds)` makes one form for each kind of step at
which the mistake can act, such as "terminated" or "time limit". In a plan, `terminal` marks the
steps that add no next value, and `stop` those that end an episode.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Literal

from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.maths import control_steps, steps
from tdref.maths.tabular import epsilon_greedy
from tdref.oracle.case import Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, targets, windows
from tdref.oracle.families.base import Outputs, Reference, with_shape
from tdref.oracle.families.drawing.tables import MOST_AMPLIFICATION, TableCases, TwoTableCases
from tdref.oracle.form import read_output
from tdref.oracle.plan import Plan, Stage

_UPDATED, _OTHER = 0, 1  # Double Q-learning's two tables, relative to the step's coin.
# Cases are chosen so that right code is stable on them, so it is allowed only this share of the
# worst rounding error. Code with a fault may be less stable, and is allowed all of it.
_SHARE_FOR_RIGHT_CODE = 1 / 4
# What indexes a table of state values, one of action values, and a pair of those.
_INDICES_BY_DIMENSIONS = {
    1: ("states",),
    2: ("states", "actions"),
    3: ("coins", "states", "actions"),
}


def entry_of(plan: Plan, table: NDArray, t: int) -> tuple[int, ...]:
    """The index of the table's entry that step t updates."""
    return tuple(plan.case.rows[name][t, 0] for name in _INDICES_BY_DIMENSIONS[table.ndim])


def next_value(plan: Plan, table: NDArray, t: int) -> float:
    """Sarsa's value of the next state. The other methods replace this function."""
    return table[plan.case.rows["next_states"][t, 0], plan.case.rows["next_actions"][t, 0]]


def _next_max(plan: Plan, table: NDArray, t: int) -> float:
    return table[plan.case.rows["next_states"][t, 0]].max()


def _next_mean(plan: Plan, table: NDArray, t: int) -> float:
    values = table[plan.case.rows["next_states"][t, 0]]
    return values @ epsilon_greedy(values, epsilon=plan.case.scalars["epsilon"])


def _next_double(
    plan: Plan, table: NDArray, t: int, selector: int = _UPDATED, evaluator: int = _OTHER
) -> float:
    coin, next_state = plan.case.rows["coins"][t, 0], plan.case.rows["next_states"][t, 0]
    updated_and_other = table[[coin, 1 - coin], next_state]
    return updated_and_other[evaluator, updated_and_other[selector].argmax()]


_NEXT_VALUES: dict[str, Stage] = {
    "taken": next_value,
    "max": _next_max,
    "state": _next_max,  # A table of state values has one entry to take the maximum of.
    "mean": _next_mean,
    "double": _next_double,
}


def _bootstrap_discount(plan: Plan, window: list[int]) -> float | NDArray:
    return plan.gamma ** len(window)


def error(plan: Plan, table: NDArray, window: list[int]) -> float:
    """The n-step TD error of the first of these consecutive steps."""
    first, last = window[0], window[-1]
    rewards = sum(plan.gamma**delay * plan.rewards[t, 0] for delay, t in enumerate(window))
    value, discount = plan.run(next_value, table, last), plan.run(_bootstrap_discount, window)
    target = steps.td_target(rewards, value, discount, plan.terminal[last, 0])
    return steps.error(target, table[entry_of(plan, table, first)])


def _flushes(plan: Plan) -> NDArray:
    """Where the steps that still wait for n rewards are updated with the rewards they have."""
    return plan.stop | plan.last_row


@dataclass(frozen=True)
class Tables(Reference):
    # How the next state is valued: by the action taken, the maximum, a table of state values, the
    # ε-greedy mean, or Double Q-learning's two tables. "state" is for TD(λ), in `traces.py`.
    bootstrap: Literal["taken", "max", "state", "mean", "double"] = "taken"

    generator_class = TableCases
    layouts = ("T",)  # User code gets one sequence of steps, and never a batch.
    is_tabular = True

    @property
    def table(self) -> str:
        """The name of the table's parameter."""
        return next(iter(self.parameters))

    @property
    def per_step_names(self) -> list[str]:
        """No parameter, such as γ or n, may have its own value at each step."""
        return []

    def arguments(self, case: Case) -> dict[str, Input]:
        arguments = super().arguments(case) | {"transitions": case.raw("transitions")}
        if "coins" in arguments:
            arguments["coins"] = arguments["coins"][:, 0]
        return arguments

    def plan(self, case: Case) -> Plan:
        return super().plan(case).with_stage(next_value, _NEXT_VALUES[self.bootstrap])

    def evaluate(self, plan: Plan) -> Outputs:
        table = plan.case.tables[self.table].copy()
        n, alpha = plan.case.scalars.get("n", 1), plan.case.scalars["alpha"]
        flushes = plan.run(_flushes)[:, 0]
        waiting: list[int] = []  # The steps that have not been updated yet.
        for t, stop in enumerate(plan.stop[:, 0]):
            waiting.append(t)
            while len(waiting) == n or (waiting and flushes[t]):
                delta = plan.run(error, table, waiting)
                entry = entry_of(plan, table, waiting.pop(0))
                table[entry] = control_steps.updated(table[entry], delta, alpha)
            if stop:
                waiting.clear()
        return {"table": table}

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """How many single rounding errors can add up in one entry of the table.

        Every step adds one, and later updates may magnify it. A case in which they magnify a change
        by more than `MOST_AMPLIFICATION` is never used. An update passes on only a share α of an
        error, so a short case with a small α is allowed less.
        """
        length, alpha = case.shape[0], case.scalars["alpha"]
        amplification = min(MOST_AMPLIFICATION, 1 + MOST_AMPLIFICATION * length * alpha)
        worst_case = amplification * length
        return worst_case if has_fault else worst_case * _SHARE_FOR_RIGHT_CODE

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        return with_shape(read_output(result), case.tables[self.table].shape)

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        return f"new {self.table}{list(index)}"

    def step_and_column(self, position: tuple[int, ...], case: Case) -> tuple[int, int]:
        return case.shape[0] - 1, 0  # An entry of the table belongs to no single step.

    def hidden_rows(self, case: Case, asked: Collection[str]) -> set[str]:
        """The inputs that a report leaves out. Actions do not matter to state values."""
        return {"actions", "next_actions"} if self.bootstrap == "state" else set()


class TwoTables(Tables):
    generator_class = TwoTableCases


def _drop_steps(plan: Plan, kind: str) -> Plan:
    is_dropped = ends.rows_of(plan, kind)[:, 0]

    def error_unless_dropped(plan: Plan, table: NDArray, window: list[int]) -> float:
        return 0.0 if is_dropped[window[0]] else error(plan, table, window)

    return plan.with_stage(error, error_unless_dropped)


def _discount_by_n(plan: Plan, kind: str) -> Plan:
    """A window that ends at this kind of step discounts by γⁿ, even if it is shorter."""
    is_affected, n = ends.rows_of(plan, kind)[:, 0], plan.case.scalars["n"]

    def discount(plan: Plan, window: list[int]) -> float | NDArray:
        return plan.gamma ** (n if is_affected[window[-1]] else len(window))

    return plan.with_stage(_bootstrap_discount, discount)


def _forget_waiting_steps(plan: Plan, kind: str) -> Plan:
    return plan.with_stage(_flushes, lambda plan: _flushes(plan) & ~ends.rows_of(plan, kind))


# The faults at an episode's end, which every tabular method can have.
AT_ENDS = (
    ends.OFF_BY_ONE,
    ends.AS_TERMINATION,
    ends.DROPS_STEP.with_forms(forms(_drop_steps, kind=ends.TIME_LIMITS)),
    ends.TERMINAL_BOOTSTRAP,
)
# The faults of n-step methods. `ends.leak` lets a window run on past an episode's end.
# `SHORTENED_BY` holds the kinds of step that can cut a window to fewer than n steps.
_OF_WINDOWS = (
    windows.CROSSES_EPISODE.with_forms(forms(ends.leak, kind=ends.ENDS)),
    windows.NOT_POWERED.with_forms(replacing(_bootstrap_discount, lambda plan, window: plan.gamma)),
    windows.SHORT_WINDOW.with_forms(forms(_discount_by_n, kind=windows.SHORTENED_BY)),
    Fault(
        "n-step-tail-not-flushed",
        "the last n − 1 steps of an episode are never updated",
        "at an episode's end, update each of those steps with the rewards that remain",
        forms(_forget_waiting_steps, kind=ends.ENDS),
    ),
)
USES_MAX = targets.USES_MAX.with_forms(replacing(next_value, _next_max))
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.with_forms(
    replacing(
        next_value,
        partial(_next_double, selector=_OTHER),
        partial(_next_double, evaluator=_UPDATED),
    )
)

REFERENCES = (
    Tables("sarsa", ("table",), by_name(USES_MAX, *AT_ENDS, *_OF_WINDOWS)),
    Tables("q_learning", ("table",), by_name(*AT_ENDS, *_OF_WINDOWS), bootstrap="max"),
    Tables("expected_sarsa", ("table",), by_name(USES_MAX, *AT_ENDS), bootstrap="mean"),
    TwoTables(
        "double_q_learning", ("table",), by_name(_DOUBLE_AS_PLAIN, *AT_ENDS), bootstrap="double"
    ),
)
