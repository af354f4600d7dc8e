"""Turn-level GAE: its test cases, its named faults, and the numbers that each one gives.

`Turns.evaluate` puts each turn's reward and value at the turn's first token, runs token GAE over
those tokens alone, and copies the results to the other tokens. It calls each part that can go wrong
through `plan.run`, so that a fault can replace it (see `tdref.oracle.plan`). Arrays are
[token, sequence].
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.engines.turn_starts import find_turn_starts
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.masks import MaskedCases
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import Outline
from tdref.oracle.families.tokens import MaskedReference
from tdref.oracle.plan import Plan, next_rows

_MASKED_ID = -1
_NEW_TURN_CHANCES = (0.5, 0.3, 0.02)  # For each token. The last is for long cases alone.
_LONG_CASE = 100


class TurnCases(MaskedCases):
    """Turn ids count up from 0 in each sequence, and are −1 at masked tokens.

    They are drawn apart from the mask, so a turn may hold a gap, and two turns may have none
    between them. If the function takes no ids, each run of kept tokens is a turn.
    """

    reported_separately = ("mask", "turn_ids")

    def varies(self, name: str) -> bool:
        return super().varies(name) or (name == "turn_ids" and "turn_starts" in self.scope.asked)

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name != "turn_ids":
            return super().draw_array(name, shape, sizes, outline, numbers)
        chances = _NEW_TURN_CHANCES if shape[0] > _LONG_CASE else _NEW_TURN_CHANCES[:-1]
        return (numbers.rng.random(shape) < numbers.rng.choice(chances, shape[1])).cumsum(0)

    def constrain(self, case: Case) -> Case | None:
        constrained = super().constrain(case)
        if constrained is None or "turn_ids" not in case.rows:
            return constrained
        ids = constrained.raw("turn_starts").cumsum(0) - 1
        return constrained.with_rows(turn_ids=np.where(constrained.rows["mask"], ids, _MASKED_ID))

    def missed_ends(self) -> str | None:
        if not self.scope.sees("mask") and not self.varies("turn_ids"):
            return "several turns, since the function takes neither `mask` nor `turn_ids`"
        return super().missed_ends()

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        if self.varies("turn_ids"):
            yield "turn ids that do not count up from 0, or are not −1 at masked tokens"
        else:
            yield "turns other than the runs of kept tokens, since the function takes no `turn_ids`"
        yield "a bootstrap after the last turn"


def _starts(plan: Plan) -> NDArray:
    rows = plan.case.rows
    return find_turn_starts(plan.case.shape, rows["mask"], rows.get("turn_ids"), time_axis=0)


def _first_token(starts: NDArray) -> NDArray:
    """For each token, the index of the latest start up to it, or 0 if there is none."""
    return np.maximum.accumulate(starts * np.arange(len(starts))[:, None])


def _sums(numbers: NDArray, starts: NDArray, counted: NDArray) -> NDArray:
    """At each turn's first token, the sum of its `counted` numbers."""
    sums = np.zeros(starts.shape)
    places = _first_token(starts), np.arange(starts.shape[1])
    np.add.at(sums, places, np.where(counted & (starts.cumsum(0) > 0), numbers, 0))
    return sums


def _of_first_token(numbers: NDArray, starts: NDArray, kept: NDArray) -> NDArray:
    return numbers


def _of_last_token(numbers: NDArray, starts: NDArray, kept: NDArray) -> NDArray:
    return _sums(numbers, starts, _last_tokens(starts, kept))


def _means(numbers: NDArray, starts: NDArray, kept: NDArray) -> NDArray:
    return _sums(numbers, starts, kept) / _sums(np.ones(kept.shape), starts, kept).clip(min=1)


def _last_tokens(starts: NDArray, kept: NDArray) -> NDArray:
    """True at the last kept token of each turn."""
    turns = starts.cumsum(0)
    turn_of_next_kept = np.minimum.accumulate(np.where(kept, turns, np.inf)[::-1])[::-1]
    return kept & (next_rows(turn_of_next_kept, np.inf) != turns)


def _turn_rewards(plan: Plan, starts: NDArray) -> NDArray:
    return _sums(plan.rewards, starts, plan.case.rows["mask"])


