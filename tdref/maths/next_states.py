"""The loops that value each next state from its action values, which lie in one flat array.

Each returns the first row that it cannot value and that is not terminated, or else the number of
rows. None leaves early, which keeps the loops free of branches.
"""

from functools import partial
from typing import Any

from tdref.maths.cells import flag_at, number_at, offset
from tdref.maths.compiled import compiled, step
from tdref.maths.control_steps import beats, expectation_step
from tdref.maths.steps import td_target

# Wide enough for a softmax rounded to bfloat16, and too narrow for logits.
_POLICY_SLACK = 0.02
_loop = partial(compiled, allocates=False)


@step
def _stored(value: Any, rewards: Any, gamma: Any, terminated: Any, i: int) -> Any:
    """Given `rewards`, a loop stores the one-step target instead, which saves a second pass."""
    if rewards is None:
        return value
    return td_target(number_at(rewards, i), value, number_at(gamma, i), flag_at(terminated, i))


@_loop
def taken(
    actions: Any, values: Any, rewards: Any, gamma: Any, terminated: Any, table: Any, chosen: Any
) -> int:
    first_bad = rows = values.size
    for i in range(rows):
        start, action = offset(i * len(actions)), chosen[i]
        value, valid = table[start], action == 0
        for other in range(1, len(actions)):  # Choosing vectorises, and indexing does not.
            candidate = table[start + offset(other)]
            value = candidate if action == other else value
            valid |= action == other
        values[i] = _stored(value, rewards, gamma, terminated, i)
        first_bad = min(first_bad, rows if valid | flag_at(terminated, i) else i)
    return first_bad


@_loop
def greedy(
    actions: Any,
    values: Any,
    rewards: Any,
    gamma: Any,
    terminated: Any,
    table: Any,
    scorer: Any,
    legal: Any,
) -> int:
    """`table` picks the action. `scorer` values it, if there is one."""
    first_bad = rows = values.size
    for i in range(rows):
        start = offset(i * len(actions))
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
        values[i] = _stored(score, rewards, gamma, terminated, i)
        first_bad = min(first_bad, rows if found | flag_at(terminated, i) else i)
    return first_bad


@_loop
def expected(
    actions: Any,
    values: Any,
    rewards: Any,
    gamma: Any,
    terminated: Any,
    table: Any,
    policy: Any,
    checked: bool,
) -> int:
    first_bad = rows = values.size
    for i in range(rows):
        total = mass = spread = 0
        for action in range(len(actions)):
            entry = offset(i * len(actions) + action)
            probability, value = number_at(policy, entry), number_at(table, entry)
            total = expectation_step(total, probability, value if probability != 0 else 0)
            mass += probability
            spread += abs(probability)
        values[i] = _stored(total, rewards, gamma, terminated, i)
        invalid = checked and (mass < 1 - _POLICY_SLACK) | (spread > 1 + _POLICY_SLACK)
        first_bad = min(first_bad, i if invalid and not flag_at(terminated, i) else rows)
    return first_bad
