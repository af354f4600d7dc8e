"""One step of every tabular method. Replay and training both call `learn`.

The arithmetic is all in the step functions. Nothing here checks an index: callers do that first.
"""

import sys

import numpy as np

from tdref.engines.jit import compiled, compiled_as, step, unsigned
from tdref.maths.control_steps import (
    accumulating_mark,
    beats,
    clearing_mark,
    credited,
    decayed,
    dutch_mark,
    epsilon_greedy_probability,
    expectation_step,
    replacing_mark,
    true_online_update,
    updated,
    watkins_cut,
)
from tdref.maths.learner import (
    ACCUMULATING,
    CLEARING,
    DUTCH,
    EXPECTATION,
    MAXIMUM,
    NEXT_ACTION,
    REPLACING,
    WINDOW,
    Learner,
    Rates,
)
from tdref.maths.steps import Number, error, return_step, td_error
from tdref.maths.transitions import Transition

_SMALLEST_NORMAL = sys.float_info.min


@step
def learn(learner: Learner, rates: Rates, move: Transition, coin: int) -> None:
    """Update the learner's table number `coin` from one transition."""
    if learner.memory == WINDOW:
        _learn_from_window(learner, rates, move, coin)
    elif learner.memory == ACCUMULATING:  # A constant gets a faster loop, for that mark alone.
        _learn_from_traces(learner, rates, move, ACCUMULATING)
    elif learner.memory == REPLACING:
        _learn_from_traces(learner, rates, move, REPLACING)
    else:
        _learn_from_traces(learner, rates, move, learner.memory)


@step
def _learn_from_window(learner: Learner, rates: Rates, move: Transition, coin: int) -> None:
    """Update the oldest step once the window is full, and every step when the episode ends."""
    flat, pairs, rewards, count = learner.flat, learner.pairs, learner.numbers, learner.held[0]
    pairs[count], rewards[count] = move.state * learner.tables.shape[2] + move.action, move.reward
    count, done = count + 1, move.terminated | move.truncated
    while count == len(pairs) - 1 or (done and count > 0):
        next_value = _next_value(learner, rates, move, coin)
        target = return_step(move.reward, next_value, 0, rates.gamma, move.terminated, True)
        for row in range(count - 2, -1, -1):
            target = return_step(rewards[row], 0, target, rates.gamma, False, False)
        entry = pairs[0] + coin * (len(flat) // 2)
        flat[entry] = updated(flat[entry], error(target, flat[entry]), rates.alpha)
        count -= 1
        for row in range(count):
            pairs[row], rewards[row] = pairs[row + 1], rewards[row + 1]
    learner.held[0] = count


@step
def _learn_from_traces(learner: Learner, rates: Rates, move: Transition, mark: int) -> None:
    """Compute δ; then mark, update and decay each pair that has a trace."""
    q, pairs, traces, actions = (
        learner.flat,
        learner.pairs,
        learner.numbers,
        learner.tables.shape[2],
    )
    first = move.state * actions
    current, next_value = first + move.action, _next_value(learner, rates, move, 0)
    delta = td_error(move.reward, q[current], next_value, rates.gamma, move.terminated)
    next_is_greedy = True
    if learner.bootstrap == MAXIMUM and not (move.terminated | move.truncated):
        next_is_greedy = not beats(next_value, learner.tables[0, move.next_state, move.next_action])

    held, drift = learner.held[0], learner.drift[0]
    pairs[held], traces[held] = current, 0
    kept, was_held = 0, False
    for row in range(held + 1):
        if row == held and was_held:
            break
        visited, same_state = pairs[row] == current, first <= pairs[row] < first + actions
        pair = unsigned(pairs[row])
        was_held |= visited
        trace = _marked(mark, traces[row], rates.alpha, visited, same_state)
        if mark == DUTCH:
            q[pair] = true_online_update(q[pair], delta, drift, trace, rates.alpha, visited)
        else:
            q[pair] = credited(q[pair], delta, trace, rates.alpha)
        trace = decayed(trace, rates.gamma, rates.lam, move.terminated, move.truncated)
        trace = watkins_cut(trace, next_is_greedy)
        if not _vanished(trace):
            pairs[unsigned(kept)], traces[unsigned(kept)] = pair, trace
            kept += 1
    learner.held[0] = kept
    if mark == DUTCH:
        # With no trace left, the drift's two terms cancel.
        learner.drift[0] = error(q[move.next_state], next_value) if kept else 0


@step
def _marked(mark: int, trace: Number, alpha: Number, visited: bool, same_state: bool) -> Number:
    if mark == ACCUMULATING:
        return accumulating_mark(trace, visited)
    if mark == REPLACING:
        return replacing_mark(trace, visited)
    if mark == CLEARING:
        return clearing_mark(trace, visited, same_state)
    return dutch_mark(trace, alpha, visited)


# A subnormal trace is slow to multiply, and rounding can hold it above 0 for ever.
@compiled_as(lambda trace: abs(trace) < _SMALLEST_NORMAL)
def _vanished(trace: Number) -> bool:
    return trace == 0


@step
def _next_value(learner: Learner, rates: Rates, move: Transition, coin: int) -> Number:
    """What the method takes the next state to be worth. After a termination nothing is read."""
    if move.terminated:
        return 0
    tables, state = learner.tables, move.next_state
    if learner.bootstrap == NEXT_ACTION:
        return tables[0, state, move.next_action]
    greedy = _greedy_action(tables, coin, state)
    if learner.bootstrap == MAXIMUM:
        return tables[0, state, greedy]
    if learner.bootstrap == EXPECTATION:
        return _epsilon_greedy_value(tables, state, tables[0, state, greedy], rates.epsilon)
    return tables[1 - coin, state, greedy]


@step
def _greedy_action(tables: np.ndarray, table: int, state: int) -> int:
    greedy, best = 0, tables[table, state, 0]
    for action in range(1, tables.shape[2]):
        if beats(tables[table, state, action], best):
            greedy, best = action, tables[table, state, action]
    return greedy


@step
def _epsilon_greedy_value(tables: np.ndarray, state: int, best: Number, epsilon: Number) -> Number:
    actions, ties, total = tables.shape[2], 0, 0
    for action in range(actions):
        ties += not beats(best, tables[0, state, action])
    for action in range(actions):
        value = tables[0, state, action]
        probability = epsilon_greedy_probability(epsilon, actions, ties, not beats(best, value))
        if probability != 0:  # An action that is never taken may be worth −inf.
            total = expectation_step(total, probability, value)
    return total


def _replay(learner: Learner, rates: Rates, columns: Transition, coins: np.ndarray) -> None:
    for t in range(len(coins)):
        move = Transition(
            columns.state[t],
            columns.action[t],
            columns.reward[t],
            columns.next_state[t],
            columns.next_action[t],
            columns.terminated[t],
            columns.truncated[t],
        )
        learn(learner, rates, move, coins[t])


replay = compiled(_replay, allocates=False)
