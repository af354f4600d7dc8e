"""TeX for terms, equations, conditions and definitions, in the order in which they were written."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from typing import Any

from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import Hypothesis
from proofs.core.terms import (
    Apply,
    Binder,
    Equation,
    Function,
    Number,
    Operation,
    Previous,
    Term,
    Variable,
    term,
)

_GREEK = {"α": "alpha", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "θ": "theta", "κ": "kappa"}
_GREEK |= {"λ": "lambda", "π": "pi", "μ": "mu", "ρ": "rho", "χ": "chi", "∇": "nabla"}
_COMMANDS = {ord(letter): f"\\{name} " for letter, name in _GREEK.items()}
_ZERO, _ONE = term(0), term(1)


def latex(item: Any) -> str:
    """TeX for a term, an exact number, an equation or an assumption."""
    return re.sub(r" +(?=[ _^'}),]|$)", "", _any(item).translate(_COMMANDS))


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
            shown.append(latex(Equation(name, term(value))))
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
        case Equation(Operation("*", (left, Operation("/", (top, bottom)))), right) if (
            left == bottom and top == right == _ONE
        ):
            return rf"{_tex(left)} \ne 0"
        case Equation(left, right):
            return f"{_tex(left)} = {_tex(right)}"
        case Hypothesis(equation, for_all):
            names = ", ".join(map(_tex, for_all))
            return _any(equation) + (rf" \quad \text{{for all}}\ {names}" if names else "")
        case InUnitInterval(variable, strict):
            return rf"0 \le {variable.name} " + ("< 1" if strict else r"\le 1")
        case Bounded(function):
            return rf"\sup |{_tex(function(*function.parameters))}| < \infty"
    return _tex(term(item))


def _tex(value: Term) -> str:
    match value := _tidy(value):
        case Number(number):
            return _number(number)
        case Variable(name):
            return name
        case Apply():
            return _applied(value)
        case Binder():
            return _bound(value)
        case Operation("-", (left, right)) if left == _ZERO:
            return f"-{_factor(right, last=True)}"
        case Operation("+" | "-" as sign, (left, right)):
            return f"{_tex(left)} {sign} {_factor(right, last=True)}"
        case Operation("*"):
            return _product(list(_factors(value)))
        case Operation("/", (top, bottom)):
            return rf"\frac{{{_tex(top)}}}{{{_tex(bottom)}}}"
        case Operation("^", (base, exponent)):
            is_bare = re.fullmatch(r"[\w.]+(_\{[^{}]*\})?", text := _tex(base))
            return f"{text if is_bare else _bracketed(text)}^{{{_index(exponent)}}}"
        case Operation("=", (left, right)):
            return f"[{_index(left)} = {_index(right)}]"
        case Operation("min", arguments):
            return r"\min" + _bracketed(", ".join(map(_tex, arguments)))
        case Operation("if"):
            return r"\begin{cases} " + r" \\ ".join(_cases(value)) + r" \end{cases}"
    raise TypeError(f"{value!r} cannot be printed")


def _tidy(value: Term) -> Term:
    """Drop what substitution leaves behind and nobody would write: x + 0, 0·x, 1·x, 1ⁿ, x⁰, x¹."""
    if not isinstance(value, Operation) or value.symbol not in "+-*^":
        return value
    left, right = map(_tidy, value.arguments)
    if value.symbol == "^":
        if left == _ONE:
            return _ONE
        return {"0": _ONE, "1": left}.get(_index(right), value)
    if value.symbol == "*" and _ZERO in (left, right):
        return _ZERO
    neutral = _ONE if value.symbol == "*" else _ZERO
    if right == neutral:
        return left
    if left == neutral and value.symbol != "-":
        return right
    return Operation(value.symbol, (left, right))


def _number(value: Fraction) -> str:
    if value.denominator == 1 or (value.denominator % 5 == 0 and 10**12 % value.denominator == 0):
        return format(Decimal(value.numerator) / value.denominator, "f")
    return "-" * (value < 0) + rf"\tfrac{{{abs(value.numerator)}}}{{{value.denominator}}}"


def _bracketed(text: str) -> str:
    is_tall = re.search(r"\\(sum|prod|frac|begin)", text)
    return rf"\left({text}\right)" if is_tall else f"({text})"


def _factor(value: Term, *, last: bool) -> str:
    value = _tidy(value)
    is_sum = isinstance(value, Operation) and value.symbol in "+-"
    is_open = isinstance(value, Binder) and not last
    text = _tex(value)
    return _bracketed(text) if is_sum or is_open or text.startswith("-") else text


def _factors(value: Term) -> Iterator[Term]:
    if isinstance(value, Operation) and value.symbol == "*":
        for part in value.arguments:
            yield from _factors(part)
    else:
        yield value


def _product(factors: list[Term]) -> str:
    first, *rest = (_factor(f, last=k == len(factors)) for k, f in enumerate(factors, start=1))
    return first + "".join(
        (
            r" \cdot "
            if re.match(r"\d|\\t?frac", text)
            else r" \, "
            if text.startswith(r"\mathrm")
            else " "
        )
        + text
        for text in rest
    )


def _cases(value: Term) -> Iterator[str]:
    # The first case that applies is the one taken, so a repeated test is never reached.
    outcomes: dict[frozenset[str], tuple[Term, tuple[str, ...]]] = {}
    for outcome, flags in _branches(value, ()):
        outcomes.setdefault(frozenset(flags), (outcome, tuple(dict.fromkeys(flags))))
    for outcome, flags in outcomes.values():
        when = r"\text{if}\ " + r"\ \text{and}\ ".join(flags) if flags else r"\text{otherwise}"
        yield f"{_tex(outcome)} & {when}"


def _branches(value: Term, flags: tuple[str, ...]) -> Iterator[tuple[Term, tuple[str, ...]]]:
    """Each outcome, with the flags that are set on the way to it."""
    if isinstance(value, Operation) and value.symbol == "if":
        flag, if_set, if_clear = value.arguments
        yield from _branches(if_set, (*flags, _tex(flag).strip("[]")))
        yield from _branches(if_clear, flags)
    else:
        yield value, flags


def _index(value: Term) -> str:
    """An index with its terms collected and the constant last: t + (m + 1) − 1 is t+m."""
    counts: Counter[str] = Counter()

    def collect(part: Term, sign: int) -> None:
        if isinstance(part, Operation) and part.symbol in "+-":
            collect(part.arguments[0], sign)
            collect(part.arguments[1], sign if part.symbol == "+" else -sign)
        elif isinstance(part, Number) and part.value.denominator == 1:
            counts[""] += sign * int(part.value)
        else:
            counts[_factor(part, last=True)] += sign

    collect(value, 1)
    pieces = (
        "+-"[count < 0] + ("" if name and abs(count) == 1 else str(abs(count))) + name
        for name, count in sorted(counts.items(), key=lambda item: item[0] == "")
        if count
    )
    return "".join(pieces).removeprefix("+") or "0"


def _applied(value: Apply) -> str:
    def fill(match: re.Match[str]) -> str:
        arguments = (value.arguments[int(place) - 1] for place in re.findall(r"\d", match[2]))
        text = _index(sum(arguments, _ZERO))
        return f"_{{{text}}}" if match[1] else text

    implicit = value.function.implicit
    passed = zip(implicit, value.arguments[len(value.arguments) - len(implicit) :], strict=True)
    changed = ", ".join(f"{old.name}={_tex(new)}" for old, new in passed if old != new)
    text = re.sub(r"(_?)(#\d(?:\+#\d)*)", fill, value.function.shown)
    return rf"{text}\big|_{{{changed}}}" if changed else text


def _bound(value: Binder) -> str:
    index, body = value.index.name, _factor(value.body, last=True)
    if value.kind == "slope":
        return rf"\left.\frac{{d}}{{d{index}}} {body}\right|_{{{index}=0}}"
    sign = {"product": r"\prod", "max": r"\max"}.get(value.kind, r"\sum")
    start, stop, last = _index(value.start), _index(value.stop), _index(value.stop - 1)
    if value.kind == "series":
        return rf"{sign}_{{{index}={start}}}^{{\infty}} {body}"
    if stop.startswith(r"|\mathcal"):  # All states, or all actions.
        return f"{sign}_{{{index}}} {body}"
    if start == "0" and not re.search(r"(^|\+)[1-9]$", stop):
        return f"{sign}_{{{index}<{stop}}} {body}"
    return f"{sign}_{{{index}={start}}}^{{{last}}} {body}"
