"""Eligibility traces: what they hold, and how the backward view meets the forward view."""

from dataclasses import replace
from fractions import Fraction

import tdref
from proofs.core.terms import Product, Sum, Term, Value, Variable, define, equal, operation, term
from proofs.derive import Derivation, by_induction, derive, lemma, restated
from proofs.running import run
from proofs.sums import termwise
from proofs.theorem import Counterexample, Example, Part, slip, theorem
from proofs.theorems.backward import decayed_sum
from proofs.theorems.notation import HALF, N, alpha, ell, gamma, goes_on, i, k, lam, n, r, t, x
from proofs.theorems.paths import LABELS, Path, entry, next_is_greedy, state_of, table
from tdref.maths.control_steps import (
    accumulating_mark,
    clearing_mark,
    credited,
    decayed,
    replacing_mark,
    updated,
)

one_episode = Path()
MARKS = {mark: Path(mark, has_ends=True, label=label) for mark, label in LABELS.items()}
any_error, any_trace = Variable("δ"), Variable("E")
FOUR_FIFTHS = {gamma: 1, lam: Fraction(4, 5)}


def closed_trace(title: str, path: Path) -> Derivation:
    """Each visit adds 1, which then decays until something wipes it out."""

    def survives(step: Value) -> Term:
        share = goes_on(step) if path.has_ends else term(1)
        if path.has_cuts:
            share *= next_is_greedy(step)
        if path.mark != "accumulating":
            share *= 1 - path.visited(step + 1)
        return share * (1 - path.same_state(step + 1)) if path.mark == "clearing" else share

    def from_visit(now: Value) -> Term:
        share = (gamma * lam) ** (now - k) * path.visited(k)
        return share * Product(i, now - k, survives(k + i)) if path.has_ends else share

    decay, newest = gamma * lam * survives(t), path.visited(t + 1)
    older = termwise(k, n, equal(decay.at({t: n - 1}) * from_visit(n - 1), from_visit(n)))
    return by_induction(
        title,
        equal(path.trace(x, t), Sum(k, t + 1, from_visit(t))),
        on=t,
        base=[(path.visited(0), "mark a trace of 0"), (..., "a sum of one term")],
        step=lambda hypothesis: [
            (decay * path.trace(x, t) + newest, "decay, then mark"),
            (decay * Sum(k, t + 1, from_visit(t)) + newest, "induction hypothesis", hypothesis),
            (
                Sum(k, t + 1, from_visit(t + 1)) + newest,
                "take the decay into the sum",
                older.at({n: t + 1}),
            ),
            (..., "the new mark joins the sum"),
        ],
    )


def _step_with(trace: Term) -> Term:
    return run(credited, table(x), any_error, trace, alpha)


def _without_memory(mark: str, path: Path) -> Derivation:
    only_mark = [(..., "the trace is this step's mark alone")]
    sarsa = run(updated, table(x), any_error, alpha * path.visited(t))
    claim = equal(_step_with(path.trace(x, t).at({lam: 0})), sarsa)
    cases = by_induction(mark, claim, on=t, base=only_mark, step=lambda _: only_mark)
    return restated(f"λ = 0 is Sarsa, with {mark} traces", cases, only_mark[0][1])


@theorem(
    "B5",
    "A trace is the sum of its decayed visits",
    about=[tdref.sarsa_lambda, tdref.td_lambda],
    steps=[accumulating_mark, replacing_mark, clearing_mark, decayed, credited],
    ties=["test_trace_method", "test_the_last_error_moves_each_entry_by_its_trace"],
)
def trace_contents() -> list[Part]:
    """Each step computes δ, marks the trace, updates every entry x, and decays the traces by γλ.
    An episode's end (κ = 0) wipes out every visit. With replacing traces so does a later visit to
    the entry, and with clearing traces a later visit to its state."""
    updated_entry = define(r"Q^{\mathrm{new}}(#1)", (x,), _step_with(any_trace))
    return [
        derive(
            "The update",
            equal(updated_entry(x), table(x) + alpha * any_error * any_trace),
            (..., "each entry takes its share of δ"),
        ),
        closed_trace("Accumulating traces in one episode", one_episode),
        *(
            Example(
                f"Of three distinct steps, step {step}",
                equal(one_episode.trace(step, 2), Fraction(share)),
                FOUR_FIFTHS | {entry: {0: 0, 1: 1, 2: 2}},
            )
            for step, share in enumerate(["0.64", "0.8", "1"])
        ),
        *(
            restated(f"{mark.title()} traces", closed_trace(mark, path), "the same induction")
            for mark, path in MARKS.items()
        ),
        *(_without_memory(mark, path) for mark, path in MARKS.items()),
    ]


