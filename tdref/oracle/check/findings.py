"""What a check found, as text that fits on one screen."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tdref.oracle.case import FLAGS, SUCCESSORS, Case
from tdref.oracle.diagnose.report import WIDTH, Report, number, told_apart
from tdref.oracle.formula import Formulas

MOST_ROWS = 6
_ORDER = ("states", "q_values", "actions", "rewards", "values", "action_values")
_UNNAMED = {
    "formula": "Its formula differs, in a way that has no name in the catalogue.",
    "rounding": "Its formula is right, but it rounds more coarsely than its input's dtype.",
    "state": "Its result depends on earlier calls, so it keeps state between them.",
    "crash": "It crashes.",
    "shape": "Its output has the wrong shape or type.",
}
_ALSO = {"crash": "It also crashes", "shape": "It also returns a wrong shape"}


@dataclass(frozen=True)
class Finding:
    """One way in which the subject fails, on the smallest case found.

    Attributes:
        kind: "formula", "rounding", "state" (the result depends on earlier calls), "crash",
            "shape", or "seen" (a pipeline did something that no number shows).
        case: The case.
        inputs: The subject's arguments for it.
        reproduce: An expression that calls the subject with them.
        detail: The traceback or other account, if no numbers came back.
        entry: The entry that is most wrong, such as "advantages[0]".
        allowance: How far rounding could have moved it.
        formulas: The expected formula for the entry, and the subject's.
    """

    kind: str
    case: Case
    inputs: dict[str, Any]
    reproduce: str
    detail: str = ""
    entry: str = ""
    position: tuple[int, ...] = ()
    expected: float | None = None
    got: float | None = None
    allowance: float | None = None
    formulas: Formulas | None = None

    def summary(self) -> str:
        """The case and its outcome, on one line."""
        case, inputs = self.case, []
        if case.shape[0] * case.shape[1] > MOST_ROWS:
            inputs.append(f"{case.shape[0]} steps × {case.shape[1]} columns")
        else:
            rows = {name: case.rows[name].swapaxes(0, 1) for name in self._shown_rows()}
            rows = {name: array[0] if len(array) == 1 else array for name, array in rows.items()}
            for name, array in (rows | case.tables).items():
                if array.any() or name in ("mask", "states", "actions", "next_actions"):
                    inputs.append(f"{name} = {number(array)}")
        outcome = self.detail.splitlines()[-1] if self.detail else ""
        if self.entry:
            expected, got = told_apart(self.expected, self.got)
            outcome = f"{self.entry} is {got}, not {expected}"
        return f"{', '.join(filter(None, [*inputs, self._scalars()]))}: {outcome}"

    def _scalars(self) -> str:
        given = {name: value for name, value in self.case.scalars.items() if value is not None}
        own = {"ddof", "eps"} - self.inputs.keys()  # The subject chooses these for itself.
        return ", ".join(f"{k} = {number(value)}" for k, value in given.items() if k not in own)

    def _shown_rows(self) -> list[str]:
        """The case's rows, without those that only other rows are derived from."""
        rows, asked = self.case.rows, self.inputs.keys()
        hidden = set() if "states" in rows else {"next_actions", "steps"} - asked
        if "steps" in rows:
            hidden.add("target_q")
        elif "values" not in rows and "states" not in rows and "case" not in asked:
            hidden |= {name for name in SUCCESSORS if SUCCESSORS[name] in rows} - asked
            hidden |= {"actions"} - asked
        if "values" in self.case.tables:
            hidden |= {"actions", "next_actions"}
        names = [name for name in rows if name not in hidden]
        return sorted(names, key=lambda name: (*_ORDER, name).index(name))


class Unsampled(NamedTuple):
    """The rows of a case, as (t, column), for which the subject produced nothing."""

    case: Case
    rows: list[tuple[int, int]]


