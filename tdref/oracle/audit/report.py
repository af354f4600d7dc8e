"""What an audit found."""

from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from tdref.oracle.audit.inquiry import Survey
from tdref.oracle.audit.plot import write_plot
from tdref.oracle.audit.recording import Recording
from tdref.oracle.diagnose.report import Report, number, told_apart

_MOST_LISTED = 100


@dataclass(frozen=True)
class BadRow:
    """The earliest wrong row.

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
    inputs: dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class Audit(Report):
    """The report of `tdref.audit`.

    Attributes:
        gamma: As given or recovered, or None if the rows do not determine it.
        lam: Likewise, and None if each sequence has its own.
        gain: The saved advantages are this times the true ones, plus `offset`.
        offset: 0 unless they are normalised.
        recovered: Which of γ and λ were recovered.
        unread: The keys that the audit did not read.
        first_bad_row: None unless it is a mismatch.
        undetectable: For a pass, the faults that could not have been seen in these rows.
    """

    gamma: float | None = None
    lam: float | None = None
    gain: float = 1.0
    offset: float = 0.0
    recovered: list[str] = field(default_factory=list)
    unread: list[str]
    first_bad_row: BadRow | None = None
    undetectable: list[str] = field(default_factory=list)
    _recording: Recording
    _survey: Survey

    @property
    def steps(self) -> int:
        """How many rows there are, without the masked ones."""
        return int(np.count_nonzero(self._recording.kept))

    @property
    def wrong(self) -> np.ndarray:
        """True where an error arises, in the output's shape. Earlier rows only inherit it."""
        return self._recording.layout.restore(self._survey.wrong)

    @property
    def unverifiable(self) -> np.ndarray:
        """True where a row needs something that was not saved, in the output's shape."""
        return self._recording.layout.restore(self._recording.kept & ~self._survey.checked)

    def plot(self, path: str | PathLike[str]) -> None:
        """Draw where the error lies, as .png, .svg or .pdf. Needs the `plot` extra."""
        title = ": ".join(filter(None, [self._title(), " and ".join(self.faults)]))
        write_plot(title, self._recording, self._survey, path)

    def as_json(self) -> dict[str, Any]:
        """The report as plain data. It lists the first hundred wrong and unverifiable rows."""
        plain = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        if (row := self.first_bad_row) is not None:
            finite = row.got if np.isfinite(row.got) else None  # JSON has no NaN.
            plain["first_bad_row"] = vars(row) | {"index": list(row.index), "got": finite}
        for name in ("wrong", "unverifiable"):
            rows = getattr(self, name)
            first = np.unravel_index(np.flatnonzero(rows)[:_MOST_LISTED], rows.shape)
            plain[name] = {"count": int(rows.sum()), "rows": np.transpose(first).tolist()}
        return plain | super().as_json() | {"steps": self.steps}

    def _differs(self) -> bool:
        return self.first_bad_row is not None

    def _extent(self) -> str:
        return f"all {self.steps:,} rows"

    def _remarks(self) -> list[str]:
        remarks = [*[self._scalars()] * ("gae" in self.reference), *super()._remarks()]
        if self.unread:
            remarks.append(
                f"Not read: {', '.join(self.unread[:30])}{', …' * (len(self.unread) > 30)}."
            )
        if self.undetectable:
            remarks.append(f"These rows could not have shown: {', '.join(self.undetectable)}.")
        return remarks

    def _advice(self) -> list[str]:
        return super()._advice() + self._remarks()

    def _evidence(self) -> list[list[str]]:
        return [self._wrong_rows()]

    def _scalars(self) -> str:
        return ", ".join(
            f"{name} {'varies, as given' if name in self._recording.rows else 'is unknown'}"
            if value is None
            else f"{name} = {number(value, 8)}{' (recovered)' * (name in self.recovered)}"
            for name, value in (("gamma", self.gamma), ("lam", self.lam))
        )

    def _wrong_rows(self) -> list[str]:
        row, wrong = self.first_bad_row, self._survey.wrong
        assert row is not None
        inputs = [
            name if value is True else f"{name.replace('_', ' ')} {number(value)}"
            for name, value in row.inputs.items()
            if value is not False
        ]
        lines = [
            f"wrong rows  {wrong.sum():,} of {self.steps:,}",
            f"the first   {row.output}{list(row.index)}: {', '.join(inputs)}",
        ]
        if row.expected is None:
            why = ", which is just what that fault gives" * bool(self.faults)
            return [*lines, f"got         {number(row.got)}{why}"]
        expected, got = told_apart(row.expected, row.got)
        allowance = number(row.allowance, 2)
        if abs(row.got - row.expected) <= row.allowance:
            got += ", which is within rounding, but such errors add up to more"
        return [*lines, f"expected    {expected} ± {allowance}", f"got         {got}"]
