"""Scores measured against their group, and values against their batch."""

from contextlib import suppress
from fractions import Fraction
from functools import cache
from math import isqrt
from typing import Any

import tdref
from proofs.core.rules import Fact, inside, ring
from proofs.core.terms import (
    ROOT,
    Function,
    Sum,
    Term,
    Value,
    Variable,
    define,
    equal,
    operation,
    term,
)
from proofs.derive import Condition, Derivation, Move, derive, nonzero, suppose
from proofs.evaluate import Valuation
from proofs.order import in_range
from proofs.predictions import Given, predicts
from proofs.rows import any_carries, array, require_same, row_of, scalar
from proofs.running import run
from proofs.sums import picked, summed
from proofs.theorem import Part, theorem
from proofs.theorems.notation import i, j, n
from proofs.theorems.tokens import mask
from tdref.engines.estimator import Estimator
from tdref.maths import groups as code

R, X = array("scores"), Function("X_#1")
ddof, eps, shift = scalar("ddof"), scalar("eps"), Variable(r"\mathrm{shift}")
rough_total, _hole = Variable(r"\mathrm{total}"), Variable("v")


def nearest_root(value: Fraction) -> Fraction:
    """Exact for the square of a fraction, and otherwise good to 80 digits."""
    value = max(Fraction(value), Fraction(0))
    return Fraction(
        isqrt(value.numerator * value.denominator * 10**160), value.denominator * 10**80
    )


_EXAMPLE: dict[Any, Any] = {n: 3, ddof: 1, eps: 0, i: 1, ROOT: nearest_root, mask: [1, 1, 1]}
_EXAMPLE |= {R: [1, 3, 5], X: [1, 3, 5]}
_KEPT = r"_{\mathrm{k}}"  # Marks the statistics of a group whose mask leaves some scores out.


@cache
def _defined(shown: str, value: Term) -> Term:
    return define(shown, (), value)()


class Group:
    """An estimator's row on n members. Its first total may be any number, as after rounding."""

    def __init__(
        self, estimator: Estimator, entry: Term, name: str, label: str = "", masked: bool = False
    ) -> None:
        self.estimator, self.entry, self._name, self._label = estimator, entry, name, label
        self.kept = mask(i) if masked else term(1)
        self.masked = masked
        count_label = label if label == _KEPT else ""
        self.count = _defined(rf"\mathrm{{count}}{count_label}", self.total(self.kept))
        self.mean = self._named("mean", self.total(self.kept * entry) / self.count)
        squares = self.total(self.kept * (entry - self.mean) ** 2)
        self.variance = self._named("var", squares / (self.count - ddof))
        self.counted = nonzero("there is a member", self.count, _EXAMPLE)

    def _named(self, word: str, value: Term) -> Term:
        return _defined(rf"\mathrm{{{word}}}{self._label}", value)

    def total(self, value: Term) -> Term:
        return Sum(j, n, value.at({i: j}))

    def _row(self, *sums: Value) -> list[Term]:
        entry = {self.estimator.row.names[0]: self.entry}
        return row_of(self.estimator, *sums, at=i, mask=mask(i) if self.masked else True, **entry)

    def closed(self, title: str, formula: Term, *given: Condition) -> Derivation:
        """The row's result is the formula, in which `_hole` stands for the variance."""
        anything = any_carries(self.estimator)
        rough = self.entry - anything[1] / anything[0]
        adds = [self.kept * value for value in (1, self.entry, rough, rough * rough)]
        require_same(
            self._row(*anything)[1:], adds, "a row adds something else to its group's sums"
        )
        first = self._row(self.count, rough_total, *anything[2:])
        residue, squares = map(self._named, ("residue", "squares"), map(self.total, first[3:]))
        output = self._row(self.count, rough_total, residue, squares)[0]
        result = define(rf"A^{{\mathrm{{{self._name}}}}}_#1", (i,), output)
        computed = run(code.variance, self.count, residue, squares, ddof)
        same = ring(equal(computed, self.variance), self.counted.at({}))
        moves: list[Move] = [
            (formula.at({_hole: computed}), "the residue corrects the first mean", self.counted)
        ]
        if _hole in formula.free:
            moves += [(..., "and the first squares", inside(formula, _hole, same))]
        claim = equal(result(i), formula.at({_hole: self.variance}))
        return derive(title, claim, *moves, given=[self.counted, *given])

    def sums_to_zero(self, title: str, closed: Derivation) -> Derivation:
        return derive(
            title,
            equal(self.total(closed.claim.left), 0),
            (self.total(closed.claim.right), closed.title, self.each(closed.fact)),
            (..., "the distances from the mean sum to 0", self.counted),
            given=closed.conditions,
        )

    def each(self, fact: Fact) -> Fact:
        return summed(fact.at({i: j}), j, n)


