"""The loops that value each next state from its action values, which lie in one flat array.

Each rule takes the actions, a row's index, the table of action values, a second table and one
more argument of its own. It returns the state's value, and whether it has one. No rule leaves
early, which keeps the loops free of branches.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdref.maths.cells import flag_at, number_at, offset
from tdref.maths.compiled import named_after, step
from tdref.maths.control_steps import beats, expectation_step
from tdref.maths.memory import prefetch
from tdref.maths.parallel import SharedLoop
from tdref.maths.steps import td_target

# Wide enough for a softmax rounded to bfloat16, and too narrow for logits.
_POLICY_SLACK = 0.02
_BLOCK, _AHEAD = 128, 1024  # Rows between prefetches, and table entries that they run ahead.


@step
def _stored(value: Any, rewards: Any, gamma: Any, terminated: Any, i: int) -> Any:
    """Given `rewards`, a loop stores the one-step target instead, which saves a second pass."""
    if rewards is None:
        return value
    return td_target(number_at(rewards, i), value, number_at(gamma, i), flag_at(terminated, i))


def _for_each_row(rule: Callable[..., tuple[Any, bool]]) -> SharedLoop:
    def loop(
        actions: Any,
        values: Any,
        rewards: Any,
        gamma: Any,
        terminated: Any,
        table: Any,
        second: Any,
        option: Any,
        uncached: bool,
        first: int,
        stop: int,
    ) -> int:
        """The first row that has no value and is not terminated, or else the number of rows."""
        first_bad = rows = values.size
        block = _BLOCK if uncached else max(rows, 1)
        for begin in range(first, stop, block):
            if uncached:
                prefetch((table, second), begin * len(actions) + _AHEAD, block * len(actions))
            for i in range(offset(begin), offset(min(begin + block, stop))):
                value, valid = rule(actions, i * offset(len(actions)), i, table, second, option)
                values[i] = _stored(value, rewards, gamma, terminated, i)
                first_bad = min(first_bad, rows if valid | flag_at(terminated, i) else np.intp(i))
        return first_bad

    step(rule)
    return SharedLoop(named_after(rule, loop))


@_for_each_row
def taken(actions: Any, start: int, i: int, table: Any, _: None, chosen: Any) -> tuple[Any, bool]:
    action = chosen[i]
    value, valid = table[start], action == 0
    for other in range(1, len(actions)):  # Choosing vectorises, and indexing does not.
        candidate = table[start + offset(other)]
        value = candidate if action == other else value
        valid |= action == other
    return value, valid


@_for_each_row
def greedy(
    actions: Any, start: int, i: int, table: Any, scorer: Any, legal: Any
) -> tuple[Any, bool]:
    """`table` picks the action. `scorer` values it, if there is one."""
    best = table[start]
    score = best if scorer is None else scorer[start]
    found = True if legal is None else legal[start]
    for action in range(1, len(actions)):
        entry = start + offset(action)
        candidate, allowed = table[entry], True if legal is None else legal[entry]
        candidate_score = candidate if scorer is None else scorer[entry]
        if allowed & (beats(candidate, best) | (not found)):
            best, score = candidate, candidate_score
        found |= allowed
    return score, found


@_for_each_row
def expected(
    actions: Any, start: int, i: int, table: Any, policy: Any, checked: bool
) -> tuple[Any, bool]:
    total = mass = spread = 0
    for action in range(len(actions)):
        entry = start + offset(action)
        probability, value = number_at(policy, entry), number_at(table, entry)
        total = expectation_step(total, probability, value if probability != 0 else 0)
        mass += probability
        spread += abs(probability)
    return total, not (checked and (mass < 1 - _POLICY_SLACK) | (spread > 1 + _POLICY_SLACK))
