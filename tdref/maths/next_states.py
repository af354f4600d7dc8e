"""The rules that value a next state from its action values.

Each is written for one row, for one row of many actions, and for all rows at once. None leaves
early, so that compiled code can visit several rows at a time.
"""

from math import inf
from types import ModuleType
from typing import TypeAlias

from tdref.arrays import Array
from tdref.engines.array_ops import max_of_last_axis, sum_of_last_axis, take
from tdref.engines.jit import exceeds, step, unsigned, widened
from tdref.engines.rows import Rule
from tdref.engines.simd_reductions import (
    first_index_of,
    legal_maximum,
    prefetch_next,
    weighted_sums,
)
from tdref.maths.control_steps import beats, expectation_step
from tdref.maths.steps import Number

Valued: TypeAlias = tuple[Number, Array | bool]  # A value, and whether the state has one.

# Wide enough for a softmax rounded to bfloat16, and too narrow for logits.
_LEAST_MASS, _MOST_MASS = 0.98, 1.02


@step
def taken(next_q: Array, next_actions: Number) -> Valued:
    value, valid = next_q[0], next_actions == 0
    for action in range(1, len(next_q)):  # Choosing is faster than indexing here.
        candidate = next_q[action]
        value = candidate if next_actions == action else value
        valid |= next_actions == action
    return value, valid


@step
def _taken_of_many(next_q: Array, next_actions: Number) -> Valued:
    action = int(next_actions) if (next_actions >= 0) & (next_actions < len(next_q)) else 0
    return next_q[unsigned(action)], action == next_actions


def _taken_on_arrays(xp: ModuleType, next_q: Array, next_actions: Array) -> Valued:
    valid = (next_actions >= 0) & (next_actions <= next_q.shape[-1] - 1) & (next_actions % 1 == 0)
    return take(next_q, xp.where(valid, next_actions, 0)), valid


@step
def scored(next_q: Array, next_target_q: Array, legal: Array) -> Valued:
    """`next_q` picks the first of its best legal actions, and `next_target_q` values it."""
    best, score, found = next_q[0], next_target_q[0], True if legal is None else legal[0]
    for action in range(1, len(next_q)):
        candidate, candidate_score = next_q[action], next_target_q[action]
        allowed = True if legal is None else legal[action]
        if allowed & (beats(candidate, best) | (not found)):
            best, score = candidate, candidate_score
        found |= allowed
    return score, found


@step
def _best_of_many(next_q: Array, next_target_q: Array, legal: Array) -> Valued:
    if len(next_target_q) < 1024:  # Then a whole row comes sooner than one entry that is missed.
        prefetch_next(next_target_q)
    return legal_maximum(next_q, legal)


@step
def _score_of_many(next_q: Array, next_target_q: Array, legal: Array, best: Number) -> Number:
    return next_target_q[first_index_of(next_q, legal, best)]


def _scored_on_arrays(xp: ModuleType, next_q: Array, next_target_q: Array, legal: Array) -> Valued:
    if legal is None:
        return take(next_target_q, next_q.argmax(-1)), True
    best, found = _greedy_on_arrays(xp, next_q, legal)
    is_best = legal & ((next_q == best[..., None]) | xp.isnan(next_q))
    return take(next_target_q, xp.where(is_best, 1, 0).argmax(-1)), found


@step
def greedy(next_q: Array, legal: Array) -> Valued:
    return scored(next_q, next_q, legal)


def _greedy_on_arrays(xp: ModuleType, next_q: Array, legal: Array) -> Valued:
    if legal is None:
        return max_of_last_axis(next_q), True
    return max_of_last_axis(xp.where(legal, next_q, -inf)), legal.any(-1)


@step
def expected(next_q: Array, next_policy: Array) -> Valued:
    total = mass = spread = 0
    for action in range(len(next_q)):
        probability, value = widened(next_policy[action]), widened(next_q[action])
        total = expectation_step(total, probability, value if probability != 0 else 0)
        mass, spread = mass + probability, spread + abs(probability)
    return total, sums_to_one(mass, spread)


@step
def _expected_of_many(next_q: Array, next_policy: Array) -> Valued:
    total, mass, spread = weighted_sums(next_q, next_policy)
    return total, sums_to_one(mass, spread)


def _expected_on_arrays(xp: ModuleType, next_q: Array, next_policy: Array) -> Valued:
    values = xp.where((next_policy != 0) | xp.isfinite(next_q), next_q, 0)
    mass, spread = sum_of_last_axis(next_policy), sum_of_last_axis(abs(next_policy))
    refused = (mass < _LEAST_MASS) | (spread > _MOST_MASS)
    return sum_of_last_axis(expectation_step(0, next_policy, values)), ~refused


@step
def sums_to_one(mass: Number, spread: Number) -> bool:
    """`spread` sums the sizes of the probabilities, so it shows a negative one."""
    return not (exceeds(-mass, -_LEAST_MASS) | exceeds(spread, _MOST_MASS))


_NO_ACTION = (
    "next_actions holds {next_actions} at {at}; expected a whole number from 0, below {action}"
)
_NONE_LEGAL = "legal allows no action at {at}, which is not terminated"
_NO_POLICY = "next_policy holds {next_policy} at {at}; expected probabilities that sum to 1"

TAKEN = Rule(taken, _taken_on_arrays, _NO_ACTION, for_many=_taken_of_many, reads_one_entry=True)
GREEDY = Rule(greedy, _greedy_on_arrays, _NONE_LEGAL, for_many=legal_maximum)
SCORED = Rule(
    scored, _scored_on_arrays, _NONE_LEGAL, for_many=_best_of_many, look_up=_score_of_many
)
EXPECTED = Rule(expected, _expected_on_arrays, _NO_POLICY, for_many=_expected_of_many)
