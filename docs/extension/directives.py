"""The Markdown extension. A line `::: NAME ARGUMENT ...` becomes what `DIRECTIVES[NAME]` draws.

Arguments are split as a shell would, and `key=value` is passed by keyword.
TeX between dollar signs becomes MathML.
"""

import re
import shlex
from collections.abc import Callable, Iterable
from html import unescape
from xml.etree.ElementTree import Element

from markdown import Extension, Markdown
from markdown.extensions.toc import render_inner_html, strip_tags
from markdown.inlinepatterns import InlineProcessor
from markdown.postprocessors import Postprocessor
from markdown.preprocessors import Preprocessor
from markdown.treeprocessors import Treeprocessor

from docs.extension import (
    api,
    catalogue,
    commands,
    figures,
    lessons,
    maths,
    samples,
    sliders,
    theorems,
)
from docs.extension.page import Page, fenced


def output(page: Page) -> Iterable[str]:
    """What the Python block above prints, after the page's earlier blocks have run."""
    for block in samples.python_blocks(page.above)[len(page.printed) :]:
        page.printed.append(samples.run(block.code, page.namespace))
    yield fenced(page.printed[-1], "text")


DIRECTIVES: dict[str, Callable[..., Iterable[str]]] = {
    "api": api.entries,
    "beside": lessons.beside,
    "cards": lessons.cards,
    "commands": commands.commands,
    "definition": lessons.definition,
    "end": lessons.end,
    "faults": catalogue.faults,
    "figure": figures.figure,
    "given": lessons.given,
    "lines": lessons.lines,
    "loop": lessons.loop,
    "output": output,
    "result": lessons.result,
    "sliders": sliders.sliders,
    "slips": theorems.slips,
    "theorem": theorems.theorem,
    "verdicts": theorems.verdicts,
}
_FENCE_OR_DIRECTIVE = re.compile(rf"{samples.FENCE}|^::: (?P<words>[^\n]+)", re.M | re.S)
_MARK = rf'<span class="c1">{lessons.MARK}</span>'
_TEX_AND_STOP = r"\$([^\s$](?:[^$]*[^\s$])?)\$(?!\d)([.,:;)]?)"


class _Draw(Preprocessor):
    def run(self, lines: list[str]) -> list[str]:
        page = Page(self.md.htmlStash.store)

        def draw(match: re.Match[str]) -> str:
            if not match["words"]:
                return match[0]
            name, *words = shlex.split(match["words"])
            options = [word for word in words if re.fullmatch(r"\w+=.+", word)]
            page.above = match.string[: match.start()]
            drawn = DIRECTIVES[name](
                page,
                *(word for word in words if word not in options),
                **dict(option.split("=", 1) for option in options),
            )
            return "\n\n".join(drawn)

        return _FENCE_OR_DIRECTIVE.sub(draw, "\n".join(lines)).split("\n")


class _InlineMaths(InlineProcessor):
    def handleMatch(self, m: re.Match[str], data: str) -> tuple[str, int, int]:
        html = f'<span class="with-stop">{maths.inline(m[1])}{m[2]}</span>'
        return self.md.htmlStash.store(html), m.start(), m.end()


class _CodeLines(Postprocessor):
    """Tells the style sheet how each line of a listing may wrap, and marks those of an equation."""

    def run(self, text: str) -> str:
        listing = r'<div class="([^"]*highlight[^"]*)">.*?</pre>'
        self._anchored_marks: set[str] = set()
        return re.sub(listing, self._listing, text, flags=re.S)

    def _listing(self, listing: re.Match[str]) -> str:
        def line(match: re.Match[str]) -> str:
            code = unescape(re.sub(r"<[^>]*>", "", match[1]))
            # Wrapped, the cells of a printed table would stand under the wrong headings.
            is_row = "language-text" in listing[1] and re.search(r"\S  +\S|^ {6}", code)
            html, marks = re.subn(_MARK, self._mark, match[1])
            version = re.search(r"  # (wrong|right)$", code)
            kind = "line" + " row" * bool(is_row) + " marked" * marks
            kind += f" {version[1]}" if version else ""
            return f'<span class="{kind}" style="--indent:{len(code) - len(code.lstrip())}">{html}'

        return re.sub(r'<span id="__line-[\d-]+">(.*)', line, listing[0])

    def _mark(self, comment: re.Match[str]) -> str:
        """A badge, which is still a comment when it is copied. Equations link to the first."""
        number = comment[1]
        anchor = "" if number in self._anchored_marks else f' id="code-{number}"'
        self._anchored_marks.add(number)
        link = f'<a class="mark" href="#mark-{number}"><i># (</i>{number}<i>)</i></a>'
        return f"<span{anchor}>{link}</span>"  # The theme hides a link in code if it has an id.


class _WideTables(Treeprocessor):
    """Gives the cells of a wide table their headings, so that a phone can list them instead."""

    def run(self, root: Element) -> None:
        for table in root.iter("table"):
            headings, *rows = table.iter("tr")
            columns = zip(headings, *rows, strict=True)
            if sum(max(len(self._text(cell)) for cell in column) for column in columns) > 48:
                for row in rows:
                    for heading, cell in zip(headings, row, strict=True):
                        cell.set("data-heading", self._text(heading) * (len(row) > 2))

    def _text(self, cell: Element) -> str:
        return unescape(strip_tags(render_inner_html(cell, self.md)))


class Directives(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        # Before fenced code (25), before backslash escapes (180), and after raw HTML (30).
        md.preprocessors.register(_Draw(md), "directives", 28)
        md.inlinePatterns.register(_InlineMaths(_TEX_AND_STOP, md), "maths", 185)
        md.treeprocessors.register(_WideTables(md), "wide_tables", 4)
        md.postprocessors.register(_CodeLines(md), "code_lines", 5)
