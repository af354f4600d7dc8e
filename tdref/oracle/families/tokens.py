"""References that sum over the tokens that a mask keeps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs
from tdref.oracle.plan import Change, Plan, next_rows

_CARRY_ON = "at a masked token, carry the next value and the running sum on unchanged"


def _read(plan: Plan, values: str, rewards: str, gaps: str) -> Plan:
    """Under the mask, `values` and `rewards` may be "raw" or "zeroed", and values "skipped".

    `gaps` are "skipped", add "decay" alone, or are full "steps".
    """
    rows = plan.case.rows
    kept = rows["mask"]
    raw = rows.get("values", plan.values)
    seen = {"skipped": plan.values, "raw": raw, "zeroed": raw * kept}[values]
    next_values = np.where(plan.stop, plan.next_values, next_rows(seen, 0))
    counted = kept | (gaps != "skipped")
    known = plan.case.scalars | rows
    gamma, lam = (np.where(counted, known.get(name, 1.0), 1.0) for name in ("gamma", "lam"))
    if gaps == "steps":
        in_gaps = rows["rewards"] * (rewards == "raw")
    else:
        in_gaps = seen - gamma * next_values  # The reward that leaves no TD error.
    paid = np.where(kept, rows["rewards"], in_gaps)
    return plan._replace(rewards=paid, values=seen, next_values=next_values, gamma=gamma, lam=lam)


def _nearest(marked: np.ndarray) -> np.ndarray:
    """The first marked row from each row on, or else the last row."""
    places = np.where(marked, np.arange(len(marked))[:, None], len(marked) - 1)
    return np.minimum.accumulate(places[::-1])[::-1]


def _plan(case: Case) -> Plan:
    kept, never = case.rows["mask"], np.zeros(case.shape, bool)
    flags = (case.rows.get(name, never) for name in ("terminated", "truncated"))
    plan = Plan(case).with_flags(*flags)
    bootstraps = np.where(plan.time_limits, case.rows.get("next_values", 0), 0.0)
    # A masked token stands for the next kept one, or else for the end of its sequence.
    nearest = _nearest(kept | plan.stop)
    values = np.take_along_axis(np.where(kept, case.rows.get("values", 0), bootstraps), nearest, 0)
    return _read(
        plan._replace(values=values, next_values=bootstraps), "skipped", "zeroed", "skipped"
    )


@dataclass(frozen=True)
class Tokens(sums.Returns):
    """GAE over kept tokens, which is GAE with γ = λ = 1 and no TD error in the gaps."""

    on_request = ("next_values", "terminated", "truncated")

    def arguments(self, case: Case) -> dict[str, Any]:
        arguments = super().arguments(case)
        if "next_values" not in arguments or "truncated" not in arguments:  # They go together.
            return {k: v for k, v in arguments.items() if k not in ("next_values", "truncated")}
        return arguments

    def expected(self, case: Case) -> Outputs:
        return super().expected(
            case.with_rows(values=case.rows.get("values", np.zeros(case.shape)))
        )

    def compared(self, case: Case) -> np.ndarray | None:
        return case.rows["mask"]  # A loss masks the other rows, so they may hold anything.

    def plan(self, case: Case) -> Plan:
        return _plan(case)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return ()

    def error_growth(self, case: Case, varied: bool) -> float:
        return super().error_growth(case, varied) + 1


_PADDING_LEAK = Fault(
    "padding-leak",
    "inputs under the mask are read",
    _CARRY_ON,
    forms(_read, values=["raw"], rewards=["zeroed"], gaps=("steps", "decay", "skipped"))
    + forms(_read, values=("raw", "zeroed"), rewards=["raw"], gaps=["steps"]),
)
_GAPS_AS_STEPS = Fault(
    "masked-tokens-as-steps",
    "masked tokens count as steps, so a gap adds decay",
    _CARRY_ON,
    forms(_read, values=("skipped", "zeroed"), rewards=["zeroed"], gaps=("decay", "steps")),
)


def _end_at_gaps(plan: Plan, also_the_bootstrap: bool) -> Plan:
    before_gap = ~next_rows(plan.case.rows["mask"], False)
    return plan._replace(
        stop=plan.stop | before_gap,
        terminal=plan.terminal | (before_gap & ~plan.stop & also_the_bootstrap),
    )


_MASK_AS_TERMINAL = Fault(
    "mask-as-terminal",
    "a gap in the mask ends the sum, so later rewards never reach the tokens before it",
    "skip masked tokens instead of multiplying the running sum by the mask",
    forms(_end_at_gaps, also_the_bootstrap=(True, False)),
)


def last_kept(kept: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The last kept token of each sequence."""
    following = np.take_along_axis(kept, _nearest(kept | ends), 0)
    return kept & (ends | ~next_rows(following, False))


def _own_value_at_last_token(plan: Plan) -> Plan:
    lasts = last_kept(plan.case.rows["mask"], plan.terminated | plan.truncated)
    return plan._replace(
        rewards=plan.rewards + lasts * plan.gamma * (plan.values - plan.next_values)
    )


def _with_flags(plan: Plan, are_seen: bool) -> Plan:
    """Every end of a sequence taken as terminal, or else not seen at all."""
    never = np.zeros_like(plan.stop)
    return _plan(plan.case.with_rows(terminated=plan.stop if are_seen else never, truncated=never))


_PACKING = Fault(
    "packing-ignored",
    "sequences that are packed into one row are summed as one, so each gets the next one's rewards",
    "at each sequence's last token, take 0 for the next value and for the running sum",
    forms(_with_flags, are_seen=[False]) + forms(ends.leak, kind=["ended"]),
)
_OF_ENDS = (_PACKING, ends.AS_TERMINATION.written(forms(_with_flags, are_seen=[True])))
_STALE = ends.STALE_LAST_VALUE.written((ends.STALE_LAST_VALUE.forms[0], _own_value_at_last_token))
_OF_MASKS = (_PADDING_LEAK, _GAPS_AS_STEPS, _MASK_AS_TERMINAL)


def _from_the_start(plan: Plan, gaps: str) -> Plan:
    plan = plan if gaps == "skipped" else _read(plan, "zeroed", "zeroed", gaps)
    earlier = np.vstack([np.ones(plan.case.shape[1]), plan.gamma[:-1]]).cumprod(0)
    return plan.with_step(sums.outputs, lambda plan, returns: sums.outputs(plan, earlier * returns))


_FROM_THE_START = Fault(
    "discounted-from-start",
    "each reward is discounted by its distance from the first token, not from the token at hand",
    "sum backwards: `running = reward + gamma * running`",
    forms(_from_the_start, gaps=("skipped", "steps")),
)
# With no critic, only the rewards under the mask can leak.
_OF_RETURNS = (_PADDING_LEAK.written(_PADDING_LEAK.forms[-1:]), *_OF_MASKS[1:], _FROM_THE_START)

REFERENCES = (
    Tokens(
        "token_gae",
        ("advantages",),
        by_name(*_OF_ENDS, *_OF_MASKS, _STALE, sums.DECAY, sums.FIRST_HOP),
    ),
    Tokens("token_returns", ("returns",), by_name(*_OF_ENDS, *_OF_RETURNS)),
)
