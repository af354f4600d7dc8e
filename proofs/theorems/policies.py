"""Other ways to value the next state: a policy's mean, a second table, and the scan for a max."""

import math
from functools import reduce
from itertools import product

import numpy as np

import tdref
from proofs.core.terms import Function, Sum, Variable, define, equal, previous, run, term
from proofs.derive import by_induction, derive, lemma, nonzero, suppose
from proofs.sums import summed
from proofs.theorem import Part, check, theorem
from proofs.theorems.bellman import SMALL_MDP, best, greedy_mean
from proofs.theorems.notation import Q, a, actions, gamma, n, policy, r, s, t, terminated
from tdref.maths.control_steps import beats, epsilon_greedy_probability, expectation_step
from tdref.maths.steps import td_target
from tdref.maths.tabular import epsilon_greedy

_value, epsilon = Variable("q"), Variable("ε")
target = define(r"y\big(#1\big)", (_value,), run(td_target, r(t), _value, gamma, terminated(t)))
mean = Function(
    r"\bar Q_#2(#1)", (s, n), term(0), run(expectation_step, previous(s), policy(s, n), Q(s, n))
)


@theorem(
    "C5",
    "Expected Sarsa under a greedy policy is Q-learning",
    about=[tdref.expected_sarsa_targets, tdref.expected_sarsa],
    steps=[expectation_step],
    ties=["test_targets", "test_window_method", "test_greedy_targets_agree"],
)
def expected_sarsa() -> list[Part]:
    """Expected Sarsa bootstraps from the policy's mean of the action values in the next state s.
    A greedy policy's mean is their maximum."""
    so_far = Sum(a, n, policy(s, a) * Q(s, a))
    running = by_induction(
        "The running mean",
        equal(mean(s, n), so_far),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            (mean(s, n) + policy(s, n) * Q(s, n), "the step"),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    greedy = greedy_mean(Q)
    result = derive(
        "Expected Sarsa, greedy",
        equal(target(mean(s, actions)), target(best(Q, s))),
        (target(so_far.at({n: actions})), "the running mean", running.at({n: actions})),
        (..., "a greedy policy's mean", greedy),
        given=greedy.conditions,
    )
    return [running, lemma(greedy), result]


is_greedy = Function(r"\mathrm{greedy}_#1", values="flag")
ties = define(r"\mathrm{ties}", (), Sum(a, actions, is_greedy(a)))
chance = define(
    "π_ε(#1)", (a,), run(epsilon_greedy_probability, epsilon, actions, ties(), is_greedy(a))
)


@theorem(
    "C6",
    "ε-greedy is a policy that splits ties evenly",
    about=[epsilon_greedy, tdref.expected_sarsa],
    steps=[epsilon_greedy_probability],
    ties=["test_epsilon_greedy", "test_window_method"],
)
def epsilon_greedy_policy() -> list[Part]:
    """Every action gets an equal share of ε, and the greedy ones share the rest."""
    example = SMALL_MDP | {is_greedy: [0, 1]}
    given = [
        nonzero("there is an action", actions, example),
        nonzero("an action is greedy", ties(), example),
    ]
    marks_maxima = suppose(
        "the actions called greedy have the greatest value",
        equal(is_greedy(a) * Q(s, a), is_greedy(a) * best(Q, s)),
        for_all=(a,),
        example=example,
    )
    counting = by_induction(
        "Counting",
        equal(Sum(a, n, 1), n),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [(..., "one more term", hypothesis)],
    )
    exploring, exploiting = epsilon / actions, (1 - epsilon) / ties()
    total = derive(
        "The chances sum to 1",
        equal(Sum(a, actions, chance(a)), 1),
        (exploring * actions + exploiting * ties(), "count the actions", counting.at({n: actions})),
        (..., "cancel", *given),
        given=given,
    )
    spread = exploring * Sum(a, actions, Q(s, a))
    value = derive(
        "The mean value",
        equal(Sum(a, actions, chance(a) * Q(s, a)), spread + (1 - epsilon) * best(Q, s)),
        (spread + exploiting * Sum(a, actions, is_greedy(a) * Q(s, a)), "split the chance"),
        (
            spread + exploiting * ties() * best(Q, s),
            "each greedy action is worth the max",
            summed(marks_maxima.at({}), a, actions),
        ),
        (..., "cancel", given[1]),
        given=[*given, marks_maxima],
    )
    each = derive(
        "The chance of an action",
        equal(chance(a), exploring + exploiting * is_greedy(a)),
        (..., "in either case"),
        given=given,
    )
    return [each, lemma(counting), total, value]


scorer, pick = Function("Q^B(#1, #2)"), Function("a^*(#1)", values="natural")


@theorem(
    "C7",
    "Double Q-learning with equal tables is Q-learning",
    about=[tdref.double_q_targets, tdref.double_q_learning, tdref.double_dqn_loss],
    ties=["test_targets", "test_window_method", "test_greedy_targets_agree"],
)
def double_q() -> list[Part]:
    """One table picks the action in the next state s, and the other scores it."""
    example = SMALL_MDP | {scorer: SMALL_MDP[Q], pick: lambda s: 1}
    picks_best, same = (
        suppose(words, equation, for_all=for_all, example=example)
        for words, equation, for_all in [
            ("Q picks one of its best actions", equal(Q(s, pick(s)), best(Q, s)), (s,)),
            ("the tables are equal", equal(scorer(s, a), Q(s, a)), (s, a)),
        ]
    )
    return [
        derive(
            "Double Q, equal tables",
            equal(target(scorer(s, pick(s))), target(best(Q, s))),
            (target(Q(s, pick(s))), "the tables are equal", same.at({a: pick(s)})),
            (..., "the pick is a best action", picks_best),
            given=[picks_best, same],
        )
    ]


@theorem(
    "L2",
    "The scan for a maximum finds the first one",
    about=[tdref.q_learning_targets, tdref.q_learning],
    steps=[beats],
    ties=["test_targets", "test_window_method"],
)
def maximum_scan() -> list[Part]:
    """A comparison cannot be made on symbols. The scan is run on every row of up to four values
    drawn from −∞, 0, 1, ∞ and NaN, which covers every order and every tie of that length."""

    def scan(row: tuple[float, ...]) -> int:
        return reduce(lambda best, i: i if beats(row[i], row[best]) else best, range(len(row)))

    values = -math.inf, 0, 1, math.inf, math.nan
    rows = (row for size in range(1, 5) for row in product(values, repeat=size))
    return [check("It agrees with numpy.argmax", ((scan(row), np.argmax(row)) for row in rows))]
