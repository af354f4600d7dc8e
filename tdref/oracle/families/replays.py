"""Tabular learners with room for faults. They call the reference's steps in other orders."""

from typing import Any

import numpy as np

from tdref.maths import control_steps, steps
from tdref.maths.tabular import epsilon_greedy
from tdref.oracle.plan import Plan


class Replay:
    """Follows a plan through a copy of the table.

    The next state is valued by the action "taken", its "max", its "mean" under ε-greedy, by
    "double" tables, or by its own entry if the table holds "state" values.
    """

    def __init__(self, plan: Plan, table: np.ndarray, bootstrap: str) -> None:
        self.plan, self.table = plan, table.copy()
        self.bootstrap = "max" if "max" in plan.habits else bootstrap
        self.cuts = bootstrap == "max" and "never cut" not in plan.habits
        self.rows = {name: rows[:, 0].tolist() for name, rows in plan.case.rows.items()}
        self.alpha, self.gamma = plan.case.scalars["alpha"], plan.gamma
        self.terminal = plan.terminal[:, 0].tolist()
        self.stop = (plan.stop if plan.leaks is None else plan.stop & ~plan.leaks)[:, 0].tolist()

    def in_windows(self) -> np.ndarray:
        n, plan = self.plan.case.scalars.get("n", 1), self.plan
        waiting: list[int] = []
        for t, stop in enumerate(self.stop):
            waiting.append(t)
            ends = stop or t == len(self.stop) - 1
            forgets = plan.unflushed is not None and plan.unflushed[t, 0]
            while len(waiting) == n or (waiting and ends and not forgets):
                entry = self._entry(waiting[0])
                delta = steps.error(self._target(waiting), self.table[entry])
                if not self._is_dropped(waiting.pop(0)):
                    self.table[entry] = control_steps.updated(self.table[entry], delta, self.alpha)
            if ends:
                waiting.clear()
        return self.table

    def with_traces(self, kind: str) -> np.ndarray:
        plan, table = self.plan, self.table
        gamma = 1 if plan.undiscounted_decay else self.gamma
        traces, old_value = np.zeros_like(table), 0.0
        for t, stop in enumerate(self.stop):
            entry, next_value = self._entry(t), self._next_value(t)
            delta = 0 if self._is_dropped(t) else steps.error(self._target([t]), table[entry])
            drift = table[entry] - old_value if kind == "dutch" else 0
            self._mark(traces, entry, kind)
            decayed = control_steps.decayed(traces, gamma, plan.lam, False, False)
            greedy = self._next_is_greedy(t)
            credit = decayed if "decay first" in plan.habits else traces
            own = control_steps.true_online_update(
                table[entry], delta, drift, credit[entry], self.alpha, True
            )
            table[...] = control_steps.credited(table, delta + drift, credit, self.alpha)
            table[entry] = own
            resets = stop or (plan.stop[t, 0] and "old value reset" in plan.habits)
            old_value = 0 if resets or self.terminal[t] else next_value
            if "cut late" in plan.habits:
                greedy = self._next_is_greedy(t)
            traces = decayed * (greedy and not stop)
        return table

    def _mark(self, traces: np.ndarray, entry: Any, kind: str) -> None:
        if kind == "dutch":
            traces[entry] = control_steps.dutch_mark(traces[entry], self.alpha, True)
        elif kind == "accumulating":
            traces[entry] = control_steps.accumulating_mark(traces[entry], True)
        else:
            traces[entry[0]] = control_steps.clearing_mark(
                traces[entry[0]], False, kind == "clearing"
            )
            traces[entry] = control_steps.replacing_mark(traces[entry], True)

    def _target(self, window: list[int]) -> float:
        plan, last = self.plan, window[-1]
        bootstrap = 0 if self.terminal[last] else self._next_value(last)
        apart = plan.bootstrap_discount is not None and plan.misdiscounted[last, 0]
        target = 0 if apart else bootstrap
        for t in reversed(window):
            target = steps.td_target(self.rows["rewards"][t], target, self.gamma, False)
        return target + plan.bootstrap_discount * bootstrap if apart else target

    def _entry(self, t: int) -> tuple[int, ...]:
        fields = {"state": ("states",), "double": ("coins", "states", "actions")}
        return tuple(
            self.rows[name][t] for name in fields.get(self.bootstrap, ("states", "actions"))
        )

    def _next_value(self, t: int) -> float:
        state, habits = self.rows["next_states"][t], self.plan.habits
        if self.bootstrap == "double":
            coin = self.rows["coins"][t]
            online, target = self.table[coin, state], self.table[1 - coin, state]
            picker = target if "target alone" in habits else online
            return (online if "online alone" in habits else target)[picker.argmax()]
        values = self.table[state]
        if self.bootstrap == "mean":
            return values @ epsilon_greedy(values, epsilon=self.plan.case.scalars["epsilon"])
        if self.bootstrap == "taken":
            return values[self.rows["next_actions"][t]]
        return values.max()

    def _next_is_greedy(self, t: int) -> bool:
        habits = self.plan.habits
        unjudged = ("no cut at terminations" in habits and self.terminal[t]) or (
            "no cut at ends" in habits and self.plan.stop[t, 0]
        )
        if unjudged or not self.cuts:
            return True
        values = self.table[self.rows["next_states"][t]]
        action = self.rows["next_actions"][t]
        return (
            action == values.argmax()
            if "first of a tie" in habits
            else values[action] == values.max()
        )

    def _is_dropped(self, t: int) -> bool:
        return self.plan.dropped is not None and self.plan.dropped[t, 0]
