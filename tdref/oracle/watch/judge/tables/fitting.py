"""Proposes the methods that may explain a table's changes, with their α, γ, λ and ε.

It uses the *plain updates*: those inside an episode in which the visited entry moves by exactly
α·δ. For each way to value the next state, and each γ, every plain update implies a step size. Only
with the script's own formula do those step sizes follow a schedule. γ is taken from the script's
variables, and also from a linear regression, in case it uses a number that it does not hold.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from tdref.maths import control_steps, steps
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters
from tdref.oracle.watch.judge.tables import methods
from tdref.oracle.watch.judge.tables.methods import (
    Cut,
    NextRows,
    NextValue,
    TableMethod,
    TraceRule,
)
from tdref.oracle.watch.judge.tables.replay import legal_actions, tolerance
from tdref.oracle.watch.judge.tables.schedules import (
    Samples,
    Schedule,
    clocks_of,
    constant,
    fitting_schedules,
)
from tdref.oracle.watch.judge.tables.training_run import UNKNOWN, TrainingRun
from tdref.oracle.watch.planted import Floats

_DECIMALS = 5  # A fitted number is rounded to this, to give the number that was typed.
_FEWEST_UPDATES_FOR_REGRESSION = 12
_LARGEST_ERROR_OF_RATE = 0.05  # An update with a less precise rate than this says nothing.
# A second draw from the same policy is greedy about as often as the action that is played.
_LARGEST_GAP_IN_GREEDY_SHARE = 0.25
_TRACE_KINDS = ("accumulating", "replacing", "clearing", "dutch")


class Weights(NamedTuple):
    """An update is the sum of these multiples of the reward, the two values, and 1."""

    reward: float
    next_value: float
    own_value: float
    constant: float


class PlainUpdates:
    """Arrays with an entry for each plain update of an n-step method, or of Monte Carlo."""

    def __init__(
        self, run: TrainingRun, n: int | None, first_visits_only: bool, uses_own_state: bool
    ) -> None:
        self.run, self.n = run, n
        self.clocks = clocks_of(run, first_visits_only)
        table, chosen = run.table, self._choose_steps(first_visits_only)
        self.steps = np.array(chosen, np.intp)
        self.last_steps = np.array([t + n - 1 if n else run.last_of[t] for t in chosen], np.intp)

        due: dict[int, list[int]] = {}
        for position, t in enumerate(chosen):
            due.setdefault(run.update_step(t), []).append(position)
        rows = run.rows if uses_own_state else run.next_rows
        self.old = np.zeros(len(chosen))
        next_rows = np.zeros((len(chosen), len(table.initial), table.initial.shape[2]))
        for now, flat in run.tables_before_each_change():
            for position in due.get(now, ()):
                self.old[position] = flat[run.cells[chosen[position]]]
                row = rows[self.last_steps[position]]
                next_rows[position] = flat.reshape(table.initial.shape)[:, row]
        self.moves = np.array([run.differences[run.update_step(t)][run.cells[t]] for t in chosen])

        updated = np.array([table.position(run.cells[t])[0] for t in chosen], np.intp)
        every, columns = np.arange(len(chosen)), np.array([*run.columns, 0])
        self.next_states = NextRows(
            values=next_rows[every, updated],
            other_values=next_rows[every, updated - 1],
            next_actions=np.maximum(columns[self.last_steps + 1], 0),
            own_actions=columns[self.last_steps],
            legal=np.array([legal_actions(run, t) for t in self.last_steps]),
        )
        sizes = abs(self.old) + abs(self.moves) + abs(run.rewards).max()
        self.rounding = tolerance(run, sizes)

    def _choose_steps(self, first_visits_only: bool) -> list[int]:
        run = self.run
        visits = Counter(zip(run.last_of, run.cells, strict=True))
        chosen = []
        for t, cell in enumerate(run.cells):
            now = run.update_step(t)
            if cell not in run.changes[now]:
                continue
            if self.n is None:
                is_only = visits[run.last_of[t], cell] == 1
                is_plain = run.is_first_visit[t] if first_visits_only else is_only
            else:
                has_old_trace = len(run.changes[now]) > 1 and cell in run.changes[now - 1]
                has_next_row = run.next_rows[min(t + self.n - 1, now)] != UNKNOWN
                is_plain = now < run.last_of[t] and has_next_row and not has_old_trace
                if run.changes_several_entries and t and run.cells[t - 1] == cell:
                    is_plain = False
            if is_plain:
                chosen.append(t)
        return chosen

    def errors(self, method: TableMethod, epsilon: float = 0.0) -> Floats:
        """[update, choice] TD errors."""
        rewards = self.run.rewards * method.reward_scale + method.reward_shift
        if self.n is None:
            returns = self._returns(rewards, method.gamma)
            targets = returns[self.steps]
            if method.skips_own_reward:
                targets = np.where(self.steps < self.last_steps, returns[self.steps + 1], 0)
            return steps.error(targets, self.old)[:, None]
        total = np.zeros(len(self.steps))
        for delay in reversed(range(self.n)):
            total = steps.td_target(rewards[self.steps + delay], total, method.gamma, False)
        next_values = method.bootstrap.values(self.next_states._replace(epsilon=epsilon))
        power = 1 if method.discounts_once else self.n
        target = control_steps.m_step_target(
            total[:, None], next_values, method.gamma, power, terminated=False
        )
        return steps.error(target, self.old[:, None])

    def _returns(self, rewards: Floats, gamma: float) -> Floats:
        returns = np.zeros(len(rewards) + 1)
        for t in reversed(range(len(rewards))):
            returns[t] = steps.td_target(
                rewards[t], returns[t + 1], gamma, t == self.run.last_of[t]
            )
        return returns

    def samples(self, moves: Floats, per_unit: Floats) -> Samples:
        """The rates by which `per_unit` must be multiplied to give these moves."""
        with np.errstate(all="ignore"):
            rates, errors = moves / per_unit, self.rounding / abs(per_unit)
        is_clear = errors < _LARGEST_ERROR_OF_RATE
        return Samples(self.steps[is_clear], rates[is_clear], errors[is_clear])

    def regression(self, bootstrap: NextValue) -> Weights | None:
        """The weights of a one-step update, if the same ones give every plain update."""
        if self.n != 1 or len(self.steps) < _FEWEST_UPDATES_FOR_REGRESSION:
            return None
        next_values = np.fmax.reduce(bootstrap.values(self.next_states), axis=1)
        ones = np.ones(len(self.steps))
        inputs = np.column_stack([self.run.rewards[self.steps], next_values, self.old, ones])
        if not (np.isfinite(inputs).all() and np.isfinite(self.moves).all()):
            return None
        weights, _, rank, _ = np.linalg.lstsq(inputs, self.moves, rcond=None)
        is_exact = (abs(inputs @ weights - self.moves) <= self.rounding).all()
        return Weights(*weights.tolist()) if is_exact and rank == len(weights) else None


def bootstraps_of(run: TrainingRun) -> list[NextValue]:
    """The right ones first."""
    if not run.table.has_actions:
        return [methods.STATE_VALUE]
    if run.table.is_double:
        return [methods.DOUBLE, *methods.DOUBLE_AS_PLAIN]
    if run.lag is None:
        return [methods.TAKEN]
    has_masks = any(step.legal_next_actions for step in run.steps)
    masked = [methods.LEGAL_MAXIMUM] if has_masks else []
    faulty = [methods.SAME_ACTION, methods.REDRAWN]
    return [methods.MAXIMUM, methods.TAKEN, *masked, methods.EXPECTATION, *faulty]


def candidate_methods(run: TrainingRun, known: Hyperparameters) -> Iterator[TableMethod]:
    """Right methods come before faulty ones that differ from them only a little."""
    for outline in _outlines(run):
        plain = PlainUpdates(run, outline.n, outline.first_visits_only, outline.uses_own_state)
        if not len(plain.steps):
            continue
        for bootstrap in bootstraps_of(run):
            if outline.uses_own_state and bootstrap.fault:
                continue
            for method in _with_discounts(outline._replace(bootstrap=bootstrap), plain, known):
                for fitted in _with_rates(method, plain, known):
                    yield from _with_order_or_traces(fitted, plain)


def _outlines(run: TrainingRun) -> Iterator[TableMethod]:
    """Methods of which only the timing is decided."""
    outline = TableMethod(methods.TAKEN, 1.0, constant(1.0, 0))
    if run.lag is None:
        for is_late, first_only in product((False, True), (True, False)):
            yield outline._replace(n=None, first_visits_only=first_only, skips_own_reward=is_late)
        return
    # A script may wait one more step, until it has played the action that Sarsa needs.
    lengths = [n for n in (run.lag + 1, run.lag) if n]
    yield from (outline._replace(n=n) for n in lengths)
    yield from (outline._replace(n=n, discounts_once=True) for n in lengths if n > 1)
    if run.lag == 0:
        yield outline._replace(uses_own_state=True)


def _with_discounts(
    method: TableMethod, plain: PlainUpdates, known: Hyperparameters
) -> list[TableMethod]:
    gammas = dict.fromkeys([*known.possible("gamma"), 1.0, *known.named("gamma|discount")])
    found = [method._replace(gamma=gamma) for gamma in gammas if 0 < gamma <= 1]
    weights = plain.regression(method.bootstrap)
    if weights and abs(weights.own_value) > 10**-_DECIMALS:
        scale, gamma, _, shift = (round(-x / weights.own_value, _DECIMALS) + 0 for x in weights)
        fitted = method._replace(gamma=gamma, reward_scale=scale, reward_shift=shift)
        if (gamma, scale, shift) not in [(each.gamma, 1, 0) for each in found]:
            found.append(fitted)
    return found


def _with_rates(
    method: TableMethod, plain: PlainUpdates, known: Hyperparameters
) -> Iterator[TableMethod]:
    if method.bootstrap is methods.EXPECTATION:
        yield from _with_rates_of_expected_sarsa(method, plain, known)
    elif method.bootstrap is methods.REDRAWN:
        for alpha in _alphas_of_redrawn_action(method, plain):
            yield method._replace(alpha=alpha)
    else:
        for alpha in _alphas(plain.errors(method), plain):
            yield method._replace(alpha=alpha)


def _alphas(errors: Floats, plain: PlainUpdates) -> Iterator[Schedule]:
    """Only the updates with one possible TD error can be used."""
    smallest, largest = np.fmin.reduce(errors, axis=1), np.fmax.reduce(errors, axis=1)
    samples = plain.samples(plain.moves, np.where(smallest == largest, largest, 0))
    return fitting_schedules(samples, plain.clocks)


def _with_rates_of_expected_sarsa(
    method: TableMethod, plain: PlainUpdates, known: Hyperparameters
) -> Iterator[TableMethod]:
    """One of α and ε must be constant. The other then follows from each update."""
    length = len(plain.run.steps)
    greedy, uniform = (plain.errors(method, epsilon)[:, 0] for epsilon in (0.0, 1.0))
    held = [x for x in known.all_numbers() if 0 < x <= 1]
    where_epsilon_is_irrelevant = np.column_stack([greedy, uniform])
    seen = [each.value for each in _alphas(where_epsilon_is_irrelevant, plain) if each.value]
    for alpha in dict.fromkeys(seen + held):
        samples = plain.samples(plain.moves - alpha * greedy, alpha * (uniform - greedy))
        for epsilon in fitting_schedules(samples, plain.clocks):
            if 0 < epsilon.high.max() <= 1 + _LARGEST_ERROR_OF_RATE:
                yield method._replace(alpha=constant(alpha, length), epsilon=epsilon)
    for rate in held:
        for schedule in _alphas(plain.errors(method, rate), plain):
            yield method._replace(alpha=schedule, epsilon=constant(rate, length))


def _alphas_of_redrawn_action(method: TableMethod, plain: PlainUpdates) -> Iterator[Schedule]:
    """The step size that most updates allow, if the actions that it implies look like draws."""
    errors = plain.errors(method)
    with np.errstate(all="ignore"):
        rates = np.round(plain.moves[:, None] / errors, _DECIMALS)
    counts = Counter(rate for row in rates.tolist() for rate in set(row) if 0 < rate <= 1)
    for alpha, _ in counts.most_common(1):
        is_used = abs(alpha * errors - plain.moves[:, None]) <= np.reshape(plain.rounding, (-1, 1))
        if is_used.any(axis=1).all() and _look_like_draws(is_used, plain):
            yield constant(alpha, len(plain.run.steps))


def _look_like_draws(is_used: np.ndarray, plain: PlainUpdates) -> bool:
    """A maximum over the legal actions, a minimum and a fixed action also use some entry."""
    values, every = plain.next_states.values, np.arange(len(is_used))
    used = values[every, is_used.argmax(axis=1)]
    played = values[every, plain.next_states.next_actions]
    best, worst = np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1)
    has_choice = best > worst
    gap = np.mean(used[has_choice] == best[has_choice]) - np.mean((played == best)[has_choice])
    follows_a_rule = (used == worst).all() or is_used.all(axis=0).any()
    # A maximum over a state's legal actions never uses an action that it passes over elsewhere.
    rows = np.array(plain.run.next_rows)[plain.last_steps]
    is_passed_over = values > used[:, None]
    is_only_one = is_used & (is_used.sum(axis=1, keepdims=True) == 1)
    varies = any(
        (is_passed_over[rows == row].any(axis=0) & is_only_one[rows == row].any(axis=0)).any()
        for row in np.unique(rows)
    )
    return varies and not follows_a_rule and abs(gap) <= _LARGEST_GAP_IN_GREEDY_SHARE


def _with_order_or_traces(method: TableMethod, plain: PlainUpdates) -> Iterator[TableMethod]:
    run = plain.run
    if not run.changes_several_entries:
        yield method
        if method.n != 1 and not method.first_visits_only:
            yield method._replace(newest_first=True)
        return
    decay = _decay_of_traces(plain)
    if run.lag != 0 or decay is None or not method.gamma:
        return
    cuts = list(Cut) if method.bootstrap.reference == "q_learning" else [Cut.NEVER]
    survivals = ((False, False), (True, True), (False, True))
    for survives, cut, kind in product(survivals, cuts, _TRACE_KINDS):
        yield method._replace(traces=TraceRule(kind, decay / method.gamma, cut, *survives))


def _decay_of_traces(plain: PlainUpdates) -> float | None:
    """After two first visits in a row, the earlier entry moves γλ times as far as the later one."""
    run, is_plain = plain.run, set(plain.steps.tolist())
    ratios = [
        run.differences[t][run.cells[t - 1]] / run.differences[t][run.cells[t]]
        for t in is_plain
        if t - 1 in is_plain and run.cells[t - 1] in run.differences[t]
    ]
    return float(np.median(ratios)) if ratios else None
