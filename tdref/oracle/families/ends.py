"""Faults at the end of an episode or of a rollout, which most families share."""

import numpy as np

from tdref.oracle.diagnose.hypotheses import Fault, forms
from tdref.oracle.plan import Plan, next_rows

ENDS = ("time limit", "terminated", "ended")
TIME_LIMITS = ("time limit", "truncated")  # The second also where `terminated` should have won.
_TERMINALS = ("terminated", "both", "last")
_KEEP_THE_FINAL_OBSERVATION = (
    "keep the final observation when the environment resets, and bootstrap from its value"
)


def rows_of(plan: Plan, kind: str) -> np.ndarray:
    return {
        "terminated": lambda: plan.terminated,
        "truncated": lambda: plan.truncated,
        "ended": lambda: plan.terminated | plan.truncated,
        "time limit": lambda: plan.time_limits,
        "both": lambda: plan.terminated & plan.truncated,
        "last": lambda: plan.last_row,
        "unfinished": lambda: plan.last_row & ~plan.terminated & ~plan.truncated,
        "all": lambda: np.ones_like(plan.stop),
    }[kind]()


def fold_time_limits(plan: Plan) -> Plan:
    """A style: a time limit's bootstrap moves into its reward, as in `bootstrapped_rewards`."""
    bootstrap = np.where(plan.time_limits, plan.gamma * plan.next_values, 0)
    folded = plan.with_flags(plan.stop, np.zeros_like(plan.stop))
    return folded._replace(rewards=plan.rewards + bootstrap)


def leak(plan: Plan, kind: str) -> Plan:
    return plan._replace(stop=plan.stop & ~rows_of(plan, kind))


def bootstrap(plan: Plan, kind: str, source: str = "next_values") -> Plan:
    """Bootstrap at these rows, from the plan's attribute `source`."""
    rows = rows_of(plan, kind)
    if source != "next_values":
        plan = plan._replace(next_values=np.where(rows, getattr(plan, source), plan.next_values))
    return plan._replace(terminal=plan.terminal & ~rows)


def _no_bootstrap(plan: Plan, kind: str) -> Plan:
    return plan._replace(terminal=plan.terminal | rows_of(plan, kind))


def _truncate_folded_rewards(plan: Plan) -> Plan:
    if not plan.case.integer_rewards:
        return plan
    folded = fold_time_limits(plan)
    return folded._replace(rewards=np.trunc(folded.rewards))


INTEGER_REWARDS = Fault(
    "integer-reward-truncation",
    "the bootstrap at a time limit is added to an integer reward, which drops its fraction",
    "convert the environment's rewards to floats before adding to them",
    (_truncate_folded_rewards,),
    early=True,
)


def _shift(plan: Plan, which: str, direction: int, edge: str) -> Plan:
    """Read `which` flags from the next row or the previous one, and `edge` where there is none."""

    def shifted(flags: np.ndarray) -> np.ndarray:
        flags = flags[::direction]
        fill = {"clear": False, "set": True, "own": flags[-1], "wrapped": flags[0]}[edge]
        return next_rows(flags, fill)[::direction]

    if which == "terminal":
        return plan._replace(terminal=shifted(plan.terminal))
    if which == "stop":
        return plan._replace(stop=shifted(plan.stop))
    return plan.with_flags(
        plan.terminated if which == "truncated" else shifted(plan.terminated),
        plan.truncated if which == "terminated" else shifted(plan.truncated),
    )


_FLAGS = ("all", "terminated", "truncated", "terminal", "stop")
OFF_BY_ONE = Fault(
    "done-flag-off-by-one",
    "a row is masked with the flag of the next row or the one before",
    "mask row t with the flag that step t returned: an episode-start flag comes one row later",
    forms(_shift, which=_FLAGS, direction=[1], edge=("own", "clear", "wrapped"))
    + forms(_shift, which=_FLAGS, direction=[-1], edge=("own", "clear", "wrapped", "set")),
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
    "at a time limit, the next episode's first value stands in for the final observation's",
    _KEEP_THE_FINAL_OBSERVATION,
    forms(bootstrap, kind=TIME_LIMITS, source=["following_values"]),
)
TRUNCATION_IGNORED = Fault(
    "truncation-ignored",
    "a time limit is not seen, so the next episode's first value and running sum are both used",
    "at a truncation, bootstrap from the final observation and stop the running sum",
    (lambda plan: leak(bootstrap(plan, "time limit", "following_values"), "time limit"),),
    yields_to=RESET_VALUE.name,
)
OWN_VALUE = Fault(
    "truncation-bootstraps-own-value",
    "at a time limit, the step's own value stands in for that of the final observation",
    _KEEP_THE_FINAL_OBSERVATION,
    forms(bootstrap, kind=TIME_LIMITS, source=["values"]),
)


def _drop_steps(plan: Plan, kind: str) -> Plan:
    rewards = np.where(rows_of(plan, kind), plan.values, plan.rewards)
    return _no_bootstrap(plan, kind)._replace(rewards=rewards)


DROPS_STEP = Fault(
    "truncation-drops-step",
    "a truncated step gets no error at all, so its reward is lost",
    "keep the step, and bootstrap it from the final observation",
    forms(_drop_steps, kind=TIME_LIMITS),
)
TERMINAL_BOOTSTRAP = Fault(
    "terminal-bootstrap",
    "a value is added after a step that ended the task",
    "use the reward alone wherever `terminated` is set, even if `truncated` is set too",
    forms(bootstrap, kind=_TERMINALS),
)
# Code that holds each row's value may also find the next episode's first one there.
TERMINAL_BOOTSTRAP_IN_ROLLOUTS = TERMINAL_BOOTSTRAP.written(
    forms(bootstrap, source=("next_values", "following_values"), kind=_TERMINALS)
)


def _own_value_unless_terminal(plan: Plan, kind: str) -> Plan:
    return bootstrap(plan, kind, "values")._replace(terminal=plan.terminal)


STALE_LAST_VALUE = Fault(
    "stale-last-value",
    "the last row bootstraps from its own value",
    "evaluate the critic on the observation that follows the last step",
    forms(_own_value_unless_terminal, kind=("last", "unfinished"))
    + forms(bootstrap, kind=["last"], source=["values"]),
)
LAST_VALUE_DROPPED = Fault(
    "last-value-dropped",
    "the end of the rollout is treated as the end of the task",
    "bootstrap the last row from the value of the observation that follows it",
    forms(_no_bootstrap, kind=("last", "unfinished")),
)