@theorem(
    "B7",
    "With the table held fixed, accumulating traces add up to the λ-return updates",
    about=[tdref.sarsa_lambda, tdref.lambda_returns],
    steps=[accumulating_mark, credited],
    ties=["test_traces_match_lambda_returns_to_first_order"],
)
def forward_and_backward() -> list[Part]:
    """The backward view hands each δ to the steps before it. The forward view has each step
    collect the δs after it. Both add up the same terms. If step n − 1 terminates, take the value
    that follows it as 0."""
    path = one_episode
    *_, forward = decayed_sum(
        "The λ-return's error",
        lambda row, rows: path.lambda_return(row, rows) - path.value(row),
        path.delta,
    )

    def collected(stop: Value) -> Term:
        return path.visited(k) * Sum(ell, stop - k, (gamma * lam) ** ell * path.delta(k + ell))

    before = table(x) + alpha * Sum(k, n, collected(n))
    closed = trace_contents["Accumulating traces in one episode"].at({t: n})
    handed_back = (gamma * lam) ** (n - k) * path.visited(k) * path.delta(n)
    regrouped = by_induction(
        "Regrouping by step",
        equal(path.offline(x, n), before),
        on=n,
        base=[(..., "the sum is empty")],
        step=lambda hypothesis: [
            (path.offline(x, n) + alpha * path.delta(n) * path.trace(x, n), "the update"),
            (before + alpha * path.delta(n) * path.trace(x, n), "induction hypothesis", hypothesis),
            (before + alpha * Sum(k, n + 1, handed_back), "the trace (B5)", closed),
            (
                ...,
                "each step collects one more δ",
                termwise(k, n, equal(collected(n) + handed_back, collected(n + 1))),
            ),
        ],
    )
    error = path.visited(k) * (path.lambda_return(k, n - k) - path.value(k))
    as_errors = termwise(
        k, n, equal(collected(n), error), lambda step, gap: [forward.at({t: step, N: gap + 1})]
    )
    result = derive(
        "Offline equivalence",
        equal(path.offline(x, n), table(x) + alpha * Sum(k, n, error)),
        (before, "regroup by step", regrouped),
        (..., "the λ-return's error", as_errors),
    )
    return [lemma(restated(forward.title, forward, "unroll, as in A7")), lemma(regrouped), result]


@slip(
    "S7",
    "The traces may fade between a visit and its update, or the update be left out",
    corrected_by=trace_contents,
)
def update_after_decay() -> list[Part]:
    """Each step marks the visit, updates the table, and fades the traces. A loop may as well fade
    first, at the start of the next step: the operations are the same, in the same order. But an
    update that comes after its own mark has faded is scaled by γλ, so λ = 0 learns nothing. Nor
    does a loop with no update."""
    trace = one_episode.trace(x, t)
    faded = run(decayed, trace, gamma, lam, False, False)
    late = define(r"Q^{\mathrm{late}}_#2(#1)", (x, t), _step_with(faded))(x, t)
    given = {t: 0, x: 0, entry: {0: 0}, table: {0: 0}, any_error: 1, alpha: 1, gamma: 1, lam: HALF}
    return [
        Counterexample(
            "The late update, against the right one", equal(late, _step_with(trace)), given
        ),
        derive(
            "What the late update does",
            equal(late, table(x) + gamma * lam * alpha * any_error * trace),
            (..., "the step size is γλα"),
        ),
        derive("At λ = 0", equal(late.at({lam: 0}), table(x)), (..., "the step size is 0")),
        Counterexample(
            "No update, against the right one", equal(table(x), _step_with(trace)), given
        ),
    ]


@slip("S10", "A more recent state has the larger trace", corrected_by=trace_contents)
def recent_is_larger() -> list[Part]:
    """Accumulating traces count visits too, so loops gain credit. After the path 0, 0, 1 at
    γλ = 0.8, entry 0 holds 1.44 and entry 1 holds 1."""
    older, newer = one_episode.trace(0, 2), one_episode.trace(1, 2)
    claim = equal(older, operation("min", older, newer))
    given = FOUR_FIFTHS | {entry: {0: 0, 1: 0, 2: 1}}
    return [Counterexample("The older is the smaller", claim, given)]


@slip(
    "S11",
    "λ = 1 updates every pair visited, and capping a trace is clearing",
    corrected_by=trace_contents,
)
def capping_is_clearing() -> list[Part]:
    """Replacing caps a trace at 1. Clearing also drops the state's other actions, which then get
    no update at any λ. Here entries 0 and 1 are two actions of one state."""
    capped, cleared = (
        replace(MARKS[mark], has_ends=False).trace(0, 1) for mark in ("replacing", "clearing")
    )
    given = {gamma: 1, lam: 1, entry: {0: 0, 1: 1}, state_of: {0: 0, 1: 0}}
    return [
        Counterexample("Clearing as capping", equal(cleared, capped), given),
        Counterexample(
            "The first pair shares the second step's error",
            equal(_step_with(cleared).at({x: 0}), table(0) + alpha * any_error),
            given | {table: [], alpha: 1, any_error: 1},
        ),
    ]


@slip("S13", "Online traces equal the λ-return updates", corrected_by=forward_and_backward)
def online_is_offline() -> list[Part]:
    """Once an entry repeats, its second error is measured on a table that has already moved. On
    the path 0, 0, 1 the two differ by a term in α²."""
    path = Path(visit=define("x_#1", (t,), 1 - operation("=", t, 0) - operation("=", t, 1)))
    online, offline = path.online(0, 2), path.offline(0, 2)
    first, second = path.delta(0), path.delta(1) - alpha * path.delta(0)
    return [
        Counterexample(
            "One reward",
            equal(online, offline),
            {gamma: 1, lam: 1, alpha: HALF, r: [1], table: []},
        ),
        derive(
            "The difference",
            equal(online, offline - alpha**2 * (1 + gamma * lam) * first),
            (table(0) + alpha * first + alpha * (1 + gamma * lam) * second, "two online steps"),
            (..., "the offline steps lack the change in the second error"),
        ),
    ]
