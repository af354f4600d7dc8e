"""The exponentially weighted moving average."""

from fractions import Fraction

import tdref
from proofs.core.rules import inside
from proofs.core.terms import Function, Sum, Term, Value, Variable, equal, previous
from proofs.derive import by_induction, derive, nonzero
from proofs.rows import any_carries, array, require_same, row_of
from proofs.running import run
from proofs.sums import first_term
from proofs.theorem import Counterexample, Example, Part, slip, theorem
from proofs.theorems.notation import i, lam, n, unread
from tdref.maths.averages import DEBIASED_EWMA, EWMA, debiased_ewma_row, ewma_row
from tdref.maths.steps import debiased, ewma_step

theta = array("samples")
average = Function("v_#1", (n,), row_of(EWMA, 0, at=0)[1], row_of(EWMA, previous(), at=n + 1)[1])
# What the same loop makes of a run of ones.
total_weight = Function(
    "W_#1",
    (n,),
    body=row_of(DEBIASED_EWMA, unread, 0, at=0)[2],
    step=row_of(DEBIASED_EWMA, unread, previous(), at=n + 1)[2],
)
weights = (1 - lam) * Sum(i, n + 1, lam**i)
NINE_TENTHS = Fraction(9, 10)


@theorem(
    "A3",
    "The moving average weighs the past geometrically",
    about=[tdref.ewma],
    steps=[ewma_row, debiased_ewma_row, ewma_step, debiased],
    ties=["test_estimator", "test_average_of_ones"],
)
def moving_average() -> list[Part]:
    """A sample from i steps ago has weight (1 − λ)λⁱ. The weights fall short of 1, because the
    average starts from 0, and debiasing divides by their sum."""
    before, weight_before = any_carries(DEBIASED_EWMA)
    (output, plain), (scaled, carry, weight) = (
        row_of(EWMA, before),
        row_of(DEBIASED_EWMA, before, weight_before),
    )
    expected = plain, plain, run(debiased, carry, weight)
    require_same(
        [output, carry, scaled], expected, "a row does not return the average that it carries"
    )
    weighted = (1 - lam) * Sum(i, n + 1, lam**i * theta(n - i))
    missing = 1 - lam ** (n + 1)
    closed = by_induction(
        "Moving average",
        equal(average(n), weighted),
        on=n,
        base=[((1 - lam) * theta(0), "the first step"), (..., "a sum of one term")],
        step=lambda hypothesis: [
            (lam * average(n) + (1 - lam) * theta(n + 1), "the recursion"),
            (lam * weighted + (1 - lam) * theta(n + 1), "induction hypothesis", hypothesis),
            (
                (1 - lam) * (theta(n + 1) + Sum(i, n + 1, lam ** (i + 1) * theta(n - i))),
                "take λ into the sum",
            ),
            (..., "shift the index", first_term(i, n + 1, lam**i * theta(n + 1 - i))),
        ],
    )
    geometric = by_induction(
        "Sum of the weights",
        equal(weights, missing),
        on=n,
        base=[(..., "a sum of one term")],
        step=lambda hypothesis: [
            (weights + (1 - lam) * lam ** (n + 1), "split off the last term"),
            (missing + (1 - lam) * lam ** (n + 1), "induction hypothesis", hypothesis),
            (..., "expand"),
        ],
    )
    of_ones = by_induction(
        "Average of ones",
        equal(total_weight(n), missing),
        on=n,
        base=[(..., "the first step")],
        step=lambda hypothesis: [
            (lam * total_weight(n) + (1 - lam), "the recursion"),
            (lam * missing + (1 - lam), "induction hypothesis", hypothesis),
            (..., "expand"),
        ],
    )
    divisor = Variable("w")
    corrected = derive(
        "Debiased average",
        equal(run(debiased, average(n), total_weight(n)), weighted / missing),
        (
            average(n) / missing,
            "the average of ones",
            inside(average(n) / divisor, divisor, of_ones.fact),
        ),
        (..., "the moving average", closed),
        given=[
            nonzero("the weights do not sum to 0, as when 0 ≤ λ < 1", missing, {lam: NINE_TENTHS})
        ],
    )
    temperatures = Example(
        "Six days of temperatures",
        equal(average(5), Fraction("12.253218")),
        {lam: NINE_TENTHS, theta: [22, 24, 25, 27, 33, 24]},
    )
    return [closed, geometric, of_ones, corrected, temperatures]


@slip("S1", "The third term of the moving average repeats a sample", corrected_by=moving_average)
def repeated_sample() -> list[Part]:
    """Each power of λ goes with a sample one step older, so the third term of v₁₀₀ holds θ₉₈."""

    def three_terms(last: Value, third: Value) -> Term:
        recent = (1 - lam) * theta(last) + (1 - lam) * lam * theta(last - 1)
        return recent + (1 - lam) * lam**2 * theta(third) + lam**3 * average(last - 3)

    return [
        Counterexample(
            "θ₉₉ in the third term",
            equal(average(100), three_terms(100, 99)),
            {lam: NINE_TENTHS, theta: {98: 1}},
        ),
        derive(
            "The first three terms",
            equal(average(n + 3), three_terms(n + 3, n + 1)),
            (lam * average(n + 2) + (1 - lam) * theta(n + 3), "the recursion"),
            (..., "twice more"),
        ),
    ]


@slip("S2", "The moving average's weights sum to 1", corrected_by=moving_average)
def weights_sum_to_one() -> list[Part]:
    """They fall short by λⁿ⁺¹, which is most of the weight early on."""
    return [Counterexample("Six samples", equal(weights, 1), {lam: NINE_TENTHS, n: 5})]
