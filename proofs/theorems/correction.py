"""Back-correction: a later error repairs the update of an earlier step."""

import tdref
from proofs.core.terms import Function, Sum, Term, define, equal, run, term
from proofs.derive import Derivation, by_induction, derive, lemma, restated
from proofs.theorem import Counterexample, Part, slip, theorem
from proofs.theorems.backward import decayed_sum
from proofs.theorems.notation import HALF, N, alpha, ell, gamma, j, lam, n, r, t
from proofs.theorems.paths import LABELS, Path
from tdref.maths.control_steps import accumulating_mark, credited, updated

# Step t visits the pair e_t, and no pair (or, for clearing traces, no state) comes twice.
q = Function("Q(e_#1)")
distinct = Path(visit=term, state=term, start=q)
delta = distinct.delta
d = define("d_#1", (t,), q(t) - r(t) - gamma * q(t + 1))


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
        equal(table(t, t + n), q(t) - alpha * Sum(ell, n, (gamma * lam) ** ell * d(t + ell))),
        on=n,
        base=[(..., "no change before the visit", untouched.at({j: 0}))],
        step=lambda hypothesis: [
            (
                table(t, t + n) - alpha * d(t + n) * trace(t, t + n),
                "the error reads two entries that have not changed",
                *(untouched.at({t: t + n, j: ahead}) for ahead in (0, 1)),
            ),
            (table(t, t + n) - alpha * (gamma * lam) ** n * d(t + n), "the trace", fading),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    return [*map(lemma, (unmarked, marked, fading, untouched)), result]


def _error_from(next_value: Term) -> Term:
    """The error d of step 3, with another value in place of Q(e₄)."""
    return q(3) - r(3) - gamma * next_value


@theorem(
    "B6",
    "Back-correction: d′₃ = d₃ + γd₄, and Sarsa(λ) carries it out",
    about=[tdref.sarsa_lambda],
    steps=[credited, accumulating_mark],
    ties=["test_back_correction"],
)
def back_correction() -> list[Part]:
    """Step t visits the pair eₜ, and no pair comes twice (no state, for clearing traces). The error
    is d = −δ. Putting the target of e₄ in place of Q(e₄) turns d₃ into the two-step error. Traces
    make just that correction one step later, and go on to any depth."""
    target = r(4) + gamma * q(5)
    two_step = derive(
        "The two-step error",
        equal(_error_from(target), d(3) + gamma * d(4)),
        (_error_from(q(4) - d(4)), "the target is Q(e₄) − d₄"),
        (..., "definition of d₃"),
    )
    other_sign = derive(
        "The two-step error as δ",
        equal(r(3) + gamma * target - q(3), delta(3) + gamma * delta(4)),
        (-(d(3) + gamma * d(4)), "negate the two-step error", two_step),
        (..., "δ is −d"),
    )
    *lemmas, depth = _any_depth(distinct)
    once, twice = distinct.online(3, 4), distinct.online(3, 5)
    second = derive(
        "The second update of e₃",
        equal(twice, once - alpha * gamma * lam * d(4)),
        (q(3) - alpha * (d(3) + gamma * lam * d(4)), "depth 2", depth.at({t: 3, n: 2})),
        (..., "depth 1", depth.at({t: 3, n: 1})),
    )
    at_one = derive(
        "The second update at λ = 1",
        equal(twice.at({lam: 1}), once.at({lam: 1}) + alpha * gamma * delta(4)),
        (once.at({lam: 1}) - alpha * gamma * d(4), "put λ = 1", second.at({lam: 1})),
        (..., "δ is −d"),
    )
    returns = distinct.lambda_return
    *_, against = decayed_sum(
        "The error against the λ-return", lambda row, rows: q(row) - returns(row, rows), d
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
            _any_depth(Path(mark, term, term, q, label=LABELS[mark]))[-1],
            "the same lemmas hold for this mark",
        )
        for mark in ("replacing", "clearing")
    )
    against = restated(against.title, against, "unroll, as in A7")
    return [two_step, other_sign, *lemmas, depth, second, at_one, against, towards, *other_marks]


@slip("S6", "Substituting the updated value gives d′₃ = d₃ + γd₄", corrected_by=back_correction)
def lost_alpha() -> list[Part]:
    """The result is true, but this derivation of it drops an α. The updated value has moved only
    the fraction α of the way to its target. The two agree only where γd₄(α − 1) is 0."""
    moved = run(updated, q(4), delta(4), alpha)
    printed = _error_from(q(4) - alpha * d(4))
    as_delta = r(3) + gamma * moved - q(3)
    given = {gamma: 1, alpha: HALF, r: {4: 1}, q: []}
    truly = derive(
        "What the substitution gives",
        equal(printed, d(3) + alpha * gamma * d(4)),
        (_error_from(q(4)) + alpha * gamma * d(4), "expand"),
        (..., "definition of d₃"),
    )
    return [
        Counterexample("The printed step", equal(printed, d(3) + gamma * d(4)), given),
        Counterexample("The same as δ", equal(as_delta, delta(3) + gamma * delta(4)), given),
        truly,
        derive(
            "What it gives as δ",
            equal(as_delta, delta(3) + alpha * gamma * delta(4)),
            (-printed, "δ is −d"),
            (..., "negate the line for d", truly),
        ),
        derive(
            "The update that follows from it",
            equal(q(3) - alpha * printed, q(3) - alpha * d(3) - alpha**2 * gamma * d(4)),
            (..., "α comes in twice", truly),
        ),
        derive(
            "The gap",
            equal(printed - (d(3) + gamma * d(4)), gamma * d(4) * (alpha - 1)),
            (..., "subtract", truly),
        ),
    ]
