"""The usual derivation of the Bellman equations, line by line, in expectations."""

from functools import cache

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Sum, Term, Value, Variable, define, equal
from proofs.derive import Derivation, derive, suppose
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
on_policy, optimal = Function("Q^π(#1, #2)"), Function("Q^*(#1, #2)")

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
_EXAMPLE |= {later_return: lambda s, a, f: a + 2 * f}
_EXAMPLE |= dict.fromkeys((on_policy, optimal), lambda s, a: a + 1)
_certain = suppose(
    "the chances of the futures sum to 1",
    equal(_over_futures(1), 1),
    for_all=(next_s, next_a),
    example=_EXAMPLE,
)


def _bellman(title: str, Q: Function) -> Derivation:
    is_mean = suppose(
        "an action value is the mean return", equal(Q(s, a), E(now)), example=_EXAMPLE
    )
    one_step_later = suppose(
        "the same holds one step later, whatever led there",
        equal(Q(next_s, next_a), _over_futures(_OUTCOME[later])),
        for_all=(next_s, next_a),
        example=_EXAMPLE,
    )
    tower = _over_pairs(one_step_later.at({})), _over_pairs(_certain.at({}), Q(next_s, next_a))
    return derive(
        title,
        equal(Q(s, a), E(reward + gamma * Q(S, A))),
        (E(now), "a value is a mean return", is_mean),
        (E(reward + gamma * later), "a return is a reward and the next return"),
        (E(reward) + gamma * E(later), "a mean is linear"),
        (E(reward) + gamma * E(Q(S, A)), "the next return's mean is the next value", *tower),
        (..., "one mean again"),
        given=[is_mean, one_step_later, _certain],
    )


@theorem(
    "T4",
    "The Bellman equations, line by line",
    about=[tdref.sarsa_targets, tdref.q_learning_targets],
    steps=[td_target],
    ties=["test_bellman_chain"],
)
def bellman_chain() -> list[Part]:
    """A mean is a sum over the next state, the next action and the future that follows them.
    B1 builds values that are such means."""
    for_best = _bellman("", optimal)
    taken, greatest = policy(next_s, next_a), best(optimal, next_s)
    greedy = suppose(
        "the policy takes only actions of the greatest value",
        equal(taken * optimal(next_s, next_a), taken * greatest),
        for_all=(next_s, next_a),
        example=_EXAMPLE,
    )
    with_max = derive(
        "The best policy",
        equal(optimal(s, a), E(reward + gamma * best(optimal, S))),
        (for_best.claim.right, "the same five lines", for_best),
        (
            ...,
            "the next action is one of the greatest value",
            *(_over_pairs(_certain.at({}), value) for value in (optimal(next_s, next_a), greatest)),
            _over_states(summed(greedy.at({}), next_a, actions)),
            _over_states(policy_sums_to_one.at({s: next_s}), greatest),
        ),
        given=[*for_best.conditions, policy_sums_to_one, greedy],
    )
    return [_bellman("Any policy", on_policy), with_max]
