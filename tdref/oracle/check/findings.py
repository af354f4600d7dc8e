"""A finding is one way in which a checked function fails, with the smallest input that shows it.

This module also turns a finding into text: a table of the input, and the expected and the actual
result with their formulas.

A case is one generated input. Its arrays are [time, batch], and a column is one entry of the batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import FLAGS, Case
from tdref.oracle.check.transition_loop import Arguments
from tdref.oracle.diagnose.report import WIDTH, number, told_apart
from tdref.oracle.formula import Formulas

# These keep a report on one screen.
_MOST_STEPS_SHOWN = 6
_MOST_TABLE_ENTRIES_SHOWN = 8
_TABLE_WIDTH = WIDTH - 6  # Without the report's indent, and the gap before the scalars.

_SHOWN_EVEN_IF_ZERO = ("mask", "states", "actions", "next_actions")  # 0 has a meaning in these.
_CHOSEN_BY_THE_FUNCTION = {"ddof", "eps"}  # Unless it takes them as parameters.


@dataclass(frozen=True)
class Finding:
    """One way in which the checked function fails, on the smallest case that was found.

    Attributes:
        kind: "formula", "rounding", "state" (the result depends on earlier calls), "crash",
            "shape", or "seen" (a collector or buffer did something wrong that no number shows).
        case: The generated input.
        inputs: The function's arguments for that case.
        reproduce: An expression that calls the function with them.
        detail: The traceback or another description, if there is one.
        entry: The wrong entry of the output, such as "advantages[0]".
        position: The index of that entry, with time first.
        expected: What the reference gives for the entry.
        got: What the function gave.
        allowance: The largest difference that rounding could explain.
        formulas: The expected formula for the entry, and the function's.
        shown_arrays: The names of the case's arrays that the report shows.
        shown_step: The timestep and the column around which it shows them.
        is_tabular: Whether the function learns a table, whose first values the report lists.
    """

    kind: str
    case: Case
    inputs: Arguments
    reproduce: str
    detail: str = ""
    entry: str = ""
    position: tuple[int, ...] = ()
    expected: float | None = None
    got: float | None = None
    allowance: float | None = None
    formulas: Formulas | None = None
    shown_arrays: tuple[str, ...] = field(default=(), repr=False)
    shown_step: tuple[int, int] = field(default=(0, 0), repr=False)
    is_tabular: bool = field(default=False, repr=False)

    def summary(self) -> str:
        """The case and its outcome, on one line."""
        steps, columns = self.case.shape
        if steps * columns > _MOST_STEPS_SHOWN:
            inputs = [f"{steps} steps × {columns} columns"]
        else:
            inputs = list(self._arrays_as_text())
        if scalars := self._scalars_as_text():
            inputs.append(scalars)

        if self.entry:
            expected, got = told_apart(self.expected, self.got)
            outcome = f"{self.entry} is {got}, not {expected}"
        else:
            outcome = self.detail.rpartition("\n")[-1]
        return f"{', '.join(inputs)}: {outcome}"

    def _arrays_as_text(self) -> Iterator[str]:
        arrays = {}
        for name in self.shown_arrays:
            by_column = self.case.rows[name].swapaxes(0, 1)
            arrays[name] = by_column[0] if len(by_column) == 1 else by_column
        for name, array in (arrays | self.case.tables).items():
            if array.any() or name in _SHOWN_EVEN_IF_ZERO:
                yield f"{name} = {number(array)}"

    def _scalars_as_text(self) -> str:
        hidden = _CHOSEN_BY_THE_FUNCTION - self.inputs.keys()
        return ", ".join(
            f"{name} = {number(value)}"
            for name, value in self.case.scalars.items()
            if value is not None and name not in hidden
        )

    def input_lines(self) -> list[str]:
        """A table with one line for each timestep near the wrong entry, then the other inputs."""
        steps, columns = self.case.shape
        t, column = self.shown_step
        first = max(0, min(t - 1, steps - _MOST_STEPS_SHOWN))
        shown = range(first, min(steps, first + _MOST_STEPS_SHOWN))
        lines = self._table_of_steps(shown, column)

        width, scalars = max(map(len, lines)), self._scalars_as_text()
        if width + len(scalars) < _TABLE_WIDTH:
            lines[0] = f"{lines[0]:<{width}}    {scalars}"
        else:
            lines.append(scalars)

        if len(shown) < steps or columns > 1:
            of_columns = f"column {column} of {columns}, " if columns > 1 else ""
            lines.append(
                f"(showing {of_columns}{len(shown)} of {steps} steps; tdref found no smaller case "
                "that fails)"
            )
        for name, array in self.case.tables.items():
            if self.is_tabular:
                lines.append(_table_before(name, array))
            else:
                lines.append(f"{name} = {number(array)}")
        return lines

    def _table_of_steps(self, shown: range, column: int) -> list[str]:
        rows = self.case.rows
        table = [["t", *map(str, shown)]]
        for name in self.shown_arrays:
            if name not in FLAGS:
                table.append([_heading(name), *(number(rows[name][t, column]) for t in shown)])
        lines = ["  ".join(cells) for cells in zip(*map(_right_aligned, table), strict=True)]

        flags = [name for name in FLAGS if name in rows]
        ends = [" and ".join(name for name in flags if rows[name][t, column]) for t in shown]
        if not any(ends):
            return lines
        return [f"{line}  {end}" for line, end in zip(lines, ["end", *ends], strict=True)]

    def outcome_lines(self) -> list[str]:
        """The expected and the actual result, or the traceback if there is no result."""
        if not self.entry:
            return self.detail.splitlines()
        first, *others = self._comparison_lines()
        indent = " " * len(self.entry)
        lines = [f"{self.entry}  {first}", *(f"{indent}  {line}" for line in others)]
        return lines + self.detail.splitlines()

    def _comparison_lines(self) -> list[str]:
        expected, got = _right_aligned(list(told_apart(self.expected, self.got)))
        expected_line, got_line = f"expected  {expected}", f"got       {got}"
        formulas = self.formulas
        if not np.isfinite(self.got or 0):
            advice = "(not a finite number: look for an overflow, or 0/0)"
            return [expected_line, f"{got_line}     {advice}"]
        if formulas is None:
            limit = f"rounding explains a difference of at most {number(self.allowance, 2)}"
            return [expected_line, got_line, limit]

        expected_line += f"  =  {formulas.expected}"
        if formulas.got is None:
            return [expected_line, f"{got_line}     (not linear in the rewards and values here)"]
        label_width = len(f"{got_line}  =  ")
        lines = [expected_line, f"{got_line}  =  {formulas.got}"]
        missing = formulas.expected.missing_from(formulas.got)
        extra = formulas.got - (formulas.expected - missing)
        for label, terms in (("missing", missing), ("extra", extra)):
            if terms.weights:
                lines.append(f"{label:<{label_width}}{terms}")
        return lines


def _heading(array_name: str) -> str:
    """For example, "next value" for `next_values`, and "next Q" for `next_q`."""
    words = array_name.removesuffix("s").split("_")
    return " ".join("Q" if word == "q" else word for word in words)


def _right_aligned(cells: list[str]) -> list[str]:
    width = max(map(len, cells))
    return [cell.rjust(width) for cell in cells]


def _table_before(name: str, table: NDArray[np.float64]) -> str:
    """A tabular method's table before the updates, as a list of its entries that are not 0."""
    indices = np.argwhere(table)
    if not len(indices):
        return f"Before: {name} is all 0"
    entries = [
        f"{name}{index.tolist()} = {number(table[tuple(index)])}"
        for index in indices[:_MOST_TABLE_ENTRIES_SHOWN]
    ]
    rest = "…" if len(indices) > len(entries) else "and otherwise 0"
    return f"Before: {', '.join(entries)}, {rest}"
