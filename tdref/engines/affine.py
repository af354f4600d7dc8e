"""Placeholder numbers that reveal how a formula depends on one of its inputs.

A recursion such as GAE's, A[t] = δ[t] + γλ·A[t+1], is affine in its carry A[t+1]: it has the form
`offset + slope * carry`. Affine recursions can be computed for many timesteps in parallel. To find
the offset and the slope without parsing the formula, we call it with `Affine()` as the carry, and
operator overloading tracks both. If the formula is not affine, as when it squares its carry, the
result is `NonAffine`.

In an offset or a slope, the Python integer 0 means that the term is absent. It is never
multiplied, so that 0 × NaN cannot produce a NaN that the formula itself would not.
"""

from typing import Any, Literal, NoReturn, TypeAlias

from tdref.engines.operations import clip

Operand: TypeAlias = Any  # A Python number, a tensor, a JAX array or a `Placeholder`.
Operation: TypeAlias = Literal["add", "sub", "mul", "div", "min"]


class Placeholder:
    """An object that formulas can use as a number. All its arithmetic goes to `combine`.

    When two kinds of placeholder meet, the one with the higher `priority` computes the result.
    """

    priority = 0

    def combine(self, operation: Operation, left: Operand, right: Operand) -> Operand:
        raise NotImplementedError

    def __add__(self, other: Operand) -> Operand:
        return self._with(other).combine("add", self, other)

    def __radd__(self, other: Operand) -> Operand:
        return self._with(other).combine("add", other, self)

    def __sub__(self, other: Operand) -> Operand:
        return self._with(other).combine("sub", self, other)

    def __rsub__(self, other: Operand) -> Operand:
        return self._with(other).combine("sub", other, self)

    def __mul__(self, other: Operand) -> Operand:
        return self._with(other).combine("mul", self, other)

    def __rmul__(self, other: Operand) -> Operand:
        return self._with(other).combine("mul", other, self)

    def __truediv__(self, other: Operand) -> Operand:
        return self._with(other).combine("div", self, other)

    def __rtruediv__(self, other: Operand) -> Operand:
        return self._with(other).combine("div", other, self)

    def __neg__(self) -> Operand:
        return self * -1

    def clipped(self, limit: Operand) -> Operand:
        """What `clip(self, limit)` calls."""
        return self._with(limit).combine("min", self, limit)

    def as_limit_of(self, number: Operand) -> Operand:
        """What `clip(number, self)` calls."""
        return self._with(number).combine("min", number, self)

    def __bool__(self, *other: object) -> NoReturn:
        raise TypeError("a row function may branch only on flags, and may not compare numbers")

    __eq__ = __ne__ = __bool__

    def _with(self, other: Operand) -> "Placeholder":
        """Which of the two operands computes the result."""
        if isinstance(other, Placeholder) and other.priority > self.priority:
            return other
        return self


class AnyNumber(Placeholder):
    """A number whose value does not matter, and which does not depend on the carry."""

    def combine(self, operation: Operation, left: Operand, right: Operand) -> Operand:
        return AnyNumber()


class Affine(Placeholder):
    """`offset + slope * carry`. With the defaults, it is the carry itself."""

    priority = 1

    def __init__(self, offset: Operand = 0, slope: Operand = 1) -> None:
        self.offset = offset
        self.slope = slope

    def combine(self, operation: Operation, left: Operand, right: Operand) -> Operand:
        left_offset, left_slope = offset_and_slope(left)
        right_offset, right_slope = offset_and_slope(right)
        if operation == "add":
            return Affine(_add(left_offset, right_offset), _add(left_slope, right_slope))
        if operation == "sub":
            return Affine(_subtract(left_offset, right_offset), _subtract(left_slope, right_slope))
        if operation == "mul" and (is_absent(left_slope) or is_absent(right_slope)):
            slope = _add(_multiply(left_offset, right_slope), _multiply(left_slope, right_offset))
            return Affine(_multiply(left_offset, right_offset), slope)
        if operation == "div" and is_absent(right_slope):
            return Affine(_divide(left_offset, right_offset), _divide(left_slope, right_offset))
        if operation == "min" and is_absent(left_slope) and is_absent(right_slope):
            return Affine(clip(left_offset, right_offset), 0)
        return NonAffine()


class NonAffine(Placeholder):
    """A number that depends on the carry in some other way. So does anything computed from it."""

    priority = 2

    def combine(self, operation: Operation, left: Operand, right: Operand) -> Operand:
        return self


def offset_and_slope(number: Operand) -> tuple[Operand, Operand]:
    if isinstance(number, Affine):
        return number.offset, number.slope
    return number, 0


def is_absent(term: Operand) -> bool:
    return isinstance(term, int) and term == 0


def _add(left: Operand, right: Operand) -> Operand:
    if is_absent(left):
        return right
    return left if is_absent(right) else left + right


def _subtract(left: Operand, right: Operand) -> Operand:
    return left if is_absent(right) else left - right


def _multiply(left: Operand, right: Operand) -> Operand:
    return 0 if is_absent(left) or is_absent(right) else left * right


def _divide(left: Operand, right: Operand) -> Operand:
    return 0 if is_absent(left) else left / right
