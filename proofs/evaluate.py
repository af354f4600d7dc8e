"""The exact value of a term at given numbers. It shares no logic with the core's normal form."""

import math
import operator
import zlib
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeAlias

import sympy

from proofs.core.terms import (
    Apply,
    Binder,
    Equation,
    Function,
    Number,
    Operation,
    Previous,
    Term,
    Unproved,
    Variable,
    require,
)

# By variable or function. A function is a callable, or nested lists or dicts that default to 0.
Values: TypeAlias = Mapping[Any, Any]

SERIES_HEAD = 8


def _power(base: Any, exponent: Any) -> Any:
    return 1 if (count := _whole(exponent)) == 0 else base**count


def _extreme(of_numbers: Callable[..., Any], of_symbols: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(values: Iterable[Any]) -> Any:
        values = list(values)
        require(values, "there is no entry to choose")
        symbolic = any(isinstance(value, sympy.Expr) for value in values)
        return of_symbols(*values) if symbolic else of_numbers(values)

    return extreme


_FOLDS: dict[str, Callable[..., Any]] = {
    "sum": sum,
    "product": math.prod,
    "max": _extreme(max, cache(sympy.Max)),
    "min": _extreme(min, cache(sympy.Min)),
    "argmax": lambda values: values.index(_FOLDS["max"](values)),
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda numerator, denominator: Fraction(1) * numerator / denominator,
    "^": _power,
    "=": lambda left, right: int(left == right),
    "if": lambda flag, if_set, if_clear: if_set if flag else if_clear,
    "≤": lambda left, right: int(bool(left <= right)),
    "min": lambda *pair: _FOLDS["min"](pair),
    "max": lambda *pair: _FOLDS["max"](pair),
}


class Valuation:
    """Values for variables and arbitrary functions. With a seed, it makes up any that it lacks."""

    def __init__(self, values: Values, *, seed: int | None = None) -> None:
        for name, value in values.items():
            if isinstance(name, Function):
                require(name.body is None, f"{name.shown} is defined, so it cannot be given")
            elif name.least is not None:
                require(_whole(value) >= name.least, f"{name.name} starts at {name.least}")
        self._values, self._seed = values, seed
        self._known: dict[Any, Any] = {}

    def __call__(self, item: Term | Equation, at: Mapping[Any, Any] | None = None) -> Any:
        """The value of a term, or the one that both sides of an equation must have."""
        if isinstance(item, Term):
            return self._value(at or {}, item)
        left, right = self(item.left, at), self(item.right, at)
        require(left == right, f"the sides are {left} and {right}")
        return right

    def satisfies(self, equation: Equation, at: Mapping[Any, Any] | None = None) -> bool:
        return bool(self(equation.left, at) == self(equation.right, at))

    def _value(self, scope: Mapping[Any, Any], term: Term) -> Any:
        match term:
            case Number(value):
                return int(value) if value.denominator == 1 else value
            case Variable():
                return scope[term] if term in scope else self._given(term, ())
            case Binder():
                return self._bound(scope, term)
        arguments = tuple(map(partial(self._value, scope), term.parts))
        if isinstance(term, Operation):
            return _OPERATIONS[term.symbol](*arguments)
        function, rest = (term.function, ()) if isinstance(term, Apply) else scope[Previous]
        key = self._key(function, arguments + rest)
        if key not in self._known:
            self._known[key] = self._applied(function, arguments + rest)
        return self._known[key]

    def _key(self, function: Function, arguments: tuple[Any, ...]) -> Any:
        return function, arguments

    def _natural(self, value: Any) -> Any:
        return _whole(value)

    def _applied(self, function: Function, arguments: tuple[Any, ...]) -> Any:
        if function.body is None:
            return self._given(function, arguments)
        scope: dict[Any, Any] = dict(
            zip(function.parameters + function.implicit, arguments, strict=True)
        )
        if function.step is None or scope[n := function.parameters[-1]] == n.least:
            return self._value(scope, function.body)
        scope[n] = _whole(scope[n] - 1)
        scope[Previous] = function, (scope[n], *arguments[len(function.parameters) :])
        return self._value(scope, function.step)

    def _bound(self, scope: Mapping[Any, Any], binder: Binder) -> Any:
        def body_at(index: Any) -> Any:
            return self._value({**scope, binder.index: index}, binder.body)

        if binder.kind == "slope":
            slope = sympy.diff(body_at(change := sympy.Dummy()), change).subs(change, 0)
            return Fraction(slope.p, slope.q)
        start = _whole(self._value(scope, binder.start))
        if binder.kind == "series":
            return self._series([body_at(start + offset) for offset in range(2 * SERIES_HEAD)])
        indices = range(start, _whole(self._value(scope, binder.stop)))
        return _FOLDS[binder.kind](list(map(body_at, indices)))

    def _series(self, terms: list[Any]) -> Any:
        """A series that is geometric after its head, as it is where every later δ is 0."""
        head, tail = terms[:SERIES_HEAD], terms[SERIES_HEAD:]
        ratio = Fraction(tail[1]) / tail[0] if tail[0] else 0
        is_geometric = abs(ratio) < 1 and all(b == ratio * a for a, b in pairwise(tail))
        require(is_geometric, "this series has no geometric tail to sum exactly")
        return sum(head) + tail[0] / Fraction(1 - ratio)

    def _given(self, name: Variable | Function, arguments: tuple[Any, ...]) -> Any:
        if name not in self._values:
            return self._made_up(name, arguments)
        value = self._values[name]
        if callable(value) and arguments:
            value = value(*arguments)
        else:
            for index in map(self._natural, arguments):
                entries = value.items() if isinstance(value, dict) else enumerate(value or ())
                value = next((entry for place, entry in entries if index == place), 0)
        require(not isinstance(value, float), f"{value} is not exact")
        if isinstance(name, Function) and name.values != "real":
            value = self._natural(value)
            require(name.values == "natural" or value <= 1, f"{name.shown} is a flag")
        return value

    def _made_up(self, name: Variable | Function, arguments: tuple[Any, ...]) -> Any:
        label = name.name if isinstance(name, Variable) else name.shown
        require(self._seed is not None, f"no value is given for {label}")
        noise = zlib.crc32(f"{label} {list(map(str, arguments))} {self._seed}".encode()) ** 2 // 7
        if isinstance(name, Variable) and name.least is not None:
            return name.least + 1 + noise % 3
        if isinstance(name, Function) and name.values != "real":
            return noise % 3 if name.values == "natural" else int(noise % 5 < 2)
        return Fraction(2 * (noise % 23) - 21, 4)


def _whole(value: Any) -> int:
    if value != int(value) or value < 0:
        raise Unproved(f"{value} is not a natural number")
    return int(value)
