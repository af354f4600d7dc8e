"""The language of claims: symbolic expressions that stay exactly as they were written.

SymPy reorders and cancels as it builds, so that (1 − λ)/(1 − λ) is 1 before anyone can ask
whether λ is. A term does neither. It goes to SymPy only to be compared with another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Literal, TypeAlias


class Unproved(Exception):
    """A claim does not follow, or a rule was used where it is not sound."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Unproved(problem)


def _operator(symbol: str, *, reflected: bool = False) -> Callable[[Term, Value], Term]:
    if reflected:
        return lambda self, other: operation(symbol, other, self)
    return lambda self, other: operation(symbol, self, other)


class Term:
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __pow__, __rpow__ = _operator("^"), _operator("^", reflected=True)

    def __neg__(self) -> Term:
        return 0 - self

    def clipped(self, limit: Value) -> Term:
        """What tdref's `clip` calls."""
        return operation("min", self, limit)

    def rooted(self) -> Term:
        """What tdref's `root` calls. The core knows nothing of it."""
        return ROOT(self)

    def __bool__(self) -> bool:
        raise Unproved("code branched on a symbol, which has no truth value")

    @property
    def parts(self) -> tuple[Term, ...]:
        return getattr(self, "arguments", ())

    @cached_property
    def free(self) -> frozenset[Variable]:
        """The variables that the value depends on."""
        if isinstance(self, Variable):
            return frozenset({self})
        if isinstance(self, Binder):
            return self.start.free | self.stop.free | (self.body.free - {self.index})
        return frozenset().union(*(part.free for part in self.parts))

    def walk(self) -> Iterator[Term]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def at(self, values: Mapping[Variable, Value]) -> Term:
        """Substitute for free variables, all at once, renaming any index that would capture."""
        new = {old: term(value) for old, value in values.items() if old in self.free}
        if not new:
            return self
        if isinstance(self, Variable):
            return new[self]
        if isinstance(self, Binder):
            index = fresh(self.index, self, *new.values())
            body = self.body.at(new | {self.index: index})
            return Binder(self.kind, index, self.start.at(new), self.stop.at(new), body)
        assert isinstance(self, Operation | Apply | Previous)
        return replace(self, arguments=tuple(part.at(new) for part in self.arguments))


Value: TypeAlias = Term | int | Fraction


@dataclass(frozen=True)
class Number(Term):
    value: Fraction


@dataclass(frozen=True)
class Variable(Term):
    """Any real number or, given `least`, any whole number from there up."""

    name: str
    least: Literal[0, 1] | None = None


@dataclass(frozen=True)
class Operation(Term):
    """One of + - * / ^ min max, = and ≤ (1 if so, else 0), and `if` (a flag and two branches)."""

    symbol: str
    arguments: tuple[Term, ...]


@dataclass(frozen=True)
class Binder(Term):
    """`body` over start ≤ index < stop. A series has no stop; a slope is d/d(index) at 0.

    An argmax counts the entries before the first greatest one.
    """

    kind: Literal["sum", "product", "max", "min", "argmax", "series", "slope"]
    index: Variable
    start: Term
    stop: Term
    body: Term

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.start, self.stop, self.body


@dataclass(frozen=True)
class Apply(Term):
    function: Function
    arguments: tuple[Term, ...]


@dataclass(frozen=True)
class Previous(Term):
    """In a recursion's step, the function one stage earlier. Takes all but the last argument."""

    arguments: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Function:
    """An arbitrary function, an abbreviation (`body`), or a recursion on the last parameter.

    A recursion is `body` where that parameter n is least, and `step` at n + 1. It reaches itself
    through `Previous` alone, so every definition names exactly one function.
    `shown` is TeX in which #1, #2 and #1+#2 stand for arguments.
    """

    shown: str
    parameters: tuple[Variable, ...] = ()
    body: Term | None = None
    step: Term | None = None
    values: Literal["real", "natural", "flag"] = "real"

    def __post_init__(self) -> None:
        require(len(set(self.parameters)) == len(self.parameters), "a parameter is repeated")
        if self.step is not None:
            require(self.parameters[-1].least is not None, "recursion needs a natural number")
        if self.values != "real":
            counts = all(self.values == "natural" and _counts(part) for part in self.formulas)
            require(counts, f"the definition does not show that the values are {self.values}")

    @property
    def formulas(self) -> tuple[Term, ...]:
        return tuple(part for part in (self.body, self.step) if part is not None)

    @cached_property
    def implicit(self) -> tuple[Variable, ...]:
        """Other variables of the definition, such as γ. As arguments, they can be substituted."""
        free = {variable for part in self.formulas for variable in part.free}
        return tuple(sorted(free - set(self.parameters), key=repr))

    def __call__(self, *arguments: Value) -> Term:
        return Apply(self, (*map(term, arguments), *self.implicit))


ROOT = Function(r"\sqrt{#1}")


def _counts(formula: Term) -> bool:
    match formula:
        case Number(value):
            return value.denominator == 1 and value >= 0
        case Apply(function):
            return function.values != "real"
        case Operation("+", arguments):
            return all(map(_counts, arguments))
    return isinstance(formula, Previous)


@dataclass(frozen=True)
class Equation:
    left: Term
    right: Term

    @property
    def free(self) -> frozenset[Variable]:
        return self.left.free | self.right.free

    def at(self, values: Mapping[Variable, Value]) -> Equation:
        return Equation(self.left.at(values), self.right.at(values))


def term(value: Value) -> Term:
    if isinstance(value, Term):
        return value
    require(type(value) in (int, Fraction), f"{value!r} is not an exact number")
    return Number(Fraction(value))


def equal(left: Value, right: Value) -> Equation:
    return Equation(term(left), term(right))


def at_most(left: Value, right: Value) -> Equation:
    """left ≤ right, which is the equation [left ≤ right] = 1."""
    return equal(operation("≤", left, right), 1)


def operation(symbol: str, *arguments: Value) -> Term:
    return Operation(symbol, tuple(map(term, arguments)))


def fresh(variable: Variable, *terms: Term | Equation) -> Variable:
    """`variable`, primed until it is free in none of `terms`."""
    while any(variable in other.free for other in terms):
        variable = replace(variable, name=variable.name + "'")
    return variable


def Sum(index: Variable, stop: Value, body: Value, *, start: Value = 0) -> Binder:
    return Binder("sum", index, term(start), term(stop), term(body))


def Product(index: Variable, stop: Value, body: Value) -> Binder:
    return Binder("product", index, term(0), term(stop), term(body))


def Max(index: Variable, stop: Value, body: Value) -> Binder:
    return Binder("max", index, term(0), term(stop), term(body))


def Min(index: Variable, stop: Value, body: Value) -> Binder:
    return replace(Max(index, stop, body), kind="min")


def Argmax(index: Variable, stop: Value, body: Value) -> Binder:
    return replace(Max(index, stop, body), kind="argmax")


def Series(index: Variable, body: Value, *, start: Value = 0) -> Binder:
    return Binder("series", index, term(start), term(0), term(body))


def Slope(index: Variable, body: Value) -> Binder:
    return Binder("slope", index, term(0), term(0), term(body))


def define(shown: str, parameters: tuple[Variable, ...], body: Value) -> Function:
    return Function(shown, parameters, term(body))


def previous(*arguments: Value) -> Term:
    return Previous(tuple(map(term, arguments)))
