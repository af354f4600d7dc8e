"""What a tabular method knows and remembers between two steps."""

from typing import NamedTuple

import numpy as np

from tdref.maths.steps import Number

# How a method values the next state.
NEXT_ACTION, MAXIMUM, EXPECTATION, OTHER_TABLE = range(4)
# How it remembers earlier steps: in a window of the last n, or in traces with one of four marks.
WINDOW, ACCUMULATING, REPLACING, CLEARING, DUTCH = range(5)

TRACES = {"accumulating": ACCUMULATING, "replacing": REPLACING, "clearing": CLEARING}


class Method(NamedTuple):
    """A tabular method, as its two choices. One that `predicts` has a single action."""

    bootstrap: int
    memory: int
    predicts: bool = False

    @property
    def tables(self) -> int:
        """How many tables it learns."""
        return 2 if self.bootstrap == OTHER_TABLE else 1

    def with_trace(self, trace: str) -> "Method":
        """The same method with another mark."""
        if not isinstance(trace, str) or trace not in TRACES:
            raise ValueError(f"trace must be one of {', '.join(map(repr, TRACES))}, got {trace!r}")
        return Method(self.bootstrap, TRACES[trace], self.predicts)


METHODS = {
    "sarsa": Method(NEXT_ACTION, WINDOW),
    "q_learning": Method(MAXIMUM, WINDOW),
    "expected_sarsa": Method(EXPECTATION, WINDOW),
    "double_q_learning": Method(OTHER_TABLE, WINDOW),
    "sarsa_lambda": Method(NEXT_ACTION, ACCUMULATING),
    "watkins_q_lambda": Method(MAXIMUM, ACCUMULATING),
    "td_lambda": Method(NEXT_ACTION, ACCUMULATING, predicts=True),
    "true_online_td_lambda": Method(NEXT_ACTION, DUTCH, predicts=True),
}


class Rates(NamedTuple):
    """The numbers that an update uses."""

    alpha: Number
    gamma: Number
    lam: Number = 0
    epsilon: Number = 0


class Learner(NamedTuple):
    """The tables and a list of remembered state-action pairs, each with one number.

    In a window the number is the step's reward. Otherwise it is the pair's trace, and a pair
    leaves the list when that is 0, so a step never touches the rest of the table.
    """

    bootstrap: int
    memory: int
    tables: np.ndarray  # [tables, states, actions]
    flat: np.ndarray  # The same memory, with one axis.
    pairs: np.ndarray  # Positions in `flat`.
    numbers: np.ndarray
    held: np.ndarray  # One entry: how many pairs the list holds.
    drift: np.ndarray  # One entry: see `true_online_update`.


def new_learner(method: Method, tables: np.ndarray, n: int, longest_episode: int) -> Learner:
    """A learner that updates C-ordered `tables` in place, in episodes up to that length."""
    room = min(n if method.memory == WINDOW else tables.size, longest_episode)
    # One spare row, in which a step with traces puts its pair before it knows that it is new.
    pairs, numbers = np.empty(room + 1, np.int64), np.empty(room + 1, tables.dtype)
    held, drift = np.zeros(1, np.int64), np.zeros(1, tables.dtype)
    return Learner(
        method.bootstrap, method.memory, tables, tables.ravel(), pairs, numbers, held, drift
    )
