"""Three things that hold of every TD method whose update is a weighted sum of TD errors."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import tdref
from proofs.core.rules import Fact, ring
from proofs.core.terms import (
    Function,
    Product,
    Sum,
    Term,
    Value,
    Variable,
    at_most,
    define,
    equal,
    operation,
)
from proofs.derive import Condition, Derivation, by_induction, derive, lemma, restated, suppose
from proofs.order import flag_sign, in_range, square, times
from proofs.running import run
from proofs.sums import picked_if_in_range, summed
from proofs.theorem import Code, Part, theorem
from proofs.theorems import off_policy
from proofs.theorems.backward import backward, unrolled
from proofs.theorems.episodes import ENDS, constant, one_critic
from proofs.theorems.notation import (
    HALF,
    N,
    V,
    ell,
    gamma,
    goes_on,
    i,
    j,
    k,
    lam,
    n,
    next_V,
    r,
    t,
    terminated,
    truncated,
    unbroken,
)
from proofs.theorems.rates import gamma_sign, is_discount
from tdref.maths.steps import gae_step, td_error

METHODS: list[Code] = [tdref.gae, tdref.n_step_advantages, tdref.vtrace, tdref.retrace]

own_weight, coefficient = Function(r"\omega_#1"), Function("c_#1")
surprise, extra = Variable("σ"), Function("u_#1")
delta = constant.delta
weight = define("W_{#1:#1+#2}", (t, n), unbroken(t, n) * Product(i, n, gamma * coefficient(t + i)))


def _change(shown: str, error: Term) -> Function:
    def row(later: Term, cut: Term | bool) -> Term:
        own = own_weight(t) * error
        return run(gae_step, own, later, gamma, coefficient(t), terminated(t), cut)

    return backward(shown, row, cut=truncated(t))


change = _change(r"\Delta_{#1:#1+#2}", delta(t))


def _weighted(step: Value, errors: Callable[[Term], Value]) -> Term:
    return Sum(ell, N, weight(step, ell) * own_weight(step + ell) * errors(step + ell))


@cache
def _unrolled(value: Function, error: Term) -> list[Derivation]:
    return unrolled(
        "The weighted sum",
        value,
        gain=lambda row: own_weight(row) * error.at({t: row}),
        decay=lambda row: gamma * coefficient(row) * goes_on(row),
        weight=lambda rows: weight(t, rows),
    )


def _as_weighted_sum(step: Value) -> tuple[Term, str, Fact]:
    closed = _unrolled(change, delta(t))[-1]
    return _weighted(step, delta), "the weighted sum (I4)", closed.at({t: step})


def _right_reward(step: Value) -> Term:
    return V(step) - gamma * (1 - terminated(step)) * next_V(step)


def _planted(extra_reward: Callable[[Any], Any]) -> dict[Any, Any]:
    """Rewards at which the critic is right, but for `extra_reward(step)`."""

    def reward(step: Any) -> Any:
        return step - (0 if step == 2 else HALF * (step + 1)) + extra_reward(step)

    return ENDS | {gamma: HALF, V: lambda t: t, next_V: lambda t: t + 1, r: reward}


def _surprised_at(first: int, ahead: int) -> dict[Any, Any]:
    rewards = _planted(lambda step: 3 * int(step == first + ahead))
    return rewards | {t: first, k: ahead, surprise: 3, N: ahead + 2}


_right = suppose(
    "the rewards are those at which the critic is right",
    equal(r(i), _right_reward(i)),
    for_all=(i,),
    example=_planted(lambda step: 0),
)
_surprised = suppose(
    "the critic is right, but for an extra reward σ at step t + k",
    equal(r(i), _right_reward(i) + operation("=", i, t + k) * surprise),
    for_all=(i,),
    example=_surprised_at(0, 2),
)


def _is_surprise(step: Value) -> Term:
    return operation("=", step, t + k) * surprise


def _errors_are(planted: Condition, step: Value) -> Fact:
    """What the planted rewards make of each TD error in the weighted sum from `step`."""
    share = weight(step, ell) * own_weight(step + ell)
    return summed(planted.at({i: step + ell}), ell, N, times=share)


def _only_the_surprise(step: Value) -> list[tuple[Any, ...]]:
    reason = "every TD error is 0, except that of step t + k, which is σ"
    return [
        _as_weighted_sum(step),
        (_weighted(step, _is_surprise), reason, _errors_are(_surprised, step)),
    ]


@cache
def _reach() -> Derivation:
    share = weight(t, ell) * own_weight(t + ell) * surprise
    return derive(
        "How a surprise reaches an earlier step",
        equal(change(t, N), in_range(k, N).left * share.at({ell: k})),
        *_only_the_surprise(t),
        (..., "one term is left, if the data gets so far", picked_if_in_range(ell, N, share, k)),
        given=[_surprised],
    )


@theorem(
    "I1",
    "A critic that is already right is not moved",
    about=METHODS,
    ties=["test_a_right_critic"],
)
def right_critic() -> list[Part]:
    """Δ is the target minus the estimate, for a method of the form in I4. The weights ω and the
    trace coefficients c may be any numbers."""
    return [
        derive(
            "A right critic",
            equal(change(t, N), 0),
            _as_weighted_sum(t),
            (..., "every TD error is 0", _errors_are(_right, t)),
            given=[_right],
        )
    ]


@theorem(
    "I2",
    "A surprise reaches no later step, and no other episode",
    about=METHODS,
    ties=["test_a_surprise_stays_in_its_past"],
)
def surprise_reaches_its_past() -> list[Part]:
    """The critic is right, and one reward is raised by σ. A step of a later episode is a later
    step. The weights ω and the trace coefficients c may be any numbers."""
    later = t + k + 1 + j
    ended = suppose(
        "an episode ends at one of the k steps from t",
        equal(unbroken(t, k), 0),
        example=_surprised_at(1, 2),
    )
    return [
        derive(
            "A later step",
            equal(change(later, N), 0),
            *_only_the_surprise(later),
            (..., "the sum starts after step t + k"),
            given=[_surprised],
        ),
        _reach(),
        derive(
            "An earlier episode",
            equal(change(t, N), 0),
            (_reach().claim.right, "how a surprise reaches an earlier step", _reach()),
            (..., "the end makes W zero", ended),
            given=[_surprised, ended],
        ),
    ]


@theorem(
    "I3",
    "With no negative weight, a surprise moves no step against it, and its own step by ωσ",
    about=METHODS,
    ties=["test_a_surprise_pulls_its_own_way"],
)
def surprise_direction() -> list[Part]:
    """The critic is right, and one reward is raised by σ, which may be negative. So its own step
    moves unless that step's weight ω is 0."""
    example = {own_weight: lambda t: Fraction(3, 2), coefficient: lambda t: 2 - t % 2}
    own_sign, coefficient_sign = (
        suppose(f"no {name} is negative", at_most(0, each(i)), for_all=(i,), example=example)
        for name, each in [("weight ω", own_weight), ("trace coefficient", coefficient)]
    )
    factors = gamma_sign(), coefficient_sign.at({i: t + n}), flag_sign(goes_on(t + n))
    weight_sign = by_induction(
        "No weight W is negative",
        at_most(0, weight(t, n)),
        on=n,
        base=[(1, "1 is not negative", ring(at_most(0, 1))), (..., "an empty product is 1")],
        step=lambda hypothesis: [
            (
                weight(t, n) * gamma * coefficient(t + n) * goes_on(t + n),
                "induction hypothesis, and no new factor is negative",
                times(hypothesis, *factors),
            ),
            (..., "the new factors join the products"),
        ],
        given=[is_discount, coefficient_sign],
    )
    within = in_range(k, N).left
    signs = flag_sign(within), weight_sign.at({n: k}), own_sign.at({i: t + k}), square(surprise)
    direction = derive(
        "The direction",
        at_most(0, surprise * change(t, N)),
        (
            within * weight(t, k) * own_weight(t + k) * surprise**2,
            "no factor is negative",
            times(*signs),
        ),
        (..., "how a surprise reaches an earlier step (I2)", _reach()),
        given=[_surprised, is_discount, own_sign, coefficient_sign],
    )
    share = weight(t + k, ell) * own_weight(t + k + ell) * surprise
    own = derive(
        "Its own step",
        equal(change(t + k, N), own_weight(t + k) * surprise),
        *_only_the_surprise(t + k),
        (..., "only the first term is left, and its W is 1", picked_if_in_range(ell, N, share, 0)),
        given=[_surprised],
    )
    return [lemma(weight_sign), direction, own]


