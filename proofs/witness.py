"""Shows that given values meet a condition at every index, and not just at the first few.

A theorem whose conditions cannot be met says nothing, so each derivation must show values that meet
them. For a condition "for all t", trying some t is not enough. Here the condition is evaluated once
with t open: a polynomial in a symbol that stands for every whole number. Where an open value cannot
answer a question, the symbol n is split into cases that cover it, and each is evaluated again:

- a comparison splits it into 0 and n + 1;
- a remainder modulo m splits it into m·n, m·n + 1 and so on.

The condition is met if it holds in every case. If the cases never end, it has not been shown.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from typing import Any, NoReturn, TypeAlias

import sympy

from proofs.core.limits import Bounded, InUnitInterval
from proofs.core.rules import Assumption
from proofs.core.terms import Function, Unproved, Variable, require
from proofs.evaluate import Valuation, Values

# The examples of the theorems need at most a few dozen. This stops a split that would never end.
MOST_CASES = 500

Expression: TypeAlias = Any  # Of SymPy.
Case: TypeAlias = Mapping[Variable, Expression]


class AnyIndex(sympy.Dummy):
    """Every whole number from 0. A plain symbol stands for a real number that is not known."""


class Undecided(Exception):
    """The answer depends on `index`, and may be clear in each of its `cases`."""

    def __init__(self, index: AnyIndex, cases: list[Expression]) -> None:
        self.index, self.cases = index, cases


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[OpenValue, Any], Any]:
    return lambda self, other: _value_of(operation(self.polynomial, _expression_of(other)))


class OpenValue:
    """A polynomial with at least one symbol. It answers only what is true at all their values."""

    def __init__(self, polynomial: Expression) -> None:
        self.polynomial = polynomial

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__ = _arithmetic(operator.sub)
    __rsub__ = _arithmetic(lambda own, other: other - own)

    def __neg__(self) -> OpenValue:
        return OpenValue(-self.polynomial)

    def __truediv__(self, divisor: Any) -> Any:
        return self * (Fraction(1) / divisor)

    def __pow__(self, exponent: Any) -> Any:
        count = operator.index(exponent)
        require(count >= 0, f"{count} is not a natural number")
        return _value_of(self.polynomial**count)

    def __mod__(self, modulus: int) -> int:
        constant, rest = self.polynomial.as_coeff_Add()
        if not (constant.is_Integer and _is_whole(rest / modulus)):
            index = self._an_index(skipping_multiples_of=modulus)
            raise Undecided(index, [modulus * index + left for left in range(modulus)])
        return int(constant) % modulus

    def __floordiv__(self, divisor: int) -> Any:
        return (self - self % divisor) / divisor

    def __le__(self, other: Any) -> bool:
        return _is_at_least_zero(other - self)

    def __ge__(self, other: Any) -> bool:
        return _is_at_least_zero(self - other)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __eq__(self, other: object) -> bool:
        return self <= other and self >= other

    def __bool__(self) -> bool:
        return self != 0

    def _undecided(self, *_: Any) -> NoReturn:
        index = self._an_index()
        raise Undecided(index, [sympy.S.Zero, index + 1])

    # A hash would make `t in {2, 4}` false without a comparison.
    __hash__ = __int__ = __index__ = __rpow__ = __rtruediv__ = _undecided

    def _an_index(self, skipping_multiples_of: int | None = None) -> AnyIndex:
        monomials = sympy.Add.make_args(self.polynomial)
        if modulus := skipping_multiples_of:
            monomials = [each for each in monomials if not _is_whole(each / modulus)]
        indices = sympy.Add(*monomials).atoms(AnyIndex)
        require(indices, f"nothing is known about {self.polynomial}")
        return min(indices, key=str)


def _expression_of(value: Any) -> Expression:
    require(not isinstance(value, float), f"{value} is not exact")
    return value.polynomial if isinstance(value, OpenValue) else sympy.Rational(value * 1)


def _value_of(expression: Expression) -> OpenValue | Fraction | int:
    polynomial = sympy.expand(expression)
    if not polynomial.is_Rational:
        return OpenValue(polynomial)
    return int(polynomial) if polynomial.is_Integer else Fraction(polynomial.p, polynomial.q)


def _coefficients(polynomial: Expression) -> list[Expression] | None:
    """They say something about the polynomial only if all its symbols are whole numbers."""
    if all(isinstance(symbol, AnyIndex) for symbol in polynomial.free_symbols):
        return list(sympy.expand(polynomial).as_coefficients_dict().values())
    return None


def _is_whole(polynomial: Expression) -> bool:
    coefficients = _coefficients(polynomial)
    return coefficients is not None and all(each.is_Integer for each in coefficients)


def _is_at_least_zero(value: OpenValue | Fraction | int) -> bool:
    if not isinstance(value, OpenValue):
        return value >= 0
    if coefficients := _coefficients(value.polynomial):
        if min(coefficients) >= 0:
            return True
        if max(coefficients) <= 0 and value.polynomial.as_coeff_Add()[0] < 0:
            return False
    value._undecided()


class OpenValuation(Valuation):
    """A valuation whose indices may be open."""

    def __init__(self, values: Values) -> None:
        super().__init__(values, seed=0)
        self._unknowns: dict[Any, OpenValue] = {}

    def _key(self, function: Function, arguments: tuple[Any, ...]) -> Any:
        return function, tuple(getattr(each, "polynomial", each) for each in arguments)

    def _natural(self, value: Any) -> Any:
        if not isinstance(value, OpenValue):
            return super()._natural(value)
        is_natural = _is_whole(value.polynomial) and value >= 0
        require(is_natural, f"{value.polynomial} is not a natural number")
        return value

    def _applied(self, function: Function, arguments: tuple[Any, ...]) -> Any:
        is_recursion = function.step is not None
        if is_recursion and isinstance(arguments[len(function.parameters) - 1], OpenValue):
            return self._unknown(function, arguments)  # It would never reach its first stage.
        return super()._applied(function, arguments)

    def _made_up(self, name: Variable | Function, arguments: tuple[Any, ...]) -> Any:
        if isinstance(name, Function) and any(isinstance(a, OpenValue) for a in arguments):
            return self._unknown(name, arguments)
        return super()._made_up(name, arguments)

    def _series(self, terms: list[Any]) -> NoReturn:
        raise Unproved("the first terms of a series do not show its sum")

    def _unknown(self, function: Function, arguments: tuple[Any, ...]) -> OpenValue:
        """A new symbol for each list of arguments, so the condition must hold whatever it is."""
        symbol = sympy.Dummy if function.values == "real" else AnyIndex
        new = OpenValue(symbol(function.shown))
        return self._unknowns.setdefault(self._key(function, arguments), new)


def is_met(assumption: Assumption, values: Values) -> bool:
    """Whether the values are shown to meet the assumption. A yes is always right."""
    model = OpenValuation(values)
    if isinstance(assumption, InUnitInterval):
        value = model(assumption.variable)
        return bool(0 <= value < 1 or (value == 1 and not assumption.strict))
    if isinstance(assumption, Bounded):
        names = assumption.function.parameters
        entry = assumption.function(*names)
        # With one number in each of finitely many cases, it is bounded.
        return _in_every_case(names, lambda at: not isinstance(model(entry, at), OpenValue))
    return _in_every_case(assumption.for_all, lambda at: model.satisfies(assumption.equation, at))


def _in_every_case(names: tuple[Variable, ...], holds: Callable[[Values], bool]) -> bool:
    whole = all(name.least is not None for name in names)
    require(whole, "no example can show that a condition holds for all real numbers")
    cases: list[Case] = [{name: AnyIndex(name.name) + name.least for name in names}]
    for _ in range(MOST_CASES):
        case = cases.pop()
        try:
            if not holds({name: _value_of(index) for name, index in case.items()}):
                return False
        except Undecided as question:
            if not any(index.has(question.index) for index in case.values()):
                return False  # It depends on an unknown, which has no cases.
            cases += reversed(list(_split(case, question)))
        except Unproved:
            return False
        if not cases:
            return True
    return False


def _split(case: Case, question: Undecided) -> Iterator[Case]:
    for value in question.cases:
        yield {name: index.subs(question.index, value) for name, index in case.items()}
