"""Targets that are distributions of the return."""

from typing import Any

import tdref
from proofs.core.rules import Fact, inside, ring
from proofs.core.terms import (
    Argmax,
    Function,
    Max,
    Sum,
    Term,
    Variable,
    at_most,
    define,
    equal,
    operation,
    term,
)
from proofs.derive import Condition, Derivation, by_induction, derive, lemma, nonzero, suppose
from proofs.extremes import attained, maximum, minimum, of_both, ordered
from proofs.order import below, by_cases, compare, reciprocal, sides, weakened
from proofs.rows import any_carries, array, require_same, row_of
from proofs.running import run
from proofs.sums import counted, summed, swapped, termwise
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import an_action
from proofs.theorems.bootstraps import one_step
from proofs.theorems.notation import HALF, a, actions, gamma, i, j, n, r, t, terminated, unread
from tdref.maths.control_steps import quantile_weight
from tdref.maths.distributions import CATEGORICAL, QUANTILE, atom_row, share_above
from tdref.maths.returns import RETURNS

# The atoms are z₀ to zₙ, and p is the next state's distribution over them.
z, p, u, _hole = array("atoms"), Function(r"\mathrm{mass}(#1)"), Variable("u"), Variable("v")
place = define(
    r"\mathrm{moved}(#1)", (j,), row_of(CATEGORICAL, unread, unread, atoms=z(j), truncated=True)[0]
)
reach = Function(r"\mathrm{reach}(#1, #2)", (u, i), term(1), run(share_above, u, z(i), z(i + 1)))
share = define(
    r"\mathrm{share}(#1, #2)", (u, i), reach(u, i) - (1 - operation("=", i, n)) * reach(u, i + 1)
)
projected = define(r"\mathrm{proj}(#1)", (i,), Sum(j, n + 1, p(j) * share(place(j), i)))

_ATOMS: dict[Any, Any] = {n: 2, z: lambda i: i**2, p: [HALF, 0, HALF], gamma: HALF, r: lambda t: 1}
rising = suppose("the atoms rise", below(z(i), z(i + 1)), for_all=(i,), example=_ATOMS)


def _clamped(value: Term) -> Term:
    return maximum(z(0), minimum(value, z(n)))


def _over_atoms(title: str, weight: Term, total: Term, *facts: Fact) -> list[Derivation]:
    """Σ weight·share, for one place u. The `facts` settle the gap from atom n to the next."""
    between, given = weight * (reach(u, i) - reach(u, i + 1)), [rising]
    spelled = Sum(i, n, between) + weight.at({i: n}) * reach(u, n)
    telescoped = by_induction(
        f"{title}, telescoped",
        equal(spelled, total),
        on=n,
        base=[(..., "one atom takes all")],
        step=lambda hypothesis: [
            (
                spelled + (weight.at({i: n + 1}) - weight.at({i: n})) * reach(u, n + 1),
                "one more atom",
            ),
            (
                total + (weight.at({i: n + 1}) - weight.at({i: n})) * reach(u, n + 1),
                "induction hypothesis",
                hypothesis,
            ),
            (..., "cancel", *facts),
        ],
        given=given,
    )
    whole = derive(
        title,
        equal(Sum(i, n + 1, weight * share(u, i)), total),
        (
            spelled,
            "nothing goes past the last atom",
            termwise(i, n, equal(weight * share(u, i), between)),
        ),
        (..., "the sum telescopes", telescoped),
        given=given,
    )
    return [lemma(telescoped), lemma(whole)]


def _is_clamp(value: Term) -> Derivation:
    spread = by_induction(
        "",
        at_most(z(0), z(n)),
        on=n,
        base=[(..., "")],
        step=lambda hypothesis: [(..., "", hypothesis, weakened(rising.at({i: n})))],
        given=[rising],
    ).fact

    def cite(case: Fact) -> list[Fact]:
        if sides(case.equation)[0] == z(0):
            return [ordered(case)[2], ordered(of_both(case, spread))[1]]
        is_inside = ordered(compare(at_most(u, z(n)), case, spread))[0]
        return [*ordered(case)[::3], is_inside, inside(maximum(z(0), _hole), _hole, is_inside)]

    claim = equal(value, _clamped(u))
    cases = by_cases(claim, u, z(0), cite)
    return lemma(
        derive(
            "That is u, clamped",
            claim,
            (..., "whether u is below z₀ or not", cases),
            given=[rising],
        )
    )


def _all_atoms(title: str, weight: Term, each: Fact, given: list[Condition]) -> Derivation:
    def over_sources(value: Term) -> Term:
        return Sum(j, n + 1, p(j) * value)

    moved, body = each.at({u: place(j)}), weight * share(place(j), i)
    return derive(
        title,
        equal(Sum(i, n + 1, weight * projected(i)), over_sources(moved.equation.right)),
        (over_sources(Sum(i, n + 1, body)), "swap the sums", swapped(i, n + 1, over_sources, body)),
        (..., "this holds for each moved atom alone", summed(moved, j, n + 1, times=p(j))),
        given=given,
    )


