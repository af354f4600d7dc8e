"""Backward recursions over the rows of a rollout, and the induction that unrolls them all."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from proofs.core.terms import Function, Product, Sum, Term, Value, equal, previous
from proofs.derive import Condition, Derivation, by_induction, derive, lemma
from proofs.theorems.notation import N, ell, gamma, i, lam, m, t, unread

OfRow: TypeAlias = Callable[[Value], Term]


def backward(shown: str, row: Callable[[Term, Term | bool], Term], cut: Term | bool) -> Function:
    """X(t, N), the value at row t of a loop that ran back over the N rows from t.

    `row(later, truncated)` runs the step. The last row counts as truncated, and any other if `cut`.
    """
    return Function(shown, (t, N), body=row(unread, True), step=row(previous(t + 1), cut))


def compounded(rate: OfRow, rows: Value) -> Term:
    """The product of `rate` over some rows from t, as a power if it is the same at each."""
    return Product(i, rows, rate(t + i)) if t in rate(t).free else rate(t) ** rows


def unrolled(
    name: str,
    value: Callable[[Value, Value], Term],
    *,
    gain: OfRow,
    decay: OfRow,
    weight: OfRow,
    last_gain: OfRow | None = None,
    given: Sequence[Condition] = (),
) -> list[Derivation]:
    """The closed form of X_t = gain_t + decay_t·X_{t+1}, after a lemma that unrolls m rows.

    `weight(l)` is the product of l decays from row t. The last row gives `last_gain`, if that
    differs from `gain`.
    """

    def head(rows: Value) -> Term:
        return Sum(ell, rows, weight(ell) * gain(t + ell))

    def split(rows: Value, rest: Value) -> Term:
        return head(rows) + weight(rows) * value(t + rows, rest)

    partly = by_induction(
        f"{name}, unrolled m rows",
        equal(value(t, m + N), split(m, N)),
        on=m,
        for_all=(N,),
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            (split(m, N + 1), "induction hypothesis", hypothesis.at({N: N + 1})),
            (
                head(m) + weight(m) * (gain(t + m) + decay(t + m) * value(t + m + 1, N)),
                "one more step of the recursion",
                *(condition.at({t: t + m}) for condition in given),
            ),
            (..., "the new term joins the sum"),
        ],
        given=given,
    )
    closed = head(N) if last_gain is None else head(N - 1) + weight(N - 1) * last_gain(t + N - 1)
    wholly = derive(
        name,
        equal(value(t, N), closed),
        (split(N - 1, 1), "unroll all but the last row", partly.at({m: N - 1, N: 1})),
        (..., "the last row counts as truncated", *(each.at({t: t + N - 1}) for each in given)),
        given=given,
    )
    return [lemma(partly), wholly]


def decayed_sum(name: str, value: Callable[[Value, Value], Term], gain: OfRow) -> list[Derivation]:
    """Unroll a recursion that decays by γλ at every row."""
    rate = gamma * lam
    return unrolled(name, value, gain=gain, decay=lambda row: rate, weight=lambda rows: rate**rows)
