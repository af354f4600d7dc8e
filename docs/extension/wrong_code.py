"""Wrong and right code for each fault, read from the scripts in docs/wrong.

A script is right as it stands, and ends by testing itself. A comment `# FAULT: code` says what
stands in place of the line above it in the wrong version. Without code, that line is left out.
"""

import re
import warnings
from functools import cache
from typing import NamedTuple

import tdref
from docs.extension import samples
from docs.extension.page import DOCS

_EDIT = re.compile(r" *# ([a-z0-9]+(?:-[a-z0-9]+)+):(?: (.*))?")


class CodeLine(NamedTuple):
    code: str
    only_in: str = ""  # "wrong" or "right"


@cache
def examples() -> dict[str, list[CodeLine]]:
    """For each fault, the lines of both versions."""
    scripts = [path.read_text("utf-8") for path in sorted(DOCS.glob("wrong/*.py"))]
    return {name: _lines(script, name) for script in scripts for name, _ in _EDIT.findall(script)}


def _lines(script: str, fault: str) -> list[CodeLine]:
    lines: list[CodeLine] = []
    for text in script.splitlines():
        if not (edit := _EDIT.fullmatch(text)):
            lines.append(CodeLine(text))
        elif edit[1] == fault:
            right = lines.pop().code
            indent = right.removesuffix(right.lstrip())
            lines += [CodeLine(indent + edit[2], "wrong")] if edit[2] else []
            lines.append(CodeLine(right, "right"))
    return lines


def code_of(fault: str, version: str) -> str:
    return "\n".join(line.code for line in examples()[fault] if line.only_in in ("", version))


def command_of(fault: str) -> str:
    """The command that a fault's script calls: "check", "audit" or "watch"."""
    return re.findall(r"^tdref\.(check|audit|watch)\(", code_of(fault, "right"), re.M)[-1]


def mismatch_of(code: str) -> tdref.Report | None:
    """The report with which a script fails, if it does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tdref.CoverageWarning)
            samples.run(code, {})
    except tdref.Mismatch as mismatch:
        return mismatch.report
    return None
