"""What `watch` found."""

from dataclasses import dataclass, field
from typing import Any

from tdref.oracle.diagnose.report import Report, wrap
from tdref.oracle.references import FAULTS


@dataclass(kw_only=True, eq=False, repr=False)
class Watch(Report):
    """What `tdref.watch` found. It has the attributes of `tdref.Report`, and these.

    Attributes:
        targets: What the critics are trained towards and what weighs the actor, as formulas.
        gamma: The discount in the first of them, or None if none was found.
        lam: Its λ, or the actor's, or None if neither has one.
        n: The most rewards in its window, or None if it has a λ.
        line: The file and line where the loss was differentiated: that of the first fault, if any.
        rows: Real rows that show the faults.
        differences: What is certainly wrong, and has no name.
    """

    targets: list[str] = field(default_factory=list)
    gamma: float | None = None
    lam: float | None = None
    n: int | None = None
    line: str | None = None
    rows: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {name: getattr(self, name) for name in Watch.__annotations__}

    def _text(self) -> str:
        _, title, rest = super()._text().partition(wrap(self._title()))
        label = "Apart from what follows, it" if self.verdict == "mismatch" else "It"
        found = [f"{label} trains on:", *(f"  {target}" for target in self.targets)]
        blocks = [title, "\n".join(found) if self.targets else "", rest.strip("\n")]
        return "\n\n".join(filter(None, blocks))

    def _title(self) -> str:
        held = f"tdref.{self.reference}" if self.reference else "any reference"
        return {
            "pass": f"{self.subject} matches {held} on {self._extent()}",
            "mismatch": f"{self.subject} does not match {held}",
            "inconclusive": f"inconclusive: {self.subject} could not be judged in full",
        }[self.verdict]

    def _remarks(self) -> list[str]:
        declared = [f"Declared: {', '.join(self.declared)}."] * bool(self.declared)
        return declared + super()._remarks()

    def _differs(self) -> bool:
        return bool(self.faults or self.differences)

    def _explanation(self, causes: list[str]) -> list[str]:
        return causes + self.differences + self.hints

    def _evidence(self) -> list[list[str]]:
        return [*(row.split("\n") for row in self.rows), [f"The loss is at {self.line}"]]

    def _advice(self) -> list[str]:
        fixes = [f"Fix: {FAULTS[fault].fix}." for fault in self.faults]
        names = " ".join(f"--variant {name}" for name in (*self.declared, *self.faults))
        intended = [f"If this is intended, pass {names}."] * bool(self.faults)
        return [*fixes, *intended, *(f"Not settled: {doubt.reason}" for doubt in self.doubts)]
