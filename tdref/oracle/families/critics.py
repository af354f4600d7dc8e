"""Targets that bootstrap from the smallest of several critics: TD3 and SAC."""

from functools import partial

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import sums
from tdref.oracle.families.targets import Targets, edited
from tdref.oracle.families.windows import OF_WINDOWS, window
from tdref.oracle.plan import Plan

_LEAST = "bootstrap from the minimum over all the target critics"
_SOFT = "bootstrap from `min(critics) - temperature * log_prob`, and discount and mask all of it"


class Critics(Targets):
    def sizes(self, asked: frozenset[str]) -> dict[str, int]:
        if asked.isdisjoint(("next_q1", "next_q2")):
            return {}
        return {"critic": 2 if "next_q2" in asked else 1}

    def error_growth(self, case: Case, varied: bool) -> float:
        return super().error_growth(case, varied) * max(1, case.scalars.get("temperature", 0))


_OF_CRITICS = (
    Fault(
        "twin-critics-max",
        "the target takes the largest critic, which adds to overestimation",
        _LEAST,
        forms(edited, name=["critics"], edit=[partial(np.max, axis=-1, keepdims=True)]),
        early=True,
    ),
    Fault(
        "twin-critics-mean",
        "the target takes the mean of the critics",
        _LEAST,
        forms(edited, name=["critics"], edit=[partial(np.mean, axis=-1, keepdims=True)]),
        early=True,
    ),
    Fault(
        "one-critic-only",
        "the target reads one critic and ignores the rest",
        _LEAST,
        forms(edited, name=["critics"], edit=(lambda q: q[..., :1], lambda q: q[..., -1:])),
        early=True,
    ),
)
_OF_ENTROPY = (
    Fault(
        "entropy-missing",
        "the target has no entropy term, which makes it TD3's",
        _SOFT,
        forms(edited, name=["log_probs"], edit=[np.zeros_like]),
        early=True,
    ),
    Fault(
        "entropy-wrong-sign",
        "the log-probability is added, so the target punishes entropy",
        _SOFT,
        forms(edited, name=["log_probs"], edit=[np.negative]),
        early=True,
    ),
)


def _misplace_entropy(plan: Plan, masked: bool, discounted: bool) -> Plan:
    before = plan.step(window)

    def misplaced(plan: Plan) -> np.ndarray:
        bonus = -plan.case.scalars["temperature"] * plan.case.rows["next_log_probs"]
        right = sums.from_next_values(plan)._replace(rewards=0 * bonus, next_values=bonus)
        wrong = right._replace(terminal=plan.terminal & masked, gamma=plan.gamma**discounted)
        return before(plan) - before(right) + before(wrong)

    return plan.with_step(window, misplaced)


_OF_ITS_PLACE = (
    Fault(
        "entropy-outside-mask",
        "the entropy term is added after a step that ended the task too",
        _SOFT,
        forms(_misplace_entropy, masked=[False], discounted=(False, True)),
    ),
    Fault(
        "entropy-not-discounted",
        "the next state's entropy term is not discounted by γ",
        _SOFT,
        forms(_misplace_entropy, masked=[True], discounted=[False]),
    ),
)
_OF_TD3 = by_name(*_OF_CRITICS, *sums.AT_ENDS, *OF_WINDOWS)
_OF_SAC = by_name(*_OF_ENTROPY, *_OF_TD3.values(), *_OF_ITS_PLACE)

REFERENCES = (
    Critics("td3_targets", ("returns",), _OF_TD3, label="targets"),
    Critics("sac_targets", ("returns",), _OF_SAC, label="targets"),
)
