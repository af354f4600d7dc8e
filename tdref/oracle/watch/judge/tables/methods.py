"""The tabular methods that a script may follow, and the ways in which it may end an episode."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.judge.tables.schedules import Schedule
from tdref.oracle.watch.judge.tables.training_run import UNKNOWN, End
from tdref.oracle.watch.planted import Floats


class NextRows(NamedTuple):
    """A batch of next states, as rows of the table. An action that a state lacks is NaN."""

    values: Floats  # [batch, action], in the table that is being updated.
    other_values: Floats  # In Double Q-learning's other table.
    next_actions: NDArray[np.intp]  # `UNKNOWN` after an episode's last step.
    own_actions: NDArray[np.intp]  # Those of the steps that led here.
    legal: NDArray[np.bool_]
    epsilon: Floats | float = 0.0


class NextValue(NamedTuple):
    """How a method values the next state.

    `values` gives [batch, choice]. Where the script had a free choice that tdref did not see, such
    as among tied actions, any of the columns may be the one. NaN is no choice.
    """

    values: Callable[[NextRows], Floats]
    text: str
    reference: str
    name: str
    fault: str | None = None


def _greatest(values: Floats) -> Floats:
    return np.fmax.reduce(values, axis=1, keepdims=True)


def _of_actions(values: Floats, actions: NDArray[np.intp]) -> Floats:
    if (actions == UNKNOWN).any():
        return values
    return values[np.arange(len(values)), actions, None]


def _epsilon_greedy_mean(states: NextRows) -> Floats:
    """The mean under `tdref.epsilon_greedy`, whose tied maxima all have the same value."""
    epsilon = np.reshape(states.epsilon, (-1, 1))
    uniform = np.nanmean(states.values, axis=1, keepdims=True)
    return (1 - epsilon) * _greatest(states.values) + epsilon * uniform


def _double(states: NextRows) -> Floats:
    return np.where(states.values == _greatest(states.values), states.other_values, np.nan)


_Q_LEARNING = ("q_learning", "Q-learning")
_SARSA = ("sarsa", "Sarsa")
_DOUBLE = ("double_q_learning", "Double Q-learning")
MAXIMUM = NextValue(lambda s: _greatest(s.values), "max Q(s′, ·)", *_Q_LEARNING)
LEGAL_MAXIMUM = NextValue(
    lambda s: _greatest(np.where(s.legal, s.values, np.nan)),
    "max Q(s′, legal actions)",
    *_Q_LEARNING,
)
TAKEN = NextValue(lambda s: _of_actions(s.values, s.next_actions), "Q(s′, a′)", *_SARSA)
REDRAWN = TAKEN._replace(values=lambda s: s.values, fault="next-action-redrawn")
SAME_ACTION = TAKEN._replace(
    values=lambda s: _of_actions(s.values, s.own_actions), fault="next-action-stale"
)
EXPECTATION = NextValue(
    _epsilon_greedy_mean, "Σ π(a|s′)·Q(s′, a)", "expected_sarsa", "Expected Sarsa"
)
STATE_VALUE = NextValue(lambda s: s.values, "V(s′)", "td_lambda", "TD")
DOUBLE = NextValue(_double, "Q₂(s′, argmax Q₁(s′, ·))", *_DOUBLE)
DOUBLE_AS_PLAIN = tuple(
    DOUBLE._replace(values=values, fault="double-q-as-plain")
    for values in (MAXIMUM.values, lambda s: _greatest(s.other_values))
)


class Cut(Enum):
    """When Q-learning with traces sets them to 0."""

    IF_NOT_GREEDY = auto()
    # Right too, if the script chooses its next action only after the update. tdref cannot see that.
    IF_NOT_GREEDY_AFTER_UPDATE = auto()
    IF_NOT_FIRST_MAXIMUM = auto()
    NEVER = auto()


class TraceRule(NamedTuple):
    kind: str  # "accumulating", "replacing", "clearing" or "dutch".
    lam: float
    cut: Cut = Cut.NEVER
    survive_terminations: bool = False
    survive_time_limits: bool = False


class TableMethod(NamedTuple):
    bootstrap: NextValue
    gamma: float
    alpha: Schedule
    n: int | None = 1  # None for Monte Carlo.
    epsilon: Schedule | None = None
    traces: TraceRule | None = None
    first_visits_only: bool = False
    newest_first: bool = False  # The order of the updates at an episode's end.
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    uses_own_state: bool = False  # A fault: it bootstraps from s instead of s′.
    discounts_once: bool = False  # A fault: γ in place of γⁿ.
    skips_own_reward: bool = False  # A fault: a Monte Carlo return begins one step late.

    @property
    def is_watkins(self) -> bool:
        return self.traces is not None and self.bootstrap.reference == "q_learning"

    @property
    def faults(self) -> list[str]:
        """Those that do not depend on how an episode ends."""
        traces = self.traces or TraceRule("", 0.0)
        has_fault = {
            self.bootstrap.fault: True,
            "wrong-successor": self.uses_own_state,
            "reward-off-by-one": self.skips_own_reward,
            "n-step-gamma-not-powered": self.discounts_once,
            "trace-not-reset": traces.survive_terminations or traces.survive_time_limits,
            "watkins-trace-not-cut": self.is_watkins and traces.cut is Cut.NEVER,
            "watkins-tie-not-greedy": traces.cut is Cut.IF_NOT_FIRST_MAXIMUM,
        }
        return [name for name, is_present in has_fault.items() if name and is_present]

    def corrected(self) -> "TableMethod":
        """The same method without those faults."""
        bootstrap, traces = self.bootstrap, self.traces
        if bootstrap.fault:
            bootstrap = DOUBLE if bootstrap in DOUBLE_AS_PLAIN else TAKEN
        if traces:
            is_miscut = self.is_watkins and traces.cut is not Cut.IF_NOT_GREEDY_AFTER_UPDATE
            traces = TraceRule(
                traces.kind, traces.lam, Cut.IF_NOT_GREEDY if is_miscut else traces.cut
            )
        return self._replace(
            bootstrap=bootstrap,
            traces=traces,
            uses_own_state=False,
            discounts_once=False,
            skips_own_reward=False,
        )

    @property
    def reference(self) -> str:
        if self.n is None:
            return "discounted_returns"
        if self.traces and self.traces.kind == "dutch":
            return "true_online_td_lambda"
        if self.bootstrap is STATE_VALUE and self.n > 1:
            return "n_step_returns"
        with_traces = {"sarsa": "sarsa_lambda", "q_learning": "watkins_q_lambda"}
        reference = self.bootstrap.reference
        return with_traces.get(reference, reference) if self.traces else reference

    def __str__(self) -> str:
        name, reward = self.bootstrap.name, "r"
        if self.reward_scale != 1 or self.reward_shift:
            reward = f"({number(self.reward_scale)}·r + {number(self.reward_shift)})"
        target = f"{reward} + γ·{self.bootstrap.text}"
        rates = [f"α {self.alpha.text}", f"γ = {number(self.gamma)}"]
        if self.epsilon:
            rates.append(f"ε {self.epsilon.text}")
        if self.n is None:
            name = f"{'first' if self.first_visits_only else 'every'}-visit Monte Carlo"
            target = f"Σ γᵏ·{reward}ₖ"
        elif self.n > 1:
            name, target = f"{self.n}-step {name}", f"Σ γᵏ·{reward}ₖ + γⁿ·{self.bootstrap.text}"
        elif self.traces:
            name = f"{'Q' if self.is_watkins else name}(λ) with {self.traces.kind} traces"
            rates.append(f"λ = {number(self.traces.lam)}")
        elif self.bootstrap is STATE_VALUE:
            name = "TD(0)"
        return f"{name}: y = {target}, with {', '.join(rates)}"


class Successor(Enum):
    """The state whose value is added to an episode's last reward."""

    NONE = auto()
    FINAL = auto()
    OWN = auto()
    NEXT_EPISODES_FIRST = auto()