def _method(title: str, target_error: Term, *given: Condition) -> Derivation:
    """With the weights that `given` sets, Δ is the method's target minus its estimate."""
    same = by_induction(
        title,
        equal(change(t, N), target_error),
        on=N,
        for_all=(t,),
        base=[(..., "the last step", *given)],
        step=lambda hypothesis: [(..., "one step", hypothesis.at({t: t + 1}), *given)],
        given=given,
    )
    return restated(title, same, "both follow the same recursion")


def _methods() -> list[Derivation]:
    example: dict[Any, Any] = {lam: HALF, off_policy.ratio: lambda t: 2}
    example |= {off_policy.rho_max: 1, off_policy.c_max: 1}

    def setting(words: str, function: Function, value: Value, number: Value) -> Condition:
        values = example | {function: lambda t: number}
        return suppose(words, equal(function(t), value), for_all=(t,), example=values)

    whole = setting("every ω is 1", own_weight, 1, 1)
    corrected = off_policy.corrected
    action_values = suppose(
        "the estimate is the value of the action taken",
        equal(V(t), off_policy.action_value(t)),
        for_all=(t,),
        example=dict.fromkeys((V, off_policy.action_value), lambda t: t),
    )
    return [
        _method("GAE", constant.gae(t, N), whole, setting("c is λ", coefficient, lam, HALF)),
        _method(
            "N-step returns",
            constant.returns(t, N) - V(t),
            whole,
            setting("every c is 1", coefficient, 1, 1),
            one_critic,
        ),
        _method(
            "V-trace",
            corrected.vtrace(t, N) - V(t),
            setting("ω is the clipped ratio", own_weight, off_policy.rho(t), 1),
            setting(
                "c is λ times the clipped ratio", coefficient, lam * off_policy.clipped(t), HALF
            ),
            one_critic,
        ),
        _method(
            "Retrace",
            corrected.retrace(t, N) - off_policy.action_value(t),
            whole,
            setting(
                "c is λ times the next clipped ratio",
                coefficient,
                lam * off_policy.capped(t + 1),
                HALF,
            ),
            action_values,
        ),
    ]


def _extra_rewards() -> Derivation:
    error = run(td_error, r(t) + extra(t), V(t), next_V(t), gamma, terminated(t))
    raised = _change(r"\Delta^u_{#1:#1+#2}", error)
    plain, _, closed = _as_weighted_sum(t)
    return derive(
        "Extra rewards",
        equal(raised(t, N) - change(t, N), _weighted(t, extra)),
        (
            _weighted(t, lambda step: delta(step) + extra(step)) - plain,
            "an extra reward raises its TD error by as much",
            _unrolled(raised, error)[-1],
            closed,
        ),
        (..., "the TD errors cancel"),
    )


@theorem(
    "I4",
    "GAE, n-step returns, V-trace and Retrace are one weighted sum of TD errors",
    about=METHODS,
    steps=[gae_step],
    ties=["test_the_weighted_sum"],
)
def weighted_sum() -> list[Part]:
    """Δ is a target minus its estimate. It is GAE's own step, with a weight ωₜ on each TD error and
    a trace coefficient cₜ in place of λ. If two runs have the same weights, the difference between
    their Δs depends on the difference between their rewards alone."""
    return [*_unrolled(change, delta(t)), *_methods(), _extra_rewards()]
