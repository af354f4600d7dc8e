"""The steps on which one table was trained, and the entry of the table that belongs to each.

A script may turn an observation into a row in any way, so that is learned from the changes. The
*lag* is the number of steps by which an update follows its step: 0 for Q-learning, n − 1 for an
n-step method. The entry that changes `lag` steps after a step is that step's vote for the row of
its observation and the column of its action. With traces many entries change at once. All of them
keep their proportions from the step before, except the one that was just visited.

Monte Carlo methods update only at an episode's end, so there the observation must be the index.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import takewhile

import numpy as np

from tdref.oracle.watch.judge.tables.layouts import Table
from tdref.oracle.watch.planted import Floats
from tdref.oracle.watch.table_trace import Changes, Episode, Label, TableStep

UNKNOWN = -1  # In place of a row, a column or a cell.
_SMALLEST_MAJORITY = 0.9  # Of the votes, if the table has been read in the right layout.
# Rounding blurs the proportion of a change that is smaller than this share of the step's largest.
_SMALLEST_CLEAR_CHANGE = 1e-3


class End(Enum):
    """How an episode ended."""

    TERMINATION = auto()
    TIME_LIMIT = auto()
    EARLY_TIME_LIMIT = auto()  # tdref planted it, in an environment that has a later one.
    BOTH = auto()
    ARTIFICIAL = auto()  # tdref planted it, and the real environment has none like it.
    UNCLEAR = auto()  # `done` may mean a time limit, or the script reset for a reason of its own.


class TrainingRun:
    """Steps are numbered from 0, across episodes. One that changes nothing is an evaluation."""

    def __init__(self, table: Table, episodes: Sequence[Episode]) -> None:
        self.table = table
        self.episode_numbers = sorted(table.changes)
        self.steps: list[TableStep] = []
        self.changes: list[Changes] = []  # What changed after each step.
        self.spans: list[range] = []  # The steps of each episode.
        self.episodes = [episodes[number] for number in self.episode_numbers]
        for number, episode in zip(self.episode_numbers, self.episodes, strict=True):
            self.spans.append(range(len(self.steps), len(self.steps) + len(episode.steps)))
            self.steps += episode.steps
            self.changes += [table.changes[number].get(t, {}) for t in range(len(episode.steps))]
        lengths = [len(span) for span in self.spans]
        self.episode_of = np.repeat(np.arange(len(lengths)), lengths)
        self.last_of: list[int] = [span[-1] for span in self.spans for _ in span]
        self.rewards = np.array([step.reward for step in self.steps])
        self.ends = self._ends()

        self.differences = [
            {cell: value - flat.item(cell) for cell, value in self.changes[t].items()}
            for t, flat in self.tables_before_each_change()
        ]
        self.lag = self._lag()  # None if updates wait for the episode's end.
        self.is_located = self._locate_entries()
        self.skipped_episodes = self._skipped_episodes(episodes)

    def tables_before_each_change(self) -> Iterator[tuple[int, Floats]]:
        """Each step, with the flattened table as it was when the script took that step."""
        flat = self.table.initial.flatten()
        for t, changes in enumerate(self.changes):
            yield t, flat
            for cell, value in changes.items():
                flat[cell] = value

    def update_step(self, t: int) -> int:
        """The step after which step t is updated."""
        return self.last_of[t] if self.lag is None else min(t + self.lag, self.last_of[t])

    def describe(self, t: int) -> str:
        episode, step = self.episode_of[t], self.steps[t]
        text = f"step {t - self.spans[episode].start} of episode {episode}"
        ends = [name for name in ("terminated", "truncated") if getattr(step, name)]
        return f"{text} ({' and '.join(ends)})" if ends and t in self.ends else text

    @cached_property
    def changes_several_entries(self) -> bool:
        """Whether it does so inside an episode, as traces and planning do."""
        return any(len(each) > 1 for t, each in enumerate(self.changes) if t != self.last_of[t])

    @cached_property
    def is_first_visit(self) -> list[bool]:
        """Whether each step is the first of its episode with this entry."""
        first_steps: dict[tuple[int, int], int] = {}
        pairs = enumerate(zip(self.last_of, self.cells, strict=True))
        return [first_steps.setdefault(pair, t) == t for t, pair in pairs]

    def _ends(self) -> dict[int, End]:
        """By the last step of each finished episode."""
        lengths = Counter(len(span) for span in self.spans)
        longest = max(lengths)
        ends = {}
        for span, episode in zip(self.spans, self.episodes, strict=True):
            step = episode.steps[-1]
            if not episode.is_finished:
                continue
            if step.is_artificial_end:
                end = End.ARTIFICIAL
            elif step.terminated and step.truncated:
                end = End.BOTH
            elif step.truncated:
                is_early = len(span) != episode.time_limit
                end = End.EARLY_TIME_LIMIT if is_early else End.TIME_LIMIT
            elif step.terminated and (episode.has_truncated_flag or len(span) < longest):
                end = End.TERMINATION
            else:
                end = End.UNCLEAR
            ends[span[-1]] = end
        return ends

    def _skipped_episodes(self, episodes: Sequence[Episode]) -> list[Episode]:
        """The episodes that changed nothing because they ended before the first update was due.

        If a longer one from the same line changed nothing too, they may all be evaluations.
        """
        lines = {episode.line for episode in self.episodes}
        numbers = range(self.episode_numbers[0], self.episode_numbers[-1])
        idle = [episodes[number] for number in numbers if number not in self.table.changes]
        idle = [episode for episode in idle if episode.line in lines]
        lag = self.lag
        if not lag or any(len(episode.steps) > lag for episode in idle):
            return []
        # An agent that is never told how a short episode ended may repeat it for ever.
        later = episodes[self.episode_numbers[-1] + 1 :]
        idle += takewhile(
            lambda each: each.is_finished and each.line in lines and len(each.steps) <= lag, later
        )
        return sorted(idle, key=lambda episode: episode.steps[-1].is_artificial_end)

    def _lag(self) -> int | None:
        first_changes = (
            next((t - span.start for t in span[:-1] if self.changes[t]), None)
            for span in self.spans
        )
        lags = [lag for lag in first_changes if lag is not None]
        if all(len(span) == 1 for span in self.spans):
            return 0
        return min(lags, default=None)

    def _locate_entries(self) -> bool:
        """Set `rows`, `columns`, `cells` and `next_rows`. The result is whether the votes agree."""
        table, steps = self.table, self.steps
        votes = {t: table.position(cell) for t, cell in self._visited_cells()}
        row_of, rows_agree = _elect((steps[t].observation, at[1]) for t, at in votes.items())
        column_of, columns_agree = _elect((steps[t].action, at[2]) for t, at in votes.items())
        is_indexed = all(table.row_of_label(label) == row for label, row in row_of.items())
        if self.lag is None:
            column_of = {label: column for column, label in enumerate(table.column_labels)}

        def row(label: Label) -> int:
            if label not in row_of:
                index = table.row_of_label(label) if is_indexed else None
                row_of[label] = UNKNOWN if index is None else index
            return row_of[label]

        self.rows = [row(step.observation) for step in steps]
        self.next_rows = [row(step.next_observation) for step in steps]
        self.columns = [
            column_of.get(step.action, UNKNOWN) if table.has_actions else 0 for step in steps
        ]
        self.cells = [
            table.cell(votes.get(t, (0,))[0], *entry) if UNKNOWN not in entry else UNKNOWN
            for t, entry in enumerate(zip(self.rows, self.columns, strict=True))
        ]
        if self.lag is None:
            return UNKNOWN not in self.cells
        return rows_agree and columns_agree

    def _visited_cells(self) -> Iterator[tuple[int, int]]:
        if self.lag is None:
            return
        for t, last in enumerate(self.last_of):
            updated = t + self.lag
            if (updated < last or self.lag == 0) and self.changes[updated]:
                before = self.differences[updated - 1] if updated else {}
                yield t, _cell_out_of_proportion(self.differences[updated], before)


def _cell_out_of_proportion(now: Changes, before: Changes) -> int:
    if len(now) == 1:
        return next(iter(now))
    smallest = _SMALLEST_CLEAR_CHANGE * max(map(abs, now.values()))
    clear = {cell: abs(change) for cell, change in now.items() if abs(change) >= smallest}
    return max(clear, key=lambda cell: clear[cell] / (abs(before.get(cell, 0)) or 1e-300))


def _elect(votes: Iterable[tuple[Label, int]]) -> tuple[dict[Label, int], bool]:
    """The most frequent position for each label, and whether nearly all votes went to those."""
    counts: dict[Label, Counter[int]] = defaultdict(Counter)
    for label, position in votes:
        counts[label][position] += 1
    winners = {label: max(each, key=each.__getitem__) for label, each in counts.items()}
    for_winners = sum(counts[label][position] for label, position in winners.items())
    total = sum(each.total() for each in counts.values())
    return winners, for_winners >= _SMALLEST_MAJORITY * total