@dataclass(kw_only=True, eq=False, repr=False)
class Check(Report):
    """The report of `tdref.check`.

    Attributes:
        cases: How many cases ran.
        reading: The options of `check` that tdref found for itself, such as `names` and `layout`.
        findings: Each kind of failure, the most informative first. Empty unless it is a mismatch.
        unsampled: For each case, the newest rows that a buffer had not yet produced.
    """

    cases: int = 0
    reading: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    unsampled: list[Unsampled] = field(default_factory=list)

    @property
    def counterexample(self) -> Finding | None:
        """The first finding."""
        return self.findings[0] if self.findings else None

    def as_json(self) -> dict[str, Any]:
        findings = [
            {"kind": f.kind, "summary": f.summary(), "reproduce": f.reproduce}
            for f in self.findings
        ]
        own = {"cases": self.cases, "reading": self.reading, "findings": findings}
        return super().as_json() | own

    def _reading(self) -> list[str]:
        options = ", ".join(f"{name}={value!r}" for name, value in self.reading.items())
        return [f"Read with {options}.".replace("'", '"')] if options else []

    def _remarks(self) -> list[str]:
        return self._reading() + super()._remarks()

    def _differs(self) -> bool:
        return bool(self.findings)

    def _extent(self) -> str:
        return f"{self.cases} cases"

    def _explanation(self, causes: list[str]) -> list[str]:
        kind = self.findings[0].kind
        explained = kind == "formula" and self.hints
        return (causes or ([] if explained else [_UNNAMED[kind]])) + self.hints

    def _evidence(self) -> list[list[str]]:
        return [[*_case_lines(self.findings[0])], [*_outcome_lines(self.findings[0])]]

    def _advice(self) -> list[str]:
        others = [f"{_ALSO.get(f.kind, 'It also fails')}: {f.summary()}" for f in self.findings[1:]]
        return super()._advice() + others + self._reading()

    def _closing(self) -> list[str]:
        return [f"Reproduce: {self.findings[0].reproduce}"]


def _case_lines(finding: Finding) -> Iterator[str]:
    case = finding.case
    steps, columns = case.shape
    by_row = finding.position and "states" not in case.rows
    t, column = finding.position[:2] if by_row else (steps - 1, 0)
    column = 0 if "steps" in case.rows else column  # A loss's position has no column.
    first = max(0, min(t - 1, steps - MOST_ROWS))
    shown = range(first, min(steps, first + MOST_ROWS))

    table = [["t", *map(str, shown)]]
    for name in finding._shown_rows():
        if name not in FLAGS:
            words = name.removesuffix("s").split("_")
            heading = " ".join("Q" if word == "q" else word for word in words)
            table.append([heading, *(number(case.rows[name][row, column]) for row in shown)])
    lines = ["  ".join(cells) for cells in zip(*map(_right_aligned, table), strict=True)]
    flags = [name for name in FLAGS if name in case.rows]
    ends = [" and ".join(name for name in flags if case.rows[name][row, column]) for row in shown]
    if any(ends):
        lines = [f"{line}  {end}" for line, end in zip(lines, ["end", *ends], strict=True)]
    width = max(map(len, lines))
    if width + len(finding._scalars()) < WIDTH - 6:
        lines[0] = f"{lines[0]:<{width}}    {finding._scalars()}"
    else:
        lines.append(finding._scalars())
    yield from lines
    if len(shown) < steps or columns > 1:
        part = f"column {column} of {columns}, " if columns > 1 else ""
        yield f"({part}{len(shown)} of {steps} rows; no smaller case was found to fail)"
    for name, array in case.tables.items():
        entries = [f"{name}{i.tolist()} = {number(array[tuple(i)])}" for i in np.argwhere(array)]
        listed = ", ".join(entries[:8]) + (", …" if len(entries) > 8 else ", and otherwise 0")
        if "states" not in case.rows:
            yield f"{name} = {number(array)}"
        else:
            yield f"Before: {listed}" if entries else f"Before: {name} is all 0"


def _right_aligned(cells: list[str]) -> list[str]:
    return [cell.rjust(max(map(len, cells))) for cell in cells]


def _outcome_lines(finding: Finding) -> Iterator[str]:
    if not finding.entry:
        yield from finding.detail.splitlines()
        return
    expected, got = _right_aligned(list(told_apart(finding.expected, finding.got)))
    lines = [f"expected  {expected}", f"got       {got}"]
    formulas = finding.formulas
    if not np.isfinite(finding.got or 0):
        lines[1] += "     (not a finite number: look for an overflow, or 0/0)"
    elif formulas is None:
        lines.append(f"rounding explains a difference of at most {number(finding.allowance, 2)}")
    elif formulas.got is None:
        lines[0] += f"  =  {formulas.expected}"
        lines[1] += "     (the subject is not linear in rewards and values here)"
    else:
        lines[0] += f"  =  {formulas.expected}"
        lines[1] += f"  =  {formulas.got}"
        missing = formulas.expected.missing_from(formulas.got)
        extra = formulas.got - (formulas.expected - missing)
        for label, terms in (("missing", missing), ("extra", extra)):
            if terms.weights:
                lines.append(f"{label:<{len(got) + 15}}{terms}")
    for k, line in enumerate(lines):
        yield f"{' ' * len(finding.entry) if k else finding.entry}  {line}"
    yield from finding.detail.splitlines()
