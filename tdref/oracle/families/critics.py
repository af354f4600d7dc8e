"""How to test the targets of TD3 and SAC, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `forms(f, x=(a, b))` makes one form for
each value of x.

Most forms here edit an input, so that the right target gives what the wrong code gives. For
example, the minimum over a single critic that holds the mean is that mean. Such a fault is marked
`early`, so that it is applied before other changes. `scope.asked` holds the names of the inputs
that the user's function takes.

A target may sum n rewards, which are its *window*. The stage `window` computes that n-step return.
A case has `next_log_probs`, of the next action, and `log_probs`, of the step's own. `edited` is
given the name without "next_", and changes both arrays. The same holds for `critics`.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import sums
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.families.targets import Targets, edited
from tdref.oracle.families.windows import OF_WINDOWS, window
from tdref.oracle.plan import Plan

_USE_THE_MINIMUM = "bootstrap from the minimum over all the target critics"
_USE_THE_SOFT_VALUE = (
    "bootstrap from `min(critics) - temperature * log_prob`, and multiply that whole value by "
    "`gamma * (1 - terminated)`"
)


class CriticCases(EpisodeCases):
    def implied_sizes(self) -> dict[str, int]:
        """A function that takes each critic as its own parameter gets just that many."""
        if "next_q2" in self.scope.asked:
            return {"critic": 2}
        return {"critic": 1} if "next_q1" in self.scope.asked else {}

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        """A function that fails may be written for exactly two critics. A hint then says so."""
        if not self.implied_sizes():
            yield from self.with_usual_sizes({"critic": 2})


class Critics(Targets):
    generator_class = CriticCases
    # A parameter gets `log_probs` only under that exact name. A similar one, such as `log_prob`,
    # often means `next_log_probs` in SAC's target.
    without_synonyms = ("log_probs",)

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """SAC's temperature multiplies each log-probability, and so its rounding error too."""
        return super().error_growth(case, has_fault) * max(1, case.scalars.get("temperature", 0))


_OF_CRITICS = (
    Fault(
        "twin-critics-max",
        "the target takes the largest of the critics' values, which increases overestimation",
        _USE_THE_MINIMUM,
        forms(edited, name=["critics"], edit=[partial(np.max, axis=-1, keepdims=True)]),
        early=True,
    ),
    Fault(
        "twin-critics-mean",
        "the target takes the mean of the critics' values",
        _USE_THE_MINIMUM,
        forms(edited, name=["critics"], edit=[partial(np.mean, axis=-1, keepdims=True)]),
        early=True,
    ),
    Fault(
        "one-critic-only",
        "the target uses one critic and ignores the others",
        _USE_THE_MINIMUM,
        forms(edited, name=["critics"], edit=(lambda q: q[..., :1], lambda q: q[..., -1:])),
        early=True,
    ),
)
_OF_THE_ENTROPY_TERM = (
    Fault(
        "entropy-missing",
        "the target has no entropy term, which makes it TD3's target",
        _USE_THE_SOFT_VALUE,
        forms(edited, name=["log_probs"], edit=[np.zeros_like]),
        early=True,
    ),
    Fault(
        "entropy-wrong-sign",
        "the log-probability is added instead of subtracted, so the target penalises entropy",
        _USE_THE_SOFT_VALUE,
        forms(edited, name=["log_probs"], edit=[np.negative]),
        early=True,
    ),
)


def _misplace_entropy(plan: Plan, is_masked: bool, is_discounted: bool) -> Plan:
    """The entropy term is added apart from the next value, without its mask or its discount."""
    original_window = plan.stage(window)

    def with_misplaced_entropy(plan: Plan) -> NDArray:
        entropy = -plan.case.scalars["temperature"] * plan.case.rows["next_log_probs"]
        # The return of each of these two plans is the entropy term alone.
        right = sums.from_next_values(plan)._replace(
            rewards=np.zeros_like(entropy), next_values=entropy
        )
        wrong = right._replace(
            terminal=plan.terminal if is_masked else np.zeros_like(plan.terminal),
            gamma=plan.gamma if is_discounted else 1.0,
        )
        return original_window(plan) - original_window(right) + original_window(wrong)

    return plan.with_stage(window, with_misplaced_entropy)


_OF_MISPLACED_ENTROPY = (
    Fault(
        "entropy-outside-mask",
        "the entropy term is added even after a step that ended the task",
        _USE_THE_SOFT_VALUE,
        forms(_misplace_entropy, is_masked=[False], is_discounted=(False, True)),
    ),
    Fault(
        "entropy-not-discounted",
        "the next state's entropy term is not discounted by γ",
        _USE_THE_SOFT_VALUE,
        forms(_misplace_entropy, is_masked=[True], is_discounted=[False]),
    ),
)
# `AT_ENDS` are the faults at the end of an episode or rollout, and `OF_WINDOWS` those of n steps.
_OF_TD3 = by_name(*_OF_CRITICS, *sums.AT_ENDS, *OF_WINDOWS)
_OF_SAC = by_name(*_OF_THE_ENTROPY_TERM, *_OF_TD3.values(), *_OF_MISPLACED_ENTROPY)

REFERENCES = (
    Critics("td3_targets", ("returns",), _OF_TD3, label="targets"),
    Critics("sac_targets", ("returns",), _OF_SAC, label="targets"),
)
