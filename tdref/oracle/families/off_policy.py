"""References that weigh their sums by importance ratios: V-trace and Retrace."""

import numpy as np

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import ends, sums
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.plan import Change, Plan, next_rows


def _hop_from_the_sum(plan: Plan, returns: np.ndarray) -> np.ndarray:
    """A style: the advantage is a TD error plus the next row's running sum."""
    seen = sums.summed(plan.with_step(sums.sum_discount, sums.sum_discount))
    rewards, next_values = seen["rewards"], seen["next_values"]
    return sums.hop(
        plan._replace(rewards=rewards, next_values=next_values, terminal=False), returns
    )


def _advantage_clip(case: Case) -> float:
    own = case.scalars.get("pg_rho_max")
    return case.scalars["rho_max"] if own is None else own


class VTrace(sums.Returns):
    on_request = ("pg_rho_max",)

    def styles(self, asked: frozenset[str]) -> tuple[Change, ...]:
        return super().styles(asked) + replacing(sums.hop, _hop_from_the_sum)

    def evaluate(self, plan: Plan) -> Outputs:
        arguments = self.arguments(plan.case) | sums.summed(plan) | {"terminated": None}
        returns, _ = self.function(**arguments)
        rho = np.minimum(plan.case.rows["ratios"], _advantage_clip(plan.case))
        return {"returns": returns, "advantages": rho * (plan.run(sums.hop, returns) - plan.values)}

    def error_growth(self, case: Case, varied: bool) -> float:
        ratio = case.rows["ratios"].max()
        clips = case.scalars["rho_max"], case.scalars["c_max"], _advantage_clip(case)
        rho, c, pg_rho = (max(1, min(ratio, clip)) for clip in clips)
        with np.errstate(over="ignore"):
            return (
                rho * pg_rho * np.float64(c) ** case.shape[0] * super().error_growth(case, varied)
            )


class Retrace(Reference):
    """A λ-return whose λ is weighed by the next row's ratio."""

    def plan(self, case: Case) -> Plan:
        lam = case.raw("lam") * next_rows(np.minimum(case.rows["ratios"], 1), 0)
        return super().plan(case)._replace(values=case.rows["action_values"], lam=lam)

    def evaluate(self, plan: Plan) -> Outputs:
        return {"returns": tdref.lambda_returns(**sums.summed(plan), lam=plan.lam)}


def _leak_apart(plan: Plan, leak: Change, into_advantage: bool) -> Plan:
    """Only the running sum crosses the ends, or only the advantage does."""
    in_sum, in_hop = (plan, leak(plan)) if into_advantage else (leak(plan), plan)
    hop = plan.step(sums.hop)
    return in_sum.with_step(sums.hop, lambda p, returns: hop(p._replace(stop=in_hop.stop), returns))


def _mix_lambda(plan: Plan) -> Plan:
    hop = plan.step(sums.hop)
    return plan.with_step(
        sums.hop, lambda p, returns: hop(p, p.values + p.lam * (returns - p.values))
    )


_LEAK = sums.LEAK.written(
    forms(_leak_apart, leak=sums.LEAK.forms, into_advantage=[False])
    + sums.LEAK.forms
    + forms(_leak_apart, leak=sums.LEAK.forms[:1], into_advantage=[True])
)
_MIXES_LAMBDA = Fault(
    "vtrace-advantage-mixes-lambda",
    "V-trace's advantage bootstraps from λ times the next row's return plus 1 − λ times its "
    "value, which makes it GAE on-policy",
    "bootstrap from the next row's return alone, or declare the variant: it is often intended",
    (_mix_lambda,),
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
