"""How to test an exponential moving average against `tdref.ewma`, and its one known mistake.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers. Here that is a bias correction that is off by one.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. The forms here replace the function
`_averages`. `error_growth` says how much rounding error to allow.
"""

import numpy as np
from numpy.typing import NDArray

import tdref
from tdref.horizon import effective_horizon
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.plan import Plan

_USUAL_LAM = 0.99


class AverageCases(CaseGenerator):
    def constrain(self, case: Case) -> Case | None:
        if case.scalars["debias"] and case.scalars["lam"] == 1:  # The correction would be 0/0.
            return None if "lam" in self.scope.fixed else case.with_scalars(lam=_USUAL_LAM)
        return case


def _averages(plan: Plan) -> NDArray:
    samples, debias = plan.case.rows["samples"], plan.case.scalars["debias"]
    return tdref.ewma(samples, lam=plan.lam, debias=debias, time_axis=0)


class Averages(Reference):
    generator_class = AverageCases

    @property
    def per_step_names(self) -> list[str]:
        """λ may not have its own value at each step."""
        return []

    def evaluate(self, plan: Plan) -> Outputs:
        return {"averages": plan.run(_averages)}

    def error_growth(self, case: Case, has_fault: bool) -> float:
        lam = np.max(case.raw("lam"))
        if case.scalars["debias"] and lam < 1:
            return 1 / (1 - lam)  # The first average is divided by 1 − λ.
        return effective_horizon(lam, case.shape[0])


def _miscount(plan: Plan, first_count: int) -> Plan:
    """The bias correction counts the samples from `first_count`, where it should count from 1."""

    def miscounted(plan: Plan) -> NDArray:
        biased = tdref.ewma(plan.case.rows["samples"], lam=plan.lam, time_axis=0)
        counts = first_count + np.arange(len(biased))[:, None]
        return biased / (1 - plan.lam**counts)

    return plan.with_stage(_averages, miscounted) if plan.case.scalars["debias"] else plan


_MISCOUNTED = Fault(
    "ewma-debias-off-by-one",
    "the bias correction counts one sample too many or too few",
    "divide the average of k samples by `1 - lam**k`",
    forms(_miscount, first_count=(2, 0)),
)

REFERENCES = (Averages("ewma", ("averages",), by_name(_MISCOUNTED)),)
