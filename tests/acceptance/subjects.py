"""Builds subjects from the switchable implementations, and reads the oracle's verdict on them."""

import inspect
import warnings
from functools import partial

import numpy as np
import pytest
import torch

import tdref
from tdref.oracle.references import describe
from tests.acceptance import estimators, language, learners, modern, policies

SLOW, SWEEP = pytest.mark.slow, pytest.mark.sweep
_LEAKS = ("episode-boundary-leak", "n-step-crosses-episode", "trace-not-reset")
# The other ways in which a fault is written here.
FORMS = dict.fromkeys(_LEAKS, ("terminated", "truncated")) | {
    "done-flag-off-by-one": ("earlier",),
    "stale-last-value": ("always",),
    "last-value-dropped": ("always",),
    "double-q-as-plain": ("online",),
    "one-critic-only": ("last",),
    "entropy-outside-mask": ("discounted",),
    "mass-on-atom-lost": ("clamped",),
    "projection-weights-swapped": ("rainbow",),
    "statistics-of-whole-batch": ("if-uneven",),
    "tau-not-midpoint": ("upper",),
}


def faults_of(reference):
    """Each variant that the catalogue has for a reference, in each of its forms here."""
    return [
        fault
        for name in describe(reference).faults
        for fault in (name, *(f"{name}:{form}" for form in FORMS.get(name, ())))
    ]


def name_of(fault):
    return fault.partition(":")[0]


def quick_if(quick, *values, otherwise=SLOW):
    """Test parameters that the default run leaves out, unless `quick`."""
    return pytest.param(*values, marks=() if quick else otherwise)


def sampled(items, *, default_every, slow_every):
    """Test parameters, of which a few run by default, more as `slow`, and the rest as `sweep`."""
    parameters = []
    for k, item in enumerate(items):
        otherwise = SLOW if k % slow_every == 0 else SWEEP
        is_default = default_every is not None and k % default_every == 0
        parameters.append(quick_if(is_default, item, otherwise=otherwise))
    return parameters


def explains_only_a_part(report):
    """Whether the report says that its named faults leave some wrong results unexplained."""
    return any("not explain every wrong result" in hint for hint in report.hints)


def implementation(reference):
    modules = (policies, language, modern, learners, estimators)
    found = (getattr(module, reference) for module in modules if hasattr(module, reference))
    return next(found, None)


def parameters(reference):
    return list(inspect.signature(implementation(reference)).parameters)[1:]


def subject(reference, *faults, takes_case=False):
    function = partial(implementation(reference), set(faults))
    if not (takes_case or "integer-reward-truncation" in faults):
        return function

    def pipeline(case, **_):
        """Only a subject that plays the environment meets rewards that are integers."""
        arguments = {name: getattr(case, name) for name in parameters(reference)}
        if case.integer_rewards:
            arguments["rewards"] = arguments["rewards"].astype(int)
        return function(**arguments)

    return pipeline


def reproduced(finding, subject):
    """What a finding's "Reproduce" line gives, with only the usual imports at hand."""
    names = {"np": np, "torch": torch, "tdref": tdref, "subject": subject}
    return eval(finding.reproduce, names)


def verdict(subject, against, **options):
    """The report, whether the subject passes or not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tdref.CoverageWarning)
        try:
            return tdref.check(subject, against=against, **options)
        except (tdref.Mismatch, tdref.Inconclusive) as failure:
            return failure.report
