"""Computes what a method would change after each step, and compares that with the script's change.

The arithmetic is that of tdref's tabular references: the formulas of `tdref.maths.control_steps`.
Each step starts from the script's own table, so one difference does not spread to later steps. That
lets each kind of episode end be judged by itself: of all the ways to handle it, those are kept that
explain every end of that kind.

A prediction has a column for each choice that tdref could not see, such as the action that Sarsa
drew after an episode's last step. It is enough that one column matches.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.maths import control_steps, steps
from tdref.oracle.watch.judge.tables.methods import (
    Cut,
    EndHandling,
    NextRows,
    Successor,
    TableMethod,
    Updated,
    end_handlings,
)
from tdref.oracle.watch.judge.tables.training_run import UNKNOWN, End, TrainingRun
from tdref.oracle.watch.planted import Floats

_ROUNDINGS = 32  # A script may order its arithmetic in any way, or keep long running sums.
_SMALLEST_TOLERANCE = 1e-10
_MOST_GUESSES_OF_ENTRIES = 256
_NO_VALUE = np.zeros(1)
_INSIDE_EPISODE = EndHandling(Successor.FINAL)
# Each end of these kinds may be handled in another way, since tdref does not know what it means.
_LENIENT_ENDS = (End.ARTIFICIAL, End.UNCLEAR, End.BOTH)


class Prediction(NamedTuple):
    cells: NDArray[np.intp]
    values: Floats  # [cell, choice]


class Difference(NamedTuple):
    """One entry whose new value is not the predicted one."""

    step: int
    old: float
    expected: float
    got: float


@dataclass
class TableComparison:
    method: TableMethod
    unexplained: Difference | None = None  # The first change inside an episode that differs.
    # For each kind of end, the handlings that explain all such ends. For a lenient kind, the first
    # handling that explains each end, or None.
    handlings: dict[End, list[EndHandling]] = field(default_factory=dict)
    lenient_handlings: dict[End, list[EndHandling | None]] = field(default_factory=dict)
    examples: dict[End, Difference] = field(default_factory=dict)  # Against the right handling.

    @property
    def explains_everything(self) -> bool:
        unclear = self.lenient_handlings.get(End.UNCLEAR, [])
        return not self.unexplained and all(self.handlings.values()) and None not in unclear


def tolerance(run: TrainingRun, size: Floats | float) -> Floats | float:
    """How much rounding may change a result that is computed from numbers of this size."""
    return max(_ROUNDINGS * run.table.resolution, _SMALLEST_TOLERANCE) * size


def legal_actions(run: TrainingRun, t: int) -> Sequence[bool]:
    legal, columns = run.steps[t].legal_next_actions, run.table.initial.shape[2]
    return legal if legal and len(legal) == columns and any(legal) else (True,) * columns


def compare(
    run: TrainingRun, method: TableMethod, end_rewards: Sequence[float] = ()
) -> TableComparison:
    """`end_rewards` are numbers that the script may use as a reward at an episode's end."""
    replay = _Replay(run, method, end_rewards)
    comparison = TableComparison(method)
    for t, flat in run.tables_before_each_change():
        if t == run.last_of[t] and t not in run.ends:  # The recording stopped here.
            continue
        replay.begin_step(t, flat)
        if t in run.ends:
            _compare_end(replay, run.ends[t], comparison, bool(end_rewards))
        elif not replay.matches(_INSIDE_EPISODE):
            comparison.unexplained = replay.difference(_INSIDE_EPISODE)
            break
        replay.finish_step()
    return comparison


def _compare_end(replay: "_Replay", end: End, comparison: TableComparison, replaces: bool) -> None:
    every_handling = end_handlings(end, comparison.method, replaces)
    right = every_handling[0]._replace(replaces_reward=replaces)
    if end in _LENIENT_ENDS:
        handling = next(filter(replay.matches, every_handling), None)
        comparison.lenient_handlings.setdefault(end, []).append(handling)
        is_right = handling in (every_handling[0], right)
    else:
        remaining = comparison.handlings.get(end, every_handling)
        comparison.handlings[end] = list(filter(replay.matches, remaining))
        is_right = right in comparison.handlings[end]
    if not is_right and end not in comparison.examples:
        comparison.examples[end] = replay.difference(right)


