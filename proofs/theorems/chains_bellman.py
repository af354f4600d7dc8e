"""The usual derivation of the Bellman equations, line by line, in expectations."""

from functools import cache

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Sum, Term, Value, Variable, define, equal
from proofs.derive import derive, suppose
from proofs.printing import latex
from proofs.running import run
from proofs.sums import summed
from proofs.theorem import Part, theorem
from proofs.theorems.bellman import SMALL_MDP, R, best, over_next_pairs, p, policy_sums_to_one
from proofs.theorems.notation import HALF, a, actions, gamma, next_a, next_s, policy, s, states
from tdref.maths.steps import td_target

# After the next pair, one of some futures f follows. Its chance depends on that pair alone.
f, futures = Variable("f", least=0), Variable("F", least=0)
chance, later_return = Function(r"\Pr(#3 \mid #1, #2)"), Function("U(#1, #2, #3)")
on_policy = Function("Q^π(#1, #2)")

# Random variables, and their values in the outcome (s′, a′, f).
reward, now, later = Variable("r_t"), Variable("U_t"), Variable("U_{t+1}")
S, A = Variable(r"\mathbf{s}'", least=0), Variable(r"\mathbf{a}'", least=0)
_OUTCOME: dict[Variable, Value] = {S: next_s, A: next_a, reward: R(s, a, next_s)}
_OUTCOME[later] = later_return(next_s, next_a, f)
_OUTCOME[now] = run(td_target, _OUTCOME[reward], _OUTCOME[later], gamma, False)


def _over_futures(value: Value) -> Term:
    return Sum(f, futures, chance(next_s, next_a, f) * value)


@cache
def E(random: Term) -> Term:
    """The mean over all outcomes of taking a in s. Its name is printed from what it averages."""
    mean = over_next_pairs(_over_futures(random.at(_OUTCOME)))
    return define(rf"\mathbb{{E}}\big[{latex(random)}\big]", (), mean)()


def _over_states(fact: Fact, times: Value = 1) -> Fact:
    return summed(fact, next_s, states, times=p(s, a, next_s) * times)


def _over_pairs(fact: Fact, times: Value = 1) -> Fact:
    return _over_states(summed(fact, next_a, actions, times=policy(next_s, next_a) * times))


_EXAMPLE = SMALL_MDP | {futures: 2, chance: lambda *_: HALF, s: 0, a: 1}
_EXAMPLE |= {later_return: lambda s, a, f: a % 2 + 2 * f}
_EXAMPLE |= {on_policy: lambda s, a: a % 2 + 1}
_certain = suppose(
    "the chances of the futures sum to 1",
    equal(_over_futures(1), 1),
    for_all=(next_s, next_a),
    example=_EXAMPLE,
)
_next_value = suppose(
    "the next pair's value is its mean return, whatever led there",
    equal(on_policy(next_s, next_a), _over_futures(_OUTCOME[later])),
    for_all=(next_s, next_a),
    example=_EXAMPLE,
)


@theorem(
    "T4",
    "The mean return is the mean one-step target, line by line",
    about=[tdref.sarsa_targets, tdref.q_learning_targets],
    steps=[td_target],
    ties=["test_bellman_chain"],
)
def bellman_chain() -> list[Part]:
    """This is the step on which the usual derivation of the Bellman equation turns. A mean is a sum
    over the next state, the next action and finitely many futures that follow them. B11 proves the
    equation itself, for values that it builds over an endless horizon."""
    value = on_policy(next_s, next_a)
    tower = _over_pairs(_next_value.at({})), _over_pairs(_certain.at({}), value)
    any_policy = derive(
        "Any policy",
        equal(E(now), E(reward + gamma * on_policy(S, A))),
        (E(reward + gamma * later), "a return is a reward and the next return"),
        (E(reward) + gamma * E(later), "a mean is linear"),
        (
            E(reward) + gamma * E(on_policy(S, A)),
            "the next return's mean is the next value",
            *tower,
        ),
        (..., "one mean again"),
        given=[_next_value, _certain],
    )
    taken, greatest = policy(next_s, next_a), best(on_policy, next_s)
    greedy = suppose(
        "the policy takes only actions of the greatest value",
        equal(taken * value, taken * greatest),
        for_all=(next_s, next_a),
        example=_EXAMPLE,
    )
    with_max = derive(
        "A greedy policy",
        equal(E(now), E(reward + gamma * best(on_policy, S))),
        (any_policy.claim.right, "the same four lines", any_policy),
        (
            ...,
            "the next action is one of the greatest value",
            *(_over_pairs(_certain.at({}), each) for each in (value, greatest)),
            _over_states(summed(greedy.at({}), next_a, actions)),
            _over_states(policy_sums_to_one.at({s: next_s}), greatest),
        ),
        given=[*any_policy.conditions, policy_sums_to_one, greedy],
    )
    return [any_policy, with_max]
