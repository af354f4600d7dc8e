"""The report that `check`, `audit` and `watch` share, and its three verdicts."""

import json
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tdref.oracle.references import FAULTS

WIDTH = 100
_Report = TypeVar("_Report", bound="Report")


class Doubt(NamedTuple):
    """Something that could not be compared, and the change that would settle it."""

    reason: str
    remedy: str  # Code or a command, ready to paste.


@dataclass(kw_only=True, eq=False, repr=False)
class Report:
    """What `tdref.check`, `tdref.audit` or `tdref.watch` found. `str()` gives it for reading.

    Attributes:
        subject: What was tested.
        reference: The name of the function that it was held against.
        compared: How many rows were compared.
        declared: The variants that the subject was held to.
        faults: The variants that explain what differs.
        pattern: The position or kind of end that the wrong rows share, if they do.
        doubts: What could not be compared, each with its `reason` and `remedy`.
        hints: Other readings of the subject under which it does better.
        trusted: What you stated, and the verdict takes on trust.
        notes: What else is worth knowing. A note never qualifies a pass.
        not_covered: The situations that never arose.
    """

    subject: str
    reference: str
    compared: int = 0
    declared: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    pattern: str | None = None
    doubts: list[Doubt] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)
    trusted: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    not_covered: list[str] = field(default_factory=list)

    _library = "tdref."  # Where the reference is from.

    @property
    def verdict(self) -> Literal["pass", "mismatch", "inconclusive"]:
        """A mismatch if anything differs. If not, inconclusive while any doubt remains."""
        return "mismatch" if self._differs() else "inconclusive" if self.doubts else "pass"

    @property
    def passed(self) -> bool:
        """Whether the verdict is a pass."""
        return self.verdict == "pass"

    def as_json(self) -> dict[str, Any]:
        """The report as plain data."""
        names = ("verdict", "passed", *Report.__dataclass_fields__)
        plain = {name: getattr(self, name) for name in names}
        return plain | {"doubts": [doubt._asdict() for doubt in self.doubts], "text": str(self)}

    def __repr__(self) -> str:
        fields = f"subject={self.subject!r}, verdict={self.verdict!r}, faults={self.faults}"
        return f"{type(self).__name__}({fields})"

    def __str__(self) -> str:
        title, remarks = wrap(self._title()), [*map(wrap, self._remarks())]
        if self.verdict == "pass":
            paragraphs = [[title, *remarks]]
        elif self.verdict == "inconclusive":
            remedies = dict.fromkeys(doubt.remedy for doubt in self.doubts)
            settle = ["To settle it:", *(textwrap.indent(remedy, "  ") for remedy in remedies)]
            paragraphs = [[title], [wrap(doubt.reason) for doubt in self.doubts], remarks, settle]
        else:
            causes = [f"{fault}: {FAULTS[fault].cause}." for fault in self.faults]
            paragraphs = [
                [title],
                [*map(wrap, filter(None, [self.pattern, *self._explanation(causes)]))],
                *([f"  {line}".rstrip() for line in lines] for lines in self._evidence()),
                [*map(wrap, self._advice()), *self._closing()],
            ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _title(self) -> str:
        declared = f" with {' and '.join(self.declared)}" if self.declared else ""
        subject = "the lambda" if self.subject.startswith("(") else self.subject
        reference = f"{self._library}{self.reference}{declared}"
        return {
            "pass": f"{subject} matches {reference} on {self._extent()}",
            "mismatch": f"{subject} does not match {reference}",
            "inconclusive": f"inconclusive: {subject} could not be held fully to {reference}",
        }[self.verdict]

    def _remarks(self) -> list[str]:
        lists = {"Taken on trust": self.trusted, "Not covered": self.not_covered}
        listed = [f"{label}: {'; '.join(items)}." for label, items in lists.items() if items]
        return [*(f"Note: {note}" for note in self.notes), *listed]

    def _advice(self) -> list[str]:
        advice = [f"Fix: {FAULTS[fault].fix}." for fault in self.faults]
        if self.faults and all(FAULTS[fault].forms for fault in self.faults):
            names = [*self.declared, *self.faults]
            variant = json.dumps(names if len(names) > 1 else names[0])
            advice.append(f"If this is intended, pass variant={variant}.")
        return advice

    # Each kind of evidence fills in the rest.

    def _differs(self) -> bool:
        return bool(self.faults)

    def _extent(self) -> str:
        return f"{self.compared:,} rows"

    def _explanation(self, causes: list[str]) -> list[str]:
        return causes + self.hints or ["It differs in a way that has no name in the catalogue."]

    def _evidence(self) -> list[list[str]]:
        """Paragraphs that show the difference, laid out by hand."""
        return []

    def _closing(self) -> list[str]:
        return []


class _NoPass(AssertionError):
    def __init__(self, report: Any) -> None:
        super().__init__(report)
        self.report = report


class Mismatch(_NoPass):
    """Something is wrong under every reading of the input. `.report` says what."""

    __module__ = "tdref"


class Inconclusive(_NoPass):
    """What could be compared agrees, but not all could be. `.report` says what would settle it."""

    __module__ = "tdref"


class CoverageWarning(UserWarning):
    """A check passed, but without episode ends that matter to the reference."""

    __module__ = "tdref"


def require_pass(report: _Report) -> _Report:
    """The report if it is a pass. Any other verdict is raised."""
    __tracebackhide__ = True
    if not report.passed:
        raise (Mismatch if report.verdict == "mismatch" else Inconclusive)(report)
    return report


def wrap(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def number(value: Any, digits: int = 6) -> str:
    """A number, or nested lists of them, without needless digits."""
    if np.ndim(value):
        items = value if len(value) <= 12 else [*value[:4], "…", *value[-4:]]
        return f"[{', '.join(number(item, digits) for item in items)}]"
    if isinstance(value, str | bool):
        return str(value)
    text = f"{float(value) + 0:.{digits}g}"
    return text.replace("-", "−", 1) if text.startswith("-") else text


def told_apart(expected: float | None, got: float | None) -> tuple[str, str]:
    """The expected and the actual number, with enough digits to differ."""
    pairs = [(number(expected, digits), number(got, digits)) for digits in (6, 9, 17)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[-1])


def outcome_if(condition: str, faults: list[str]) -> str:
    """A hint: what is left to fix under another reading."""
    outcome = f"Only {' and '.join(faults)} would remain" if faults else "It would pass"
    return f"{outcome} {condition}."