class _Replay:
    def __init__(self, run: TrainingRun, method: TableMethod, end_rewards: Sequence[float]) -> None:
        self._run, self._method = run, method
        self._rewards = run.rewards * method.reward_scale + method.reward_shift
        self._end_rewards = np.array(end_rewards, float)
        self._cells = list(run.cells)  # Guesses may be written here.
        self._step = 0
        self._flat = run.table.initial.ravel()
        self._largest = float(abs(self._rewards).max())  # Of the numbers seen so far.
        self._largest += float(np.nanmax(abs(self._flat[np.isfinite(self._flat)]), initial=0))
        self._traced_cells = np.unique([cell for cell in run.cells if cell != UNKNOWN])
        self._traces = np.zeros(len(self._traced_cells))
        self._old_value: float | None = None  # What true online TD(λ) last took V(s′) to be.

    def begin_step(self, t: int, flat: Floats) -> None:
        self._step, self._flat = t, flat
        self._largest = max(self._largest, *map(abs, self._run.changes[t].values()), 0)
        if self._method.traces and self._cells[t] != UNKNOWN:
            self._mark_trace(self._method.traces.kind)

    def finish_step(self) -> None:
        run, t, traces = self._run, self._step, self._method.traces
        if traces is None:
            return
        step, is_last = run.steps[t], t in run.ends
        terminated = is_last and step.terminated and not traces.survive_terminations
        truncated = is_last and not step.terminated and not traces.survive_time_limits
        self._traces[:] = control_steps.decayed(
            self._traces, self._method.gamma, traces.lam, terminated, truncated
        )
        if not is_last:
            self._traces[:] = control_steps.watkins_cut(self._traces, self._is_greedy(traces.cut))
        self._old_value = None if is_last else self._flat.item(self._cells[t + 1])

    def matches(self, handling: EndHandling) -> bool:
        return any(
            self._agrees(low, high)
            for _ in self._guesses_of_entries()
            for low, high in self._predictions(handling)
        )

    def difference(self, handling: EndHandling) -> Difference:
        """The entry that differs most from the nearest prediction."""
        changes = self._run.changes[self._step]
        no_change = Prediction(np.zeros(0, int), np.zeros((0, 1)))
        prediction, _ = next(self._predictions(handling), (no_change, no_change))
        expected = {cell: self._flat.item(cell) for cell in changes}
        if len(prediction.cells):
            errors = abs(prediction.values - self._actual(prediction.cells)).max(axis=0)
            nearest = prediction.values[:, np.nan_to_num(errors, nan=np.inf).argmin()]
            expected |= dict(zip(prediction.cells.tolist(), nearest.tolist(), strict=True))
        candidates = [
            Difference(
                self._step, self._flat.item(cell), value, changes.get(cell, self._flat[cell])
            )
            for cell, value in expected.items()
        ]
        unlocated = Difference(self._step, np.nan, np.nan, np.nan)
        return max(candidates, key=lambda each: abs(each.expected - each.got), default=unlocated)

    def _actual(self, cells: NDArray[np.intp]) -> Floats:
        changes, flat = self._run.changes[self._step], self._flat
        return np.array([changes.get(cell, flat.item(cell)) for cell in cells.tolist()])[:, None]

    def _agrees(self, low: Prediction, high: Prediction) -> bool:
        """Whether each new value lies between the predictions for the two bounds of the rates."""
        if not self._run.changes[self._step].keys() <= set(low.cells.tolist()):
            return False
        if not len(low.cells):
            return True
        actual, allowed = self._actual(low.cells), tolerance(self._run, self._largest)
        if low is high:
            return bool((abs(low.values - actual) <= allowed).all(axis=0).any())
        is_above = actual >= np.minimum(low.values, high.values) - allowed
        is_below = actual <= np.maximum(low.values, high.values) + allowed
        return bool((is_above & is_below).all(axis=0).any())

    def _guesses_of_entries(self) -> Iterator[None]:
        """An episode's last steps may be in states that were never seen before. Their entries are
        among those that changed, so each possibility is tried."""
        run, t = self._run, self._step
        unknown = [k for k in self._waiting_steps() if run.cells[k] == UNKNOWN]
        options = [
            [cell for cell in run.changes[t] if run.table.position(cell)[2] == run.columns[k]]
            or [UNKNOWN]
            for k in unknown
        ]
        for guess in islice(product(*options), _MOST_GUESSES_OF_ENTRIES):
            for k, cell in zip(unknown, guess, strict=True):
                self._cells[k] = cell
            yield

    def _waiting_steps(self) -> range:
        """The steps whose update is due now."""
        run, t = self._run, self._step
        first = run.spans[run.episode_of[t]].start
        if run.lag is None:
            return range(first, t + 1) if t in run.ends else range(0)
        return range(max(t - run.lag, first), t + 1 if t in run.ends else t - run.lag + 1)

    def _steps_to_update(self, updated: Updated) -> Sequence[int]:
        waiting, method = self._waiting_steps(), self._method
        if updated is Updated.NONE:
            return []
        if updated is Updated.ALL_BUT_LAST:
            waiting = waiting[:-1]
        elif updated is Updated.FULL_WINDOWS:
            waiting = range(waiting.start, self._step - (method.n or 1) + 2)
        if method.first_visits_only:
            return [k for k in waiting if self._run.is_first_visit[k]]
        return waiting[::-1] if method.newest_first else waiting

    def _predictions(self, handling: EndHandling) -> Iterator[tuple[Prediction, Prediction]]:
        """For the lower and the upper bound of the rates."""
        to_update = self._steps_to_update(handling.updated)
        if not to_update:
            yield (Prediction(np.zeros(0, np.intp), np.zeros((0, 1))),) * 2
        if not to_update or any(self._cells[k] == UNKNOWN for k in to_update):
            return
        method = self._method
        predict = self._with_traces if method.traces else self._with_windows
        schedules = filter(None, (method.alpha, method.epsilon))
        is_exact = all(each.low is each.high for each in schedules)
        # Updates at an episode's end may change the row that the later ones bootstrap from. The
        # script either reads that row once, or again for each update.
        choices: list[int | None] = [None]
        may_reread = handling.successor is not Successor.NONE and not handling.replaces_reward
        if may_reread and len(to_update) > 1 and self._final_row(handling.successor) != UNKNOWN:
            choices += range(self._run.table.initial.shape[2])
        for choice in choices:
            low = predict(to_update, handling, "low", choice)
            yield low, low if is_exact else predict(to_update, handling, "high", choice)

    def _with_windows(
        self, to_update: Sequence[int], handling: EndHandling, bound: str, choice: int | None
    ) -> Prediction:
        method, t = self._method, self._step
        new: dict[int, Floats] = {}
        sums: dict[int, dict[int, Floats]] = {}
        next_values: dict[int, Floats] = {}
        for k in to_update:
            last = t if method.n is None else min(k + method.n - 1, t)
            its_handling = handling if last == t else _INSIDE_EPISODE
            if last not in sums:
                sums[last] = self._reward_sums(min(to_update), last, its_handling)
                next_values[last] = self._next_values(last, its_handling.successor, bound, {})
            next_value = next_values[last]
            if choice is not None and last == t:
                next_value = self._next_values(last, handling.successor, bound, new)
                next_value = next_value[[choice % len(next_value)]]
            power = 1 if method.discounts_once else last - k + 1
            if its_handling.discounts_by_n:
                power = method.n or power
            rewards = sums[last].get(k + method.skips_own_reward, 0 * sums[last][last])
            target = control_steps.m_step_target(
                rewards, next_value, method.gamma, power, terminated=False
            )
            cell = self._cells[k]
            old = new.get(cell, self._flat.item(cell))
            alpha = 1 if its_handling.assigns else getattr(method.alpha, bound)[k]
            new[cell] = control_steps.updated(old, steps.error(np.ravel(target), old), alpha)
        values = list(new.values())
        if len(values) == 1:
            return Prediction(np.array(list(new)), values[0][None])
        return Prediction(np.array(list(new)), np.array(np.broadcast_arrays(*values)))

    def _with_traces(
        self, to_update: Sequence[int], handling: EndHandling, bound: str, choice: int | None
    ) -> Prediction:
        method, t = self._method, self._step
        cell, alpha = self._cells[t], getattr(method.alpha, bound)[t]
        value = self._flat.item(cell)
        next_value = self._next_values(t, handling.successor, bound, {})
        reward = self._reward_sums(t, t, handling)[t]
        delta = np.ravel(steps.td_error(reward, value, next_value, method.gamma, terminated=False))
        is_dutch = method.traces is not None and method.traces.kind == "dutch"
        drift = value - self._old_value if is_dutch and self._old_value is not None else 0.0

        held = np.flatnonzero(self._traces)
        cells, traces = self._traced_cells[held], self._traces[held, None]
        values = control_steps.credited(self._flat[cells, None], delta + drift, traces, alpha)
        own = np.searchsorted(cells, cell)
        values[own] = control_steps.true_online_update(
            value, delta, drift, traces[own], alpha, visited=True
        )
        return Prediction(cells, values)

    def _reward_sums(self, first: int, last: int, handling: EndHandling) -> dict[int, Floats]:
        """For each step, the discounted rewards up to `last`. A choice of reward is a row."""
        total = self._rewards[last]
        if handling.replaces_reward:
            constants = np.append(self._end_rewards, [0.0] if handling.assigns else [])
            total = np.concatenate([[total], constants, total + constants])[:, None]
        sums = {last: total}
        for k in range(last - 1, first - 1, -1):
            sums[k] = steps.td_target(self._rewards[k], sums[k + 1], self._method.gamma, False)
        return sums

    def _final_row(self, successor: Successor, t: int | None = None) -> int:
        run, t = self._run, self._step if t is None else t
        if successor is Successor.OWN or self._method.uses_own_state:
            return run.rows[t]
        if successor is Successor.NEXT_EPISODES_FIRST:
            return run.rows[t + 1] if t + 1 < len(run.rows) else UNKNOWN
        if run.next_rows[t] == UNKNOWN and t != run.last_of[t] and self._cells[t + 1] != UNKNOWN:
            return run.table.position(self._cells[t + 1])[1]
        return run.next_rows[t]

    def _next_values(
        self, t: int, successor: Successor, bound: str, written: dict[int, Floats]
    ) -> Floats:
        """What the state after step t may be worth. If its row is unknown, it may be any row."""
        if successor is Successor.NONE:
            return _NO_VALUE
        run, method, table = self._run, self._method, self._run.table
        row = self._final_row(successor, t)
        rows = table.distinct_rows if row == UNKNOWN else [row]
        values = self._flat.reshape(table.initial.shape)[:, rows]
        for cell, value in written.items():
            which, its_row, column = table.position(cell)
            if its_row == row:
                values[which, 0, column] = value[0]
        updated = table.position(self._cells[t])[0] if table.is_double else 0
        states = NextRows(
            values[updated],
            values[updated - 1],
            next_actions=np.array([UNKNOWN if t == run.last_of[t] else run.columns[t + 1]]),
            own_actions=np.array([run.columns[t]]),
            legal=np.array(legal_actions(run, t)),
            epsilon=getattr(method.epsilon, bound)[t] if method.epsilon else 0.0,
        )
        return method.bootstrap.values(states).ravel()

    def _mark_trace(self, kind: str) -> None:
        t, traces = self._step, self._traces
        own = np.searchsorted(self._traced_cells, self._cells[t])
        if kind == "dutch":
            traces[own] = control_steps.dutch_mark(traces[own], self._method.alpha.low[t], True)
        elif kind == "accumulating":
            traces[own] = control_steps.accumulating_mark(traces[own], True)
        else:
            if kind == "clearing":
                rows = self._traced_cells // self._run.table.initial.shape[2]
                same_state = rows == self._run.rows[t]
                traces[same_state] = control_steps.clearing_mark(traces[same_state], False, True)
            traces[own] = control_steps.replacing_mark(traces[own], True)

    def _is_greedy(self, cut: Cut) -> bool:
        """Whether the next action counts as greedy."""
        if cut is Cut.NEVER:
            return True
        run, t = self._run, self._step
        columns = range(run.table.initial.shape[2])
        cells = [run.table.cell(0, run.next_rows[t], column) for column in columns]
        changes = run.changes[t] if cut is Cut.IF_NOT_GREEDY_AFTER_UPDATE else {}
        values = np.array([changes.get(cell, self._flat[cell]) for cell in cells])
        if cut is Cut.IF_NOT_FIRST_MAXIMUM:
            return run.columns[t + 1] == np.nanargmax(values)
        return bool(values[run.columns[t + 1]] == np.nanmax(values))
