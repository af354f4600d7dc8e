"""How to test V-trace and Retrace, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

Both are λ-returns whose terms are weighted by clipped importance ratios, so they reuse the faults
of `sums.py`. Ratios above 1 multiply rounding errors (`error_growth`), so a case in which they
would hide a mistake is dropped.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `plan.with_stage(f, g)` makes it run g in
place of f, and `evaluate` gives its result. `styles` are other right ways to write the code, in
which a fault gives other numbers.
"""

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.episodes import EpisodeCases
from tdref.oracle.families.drawing.outlines import Outline
from tdref.oracle.plan import Change, Plan, next_rows

# Ratios above 1 multiply rounding errors. Beyond this factor, float32 has almost no digits left.
_MOST_ERROR_GROWTH = 1e5


class VTraceCases(EpisodeCases):
    def is_stable(self, case: Case, outline: Outline) -> bool:
        return self.reference.error_growth(case, has_fault=True) < _MOST_ERROR_GROWTH


class RetraceCases(VTraceCases):
    def needed_arrays(self) -> list[str]:
        """Retrace reads the value of the action taken, so the state's own value is not drawn."""
        return [name for name in super().needed_arrays() if name != "values"]


def _backup_from_running_sum(plan: Plan, returns: NDArray) -> NDArray:
    """Not a mistake: the advantage is written as a TD error plus γ times the next running sum."""
    with_right_discount = plan.with_stage(sums.sum_discount, sums.sum_discount)
    arguments = sums.equivalent_arguments(with_right_discount)
    equivalent = plan._replace(
        rewards=arguments["rewards"],
        next_values=arguments["next_values"],
        terminal=np.zeros_like(plan.terminal),
    )
    return sums.one_step_backup(equivalent, returns)


def _advantage_clip(case: Case) -> float:
    pg_rho_max = case.scalars.get("pg_rho_max")
    return case.scalars["rho_max"] if pg_rho_max is None else pg_rho_max


class VTrace(sums.Returns):
    generator_class = VTraceCases
    on_request = ("pg_rho_max",)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return super().styles(asked) + replacing(sums.one_step_backup, _backup_from_running_sum)

    def evaluate(self, plan: Plan) -> Outputs:
        arguments = self.arguments(plan.case) | sums.equivalent_arguments(plan)
        returns, _ = self.function(**arguments | {"terminated": None})
        rho = np.minimum(plan.case.rows["ratios"], _advantage_clip(plan.case))
        advantages = rho * (plan.run(sums.one_step_backup, returns) - plan.values)
        return {"returns": returns, "advantages": advantages}

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """An error is multiplied once by each ρ, and by c at every step."""
        largest_ratio = case.rows["ratios"].max()
        clips = case.scalars["rho_max"], case.scalars["c_max"], _advantage_clip(case)
        rho, c, pg_rho = (max(1, min(largest_ratio, clip)) for clip in clips)
        with np.errstate(over="ignore"):
            gain = rho * pg_rho * np.float64(c) ** case.shape[0]
            return gain * super().error_growth(case, has_fault)


class Retrace(Reference):
    """A λ-return of action values, with λ multiplied by the next step's ratio, clipped at 1."""

    generator_class = RetraceCases

    def plan(self, case: Case) -> Plan:
        lam = case.raw("lam") * next_rows(np.minimum(case.rows["ratios"], 1), 0)
        return super().plan(case)._replace(values=case.rows["action_values"], lam=lam)

    def evaluate(self, plan: Plan) -> Outputs:
        return {"returns": tdref.lambda_returns(**sums.equivalent_arguments(plan), lam=plan.lam)}


def _leak_into_one_output(plan: Plan, leak: Change, into_advantages: bool) -> Plan:
    """Only the returns continue across an episode's end, or only the advantages do."""
    for_returns, for_advantages = (plan, leak(plan)) if into_advantages else (leak(plan), plan)
    original_backup = plan.stage(sums.one_step_backup)

    def backup(plan: Plan, returns: NDArray) -> NDArray:
        return original_backup(plan._replace(stop=for_advantages.stop), returns)

    return for_returns.with_stage(sums.one_step_backup, backup)


def _mix_lambda_into_advantages(plan: Plan) -> Plan:
    original_backup = plan.stage(sums.one_step_backup)

    def backup(plan: Plan, returns: NDArray) -> NDArray:
        return original_backup(plan, plan.values + plan.lam * (returns - plan.values))

    return plan.with_stage(sums.one_step_backup, backup)


_LEAK = sums.LEAK.with_forms(
    forms(_leak_into_one_output, leak=sums.LEAK.forms, into_advantages=[False])
    + sums.LEAK.forms
    + forms(_leak_into_one_output, leak=sums.LEAK.forms[:1], into_advantages=[True])
)
_MIXES_LAMBDA = Fault(
    "vtrace-advantage-mixes-lambda",
    "V-trace's advantage bootstraps from λ times the next step's return plus 1 − λ times its "
    "value, so that on-policy it equals GAE",
    "bootstrap from the next step's return alone, unless you intend this common variant",
    (_mix_lambda_into_advantages,),
)
_OF_VTRACE = by_name(*sums.AT_ENDS, _LEAK, sums.DECAY, _MIXES_LAMBDA)
_OF_RETRACE = by_name(
    sums.OFF_BY_ONE,
    ends.AS_TERMINATION,
    ends.DROPS_STEP,
    ends.TERMINAL_BOOTSTRAP_IN_ROLLOUTS,
    ends.LAST_VALUE_DROPPED,
    sums.LEAK,
    sums.DECAY,
)

REFERENCES = (
    VTrace("vtrace", ("returns", "advantages"), _OF_VTRACE),
    Retrace("retrace", ("returns",), _OF_RETRACE),
)
