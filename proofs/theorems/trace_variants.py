"""Watkins's Q(λ) and true online TD(λ)."""

from dataclasses import replace

import tdref
from proofs.core.rules import inside, where_equal
from proofs.core.terms import Function, Max, Term, Value, Variable, at_most, define, equal, previous
from proofs.derive import Derivation, by_induction, derive, lemma, restated, suppose
from proofs.extremes import attained, entry_of
from proofs.order import both_ways, compare, in_range, index_of
from proofs.running import run
from proofs.theorem import Part, theorem
from proofs.theorems.backward import decayed_sum
from proofs.theorems.notation import (
    HALF,
    N,
    V,
    a,
    actions,
    alpha,
    delta,
    gamma,
    j,
    k,
    lam,
    r,
    state,
    t,
    terminated,
    x,
)
from proofs.theorems.paths import (
    Path,
    entry,
    lambda_return_from,
    next_entry,
    next_is_greedy,
    state_of,
    table,
)
from proofs.theorems.traces import MARKS, closed_trace
from tdref.maths.control_steps import dutch_mark, true_online_update, updated, watkins_cut
from tdref.maths.steps import error, td_error

pair = Function(r"\mathrm{entry}(#1, #2)", values="natural")
next_action = Function("a'_#1", values="natural")
_GREEDY_PATH = {actions: 2, alpha: HALF, gamma: HALF, lam: HALF, next_is_greedy: lambda t: 1}
_GREEDY_PATH |= {pair: lambda s, a: 2 * s + a % 2, state_of: lambda x: x // 2, next_action: []}
_GREEDY_PATH |= {entry: lambda t: 2 * (t % 2), next_entry: lambda t: 2 - 2 * (t % 2)}
_GREEDY_PATH |= {table: lambda x: -100 * (x % 2)}
# Where a state's actions share one entry, none is worth more, whatever the table has learned.
_TIED_ACTIONS = {pair: lambda s, a: 2 * s}


def _watkins_is_sarsa(sarsa: Path) -> list[Derivation]:
    watkins = replace(sarsa, has_cuts=True, label=f"W,{sarsa.label}")
    next_state = state_of(next_entry(t))
    learned = watkins.learned(Max(a, actions, previous(pair(next_state, a))))
    greatest = Max(a, actions, learned(pair(next_state, a), t))
    taken = learned(next_entry(t), t)
    given = uncut, is_action, is_pair, is_best = [
        suppose(words, claim, for_all=for_all, example=_GREEDY_PATH, witness=_TIED_ACTIONS)
        for words, claim, for_all in [
            ("every next action counts as greedy", equal(next_is_greedy(t), 1), (t,)),
            ("it is one of the actions", in_range(next_action(t), actions), (t,)),
            (
                "it leads to the next entry",
                equal(pair(next_state, next_action(t)), next_entry(t)),
                (t,),
            ),
            ("no action is worth more", at_most(greatest.body, taken), (t, a)),
        ]
    ]
    place = is_action.at({})
    value, best_place = attained(greatest, place)
    maximal = both_ways(
        compare(at_most(greatest, taken), value, is_best.at({a: index_of(best_place)})),
        compare(
            at_most(taken, greatest),
            entry_of(greatest, place),
            inside(learned(x, t), x, is_pair.at({})),
        ),
    )
    traces = by_induction(
        "The same traces",
        equal(watkins.trace(x, t), sarsa.trace(x, t)),
        on=t,
        base=[(..., "the same first mark")],
        step=lambda hypothesis: [(..., "nothing is cut", uncut, hypothesis)],
        given=[uncut],
    )

    def stepped(values: Function, trace: Function) -> Term:
        target = r(t) + gamma * (1 - terminated(t)) * values(next_entry(t), t)
        return values(x, t) + alpha * (target - values(entry(t), t)) * trace(x, t)

    tables = by_induction(
        "The same tables",
        equal(learned(x, t), sarsa.online(x, t)),
        on=t,
        for_all=(x,),
        base=[(..., "the starting table")],
        step=lambda hypothesis: [
            (stepped(learned, watkins.trace), "the max is the next action's value", maximal),
            (stepped(learned, sarsa.trace), "the same traces", traces),
            (
                stepped(sarsa.online, sarsa.trace),
                "induction hypothesis",
                *(hypothesis.at({x: read}) for read in (x, entry(t), next_entry(t))),
            ),
            (..., "the update of Sarsa(λ)"),
        ],
        given=given,
    )
    closed = closed_trace(sarsa.mark, watkins)
    return [restated(f"{sarsa.mark.title()} traces", closed, "as in B5"), lemma(traces), tables]


@theorem(
    "C8",
    "On an all-greedy path, Watkins's Q(λ) is Sarsa(λ)",
    about=[tdref.watkins_q_lambda],
    steps=[watkins_cut],
    ties=["test_trace_method", "test_greedy_watkins_is_sarsa_lambda"],
)
def watkins_traces() -> list[Part]:
    """Watkins's Q(λ) bootstraps from the max, and an exploring action wipes out every earlier
    visit. If no action explores, neither difference shows."""
    first, *others = map(_watkins_is_sarsa, MARKS.values())
    parts: list[Part] = [*first]
    for mark, (closed, _, tables) in zip(list(MARKS)[1:], others, strict=True):
        parts += [closed, restated(f"The same tables, {mark}", tables, "the same induction")]
    return parts


dutch = Path("dutch", visit=state)
start, horizon = Function("V(#1)"), Variable("h", least=0)
_returns = lambda_return_from(V)
# The online λ-return algorithm: at horizon h, redo the first k updates with the data up to h.
redone = Function(
    "V^{#2}_#3(#1)",
    (x, horizon, k),
    body=start(x),
    step=run(
        updated,
        previous(x, horizon),
        run(error, _returns(k, horizon - k), previous(x, horizon)),
        alpha * dutch.visited(k),
    ),
)


@theorem(
    "C9",
    "True online TD(λ) is the online λ-return algorithm",
    about=[tdref.true_online_td_lambda],
    steps=[dutch_mark, true_online_update],
    ties=["test_true_online_td_lambda"],
)
def true_online() -> list[Part]:
    """After each step, the online λ-return algorithm starts again from the table V and redoes every
    update with the longer returns. One update with a Dutch trace gives the same table, for a
    table of any size and an episode of any length. Vₜ may be any numbers: both algorithms take the
    value of sₜ just before step t − 1 updates the table, and 0 after a termination."""
    *_, forward = decayed_sum("", lambda row, rows: _returns(row, rows) - V(row), delta)
    longer = derive(
        "One more step of data",
        equal(_returns(t, N + 1) - _returns(t, N), (gamma * lam) ** N * delta(t + N)),
        (
            forward.claim.right.at({N: N + 1}) - forward.claim.right,
            "each is Vₜ plus a sum of δs",
            forward,
            forward.at({N: N + 1}),
        ),
        (..., "all but the last term cancel"),
    )

    def change(updates: Value, h: Value) -> Term:
        return redone(x, h + 1, updates) - redone(x, h, updates)

    def reaching(h: Value, ahead: Value) -> Term:
        return alpha * (gamma * lam) ** ahead * delta(h)

    now, seen = k + j + 2, dutch.visited(k + 1)
    kept, added = 1 - alpha * seen, reaching(now, j + 1) * seen
    carried = by_induction(
        "What redoing changes",
        equal(change(k + 1, k + j + 1), reaching(k + j + 1, j + 1) * dutch.trace(x, k)),
        on=k,
        for_all=(j,),
        base=[(..., "the first target has one more step of data", longer.at({t: 0, N: j + 1}))],
        step=lambda hypothesis: [
            (
                kept * change(k + 1, now) + added,
                "the newest target has one more step of data",
                longer.at({t: k + 1, N: j + 1}),
            ),
            (
                kept * reaching(now, j + 2) * dutch.trace(x, k) + added,
                "induction hypothesis",
                hypothesis.at({j: j + 1}),
            ),
            (..., "decay, then make the Dutch mark"),
        ],
    )
    current, value = redone(x, t, t), redone(state(t), t, t)
    drift = define(r"\mathrm{drift}_#1", (t,), run(error, value, V(t)))
    fresh = define(r"δ^{\mathrm{now}}_#1", (t,), run(td_error, r(t), value, V(t + 1), gamma, False))
    trace, visited = dutch.trace(x, t), dutch.visited(t)
    plainly = current + alpha * delta(t) * trace - alpha * visited * (current - V(t))
    one_step = by_induction(
        "From one horizon to the next",
        equal(redone(x, t + 1, t + 1), plainly),
        on=t,
        base=[(..., "the first update")],
        step=lambda _: [(..., "redo, then update once more", carried.at({k: t, j: 0}))],
    )
    result = derive(
        "True online TD(λ)",
        equal(
            redone(x, t + 1, t + 1),
            run(true_online_update, current, fresh(t), drift(t), trace, alpha, visited),
        ),
        (plainly, "from one horizon to the next", one_step),
        (..., "where x is visited, it is sₜ", where_equal(current, x, state(t), x)),
    )
    return [lemma(longer), lemma(carried), lemma(one_step), result]