class Updated(Enum):
    """Which of the steps that are still waiting get their update when an episode ends."""

    ALL = auto()
    FULL_WINDOWS = auto()  # Those that have n rewards.
    ALL_BUT_LAST = auto()
    NONE = auto()


class EndHandling(NamedTuple):
    """One way to treat an episode's last step."""

    successor: Successor
    updated: Updated = Updated.ALL
    discounts_by_n: bool = False  # Even where the window is shorter.
    assigns: bool = False  # The entry is set to its target, as if α were 1.
    replaces_reward: bool = False  # By a number that the script holds, or adds such a number.

    def faults(self, end: End, method: TableMethod) -> list[str]:
        is_time_limit = end in (End.TIME_LIMIT, End.EARLY_TIME_LIMIT)
        faults = []
        if self.updated is not Updated.ALL:
            faults.append("last-step-not-updated" if method.n == 1 else "n-step-tail-not-flushed")
        if self.updated in (Updated.NONE, Updated.ALL_BUT_LAST):
            return faults
        if is_time_limit and self.successor is not Successor.FINAL:
            faults.append(_FAULT_AT_TIME_LIMIT[self.successor])
        elif not is_time_limit and self.successor is not Successor.NONE:
            faults.append("terminal-bootstrap")
        elif self.discounts_by_n:
            faults.append("n-step-short-window-discount")
        return faults


_FAULT_AT_TIME_LIMIT = {
    Successor.NONE: "truncation-as-termination",
    Successor.OWN: "truncation-bootstraps-own-value",
    Successor.NEXT_EPISODES_FIRST: "truncation-bootstraps-reset-value",
}


def end_handlings(end: End, method: TableMethod, replaces_reward: bool) -> list[EndHandling]:
    """The right one comes first, and the likelier faults come before the others."""
    successors = [Successor.NONE, Successor.FINAL]
    if end in (End.TIME_LIMIT, End.EARLY_TIME_LIMIT):
        successors = [Successor.FINAL, Successor.NONE, Successor.OWN, Successor.NEXT_EPISODES_FIRST]
    handlings = [EndHandling(successor) for successor in successors]
    if method.n == 1 and not method.traces:
        handlings.insert(1, EndHandling(Successor.NONE, assigns=True))
    if method.n not in (1, None):
        handlings.append(EndHandling(Successor.FINAL, discounts_by_n=True))
        handlings += [EndHandling(successor, Updated.FULL_WINDOWS) for successor in successors]
    if replaces_reward:
        handlings += [each._replace(replaces_reward=True) for each in handlings]
    return handlings + [
        EndHandling(Successor.NONE, updated) for updated in (Updated.NONE, Updated.ALL_BUT_LAST)
    ]
