"""Inputs for any estimator, from its signature and the table of arguments."""

import inspect
from unittest import mock

import numpy as np
import pytest

import tdref
from tdref import strategies
from tdref.arguments import ARGUMENTS, RATIO, TERM
from tdref.engines.estimator import Estimator

FUNCTIONS = {
    name: function
    for name in tdref.__all__
    if tdref._MODULE_OF[name].startswith("maths.")
    and "differentiable" in inspect.signature(function := getattr(tdref, name)).parameters
}
# Each function, and each other row that an option of it picks.
VARIANTS = [(name, {}) for name in FUNCTIONS] + [
    ("ewma", {"debias": True}),
    ("grpo_advantages", {"scale": False}),
    ("token_gae", dict.fromkeys(["terminated", "truncated", "next_values"])),
]
_PLAIN = {"gamma": 0.875, "lam": 0.75, "n": 3, "debias": False, "rho_max": 2.0, "c_max": 1.125}
_PLAIN |= {"pg_rho_max": 1.25, "scale": True, "eps": 0.125, "temperature": 0.25, "kl_coef": 0.25}


def each_estimator(*quick, slow=None):
    """Those not named as `quick` are slow. If `slow` names some too, the rest are sweeps."""
    parameters = []
    for name, options in VARIANTS:
        label = "-".join([name, *options])
        if not quick or label in quick:
            marks = []
        elif slow is None or label in slow:
            marks = [pytest.mark.slow]
        else:
            marks = [pytest.mark.sweep]
        parameters.append(pytest.param((name, options), id=label, marks=marks))
    return pytest.mark.parametrize("variant", parameters)


def takes(name, *parameters):
    return set(parameters) <= inspect.signature(FUNCTIONS[name]).parameters.keys()


def drawn(variant, shape, axis=0, *, actions=3, dtype="f8", per_step=False, ties=True, **fixed):
    """A function and its arguments. Without `ties`, it is smooth around them."""
    name, options = variant
    function, rng = FUNCTIONS[name], np.random.default_rng(len(name) + sum(shape))
    names = list(inspect.signature(function).parameters)
    dice = strategies._Dice(rng.bytes(2**14 + 1), dtype)
    dice.flags = lambda shape: rng.random(shape) < (0.2 if np.prod(shape) < 100 else 0.03)
    dice.values = lambda shape: (rng.integers(-16, 17, shape) / 8).astype(dtype)
    per_step = per_step and name != "ewma"
    case = strategies._estimator(
        dice, names, shape, axis, actions, one_critic=False, per_step=per_step
    )
    for key, value in (_PLAIN | options | fixed).items():
        if key in case and not np.ndim(case[key]):
            case[key] = value
    case = {key: value for key, value in case.items() if options.get(key, key) is not None}
    for key in floats_of(case):
        if not ties and ARGUMENTS[key].kind in (TERM, RATIO):
            case[key] = case[key] + rng.uniform(0.01, 0.1, np.shape(case[key])).astype(dtype)
    return function, case


def floats_of(case):
    return [key for key, value in case.items() if np.asarray(value).dtype.kind == "f"]


def converted(case, convert):
    return {key: convert(value) if np.ndim(value) else value for key, value in case.items()}


def stacked(result):
    """One array of floats, from one result or several."""
    parts = result if isinstance(result, tuple) else [result]
    return np.array([np.asarray(x.detach() if hasattr(x, "detach") else x) for x in parts], float)


def in_python(function, case):
    """The result of the plain engine, which the proofs run on symbols."""
    with mock.patch.object(Estimator, "_can_compile", False):
        return stacked(function(**case))
