"""What a derivation page shows outside its folds: results, and lines beside a loop."""

import re
import shlex
from collections.abc import Iterable, Iterator

from docs.extension import equations
from docs.extension.dots import written_out
from docs.extension.maths import inline, searchable
from docs.extension.page import Page, plain, unseen
from docs.extension.symbols import legend
from docs.extension.theorems import BY_ID, VERDICTS, chapters
from proofs import Condition, Derivation, breakable, equations_of, latex, sides
from proofs.core.limits import InUnitInterval
from proofs.core.terms import Equation

MARK = r"# \((\d+)\)"


def result(page: Page, id: str, *titles: str, sums: str = "", mark: str = "") -> Iterator[str]:
    """Claims of one theorem, without their proofs. `sums=out` also writes out the right side."""
    shown = [BY_ID[id][title] for title in titles]
    shared = [c for c in shown[0].conditions if all(c in each.conditions for each in shown)]
    html, terms = "", []
    for each in shown:
        left, _, right = sides(each.claim)
        more = f" = {breakable(written_out(right))}" if sums == "out" else ""
        html += equations.equation(breakable(each.claim) + more) + searchable(latex(each.claim))
        if own := [stated for stated in each.conditions if stated not in shared]:
            html += f'<p class="reason">if {_listed(own)}</p>'
        terms += [left, right]
        page.seen.update(map(_words, each.conditions))
    proviso = _listed(shared)
    verdict = f"{VERDICTS['proved']} in {id}{proviso and ', if '}{proviso}."
    yield page.html(
        f'<div class="claim">{_badge(mark)}{html}{legend(terms, page.seen)}'
        f'<p class="reason">{verdict}</p></div>'
    )


def _listed(conditions: Iterable[Condition]) -> str:
    return "; ".join(dict.fromkeys(map(_briefly, _routine_last(conditions))))


def _routine_last(conditions: Iterable[Condition]) -> list[Condition]:
    return sorted(conditions, key=lambda stated: bool(stated.part_of))


def _words(stated: Condition) -> str:
    """Routine conditions share one phrase, so that the others stand out."""
    return stated.part_of or stated.words


def _briefly(stated: Condition) -> str:
    is_range = isinstance(stated.assumption, InUnitInterval)
    return inline(latex(stated.assumption)) if is_range else plain(_words(stated))


def lines(
    page: Page, id: str, *titles: str, sums: str = "", mark: str = "", row: str = ""
) -> Iterator[str]:
    """Derivations line by line. `sums=out` writes sums with dots."""
    html = "".join(_lines(page, BY_ID[id][title], sums == "out", mark, row) for title in titles)
    anchor = page.anchor(id) if id.startswith("T") else ""
    yield page.html(f'<div class="lines"{anchor}>{html}</div>')


def _lines(page: Page, shown: Derivation, with_dots: bool, mark: str, row: str) -> str:
    rewritten = written_out if with_dots else lambda term: term
    html = "".join(
        equations.chain(chain, rewritten, _badges(len(chain.lines), mark, row))
        for chain in shown.chains
    )
    if len(shown.chains) > 1:  # Neither case of an induction shows its claim.
        claim = equations.equation(breakable(shown.claim))
        html = f'<div class="case">To show, by induction</div>{claim}{html}'
    else:
        html += equations.ranges(shown)
    html += searchable(latex(shown.claim))
    drawn = (line.term for chain in shown.chains for line in chain.lines)
    html += legend([sides(shown.claim)[0], *drawn], page.seen)
    return html + _proviso(page, shown)


def _proviso(page: Page, shown: Derivation) -> str:
    """The conditions that the page has not named yet. "This holds if" promises all of them."""
    stated = list(dict.fromkeys(map(_words, _routine_last(shown.conditions))))
    new = unseen(stated, page.seen)
    if not new:
        return ""
    opening = "This holds if" if new == stated else "This also assumes that"
    return f'<p class="reason">{opening} {plain("; ".join(new))}.</p>'


def definition(
    page: Page, id: str, *beginnings: str, mark: str = "", row: str = ""
) -> Iterator[str]:
    """Functions that a theorem defines, each named by how its TeX begins."""
    shown = []
    for beginning in beginnings:
        fitting = (each for each in BY_ID[id].definitions if each.shown.startswith(beginning))
        shown += equations_of(min(fitting, key=lambda each: len(each.shown)))
    yield page.html(_equations(page, shown, mark, row))


def given(page: Page, id: str, mark: str = "") -> Iterator[str]:
    """The one equation that a theorem starts from."""
    (stated,) = BY_ID[id].conditions
    page.seen.add(stated.words)
    yield page.html(_equations(page, [stated.assumption.equation], mark))


def _equations(page: Page, shown: list[Equation], mark: str, row: str = "") -> str:
    html = "".join(map(equations.equation, map(breakable, shown), _badges(len(shown), mark, row)))
    html += legend((side for each in shown for side in (each.left, each.right)), page.seen)
    return f'<div class="lines">{html}</div>'


def _badges(count: int, mark: str, row: str) -> list[str]:
    """A badge on the row that the code matches, counted from 1, and nothing on the others."""
    if mark and count > 1 and not row:
        raise ValueError(f"mark={mark} needs row=, to say which of {count} rows the code matches")
    badges = [""] * count
    badges[int(row or 1) - 1] = _badge(mark)
    return badges


def _badge(mark: str) -> str:
    return mark and f'<a class="mark" id="mark-{mark}" href="#code-{mark}">{mark}</a>'


def beside(page: Page) -> Iterator[str]:
    """What follows stands on the left of the code between `::: loop` and `::: end`."""
    yield page.html('<div class="beside lesson"><div class="working">')


def loop(page: Page, reference: str = "") -> Iterator[str]:
    """The tests run `tdref.check` on the function that follows, against `reference`."""
    yield page.html('</div><div class="source stays">')
    if reference:
        yield from page.within('<div class="ties">', [f"Tested against `{reference}`"])


def end(page: Page) -> Iterator[str]:
    code = page.above.rpartition("::: loop")[2]
    marked = set(re.findall(r"^::: .* mark=(\d+)", page.above, re.M))
    here = set(re.findall(r" mark=(\d+)", page.above.rpartition("::: beside")[2]))
    if not here <= (in_code := set(re.findall(MARK, code))) <= marked:
        raise ValueError(f"the equations have the marks {here}, but the loop has {in_code}")
    yield page.html("</div></div>")


def cards(page: Page, *names: str) -> Iterator[str]:
    """For each derivation page, a link that shows its title and its first result."""
    sources, items = dict(chapters()), []
    for name in names:
        title = sources[name].splitlines()[0].removeprefix("# ")
        id, part, *_ = shlex.split(re.findall(r"^::: result (.*)", sources[name], re.M)[0])
        claim = page.html(equations.equation(breakable(BY_ID[id][part].claim)))
        items.append(f"- [**{title}** {claim}](/derivations/{name}.md)")
    yield from page.within(
        '<div class="grid cards results" data-search-exclude>', ["\n".join(items)]
    )
