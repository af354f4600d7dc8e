"""The Bellman operators are contractions, and what follows from that."""

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Term, Value, Variable, at_most, define, equal, previous
from proofs.derive import Condition, Derivation, by_induction, chained, derive, lemma, suppose
from proofs.order import in_range
from proofs.sizes import either_way
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import SMALL_MDP
from proofs.theorems.notation import Q, a, gamma, n, next_s, s, states
from proofs.theorems.operators import (
    BY_MAX,
    BY_POLICY,
    Distance,
    Operator,
    coincide,
    discounted,
    one_way,
    shrunk,
    worth_gap,
)

other, start = Function(r"\tilde Q(#1, #2)"), Function(r"Q^{\mathrm{start}}(#1, #2)")
apart = Distance(r"\lVert Q - \tilde Q \rVert", Q, other)
NAMES = {BY_POLICY: "the policy's operator", BY_MAX: "the optimality operator"}


def _contracts(T: Operator) -> list[Derivation]:
    is_state = suppose("s′ is a state", in_range(next_s, states), example=SMALL_MDP | {next_s: 1})
    worth = derive(
        f"The next state, by {NAMES[T]}",
        at_most(T.worth(Q) - T.worth(other), apart.value),
        *worth_gap(T, T, Q, other, lambda action: apart.covers(is_state.at({}), action)),
        given=[*T.conditions, is_state],
    )
    first, second = (
        define(rf"({T.name} {f.shown.replace('(', ')(')}", (s, a), T(f)) for f in (Q, other)
    )
    after = Distance(rf"\lVert {T.name} Q - {T.name} \tilde Q \rVert", first, second)
    (_, moves), (reverse, reverse_moves) = (one_way(T, T, apart, which) for which in (0, 1))
    one_entry = derive(
        f"One entry, by {NAMES[T]}",
        at_most(first(s, a) - second(s, a), gamma * apart.value),
        *moves,
        given=T.conditions,
    )
    entrywise = either_way(one_entry.fact, chained(reverse, *reverse_moves))
    result = derive(
        f"Contraction by {NAMES[T]}",
        at_most(after.value, gamma * apart.value),
        (
            ...,
            "so it is for every entry, with the tables either way round",
            after.at_most(entrywise),
        ),
        given=T.conditions,
    )
    return [lemma(worth), lemma(one_entry), result]


@theorem(
    "B9",
    "Both Bellman operators shrink the largest difference between two tables by γ",
    about=[tdref.expected_sarsa_targets, tdref.q_learning_targets],
    ties=["test_contraction"],
)
def contraction() -> list[Part]:
    """An operator replaces each entry of a table by its mean target. The policy's operator values
    the next state by the policy's mean, and the optimality operator by the maximum. There may be
    any number of states and actions."""
    return [*_contracts(BY_POLICY), *_contracts(BY_MAX)]


def closing_in(
    title: str,
    T: Operator,
    distance: Distance,
    count: Variable,
    *equations: Fact,
    given: list[Condition],
) -> Derivation:
    """The first table takes `count` steps of T, and the second is its fixed point."""

    def after(steps: Value) -> Term:
        return distance.function(steps)

    least = count.least or 0
    onward = Distance("", lambda *pair: distance.f(*pair).at({count: count + 1}), distance.g, count)
    closer = onward.at_most(shrunk(T, distance), *equations)
    return by_induction(
        title,
        at_most(after(count), gamma ** (count - least) * after(least)),
        on=count,
        base=[(..., "no step has been taken")],
        step=lambda hypothesis: [
            (gamma * after(count), "a step shrinks the distance, as in B9", closer),
            (..., "induction hypothesis", discounted(hypothesis)),
        ],
        given=given,
    )


def _unique(T: Operator) -> list[Derivation]:
    solved = [T.solved_by(Q, "Q"), T.solved_by(other, "Q̃")]
    shrinks, same = coincide(apart, shrunk(T, apart), *(each.at({}) for each in solved))
    given = [*T.conditions, *solved]
    return [
        lemma(
            derive(
                f"Two fixed points of {NAMES[T]}",
                at_most(apart.value, gamma * apart.value),
                (..., "the operator moves neither, and yet it brings them closer (B9)", shrinks),
                given=given,
            )
        ),
        derive(
            f"One fixed point of {NAMES[T]}",
            equal(Q(s, a), other(s, a)),
            (..., "γ is below 1, so their distance is 0", same),
            given=given,
        ),
    ]


def _iterated(T: Operator) -> Derivation:
    name = f"({T.name})^{{#3}}" if T is BY_POLICY else f"{T.name}^{{#3}}"
    swept = Function(
        rf"\big({name} Q^{{\mathrm{{start}}}}\big)(#1, #2)", (s, a, n), start(s, a), T(previous)
    )
    shown = rf"\lVert {name.replace('#3', '#1')} Q^{{\mathrm{{start}}}} - Q \rVert"
    error = Distance(shown, lambda state, action: swept(state, action, n), Q, n)
    solved = T.solved_by(Q, "Q")
    title = f"Value iteration with {NAMES[T]}"
    return closing_in(title, T, error, n, solved.at({}), given=[*T.conditions, solved])


@theorem(
    "B10",
    "An operator has at most one fixed point; if it has one, value iteration's error falls as γⁿ",
    about=[tdref.expected_sarsa_targets, tdref.q_learning_targets],
    ties=["test_one_fixed_point", "test_value_iteration"],
)
def fixed_points() -> list[Part]:
    """Value iteration applies an operator n times, to any starting table. Its distance from a
    fixed point is then at most γⁿ times that at the start. The policy's operator has one (B11).
    That the optimality operator has one is assumed."""
    return [part for T in (BY_POLICY, BY_MAX) for part in (*_unique(T), _iterated(T))]