def _spread(group: Group, deviation: Term) -> list[Condition]:
    return [
        nonzero("the variance is defined", group.count - ddof, _EXAMPLE),
        nonzero("the divisor is not 0", deviation.at({_hole: group.variance}), _EXAMPLE),
    ]


def _grpo(title: str, group: Group) -> Derivation:
    deviation = ROOT(_hole) + eps
    centred = group.entry - group.mean
    if group.masked:
        centred = group.kept * centred
    return group.closed(title, centred / deviation, *_spread(group, deviation))


@theorem(
    "E5",
    "GRPO's advantages sum to 0 in each group, and a shift of the scores changes nothing",
    about=[tdref.grpo_advantages],
    steps=[code.centred_row, code.grpo_row, code.variance],
    ties=["test_grpo", "test_groups_of_any_size"],
)
def grpo() -> list[Part]:
    """The code finds a rough mean first, and then the mean of what that leaves. So the first total
    may be wrong by any amount, and the result is still the score minus the true mean. The
    subscript k marks a statistic of the scores that a mask keeps."""
    plain, group = Group(code.CENTRED, R(i), "centred"), Group(code.GRPO, R(i), "GRPO")
    centred, closed = plain.closed("Without scaling", R(i) - plain.mean), _grpo("GRPO", group)
    shifted = Group(code.GRPO, R(i) + shift, "shifted", r"_{\mathrm{s}}")
    moved = _grpo("", shifted)
    same_spread = ring(equal(shifted.variance, group.variance), group.counted.at({}))
    formula = (R(i) - group.mean) / (ROOT(_hole) + eps)
    unmoved = derive(
        "A shift changes nothing",
        equal(moved.claim.left, closed.claim.left),
        (moved.claim.right, "GRPO, with the shift added to each score", moved),
        (formula.at({_hole: shifted.variance}), "the mean is shifted too", group.counted),
        (closed.claim.right, "the variance does not move", inside(formula, _hole, same_spread)),
        (..., "GRPO", closed),
        given=closed.conditions,
    )
    kept = Group(code.CENTRED, R(i), "centred,kept", _KEPT, masked=True)
    left_out = [
        kept.closed("Without scaling, with a mask", mask(i) * (R(i) - kept.mean)),
        _grpo("GRPO, with a mask", Group(code.GRPO, R(i), "GRPO,kept", _KEPT, masked=True)),
    ]
    return [centred, closed, group.sums_to_zero("The group's sum", closed), unmoved, *left_out]


@theorem(
    "E6",
    "RLOO's baseline leaves its own sample out, and scales the centred score by n/(n − 1)",
    about=[tdref.rloo_advantages],
    steps=[code.rloo_row],
    ties=["test_rloo", "test_groups_of_any_size"],
)
def rloo() -> list[Part]:
    """The baseline of sample i is the mean of the other scores. It does not use that sample's
    score. That it then adds no bias is not proved here: the baseline is random, so that needs
    independent samples, and B12 covers only a fixed one. The subscript k marks a statistic of the
    scores that a mask keeps."""
    group = Group(code.RLOO, R(i), "RLOO")
    others = nonzero("there is another member", group.count - 1, _EXAMPLE)
    scaled = group.closed("RLOO", group.count / (group.count - 1) * (R(i) - group.mean), others)
    member = suppose("i is a member", in_range(i, n), example=_EXAMPLE)
    rest = Sum(j, n, (1 - operation("=", j, i)) * R(j))
    left_out = derive(
        "The baseline",
        equal(R(i) - rest / (group.count - 1), scaled.claim.left),
        (
            R(i) - (group.total(R(i)) - R(i)) / (group.count - 1),
            "the others' total is the group's, minus this score",
            picked(j, R(j), member.at({})),
        ),
        ((group.count * R(i) - group.total(R(i))) / (group.count - 1), "one fraction", others),
        (scaled.claim.right, "definition of the mean", group.counted),
        (..., "this is what the code computes", scaled),
        given=[*scaled.conditions, member],
    )
    return [scaled, left_out, _masked_rloo()]


