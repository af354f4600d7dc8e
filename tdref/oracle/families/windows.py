"""References that sum the next n rewards: TD errors and n-step returns."""

from typing import Any

import numpy as np

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs
from tdref.oracle.plan import Plan

_POWER = "discount it by γ to the power of the number of rewards in the window"


def window(plan: Plan) -> np.ndarray:
    return tdref.n_step_returns(**sums.summed(plan), n=plan.case.scalars.get("n", 1))


class Windows(sums.Returns):
    def evaluate(self, plan: Plan) -> Outputs:
        return sums.outputs(plan, plan.run(window))

    def error_growth(self, case: Case, varied: bool) -> float:
        # Not n: a right subject may take the difference of two whole returns.
        return super().error_growth(case, varied) if "n" in case.scalars else 1


def _mask_by_first_row(plan: Plan) -> Plan:
    """A window bootstraps unless its first row is terminated, where its last row should decide."""

    def masked(plan: Plan) -> np.ndarray:
        return np.where(plan.terminated, plan.rewards, window(plan))

    return ends.bootstrap(plan, "terminated").with_step(window, masked)


def _misdiscount(plan: Plan, powered: bool, kind: str) -> Plan:
    """Windows that end at these rows discount their bootstrap by γ or γⁿ, whatever their length."""
    n, before = plan.case.scalars["n"], plan.step(window)

    def misdiscounted(plan: Plan) -> np.ndarray:
        seen = sums.summed(plan)
        apart = np.where(ends.rows_of(plan, kind), seen["next_values"], 0)
        alone: Any = seen | {"rewards": np.zeros_like(apart), "next_values": apart}
        right, bare = (tdref.n_step_returns(**alone | {"gamma": g}, n=n) for g in (plan.gamma, 1.0))
        return before(plan) - right + plan.gamma ** (n if powered else 1) * bare

    return plan.with_step(window, misdiscounted)


CROSSES_EPISODE = Fault(
    "n-step-crosses-episode",
    "the window runs on into the next episode",
    "end the window at the first step with `terminated | truncated`",
    sums.LEAK.forms,
)
NOT_POWERED = Fault(
    "n-step-gamma-not-powered",
    "the bootstrap is discounted by γ, however many rewards come before it",
    _POWER,
    forms(_misdiscount, powered=[False], kind=["all"]),
)
SHORTENED_BY = ("all", "truncated", "unfinished")
SHORT_WINDOW = Fault(
    "n-step-short-window-discount",
    "the bootstrap is discounted by γⁿ even where an end has shortened the window",
    _POWER,
    forms(_misdiscount, powered=[True], kind=SHORTENED_BY),
)
_TERMINAL = ends.TERMINAL_BOOTSTRAP_IN_ROLLOUTS
OF_WINDOWS = (
    _TERMINAL.written((*_TERMINAL.forms, _mask_by_first_row)),
    CROSSES_EPISODE,
    NOT_POWERED,
    SHORT_WINDOW,
)

REFERENCES = (
    Windows("td_errors", ("advantages",), by_name(*sums.AT_ENDS), label="td_errors"),
    Windows("n_step_returns", ("returns",), by_name(*sums.AT_ENDS, *OF_WINDOWS)),
    Windows("n_step_advantages", ("advantages",), by_name(*sums.AT_ENDS, *OF_WINDOWS)),
)
