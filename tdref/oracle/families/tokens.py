"""How to test GAE and returns over the tokens of a language model, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

Right code keeps the tokens where `mask` is true, and skips the others. That equals ordinary GAE in
which each masked token has γ = λ = 1, a TD error of 0, and the value of the next kept token. So the
tokens are rewritten as such a rollout, and `sums.py` computes the result. Arrays are [token,
sequence].

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. Most forms here rewrite the masked tokens
in another, wrong way. In a plan, `terminal` marks the tokens that add no next value, and `stop`
those at which the running sum stops.
"""

from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import FLAGS, Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.masks import PACKING_VIEWS, MaskedCases, TokenCases
from tdref.oracle.plan import Change, Plan, next_rows
from tdref.oracle.views import VIEWS

_SKIP_MASKED_TOKENS = "at a masked token, leave the next value and the running sum unchanged"


class MaskedReference(Reference):
    """Any reference that takes a `mask` of tokens."""

    generator_class: ClassVar[type[CaseGenerator]] = MaskedCases

    @property
    def offered_names(self) -> list[str]:
        """Views of an environment's rollout, such as `last_value`, mean nothing for tokens."""
        return [
            name for name in super().offered_names if name not in VIEWS or name in PACKING_VIEWS
        ]

    def compared(self, case: Case) -> NDArray | None:
        return case.rows.get("mask")  # A loss masks the other tokens, so they may hold anything.

    def unread_entries(self, case: Case) -> dict[str, NDArray]:
        has_both = "mask" in case.rows and "values" in case.rows
        return {"values": ~case.rows["mask"]} if has_both else {}


def _rewrite_masked_tokens(
    plan: Plan,
    values: Literal["skipped", "raw", "zeroed"],
    rewards: Literal["raw", "zeroed"],
    gaps: Literal["skipped", "decay", "steps"],
) -> Plan:
    """The plan of code that treats masked tokens in the given way.

    Args:
        values: Whether it skips their values, reads them as they are, or reads them as 0.
        rewards: Whether it reads their rewards as they are, or as 0.
        gaps: Whether it skips the tokens, only multiplies the running sum by γλ there, or treats
            them as full steps. Only a full step has a TD error.
    """
    rows = plan.case.rows
    kept, raw_values = rows["mask"], rows.get("values", plan.values)
    read_values = {"skipped": plan.values, "raw": raw_values, "zeroed": raw_values * kept}[values]
    next_values = np.where(plan.stop, plan.next_values, next_rows(read_values, 0))

    rates = plan.case.scalars | rows
    decays = kept if gaps == "skipped" else np.ones_like(kept)
    gamma = np.where(decays, rates.get("gamma", 1.0), 1.0)
    lam = np.where(decays, rates.get("lam", 1.0), 1.0)

    if gaps != "steps":
        masked_rewards = read_values - gamma * next_values  # This makes the TD error 0.
    elif rewards == "raw":
        masked_rewards = rows["rewards"]
    else:
        masked_rewards = np.zeros(kept.shape)
    return plan._replace(
        rewards=np.where(kept, rows["rewards"], masked_rewards),
        values=read_values,
        next_values=next_values,
        gamma=gamma,
        lam=lam,
    )


def _next_marked(is_marked: NDArray) -> NDArray:
    """For each token, the index of the first marked token from it on, or else of the last token."""
    tokens = len(is_marked)
    indices = np.where(is_marked, np.arange(tokens)[:, None], tokens - 1)
    return np.minimum.accumulate(indices[::-1])[::-1]


def _right_plan(case: Case) -> Plan:
    kept, never = case.rows["mask"], np.zeros(case.shape, bool)
    plan = Plan(case).with_flags(*(case.rows.get(name, never) for name in FLAGS))
    bootstraps = np.where(plan.time_limits, case.rows.get("next_values", 0), 0.0)
    # A masked token takes the value of the next kept one, or else of its sequence's end.
    own_values = np.where(kept, case.rows.get("values", 0), bootstraps)
    values = np.take_along_axis(own_values, _next_marked(kept | plan.stop), 0)
    plan = plan._replace(values=values, next_values=bootstraps)
    return _rewrite_masked_tokens(plan, values="skipped", rewards="zeroed", gaps="skipped")


class Tokens(MaskedReference, sums.Returns):
    generator_class = TokenCases
    on_request = ("next_values", "terminated", "truncated")

    def arguments(self, case: Case) -> dict[str, Input]:
        arguments = super().arguments(case)
        if "next_values" not in arguments or "truncated" not in arguments:  # Both, or neither.
            arguments.pop("next_values", None)
            arguments.pop("truncated", None)
        return arguments

    def expected(self, case: Case) -> Outputs:
        """Without a critic, the advantages are the returns."""
        values = case.rows.get("values", np.zeros(case.shape))
        return super().expected(case.with_rows(values=values))

    def plan(self, case: Case) -> Plan:
        return _right_plan(case)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return ()

    def error_growth(self, case: Case, has_fault: bool) -> float:
        return super().error_growth(case, has_fault) + 1


