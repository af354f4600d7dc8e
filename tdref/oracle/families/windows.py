"""How to test TD errors and n-step returns, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

A step's *window* is the n steps whose rewards it sums. An episode's end, or the rollout's, makes it
shorter.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `forms(f, x=(a, b))` makes one form for
each value of x. The forms here change a plan's flags, or replace the function `window` through
`plan.with_stage`. `evaluate` gives a plan's result, and `error_growth` says how much rounding error
to allow.
"""

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs
from tdref.oracle.plan import Plan

_FIX_THE_POWER = "discount the bootstrap value by γ to the power of the number of rewards summed"


def _n(case: Case) -> int | NDArray:
    """One number, or one for each step. A one-step reference has no `n`."""
    return (case.scalars | case.rows).get("n", 1)


def window(plan: Plan) -> NDArray:
    """Each step's n-step return."""
    return tdref.n_step_returns(**sums.equivalent_arguments(plan), n=_n(plan.case))


class Windows(sums.Returns):
    def evaluate(self, plan: Plan) -> Outputs:
        return sums.outputs(plan, plan.run(window))

    def error_growth(self, case: Case, has_fault: bool) -> float:
        if "n" not in case.scalars | case.rows:
            return 1
        # More than n, because right code may subtract one full return from another.
        return super().error_growth(case, has_fault)


def _mask_by_first_step(plan: Plan) -> Plan:
    """The bootstrap is masked with the flag of the window's first step instead of its last."""

    def masked(plan: Plan) -> NDArray:
        return np.where(plan.terminated, plan.rewards, window(plan))

    return ends.bootstrap(plan, "terminated").with_stage(window, masked)


def _misdiscount(plan: Plan, uses_power_n: bool, kind: str) -> Plan:
    """A window that ends at this kind of step discounts by γ or γⁿ, whatever its real length."""
    n, original_window = _n(plan.case), plan.stage(window)

    def misdiscounted(plan: Plan) -> NDArray:
        # With rewards of 0, an n-step return is just its discounted bootstrap value.
        arguments = sums.equivalent_arguments(plan)
        arguments["next_values"] = np.where(ends.rows_of(plan, kind), arguments["next_values"], 0)
        arguments["rewards"] = np.zeros_like(arguments["next_values"])
        del arguments["gamma"]
        discounted = tdref.n_step_returns(**arguments, gamma=plan.gamma, n=n)
        undiscounted = tdref.n_step_returns(**arguments, gamma=1.0, n=n)
        wrong_discount = plan.gamma**n if uses_power_n else plan.gamma
        return original_window(plan) - discounted + wrong_discount * undiscounted

    return plan.with_stage(window, misdiscounted)


CROSSES_EPISODE = Fault(
    "n-step-crosses-episode",
    "the n-step window continues into the next episode",
    "end the window at the first step with `terminated | truncated`",
    sums.LEAK.forms,
)
NOT_POWERED = Fault(
    "n-step-gamma-not-powered",
    "the bootstrap value is discounted by γ instead of by γⁿ",
    _FIX_THE_POWER,
    forms(_misdiscount, uses_power_n=[False], kind=["all"]),
)
SHORTENED_BY = ("all", "truncated", "unfinished")  # The kinds of step that can cut a window short.
SHORT_WINDOW = Fault(
    "n-step-short-window-discount",
    "the bootstrap value is discounted by γⁿ even where the episode or the rollout ends after "
    "fewer than n rewards",
    _FIX_THE_POWER,
    forms(_misdiscount, uses_power_n=[True], kind=SHORTENED_BY),
)
_TERMINAL_BOOTSTRAP = ends.TERMINAL_BOOTSTRAP.with_forms(
    (*ends.TERMINAL_BOOTSTRAP_IN_ROLLOUTS.forms, _mask_by_first_step)
)
# The faults that every n-step target can have.
OF_WINDOWS = (_TERMINAL_BOOTSTRAP, CROSSES_EPISODE, NOT_POWERED, SHORT_WINDOW)

REFERENCES = (
    Windows("td_errors", ("advantages",), by_name(*sums.AT_ENDS), label="td_errors"),
    Windows("n_step_returns", ("returns",), by_name(*sums.AT_ENDS, *OF_WINDOWS)),
    Windows("n_step_advantages", ("advantages",), by_name(*sums.AT_ENDS, *OF_WINDOWS)),
)
