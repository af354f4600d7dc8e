"""The report of `tdref.audit`: its attributes, its text and its JSON."""

import math
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from tdref.oracle.audit.context import RowResults
from tdref.oracle.audit.loading import list_keys
from tdref.oracle.audit.plot import write_plot
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.diagnose.report import Report, number, told_apart

_MOST_ROWS_IN_JSON = 100


@dataclass(frozen=True)
class BadRow:
    """The earliest wrong row. A row is one timestep of one environment or sequence.

    Attributes:
        output: "advantages" or "returns", or "rewards" for a reward that is lost.
        index: Where it lies in that array.
        got: What was saved there.
        expected: What follows from the row's inputs and the saved row after it. None if that
            needs a bootstrap that was not saved, or a γ or λ that is not known.
        allowance: How far rounding could have moved it.
        inputs: The row's reward, values and flags.
    """

    output: str
    index: tuple[int, ...]
    got: float
    expected: float | None
    allowance: float
    inputs: dict[str, float | bool]


@dataclass(kw_only=True, eq=False, repr=False)
class Audit(Report):
    """The report of `tdref.audit`. It has the attributes of `tdref.Report`, and these.

    Attributes:
        gamma: As given or fitted to the rows, or None if the rows do not determine it.
        lam: Likewise, and None if each sequence has its own.
        gain: The saved advantages are this times the true ones, plus `offset`.
        offset: 0 unless they are normalised.
        recovered: Which of "gamma" and "lam" were not given, and were fitted to the rows.
        unread: The saved keys that the audit did not read.
        first_bad_row: None unless it is a mismatch.
        undetectable: For a pass, the faults that would not have changed these rows.
    """

    gamma: float | None = None
    lam: float | None = None
    gain: float = 1.0
    offset: float = 0.0
    recovered: list[str] = field(default_factory=list)
    unread: list[str]
    first_bad_row: BadRow | None = None
    undetectable: list[str] = field(default_factory=list)
    _rollout: ParsedRollout
    _results: RowResults
    _flat_shape: tuple[int, ...] | None = None  # As saved, if the audit reshaped the arrays.

    _remedy_heading = "To get a pass or a mismatch, audit it again with these arguments or changes:"

    @property
    def steps(self) -> int:
        """How many rows there are, without the masked ones."""
        return int(np.count_nonzero(self._rollout.kept))

    @property
    def wrong(self) -> np.ndarray:
        """True where an error arises, in the output's shape. Earlier rows only inherit it."""
        return self._in_saved_shape(self._results.wrong)

    @property
    def unverifiable(self) -> np.ndarray:
        """True where a row needs something that was not saved, in the output's shape."""
        return self._in_saved_shape(self._rollout.kept & ~self._results.checked)

    def plot(self, path: str | PathLike[str]) -> None:
        """Draw where the error lies, as .png, .svg or .pdf. Needs the `plot` extra."""
        title = self._title()
        if self.faults:
            title += f": {' and '.join(self.faults)}"
        write_plot(title, self._rollout, self._results, path)

    def as_json(self) -> dict[str, Any]:
        """The report as plain data. It lists the first hundred wrong and unverifiable rows."""
        plain = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        if (row := self.first_bad_row) is not None:
            plain["first_bad_row"] = vars(row) | {
                "index": list(row.index),
                "got": _json_number(row.got),
                "expected": _json_number(row.expected),
                "inputs": {name: _json_number(value) for name, value in row.inputs.items()},
            }
        for name, rows in (("wrong", self.wrong), ("unverifiable", self.unverifiable)):
            first = np.unravel_index(np.flatnonzero(rows)[:_MOST_ROWS_IN_JSON], rows.shape)
            plain[name] = {"count": int(rows.sum()), "rows": np.transpose(first).tolist()}
        return plain | super().as_json() | {"steps": self.steps}

    def _in_saved_shape(self, rows: np.ndarray) -> np.ndarray:
        rows = self._rollout.layout.to_saved_shape(rows)
        return rows.reshape(self._flat_shape or rows.shape)

    def _differs(self) -> bool:
        return self.first_bad_row is not None

    def _extent(self) -> str:
        return f"all {self.steps:,} rows"

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if "gae" in self.reference:  # GRPO and RLOO have no γ or λ.
            gamma, lam = self._rate_text("gamma", self.gamma), self._rate_text("lam", self.lam)
            remarks.insert(0, f"{gamma}, {lam}")
        if self.unread:
            remarks.append(f"Not read: {list_keys(self.unread)}.")
        if self.undetectable:
            faults = ", ".join(self.undetectable)
            remarks.append(f"Not ruled out, since they would not change these rows: {faults}.")
        return remarks

    def _remedies(self) -> list[str]:
        # Each line is an argument, and Python refuses one that is given twice.
        return list(dict.fromkeys("\n".join(super()._remedies()).splitlines()))

    def _rate_text(self, name: str, value: float | None) -> str:
        if name in self._rollout.inputs:
            return f"{name} varies, as given"
        if value is None:
            return f"{name} is unknown"
        if name in self.recovered:
            return f"{name} = {number(value, 8)} (fitted to the rows)"
        return f"{name} = {number(value, 8)}"

    def _advice(self) -> list[str]:
        advice = super()._advice()
        if not advice and not self.hints and (row := self.first_bad_row) is not None:
            advice = [
                f"Next: print what your code reads when it computes {row.output}{list(row.index)}, "
                "and compare that with the inputs above."
            ]
        return advice + self._remarks()

    def _evidence(self) -> list[list[str]]:
        row = self.first_bad_row
        assert row is not None
        inputs = [
            name if value is True else f"{name.replace('_', ' ')} {number(value)}"
            for name, value in row.inputs.items()
            if value is not False  # A flag is shown only if it is set.
        ]
        lines = [
            f"wrong rows  {self._results.wrong.sum():,} of {self.steps:,}",
            f"the first   {row.output}{list(row.index)}",
            f"its inputs  {', '.join(inputs)}",
        ]
        return [lines + self._expected_and_got(row)]

    def _expected_and_got(self, row: BadRow) -> list[str]:
        if row.expected is None:
            remark = ", which is exactly what the fault above gives" if self.faults else ""
            return [f"got         {number(row.got)}{remark}"]
        expected, got = told_apart(row.expected, row.got)
        if abs(row.got - row.expected) <= row.allowance:
            got += ", which rounding could explain, but the errors of many rows add up to too much"
        if row.allowance:
            expected += f" ± {number(row.allowance, 2)}"
        return [f"expected    {expected}", f"got         {got}"]


def _json_number(value: float | None) -> float | None:
    """JSON has no NaN or infinity, so those become null."""
    return value if value is not None and math.isfinite(value) else None
