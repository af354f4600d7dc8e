"""GAE over the turns of a conversation."""

from functools import cache
from itertools import pairwise
from typing import Any

import tdref
from proofs.core.terms import Function, Product, Sum, Term, Value, define, equal, previous, term
from proofs.derive import Derivation, by_induction, derive, lemma, restated, suppose
from proofs.evaluate import Valuation
from proofs.predictions import Given, predicts
from proofs.rows import array, row_of
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.backward import backward
from proofs.theorems.episodes import Recursions, constant, per_step
from proofs.theorems.notation import N, V, i, j, k, n, r, t, unread
from tdref.maths.steps import gae_step, td_error
from tdref.maths.turns import SPREAD, TURN_GAE, spread_row, turn_row

mask, start = array("mask"), array("turn_starts")
# wait(t) tokens stand between the start of turn t and the start before it, or the sequence's own.
wait = Function(r"\mathrm{wait}_#1", values="natural")
first = Function(r"f_#1", (t,), wait(0), previous() + 1 + wait(t + 1), values="natural")
# How many tokens the n turns from turn t have, with the masked ones that follow each.
span = Function(
    r"\mathrm{span}_{#1,#2}", (t, n), term(0), 1 + wait(t + 1) + previous(t + 1), values="natural"
)


def _no_start(token: Value, count: Value) -> Term:
    return Product(j, count, 1 - start(token + j))


def _kept_rewards(token: Value, count: Value) -> Term:
    return Sum(j, count, mask(token + j) * r(token + j))


_first_reward = mask(first(t)) * r(first(t))
_other_rewards = _kept_rewards(first(t) + 1, wait(t + 1))
turn_reward = define(r"R^{\mathrm{turn}}_#1", (t,), _first_reward + _other_rewards)

_TWO_TOKENS_EACH = {wait: lambda t: 1, start: lambda i: i % 2}
_ONE_TOKEN_EACH = {wait: [], start: lambda i: 1}
_starts_there, _only_there = (
    suppose(words, equal(value, 1), for_all=(t,), example=_TWO_TOKENS_EACH, witness=_ONE_TOKEN_EACH)
    for words, value in [
        ("the flag is set at the first token of each turn", start(first(t))),
        ("it is set nowhere between them", _no_start(first(t) + 1, wait(t + 1))),
    ]
)
_TURNS = [_starts_there, _only_there]


class _Loop:
    """What the backward scan holds at token i, after it has run back over n tokens."""

    def __init__(self, rates: Recursions) -> None:
        self.rates = rates
        rest = self._carry(r"\tilde R", self.row(previous(i + 1), unread, unread)[2])
        value = self._carry(r"\tilde V", self.row(unread, previous(i + 1), unread)[3])
        later = rest(i + 1, n), value(i + 1, n), previous(i + 1)
        self.rest, self.value = rest, value
        self.advantage = self._carry(r"\tilde A", self.row(*later)[4])

    def row(self, *carries: Term) -> list[Term]:
        return row_of(TURN_GAE, *carries, at=i, gamma=self.rates.gamma(i), lam=self.rates.lam(i))

    @staticmethod
    def _carry(letter: str, step: Term) -> Function:
        return Function(letter + "_{#1:#1+#2}", (i, n), term(0), step)

    def outputs(self, token: Value, tokens_after: Value) -> list[Term]:
        carries = (carry(i + 1, n) for carry in (self.rest, self.value, self.advantage))
        return [output.at({i: token, n: tokens_after}) for output in self.row(*carries)[:2]]


def _inside_a_turn(title: str, carry: Function, adds_rewards: bool = False) -> Derivation:
    """What k tokens, none of which starts a turn, do to a carry."""

    def after(tokens: Value, rest: Value) -> Term:
        carried = carry(i + tokens, rest)
        return _kept_rewards(i, tokens) + carried if adds_rewards else carried

    inside, further = _no_start(i, k), _no_start(i, k + 1)
    return by_induction(
        title,
        equal(inside * carry(i, k + n), inside * after(k, n)),
        on=k,
        for_all=(n,),
        base=[(..., "no token is passed")],
        step=lambda hypothesis: [
            (further * after(k, n + 1), "induction hypothesis", hypothesis.at({n: n + 1})),
            (..., "token i + k starts no turn, or the product is 0"),
        ],
    )


