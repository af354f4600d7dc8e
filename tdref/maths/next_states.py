"""The rules that value a next state from its action values.

A rule takes row `i`, whose `actions` lie from `start` on in a flat table, then a second table or
None, and one argument of its own. It returns the state's value, and whether it has one. No rule
leaves early, which keeps the loops free of branches.

Few actions are visited one by one, which LLVM vectorises over the rows. Many actions are first
scanned along their row, and the rule for them also takes the two numbers that its scan found.
"""

from typing import Any

import numpy as np

from tdref.maths.cells import number_at, offset
from tdref.maths.compiled import step
from tdref.maths.control_steps import beats, expectation_step
from tdref.maths.memory import prefetch
from tdref.maths.valuations import Valuation
from tdref.maths.wide_rows import first_with, greatest, weighted_sums

Pair = tuple[Any, Any]

# Wide enough for a softmax rounded to bfloat16, and too narrow for logits.
_POLICY_SLACK = 0.02
_ROWS_AHEAD = 128  # By which the prefetching of single entries leads.


@step
def taken(i: int, start: int, actions: Any, table: Any, _: None, chosen: Any) -> Pair:
    action = chosen[i]
    value, valid = table[start], action == 0
    for other in range(1, len(actions)):  # Choosing is faster than indexing here.
        candidate = table[start + offset(other)]
        value = candidate if action == other else value
        valid |= action == other
    return value, valid


@step
def _fetch_taken(i: int, start: int, actions: Any, table: Any, _: None, chosen: Any) -> Pair:
    later = min(i + offset(_ROWS_AHEAD), offset(chosen.size - 1))
    prefetch((table,), later * offset(len(actions)) + _column(chosen[later], actions), 1)
    return table[start + _column(chosen[i], actions)], 0


@step
def taken_of_many(
    found: Pair, i: int, start: int, actions: Any, table: Any, _: None, chosen: Any
) -> Pair:
    return found[0], np.intp(_column(chosen[i], actions)) == chosen[i]


@step
def _column(action: Any, actions: Any) -> int:
    """One that exists, whatever `action` is."""
    count = max(len(actions), 0)  # Known not to be negative, it takes one comparison.
    return offset(int(action) if (action >= 0) & (action < count) else 0)


@step
def greedy(i: int, start: int, actions: Any, table: Any, scorer: Any, legal: Any) -> Pair:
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


@step
def _scan_greedy(i: int, start: int, actions: Any, table: Any, scorer: Any, legal: Any) -> Pair:
    prefetch((scorer,), start, min(len(actions), 64))
    return greatest(table, legal, start, len(actions))


@step
def greedy_of_many(
    found: Pair, i: int, start: int, actions: Any, table: Any, scorer: Any, legal: Any
) -> Pair:
    score, any_legal = found
    if scorer is not None:
        score = scorer[start + first_with(table, legal, start, len(actions), score)]
    return score, legal is None or any_legal != 0


@step
def expected(i: int, start: int, actions: Any, table: Any, policy: Any, checked: bool) -> Pair:
    total = mass = spread = 0
    for action in range(len(actions)):
        entry = start + offset(action)
        probability, value = number_at(policy, entry), number_at(table, entry)
        total = expectation_step(total, probability, value if probability != 0 else 0)
        mass += probability
        spread += abs(probability)
    return total, not (checked and _is_no_policy(mass, spread))


@step
def _scan_expected(i: int, start: int, actions: Any, table: Any, policy: Any, _: bool) -> Pair:
    total, mass, spread = weighted_sums(table, policy, start, len(actions))
    return total, not _is_no_policy(mass, spread)


@step
def expected_of_many(found: Pair, *row: Any) -> Pair:
    return found[0], found[1] != 0


@step
def _is_no_policy(mass: Any, spread: Any) -> bool:
    return (mass < 1 - _POLICY_SLACK) | (spread > 1 + _POLICY_SLACK)


TAKEN = Valuation(taken, _fetch_taken, taken_of_many)
GREEDY = Valuation(greedy, _scan_greedy, greedy_of_many)
EXPECTED = Valuation(expected, _scan_expected, expected_of_many)
