"""Finds the fewest faults that explain the evidence. A wrong name is worse than none."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import combinations, product

from tdref.oracle.diagnose.hypotheses import Fault, Hypothesis
from tdref.oracle.plan import Change
from tdref.oracle.references import FAULTS

_MOST_DECLARED_FORMS = 8  # Each multiplies the pairs to try.


@dataclass(frozen=True)
class Found:
    """The best hypotheses. Several mean that the evidence cannot tell them apart."""

    hypotheses: Sequence[Hypothesis] = ()
    declared: Sequence[str] = ()
    whole: bool = True  # If not, they leave a difference that has no name.

    @classmethod
    def of(
        cls, hypotheses: Sequence[Hypothesis], declared: Sequence[str] = (), whole: bool = True
    ) -> "Found":
        """These hypotheses, less those that another one says better."""
        rivals = [set(hypothesis.names) for hypothesis in hypotheses]
        kept = [
            hypothesis
            for hypothesis, names in zip(hypotheses, rivals, strict=True)
            if not any(names - {name} | {FAULTS[name].yields_to} in rivals for name in names)
        ]
        return cls(kept, declared, whole)

    def __bool__(self) -> bool:
        return bool(self.hypotheses)

    @property
    def names(self) -> list[str]:
        """The undeclared faults that every hypothesis shares."""
        first = self.hypotheses[0].names if self.hypotheses else ()
        shared = (name for name in first if all(name in each.names for each in self.hypotheses))
        return [name for name in shared if name not in self.declared]


def hypotheses(faults: Iterable[Fault], styles: Sequence[Change] = ()) -> Iterator[Hypothesis]:
    """Every way to write these faults together, plainly or in one of the styles."""
    faults = list(faults)
    names, early = tuple(fault.name for fault in faults), sum(fault.early for fault in faults)
    for changes in product(*(fault.forms for fault in faults)):
        yield Hypothesis(names, changes)
        for style in styles if early < len(faults) else ():
            yield Hypothesis(names, (*changes[:early], style, *changes[early:]))


def _written(
    faults: Mapping[str, Fault], names: Sequence[str], styles: Sequence[Change]
) -> Iterator[Hypothesis]:
    return hypotheses((fault for name, fault in faults.items() if name in names), styles)


def singles(
    faults: Mapping[str, Fault], declared: Sequence[str], styles: Sequence[Change]
) -> Iterator[Hypothesis]:
    """Every hypothesis with one fault besides those declared."""
    for name in faults:
        if name not in declared:
            yield from _written(faults, (*declared, name), styles)


def search(
    faults: Mapping[str, Fault],
    match: Callable[[Hypothesis], Hypothesis | None],
    *,
    declared: Sequence[str] = (),
    styles: Sequence[Change] = (),
    most: int = 2,
) -> Found:
    """The hypotheses with the fewest faults besides those declared, and at most `most` of them.

    `match` returns a hypothesis, with any numbers filled in, if it explains all the evidence.
    """
    undeclared = [name for name in faults if name not in declared]
    if math.prod(len(faults[name].forms) for name in declared) > _MOST_DECLARED_FORMS:
        most = min(most, 1)
    for size in range(1, most + 1):
        firsts = (
            next(filter(None, map(match, _written(faults, (*declared, *names), styles))), None)
            for names in combinations(undeclared, size)
        )
        if found := list(filter(None, firsts)):
            return Found.of(found, declared)
    return Found()


def in_part(
    faults: Mapping[str, Fault],
    mends: Callable[[Hypothesis], Sized],
    *,
    declared: Sequence[str] = (),
    styles: Sequence[Change] = (),
) -> Found:
    """The one further fault that explains the most, where no hypothesis explains everything.

    `mends` returns the wrong pieces of evidence that a hypothesis explains exactly. There must be none
    if it spoils a right piece, or if it could explain so few by luck.
    """
    scored = [
        (len(mends(hypothesis)), hypothesis) for hypothesis in singles(faults, declared, styles)
    ]
    most = max((count for count, _ in scored), default=0)
    best = {hypothesis.names: hypothesis for count, hypothesis in scored if count == most > 0}
    return Found.of(list(best.values()), declared, whole=False)
