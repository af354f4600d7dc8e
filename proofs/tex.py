"""TeX for a term, in the order in which it was written."""

import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from proofs.core.terms import Apply, Binder, Number, Operation, Term, Variable, term

ZERO, ONE = term(0), term(1)
# The sets over which these letters run when no range is written.
_WORD = re.compile(r"\\mathrm\{\w+\}")
USUAL_RANGES = {r"|\mathcal A|": {"a", "b"}, r"|\mathcal S|": {"s"}}
TIMES = r"\*"  # TeX's sign between two factors, which shows only where the line breaks.
_SIGNS = {"product": r"\prod", "max": r"\max", "min": r"\min", "argmax": r"\arg\max"}


def letter(name: str) -> str:
    return name.rstrip("'").removeprefix(r"\tilde ")


def tex(value: Term) -> str:
    match value := _tidy(value):
        case Number(number):
            return _number(number)
        case Variable(name):
            return name
        case Apply():
            return _applied(value)
        case Binder():
            return _bound(value)
        case Operation("-", (left, right)) if left == ZERO:
            return f"-{_factor(right, last=True)}"
        case Operation("+" | "-" as sign, (left, right)):
            return f"{_before_a_sign(left)} {sign} {_factor(right, last=True)}"
        case Operation("*"):
            return _product(list(_factors(value)))
        case Operation("/", (top, bottom)):
            return rf"\frac{{{tex(top)}}}{{{tex(bottom)}}}"
        case Operation("^", (base, exponent)):
            is_bare = re.fullmatch(r"[\w.]+(_\{[^{}]*\})?", text := tex(base))
            return f"{text if is_bare else _bracketed(text)}^{{{_index(exponent)}}}"
        case Operation("=", (left, right)):
            return f"[{_index(left)} = {_index(right)}]"
        case Operation("≤", (left, right)):
            return rf"[{tex(left)} \le {tex(right)}]"
        case Operation("max", (left, right)) if right == -left:
            return rf"\lvert {tex(left)} \rvert"
        case Operation("min" | "max" as symbol, arguments):
            return _SIGNS[symbol] + _bracketed(", ".join(map(tex, arguments)))
        case Operation("if"):
            return r"\begin{cases} " + r" \\ ".join(_cases(value)) + r" \end{cases}"
    raise TypeError(f"{value!r} cannot be printed")


def _tidy(value: Term) -> Term:
    """Drop what substitution leaves behind and nobody would write: x + 0, 0·x, 1·x, 1ⁿ, x⁰, x¹."""
    if not isinstance(value, Operation) or value.symbol not in "+-*^":
        return value
    left, right = map(_tidy, value.arguments)
    if value.symbol == "^":
        if left == ONE:
            return ONE
        return {"0": ONE, "1": left}.get(_index(right), value)
    if value.symbol == "*" and ZERO in (left, right):
        return ZERO
    neutral = ONE if value.symbol == "*" else ZERO
    if right == neutral:
        return left
    if left == neutral and value.symbol != "-":
        return right
    return Operation(value.symbol, (left, right))


def _number(value: Fraction) -> str:
    sign, top, bottom = "-" * (value < 0), abs(value.numerator), value.denominator
    if bottom == 1 or (bottom % 5 == 0 and 10**12 % bottom == 0):
        return sign + f"{top // bottom}.{top % bottom * 10**12 // bottom:012}".rstrip("0").rstrip(
            "."
        )
    return sign + rf"\tfrac{{{top}}}{{{bottom}}}"


def _bracketed(text: str) -> str:
    is_tall = re.search(r"\\(sum|prod|frac|begin)", text)
    return rf"\left({text}\right)" if is_tall else f"({text})"


def _factor(value: Term, *, last: bool) -> str:
    value = _tidy(value)
    is_sum = isinstance(value, Operation) and value.symbol in "+-"
    is_open = isinstance(value, Binder) and not last
    text = tex(value)
    return _bracketed(text) if is_sum or is_open or text.startswith("-") else text


def _before_a_sign(value: Term) -> str:
    """Without brackets, Σ Rⱼ − Rᵢ would read as a sum of differences."""
    match value := _tidy(value):
        case Binder("sum", body=Apply() | Variable()):
            return _bracketed(tex(value))
        case Operation("+" | "-" as sign, (left, Binder() as right)) if left != ZERO:
            return f"{_before_a_sign(left)} {sign} {_before_a_sign(right)}"
    return tex(value)


