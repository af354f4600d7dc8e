"""Other ways to value the next state: a policy's mean, a second table, and the scan for a max."""

import tdref
from proofs.core.limits import InUnitInterval
from proofs.core.rules import Fact, inside, ring
from proofs.core.terms import (
    Argmax,
    Function,
    Sum,
    Variable,
    at_most,
    define,
    equal,
    previous,
    term,
)
from proofs.derive import Condition, by_induction, derive, lemma, suppose
from proofs.extremes import attained, entry_of
from proofs.order import (
    both_ways,
    compare,
    flag_sign,
    index_of,
    positive,
    reciprocal,
    supposing,
    times,
    unit_range,
)
from proofs.running import run
from proofs.sums import counted, summed_in_range, term_of
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import SMALL_MDP, an_action, best, greedy_mean
from proofs.theorems.notation import (
    HALF,
    Q,
    a,
    actions,
    b,
    gamma,
    n,
    next_a,
    policy,
    r,
    s,
    t,
    terminated,
)
from tdref.maths.control_steps import epsilon_greedy_probability, expectation_step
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
    ties=["test_targets", "test_greedy_expected_sarsa"],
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


greatest = best(Q, s)
is_greedy = define(r"\mathrm{greedy}(#1)", (a,), at_most(greatest, Q(s, a)).left)
ties = define(r"\mathrm{ties}", (), Sum(a, actions, is_greedy(a)))
chance = define(
    "π_ε(#1)", (a,), run(epsilon_greedy_probability, epsilon, actions, ties(), is_greedy(a))
)


def _worth_the_max(place: Fact) -> Fact:
    """A greedy action that is in range is worth the max."""
    flag = is_greedy(a)
    same = supposing(
        at_most(greatest, Q(s, a)), lambda case: both_ways(case, entry_of(greatest, place))
    )
    return ring(equal(flag * Q(s, a), flag * greatest), same)


@theorem(
    "C6",
    "ε-greedy is a distribution that gives tied maxima equal chances",
    about=[epsilon_greedy, tdref.expected_sarsa],
    steps=[epsilon_greedy_probability],
    ties=["test_epsilon_greedy", "test_window_method"],
)
def epsilon_greedy_policy() -> list[Part]:
    """Every action gets an equal share of ε, and those that reach the maximum share the rest."""
    rate = InUnitInterval(epsilon, strict=False)
    given = [an_action, Condition("ε is a chance", rate, {epsilon: HALF})]
    value, place = attained(greatest, an_action.at({}))
    is_one = compare(at_most(greatest, Q(s, index_of(place))), value)
    some = derive(
        "An action is greedy",
        at_most(1, ties()),
        (
            is_greedy(index_of(place)),
            "the max is one of the entries",
            ring(equal(is_greedy(index_of(place)), 1), is_one),
        ),
        (..., "the other terms are not negative", term_of(a, flag_sign(is_greedy(a)), place)),
        given=[an_action],
    )
    (per_action, action_sign), (per_tie, tie_sign) = (
        reciprocal(positive(each.at({}))) for each in (an_action, some)
    )
    exploring, exploiting = epsilon / actions, (1 - epsilon) / ties()
    each = derive(
        "The chance of an action",
        equal(chance(a), exploring + exploiting * is_greedy(a)),
        (..., "in either case"),
        given=[an_action],
    )
    some_chance, some_left = unit_range(rate)
    shares = times(some_chance, action_sign), times(some_left, tie_sign, flag_sign(is_greedy(a)))
    sign = derive(
        "No chance is negative",
        at_most(0, chance(a)),
        (..., "neither share is", *shares),
        given=given,
    )
    total = derive(
        "The chances sum to 1",
        equal(Sum(a, actions, chance(a)), 1),
        (exploring * actions + exploiting * ties(), "count the actions", counted(actions)),
        (..., "cancel", per_action, per_tie),
        given=[an_action],
    )
    tied = suppose(
        "two actions are tied", equal(Q(s, a), Q(s, b)), example=SMALL_MDP | {a: 1, b: 3}
    )
    alike = derive(
        "Tied actions have equal chances",
        equal(chance(a), chance(b)),
        (
            ...,
            "both are greedy, or neither is",
            inside(at_most(greatest, _value).left, _value, tied.at({})),
        ),
        given=[an_action, tied],
    )
    spread = exploring * Sum(a, actions, Q(s, a))
    mean_value = derive(
        "The mean value",
        equal(Sum(a, actions, chance(a) * Q(s, a)), spread + (1 - epsilon) * greatest),
        (spread + exploiting * Sum(a, actions, is_greedy(a) * Q(s, a)), "split the chance"),
        (
            spread + exploiting * ties() * greatest,
            "each greedy action is worth the max",
            summed_in_range(a, actions, _worth_the_max),
        ),
        (..., "cancel", per_tie),
        given=[an_action],
    )
    return [each, lemma(some), sign, total, alike, mean_value]


scorer = Function("Q^B(#1, #2)")
pick = define("a^*(#1)", (s,), Argmax(next_a, actions, Q(s, next_a)))


@theorem(
    "C7",
    "Double Q's bootstrap is at most the scoring table's maximum, and is that for equal tables",
    about=[tdref.double_q_targets, tdref.double_q_learning, tdref.double_dqn_loss],
    ties=["test_double_q"],
)
def double_q() -> list[Part]:
    """The table Q picks the action in the next state s, and the table Qᴮ scores it. So Double
    Q-learning never bootstraps from more than Q-learning would with Qᴮ."""
    value, place = attained(greatest, an_action.at({}))
    example = SMALL_MDP | {scorer: SMALL_MDP[Q]}
    same = suppose(
        "the tables are equal", equal(scorer(s, a), Q(s, a)), for_all=(s, a), example=example
    )
    return [
        derive(
            "The bootstrap",
            at_most(scorer(s, pick(s)), best(scorer, s)),
            (..., "the pick is one of the actions", entry_of(best(scorer, s), place)),
            given=[an_action],
        ),
        derive(
            "Double Q, equal tables",
            equal(target(scorer(s, pick(s))), target(greatest)),
            (target(Q(s, pick(s))), "the tables are equal", same.at({a: pick(s)})),
            (..., "the pick attains the max", value),
            given=[an_action, same],
        ),
    ]
