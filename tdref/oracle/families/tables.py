"""References that replay transitions and return a new table."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tdref.maths import control_steps, steps
from tdref.maths.tabular import epsilon_greedy
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, targets, windows
from tdref.oracle.families.base import Outputs, Reference, with_shape
from tdref.oracle.form import read_output
from tdref.oracle.plan import Plan

MOST_AMPLIFICATION = 8


def entry_of(plan: Plan, table: np.ndarray, t: int) -> tuple[int, ...]:
    """The entry that row t visits."""
    names = ("coins", "states", "actions") if table.ndim == 3 else ("states", "actions")
    return tuple(plan.case.rows[name][t, 0] for name in names[: table.ndim])


def next_value(plan: Plan, table: np.ndarray, t: int) -> float:
    return table[plan.case.rows["next_states"][t, 0], plan.case.rows["next_actions"][t, 0]]


def _next_max(plan: Plan, table: np.ndarray, t: int) -> float:
    return table[plan.case.rows["next_states"][t, 0]].max()


def _next_mean(plan: Plan, table: np.ndarray, t: int) -> float:
    values = table[plan.case.rows["next_states"][t, 0]]
    return values @ epsilon_greedy(values, epsilon=plan.case.scalars["epsilon"])


def _next_double(plan: Plan, table: np.ndarray, t: int, picker: int = 0, scorer: int = 1) -> float:
    """Table 0 is the one that the coin chose to train."""
    both = table[:, plan.case.rows["next_states"][t, 0]]
    coin = plan.case.rows["coins"][t, 0]
    return both[coin ^ scorer, both[coin ^ picker].argmax()]


_VALUATIONS = {"max": _next_max, "state": _next_max, "mean": _next_mean, "double": _next_double}


def _discount(plan: Plan, window: list[int]) -> float:
    return plan.gamma ** len(window)


def error(plan: Plan, table: np.ndarray, window: list[int]) -> float:
    """The error of the window's first entry."""
    last, rewards = (
        window[-1],
        sum(plan.gamma**k * plan.rewards[t, 0] for k, t in enumerate(window)),
    )
    rest, discount = plan.run(next_value, table, last), plan.run(_discount, window)
    target = steps.td_target(rewards, rest, discount, plan.terminal[last, 0])
    return steps.error(target, table[entry_of(plan, table, window[0])])


def _flushed(plan: Plan) -> np.ndarray:
    """The rows at which waiting steps are updated with a short window."""
    return plan.stop | plan.last_row


@dataclass(frozen=True)
class Tables(Reference):
    bootstrap: str = "taken"  # How the next state is valued.

    layouts = ("T",)

    @property
    def table(self) -> str:
        return next(iter(self.parameters))

    def arguments(self, case: Case) -> dict[str, Any]:
        coins = {"coins": case.rows["coins"][:, 0]} if "coins" in case.rows else {}
        return super().arguments(case) | coins | {"transitions": case.raw("transitions")}

    def plan(self, case: Case) -> Plan:
        return super().plan(case).with_step(next_value, _VALUATIONS.get(self.bootstrap, next_value))

    def evaluate(self, plan: Plan) -> Outputs:
        table, scalars = plan.case.tables[self.table].copy(), plan.case.scalars
        flushed, waiting = plan.run(_flushed)[:, 0], []
        for t, stop in enumerate(plan.stop[:, 0]):
            waiting.append(t)
            while len(waiting) == scalars.get("n", 1) or (waiting and flushed[t]):
                delta = plan.run(error, table, waiting)
                entry = entry_of(plan, table, waiting.pop(0))
                table[entry] = control_steps.updated(table[entry], delta, scalars["alpha"])
            if stop:
                waiting.clear()
        return {"table": table}

    def error_growth(self, case: Case, varied: bool) -> float:
        length, alpha = case.shape[0], case.scalars["alpha"]
        amplification = min(MOST_AMPLIFICATION, 1 + MOST_AMPLIFICATION * length * alpha)
        return amplification * length / (1 if varied else 4)

    def read(self, result: Any, arguments: dict[str, Any], case: Case) -> np.ndarray:
        return with_shape(read_output(result), case.tables[self.table].shape)

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        return f"new {self.table}{list(index)}"


def _drop_steps(plan: Plan, kind: str) -> Plan:
    kept = ~ends.rows_of(plan, kind)[:, 0]
    return plan.with_step(error, lambda p, table, window: kept[window[0]] * error(p, table, window))


def _misdiscount(plan: Plan, kind: str) -> Plan:
    rows, n = ends.rows_of(plan, kind)[:, 0], plan.case.scalars["n"]
    return plan.with_step(_discount, lambda p, w: p.gamma ** (n if rows[w[-1]] else len(w)))


def _forget_waiting_steps(plan: Plan, kind: str) -> Plan:
    return plan.with_step(_flushed, lambda plan: _flushed(plan) & ~ends.rows_of(plan, kind))


AT_ENDS = (
    ends.OFF_BY_ONE,
    ends.AS_TERMINATION,
    ends.DROPS_STEP.written(forms(_drop_steps, kind=ends.TIME_LIMITS)),
    ends.TERMINAL_BOOTSTRAP,
)
_OF_WINDOWS = (
    windows.CROSSES_EPISODE.written(forms(ends.leak, kind=ends.ENDS)),
    windows.NOT_POWERED.written(replacing(_discount, lambda plan, window: plan.gamma)),
    windows.SHORT_WINDOW.written(forms(_misdiscount, kind=windows.SHORTENED_BY)),
    Fault(
        "n-step-tail-not-flushed",
        "the last n − 1 steps of an episode are never updated",
        "at an episode's end, update every waiting step with the rewards that remain",
        forms(_forget_waiting_steps, kind=ends.ENDS),
    ),
)
USES_MAX = targets.USES_MAX.written(replacing(next_value, _next_max))
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.written(
    replacing(next_value, partial(_next_double, picker=1), partial(_next_double, scorer=0))
)

REFERENCES = (
    Tables("sarsa", ("table",), by_name(USES_MAX, *AT_ENDS, *_OF_WINDOWS)),
    Tables("q_learning", ("table",), by_name(*AT_ENDS, *_OF_WINDOWS), bootstrap="max"),
    Tables("expected_sarsa", ("table",), by_name(USES_MAX, *AT_ENDS), bootstrap="mean"),
    Tables(
        "double_q_learning", ("table",), by_name(_DOUBLE_AS_PLAIN, *AT_ENDS), bootstrap="double"
    ),
)
