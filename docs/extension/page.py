"""What the directives of one page share. Each directive yields blocks of Markdown."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import tdref

DOCS = Path(__file__).resolve().parents[1]


@dataclass
class Page:
    html: Callable[[str], str]  # Gives a placeholder that carries HTML through Markdown untouched.
    above: str = ""  # The page's source, down to the directive being drawn.
    namespace: dict[str, Any] = field(default_factory=dict)
    printed: list[str] = field(default_factory=list)
    defined: set[str] = field(default_factory=set)

    def text(self, text: str) -> str:
        return self.html(plain(text))

    def within(self, opening: str, *contents: Iterable[str]) -> Iterator[str]:
        """Markdown blocks inside an HTML element."""
        yield self.html(opening)
        for blocks in contents:
            yield from blocks
        yield self.html(f"</{re.split('[ >]', opening)[0][1:]}>")


def plain(text: str) -> str:
    """Plain text as HTML. Few fonts have all of Unicode's raised and lowered letters."""

    def tag_of(letter: str) -> str | None:
        kind = unicodedata.decomposition(letter).partition(" ")[0]
        return {"<super>": "sup", "<sub>": "sub"}.get(kind)

    runs = ((tag, "".join(letters)) for tag, letters in groupby(escape(text), tag_of))
    html = "".join(
        f"<{tag}>{unicodedata.normalize('NFKC', run)}</{tag}>" if tag else run for tag, run in runs
    )
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html)


def fenced(text: str, info: str) -> str:
    return f"```{info}\n{text.rstrip()}\n```"


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    headings = list(headings)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["-"] * len(headings), *rows))


def link(label: str, directive: str, name: str) -> str:
    """A link to the page on which `::: directive` draws `name`."""
    wanted = re.compile(rf"^::: {directive}( \S+)*? {re.escape(name)}( |$)", re.M)
    for path in sorted(DOCS.glob("*/*.md")):
        if wanted.search(path.read_text("utf-8")):
            return f"[{label}](/{path.relative_to(DOCS).as_posix()}#{name})"
    raise LookupError(f"no page has the line '::: {directive} {name}'")


def function_links(functions: Iterable[Callable[..., Any]]) -> str:
    links = []
    for function in functions:
        name = function.__name__
        module = "tdref" if name in tdref.__all__ else function.__module__
        links.append(link(f"`{name}`", "api", f"{module}.{name}"))
    return ", ".join(links)
