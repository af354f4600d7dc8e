"""n-step returns in which each row has its own n."""

import tdref
from proofs.core.terms import Function, Sum, Term, Value, define, equal
from proofs.derive import by_induction, derive, lemma
from proofs.theorem import Part, theorem
from proofs.theorems.episodes import constant, episode_ends
from proofs.theorems.notation import N, ell, gamma, m, next_V, r, t, terminated, unbroken
from tdref.maths.returns import return_row

# A window holds its own row and any number of later ones.
later_rows = Function(r"\mathrm{more}_#1", values="natural")
own_n = define("n_#1", (t,), 1 + later_rows(t))


def _rewards(rows: Value) -> Term:
    return Sum(ell, rows, gamma**ell * r(t + ell))


@theorem(
    "N1",
    "With an n for each row, a row's return and its discount depend on its own n alone",
    about=[tdref.n_step_returns, tdref.n_step_advantages],
    steps=[return_row],
    ties=["test_an_n_for_each_row"],
)
def own_window() -> list[Part]:
    """Row t sums nₜ rewards, and discounts its bootstrap by γ to the power nₜ. If an episode ends
    inside the window, the sum stops there (A8)."""
    returns, going, further = constant.returns, unbroken(t, m), unbroken(t, m + 1)

    def split(rows: Value, rest: Value) -> Term:
        return _rewards(rows) + gamma**rows * returns(t + rows, rest)

    unrolled = by_induction(
        "While the episode goes on",
        equal(going * returns(t, m + N), going * split(m, N)),
        on=m,
        for_all=(N,),
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            (further * split(m, N + 1), "induction hypothesis", hypothesis.at({N: N + 1})),
            (..., "the episode goes on after row t + m, or both sides are 0"),
        ],
    )
    n, before_last = own_n(t), later_rows(t)
    whole, last = unbroken(t, n - 1), t + n - 1
    bootstrap = gamma**n * (1 - terminated(last)) * next_V(last)
    full = derive(
        "A full window",
        equal(whole * returns(t, n), whole * (_rewards(n) + bootstrap)),
        (
            whole * split(n - 1, 1),
            "unroll all but the last row",
            unrolled.at({m: before_last, N: 1}),
        ),
        (..., "the window's last row counts as truncated"),
    )
    general = episode_ends["Return"].at({N: n})
    any_ends = derive("Any window", general.equation, (..., "A8 holds for every length", general))
    return [lemma(unrolled), full, any_ends]
