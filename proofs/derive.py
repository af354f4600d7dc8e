"""Derivations: chains of lines that a person can read, each of which the core checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias

from proofs.core.normal import normal
from proofs.core.rules import Assumption, Fact, Hypothesis, assume, induct, join, ring
from proofs.core.terms import Equation, Term, Unproved, Value, Variable, equal, require, term
from proofs.evaluate import Model, Values
from proofs.printing import latex

# (what the line above equals, why, *facts cited). `...` stands for the claim's right side.
Move: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Condition:
    """An assumption, in words too, with values that show that it can be met."""

    words: str
    assumption: Assumption
    example: Values = field(compare=False)

    def at(self, values: Mapping[Variable, Value]) -> Fact:
        assert isinstance(self.assumption, Hypothesis)
        return assume(self.assumption).at(values)


@dataclass(frozen=True)
class Line:
    term: Term
    reason: str


@dataclass(frozen=True)
class Chain:
    """`start` equals each line in turn. In an induction, `case` gives the variable's value."""

    start: Term
    lines: tuple[Line, ...]
    heading: str = ""
    case: Equation | None = None


@dataclass(frozen=True)
class Derivation:
    """A proved equation. `retry` puts another claim through the same proof."""

    title: str
    fact: Fact
    conditions: tuple[Condition, ...]
    chains: tuple[Chain, ...]
    retry: Callable[[Equation], Derivation]
    is_lemma: bool = False

    def __post_init__(self) -> None:
        require(type(self.fact) is Fact, f"{self.title}: the core did not prove this")
        stated = {condition.assumption for condition in self.conditions}
        require(self.fact.assumptions <= stated, f"{self.title}: an assumption is not stated")
        gap = normal(self.claim.left - self.claim.right) if stated else 0
        for condition in self.conditions:
            assumption = condition.assumption
            met = self.model().meets(assumption)
            require(met, f"{self.title}: the example does not show that {condition.words}")
            if isinstance(assumption, Hypothesis):
                assumed = normal(assumption.equation.left - assumption.equation.right)
                require(assumed not in (gap, -gap), f"{self.title}: it assumes its conclusion")

    @property
    def claim(self) -> Equation:
        return self.fact.equation

    def at(self, values: Mapping[Variable, Value]) -> Fact:
        return self.fact.at(values)

    def model(self, seed: int = 0) -> Model:
        """Values that meet all the conditions at once."""
        values = {name: value for c in self.conditions for name, value in c.example.items()}
        return Model(values, seed=seed)


def suppose(
    words: str, equation: Equation, *, for_all: tuple[Variable, ...] = (), example: Values
) -> Condition:
    return Condition(words, Hypothesis(equation, for_all), example)


def nonzero(words: str, value: Term, example: Values) -> Condition:
    """The only way to cancel a division."""
    return suppose(words, equal(value * (1 / value), 1), example=example)


def lemma(derivation: Derivation) -> Derivation:
    return replace(derivation, is_lemma=True)


def derive(
    title: str, claim: Equation, *moves: Move, given: Sequence[Condition] = ()
) -> Derivation:
    """Lead from the claim's left side to its right."""
    fact, chain = _follow(title, claim, moves)
    return Derivation(
        title, fact, tuple(given), (chain,), lambda other: derive(title, other, *moves, given=given)
    )


def restated(title: str, derivation: Derivation, reason: str) -> Derivation:
    """A result in one line, where its derivation repeats one that the reader has seen."""
    return derive(title, derivation.claim, (..., reason, derivation), given=derivation.conditions)


def by_induction(
    title: str,
    claim: Equation,
    *,
    on: Variable,
    base: Sequence[Move],
    step: Callable[[Fact], Sequence[Move]],
    for_all: tuple[Variable, ...] = (),
    given: Sequence[Condition] = (),
) -> Derivation:
    """`step` receives the induction hypothesis, which holds for all values of `for_all`."""

    def attempt(claim: Equation) -> Derivation:
        hypothesis = Hypothesis(claim, for_all)
        least = on.least or 0
        first, opening = _follow(title, claim.at({on: least}), base)
        rest, closing = _follow(title, claim.at({on: on + 1}), step(assume(hypothesis)))
        chains = (
            replace(opening, heading="Base case", case=equal(on, least)),
            replace(closing, heading="Inductive step", case=equal(on, on + 1)),
        )
        return Derivation(title, induct(hypothesis, on, first, rest), tuple(given), chains, attempt)

    return attempt(claim)


def _follow(title: str, claim: Equation, moves: Sequence[Move]) -> tuple[Fact, Chain]:
    lines, facts, above = [], [], claim.left
    for target, reason, *cited in moves:
        line = Line(claim.right if target is ... else term(target), reason)
        try:
            facts.append(ring(Equation(above, line.term), *map(_as_fact, cited)))
        except Unproved as error:
            shown = latex(Equation(above, line.term))
            raise Unproved(f'{title}, at "{reason}": {error} in {shown}') from None
        lines.append(line)
        above = line.term
    require(facts and above == claim.right, f"{title}: the chain stops short of the claim")
    return reduce(join, facts), Chain(claim.left, tuple(lines))


def _as_fact(cited: Fact | Derivation | Condition) -> Fact:
    return cited.at({}) if isinstance(cited, Derivation | Condition) else cited