def _one_turn(loop: _Loop, lemmas: list[Derivation]) -> Derivation:
    here, onward, others = first(t), first(t + 1), wait(t + 1)
    gamma, lam = loop.rates.gamma(here), loop.rates.lam(here)

    def advantage(reward: Term, token: Term, tokens: Term) -> Term:
        error = reward + gamma * loop.value(token, tokens) - V(here)
        return error + gamma * lam * loop.advantage(token, tokens)

    return derive(
        "One turn",
        equal(
            loop.advantage(here, 1 + others + n),
            advantage(turn_reward(t) + loop.rest(onward, n), onward, n),
        ),
        (
            advantage(_first_reward + loop.rest(here + 1, others + n), here + 1, others + n),
            "the token starts a turn",
            _starts_there,
        ),
        (
            ...,
            "pass the turn's other tokens",
            _only_there,
            *(each.at({i: here + 1, k: others}) for each in lemmas),
        ),
        given=_TURNS,
    )


@cache
def _backward_scan(rates: Recursions) -> list[Derivation]:
    """The lemmas, and last that a turn's first token gets the GAE and the return of its turn."""
    loop, here, onward = _Loop(rates), first(t), first(t + 1)
    gamma, lam = rates.gamma(here), rates.lam(here)
    lemmas = [
        _inside_a_turn("A turn's tokens add up their rewards", loop.rest, adds_rewards=True),
        _inside_a_turn("They pass the next turn's value on", loop.value),
        _inside_a_turn("They pass the next turn's advantage on", loop.advantage),
    ]
    one_turn = _one_turn(loop, lemmas)

    def error(is_last: Term | bool) -> Term:
        return run(td_error, turn_reward(t), V(here), V(onward), gamma, is_last)

    delta = define(r"δ^{\mathrm{turn}}_#1", (t,), error(False))
    of_turns = backward(
        r"\hat A^{\mathrm{turn}}_{#1:#1+#2}",
        lambda later, last: run(
            gae_step, error(last) if last else delta(t), later, gamma, lam, last, False
        ),
        cut=False,
    )
    rest = span(t + 1, N)
    same = by_induction(
        "GAE on the turns",
        equal(loop.advantage(here, span(t, N)), of_turns(t, N)),
        on=N,
        for_all=(t,),
        base=[
            (turn_reward(t) - V(here), "one turn, and the loop starts from 0", one_turn.at({n: 0})),
            (..., "the last turn is terminal"),
        ],
        step=lambda hypothesis: [
            (one_turn.claim.right.at({n: rest}), "one turn", one_turn.at({n: rest})),
            (
                delta(t) + gamma * lam * loop.advantage(onward, rest),
                "the next turn's first token hands on its value, and no reward",
                _starts_there.at({t: t + 1}),
            ),
            (..., "induction hypothesis", hypothesis.at({t: t + 1})),
        ],
        given=_TURNS,
    )
    outputs = loop.outputs(here, wait(t + 1) + span(t + 1, N - 1))
    results = [
        derive(title, equal(output, proved), (..., same.title, same, _starts_there), given=_TURNS)
        for title, output, proved in [
            ("A turn's advantage", outputs[0], of_turns(t, N)),
            ("A turn's return", outputs[1], of_turns(t, N) + V(here)),
        ]
    ]
    return [*lemmas, one_turn, same, *results]


