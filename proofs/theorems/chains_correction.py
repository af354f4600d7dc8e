"""The usual derivation of the back-correction, line by line."""

import tdref
from proofs.core.terms import Term, define, equal
from proofs.derive import derive
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.correction import delta, distinct, q
from proofs.theorems.notation import alpha, gamma, lam, r, t
from tdref.maths.control_steps import accumulating_mark, credited, decayed, updated
from tdref.maths.steps import td_error, td_target

once = define("Q(e_#1)'", (t,), run(updated, q(t), delta(t), alpha))
_next_target = run(td_target, r(t + 1), q(t + 2), gamma, False)
two_step = define("δ'_#1", (t,), run(td_error, r(t), q(t), _next_target, gamma, False))
twice = define("Q(e_#1)''", (t,), run(updated, q(t), two_step(t), alpha))


def _error_from(next_value: Term) -> Term:
    """The error of step 3, with another value in place of Q(e₄)."""
    return r(3) + gamma * next_value - q(3)


@theorem(
    "T5",
    "The back-correction δ′₃ = δ₃ + γδ₄, line by line",
    about=[tdref.sarsa_lambda, tdref.sarsa],
    steps=[td_error, updated, accumulating_mark, credited, decayed],
    ties=["test_back_correction_chain"],
)
def back_correction_chain() -> list[Part]:
    """Step t visits the pair eₜ, and no pair comes twice. Putting the target of step 4 in place of
    Q(e₄) turns δ₃ into the two-step error. A trace makes that correction when λ is 1."""
    one_step = [
        part
        for step in (4, 3)
        for part in (
            derive(
                f"The error of step {step}",
                equal(delta(step), r(step) + gamma * q(step + 1) - q(step)),
                (..., "target minus estimate"),
            ),
            derive(
                f"The update of step {step}",
                equal(once(step), q(step) + alpha * delta(step)),
                (..., "move by α of the error"),
            ),
        )
    ]
    both = delta(3) + gamma * delta(4)
    error = derive(
        "The two-step error",
        equal(two_step(3), both),
        (_error_from(r(4) + gamma * q(5)), "step 4's target in place of Q(e₄)"),
        (_error_from(q(4) + delta(4)), "a target is the estimate plus its error"),
        (_error_from(q(4)) + gamma * delta(4), "multiply out"),
        (..., "the first three terms are δ₃"),
    )
    update = derive(
        "The two-step update",
        equal(twice(3), once(3) + alpha * gamma * delta(4)),
        (q(3) + alpha * two_step(3), "move by α of the better error"),
        (q(3) + alpha * both, "the two-step error"),
        (..., "step 3 has made the first part"),
    )
    E, table = distinct.trace, distinct.online
    trace = derive(
        "The trace",
        equal(E(3, 4), gamma * lam),
        (gamma * lam * E(3, 3), "it fades for one step"),
        (..., "the visit left it at 1"),
    )
    by_trace = derive(
        "What Sarsa(λ) does",
        equal(table(3, 5), once(3) + alpha * gamma * lam * delta(4)),
        (once(3) + alpha * delta(4) * E(3, 4), "step 4 moves each pair by its trace"),
        (..., "the trace is γλ"),
    )
    at_one = derive(
        "At λ = 1",
        equal(table(3, 5).at({lam: 1}), twice(3)),
        (once(3) + alpha * gamma * delta(4), "put λ = 1"),
        (..., "the two-step update"),
    )
    either_sign = derive(
        "The other sign",
        equal(-two_step(3), -delta(3) + gamma * -delta(4)),
        (..., "negate both sides", error),
    )
    return [*one_step, error, update, trace, by_trace, at_one, either_sign]
