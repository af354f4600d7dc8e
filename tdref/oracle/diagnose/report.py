"""The report that `check`, `audit` and `watch` share, and its three verdicts.

`Report` decides the verdict and lays out the text. Each command has a subclass, which adds its
own evidence by overriding the methods at the end of the class.
"""

import json
import textwrap
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tdref.oracle.diagnose.console import printable
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.references import FAULTS

WIDTH = 100
_LONGEST_LIST, _SHOWN_AT_EACH_END = 12, 4  # A longer list of numbers is cut in the middle.
_Report = TypeVar("_Report", bound="Report")


@dataclass(kw_only=True, eq=False, repr=False)
class Report:
    """What `tdref.check`, `tdref.audit` or `tdref.watch` found. `str()` gives it for reading.

    If standard output cannot encode Greek letters, `str()` spells them in ASCII.

    Attributes:
        subject: What was tested.
        reference: The name of the function that it was compared with.
        compared: How many rows were compared.
        declared: The faults that you declared as intended, with `variant`.
        faults: The names of the faults that explain the difference.
        pattern: The position or kind of episode end that all wrong rows share, if there is one.
        doubts: What could not be compared, each with its `reason` and `remedy`.
        hints: Other ways to read the subject, under which it has fewer faults.
        trusted: What the verdict assumes because you stated it. It was not tested.
        notes: What else is worth knowing. A note never weakens a pass.
        not_covered: The situations that never arose, and so were not tested.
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

    _library = "tdref."  # Written before the reference's name.
    _remedy_heading = "To get a pass or a mismatch, run it again with:"

    @property
    def verdict(self) -> Literal["pass", "mismatch", "inconclusive"]:
        """A mismatch if anything differs. If not, inconclusive while any doubt remains."""
        if self._differs():
            return "mismatch"
        return "inconclusive" if self.doubts else "pass"

    @property
    def passed(self) -> bool:
        """Whether the verdict is a pass."""
        return self.verdict == "pass"

    def as_json(self) -> dict[str, Any]:
        """The report as plain data."""
        names = ("verdict", "passed", *(each.name for each in fields(Report)))
        plain = {name: getattr(self, name) for name in names}
        return plain | {"doubts": [doubt._asdict() for doubt in self.doubts], "text": self._text()}

    def __repr__(self) -> str:
        shown = f"subject={self.subject!r}, verdict={self.verdict!r}, faults={self.faults}"
        return f"{type(self).__name__}({shown})"

    def __str__(self) -> str:
        return printable(self._text())

    def _text(self) -> str:
        title, overview = [wrap(self._title())], self._overview()
        if self.verdict == "mismatch":
            paragraphs = [title, overview, *self._mismatch_paragraphs()]
        elif self.verdict == "inconclusive":
            paragraphs = [title, overview, *self._inconclusive_paragraphs()]
        elif overview:
            paragraphs = [title, overview, _wrap_each(self._remarks())]
        else:
            paragraphs = [title + _wrap_each(self._remarks())]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def _inconclusive_paragraphs(self) -> list[list[str]]:
        remedies = [textwrap.indent(remedy, "  ") for remedy in self._remedies()]
        return [
            _wrap_each([doubt.reason for doubt in self.doubts]),
            _wrap_each(self._remarks()),
            [self._remedy_heading, *remedies],
        ]

    def _mismatch_paragraphs(self) -> list[list[str]]:
        causes = [f"{fault}: {FAULTS[fault].cause}." for fault in self.faults]
        explanation = self._explanation(causes)
        if self.pattern:
            explanation = [self.pattern, *explanation]
        evidence = [[f"  {line}".rstrip() for line in lines] for lines in self._evidence()]
        return [_wrap_each(explanation), *evidence, _wrap_each(self._advice()) + self._closing()]

    # Subclasses override the methods below.

    def _title(self) -> str:
        subject = "the lambda" if self.subject.startswith("(") else self.subject
        reference = f"{self._library}{self.reference}"
        if self.declared:
            reference += f" with {' and '.join(self.declared)}"
        if self.verdict == "pass":
            return f"{subject} matches {reference} on {self._extent()}"
        if self.verdict == "mismatch":
            return f"{subject} does not match {reference}"
        return f"inconclusive: tdref cannot tell whether {subject} matches {reference}"

    def _differs(self) -> bool:
        """Whether the verdict is a mismatch."""
        return bool(self.faults)

    def _extent(self) -> str:
        """How much was compared, for the title of a pass."""
        return f"{self.compared:,} rows"

    def _overview(self) -> list[str]:
        """Lines to show below the title under any verdict. They are not wrapped."""
        return []

    def _remarks(self) -> list[str]:
        """Sentences to show with a pass or an inconclusive verdict."""
        remarks = [f"Note: {note}" for note in self.notes]
        if self.trusted:
            remarks.append(f"Assumed, not tested: {'; '.join(self.trusted)}.")
        if self.not_covered:
            remarks.append(f"Not covered: {'; '.join(self.not_covered)}.")
        return remarks

    def _remedies(self) -> list[str]:
        """What to do about an inconclusive verdict. These are not wrapped."""
        return list(dict.fromkeys(doubt.remedy for doubt in self.doubts))

    def _explanation(self, causes: list[str]) -> list[str]:
        """Sentences that say why it is a mismatch. `causes` has one for each named fault."""
        return (causes + self.hints) or ["The difference matches no fault that tdref knows."]

    def _evidence(self) -> list[list[str]]:
        """Paragraphs that show the numbers of a mismatch. Their lines are not wrapped."""
        return []

    def _advice(self) -> list[str]:
        """Sentences that say what to do about a mismatch."""
        advice = [f"Fix: {FAULTS[fault].fix}." for fault in self.faults]
        # Only a fault that tdref can compute, which is one with forms, can be declared.
        if self.faults and all(FAULTS[fault].forms for fault in self.faults):
            names = [*self.declared, *self.faults]
            variant = json.dumps(names if len(names) > 1 else names[0])
            advice.append(f"If this is intended, pass variant={variant}.")
        return advice

    def _closing(self) -> list[str]:
        """The last lines of a mismatch. They are not wrapped."""
        return []


class _NoPass(AssertionError):
    def __init__(self, report: Any) -> None:  # Any subclass of Report, with its own attributes.
        super().__init__(report)
        self.report = report


class Mismatch(_NoPass):
    """The result is wrong, however the input is interpreted. `.report` says what is wrong."""

    __module__ = "tdref"


class Inconclusive(_NoPass):
    """No error was found, but not everything could be compared. `.report` says what to add."""

    __module__ = "tdref"


class CoverageWarning(UserWarning):
    """A check passed, but without episode ends that matter to the reference."""

    __module__ = "tdref"


def require_pass(report: _Report) -> _Report:
    """Returns the report if it is a pass. Otherwise raises `Mismatch` or `Inconclusive`."""
    __tracebackhide__ = True
    if report.verdict == "mismatch":
        raise Mismatch(report)
    if report.verdict == "inconclusive":
        raise Inconclusive(report)
    return report


def wrap(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _wrap_each(sentences: list[str]) -> list[str]:
    return [wrap(sentence) for sentence in sentences if sentence]


def number(value: ArrayLike | None, digits: int = 6) -> str:
    """A number, or nested lists of numbers, with at most `digits` significant digits."""
    if isinstance(value, list | tuple) or np.ndim(value):  # type: ignore[arg-type]
        rows = list(value if isinstance(value, list | tuple) else np.asarray(value))
        if len(rows) > _LONGEST_LIST:
            rows = [*rows[:_SHOWN_AT_EACH_END], "…", *rows[-_SHOWN_AT_EACH_END:]]
        return f"[{', '.join(number(row, digits) for row in rows)}]"
    if isinstance(value, str | bool):
        return str(value)
    text = f"{float(np.asarray(value, float)) + 0:.{digits}g}"  # Adding 0 turns −0 into 0.
    return text.replace("-", "−", 1) if text.startswith("-") else text


def told_apart(expected: float | None, got: float | None) -> tuple[str, str]:
    """The expected and the actual number as text, with enough digits to show that they differ."""
    pairs = [(number(expected, digits), number(got, digits)) for digits in (6, 9, 17)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[-1])
