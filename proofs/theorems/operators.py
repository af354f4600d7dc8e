"""The two Bellman operators, distances between tables, and how the one shrinks the other."""

from collections.abc import Callable
from dataclasses import dataclass

from proofs.core.rules import Fact, inside, ring
from proofs.core.terms import (
    Binder,
    Equation,
    Function,
    Max,
    Sum,
    Term,
    Value,
    Variable,
    at_most,
    define,
    equal,
)
from proofs.derive import Condition, Move, chained, suppose
from proofs.extremes import absolute, attained, entry_of, extreme, max_at_most, maximum
from proofs.order import (
    both_ways,
    by_cases,
    compare,
    flag_sign,
    index_of,
    reciprocal,
    sides,
    times,
    unit_range,
)
from proofs.sizes import either_way
from proofs.sums import averaged
from proofs.theorems.bellman import (
    MDP,
    POLICY,
    SMALL_MDP,
    Table,
    a_state,
    an_action,
    best,
    certain,
    discount,
    ends,
    goes_to,
    mean_reward,
    move_sign,
    policy_sign,
    policy_sums_to_one,
    x,
)
from proofs.theorems.notation import a, actions, b, gamma, next_a, next_s, policy, s, states

_hole = Variable("v")


@dataclass(frozen=True)
class Operator:
    """One step of look-ahead, which values the next state by the policy's mean or by the max."""

    name: str
    is_greedy: bool

    @property
    def conditions(self) -> list[Condition]:
        return MDP if self.is_greedy else [*MDP, *POLICY]

    def worth(self, table: Table) -> Term:
        mean = Sum(next_a, actions, policy(next_s, next_a) * table(next_s, next_a))
        return best(table, next_s) if self.is_greedy else mean

    def __call__(self, table: Table) -> Term:
        """The new entry for s and a."""
        return mean_reward(s, a) + gamma * onward(self.worth(table))

    def solved_by(self, table: Function, name: str) -> Condition:
        equation = "optimality equation" if self.is_greedy else "policy's Bellman equation"
        return suppose(
            f"{name} solves the {equation}",
            equal(table(s, a), self(table)),
            for_all=(s, a),
            example=SMALL_MDP | {table: lambda s, a: a % 2 + 1},
        )


BY_POLICY, BY_MAX = Operator("T^π", is_greedy=False), Operator("T", is_greedy=True)


def onward(value: Term) -> Term:
    return Sum(next_s, states, goes_to(s, a, next_s) * value)


def policy_mean_at_most(each: Callable[[Fact], Fact]) -> Fact:
    """Σ π·f ≤ c in the next state, where `each(a′ in range)` shows that f ≤ c."""
    sign, whole = policy_sign.at({s: next_s, a: next_a}), policy_sums_to_one.at({s: next_s})
    return averaged(next_a, sign, whole, each)


def onward_at_most(sign: Fact, each: Callable[[Fact], Fact]) -> Fact:
    """Σ p̃·f ≤ c, from 0 ≤ c, where `each(s′ in range)` shows that f ≤ c."""

    def unless_over(place: Fact) -> Fact:
        fact, over = each(place), ends(s, a, next_s)
        value, _, bound = sides(fact.equation)
        cases = times(flag_sign(1 - over), fact), times(flag_sign(over), sign)
        return compare(at_most((1 - over) * value, bound), *cases)

    return averaged(next_s, move_sign.at({}), certain.at({}), unless_over)


def discounted(fact: Fact) -> Fact:
    """From a ≤ b, γa ≤ γb."""
    return times(unit_range(discount)[0], fact)


