"""Derivations: chains of lines that a person can read, each of which the core checks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, TypeAlias

from proofs.core.limits import Bounded
from proofs.core.rules import Assumption, Fact, Supposition, assume, induct, join
from proofs.core.terms import Equation, Term, Unproved, Value, Variable, equal, require, term
from proofs.evaluate import Valuation, Values
from proofs.guards import is_instance, require_readable
from proofs.order import Relation, compare, follows, related, sides
from proofs.printing import latex
from proofs.witness import is_met

# (the next line, why, *facts cited). `...` stands for the claim's right side. Where the claim is
# an inequality, a line that cites one is at least the line above. Any other is equal to it.
Move: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Condition:
    """An assumption, in words too, with values that show that it can be met.

    The tests evaluate each line at the `example`. Where that is too intricate to be shown to meet
    the condition at every index, the `witness` replaces some of its values with simpler ones.
    A lesson names routine conditions together, by what they are `part_of`.
    """

    words: str
    assumption: Assumption
    example: Values = field(compare=False)
    witness: Values = field(compare=False, default_factory=dict)
    part_of: str = field(compare=False, default="")

    def at(self, values: Mapping[Variable, Value]) -> Fact:
        assert not isinstance(self.assumption, Bounded)
        return assume(self.assumption).at(values)


@dataclass(frozen=True)
class Line:
    term: Term
    reason: str
    relation: Relation = "="


@dataclass(frozen=True)
class Chain:
    """`start` leads to each line in turn. In an induction, `case` gives the variable's value."""

    start: Term
    lines: tuple[Line, ...]
    heading: str = ""
    case: Equation | None = None


@dataclass(frozen=True)
class Derivation:
    """A proved claim. `retry` puts another claim through the same proof."""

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
        require_readable(self.terms())
        witness = self._example() | {
            name: value for c in self.conditions for name, value in c.witness.items()
        }
        for condition in self.conditions:
            assumption = condition.assumption
            met = is_met(assumption, witness)
            require(met, f"{self.title}: the example does not show that {condition.words}")
            circular = isinstance(assumption, Supposition) and is_instance(self.claim, assumption)
            require(not circular, f"{self.title}: it assumes its conclusion")

    def terms(self) -> Iterator[Term]:
        """All that a reader is shown."""
        yield from (self.claim.left, self.claim.right)
        yield from (line.term for chain in self.chains for line in chain.lines)
        for assumption in (condition.assumption for condition in self.conditions):
            if isinstance(assumption, Bounded):
                yield assumption.function(*assumption.function.parameters)
            else:
                yield from (assumption.equation.left, assumption.equation.right)
                yield from getattr(assumption, "for_all", ())

    @property
    def claim(self) -> Equation:
        return self.fact.equation

    def at(self, values: Mapping[Variable, Value]) -> Fact:
        return self.fact.at(values)

    def model(self, seed: int = 0) -> Valuation:
        """Values that meet all the conditions at once."""
        return Valuation(self._example(), seed=seed)

    def _example(self) -> dict[Any, Any]:
        return {name: value for c in self.conditions for name, value in c.example.items()}


def suppose(
    words: str,
    equation: Equation,
    *,
    for_all: tuple[Variable, ...] = (),
    example: Values,
    witness: Values | None = None,
    part_of: str = "",
) -> Condition:
    return Condition(words, Supposition(equation, for_all), example, witness or {}, part_of)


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
        hypothesis = Supposition(claim, for_all)
        least = on.least or 0
        first, opening = _follow(title, claim.at({on: least}), base)
        rest, closing = _follow(title, claim.at({on: on + 1}), step(assume(hypothesis)))
        chains = (
            replace(opening, heading="Base case", case=equal(on, least)),
            replace(closing, heading="Inductive step", case=equal(on, on + 1)),
        )
        return Derivation(title, induct(hypothesis, on, first, rest), tuple(given), chains, attempt)

    return attempt(claim)


def chained(claim: Equation, *moves: Move) -> Fact:
    """A chain that is checked and not shown."""
    return _follow("", claim, moves)[0]


def _follow(title: str, claim: Equation, moves: Sequence[Move]) -> tuple[Fact, Chain]:
    start, overall, end = sides(claim)
    lines, facts, above = [], [], start
    for target, reason, *cited in moves:
        cited = list(map(_as_fact, cited))
        grows = overall == "≤" and any(sides(fact.equation)[1] == "≤" for fact in cited)
        line = Line(end if target is ... else term(target), reason, "≤" if grows else "=")
        move = related(above, line.relation, line.term)
        try:
            facts.append(follows(move, *cited))
        except Unproved as error:
            raise Unproved(f'{title}, at "{reason}": {error} in {latex(move)}') from None
        lines.append(line)
        above = line.term
    require(facts and above == end, f"{title}: the chain stops short of the claim")
    fact = reduce(join, facts) if overall == "=" else compare(claim, *facts)
    return fact, Chain(start, tuple(lines))


def _as_fact(cited: Fact | Derivation | Condition) -> Fact:
    return cited.at({}) if isinstance(cited, Derivation | Condition) else cited
