"""The fault catalogue. Each entry's case is the oracle's own report on its wrong code."""

import re
import textwrap
from collections.abc import Iterator
from html import escape
from itertools import dropwhile, zip_longest
from typing import Any

from docs.extension.page import Page, fenced, function_names, plain, warn
from docs.extension.wrong_code import CodeLine, code_of, examples, mismatch_of
from tdref.oracle.diagnose.report import told_apart
from tdref.oracle.references import FAULTS, REFERENCES

_LONG, _CONTEXT = 24, 2  # Lines.
_FOLD = '<details class="smallest" data-search-exclude><summary>{}</summary>'


def faults(page: Page) -> Iterator[str]:
    def order(name: str) -> list[bool]:
        """As the references are ordered: episode ends first, and losses last."""
        return [name not in each.faults for each in REFERENCES.values()]

    for name in sorted(FAULTS, key=order):
        cause, fix = FAULTS[name].cause, FAULTS[name].fix
        yield f"## {name}"
        yield page.text(f"{cause[0].upper()}{cause[1:]}.")
        yield f"**Fix:** {page.text(fix)}."
        if name in examples():
            yield from _listing(page, name)
            if "tdref.check(" in (code := code_of(name, "wrong")):
                yield page.html(_smallest_case(mismatch_of(code)))
        else:
            warn(f"no script in docs/wrong has the fault {name}")
        if functions := [each.function for each in REFERENCES.values() if name in each.faults]:
            yield from page.within(
                '<div class="ties">', [f"Applies to {function_names(functions)}."]
            )


def _listing(page: Page, name: str) -> Iterator[str]:
    """Both versions in one. Of a long script, the lines around the difference come first."""

    def listed(lines: list[CodeLine]) -> str:
        text = "\n".join(f"{code}  # {only_in}" if only_in else code for code, only_in in lines)
        return fenced(textwrap.dedent(text).replace("\n\n\n", "\n\n"), "{ .py .no-copy }")

    lines = list(dropwhile(lambda line: re.match(r"$|(import|from) ", line.code), examples()[name]))
    if len(lines) <= _LONG:
        yield listed(lines)
        return
    changed = [place for place, line in enumerate(lines) if line.only_in]
    yield listed(lines[max(changed[0] - _CONTEXT, 0) : changed[-1] + _CONTEXT + 1])
    yield from page.within(_FOLD.format("The whole script"), [listed(lines)])


def _smallest_case(report: Any) -> str:
    """The report's table of steps, turned so that it fits a phone, and what came of them."""
    found = report.counterexample
    printed = re.search(r"^ +t  .*(\n +\d+  .*)+", str(report), re.M)
    if not (found and found.entry and printed):
        return ""
    headings, *steps = (re.split(r"  +", line.strip()) for line in printed[0].splitlines())
    headings = [heading for heading in headings if " = " not in heading]
    rates = re.findall(r"^ +(?:t  .*  )?(\w+ = .*|Before: .*)", str(report), re.M)
    rows = [["expected"], ["got"]]
    for row, value in zip(rows, told_apart(found.expected, found.got), strict=True):
        formula = getattr(found.formulas, row[0], None)
        row.append(f"{value} = {formula}" if formula and str(formula) != value else value)
    return (
        f"{_FOLD.format('The smallest case that shows it')}"
        f"{_table(zip_longest(headings, *steps, fillvalue=''))}<p>{escape('. '.join(rates))}.</p>"
        f"<p><code>{escape(found.entry)}</code></p>{_table(rows)}</details>"
    )


def _table(rows: Any) -> str:
    def row(heading: str, *cells: str) -> str:
        data = "".join(f"<td>{plain(cell)}</td>" for cell in cells)
        return f'<tr><th scope="row">{escape(heading)}</th>{data}</tr>'

    return f'<table class="case-table">{"".join(row(*cells) for cells in rows)}</table>'
