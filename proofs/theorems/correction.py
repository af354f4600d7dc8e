"""Back-correction: a later error repairs the update of an earlier step."""

from dataclasses import replace

import tdref
from proofs.core.terms import Function, Sum, Term, equal, term
from proofs.derive import Derivation, by_induction, derive, lemma, restated
from proofs.running import run
from proofs.theorem import Counterexample, Part, slip, theorem
from proofs.theorems.backward import decayed_sum
from proofs.theorems.notation import HALF, N, alpha, ell, gamma, i, j, lam, n, r, t
from proofs.theorems.paths import LABELS, Path
from tdref.maths.control_steps import accumulating_mark, credited, updated
from tdref.maths.steps import td_error

# Step t visits the pair e_t, and no pair (or, for clearing traces, no state) comes twice.
q = Function("Q(e_#1)")
distinct = Path(visit=term, state=term, start=q, x=i)
delta = distinct.delta


def _any_depth(path: Path) -> list[Derivation]:
    trace, table = path.trace, path.online
    unmarked = by_induction(
        "No trace before the visit",
        equal(trace(t + j + 1, t), 0),
        on=t,
        for_all=(j,),
        base=[(..., "step 0 marks another pair")],
        step=lambda hypothesis: [
            (gamma * lam * trace(t + j + 2, t), "the step marks another pair"),
            (..., "induction hypothesis", hypothesis.at({j: j + 1})),
        ],
    )
    marked = by_induction(
        "The trace at the visit",
        equal(trace(t, t), 1),
        on=t,
        base=[(..., "the first mark")],
        step=lambda _: [(..., "the mark of a trace of 0", unmarked.at({j: 0}))],
    )
    fading = by_induction(
        "The trace after the visit",
        equal(trace(t, t + n), (gamma * lam) ** n),
        on=n,
        base=[(..., "the trace at the visit", marked)],
        step=lambda hypothesis: [
            (gamma * lam * trace(t, t + n), "the step marks another pair"),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    untouched = by_induction(
        "No change before the visit",
        equal(table(t + j, t), q(t + j)),
        on=t,
        for_all=(j,),
        base=[(..., "the starting table")],
        step=lambda hypothesis: [
            (table(t + j + 1, t), "its trace is 0", unmarked),
            (..., "induction hypothesis", hypothesis.at({j: j + 1})),
        ],
    )
    result = by_induction(
        "Sarsa(λ) at any depth",
        equal(table(t, t + n), q(t) + alpha * Sum(ell, n, (gamma * lam) ** ell * delta(t + ell))),
        on=n,
        base=[(..., "no change before the visit", untouched.at({j: 0}))],
        step=lambda hypothesis: [
            (
                table(t, t + n) + alpha * delta(t + n) * trace(t, t + n),
                "the error reads two entries that have not changed",
                *(untouched.at({t: t + n, j: ahead}) for ahead in (0, 1)),
            ),
            (table(t, t + n) + alpha * (gamma * lam) ** n * delta(t + n), "the trace", fading),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    return [*map(lemma, (unmarked, marked, fading, untouched)), result]


def _error_from(next_value: Term) -> Term:
    """The error of step 3, with another value in place of Q(e₄)."""
    return run(td_error, r(3), q(3), next_value, gamma, False)


@theorem(
    "B6",
    "Where no pair repeats, Sarsa(λ) hands each later error back, weighed by powers of γλ",
    about=[tdref.sarsa_lambda],
    steps=[credited, accumulating_mark],
    ties=["test_back_correction", "test_two_step_error"],
)
def back_correction() -> list[Part]:
    """Step t visits the pair eₜ, and no pair comes twice (no state, for clearing traces). Putting
    the target of e₄ in place of Q(e₄) turns δ₃ into the two-step error δ₃ + γδ₄. After one more
    step, traces have moved Q(e₃) by α(δ₃ + γλδ₄), which is that correction only at λ = 1."""
    two_step = derive(
        "The two-step error",
        equal(_error_from(r(4) + gamma * q(5)), delta(3) + gamma * delta(4)),
        (_error_from(q(4) + delta(4)), "a target is the estimate plus its error"),
        (..., "definition of δ₃"),
    )
    *lemmas, depth = _any_depth(distinct)
    second = derive(
        "The second update of e₃",
        equal(distinct.online(3, 5), q(3) + alpha * (delta(3) + gamma * lam * delta(4))),
        (..., "depth 2", depth.at({t: 3, n: 2})),
    )
    returns = distinct.lambda_return
    *_, against = decayed_sum(
        "The error against the λ-return", lambda row, rows: returns(row, rows) - q(row), delta
    )
    towards = derive(
        "One update towards the λ-return",
        equal(distinct.online(t, t + N), q(t) + alpha * (returns(t, N) - q(t))),
        (depth.claim.right.at({n: N}), "depth N", depth.at({n: N})),
        (..., "the error against the λ-return", against),
    )
    other_marks = (
        restated(
            f"Any depth, with {mark} traces",
            _any_depth(replace(distinct, mark=mark, label=LABELS[mark]))[-1],
            "the same lemmas hold for this mark",
        )
        for mark in ("replacing", "clearing")
    )
    against = lemma(restated(against.title, against, "unroll, as in A7"))
    return [two_step, *lemmas, depth, second, against, towards, *other_marks]


@slip("S6", "Substituting the updated value gives δ′₃ = δ₃ + γδ₄", corrected_by=back_correction)
def lost_alpha() -> list[Part]:
    """The result is true, but this derivation of it drops an α. The updated value has moved only
    the fraction α of the way to its target. The two agree only where γδ₄(1 − α) is 0."""
    substituted = _error_from(run(updated, q(4), delta(4), alpha))
    truly = derive(
        "What the substitution gives",
        equal(substituted, delta(3) + alpha * gamma * delta(4)),
        (_error_from(q(4)) + alpha * gamma * delta(4), "expand"),
        (..., "definition of δ₃"),
    )
    return [
        Counterexample(
            "The printed step",
            equal(substituted, delta(3) + gamma * delta(4)),
            {gamma: 1, alpha: HALF, r: {4: 1}, q: []},
        ),
        truly,
        derive(
            "The update that follows from it",
            equal(
                q(3) + alpha * substituted, q(3) + alpha * delta(3) + alpha**2 * gamma * delta(4)
            ),
            (..., "α comes in twice", truly),
        ),
    ]