def _forward_scan(name: str, output: int) -> tuple[Derivation, Derivation, Derivation]:
    """A lemma on one carry of the forward scan, and what a first and a later token get from it."""
    given = array(name)

    def row(carry: Value, token: Value) -> list[Term]:
        carries = (carry, unread) if output == 0 else (unread, carry)
        return row_of(SPREAD, *carries, at=token)

    shown = rf"\mathrm{{held}}^{{{given.shown[0]}}}_#1"
    held = Function(shown, (i,), row(0, 0)[2 + output], row(previous(), i + 1)[2 + output])
    inside, further = _no_start(i + 1, k), _no_start(i + 1, k + 1)
    unchanged = by_induction(
        f"The forward scan holds on to a turn's {name[:-1]}",
        equal(inside * held(i + k), inside * held(i)),
        on=k,
        base=[(..., "no token is passed")],
        step=lambda hypothesis: [
            (further * held(i + k), "the last token starts no turn, or the product is 0"),
            (..., "induction hypothesis", hypothesis),
        ],
    )
    taken = by_induction(
        "A turn's first token replaces what is held",
        equal(start(i) * held(i), start(i) * given(i)),
        on=i,
        base=[(..., "the flag is set, or both sides are 0")],
        step=lambda hypothesis: [(..., "the flag is set, or both sides are 0")],
    )
    in_turn, token = start(i) * further, i + k + 1
    spread = derive(
        f"Each later token gets its turn's {name[:-1]}",
        equal(in_turn * row(held(i + k), token)[output], in_turn * mask(token) * given(i)),
        (in_turn * mask(token) * held(i + k), "this token starts no turn"),
        (in_turn * mask(token) * held(i), "nor does one before it", unchanged),
        (..., "token i starts the turn", taken),
    )
    own = derive(
        f"The first token gets its turn's {name[:-1]}",
        equal(start(i) * row(held(j), i)[output], start(i) * mask(i) * given(i)),
        (..., "it replaces whatever is held, or both sides are 0"),
    )
    return lemma(unchanged), own, spread


@theorem(
    "M1",
    "At each turn's first token, turn-level GAE is GAE over the turns",
    about=[tdref.turn_gae],
    steps=[turn_row],
    ties=["test_estimator", "test_turns_of_any_length"],
)
def turn_gae() -> list[Part]:
    """Turn t starts at token fₜ and has any length, and the last turn is terminal. Its reward is
    the sum of its kept tokens' rewards. Of the values, only those at the starts are read."""
    sums, value, advantage, one_turn, same, *outputs = _backward_scan(constant)
    alike = restated(advantage.title, advantage, "the same induction")
    return [*map(lemma, (sums, value, alike, one_turn)), same, *outputs]


@theorem(
    "M2",
    "Every kept token gets its turn's advantage and return",
    about=[tdref.turn_gae],
    steps=[spread_row],
    ties=["test_the_tokens_of_a_turn"],
)
def spread() -> list[Part]:
    """Token i starts a turn, and none of the next k + 1 tokens does, or else both sides are 0. The
    inputs of this scan are the outputs of the backward one (M1)."""
    _, *of_returns = _forward_scan("returns", 1)
    alike = (restated(each.title, each, "in the same way") for each in of_returns)
    return [*_forward_scan("advantages", 0), *alike]


@theorem(
    "M3",
    "Turn-level GAE may have a γ and a λ for each turn",
    about=[tdref.turn_gae],
    ties=["test_estimator_with_per_step_rates"],
)
def rates_for_each_turn() -> list[Part]:
    """They are read at the turn's first token, and weigh the turn that follows."""
    *_, advantage, returns = _backward_scan(per_step)
    return [restated(each.title, each, "as in M1") for each in (advantage, returns)]


def first_tokens(mask: list[bool], turn_ids: list[int] | None) -> list[int]:
    """Where the turns start, as `tdref.turn_gae` describes it. The theorems take that as given."""
    kept = [token for token, is_kept in enumerate(mask) if is_kept]
    if turn_ids is None:
        later = [token for before, token in pairwise(kept) if token > before + 1]
    else:
        later = [token for before, token in pairwise(kept) if turn_ids[token] != turn_ids[before]]
    return kept[:1] + later


@predicts(tdref.turn_gae)
def _turn_gae(given: Given) -> list[Any]:
    kept = given.arguments["mask"]
    starts = first_tokens(kept, given.arguments["turn_ids"])
    waits = [later - earlier - 1 for earlier, later in pairwise([-1, *starts, len(kept)])]
    model = Valuation(given.values | {wait: waits})
    proved = rates_for_each_turn if given.has_rates_per_row else turn_gae

    def at_token(title: str, token: int) -> Any:
        turn = sum(first_token <= token for first_token in starts) - 1
        return model(proved[title].claim.right, {t: turn, N: len(starts) - turn})

    return [
        [at_token(title, token) if kept[token] else 0 for token in given.rows]
        for title in ("A turn's advantage", "A turn's return")
    ]
