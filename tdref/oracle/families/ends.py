"""Known mistakes at the end of an episode or of a rollout, which many estimators share.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `forms(f, x=(a, b))` makes one form for
each value of x. `yields_to` names another fault that is reported instead if both fit. `early`
faults are applied first.

In a plan, `terminal` marks the steps that add no next value, and `stop` marks the steps at which a
running sum stops. In right code they are `terminated` and `terminated | truncated`. Arrays are
[time, batch].
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.diagnose.hypotheses import Fault, forms
from tdref.oracle.plan import Plan, next_rows

# The kinds of step at which a mistake can act.
_STEPS_OF_KIND: dict[str, Callable[[Plan], NDArray]] = {
    "terminated": lambda plan: plan.terminated,
    "truncated": lambda plan: plan.truncated,
    "ended": lambda plan: plan.terminated | plan.truncated,
    "time limit": lambda plan: plan.truncated & ~plan.terminated,
    "both": lambda plan: plan.terminated & plan.truncated,
    "last": lambda plan: plan.last_row,
    "unfinished": lambda plan: plan.last_row & ~plan.terminated & ~plan.truncated,
    "all": lambda plan: np.ones_like(plan.stop),
}
ENDS = ("time limit", "terminated", "ended")
TIME_LIMITS = ("time limit", "truncated")  # They differ where both flags are set.
_TERMINALS = ("terminated", "both", "last")

_KEEP_THE_FINAL_OBSERVATION = (
    "keep the final observation when the environment resets, and bootstrap from its value"
)


def rows_of(plan: Plan, kind: str) -> NDArray:
    """True at the steps of this kind."""
    return _STEPS_OF_KIND[kind](plan)


def fold_time_limits(plan: Plan) -> Plan:
    """Not a mistake: add γ·V′ to the reward at a time limit, and then treat it as terminal."""
    discounted_value = np.where(plan.time_limits, plan.gamma * plan.next_values, 0)
    folded = plan.with_flags(terminated=plan.stop, truncated=np.zeros_like(plan.stop))
    return folded._replace(rewards=plan.rewards + discounted_value)


def leak(plan: Plan, kind: str) -> Plan:
    """The running sum does not stop at these steps."""
    return plan._replace(stop=plan.stop & ~rows_of(plan, kind))


def bootstrap(plan: Plan, kind: str, source: str = "next_values") -> Plan:
    """These steps always add a next value, which they take from the plan's attribute `source`."""
    steps = rows_of(plan, kind)
    if source != "next_values":
        plan = plan._replace(next_values=np.where(steps, getattr(plan, source), plan.next_values))
    return plan._replace(terminal=plan.terminal & ~steps)


def _no_bootstrap(plan: Plan, kind: str) -> Plan:
    return plan._replace(terminal=plan.terminal | rows_of(plan, kind))


def _fold_into_integer_rewards(plan: Plan) -> Plan:
    if not plan.case.integer_rewards:
        return plan
    folded = fold_time_limits(plan)
    return folded._replace(rewards=np.trunc(folded.rewards))


INTEGER_REWARDS = Fault(
    "integer-reward-truncation",
    "at a time limit, the next value is added to an integer reward, which drops its fraction",
    "convert the environment's rewards to floats before adding to them",
    (_fold_into_integer_rewards,),
    early=True,
)


def _shifted(flags: NDArray, direction: int, edge: str) -> NDArray:
    """The flags of the next step (direction 1) or the previous one (−1).

    One step has no such neighbour. `edge` says which flag it gets.
    """
    flags = flags[::direction]
    at_edge = {"clear": False, "set": True, "own": flags[-1], "wrapped": flags[0]}[edge]
    return next_rows(flags, at_edge)[::direction]


def _shift_flags(plan: Plan, which: str, direction: int, edge: str) -> Plan:
    if which == "terminal":
        return plan._replace(terminal=_shifted(plan.terminal, direction, edge))
    if which == "stop":
        return plan._replace(stop=_shifted(plan.stop, direction, edge))
    terminated, truncated = plan.terminated, plan.truncated
    if which in ("all", "terminated"):
        terminated = _shifted(terminated, direction, edge)
    if which in ("all", "truncated"):
        truncated = _shifted(truncated, direction, edge)
    return plan.with_flags(terminated, truncated)