def _turn_values(plan: Plan, starts: NDArray) -> NDArray:
    return plan.values


def _receivers(plan: Plan, starts: NDArray) -> NDArray:
    """The tokens that get their turn's advantage."""
    return plan.case.rows["mask"]


def _baselines(plan: Plan, turn_values: NDArray) -> NDArray:
    """What each token adds to its advantage to make its return."""
    return turn_values


class Turns(MaskedReference):
    generator_class = TurnCases
    derived = ("normalized_advantages",)

    @property
    def offered_names(self) -> list[str]:
        return [*super().offered_names, "turn_starts"]

    def evaluate(self, plan: Plan) -> Outputs:
        starts = plan.run(_starts)
        rewards, values = plan.run(_turn_rewards, starts), plan.run(_turn_values, starts)
        at_starts = tdref.token_gae(
            rewards, values=values, mask=starts, gamma=plan.gamma, lam=plan.lam, time_axis=0
        )
        spread = partial(np.take_along_axis, indices=_first_token(starts), axis=0)
        advantages = spread(at_starts) * plan.run(_receivers, starts)
        returns = advantages + plan.run(_baselines, spread(values))
        return {"advantages": advantages, "returns": returns}

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """Each term of GAE's sum is itself a sum over a turn's tokens."""
        tokens = _sums(np.ones(case.shape), _starts(Plan(case)), case.rows["mask"])
        growth = super().error_growth(case, has_fault) * max(1, tokens.max())
        return min(growth, case.shape[0]) + 1


# Takes numbers, the turns' starts and the mask, and gives each turn's number at its first token.
_Pooling = Callable[[NDArray, NDArray, NDArray], NDArray]


def _pool_rewards(plan: Plan, pool: _Pooling) -> Plan:
    kept = plan.case.rows["mask"]
    return plan.with_stage(_turn_rewards, lambda plan, starts: pool(plan.rewards, starts, kept))


def _pool_values(plan: Plan, pool: _Pooling) -> Plan:
    kept = plan.case.rows["mask"]
    return plan.with_stage(_turn_values, lambda plan, starts: pool(plan.values, starts, kept))


def _runs_of_kept_tokens(plan: Plan) -> NDArray:
    return find_turn_starts(plan.case.shape, plan.case.rows["mask"], None, time_axis=0)


_FAULTS = by_name(
    Fault(
        "tokens-as-turns",
        "every token is a step of its own, so γ and λ apply once for each token and not once for "
        "each turn",
        "sum each turn's rewards, and run GAE over the turns",
        replacing(_starts, lambda plan: plan.case.rows["mask"]),
    ),
    Fault(
        "turn-ids-ignored",
        "each unbroken run of kept tokens is taken as one turn, whatever `turn_ids` says",
        "start a turn at each kept token whose id differs from that of the kept token before it",
        replacing(_starts, _runs_of_kept_tokens),
    ),
    Fault(
        "turn-rewards-not-summed",
        "a turn's reward is that of one of its tokens, or their mean, so rewards such as a KL "
        "penalty are partly lost",
        "sum the rewards of all the turn's kept tokens",
        forms(_pool_rewards, pool=(_of_last_token, _of_first_token, _means)),
    ),
    Fault(
        "turn-value-after-start",
        "a turn's value is that of its last token, or the mean over its tokens, so the baseline "
        "depends on what the policy wrote in that turn",
        "use the value before the turn's first kept token",
        forms(_pool_values, pool=(_of_last_token, _means)),
    ),
    Fault(
        "turn-advantage-on-one-token",
        "only the first or the last token of a turn gets its advantage, so the others are not "
        "trained",
        "copy the turn's advantage to all its kept tokens",
        replacing(
            _receivers,
            lambda plan, starts: starts,
            lambda plan, starts: _last_tokens(starts, plan.case.rows["mask"]),
        ),
    ),
    Fault(
        "turn-return-adds-token-value",
        "a token's return is its turn's advantage plus its own value, which is the turn's return "
        "only at the turn's first token",
        "add the value of the turn's first token, unless only that token trains the critic",
        replacing(_baselines, lambda plan, turn_values: plan.values),
    ),
)

REFERENCES = (Turns("turn_gae", ("advantages", "returns"), _FAULTS),)
