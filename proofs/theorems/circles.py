"""What each kind of trace does for an agent that goes in circles."""

from fractions import Fraction
from typing import Any

import tdref
from proofs.core.rules import Fact
from proofs.core.terms import at_most, equal
from proofs.derive import Derivation, Move, by_induction, derive, suppose
from proofs.order import flag_sign, times
from proofs.theorem import Example, Part, theorem
from proofs.theorems.horizon import horizon, one_more_step
from proofs.theorems.notation import goes_on, n, t, terminated, truncated, x
from proofs.theorems.paths import entry, state_of
from proofs.theorems.rates import RATES, decay, decay_at_most_one, decay_sign
from proofs.theorems.traces import FOUR_FIFTHS, MARKS, one_episode
from tdref.maths.control_steps import accumulating_mark, clearing_mark, replacing_mark

# Entry 0 is an action that stays in its state, and entry 1 is the action that leaves it.
_THREE_LAPS: dict[Any, Any] = FOUR_FIFTHS | {entry: [0, 0, 0, 1], state_of: [0, 0]}
_THREE_LAPS |= {terminated: [], truncated: []}


def _accumulating() -> Derivation:
    circling = suppose(
        "every step visits the entry x",
        equal(one_episode.visited(t), 1),
        for_all=(t,),
        example={entry: [], x: 0},
    )
    return by_induction(
        "Accumulating traces count every lap",
        equal(one_episode.trace(x, t), horizon(t + 1)),
        on=t,
        base=[(..., "the first mark", circling.at({t: 0}))],
        step=lambda hypothesis: [
            (1 + decay * one_episode.trace(x, t), "decay, then mark", circling.at({t: t + 1})),
            (1 + decay * horizon(t + 1), "induction hypothesis", hypothesis),
            (..., "one more step of h", one_more_step().at({n: t + 1})),
        ],
        given=[circling],
    )


def _replacing() -> Derivation:
    path = MARKS["replacing"]
    visited = path.visited(t + 1)
    kept = (1 - visited) * goes_on(t)

    def step(hypothesis: Fact) -> list[Move]:
        return [
            (
                visited + kept * decay * path.trace(x, t),
                "a visit sets it to 1; otherwise it decays",
            ),
            (
                visited + kept * decay,
                "induction hypothesis",
                times(flag_sign(kept), decay_sign(), hypothesis),
            ),
            (visited + kept, "γλ is at most 1", times(flag_sign(kept), decay_at_most_one())),
            (..., "at most one of the two is 1", flag_sign(1 - visited - kept)),
        ]

    return by_induction(
        "No replacing trace exceeds 1",
        at_most(path.trace(x, t), 1),
        on=t,
        base=[
            (path.visited(0), "the first mark"),
            (..., "it is 0 or 1", flag_sign(1 - path.visited(0))),
        ],
        step=step,
        given=RATES,
    )


def _clearing() -> Derivation:
    path, example = MARKS["clearing"], _THREE_LAPS | {x: 0, t: 2}
    given = [
        suppose(
            "step t + 1 is in the state of x", equal(path.same_state(t + 1), 1), example=example
        ),
        suppose("it takes another action there", equal(path.visited(t + 1), 0), example=example),
    ]
    return derive(
        "Clearing drops the action that led back",
        equal(path.trace(x, t + 1), 0),
        (..., "the mark clears the state's other actions", *given),
        given=given,
    )


@theorem(
    "B14",
    "Laps of a loop add up in an accumulating trace; replacing caps it at 1, and clearing drops it",
    about=[tdref.sarsa_lambda],
    steps=[accumulating_mark, replacing_mark, clearing_mark],
    ties=["test_going_in_circles"],
)
def going_in_circles() -> list[Part]:
    """A reward moves each entry in proportion to its trace. In the examples an agent stays in one
    state three times, by entry 0, and then leaves it by entry 1, whose trace is 1."""
    traces = {"accumulating": "1.952", "replacing": "0.8", "clearing": "0"}
    examples = (
        Example(f"Three laps, {mark}", equal(MARKS[mark].trace(0, 3), Fraction(trace)), _THREE_LAPS)
        for mark, trace in traces.items()
    )
    return [_accumulating(), _replacing(), _clearing(), *examples]
