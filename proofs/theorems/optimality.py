"""What the optimality equation has to do with being best."""

import tdref
from proofs.core.rules import Fact, ring
from proofs.core.terms import at_most, define, equal
from proofs.derive import Condition, derive, lemma, suppose
from proofs.extremes import of_both
from proofs.order import compare, in_range, index_of, reciprocal, times, unit_range
from proofs.sums import summed
from proofs.theorem import Counterexample, Example, Part, slip, theorem
from proofs.theorems.bellman import (
    SMALL_MDP,
    R,
    discount,
    ends,
    goes_to,
    greedy_mean,
    greedy_target,
    over_next_pairs,
    over_next_states,
    p,
    sarsa_target,
    true_values,
)
from proofs.theorems.infinite import from_truth, true_bellman_equation
from proofs.theorems.notation import HALF, Q, a, actions, gamma, next_s, policy, s, states
from proofs.theorems.operators import (
    BY_MAX,
    BY_POLICY,
    Distance,
    coincide,
    discounted,
    one_way,
    shrunk,
)

excess = Distance(r"\mathrm{excess}", true_values, Q, one_sided=True)
AN_ENTRY = "s and a are a state and an action"


@theorem(
    "B2b",
    "A solution of the optimality equation bounds every policy, and its greedy policy attains it",
    about=[tdref.q_learning_targets],
    ties=["test_optimal_values"],
)
def optimal_values() -> list[Part]:
    """The excess is the most by which a policy's values pass the solution Q. One step of look-ahead
    shrinks it by γ and changes neither table, so it is 0. For a policy that is greedy for Q, the
    optimality equation is its own Bellman equation. That a solution exists is assumed."""
    solved, bellman = BY_MAX.solved_by(Q, "Q"), true_bellman_equation["Bellman, endless"].fact
    given = [*BY_POLICY.conditions, solved]
    looked_ahead, moves = one_way(BY_POLICY, BY_MAX, excess)
    shrinks = derive(
        "The excess shrinks",
        at_most(true_values(s, a) - Q(s, a), gamma * excess.value),
        (looked_ahead.left.parts[0], "each table solves its equation", bellman, solved),
        *moves,
        given=given,
    )
    sign = ring(at_most(0, gamma * excess.value), discounted(excess.sign()))
    nothing = excess.is_zero(excess.at_most(of_both(shrinks.fact, sign)))
    dominates = derive(
        "No policy does better",
        at_most(true_values(s, a), Q(s, a)),
        (Q(s, a) + gamma * excess.value, "the excess shrinks", shrinks),
        (..., "it is at most γ times itself, so it is 0", discounted(nothing)),
        given=given,
    )
    mean = greedy_mean(Q)
    greedy = list(dict.fromkeys([*given, *mean.conditions]))
    own = derive(
        "The greedy policy's equation",
        equal(Q(s, a), BY_POLICY(Q)),
        (BY_MAX(Q), "the optimality equation", solved),
        (
            ...,
            "a greedy policy's mean (B2)",
            summed(mean.at({s: next_s}), next_s, states, times=goes_to(s, a, next_s)),
        ),
        given=greedy,
    )
    _, same = coincide(from_truth, shrunk(BY_POLICY, from_truth), own.fact, bellman)
    attains = derive(
        "A greedy policy does as well",
        equal(true_values(s, a), Q(s, a)),
        (..., "that equation has one solution (B11)", same),
        given=greedy,
    )
    return [lemma(shrinks), dominates, lemma(own), attains]


backed_up = define("(T Q)(#1, #2)", (s, a), BY_MAX(Q))
residual = Distance(r"\lVert T Q - Q \rVert", backed_up, Q)


def _in_the_table() -> list[Condition]:
    example = SMALL_MDP | {s: 1, a: 1, Q: lambda s, a: 1 - a % 2}
    return [
        suppose("s is a state", in_range(s, states), example=example, part_of=AN_ENTRY),
        suppose("a is an action", in_range(a, actions), example=example, part_of=AN_ENTRY),
    ]


@theorem(
    "B13",
    "For any table Q, no policy does better than Q + ‖TQ − Q‖/(1 − γ)",
    about=[tdref.q_learning_targets],
    ties=["test_residual_bound"],
)
def residual_bound() -> list[Part]:
    """The residual ‖TQ − Q‖ is the most by which one step of look-ahead moves an entry. It can be
    computed, and nothing is assumed about a solution of the optimality equation."""
    bellman, given = true_bellman_equation["Bellman, endless"].fact, BY_POLICY.conditions
    looked_ahead, moves = one_way(BY_POLICY, BY_MAX, excess)
    shrinks = derive(
        "One step of look-ahead",
        at_most(true_values(s, a) - backed_up(s, a), gamma * excess.value),
        (looked_ahead.left.parts[0], "the Bellman equation (B11)", bellman),
        *moves,
        given=given,
    )
    limit = gamma * excess.value + residual.value

    def entry(state: Fact, action: Fact) -> Fact:
        at = {s: index_of(state), a: index_of(action)}
        gap = (true_values(s, a) - Q(s, a)).at(at)
        bound = compare(at_most(gap, limit), shrinks.at(at), residual.covers(state, action))
        return of_both(
            bound, compare(at_most(0, limit), discounted(excess.sign()), residual.sign())
        )

    everywhere = derive(
        "The excess",
        at_most(excess.value, limit),
        (..., "add TQ − Q to that, in every entry", excess.at_most_in_range(entry)),
        given=given,
    )
    cancels, sign = reciprocal(unit_range(discount)[1])
    divided = compare(
        at_most(excess.value, residual.value / (1 - gamma)), times(everywhere.fact, sign), cancels
    )
    is_state, is_action = _in_the_table()
    result = derive(
        "No policy does much better",
        at_most(true_values(s, a), Q(s, a) + residual.value / (1 - gamma)),
        (
            Q(s, a) + excess.value,
            "definition of the excess",
            excess.covers(is_state.at({}), is_action.at({})),
        ),
        (..., "solve the last inequality for the excess", divided),
        given=[*given, is_state, is_action],
    )
    return [lemma(shrinks), lemma(everywhere), result]


ONE_STATE = {states: 1, actions: 2, gamma: HALF, p: [[[1], [1]]], R: [[[0], [1]]], ends: []}
ONE_STATE |= {Q: [[1, 2]], s: 0}


@slip(
    "S9",
    "Q* is its mean Sarsa target, whatever policy picks the next action",
    corrected_by=optimal_values,
)
def any_next_action() -> list[Part]:
    """The equation is right as it is usually meant, with the next action from the optimal policy.
    It fails for the action that an exploring agent takes. With one state, rewards 0 and 1, and
    γ = ½, Q* is [1, 2]."""
    optimality = equal(Q(s, a), over_next_states(greedy_target(Q)))
    sampled = equal(Q(s, a), over_next_pairs(sarsa_target(Q)))
    return [
        *(Example(f"Q* at action {i}", optimality, ONE_STATE | {a: i}) for i in (0, 1)),
        Example("The best action next", sampled, ONE_STATE | {a: 0, policy: [[0, 1]]}),
        Counterexample("The worse action next", sampled, ONE_STATE | {a: 0, policy: [[1, 0]]}),
    ]