@theorem(
    "E3",
    "The categorical projection keeps the mass, and with no clamping its mean is the scalar target",
    about=[tdref.categorical_targets],
    steps=[atom_row, share_above],
    ties=["test_categorical"],
)
def categorical() -> list[Part]:
    """Atom j takes its mass to moved(j), by the row of the n-step return. Of a mass at u, the part
    reach(u, i) gets as far as atom i, and what gets no further is that atom's share."""
    later_place, later_mass = carries = any_carries(CATEGORICAL)
    moves = row_of(RETURNS, later_place, next_values=z(j))[0]
    keeps = row_of(RETURNS, later_mass, rewards=0, gamma=1)[0]
    require_same(
        row_of(CATEGORICAL, *carries, atoms=z(j)), [moves, keeps] * 2, "an atom's row is no return"
    )

    one = _over_atoms("The shares of one mass", term(1), term(1))
    bent = z(0) + minimum(u, z(n)) - minimum(u, z(0))
    centre = _over_atoms("The mean of one mass", z(i), bent, reciprocal(rising.at({i: n}))[0])
    clamp = _is_clamp(bent)
    mass = _all_atoms("The mass", term(1), one[1].fact, [rising])
    clamped = ring(equal(centre[1].claim.left, _clamped(u)), centre[1].fact, clamp.fact)
    mean = _all_atoms("The mean", z(i), clamped, [rising])
    whole = suppose("the masses sum to 1", equal(Sum(j, n + 1, p(j)), 1), example=_ATOMS)
    free = suppose(
        "no mass is clamped",
        equal(p(j) * _clamped(place(j)), p(j) * place(j)),
        for_all=(j,),
        example=_ATOMS,
    )
    scalar = derive(
        "The mean, with no clamping",
        equal(mean.claim.left, one_step(Sum(j, n + 1, p(j) * z(j)))),
        (mean.claim.right, "the mean", mean),
        (Sum(j, n + 1, p(j) * place(j)), "no mass is clamped", summed(free.at({}), j, n + 1)),
        (..., "the masses sum to 1", whole),
        given=[rising, whole, free],
    )
    return [*one, mass, *centre, clamp, mean, scalar]


quantile, size = array("next_quantiles"), Variable("M", least=0)
action_mean = define("Q'_#1(#2)", (t, a), Sum(j, size, quantile(t, a, j)) / size)
best = define("a^*_#1", (t,), Argmax(a, actions, action_mean(t, a)))
target = define(
    "y_#1(#2)",
    (t, j),
    row_of(QUANTILE, unread, next_values=quantile(t, best(t), j), truncated=True)[0],
)
tau, is_below = Variable("τ"), Function(r"\mathrm{below}_#1", values="flag")


@theorem(
    "E4",
    "The quantile targets' mean is the scalar target with the max; their weights balance at τ",
    about=[tdref.quantile_targets, tdref.quantile_loss],
    steps=[quantile_weight],
    ties=["test_quantile_targets", "test_quantile_loss"],
)
def quantiles() -> list[Part]:
    """The M quantiles of the action of greatest mean each go through the return's row. In the loss,
    a target above an estimate pulls it up by its weight, and one below pulls it down. At kappa = 0
    that is the gradient, and it is 0 where the share τ of the targets lies below."""
    greatest = Max(a, actions, action_mean(t, a))
    some = nonzero("there is a quantile", size, {size: 2})
    chosen = Sum(j, size, quantile(t, best(t), j))
    mean = derive(
        "The mean target",
        equal(Sum(j, size, target(t, j)) / size, one_step(greatest)),
        (
            (size * r(t) + gamma * (1 - terminated(t)) * chosen) / size,
            "each holds the reward",
            counted(size),
        ),
        (one_step(action_mean(t, best(t))), "cancel", some),
        (..., "the chosen action attains the max", attained(greatest, an_action.at({}))[0]),
        given=[an_action, some],
    )
    weight = run(quantile_weight, tau, is_below(j))
    each = derive(
        "A target's weight",
        equal(weight, operation("if", is_below(j), 1 - tau, tau)),
        (..., "in either case"),
    )
    pull = derive(
        "The pull on an estimate",
        equal(Sum(j, size, weight * (1 - 2 * is_below(j))), size * tau - Sum(j, size, is_below(j))),
        (Sum(j, size, tau - is_below(j)), "τ from above, and τ − 1 from below"),
        (..., "count the targets", counted(size)),
    )
    return [mean, each, pull]
