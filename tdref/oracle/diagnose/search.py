"""Finds the fewest known faults that explain the evidence.

`search` tries every single fault, then every pair, each in all of its forms (the ways in which it
can be written). The caller decides whether a hypothesis explains its evidence. If none explains
everything, `search_partial` looks for one fault that explains a part exactly.

A wrong name is worse than none. So all hypotheses that are equally good are kept, and only the
faults that they share are named.

*Declared* faults are those that the user said are intended. Every hypothesis includes them.
A *style* is a correct way to write the code that changes what a fault in it does.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import combinations, product

from tdref.oracle.diagnose.hypotheses import Fault, Hypothesis
from tdref.oracle.plan import Change
from tdref.oracle.references import FAULTS

# Every pair of faults is tried with every form of the declared ones. Above this many such forms,
# pairs take too long.
_MOST_DECLARED_FORMS = 8
_MOST_LISTED = 4  # More alternatives than this do not help a reader.


@dataclass(frozen=True)
class SearchResult:
    """The best hypotheses. It is false if there are none.

    Attributes:
        hypotheses: More than one means that the evidence cannot tell them apart.
        declared: The faults that the user said are intended.
        explains_all: If false, the hypotheses explain only a part of the wrong evidence.
    """

    hypotheses: Sequence[Hypothesis] = ()
    declared: Sequence[str] = ()
    explains_all: bool = True

    def __bool__(self) -> bool:
        return bool(self.hypotheses)

    @property
    def names(self) -> list[str]:
        """The faults that every hypothesis has, without the declared ones."""
        if not self.hypotheses:
            return []
        return [
            name
            for name in self.hypotheses[0].names
            if name not in self.declared and all(name in each.names for each in self.hypotheses)
        ]

    def cannot_tell_which(self, evidence: str) -> list[str]:
        """A hint that lists the alternatives, or no hint if there is only one.

        Args:
            evidence: What was compared, such as "these cases" or "this rollout".
        """
        alternatives = list(dict.fromkeys(" and ".join(each.names) for each in self.hypotheses))
        if len(alternatives) < 2:
            return []
        listed = "; or ".join(alternatives[:_MOST_LISTED])
        return [
            f"More than one explanation fits: {listed}. They give the same numbers on {evidence}, "
            "so tdref cannot tell which is right. Look for each of them in your code."
        ]


def hypotheses(faults: Iterable[Fault], styles: Sequence[Change] = ()) -> Iterator[Hypothesis]:
    """Every combination of these faults' forms, with no style and with each of the styles."""
    faults = list(faults)
    names = tuple(fault.name for fault in faults)
    early = sum(fault.early for fault in faults)  # These come first, and act before the style.
    for changes in product(*(fault.forms for fault in faults)):
        yield Hypothesis(names, changes)
        if early < len(faults):
            for style in styles:
                yield Hypothesis(names, (*changes[:early], style, *changes[early:]))


def hypotheses_named(
    faults: Mapping[str, Fault], names: Iterable[str], styles: Sequence[Change] = ()
) -> Iterator[Hypothesis]:
    """`hypotheses` for the faults with these names, applied in the order of `faults`."""
    wanted = set(names)
    return hypotheses((fault for name, fault in faults.items() if name in wanted), styles)


def with_one_more_fault(
    faults: Mapping[str, Fault], declared: Sequence[str], styles: Sequence[Change]
) -> Iterator[Hypothesis]:
    """Every hypothesis that has the declared faults and one other."""
    for name in faults:
        if name not in declared:
            yield from hypotheses_named(faults, (*declared, name), styles)


def search(
    faults: Mapping[str, Fault],
    match: Callable[[Hypothesis], Hypothesis | None],
    *,
    declared: Sequence[str] = (),
    styles: Sequence[Change] = (),
    most: int = 2,
) -> SearchResult:
    """The hypotheses that explain all the evidence with the fewest undeclared faults.

    Args:
        faults: The faults to try, by name.
        match: Returns the hypothesis, with any fitted numbers, if it explains all the evidence.
            Otherwise it returns None.
        declared: The faults that every hypothesis includes.
        styles: The styles to try with each hypothesis.
        most: The largest number of undeclared faults in one hypothesis.
    """
    undeclared = [name for name in faults if name not in declared]
    if math.prod(len(faults[name].forms) for name in declared) > _MOST_DECLARED_FORMS:
        most = min(most, 1)
    for size in range(1, most + 1):
        matches = []
        for names in combinations(undeclared, size):
            for hypothesis in hypotheses_named(faults, (*declared, *names), styles):
                if matched := match(hypothesis):
                    matches.append(matched)
                    break  # One form is enough to name these faults.
        if matches:
            return SearchResult(_preferred(matches), declared)
    return SearchResult()


def search_partial(
    faults: Mapping[str, Fault],
    explained_by: Callable[[Hypothesis], Sized],
    *,
    declared: Sequence[str] = (),
    styles: Sequence[Change] = (),
) -> SearchResult:
    """The one undeclared fault that explains the most, when `search` has found nothing.

    `explained_by` returns the wrong pieces of evidence that a hypothesis predicts exactly. It must
    return none if the hypothesis mispredicts a piece that was right, or could match by chance.
    """
    candidates = list(with_one_more_fault(faults, declared, styles))
    counts = [len(explained_by(hypothesis)) for hypothesis in candidates]
    most = max(counts, default=0)
    best = {
        hypothesis.names: hypothesis
        for hypothesis, count in zip(candidates, counts, strict=True)
        if count == most and count > 0
    }
    return SearchResult(_preferred(list(best.values())), declared, explains_all=False)


def _preferred(matches: list[Hypothesis]) -> list[Hypothesis]:
    """Leaves out a hypothesis if another is the same but for a fault that it `yields_to`."""
    name_sets = [set(hypothesis.names) for hypothesis in matches]

    def has_better_name(names: set[str]) -> bool:
        return any((names - {name}) | {FAULTS[name].yields_to} in name_sets for name in names)

    return [hypothesis for hypothesis in matches if not has_better_name(set(hypothesis.names))]
