"""The report of `tdref watch`.

A *fault* is a mistake with a name in the catalogue. A user who has one on purpose *declares* it as
intended, with the option `variant`, and it is then no mismatch. A *doubt* is something that could
not be compared, and prevents a pass. A *hint* only helps to read a mismatch, and never changes the
verdict.
"""

from dataclasses import dataclass, field

from tdref.oracle.diagnose.report import Report
from tdref.oracle.references import FAULTS


@dataclass(kw_only=True, eq=False, repr=False)
class Watch(Report):
    """What `tdref.watch` found. It has the attributes of `tdref.Report`, and these.

    Attributes:
        targets: What the script trains on, as formulas: each critic's target, and what the actor
            maximises or multiplies its log-probabilities by, such as the advantage.
        critics_match: Whether tdref compared a critic network's targets with their formula, and
            found every row right. A mismatch then lies elsewhere, such as in the actor.
        gamma: The discount of the first target that tdref recognised, or None if there is none.
        lam: The λ of the critic or of the actor, or None if neither has one.
        n: The number of rewards in an n-step target, or None if the target has a λ.
        line: The file and line that call `backward`: for the first fault, if there is one.
        rows: Examples that show the faults, as text.
        differences: Sentences about what is certainly wrong, but is not in the fault catalogue.
        fixes: What to do about those differences.
        discounting_lines: The files and lines that multiply by γ. They usually make the targets.
    """

    targets: list[str] = field(default_factory=list)
    critics_match: bool = False
    gamma: float | None = None
    lam: float | None = None
    n: int | None = None
    line: str | None = None
    rows: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    fixes: list[str] = field(default_factory=list)
    discounting_lines: list[str] = field(default_factory=list)

    _remedy_heading = "What to do next:"
    _never_judged = "exploration, step sizes, or how a network is built"

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {name: getattr(self, name) for name in Watch.__annotations__}

    def _title(self) -> str:
        reference = f"tdref.{self.reference}" if self.reference else "any reference"
        if self.verdict == "pass":
            return f"{self.subject} matches {reference} on {self._extent()}"
        if self.verdict == "mismatch" and self.critics_match:
            return f"{self.subject} does not match tdref's references"
        if self.verdict == "mismatch":
            return f"{self.subject} does not match {reference}"
        return f"inconclusive: tdref cannot tell whether {self.subject} is right"

    def _overview(self) -> list[str]:
        if not self.targets:
            return []
        heading = "It trains on:"
        if self.verdict == "mismatch":
            heading = "Apart from the errors below, it trains on:"
        return [heading, *(f"  {target}" for target in self.targets)]

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self.declared:
            remarks.insert(0, f"Declared as intended: {', '.join(self.declared)}.")
        if self.passed:
            remarks.append(f"`watch` never judges {self._never_judged}.")
        return remarks

    def _differs(self) -> bool:
        return bool(self.faults or self.differences)

    def _explanation(self, causes: list[str]) -> list[str]:
        return causes + self.differences + self.hints

    def _evidence(self) -> list[list[str]]:
        places = [f"The loss is at {self.line}"] if self.line else []
        if self.discounting_lines:
            places.append(f"The discount is applied at {', '.join(self.discounting_lines)}")
        return [*(row.split("\n") for row in self.rows), places]

    def _advice(self) -> list[str]:
        fixes = [*(FAULTS[fault].fix for fault in self.faults), *self.fixes]
        advice = [f"Fix: {fix}." for fix in dict.fromkeys(fixes)]
        if self.faults:
            options = " ".join(f"--variant {name}" for name in (*self.declared, *self.faults))
            advice.append(f"If this is intended, pass {options}.")
        return advice + [f"Also unresolved: {doubt.reason}" for doubt in self.doubts]
