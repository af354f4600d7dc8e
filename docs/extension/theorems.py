"""Theorems and slips, drawn from the objects in `proofs`. Drawing one runs its proof."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pkgutil import resolve_name
from typing import Any

from docs.extension.maths import formula, length
from docs.extension.page import Page, fenced, function_links, link, plain, table
from proofs import (
    CHAPTERS,
    THEOREMS,
    Chain,
    Check,
    Counterexample,
    Derivation,
    Example,
    Theorem,
    equations_of,
    given_latex,
    latex,
)
from proofs.theorem import Part

_BY_ID = {each.id: each for each in THEOREMS}
_IDS = re.compile(rf"\b({'|'.join(_BY_ID)})\b")
_VERDICTS = {
    "proved": "Proved in general",
    "checked": "Checked on instances",
    "refuted": "Refuted",
}
_FOLDS = {
    "none": (),
    "lemmas": ("lemma",),
    "proofs": ("lemma", "result"),
    "all": ("lemma", "result", "definitions"),
}
_PHONE, _DESKTOP = 7, 17  # Symbols in a left side that can stand beside its first line.
_MANY_DEFINITIONS = 8
_SCREEN = 44  # Lines of code that can stay in view while a derivation scrolls.


def theorem(page: Page, id: str, *, code: str = "", fold: str = "none") -> Iterator[str]:
    """A theorem beside the step functions that its proof runs, or a slip in a closed box.

    `code` names further functions of `tdref.maths` to show. `fold` closes the proofs of the
    "lemmas", all "proofs", or "all" of them and the definitions too.
    """
    shown = _BY_ID[id]
    if shown.corrected_by:
        title = f"<summary>Slip {id}. {plain(shown.title)}</summary>"
        yield from page.within(f'<details class="failure" id="{id}">{title}', _slip(page, shown))
        return
    further = (resolve_name(f"tdref.maths.{name}") for name in code.split(",") if name)
    yield f"### {_title(page, shown)}"
    yield _summary(page, shown)
    yield from page.within(
        '<div class="beside">',
        [page.html(_working(page, shown, fold))],
        _source(page, [*shown.steps, *further]),
    )
    ties = ", ".join(f"`{tie}`" for tie in shown.ties)
    facts = [f"About {function_links(shown.about)}", f"Tied to the code by {ties}"]
    yield from page.within('<div class="ties">', facts)


def definition(page: Page, name: str) -> Iterator[str]:
    """A function that a module of `proofs.theorems` defines."""
    equations = equations_of(resolve_name(f"proofs.theorems.{name}"))
    yield from page.within(
        '<div class="defined">', (page.html(_block(latex(e))) for e in equations)
    )


def slips(page: Page) -> Iterator[str]:
    wrong = (each for each in THEOREMS if each.corrected_by)
    for shown in sorted(wrong, key=lambda each: int(each.id[1:])):
        yield f"## Slip {_title(page, shown)}"
        yield from page.within('<div class="slip">', _slip(page, shown))


def verdicts(page: Page) -> Iterator[str]:
    """Every theorem and slip, with its verdict."""
    for chapter, members in CHAPTERS.items():
        yield f"### {chapter}"
        rows = ((_link(each.id), page.text(each.title), _verdict(page, each)) for each in members)
        yield from page.within('<div class="verdicts">', [table(("", "Claim", "Verdict"), rows)])


def _link(id: str) -> str:
    return f"[{id}](/slips.md#{id})" if _BY_ID[id].corrected_by else link(id, "theorem", id)


def _title(page: Page, shown: Theorem) -> str:
    return f"{shown.id}. {page.text(shown.title)} {{#{shown.id}}}"


def _verdict(page: Page, shown: Theorem) -> str:
    return page.html(f'<span class="verdict {shown.verdict}">{_VERDICTS[shown.verdict]}</span>')


def _summary(page: Page, shown: Theorem) -> str:
    parts = (
        _link(part) if part in _BY_ID else page.text(part) for part in _IDS.split(shown.summary)
    )
    return f"{_verdict(page, shown)} {''.join(parts)}"


def _slip(page: Page, shown: Theorem) -> Iterator[str]:
    right = shown.corrected_by
    assert right is not None
    yield _summary(page, shown)
    yield page.html(_working(page, shown, "none"))
    yield f"The right form is {_link(right.id)}: {page.text(right.title)}."


def _source(page: Page, functions: list[Callable[..., Any]]) -> Iterator[str]:
    if not functions:
        raise ValueError("a theorem whose proof runs no step function needs code=MODULE.FUNCTION")
    listings = []
    for module, members in groupby(functions, lambda function: function.__module__):
        source = "\n".join(map(inspect.getsource, members))
        listings.append(fenced(source, f'py title="{module.replace(".", "/")}.py"'))
    fits = sum(listing.count("\n") + 2 for listing in listings) <= _SCREEN
    return page.within(f'<div class="source{" stays" * fits}">', listings)


def _working(page: Page, shown: Theorem, fold: str) -> str:
    """The parts in order, each after the definitions that it is the first to use."""
    # A slip's box may never be opened, so what it defines does not count as seen.
    seen = set(page.defined) if shown.corrected_by else page.defined
    earlier = [tex for tex in _defined_by(shown) if tex in seen]
    html = _definitions("Definitions from above", earlier, is_open=False)
    for part in shown.parts:
        new = [tex for tex in _defined_by(shown, part) if tex not in seen]
        seen.update(new)
        is_open = "definitions" not in _FOLDS[fold] and len(new) <= _MANY_DEFINITIONS
        html += _definitions("Definitions", new, is_open=is_open)
        if isinstance(part, Derivation):
            html += _derivation(part, _kind(part) not in _FOLDS[fold])
        elif not isinstance(part, Check):
            html += _instance(part)
    if checks := [part for part in shown.parts if isinstance(part, Check)]:
        html += _checks(checks)
    return f'<div class="working">{html}</div>'


def _defined_by(shown: Theorem, *parts: Part) -> list[str]:
    functions = replace(shown, build=lambda: parts or shown.parts).definitions
    return [latex(equation) for function in functions for equation in equations_of(function)]


def _kind(derivation: Derivation) -> str:
    return "lemma" if derivation.is_lemma else "result"


def _block(tex: str) -> str:
    return f'<span class="equation">{formula(tex)}</span>'


def _label(title: str, kind: str = "") -> str:
    return f'<span class="label">{kind and f"<em>{kind}.</em> "}{plain(title)}</span>'


def _details(kind: str, summary: str, body: str, is_open: bool) -> str:
    opening = f'<details class="part {kind}"{" open" * is_open}>'
    return f"{opening}<summary>{summary}</summary>{body}</details>"


def _definitions(title: str, equations: list[str], *, is_open: bool) -> str:
    body = "".join(map(_block, equations))
    return body and _details("definitions", _label(title), body, is_open)


def _derivation(derivation: Derivation, is_open: bool) -> str:
    conditions = "".join(
        f'<span class="condition"><span class="reason">if {plain(condition.words)}:</span>'
        f"{formula(latex(condition.assumption))}</span>"
        for condition in derivation.conditions
    )
    kind = _kind(derivation)
    label = _label(derivation.title, "Lemma" * derivation.is_lemma)
    chains = "".join(map(_chain, derivation.chains))
    if sum(len(chain.lines) for chain in derivation.chains) == 1:  # The line is the claim.
        return f'<div class="part {kind}">{label}{chains}{conditions}</div>'
    return _details(kind, label + _block(latex(derivation.claim)) + conditions, chains, is_open)


def _chain(chain: Chain) -> str:
    heading = ""
    if chain.case is not None:
        variable, value = latex(chain.case.left), latex(chain.case.right)
        relation = r" \to " if variable in value else " = "
        heading = f'<div class="case">{chain.heading}, {formula(variable + relation + value)}</div>'
    start, equals = latex(chain.start), formula("{}={}")
    if [latex(line.term) for line in chain.lines] == [start]:  # The code is the formula already.
        start = equals = ""
    lines = "".join(
        f'<div class="step">{equals}<div>{formula(latex(line.term))}'
        f'<span class="reason">{plain(line.reason)}</span></div></div>'
        for line in chain.lines
    )
    size = "long" if length(start) > _DESKTOP else "medium" if length(start) > _PHONE else "short"
    return f'{heading}<div class="chain {size}">{formula(start)}{lines}</div>'


def _instance(instance: Example | Counterexample) -> str:
    kind = type(instance).__name__
    left, right = (formula(latex(side)) for side in instance.sides)
    outcome = f", both sides are {left}" * (right != formula(latex(instance.claim.right)))
    claim = latex(instance.claim)
    if isinstance(instance, Counterexample):
        claim = rf"{latex(instance.claim.left)} \ne {latex(instance.claim.right)}"
        outcome = f", the left side is {left} and the right side is {right}"
    given = ", ".join(map(formula, given_latex(instance.given)))
    return (
        f'<div class="part {kind.lower()}">{_label(instance.title, kind)}'
        f"{_block(claim)}<p>With {given}{outcome}.</p></div>"
    )


def _checks(checks: Iterable[Check]) -> str:
    rows = (f"<li>{plain(each.title)}: {len(each.pairs):,} instances</li>" for each in checks)
    return f'<div class="part">{_label("What was checked")}<ul>{"".join(rows)}</ul></div>'