_FLAGS = ("all", "terminated", "truncated", "terminal", "stop")
OFF_BY_ONE = Fault(
    "done-flag-off-by-one",
    "each step uses the done flag of the step after it or before it",
    "at step t, use the flag that `env.step` returned at t; if you store episode starts instead, "
    "that is the entry at t + 1",
    forms(_shift_flags, which=_FLAGS, direction=[1], edge=("own", "clear", "wrapped"))
    + forms(_shift_flags, which=_FLAGS, direction=[-1], edge=("own", "clear", "wrapped", "set")),
)
AS_TERMINATION = Fault(
    "truncation-as-termination",
    "a time limit is treated as the end of the task",
    "keep the final observation at a time limit and bootstrap from its value: only `terminated` "
    "masks the bootstrap, while `terminated | truncated` stops any running sum",
    forms(_no_bootstrap, kind=["truncated"]),
)
RESET_VALUE = Fault(
    "truncation-bootstraps-reset-value",
    "at a time limit, the code bootstraps from the next episode's first observation instead of "
    "the final observation",
    _KEEP_THE_FINAL_OBSERVATION,
    forms(bootstrap, kind=TIME_LIMITS, source=["following_values"]),
)


def _ignore_time_limits(plan: Plan) -> Plan:
    return leak(bootstrap(plan, "time limit", "following_values"), "time limit")


TRUNCATION_IGNORED = Fault(
    "truncation-ignored",
    "a time limit is ignored, so the target uses values and rewards of the next episode",
    "at a truncation, bootstrap from the final observation and stop the running sum",
    (_ignore_time_limits,),
    yields_to=RESET_VALUE.name,
)
OWN_VALUE = Fault(
    "truncation-bootstraps-own-value",
    "at a time limit, the code bootstraps from the step's own observation instead of the final "
    "observation",
    _KEEP_THE_FINAL_OBSERVATION,
    forms(bootstrap, kind=TIME_LIMITS, source=["values"]),
)


def _drop_steps(plan: Plan, kind: str) -> Plan:
    """The target of these steps is their own value, so their TD error is 0."""
    rewards = np.where(rows_of(plan, kind), plan.values, plan.rewards)
    return _no_bootstrap(plan, kind)._replace(rewards=rewards)


DROPS_STEP = Fault(
    "truncation-drops-step",
    "the TD error of a truncated step is set to 0, so its reward is lost",
    "keep the step, and bootstrap it from the final observation",
    forms(_drop_steps, kind=TIME_LIMITS),
)
TERMINAL_BOOTSTRAP = Fault(
    "terminal-bootstrap",
    "a next value is added to the target of a step that ended the task",
    "use the reward alone wherever `terminated` is set, even if `truncated` is set too",
    forms(bootstrap, kind=_TERMINALS),
)
# Code that reads `values[t + 1]` finds the next episode's first value there.
TERMINAL_BOOTSTRAP_IN_ROLLOUTS = TERMINAL_BOOTSTRAP.with_forms(
    forms(bootstrap, source=("next_values", "following_values"), kind=_TERMINALS)
)


def own_value_unless_terminal(plan: Plan, kind: str) -> Plan:
    return bootstrap(plan, kind, "values")._replace(terminal=plan.terminal)


STALE_LAST_VALUE = Fault(
    "stale-last-value",
    "the rollout's last step bootstraps from its own value instead of the next observation's",
    "evaluate the critic on the observation that follows the last step",
    forms(own_value_unless_terminal, kind=("last", "unfinished"))
    + forms(bootstrap, kind=["last"], source=["values"]),
)
LAST_VALUE_DROPPED = Fault(
    "last-value-dropped",
    "the end of the rollout is treated as the end of the task",
    "bootstrap the last step from the value of the observation that follows it",
    forms(_no_bootstrap, kind=("last", "unfinished")),
)
