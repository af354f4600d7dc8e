"""GAE over the tokens that a mask keeps."""

import tdref
from proofs.core.terms import Function, Product, Term, Value, define, equal, previous, term
from proofs.derive import Derivation, by_induction, derive, lemma, restated, suppose
from proofs.rows import array, row_of
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.backward import backward, compounded, unrolled
from proofs.theorems.episodes import Recursions, constant
from proofs.theorems.notation import N, V, i, j, k, n, r, t, unread
from tdref.maths.steps import gae_step, masked, td_error, token_step
from tdref.maths.tokens import TOKEN_GAE, token_row

mask = array("mask")
# Kept token number t comes after gap(t) masked ones. Every mask is of this form.
gap = Function("g_#1", values="natural")
place = Function(r"\mathrm{pos}_#1", (t,), gap(0), previous() + 1 + gap(t + 1), values="natural")
# How many tokens there are from kept token t to the end, if n of them are kept.
length = Function("L_{#1,#2}", (t, n), term(0), 1 + gap(t + 1) + previous(t + 1), values="natural")


def _all_masked(first: Value, count: Value) -> Term:
    return Product(j, count, 1 - mask(first + j))


_EVERY_OTHER = {gap: lambda t: 1, mask: lambda i: i % 2}
_NONE_MASKED = {gap: [], mask: lambda i: 1}
_kept, _skipped = (
    suppose(words, equal(value, 1), for_all=(t,), example=_EVERY_OTHER, witness=_NONE_MASKED)
    for words, value in [
        ("the mask is 1 at the position of each kept token", mask(place(t))),
        ("the mask drops the tokens between them", _all_masked(place(t) + 1, gap(t + 1))),
    ]
)


def token_derivations(rates: Recursions) -> list[Derivation]:
    def carried(value: Term, advantage: Term, output: int) -> Term:
        return row_of(TOKEN_GAE, value, advantage, at=i, gamma=rates.gamma(i), lam=rates.lam(i))[
            output
        ]

    # What the loop carries at token i, after running back over n tokens.
    value = Function(r"\tilde V_{#1:#1+#2}", (i, n), term(0), carried(previous(i + 1), unread, 1))
    loop = Function(
        r"\tilde A_{#1:#1+#2}", (i, n), term(0), carried(value(i + 1, n), previous(i + 1), 2)
    )

    def skipping(name: str, carry: Function) -> Derivation:
        ahead, further = _all_masked(i, k), _all_masked(i, k + 1)
        return by_induction(
            f"Masked tokens pass the {name} on",
            equal(ahead * carry(i, k + n), ahead * carry(i + k, n)),
            on=k,
            for_all=(n,),
            base=[(..., "no token is skipped")],
            step=lambda hypothesis: [
                (further * carry(i + k, n + 1), "induction hypothesis", hypothesis.at({n: n + 1})),
                (..., "token i + k is masked, or the product is 0"),
            ],
        )

    skips = [skipping("value", value), skipping("advantage", loop)]
    here, onward = place(t), place(t + 1)
    gamma, lam = rates.gamma(here), rates.lam(here)
    target = r(here) + gamma * value(onward, n)
    one_token = derive(
        "One kept token",
        equal(loop(here, 1 + gap(t + 1) + n), target - V(here) + gamma * lam * loop(onward, n)),
        (
            r(here)
            + gamma * value(here + 1, gap(t + 1) + n)
            - V(here)
            + gamma * lam * loop(here + 1, gap(t + 1) + n),
            "the token is kept",
            _kept,
        ),
        (..., "skip the gap", _skipped, *(s.at({i: here + 1, k: gap(t + 1)}) for s in skips)),
        given=[_kept, _skipped],
    )

    def error(last: Term | bool) -> Term:
        return run(td_error, r(here), V(here), V(onward), gamma, last)

    delta = define(r"δ^{\mathrm{kept}}_#1", (t,), error(False))
    plain = backward(
        r"\hat A^{\mathrm{kept}}_{#1:#1+#2}",
        lambda later, last: run(
            gae_step, error(last) if last else delta(t), later, gamma, lam, last, False
        ),
        cut=False,
    )
    rest = length(t + 1, N)
    same = by_induction(
        "GAE on the kept tokens",
        equal(loop(here, length(t, N)), plain(t, N)),
        on=N,
        for_all=(t,),
        base=[
            (r(here) - V(here), "one kept token, and the loop starts from 0", one_token.at({n: 0})),
            (..., "the last token is terminal"),
        ],
        step=lambda hypothesis: [
            (one_token.claim.right.at({n: rest}), "one kept token", one_token.at({n: rest})),
            (
                delta(t) + gamma * lam * loop(onward, rest),
                "the next token is kept",
                _kept.at({t: t + 1}),
            ),
            (..., "induction hypothesis", hypothesis.at({t: t + 1})),
        ],
        given=one_token.conditions,
    )

    def decay(token: Value) -> Term:
        return rates.trace_decay(place(token))

    *_, summed = unrolled(
        "",
        plain,
        gain=delta,
        decay=decay,
        weight=lambda tokens: compounded(decay, tokens),
        last_gain=lambda token: r(place(token)) - V(place(token)),
    )
    closed = derive(
        "Token GAE",
        equal(same.claim.left, summed.claim.right),
        (plain(t, N), "GAE on the kept tokens", same),
        (..., "unroll, as in A7", summed),
        given=same.conditions,
    )
    row = derive(
        "What a row holds",
        equal(carried(value(i + 1, n), loop(i + 1, n), 0), mask(i) * loop(i, n + 1)),
        (..., "a masked row gets 0"),
    )
    alike = restated(skips[1].title, skips[1], "the same induction")
    return [*map(lemma, (skips[0], alike, one_token)), same, row, closed]


@theorem(
    "C2",
    "Token GAE is GAE with the masked tokens removed",
    about=[tdref.token_gae],
    steps=[token_row, token_step, masked],
    ties=["test_estimator", "test_every_other_token"],
)
def token_gae() -> list[Part]:
    """Kept token t stands at posₜ, after a gap of any length, and the last kept token is
    terminal. The closed form names kept tokens alone, so what lies under the mask is never read."""
    return [*token_derivations(constant)]
