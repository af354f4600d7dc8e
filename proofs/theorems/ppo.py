"""PPO's clipped objective for one sample."""

from fractions import Fraction

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Term, Variable, at_most, define, equal
from proofs.derive import Condition, Derivation, derive, lemma, suppose
from proofs.extremes import extreme, maximum, minimum, of_both, ordered
from proofs.order import both_ways, by_cases, compare, sides, times
from proofs.running import run
from proofs.theorem import Counterexample, Part, slip, theorem
from tdref.maths.ppo import clipped_ratio, ppo_objective

ratio, advantage = Variable("ρ"), Variable("A")
clip_low, clip_high = Variable(r"ε_{\mathrm{low}}"), Variable(r"ε_{\mathrm{high}}")
# An action's probability under the old policy, and how much the new policy adds to it.
old, change = Variable(r"π_{\mathrm{old}}"), Variable(r"π_{\mathrm{add}}")

low, high = 1 - clip_low, 1 + clip_high
capped = minimum(ratio, high)
nearest = maximum(capped, low)
clipped = define(r"\mathrm{clip}(#1)", (ratio,), nearest)
smaller = minimum(ratio * advantage, clipped(ratio) * advantage)
objective = define(r"J(#1)", (ratio,), smaller)

_CLIPS = {clip_low: Fraction(1, 5), clip_high: Fraction(1, 4)}
bounds_in_order = suppose(
    "the lower bound is at most the upper bound", at_most(low, high), example=_CLIPS
)
good = suppose("the advantage is at least 0", at_most(0, advantage), example={advantage: 2})
bad = suppose("the advantage is at most 0", at_most(advantage, 0), example={advantage: -2})


def _ratio_is(words: str, left: Term, right: Term, example: Fraction | int) -> Condition:
    values = _CLIPS | {ratio: example}
    return suppose(f"the ratio is {words}", at_most(left, right), example=values)


def _factored(extremum: Term, sign: Condition) -> Fact:
    """J(ρ) = `extremum`·A, for the minimum or maximum of ρ and clip(ρ) that A's sign picks."""

    def cite(case: Fact) -> list[Fact]:
        less, _, more = sides(case.equation)
        if sign is bad:  # Multiplying by it reverses the order.
            less, more = more, less
        products = compare(at_most(less * advantage, more * advantage), times(sign.at({}), case))
        return [*ordered(case), *ordered(products)]

    return by_cases(equal(objective(ratio), extremum * advantage), ratio, nearest, cite)


def _chain(first: Fact, second: Fact) -> Fact:
    """From a ≤ b and b ≤ c, a ≤ c."""
    return compare(at_most(sides(first.equation)[0], sides(second.equation)[2]), first, second)


def _only_the_upper_bound_is_left() -> Fact:
    """min(ρ, clip(ρ)) = min(ρ, 1 + ε_high)."""
    both = minimum(ratio, nearest)
    nearest_is_low_enough = of_both(extreme(capped, 1), bounds_in_order.at({}))
    at_most_capped = of_both(extreme(both, 0), _chain(extreme(both, 1), nearest_is_low_enough))
    return both_ways(at_most_capped, of_both(extreme(capped, 0), extreme(nearest, 0)))


def _only_the_lower_bound_is_left() -> Fact:
    """max(ρ, clip(ρ)) = max(ρ, 1 − ε_low)."""
    both, raised = maximum(ratio, nearest), maximum(ratio, low)
    nearest_is_below = of_both(_chain(extreme(capped, 0), extreme(raised, 0)), extreme(raised, 1))
    raised_is_below = of_both(extreme(both, 0), _chain(extreme(nearest, 1), extreme(both, 1)))
    return both_ways(of_both(extreme(raised, 0), nearest_is_below), raised_is_below)


def _by_sign() -> tuple[Derivation, Derivation]:
    least, greatest = minimum(ratio, clipped(ratio)), maximum(ratio, clipped(ratio))
    for_good = derive(
        "A good action",
        equal(objective(ratio), capped * advantage),
        (least * advantage, "the smaller ratio gives the smaller product", _factored(least, good)),
        (..., "the lower bound can only raise a ratio", _only_the_upper_bound_is_left()),
        given=[good, bounds_in_order],
    )
    for_bad = derive(
        "A bad action",
        equal(objective(ratio), maximum(ratio, low) * advantage),
        (
            greatest * advantage,
            "the larger ratio gives the smaller product",
            _factored(greatest, bad),
        ),
        (..., "the upper bound can only lower a ratio", _only_the_lower_bound_is_left()),
        given=[bad],
    )
    return for_good, for_bad


