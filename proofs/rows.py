"""tdref's arguments as symbols, and its estimators' own rows run on them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

from proofs.core.normal import normal
from proofs.core.terms import Function, Term, Value, Variable, previous, require
from proofs.running import run
from tdref.arguments import ARGUMENTS, FLAG
from tdref.engines.estimator import Estimator

t, N = Variable("t", least=0), Variable("N", least=1)
unread = Function(r"\mathrm{unread}_#1")


_MARKS = {"′": "'", "⁻": "^-", "°": r"^\circ", "ₚ": "_p"}
# In the proofs, α, ε, θ and Q′ already have another meaning.
_RENAMED = {"temperature": "temp", "eps": "eps", "ddof": "ddof"}
_RENAMED |= {"next_critics": "C′", "next_quantiles": "Z′"}


def _shown(name: str) -> str:
    """TeX for the table's symbol."""
    written = _RENAMED.get(name) or ARGUMENTS[name].symbol or name.replace("_", " ")
    marks = "".join(tex for mark, tex in _MARKS.items() if mark in written)
    bar, log = r"\bar " * ("\N{COMBINING MACRON}" in written), r"\log " * written.startswith("log")
    word = "".join(c for c in written.removeprefix("log") if c.isalpha() and c not in _MARKS)
    return log + bar + (word if len(word) == 1 else rf"\mathrm{{{word}}}") + marks


@cache
def scalar(name: str) -> Variable:
    """An argument that is one number."""
    kind = ARGUMENTS[name].kind
    return Variable(_shown(name), (1 if kind.low else 0) if kind.whole else None)


@cache
def array(name: str) -> Function:
    """An argument as a function of its axes. A number such as γ gets one for its row."""
    kind, axes = ARGUMENTS[name].kind, ARGUMENTS[name].axes or ("row",)
    holes = [f"#{place + 1}" for place in range(len(axes))]
    by_row = f"_{holes.pop(0)}" if axes[0] == "row" else ""
    values: Literal["real", "natural", "flag"] = "natural" if kind.whole else "real"
    shown = _shown(name) + by_row + (f"({', '.join(holes)})" if holes else "")
    parameters = (t,) if axes == ("row",) else ()  # Those that `Bounded` ranges over.
    return Function(shown, parameters, values="flag" if kind is FLAG else values)


def row_of(estimator: Estimator, *carries: Value, at: Value = t, **given: Any) -> list[Term]:
    """The outputs and then the carries of one row. Arguments that are not given are arbitrary."""
    row = estimator.row
    inputs = (
        given[name] if name in given else array(name)(at) if ARGUMENTS[name].axes else scalar(name)
        for name in row.names
    )
    arguments: list[Any] = [*inputs, *carries]
    return [run(row.function, *arguments, output=k) for k in range(row.outputs + row.carries)]


def any_carries(estimator: Estimator) -> list[Term]:
    """Arbitrary numbers, so that no theorem can rely on them."""
    return [unread(t + k) for k in range(estimator.row.carries)]


def require_same(got: Sequence[Term], expected: Sequence[Value], problem: str) -> None:
    require(len(got) == len(expected), problem)
    require(all(normal(a - b) == 0 for a, b in zip(got, expected, strict=True)), problem)


def scanned(
    shown: str,
    estimator: Estimator,
    *,
    carried: Callable[[Term, Term], Sequence[Value]] = lambda output, row: [output],
    **given: Any,
) -> Function:
    """X(t, N), the first output at row t, when the estimator runs back over the N rows from t.

    `carried(output, row)` says what a row hands to the one before it, and is checked.
    """
    row, anything = estimator.row, any_carries(estimator)
    results = row_of(estimator, *anything, **given)
    problem = f"{row.function.__name__} does not carry what the proof says"
    require_same(results[row.outputs :], carried(results[0], t), problem)
    # The engines start each carry at 0. A row that is told that it is the last must not read it.
    last = row_of(estimator, *anything, **given | {row.last: True}) if row.last else None
    first = last or row_of(estimator, *[0] * row.carries, **given)
    later = row_of(estimator, *carried(previous(t + 1), t + 1), **given)
    return Function(shown, (t, N), body=first[0], step=later[0])