def _masked_rloo() -> Derivation:
    group = Group(code.RLOO, R(i), "RLOO,kept", _KEPT, masked=True)
    others = nonzero("another member is kept", group.count - 1, _EXAMPLE)
    formula = mask(i) * group.count / (group.count - 1) * (R(i) - group.mean)
    return group.closed("RLOO, with a mask", formula, others)


def _whitened(title: str, group: Group) -> Derivation:
    deviation = ROOT(_hole + eps)
    formula = mask(i) * (group.entry - group.mean) / deviation
    return group.closed(title, formula, *_spread(group, deviation))


@theorem(
    "E7",
    "Whitened values have mean 0, and at eps = 0 variance 1, whatever the padding holds",
    about=[tdref.whiten],
    steps=[code.whitened_row],
    ties=["test_whitening"],
)
def whitening() -> list[Part]:
    """The sums run over kept entries alone, and a masked entry gets 0. All that is assumed of the
    square root is that its square is the variance."""
    group, padding = Group(code.WHITENED, X(i), "white", masked=True), Function(r"\mathrm{pad}_#1")
    closed = _whitened("Whitening", group)
    with_padding = X(i) + (1 - mask(i)) * padding(i)
    padded = _whitened(
        "", Group(code.WHITENED, with_padding, "padded", r"_{\mathrm{p}}", masked=True)
    )
    unread = derive(
        "Padding changes nothing",
        equal(padded.claim.left, closed.claim.left),
        (..., "each use of a value is masked"),
        given=closed.conditions,
    )
    exact, deviation = closed.at({eps: 0}), ROOT(group.variance)
    is_root = suppose("the root is a root", equal(deviation**2, group.variance), example=_EXAMPLE)
    divides = nonzero("the values differ", deviation, _EXAMPLE)
    squares = inside(_hole**2, _hole, exact)
    unit = derive(
        "The variance",
        equal(group.total(squares.equation.left) / (group.count - ddof), 1),
        (group.variance * (1 / deviation) ** 2, "whitening, at eps = 0", group.each(squares)),
        (deviation**2 * (1 / deviation) ** 2, "the root is a root", is_root),
        (..., "cancel", divides),
        given=[*closed.conditions[:2], is_root, divides],
    )
    return [closed, group.sums_to_zero("The sum", closed), unit, unread]


def _by_group(given: Given, proved: Derivation, ids: list[Any]) -> list[Any]:
    results = [0] * len(ids)
    for id in set(ids):
        members = [row for row in given.rows if ids[row] == id]
        values = given.values | {mask: [1] * len(ids), n: len(members), ROOT: nearest_root}
        lists = {R: given.values[R], X: given.values[array("values")], mask: given.values[mask]}
        values |= {f: [entries[row] for row in members] for f, entries in lists.items() if entries}
        with suppress(ZeroDivisionError):  # With nothing to divide by, the code returns 0.
            for place, row in enumerate(members):
                results[row] = Valuation(values)(proved.claim.right, {i: place})
    return results


@predicts(tdref.grpo_advantages, own_tie=True)
def _grpo_advantages(given: Given) -> list[Any]:
    title = "GRPO" if given.arguments["scale"] else "Without scaling"
    return _by_group(given, grpo[f"{title}, with a mask"], given.arguments["groups"])


@predicts(tdref.rloo_advantages, own_tie=True)
def _rloo_advantages(given: Given) -> list[Any]:
    return _by_group(given, rloo["RLOO, with a mask"], given.arguments["groups"])


@predicts(tdref.whiten, own_tie=True)
def _whiten(given: Given) -> list[Any]:
    return _by_group(given, whitening["Whitening"], [0] * len(given.rows))
