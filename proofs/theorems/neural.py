"""The gradient step on a squared TD error."""

import tdref
from proofs.core.rules import ring
from proofs.core.terms import Function, Slope, Sum, Term, Variable, define, equal, operation
from proofs.derive import derive
from proofs.order import in_range
from proofs.running import run
from proofs.sums import picked
from proofs.theorem import Counterexample, Part, slip, theorem
from proofs.theorems.notation import HALF, alpha, gamma, i, j, x
from tdref.maths.control_steps import half_squared_error, updated
from tdref.maths.steps import error, td_error, td_target

# One weight w, the network's output q, and its derivative ∇q in that weight.
w, q, gradient, y, nudge = (Variable(name) for name in ("w", "q", "∇q", "y", "η"))
delta = define("δ", (), run(error, y, q))
weight, taken = Function("w_#1"), Variable("e", least=0)


def _loss_slope(target: Term, estimate: Term) -> Term:
    return Slope(nudge, run(half_squared_error, target, estimate))


@theorem(
    "B8",
    "With the target held constant, the gradient step on δ²/2 is w += αδ∇q",
    about=[tdref.sarsa_loss, tdref.dqn_loss, tdref.double_dqn_loss, tdref.semi_gradient_step],
    steps=[half_squared_error, updated],
    ties=["test_loss_and_step", "test_one_hot_step"],
)
def semi_gradient() -> list[Part]:
    """Moving a weight by η moves q by η∇q, to first order, and leaves the target y alone. With
    one-hot features each weight is an entry of a table, and the step is that of Sarsa (B3)."""
    loss = derive(
        "The loss", equal(run(half_squared_error, y, q), delta() ** 2 / 2), (..., "definition of δ")
    )
    step = derive(
        "The gradient step",
        equal(w - alpha * _loss_slope(y, q + nudge * gradient), w + alpha * delta() * gradient),
        (w - alpha * (-delta() * gradient), "differentiate, with y constant"),
        (..., "the signs cancel"),
    )
    is_taken, is_moved = operation("=", x, taken), operation("=", x, i)

    def linear(weights: Term) -> Term:
        return Sum(x, taken + j + 1, is_taken * weights)

    moved = linear(weight(x) + nudge * is_moved)
    tabular = run(updated, weight(i), run(error, y, weight(taken)), alpha * is_moved.at({x: taken}))
    one_hot = derive(
        "One-hot features, for the pair e",
        equal(weight(i) - alpha * _loss_slope(y, moved), tabular),
        (weight(i) + alpha * (y - linear(weight(x))) * linear(is_moved), "differentiate"),
        (
            ...,
            "each sum has one term that is not 0",
            *(
                picked(x, body, ring(in_range(taken, taken + j + 1)))
                for body in (weight(x), is_moved)
            ),
        ),
    )
    return [loss, step, one_hot]


@slip(
    "S8",
    "w += αδ∇q follows the full gradient of δ²/2, through the target too",
    corrected_by=semi_gradient,
)
def full_gradient() -> list[Part]:
    """The target depends on the weights too. The update, a semi-gradient, leaves that out."""
    reward, next_q, next_gradient = Variable("r"), Variable("q'"), Variable("∇q'")
    delta = define("δ", (), run(td_error, reward, q, next_q, gamma, False))
    target = run(td_target, reward, next_q + nudge * next_gradient, gamma, False)
    slope = _loss_slope(target, q + nudge * gradient)
    return [
        Counterexample(
            "Both values share the weight",
            equal(-slope, delta() * gradient),
            {reward: 1, gamma: HALF, q: 0, next_q: 0, gradient: 1, next_gradient: 1},
        ),
        derive(
            "The full gradient",
            equal(-slope, delta() * (gradient - gamma * next_gradient)),
            (..., "differentiate"),
        ),
    ]
