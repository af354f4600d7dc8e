"""The survey's table, and its place in the page."""

import html
import re

from tdref.files import replacing
from tests.survey.environment import ROOT

PAGE = ROOT / "docs" / "survey.md"
START, END = "<!-- table: written by python -m tests.survey -->", "<!-- end of table -->"


def as_text(text):
    """Markdown for one table cell that shows `text` as it is."""
    one_line = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"[\\`*|$]|\b_|_\b|\](?=[(\[])", lambda mark: f"&#{ord(mark[0])};", one_line)


def table(results):
    """Markdown from (library, version, verdicts) triples."""
    lines = ["| Library | Version | Function | Verdict | Smallest case |", "|---|---|---|---|---|"]
    for library, version, verdicts in results:
        for row in verdicts:
            names = ", ".join(f"`{name}`" for name in row.names)
            verdict = f"{row.verdict}: {names}" if names else row.verdict
            cases = "<br>".join(map(as_text, row.smallest_cases))
            lines.append(f"| {library.name} | {version} | {row.function} | {verdict} | {cases} |")
    return "\n".join(lines)


def write_table(results, page=PAGE):
    """Replace the page's table, whole or not at all."""
    before, start, rest = page.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"{page} needs the lines {START} and {END}")
    text = f"{before}{START}\n\n{table(results)}\n\n{END}{after}"
    with replacing(page) as draft:
        draft.write_text(text, encoding="utf-8")
