"""TeX for claims, conditions and definitions, with the range of each symbol that has one."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import Supposition
from proofs.core.terms import (
    Apply,
    Binder,
    Equation,
    Function,
    Operation,
    Previous,
    Term,
    Variable,
    term,
)
from proofs.tex import ONE, TIMES, USUAL_RANGES, letter, premise, tex

_GREEK = {"α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "η": "eta"}
_GREEK |= {"θ": "theta", "κ": "kappa", "λ": "lambda", "μ": "mu", "π": "pi", "ρ": "rho"}
_GREEK |= {"σ": "sigma", "τ": "tau", "χ": "chi", "Φ": "Phi", "∇": "nabla"}
_COMMANDS = {ord(letter): f"\\{name} " for letter, name in _GREEK.items()}
# A reader takes these for whole numbers. Any other whole number is said to be one.
WHOLE = {*"abehijklmnstxFHKMN", r"\mathrm{ddof}", *USUAL_RANGES}


def latex(item: Any) -> str:
    """TeX for a term, an exact number, an equation or an assumption."""
    return _finished(_any(item).replace(TIMES, ""))


def breakable(item: Any) -> str:
    """The same, with TIMES between factors, since γ(a + b) and Q(s) look alike to a typesetter."""
    return _finished(_any(item))


def latex_ranges(claim: Equation) -> str:
    """What `latex` adds after a claim, such as (N ≥ 1). It is empty for most."""
    return _finished(_ranges(claim.free))


def latex_values(function: Function) -> str:
    """The values that an arbitrary function can take, such as those of a flag."""
    places = max(map(int, re.findall(r"#(\d)", function.shown)), default=0)
    values = {"flag": r"\{0, 1\}", "natural": r"\mathbb N", "real": r"\mathbb R"}[function.values]
    return latex(function(*[Variable(r"\cdot")] * places)) + rf" \in {values}"


def _finished(text: str) -> str:
    return re.sub(r" +(?=[ _^'}),]|$)", "", text.translate(_COMMANDS))


def equations_of(function: Function) -> list[Equation]:
    """A definition, as one equation or as a recursion's two."""
    assert function.body is not None
    whole = Equation(function(*function.parameters), function.body)
    if function.step is None:
        return [whole]
    n = function.parameters[-1]

    def named(part: Term) -> Term:
        if isinstance(part, Previous):
            return function(*map(named, part.arguments), n)
        if isinstance(part, Binder):
            return replace(part, body=named(part.body))
        if isinstance(part, Operation | Apply):
            return replace(part, arguments=tuple(map(named, part.arguments)))
        return part

    return [whole.at({n: n.least or 0}), Equation(whole.left.at({n: n + 1}), named(function.step))]


def given_latex(given: Mapping[Variable | Function, Any]) -> list[str]:
    """The values of an example or a counterexample, as one TeX equation each."""
    shown = []
    for name, value in given.items():
        if isinstance(name, Variable):
            shown.append(f"{latex(name)} = {latex(value)}")
        elif isinstance(value, dict):
            shown += [latex(Equation(name(key), term(entry))) for key, entry in value.items()]
        else:
            bare = Variable(re.sub(r"_#\d|_\{[^{}]*#[^{}]*\}|\([^()]*#[^()]*\)", "", name.shown))
            shown.append(f"{latex(bare)} = {_nested(value or 0)}")
    return shown


def _nested(value: Any) -> str:
    return f"[{', '.join(map(_nested, value))}]" if isinstance(value, list) else latex(value)


def _any(item: Any) -> str:
    match item:
        case Equation():
            return _claim(item) + _ranges(item.free)
        case Supposition(equation, for_all):
            names = ", ".join(map(_ranged, for_all))
            every = rf" \quad \text{{for all}}\ {names}" if names else ""
            return _claim(equation) + _ranges(item.free) + every
        case InUnitInterval(variable, strict):
            return rf"0 \le {variable.name} " + ("< 1" if strict else r"\le 1")
        case Bounded(function):
            return rf"\sup \lvert {tex(function(*function.parameters))} \rvert < \infty"
    return tex(term(item))


def _claim(claim: Equation) -> str:
    match claim.left, claim.right == ONE:
        case Operation("*", (left, Operation("/", (top, bottom)))), True if (top, bottom) == (
            ONE,
            left,
        ):
            return rf"{tex(left)} \ne 0"
        case Operation("≤"), True:
            return premise(claim.left)
        case Operation("-", (one, Operation("≤", (right, left)))), True if one == ONE:
            return f"{tex(left)} < {tex(right)}"
    return f"{tex(claim.left)} = {tex(claim.right)}"


def _ranged(variable: Variable) -> str:
    name, is_usual = variable.name, letter(variable.name) in WHOLE
    if variable.least is None:
        return rf"{name} \in \mathbb R"
    if variable.least:
        return rf"{name} \ge 1" if is_usual else rf"{name} \in \{{1, 2, \dots\}}"
    return name if is_usual else rf"{name} \in \mathbb N"


def _ranges(variables: Iterable[Variable]) -> str:
    ranged = (_ranged(v) for v in variables if v.least is not None and _ranged(v) != v.name)
    listed = ", ".join(sorted(ranged))
    return listed and rf" \quad ({listed})"