class Distance:
    """The most by which two tables differ or, if `one_sided`, by which the first is greater."""

    def __init__(
        self, shown: str, f: Table, g: Table, *parameters: Variable, one_sided: bool = False
    ) -> None:
        self.f, self.g, self._one_sided = f, g, one_sided
        self._over_states = Max(x, states, self._over_actions(x))
        self.function = define(shown, parameters, self._over_states)
        self.value = self.function(*parameters)

    def _size(self, gap: Term) -> Term:
        return maximum(gap, 0) if self._one_sided else absolute(gap)

    def _entry(self, state: Value, action: Value) -> Term:
        return self._size(self.f(state, action) - self.g(state, action))

    def _over_actions(self, state: Value) -> Binder:
        return Max(b, actions, self._entry(state, b))

    def covers(self, state: Fact, action: Fact, which: int = 0) -> Fact:
        """f − g is at most the distance. Where `which` is 1, g − f is; or 0, if one-sided."""
        at = index_of(state), index_of(action)
        smaller = extreme(self._entry(*at), which)
        entries = entry_of(self._over_actions(at[0]), action), entry_of(self._over_states, state)
        return compare(at_most(sides(smaller.equation)[0], self.value), smaller, *entries)

    def sign(self) -> Fact:
        """0 ≤ the distance."""
        one_way, other_way = (self.covers(a_state.at({}), an_action.at({}), k) for k in (0, 1))
        gap = self.f(0, 0) - self.g(0, 0)
        if self._one_sided:
            return other_way
        return by_cases(
            at_most(0, self.value),
            0,
            gap,
            lambda case: [case, one_way if sides(case.equation)[2] == gap else other_way],
        )

    def at_most(self, entrywise: Fact, *equations: Fact) -> Fact:
        """From a bound on the size of something that the equations make f − g, at all s and a."""
        size, _, bound = sides(entrywise.equation)
        same = ring(equal(self.f(s, a) - self.g(s, a), size.parts[0]), *equations)
        each = compare(
            at_most(self._entry(s, a), bound), entrywise, inside(self._size(_hole), _hole, same)
        )
        some_action = an_action.at({})
        row = max_at_most(self._over_actions(x), some_action, lambda _: each.at({s: x, a: b}))
        return max_at_most(self._over_states, a_state.at({}), lambda _: row)

    def at_most_in_range(self, each: Callable[[Fact, Fact], Fact]) -> Fact:
        """From `each(state in range, action in range)`, which bounds the size of that entry."""

        def row(state: Fact) -> Fact:
            over_actions = self._over_actions(x)
            return max_at_most(over_actions, an_action.at({}), lambda action: each(state, action))

        return max_at_most(self._over_states, a_state.at({}), row)

    def is_zero(self, shrinks: Fact) -> Fact:
        """From d ≤ γd, d ≤ 0."""
        cancels, sign = reciprocal(unit_range(discount)[1])
        return compare(at_most(self.value, 0), times(shrinks, sign), cancels)


def worth_gap(
    first: Operator, second: Operator, f: Table, g: Table, each: Callable[[Fact], Fact]
) -> list[Move]:
    """From the worth of s′ by f minus that by g, to the bound that `each` puts on f − g there."""
    if first.is_greedy:
        value, place = attained(best(f, next_s), an_action.at({}))
        there = next_s, index_of(place)
        return [
            (f(*there) - second.worth(g), "the max is one of the entries", value),
            (
                f(*there) - g(*there),
                "the other max is at least its entry",
                entry_of(best(g, next_s), place),
            ),
            (..., "no difference is larger", each(place)),
        ]
    gaps = first.worth(lambda *pair: f(*pair) - g(*pair))
    bounds = (..., "a mean is at most its largest entry", policy_mean_at_most(each))
    if not second.is_greedy:
        return [(gaps, "one sum"), bounds]
    below_max = policy_mean_at_most(lambda place: entry_of(best(g, next_s), place))
    return [(gaps, "a mean is at most the max", below_max), bounds]


def one_way(
    first: Operator, second: Operator, distance: Distance, which: int = 0
) -> tuple[Equation, list[Move]]:
    """Tf − Tg ≤ γ·distance, and its chain. Where `which` is 1, the tables change places."""
    f, g = (distance.g, distance.f) if which else (distance.f, distance.g)
    gap = first.worth(f) - second.worth(g)

    def at_next(state: Fact) -> Fact:
        moves = worth_gap(first, second, f, g, lambda action: distance.covers(state, action, which))
        return chained(at_most(gap, distance.value), *moves)

    mean = discounted(onward_at_most(distance.sign(), at_next))
    return at_most(first(f) - second(g), gamma * distance.value), [
        (gamma * onward(gap), "the rewards cancel"),
        (..., "no next state differs by more, and their chances sum to at most 1", mean),
    ]


def shrunk(operator: Operator, distance: Distance) -> Fact:
    """|Tf − Tg| ≤ γ‖f − g‖, at all s and a."""
    ways = (one_way(operator, operator, distance, which) for which in (0, 1))
    return either_way(*(chained(claim, *moves) for claim, moves in ways))


def coincide(distance: Distance, entrywise: Fact, *equations: Fact) -> tuple[Fact, Fact]:
    """Of two fixed points that `entrywise` brings closer: ‖f − g‖ ≤ γ‖f − g‖, and f = g."""
    shrinks = distance.at_most(entrywise, *equations)
    nothing, size = discounted(distance.is_zero(shrinks)), sides(entrywise.equation)[0]
    pair = distance.f(s, a), distance.g(s, a)
    ways = (
        compare(at_most(*order), extreme(size, which), entrywise, nothing, *equations)
        for which, order in enumerate([pair, pair[::-1]])
    )
    return shrinks, both_ways(*ways)
