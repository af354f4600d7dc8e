"""A theorem as an object: what it says, why it holds, and which code it is about."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

from proofs.core.terms import Apply, Equation, Function, Term, require
from proofs.derive import Condition, Derivation
from proofs.evaluate import Valuation, Values
from proofs.guards import require_distinct, require_readable
from proofs.printing import equations_of, latex_values

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Instance:
    """A claim at exact values. Entries that `given` leaves out of a list or dict are 0."""

    title: str
    claim: Equation
    given: Values

    @cached_property
    def sides(self) -> tuple[Any, Any]:
        model = Valuation(self.given)
        return model(self.claim.left), model(self.claim.right)


@dataclass(frozen=True)
class Example(Instance):
    def __post_init__(self) -> None:
        require(self.sides[0] == self.sides[1], f"{self.title}: the sides are {self.sides}")


@dataclass(frozen=True)
class Counterexample(Instance):
    def __post_init__(self) -> None:
        require(self.sides[0] != self.sides[1], f"{self.title}: the claim holds at these values")


@dataclass(frozen=True)
class FiniteCheck:
    """Agreement on finitely many instances, which is no proof. Each is a pair of values."""

    title: str
    pairs: tuple[tuple[Any, Any], ...]

    def __post_init__(self) -> None:
        require(self.pairs, f"{self.title}: there is nothing to check")
        for left, right in self.pairs:
            if left != right:
                require(False, f"{self.title}: {left} is not {right}")


def check(title: str, pairs: Iterable[tuple[Any, Any]]) -> FiniteCheck:
    return FiniteCheck(title, tuple(pairs))


Part: TypeAlias = Derivation | Example | Counterexample | FiniteCheck
Code: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, eq=False)
class Theorem:
    """A theorem or a slip. Reading `parts`, or anything drawn from them, runs the proof.

    `about` holds tdref's public functions, and `steps` the step functions that the proof runs.
    """

    id: str
    title: str
    build: Callable[[], Sequence[Part]]
    about: tuple[Code, ...]
    steps: tuple[Code, ...]
    tie_names: tuple[str, ...]
    corrected_by: Theorem | None

    @property
    def summary(self) -> str:
        return " ".join((inspect.getdoc(self.build) or "").split())

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """Lemmas, results, examples, counterexamples and checks, in reading order."""
        return tuple(self.build())

    @property
    def results(self) -> list[Derivation]:
        return [part for part in self.parts if isinstance(part, Derivation) and not part.is_lemma]

    @property
    def counterexamples(self) -> list[Counterexample]:
        return [part for part in self.parts if isinstance(part, Counterexample)]

    @property
    def verdict(self) -> Literal["proved", "refuted", "checked"]:
        """Drawn from the parts, never declared. Raises `Unproved` if any part fails."""
        require_distinct(self._functions)
        defining = (
            equation for function in self.definitions for equation in equations_of(function)
        )
        for equation in (*defining, *(p.claim for p in self.parts if isinstance(p, Instance))):
            require_readable((equation.left, equation.right))
        is_slip = self.corrected_by is not None
        require(bool(self.counterexamples) == is_slip, "slips, and they alone, are refuted")
        if is_slip:
            return "refuted"
        if any(isinstance(part, FiniteCheck) for part in self.parts):
            return "checked"
        require(self.results, "nothing is proved")
        return "proved"

    @property
    def statement(self) -> list[Equation]:
        """What is proved or, for a slip, what is wrongly claimed."""
        return list(dict.fromkeys(part.claim for part in self.counterexamples or self.results))

    @property
    def conditions(self) -> list[Condition]:
        """The conditions of all results together. Each result also carries its own."""
        return list(dict.fromkeys(c for result in self.results for c in result.conditions))

    @cached_property
    def _functions(self) -> list[Function]:
        return list(_functions_in(term for part in self.parts for term in _terms_of(part)))

    @property
    def definitions(self) -> list[Function]:
        """The defined functions that the parts mention, each after those that it uses."""
        return [function for function in self._functions if function.formulas]

    @property
    def ranges(self) -> list[str]:
        """TeX that says which of the other functions are flags, and which count."""
        return [latex_values(f) for f in self._functions if not f.formulas and f.values != "real"]

    @property
    def ties(self) -> list[str]:
        """The pytest ids of the tests that compare the numeric code with these results."""
        missing = set(self.tie_names) - set(_tie_tests())
        require(not missing, f"{self.id} names tests that do not exist: {sorted(missing)}")
        return [_tie_tests()[name] for name in self.tie_names]

    def __getitem__(self, title: str) -> Derivation:
        (found,) = (p for p in self.parts if isinstance(p, Derivation) and p.title == title)
        return found


def theorem(
    id: str,
    title: str,
    *,
    about: Sequence[Code] = (),
    steps: Sequence[Code] = (),
    ties: Sequence[str] = (),
    corrected_by: Theorem | None = None,
) -> Callable[[Callable[[], Sequence[Part]]], Theorem]:
    """Make a theorem of a function that returns its parts. The docstring is its summary."""
    return lambda build: Theorem(
        id, title, build, tuple(about), tuple(steps), tuple(ties), corrected_by
    )


def slip(
    id: str, title: str, *, corrected_by: Theorem
) -> Callable[[Callable[[], Sequence[Part]]], Theorem]:
    """A wrong claim. It concerns the code of the theorem that corrects it."""
    return theorem(id, title, about=corrected_by.about, corrected_by=corrected_by)


def _terms_of(part: Part) -> Iterator[Term]:
    if isinstance(part, Derivation):
        yield from part.terms()
    elif isinstance(part, Instance):
        yield from (part.claim.left, part.claim.right)


def _functions_in(terms: Iterable[Term]) -> dict[Function, None]:
    found: dict[Function, None] = {}
    for part in (part for term in terms for part in term.walk()):
        if isinstance(part, Apply) and part.function not in found:
            found |= _functions_in(part.function.formulas) | {part.function: None}
    return found


@cache
def _tie_tests() -> dict[str, str]:
    return {
        name: f"{path.relative_to(ROOT).as_posix()}::{name}"
        for path in sorted(ROOT.glob("tests/ties/test_*.py"))
        for name in re.findall(r"^def (test_\w+)", path.read_text("utf-8"), re.MULTILINE)
    }
