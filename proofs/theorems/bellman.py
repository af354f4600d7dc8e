"""A finite MDP and its values, with every expectation written as a sum."""

from collections.abc import Callable
from typing import Any, TypeAlias

from proofs.core.limits import InUnitInterval
from proofs.core.rules import Fact
from proofs.core.terms import (
    Binder,
    Equation,
    Function,
    Max,
    Series,
    Sum,
    Term,
    Value,
    Variable,
    at_most,
    define,
    equal,
    previous,
    term,
)
from proofs.derive import Condition, Derivation, derive, suppose
from proofs.extremes import attained, entry_of
from proofs.order import both_ways, compare, in_range, index_of
from proofs.running import run
from proofs.sums import averaged, summed, summed_up
from proofs.theorems.notation import (
    HALF,
    Q,
    a,
    actions,
    b,
    gamma,
    next_a,
    next_s,
    policy,
    s,
    states,
)
from tdref.maths.steps import td_target

Table: TypeAlias = Callable[[Value, Value], Term]

k, H = Variable("k", least=1), Variable("H", least=1)
x, z = Variable(r"\tilde s", least=0), Variable("s''", least=0)  # Two more states.
p, R = Function(r"p(#3 \mid #1, #2)"), Function("r(#1, #2, #3)")
ends = Function(r"\mathrm{term}(#1, #2, #3)", values="flag")

mean_reward = define(
    r"\bar r(#1, #2)", (s, a), Sum(next_s, states, p(s, a, next_s) * R(s, a, next_s))
)
goes_to = define(r"\tilde p(#3 \mid #1, #2)", (s, a, z), p(s, a, z) * (1 - ends(s, a, z)))
policy_reward = define("r^π(#1)", (x,), Sum(a, actions, policy(x, a) * mean_reward(x, a)))
policy_move = define(r"P^π(#2 \mid #1)", (x, z), Sum(a, actions, policy(x, a) * goes_to(x, a, z)))

# Built forward in time: the chance of being in z after k steps, with the task not yet over.
occupancy = Function(
    r"P_#4(#3 \mid #1, #2)",
    (s, a, z, k),
    body=goes_to(s, a, z),
    step=Sum(x, states, previous(s, a, x) * policy_move(x, z)),
)
later_reward = define(
    r"\bar r_#3(#1, #2)", (s, a, k), Sum(x, states, occupancy(s, a, x, k) * policy_reward(x))
)
_discounted = gamma**k * later_reward(s, a, k)
true_q = define("Q^π_#3(#1, #2)", (s, a, H), mean_reward(s, a) + Sum(k, H, _discounted, start=1))
true_values = define("Q^π(#1, #2)", (s, a), mean_reward(s, a) + Series(k, _discounted, start=1))
_value = Variable("q")
# The target of the step from s by a to s′, which bootstraps from q.
_target = define(
    r"y\big(#1\big)", (_value,), run(td_target, R(s, a, next_s), _value, gamma, ends(s, a, next_s))
)

SMALL_MDP: dict[Any, Any] = {states: 2, actions: 2, gamma: HALF, p: lambda *_: HALF}
SMALL_MDP |= {R: lambda s, a, z: a % 2, ends: lambda *_: 0}
SMALL_MDP |= {policy: lambda s, a: int(a == 1), Q: lambda s, a: a % 2 + 1}


def over_next_states(value: Term) -> Term:
    return Sum(next_s, states, p(s, a, next_s) * value)


def _of_the_task(words: str, claim: Equation, *for_all: Variable) -> Condition:
    whole = "the task is a finite MDP"
    return suppose(words, claim, for_all=for_all, example=SMALL_MDP, part_of=whole)


def _of_the_policy(words: str, claim: Equation, *for_all: Variable) -> Condition:
    return suppose(words, claim, for_all=for_all, example=SMALL_MDP, part_of="π is a policy")


discount = InUnitInterval(gamma, strict=True)
a_state = _of_the_task("there is a state", in_range(0, states))
an_action = _of_the_task("there is an action", in_range(0, actions))
move_sign = _of_the_task("no chance is negative", at_most(0, p(s, a, next_s)), s, a, next_s)
certain = _of_the_task(
    "the next states' chances sum to 1", equal(over_next_states(term(1)), 1), s, a
)
policy_sign = _of_the_policy(
    "none of the policy's chances is negative", at_most(0, policy(s, a)), s, a
)
policy_sums_to_one = _of_the_policy(
    "the policy's chances sum to 1", equal(Sum(a, actions, policy(s, a)), 1), s
)
MDP = [Condition("γ is below 1", discount, SMALL_MDP), a_state, an_action, move_sign, certain]
POLICY = [policy_sign, policy_sums_to_one]


def over_next_pairs(value: Term) -> Term:
    return over_next_states(Sum(next_a, actions, policy(next_s, next_a) * value))


def going_on(value: Term) -> Term:
    by_policy = Sum(next_a, actions, policy(next_s, next_a) * value)
    return Sum(next_s, states, goes_to(s, a, next_s) * by_policy)


def best(table: Table, state: Value) -> Binder:
    return Max(next_a, actions, table(state, next_a))


def sarsa_target(table: Table) -> Term:
    return _target(table(next_s, next_a))


def greedy_target(table: Table) -> Term:
    return _target(best(table, next_s))


def at_horizon(state: Value, action: Value) -> Term:
    return true_q(state, action, H)


def whole_policy(value: Term) -> Fact:
    """The mean over next pairs of a value that does not depend on the next action."""
    one = policy_sums_to_one.at({s: next_s})
    return summed(one, next_s, states, times=p(s, a, next_s) * value)


def greedy_for(table: Table) -> Condition:
    """A greedy policy may split a tie in any way."""
    return suppose(
        "the policy is greedy: an action that it may take is as good as any",
        at_most(policy(s, a) * table(s, b), policy(s, a) * table(s, a)),
        for_all=(s, a, b),
        example=SMALL_MDP,
    )


def greedy_mean(table: Table) -> Derivation:
    greedy = greedy_for(table)
    return derive(
        "A greedy policy's mean",
        equal(Sum(a, actions, policy(s, a) * table(s, a)), best(table, s)),
        (
            ...,
            "no action is worth more than the max, and none that is taken is worth less",
            mean_is_max(table, greedy.at({})),
        ),
        given=[*POLICY, an_action, greedy],
    )


def mean_is_max(table: Table, greedy: Fact) -> Fact:
    """Σ π·Q = max Q, from the fact that `greedy_for(table)` states."""
    mean, greatest = Sum(a, actions, policy(s, a) * table(s, a)), best(table, s)
    value, place = attained(greatest, an_action.at({}))
    whole = policy_sums_to_one.at({})
    at_least = summed_up(a, actions, lambda _: greedy.at({b: index_of(place)}))
    return both_ways(
        averaged(a, policy_sign.at({}), whole, lambda place: entry_of(greatest, place)),
        compare(at_most(greatest, mean), at_least, whole, value),
    )