class TokenGAE(Tokens):
    is_gae = True


_PADDING_LEAK = Fault(
    "padding-leak",
    "the values or rewards of masked tokens are used",
    _SKIP_MASKED_TOKENS,
    forms(
        _rewrite_masked_tokens,
        values=["raw"],
        rewards=["zeroed"],
        gaps=("steps", "decay", "skipped"),
    )
    + forms(_rewrite_masked_tokens, values=("raw", "zeroed"), rewards=["raw"], gaps=["steps"]),
)
_GAPS_AS_STEPS = Fault(
    "masked-tokens-as-steps",
    "masked tokens count as time steps, so rewards after a gap in the mask are discounted too much",
    _SKIP_MASKED_TOKENS,
    forms(
        _rewrite_masked_tokens,
        values=("skipped", "zeroed"),
        rewards=["zeroed"],
        gaps=("decay", "steps"),
    ),
)


def _stop_at_gaps(plan: Plan, drops_next_value: bool) -> Plan:
    before_gap = ~next_rows(plan.case.rows["mask"], False)
    if drops_next_value:
        plan = plan._replace(terminal=plan.terminal | (before_gap & ~plan.stop))
    return plan._replace(stop=plan.stop | before_gap)


_MASK_AS_TERMINAL = Fault(
    "mask-as-terminal",
    "a gap in the mask ends the running sum, so later rewards never reach the tokens before it",
    "skip masked tokens instead of multiplying the running sum by the mask",
    forms(_stop_at_gaps, drops_next_value=(True, False)),
)


def last_kept(kept: NDArray, ends: NDArray) -> NDArray:
    """True at the last kept token of each sequence. `ends` marks each sequence's final token."""
    is_kept_here_or_later = np.take_along_axis(kept, _next_marked(kept | ends), 0)
    return kept & (ends | ~next_rows(is_kept_here_or_later, False))


def _own_value_at_last_token(plan: Plan) -> Plan:
    is_last = last_kept(plan.case.rows["mask"], plan.terminated | plan.truncated)
    excess = np.where(is_last, plan.gamma * (plan.values - plan.next_values), 0)
    return plan._replace(rewards=plan.rewards + excess)


def _ignore_sequence_ends(plan: Plan) -> Plan:
    never = np.zeros_like(plan.stop)
    return _right_plan(plan.case.with_rows(terminated=never, truncated=never))


def _terminate_every_sequence(plan: Plan) -> Plan:
    never = np.zeros_like(plan.stop)
    return _right_plan(plan.case.with_rows(terminated=plan.stop, truncated=never))


_PACKING_IGNORED = Fault(
    "packing-ignored",
    "sequences that are packed into one row are summed as one, so each gets the next one's rewards",
    "at each sequence's last token, use 0 for the next value and for the running sum",
    (_ignore_sequence_ends, *forms(ends.leak, kind=["ended"])),
)
_STALE_LAST_VALUE = ends.STALE_LAST_VALUE.with_forms(
    (*forms(ends.own_value_unless_terminal, kind=["last"]), _own_value_at_last_token)
)


def _discount_from_start(plan: Plan, counts_masked_tokens: bool) -> Plan:
    if counts_masked_tokens:
        plan = _rewrite_masked_tokens(plan, values="zeroed", rewards="zeroed", gaps="steps")
    earlier_gammas = np.vstack([np.ones(plan.case.shape[1]), np.asarray(plan.gamma)[:-1]])
    discount_so_far = earlier_gammas.cumprod(0)

    def outputs(plan: Plan, returns: NDArray) -> Outputs:
        return sums.outputs(plan, discount_so_far * returns)

    return plan.with_stage(sums.outputs, outputs)


_FROM_THE_START = Fault(
    "discounted-from-start",
    "each reward is discounted by its distance from the first token, instead of from the token "
    "whose return is computed",
    "sum backwards: `running = reward + gamma * running`",
    forms(_discount_from_start, counts_masked_tokens=(False, True)),
)
# With no critic, only the rewards of masked tokens can be used by mistake.
_REWARD_LEAK = _PADDING_LEAK.with_forms(
    forms(_rewrite_masked_tokens, values=["zeroed"], rewards=["raw"], gaps=["steps"])
)

_OF_ENDS = (_PACKING_IGNORED, ends.AS_TERMINATION.with_forms([_terminate_every_sequence]))
_OF_GAPS = (_GAPS_AS_STEPS, _MASK_AS_TERMINAL)
_OF_GAE = by_name(
    *_OF_ENDS, _PADDING_LEAK, *_OF_GAPS, _STALE_LAST_VALUE, sums.DECAY, sums.FIRST_HOP
)
_OF_RETURNS = by_name(*_OF_ENDS, _REWARD_LEAK, *_OF_GAPS, _FROM_THE_START)

REFERENCES = (
    TokenGAE("token_gae", ("advantages",), _OF_GAE),
    Tokens("token_returns", ("returns",), _OF_RETURNS),
)
