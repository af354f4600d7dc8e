"""Links wherever a page names a theorem (A2), a fault or an entry of the API."""

import re
from collections.abc import Callable

from docs.extension.page import DOCS
from proofs import THEOREMS
from tdref.oracle.references import FAULTS

# What holds no new link, then inline code, any other tag, and what may be a theorem's id.
_PIECES = re.compile(
    r"<(a|pre|math|summary|svg|h[1-6])\b.*?</\1>|<code>(?P<code>[\w.-]+)</code>|<code>.*?</code>"
    r"|<[^>]*>|(?<![\w&#-])(?P<id>[A-Z]\d+b?)\b",
    re.S,
)
_THEOREM_IDS = {each.id for each in THEOREMS}


def pages_by_name() -> dict[str, str]:
    """The page on which each name is an anchor."""
    pages = dict.fromkeys(FAULTS, "faults.md")
    for path in sorted(DOCS.glob("*/*.md")):
        for names in re.findall(
            r"^::: (?:theorem|api) ([\w. ]*\w)(?: |$)", path.read_text("utf-8"), re.M
        ):
            pages |= dict.fromkeys(names.split(), path.relative_to(DOCS).as_posix())
    return pages | {each.id: "slips.md" for each in THEOREMS if each.corrected_by}


def linked(html: str, url_of: Callable[[str], str | None]) -> str:
    """`url_of` gives the address of the page that holds a name, if one does."""

    def link(match: re.Match[str]) -> str:
        name = match["code"] or match["id"]
        # In code, T1 is a layout of arrays, and not the theorem.
        if not name or match["code"] in _THEOREM_IDS or (url := url_of(name)) is None:
            return match[0]
        is_here = f' id="{name}"' in html
        return f'<a href="{"" if is_here else url}#{name}">{match[0]}</a>'

    return _PIECES.sub(link, html)
