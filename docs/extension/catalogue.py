"""The fault catalogue: an index, then each fault with its wrong code and its smallest case."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from itertools import zip_longest

from markdown.extensions.toc import slugify

import tdref
from docs.extension.page import DOCS, Page, dotted_name, fenced, function_names, plain, warn
from docs.extension.references import pages_by_name
from docs.extension.wrong_code import CodeLine, code_of, command_of, examples, mismatch_of
from tdref.oracle.diagnose.report import told_apart
from tdref.oracle.references import FAULTS, REFERENCES

_LONGEST_LISTING = 26  # Lines. A longer script is folded away behind an excerpt.
_EXCERPT_MARGIN = 2  # Lines shown on each side of the changed ones.
_FOLD = '<details class="smallest" data-search-exclude><summary>{}</summary>'
# The groups of faults that belong to no reference function, by the command that finds them.
_GROUP_OF_COMMAND = {
    "check": "Collectors and replay buffers",
    "audit": "Saved rollouts",
    "watch": "Training scripts",
}


def faults(page: Page) -> Iterator[str]:
    groups = _groups()
    yield from page.within('<div class="fault-index" data-search-exclude>', _index(groups))
    for title, names in groups.items():
        yield f"## {title}"
        for name in names:
            yield from _entry(page, name)


def _groups() -> dict[str, list[str]]:
    """The names of the faults under each heading, in the order of the references."""
    # Plain returns can go wrong only at an episode's end, and every other reference can too.
    group_of = dict.fromkeys(REFERENCES["discounted_returns"].faults, "Episode ends")
    api_pages = pages_by_name()
    for reference in REFERENCES.values():
        api_page = DOCS / api_pages[dotted_name(reference.function)]
        title = api_page.read_text("utf-8").splitlines()[0].removeprefix("# ")
        for name in reference.faults:
            group_of.setdefault(name, title)
    for name in FAULTS:
        if name in examples():
            group_of.setdefault(name, _GROUP_OF_COMMAND[command_of(name)])
        else:
            warn(f"no script in docs/wrong has the fault {name}")

    groups = defaultdict(list)
    for name, title in group_of.items():
        if name in examples():
            groups[title].append(name)
    return groups


def _index(groups: dict[str, list[str]]) -> Iterator[str]:
    for title, names in groups.items():
        links = ", ".join(f"`{name}`" for name in names)  # `references` turns these into links.
        yield f"**[{title}](#{slugify(title, '-')}):** {links}"


def _entry(page: Page, name: str) -> Iterator[str]:
    cause, fix = FAULTS[name].cause, FAULTS[name].fix
    yield f"### {name}"
    yield page.text(f"{cause[0].upper()}{cause[1:]}.")
    yield f"**Fix:** {page.text(fix)}."
    if name.startswith(("truncation-", "autoreset-")):
        yield "See [how to get the final observation](#getting-the-final-observation)."
    yield from _listing(page, name)
    if command_of(name) == "check":
        report = mismatch_of(code_of(name, "wrong"))
        if report is not None and report.faults == [name]:
            yield page.html(_smallest_case(report))
        else:
            warn(f"the wrong code for {name} is not reported as that fault alone: {report}")
    if functions := [each.function for each in REFERENCES.values() if name in each.faults]:
        yield from page.within('<div class="ties">', [f"Applies to {function_names(functions)}."])


def _listing(page: Page, name: str) -> Iterator[str]:
    """The wrong and the right version in one listing."""
    lines = examples()[name]
    if len(lines) <= _LONGEST_LISTING:
        yield _code_block(lines)
        return
    changed = [place for place, line in enumerate(lines) if line.only_in]
    start, stop = max(changed[0] - _EXCERPT_MARGIN, 0), changed[-1] + _EXCERPT_MARGIN + 1
    yield _code_block(lines[start:stop])
    yield from page.within(_FOLD.format("The whole script"), [_code_block(lines)])


def _code_block(lines: list[CodeLine]) -> str:
    text = "\n".join(f"{code}  # {only_in}" if only_in else code for code, only_in in lines)
    return fenced(textwrap.dedent(text).replace("\n\n\n", "\n\n"), "{ .py .no-copy }")


def _smallest_case(report: tdref.Report) -> str:
    """The report's table of steps, transposed so that it fits a phone, and the two results."""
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


def _table(rows: Iterable[Iterable[str]]) -> str:
    def row(heading: str, *cells: str) -> str:
        data = "".join(f"<td>{plain(cell)}</td>" for cell in cells)
        return f'<tr><th scope="row">{escape(heading)}</th>{data}</tr>'

    return f'<table class="case-table">{"".join(row(*cells) for cells in rows)}</table>'
