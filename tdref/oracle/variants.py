"""The catalogue of named departures from the references.

One kind of fault can be written in several ways, so a variant has several forms. A subject shows
the variant when one form matches it on every case. Departures apply in catalogue order.
"""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import combinations, product
from typing import Any, NamedTuple

from tdref.oracle import departures as edit
from tdref.oracle.plan import Departure, Plan


class Variant(NamedTuple):
    name: str
    cause: str
    fix: str
    forms: tuple[Departure, ...]
    # Where the cases cannot tell this variant from that one, that one says it better.
    yields_to: tuple[str, ...] = ()


def _forms(departure: Callable[..., Plan], *options: Iterable[Any]) -> tuple[Departure, ...]:
    """One form for each combination of the options."""
    return tuple(partial(_apply, departure, chosen) for chosen in product(*options))


def _apply(departure: Callable[..., Plan], options: tuple[Any, ...], plan: Plan) -> Plan:
    return departure(*options, plan=plan)


def _habits(*habits: str) -> tuple[Departure, ...]:
    return _forms(edit.habit, habits)


OFF_BY_ONE = "done-flag-off-by-one"

_EITHER = (True, False)
_ENDS = ("time limit", "terminated", "terminated+truncated")
_TIME_LIMITS = ("time limit", "truncated")  # The second also where `terminated` should have won.
_FLAGS = ("all", "terminated", "truncated", "terminal", "stop")
_EDGES = ("own", "clear", "wrapped")
_SUMS = ("errors", "returns", "values")
_TARGET_PARTS = ("reward column", "flag column", "value column")
_LEAKS = _forms(edit.leak, _ENDS, _EITHER)

