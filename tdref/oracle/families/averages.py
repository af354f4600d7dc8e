"""The moving average."""

import numpy as np

import tdref
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms
from tdref.oracle.families.base import Outputs, Reference, horizon
from tdref.oracle.plan import Plan


def _averages(plan: Plan) -> np.ndarray:
    samples, debias = plan.case.rows["samples"], plan.case.scalars["debias"]
    return tdref.ewma(samples, lam=plan.lam, debias=debias, time_axis=0)


class Averages(Reference):
    def evaluate(self, plan: Plan) -> Outputs:
        return {"averages": plan.run(_averages)}

    def error_growth(self, case: Case, varied: bool) -> float:
        lam = np.max(case.raw("lam"))
        plain = horizon(lam, case.shape[0])
        return 1 / (1 - lam) if case.scalars["debias"] and lam < 1 else plain


def _miscount(plan: Plan, first: int) -> Plan:
    """The correction takes the first average to be of `first` samples."""

    def miscounted(plan: Plan) -> np.ndarray:
        biased = tdref.ewma(plan.case.rows["samples"], lam=plan.lam, time_axis=0)
        return biased / (1 - plan.lam ** (first + np.indices(biased.shape)[0]))

    return plan.with_step(_averages, miscounted) if plan.case.scalars["debias"] else plan


_MISCOUNTED = Fault(
    "ewma-debias-off-by-one",
    "the correction counts one sample too many or too few",
    "divide the average of k samples by `1 - lam**k`",
    forms(_miscount, first=(2, 0)),
)

REFERENCES = (Averages("ewma", ("averages",), by_name(_MISCOUNTED)),)
