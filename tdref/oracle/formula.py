"""Holds, evaluates and prints a formula such as r₀ + γ(1 − λ)·V′₀ + γλ·r₁ − V₀.

When a user's function gives a wrong output, the report shows two of these: what it should be, and
what the function computes. A formula is a sum of input entries (rewards and values). The weight of
each entry is a polynomial in the *rates* α, γ and λ. It is valid only for the episode ends of one
test input (a `Case`).
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from tdref.arguments import ARGUMENTS
from tdref.oracle.case import Case

GREEK = {name: ARGUMENTS[name].symbol for name in ("alpha", "gamma", "lam")}
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LEGAL_ACTIONS_OF = {"next_q": "legal", "q_values": "legal_now"}
# A coefficient with a longer decimal form is shown as a fraction, if its denominator is small.
_LONGEST_DECIMAL, _LARGEST_DENOMINATOR = 6, 99

Powers = tuple[int, ...]  # One exponent for each rate. With rates (γ, λ), γ²λ is (2, 1).
Polynomial = dict[Powers, Fraction]  # The coefficient of each monomial.


class Unknown(NamedTuple):
    """One variable of a formula. `Unknown()` is the constant 1.

    Attributes:
        array: The name of an input array.
        position: The index of an entry in it.
        in_table: Whether the array is a table indexed by state. If not, it is [time, batch, ...].
        is_extreme: Whether `position` omits the last axis. The variable is then the maximum over
            the actions, or the minimum over the critics.
    """

    array: str = ""
    position: tuple[int, ...] = ()
    in_table: bool = False
    is_extreme: bool = False

    def value(self, case: Case) -> float:
        if not self.array:
            return 1.0
        entries = case.raw(self.array)[self.position]
        legal = _LEGAL_ACTIONS_OF.get(self.array)
        if self.is_extreme and legal in case.rows:
            entries = entries[case.rows[legal][self.position]]
        return float(entries.min() if self.is_critic else entries.max())

    @property
    def is_critic(self) -> bool:
        return self.array.endswith("critics")

    @property
    def probe(self) -> int:
        """The value to set this variable to, with all others 0, to measure its weight.

        Its sign is such that one entry does not change the maximum or minimum beside it.
        """
        return 1 if self.is_critic else -1

    def __str__(self) -> str:
        if not self.array:
            return ""
        symbol = ARGUMENTS[self.array].symbol or self.array
        indices = [str(index) for index in self.position]
        if self.is_extreme:
            symbol = f"min {symbol}" if self.is_critic else f"max {symbol}"
        if self.in_table:
            return f"{symbol}({', '.join([*indices, '·'] if self.is_extreme else indices)})"
        t, _column, *further = indices
        return symbol + t.translate(_SUBSCRIPTS) + "".join(f"({index})" for index in further)


class _SignedText(NamedTuple):
    is_negative: bool
    text: str  # Without its sign.


@dataclass(frozen=True)
class Formula:
    scalars: tuple[str, ...]  # The names of the rates that the polynomials are in.
    weights: dict[Unknown, Polynomial]

    def evaluate(self, case: Case) -> float:
        """The formula's value on a case of the same shape and with the same ends."""
        rates = [case.scalars[name] for name in self.scalars]
        return sum(
            float(coefficient) * math.prod(map(pow, rates, powers)) * variable.value(case)
            for variable, weight in self.weights.items()
            for powers, coefficient in weight.items()
        )

    def missing_from(self, other: "Formula") -> "Formula":
        """The terms of this formula that `other` does not have with any coefficient."""
        missing = {}
        for variable, weight in self.weights.items():
            present = other.weights.get(variable, {})
            missing[variable] = {
                powers: weight[powers] for powers in weight if powers not in present
            }
        return self._with_nonzero(missing)

    def __sub__(self, other: "Formula") -> "Formula":
        weights = {variable: dict(weight) for variable, weight in self.weights.items()}
        for variable, subtracted in other.weights.items():
            weight = weights.setdefault(variable, {})
            for powers, coefficient in subtracted.items():
                weight[powers] = weight.get(powers, 0) - coefficient
        return self._with_nonzero(weights)

    def _with_nonzero(self, weights: dict[Unknown, Polynomial]) -> "Formula":
        kept = {}
        for variable, weight in weights.items():
            if nonzero := {powers: weight[powers] for powers in weight if weight[powers]}:
                kept[variable] = nonzero
        return Formula(self.scalars, kept)

    def __str__(self) -> str:
        return _sum_text([self._term(*item) for item in self.weights.items()])

    def _term(self, variable: Unknown, weight: Polynomial) -> _SignedText:
        """One variable and its weight, with the weight's common factor in front: γ(1 − λ)·V′₀."""
        by_degree = sorted(weight, key=lambda powers: (sum(powers), powers[::-1]))
        common_powers = tuple(map(min, zip(*weight, strict=True)))
        common_coefficient = weight[by_degree[0]]
        if len({abs(coefficient) for coefficient in weight.values()}) > 1:
            common_coefficient /= abs(common_coefficient)  # Only the sign can go in front.

        factor = self._monomial(common_coefficient, common_powers)
        if len(weight) > 1:
            bracket = []
            for powers in by_degree:
                coefficient = weight[powers] / common_coefficient
                rest = tuple(a - b for a, b in zip(powers, common_powers, strict=True))
                bracket.append(
                    _SignedText(coefficient < 0, self._monomial(coefficient, rest) or "1")
                )
            factor += f"({_sum_text(bracket)})"
        text = "·".join(part for part in (factor, str(variable)) if part)
        return _SignedText(common_coefficient < 0, text or "1")

    def _monomial(self, coefficient: Fraction, powers: Powers) -> str:
        """Such as "2γ²λ", without its sign. It is empty for 1."""
        size = abs(coefficient)
        text = "" if size == 1 else f"{float(size):.6g}"
        if len(text) > _LONGEST_DECIMAL and size.denominator <= _LARGEST_DENOMINATOR:
            text = f"({size})"
        for name, power in zip(self.scalars, powers, strict=True):
            if power > 0:
                text += GREEK[name]
            if power > 1:
                text += str(power).translate(_SUPERSCRIPTS)
        return text


def _sum_text(terms: list[_SignedText]) -> str:
    if not terms:
        return "0"
    first, *others = terms
    text = f"−{first.text}" if first.is_negative else first.text
    for term in others:
        text += f" − {term.text}" if term.is_negative else f" + {term.text}"
    return text


class Formulas(NamedTuple):
    """What one output should be, and what it is. `got` is None if the function is not linear."""

    expected: Formula
    got: Formula | None
