"""The report of `tdref.check`: the shared report, with the failing inputs that were found."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tdref.oracle.case import Case
from tdref.oracle.check.findings import Finding
from tdref.oracle.diagnose.report import Report

# What to say for each kind of finding, when no fault of the catalogue explains it.
_WITHOUT_A_NAME = {
    "formula": "Its result is wrong, and matches no fault that tdref knows. Compare the expected "
    "and the actual result below.",
    "rounding": "Its formula is right, but it computes in a lower precision than that of its "
    "inputs. Look for a cast to a smaller dtype.",
    "state": "Its result depends on earlier calls. Look for state that it keeps between calls, "
    "such as a cache, a running sum that is not reset, or random numbers.",
    "crash": "It raises an exception on the valid input below.",
    "shape": "Its output has the wrong shape or type for the input below.",
}
_FURTHER_FAILURE = {"crash": "It also crashes", "shape": "It also returns a wrong shape"}


class Unsampled(NamedTuple):
    """The rows of a case, as (t, column), for which a collector or buffer produced nothing."""

    case: Case
    rows: list[tuple[int, int]]


@dataclass(kw_only=True, eq=False, repr=False)
class Check(Report):
    """The report of `tdref.check`.

    Attributes:
        cases: How many cases ran.
        reading: The options of `check` that tdref chose for itself, such as `names` and `layout`.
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
            {"kind": finding.kind, "summary": finding.summary(), "reproduce": finding.reproduce}
            for finding in self.findings
        ]
        of_check = {"cases": self.cases, "reading": self.reading, "findings": findings}
        return super().as_json() | of_check

    def _how_it_was_called(self) -> list[str]:
        if not self.reading:
            return []
        options = ", ".join(f"{name}={value!r}" for name, value in self.reading.items())
        options = options.replace("'", '"')
        return [f"tdref chose these options for itself: {options}."]

    # The parts of the text that `Report` leaves to its subclasses.

    def _remarks(self) -> list[str]:
        return self._how_it_was_called() + super()._remarks()

    def _differs(self) -> bool:
        return bool(self.findings)

    def _extent(self) -> str:
        return f"{self.cases} cases"

    def _explanation(self, causes: list[str]) -> list[str]:
        kind = self.findings[0].kind
        if causes or (kind == "formula" and self.hints):
            return causes + self.hints
        return [_WITHOUT_A_NAME[kind], *self.hints]

    def _evidence(self) -> list[list[str]]:
        return [self.findings[0].input_lines(), self.findings[0].outcome_lines()]

    def _advice(self) -> list[str]:
        further_failures = [
            f"{_FURTHER_FAILURE.get(finding.kind, 'It also fails')}: {finding.summary()}"
            for finding in self.findings[1:]
        ]
        return super()._advice() + further_failures + self._how_it_was_called()

    def _closing(self) -> list[str]:
        return [f"Reproduce: {self.findings[0].reproduce}"]