def _on_one_side(title: str, form: Derivation, side: Condition, factor: Term) -> Derivation:
    return derive(
        title,
        equal(objective(ratio), factor * advantage),
        (form.claim.right, form.title.lower(), form),
        (..., side.words, *ordered(side.at({}))),
        given=[*form.conditions, side],
    )


@theorem(
    "P1",
    "PPO's objective is at most ρ·A: it is constant past the bound that A favours, and else ρ·A",
    about=[tdref.ppo_loss],
    steps=[ppo_objective, clipped_ratio],
    ties=["test_ppo_objective", "test_ppo_on_each_side_of_a_bound"],
)
def clipped_objective() -> list[Part]:
    """J is the objective of one sample, and the loss is minus its mean. The sign of the advantage
    A leaves one bound. Past it J is constant, and before it J is ρ·A, whose slope in ρ is A."""
    for_good, for_bad = _by_sign()
    above = _ratio_is("at least the upper bound", high, ratio, 2)
    not_above = _ratio_is("at most the upper bound", ratio, high, Fraction(1, 2))
    below = _ratio_is("at most the lower bound", ratio, low, Fraction(1, 2))
    not_below = _ratio_is("at least the lower bound", low, ratio, 2)
    code = run(ppo_objective, ratio, advantage, clip_low, clip_high)
    return [
        lemma(derive("The code", equal(code, objective(ratio)), (..., "max(a, b) = −min(−a, −b)"))),
        for_good,
        for_bad,
        derive(
            "A pessimistic bound",
            at_most(objective(ratio), ratio * advantage),
            (smaller, "definition of J"),
            (..., "a minimum is at most each of its terms", extreme(smaller, 0)),
        ),
        _on_one_side("A good action that has risen enough", for_good, above, high),
        _on_one_side("Any other good action", for_good, not_above, ratio),
        _on_one_side("A bad action that has fallen enough", for_bad, below, low),
        _on_one_side("Any other bad action", for_bad, not_below, ratio),
    ]


def _unclipped(at_least_low: Fact, at_most_high: Fact) -> list[Fact]:
    """For a ratio ρ within the bounds, facts from which J(ρ) = ρ·A follows."""
    inside = sides(at_most_high.equation)[0]
    capped_here, nearest_here = capped.at({ratio: inside}), nearest.at({ratio: inside})
    not_lowered = compare(at_most(inside, capped_here), *ordered(at_most_high))
    same = both_ways(
        of_both(extreme(capped_here, 0), at_least_low),
        _chain(not_lowered, extreme(nearest_here, 0)),
    )
    return ordered(compare(at_most(inside * advantage, nearest_here * advantage), same))


@theorem(
    "P2",
    "Near the old policy, PPO's objective changes as the policy gradient says",
    about=[tdref.ppo_loss],
    ties=["test_ppo_near_the_old_policy"],
)
def near_the_old_policy() -> list[Part]:
    """Add π_add to an action's probability, so little that its ratio stays within the bounds.
    J changes by A·π_add/π_old. To first order π_add/π_old is the change in log π."""
    moved = 1 + change / old
    example = _CLIPS | {old: Fraction(1, 2), change: Fraction(1, 20)}
    within = "the old and the new ratio lie within the bounds"
    conditions = [
        suppose(words, claim, example=example, part_of=within)
        for words, claim in [
            ("the lower bound is at most 1", at_most(low, 1)),
            ("the upper bound is at least 1", at_most(1, high)),
            ("the new ratio is at least the lower bound", at_most(low, moved)),
            ("the new ratio is at most the upper bound", at_most(moved, high)),
        ]
    ]
    facts = [condition.at({}) for condition in conditions]
    possible = suppose(
        "the old policy could take the action", equal(old * (1 / old), 1), example=example
    )
    return [
        derive(
            "The policy gradient",
            equal(objective(moved) - objective(1), advantage * (change / old)),
            (
                moved * advantage - objective(1),
                "the new ratio is not clipped",
                *_unclipped(*facts[2:]),
            ),
            (moved * advantage - advantage, "nor is a ratio of 1", *_unclipped(*facts[:2])),
            (..., "subtract"),
            given=[possible, *conditions],
        )
    ]


@slip("S15", "Clipping the ratio is enough, with no minimum", corrected_by=clipped_objective)
def clipping_alone() -> list[Part]:
    """A bad action whose probability has doubled should be pushed back. The clipped term alone is
    constant there, so it would stay."""
    claim = equal(clipped(ratio) * advantage, objective(ratio))
    values = _CLIPS | {ratio: 2, advantage: -1}
    return [Counterexample("A bad action that became more likely", claim, values)]