def _factors(value: Term) -> Iterator[Term]:
    if isinstance(value, Operation) and value.symbol == "*":
        for part in value.arguments:
            yield from _factors(part)
    else:
        yield value


def _product(factors: list[Term]) -> str:
    texts = [_factor(f, last=k == len(factors)) for k, f in enumerate(factors, start=1)]
    later = (_between(text, before) + text for before, text in pairwise(texts))
    return TIMES.join([texts[0], *later])


def _between(factor: str, before: str = "") -> str:
    """What keeps a factor apart from the one before it."""
    if re.match(r"\d|\\t?frac", factor):
        return r" \cdot "
    return r" \, " if factor.startswith(r"\mathrm") or _WORD.fullmatch(before) else " "


def premise(flag: Term) -> str:
    """A flag, as it reads after "if"."""
    is_comparison = isinstance(flag := _tidy(flag), Operation) and flag.symbol in "=≤"
    return tex(flag)[1:-1] if is_comparison else tex(flag)


def _cases(value: Term) -> Iterator[str]:
    # The first case that applies is the one taken, so a repeated test is never reached.
    outcomes: dict[frozenset[str], tuple[Term, tuple[str, ...]]] = {}
    for outcome, flags in _branches(value, ()):
        outcomes.setdefault(frozenset(flags), (outcome, tuple(dict.fromkeys(flags))))
    for outcome, flags in outcomes.values():
        when = r"\text{if}\ " + r"\ \text{and}\ ".join(flags) if flags else r"\text{otherwise}"
        yield f"{tex(outcome)} & {when}"


def _branches(value: Term, flags: tuple[str, ...]) -> Iterator[tuple[Term, tuple[str, ...]]]:
    """Each outcome, with the flags that are set on the way to it."""
    if isinstance(value, Operation) and value.symbol == "if":
        flag, if_set, if_clear = value.arguments
        yield from _branches(if_set, (*flags, premise(flag)))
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
    ordered = sorted((item for item in counts.items() if item[1]), key=lambda item: item[0] == "")
    if opening := next((item for item in ordered if item[1] > 0), None):
        ordered.sort(key=lambda item: item != opening)
    pieces = ("+-"[count < 0] + _multiple(abs(count), name) for name, count in ordered)
    return "".join(pieces).removeprefix("+") or "0"


def _multiple(count: int, name: str) -> str:
    if name and count == 1:
        return name
    between = _between(name)
    return f"{count}{'' if between == ' ' else between}{name}"


def _applied(value: Apply) -> str:
    def fill(match: re.Match[str]) -> str:
        arguments = (value.arguments[int(place) - 1] for place in re.findall(r"\d", match[2]))
        text = _index(sum(arguments, ZERO))
        return f"_{{{text}}}" if match[1] else text

    implicit = value.function.implicit
    passed = zip(implicit, value.arguments[len(value.arguments) - len(implicit) :], strict=True)
    changed = ", ".join(f"{old.name}={tex(new)}" for old, new in passed if old != new)
    text = re.sub(r"(_?)(#\d(?:\+#\d)*)", fill, value.function.shown)
    return rf"{text}\big|_{{{changed}}}" if changed else text


def _bound(value: Binder) -> str:
    index, body = value.index.name, _factor(value.body, last=True)
    if value.kind == "slope":
        return rf"\left.\frac{{d}}{{d{index}}} {body}\right|_{{{index}=0}}"
    sign = _SIGNS.get(value.kind, r"\sum")
    start, stop, last = _index(value.start), _index(value.stop), _index(value.stop - 1)
    if value.kind == "argmax" and start != "0":
        raise TypeError("an argmax is printed only over the entries from 0")
    if value.kind == "series":
        return rf"{sign}_{{{index}={start}}}^{{\infty}} {body}"
    if start == "0" and letter(index) in USUAL_RANGES.get(stop, ()):
        return f"{sign}_{{{index}}} {body}"
    if start == "0" and value.kind not in ("sum", "product"):
        return f"{sign}_{{{index}<{stop}}} {body}"
    return f"{sign}_{{{index}={start}}}^{{{last}}} {body}"
