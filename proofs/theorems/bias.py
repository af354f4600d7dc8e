"""How a critic's errors reach GAE, along one rollout."""

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import Function, Sum, Term, Value, Variable, at_most, define, equal
from proofs.derive import Derivation, Move, by_induction, derive, lemma, suppose
from proofs.extremes import absolute
from proofs.order import compare, times, unit_range
from proofs.rows import scanned
from proofs.sizes import exactly, gated, same_size, scaled, triangle
from proofs.sums import first_term
from proofs.theorem import Part, theorem
from proofs.theorems.backward import unrolled
from proofs.theorems.episodes import constant, within_episodes
from proofs.theorems.notation import (
    N,
    V,
    ell,
    gamma,
    goes_on,
    lam,
    next_V,
    t,
    terminated,
    truncated,
)
from proofs.theorems.rates import LAM_RANGE, RATES, decay, decay_sign, gamma_sign
from tdref.maths.advantages import GAE, gae_row

true_V, true_next_V = Function("V^π_#1"), Function("V'^π_#1")
error = define("ε_#1", (t,), V(t) - true_V(t))
next_error = define("ε'_#1", (t,), next_V(t) - true_next_V(t))
largest_error = Variable(r"\bar ε")

true_gae = scanned(r"\hat A^π_{#1:#1+#2}", GAE, values=true_V(t), next_values=true_next_V(t))
_spelled_out = constant.gae(t, N) - true_gae(t, N) + error(t)
leak = define("D_{#1:#1+#2}", (t, N), _spelled_out)

# The share of the critic's largest error that can reach an estimate from N steps of data.
share = define(
    "B_#1", (N,), gamma * (1 - lam) * Sum(ell, N - 1, decay**ell) + gamma * decay ** (N - 1)
)

_EXAMPLE = {V: lambda t: 2 + t % 2, next_V: lambda t: 2 + (t + 1) % 2, largest_error: 2}
_EXAMPLE |= {true_V: lambda t: 1 + 3 * (t % 2), true_next_V: lambda t: 4 - 3 * (t % 2)}
_one_critic = suppose(
    "inside an episode, the critic errs alike on a step's next state and on the next step's state",
    equal(goes_on(t) * next_error(t), goes_on(t) * error(t + 1)),
    for_all=(t,),
    example=_EXAMPLE | {terminated: {2: 1}, truncated: {4: 1}},
)
_no_end = suppose(
    "no episode ends", equal(goes_on(t), 1), for_all=(t,), example={terminated: [], truncated: []}
)
_no_time_limit = suppose(
    "no time limit strikes", equal(truncated(t), 0), for_all=(t,), example={truncated: []}
)
_small = suppose(
    "the critic errs by at most ε̄",
    at_most(absolute(next_error(t)), largest_error),
    for_all=(t,),
    example=_EXAMPLE,
)


def share_recursion() -> Derivation:
    return derive(
        "One more step of the bound",
        equal(share(N + 1), gamma * (1 - lam) + decay * share(N)),
        (..., "split off the first term, and take γλ out", first_term(ell, N - 1, decay**ell)),
    )


def bootstrap_sign() -> Fact:
    """0 ≤ γ(1 − λ), the weight of the critic's value in one step of the λ-return."""
    return compare(at_most(0, gamma * (1 - lam)), times(gamma_sign(), unit_range(LAM_RANGE)[1]))


def _bootstrapped(row: Value) -> Term:
    return gamma * (1 - terminated(row)) * next_error(row)


def _taken_in(row: Value) -> Term:
    return gamma * (1 - terminated(row) - lam * goes_on(row)) * next_error(row)


def _one_step() -> Derivation:
    later, onward = constant.gae(t + 1, N) - true_gae(t + 1, N), decay * goes_on(t)
    return derive(
        "One step",
        equal(leak(t, N + 1), _taken_in(t) + onward * leak(t + 1, N)),
        (_bootstrapped(t) + onward * later, "the rewards cancel, and so does εₜ"),
        (_bootstrapped(t) + onward * (leak(t + 1, N) - error(t + 1)), "definition of D"),
        (..., "the next step starts where this one ends", _one_critic),
        given=[_one_critic],
    )


def _bound(one_step: Derivation) -> Derivation:
    own, later = gamma * (1 - lam) * next_error(t), decay * leak(t + 1, N)
    ended = goes_on(t) * (own + later)

    def step(hypothesis: Fact) -> list[Move]:
        recursion = same_size(leak(t, N + 1), ended, one_step.fact, _no_time_limit.at({}))
        return [
            (absolute(ended), "one step, with no time limit", recursion),
            (absolute(own + later), "κ is 0 or 1", gated(goes_on(t), exactly(own + later))),
            (absolute(own) + absolute(later), "triangle inequality", triangle(own, later)),
            (
                gamma * (1 - lam) * largest_error + decay * share(N) * largest_error,
                "the critic's error, and the induction hypothesis",
                scaled(bootstrap_sign(), _small.at({})),
                scaled(decay_sign(), hypothesis.at({t: t + 1})),
            ),
            (..., "one more step of the bound", share_recursion()),
        ]

    last = scaled(gamma_sign(), gated(1 - terminated(t), _small.at({})))
    return by_induction(
        "The bound",
        at_most(absolute(_spelled_out), share(N) * largest_error),
        on=N,
        for_all=(t,),
        base=[
            (absolute(_bootstrapped(t)), "the last step bootstraps, unless the task ended"),
            (gamma * largest_error, "the critic's error", last),
            (..., "B₁ is γ"),
        ],
        step=step,
        given=[*RATES, _one_critic, _no_time_limit, _small],
    )


@theorem(
    "A12",
    "A critic's errors reach GAE with the weights γ(1 − λ)(γλ)ˡ, and more where the data stops",
    about=[tdref.gae],
    steps=[gae_row],
    ties=["test_critic_error", "test_critic_error_in_one_episode", "test_the_bound_is_reached"],
)
def critic_error() -> list[Part]:
    """GAE runs twice on one rollout: with the critic's values, and with any others, which are
    called true. The error εₜ of step t's own value shifts the estimate whatever the action, like a
    baseline, so D leaves it out. A time limit acts like the last step of the data (A8), so the
    bound also holds with N counted up to one."""
    one_step = _one_step()
    with_ends = within_episodes(
        "With episode ends",
        leak,
        lambda row: decay,
        gain=_taken_in,
        last_gain=_bootstrapped,
        given=[_one_critic],
    )
    partly, wholly = unrolled(
        "In one episode",
        leak,
        gain=lambda row: gamma * (1 - lam) * error(row + 1),
        decay=lambda row: decay,
        weight=lambda rows: decay**rows,
        last_gain=lambda row: gamma * error(row + 1),
        given=[_one_critic, _no_end],
    )
    inner = gamma * (1 - lam) * Sum(ell, N - 1, decay**ell * error(t + ell + 1))
    one_episode = derive(
        "In one episode",
        equal(_spelled_out, inner + gamma * decay ** (N - 1) * error(t + N)),
        (leak(t, N), "definition of D"),
        (wholly.claim.right, "unroll all N rows, the last of which bootstraps", wholly),
        (..., "collect the factors"),
        given=wholly.conditions,
    )
    recursion = lemma(share_recursion())
    return [lemma(one_step), partly, one_episode, *with_ends, recursion, _bound(one_step)]