_CATALOGUE = (
    Variant(
        "sarsa-uses-max",
        "the target uses the greedy action in place of the policy's, which makes it Q-learning",
        "value the next state by the action that was taken there, or by the policy's mean",
        (edit.act_greedily,),
    ),
    Variant(
        "illegal-action-in-max",
        "the maximum runs over actions that are not legal in the next state",
        "set the values of illegal actions to −inf before the maximum or the argmax",
        (edit.allow_every_action,),
    ),
    Variant(
        "double-q-as-plain",
        "one estimate both picks the next action and scores it",
        "pick the action with the estimate being trained, and score it with the other",
        _forms(edit.use_one_estimate, ("target", "online")),
    ),
    Variant(
        "integer-reward-truncation",
        "the bootstrap at a time limit is added to an integer reward, which drops its fraction",
        "convert the environment's rewards to floats before adding to them",
        (edit.truncate_folded_rewards,),
    ),
    Variant(
        OFF_BY_ONE,
        "a row is masked with the flag of the next row or the one before",
        "mask row t with the flag that step t returned: an episode-start flag comes one row later",
        _forms(edit.shift_flags, _FLAGS, ["next"], _EDGES, _SUMS)
        + _forms(edit.shift_flags, _FLAGS, ["previous"], (*_EDGES, "set"), _SUMS),
    ),
    Variant(
        "truncation-as-termination",
        "a time limit is treated as the end of the task",
        "mask the bootstrap with `terminated`, and any running sum with `terminated | truncated`",
        _forms(edit.no_bootstrap, ["truncated"]),
    ),
    Variant(
        "truncation-ignored",
        "a time limit is not seen, so the next episode's first value and running sum are both used",
        "at a truncation, bootstrap from the final observation and stop the running sum",
        (edit.ignore_truncation,),
        yields_to=("truncation-bootstraps-reset-value",),
    ),
    Variant(
        "truncation-bootstraps-own-value",
        "at a time limit, the step's own value stands in for that of the final observation",
        "keep the final observation when the environment resets, and bootstrap from its value",
        _forms(edit.bootstrap_from, ["own"], _TIME_LIMITS),
    ),
    Variant(
        "truncation-bootstraps-reset-value",
        "at a time limit, the next episode's first value stands in for the final observation's",
        "keep the final observation when the environment resets, and bootstrap from its value",
        _forms(edit.bootstrap_from, ["next"], _TIME_LIMITS),
    ),
    Variant(
        "truncation-drops-step",
        "a truncated step gets no error at all, so its reward is lost",
        "keep the step, and bootstrap it from the final observation",
        _forms(edit.drop_steps, _TIME_LIMITS),
    ),
    Variant(
        "terminal-bootstrap",
        "a value is added after a step that ended the task",
        "use the reward alone wherever `terminated` is set, even if `truncated` is set too",
        (
            *_forms(edit.bootstrap_from, ("true", "next"), ("terminated", "both", "last")),
            edit.mask_windows_by_first_row,
        ),
    ),
    Variant(
        "stale-last-value",
        "the last row bootstraps from its own value",
        "evaluate the critic on the observation that follows the last step",
        _forms(edit.stale_last_value, ("last", "unfinished"), [False])
        + _forms(edit.stale_last_value, ["last"], [True]),
    ),
    Variant(
        "last-value-dropped",
        "the end of the rollout is treated as the end of the task",
        "bootstrap the last row from the value of the observation that follows it",
        _forms(edit.no_bootstrap, ("last", "unfinished")),
    ),
    Variant(
        "episode-boundary-leak",
        "each step's own term is right, but the sum runs on into the next episode",
        "stop the running sum wherever `terminated | truncated` is set",
        _LEAKS + _forms(edit.leak_into_advantage, _EITHER),
        yields_to=("truncation-ignored",),
    ),
    Variant(
        "n-step-crosses-episode",
        "the window runs on into the next episode",
        "end the window at the first step with `terminated | truncated`",
        _LEAKS,
    ),
    Variant(
        "trace-not-reset",
        "traces outlive their episode, so it gets credit for the next one",
        "zero every trace after a step with `terminated | truncated`",
        _forms(edit.leak, _ENDS, [True]),
    ),
    Variant(
        "padding-leak",
        "inputs under the mask are read",
        "at a masked token, carry the next value and the running sum on unchanged",
        _forms(edit.read_tokens, ["raw"], ["zeroed"], ("steps", "decay", "skipped"))
        + _forms(edit.read_tokens, ("raw", "zeroed"), ["raw"], ["steps"]),
    ),
    Variant(
        "masked-tokens-as-steps",
        "masked tokens count as steps, so a gap adds decay",
        "at a masked token, carry the next value and the running sum on unchanged",
        _forms(edit.read_tokens, ("skipped", "zeroed"), ["zeroed"], ("decay", "steps")),
    ),
    Variant(
        "mask-as-terminal",
        "a gap in the mask ends the sum, so later rewards never reach the tokens before it",
        "skip masked tokens instead of multiplying the running sum by the mask",
        _forms(edit.end_at_gaps, _EITHER),
    ),
    Variant(
        "decay-missing-gamma",
        "credit decays by λ a step, not by γλ",
        "multiply the running sum, or the traces, by `gamma * lam`",
        _forms(edit.undiscounted_decay, _EITHER),
    ),
    Variant(
        "first-hop-missing-lambda",
        "the next row's advantage is weighed by γ, not by γλ",
        "use the running sum itself as the advantage, not a one-step backup of the λ-return",
        _forms(edit.first_hop_without_lam, ["advantages"])
        + _forms(edit.first_hop_without_lam, ["advantages"], ["returns"]),
    ),
    Variant(
        "vtrace-advantage-mixes-lambda",
        "V-trace's advantage bootstraps from λ times the next row's return plus 1 − λ times its "
        "value, which makes it GAE on-policy",
        "bootstrap from the next row's return alone, or declare the variant: it is often intended",
        _habits("mixed hop"),
    ),
    Variant(
        "ewma-debias-off-by-one",
        "the correction counts one sample too many or too few",
        "divide the average of k samples by `1 - lam**k`",
        _habits("one sample more", "one sample fewer"),
    ),
    Variant(
        "n-step-gamma-not-powered",
        "the bootstrap is discounted by γ, however many rewards come before it",
        "discount it by γ to the power of the number of rewards in the window",
        _forms(edit.discount_bootstrap, ["one"], ["all"]),
    ),
    Variant(
        "n-step-short-window-discount",
        "the bootstrap is discounted by γⁿ even where an end has shortened the window",
        "discount it by γ to the power of the number of rewards in the window",
        _forms(edit.discount_bootstrap, ["n"], ("all", "truncated", "unfinished")),
    ),
    Variant(
        "n-step-tail-not-flushed",
        "the last n − 1 steps of an episode are never updated",
        "at an episode's end, update every waiting step with the rewards that remain",
        _forms(edit.forget_waiting_steps, _ENDS),
    ),
    Variant(
        "trace-decayed-before-update",
        "traces decay between the mark and the update, which scales every update by γλ",
        "mark the trace, update the table, and only then decay",
        _habits("decay first"),
    ),
    Variant(
        "watkins-trace-not-cut",
        "traces survive an exploring action",
        "zero every trace when the next action is not greedy",
        _habits("never cut"),
    ),
    Variant(
        "watkins-cut-after-update",
        "the next action is judged greedy or not on the table that this step has already changed",
        "decide whether it is greedy before the update",
        _habits("cut late"),
    ),
    Variant(
        "watkins-tie-not-greedy",
        "an action that ties for the maximum counts as exploring unless it is the first of the tie",
        "compare the next action's value with the maximum, not its index with the argmax",
        _habits("first of a tie"),
    ),
    Variant(
        "target-not-detached",
        "the gradient flows through the target too, which is harmless only if that comes from "
        "a separate network that is never optimised",
        "compute the target under `torch.no_grad()`",
        _habits("attached"),
    ),
    Variant(
        "shape-broadcast",
        "shapes [B] and [B, 1] broadcast, so each estimate meets parts of every row's target",
        "squeeze the gathered values, so that every term has shape [B]",
        tuple(
            form
            for size in (3, 2, 1)
            for parts in combinations(_TARGET_PARTS, size)
            for summed in ((), ("summed",))
            for form in _forms(edit.habit, *([part] for part in (*parts, *summed)))
        ),
    ),
    Variant(
        "huber-loss",
        "the loss is Huber's, which clips the gradient of a large error",
        "square the error, or declare the variant: this one is usually intended",
        _forms(edit.clip_errors, (1, 0.5, 2, 5, 10)),
    ),
    # No formula shows the rest: `tdref.pipelines` sees them in the observations.
    Variant(
        "autoreset-filler-row",
        "the row that next-step autoreset puts between two episodes is trained on",
        "leave out the step after each episode's end, or use same-step autoreset",
        (),
    ),
    Variant(
        "contradictory-samples",
        "one step was produced twice with different results",
        "sample only slots that were written, and store each step once",
        (),
    ),
    Variant(
        "replay-crosses-write-head",
        "a sampled window runs past the newest step into older or empty slots",
        "stop the window at the write position, and bootstrap there",
        (),
    ),
)
VARIANTS = {variant.name: variant for variant in _CATALOGUE}
