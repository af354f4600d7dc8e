"""Every variant is caught and named, in code that shares nothing with the catalogue's own."""

from itertools import product

import numpy as np
import pytest

from tdref.oracle.references import FAULTS, REFERENCES, describe
from tests.acceptance.inputs import agree
from tests.acceptance.subjects import (
    SLOW,
    SWEEP,
    faults_of,
    implementation,
    name_of,
    quick_if,
    sampled,
    subject,
    verdict,
)

# A reference that only inherits its family's faults needs no implementation of its own here.
IMPLEMENTED = [name for name in REFERENCES if implementation(name)]
CASES = [(reference, fault) for reference in IMPLEMENTED for fault in faults_of(reference)]
CASES.remove(("double_dqn_loss", "target-not-detached"))  # It reaches only the target network.
# The `slow` tests run each variant once, for GAE where it can occur there.
ONCE_EACH = {name_of(fault): (reference, name_of(fault)) for reference, fault in CASES}
ONCE_EACH |= {name: ("gae", name) for name in describe("gae").faults}
ONCE_EACH["shape-broadcast"] = ("double_dqn_loss", "shape-broadcast")
# The default tests run one variant of each of the main families.
BY_DEFAULT = [
    ("gae", "truncation-as-termination"),
    ("n_step_returns", "n-step-gamma-not-powered"),
    ("token_gae", "mask-as-terminal"),
    ("rloo_advantages", "baseline-includes-sample"),
    ("td_lambda", "trace-not-reset"),
    ("dqn_loss", "target-not-detached"),
    ("ppo_loss", "max-instead-of-min"),
]


def in_float32(case):
    otherwise = SLOW if case in ONCE_EACH.values() else SWEEP
    return quick_if(case in BY_DEFAULT, *case, "float32", otherwise=otherwise)


def test_every_variant_with_a_formula_belongs_to_a_reference():
    assert set(ONCE_EACH) == {name for name, variant in FAULTS.items() if variant.forms}


@pytest.mark.parametrize("reference", IMPLEMENTED)
def test_every_variant_is_implemented_here(reference):
    for fault in faults_of(reference):
        if fault != "integer-reward-truncation":
            assert not agree(subject(reference), subject(reference, fault)), fault


@pytest.mark.parametrize("reference", sampled(IMPLEMENTED, default_every=6, slow_every=1))
def test_with_no_fault_it_passes_on_short_cases(reference):
    report = verdict(subject(reference), reference, max_steps=8)
    assert report.passed, report


@SWEEP
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("reference", IMPLEMENTED)
def test_with_no_fault_it_passes(reference, dtype):
    report = verdict(subject(reference), reference, dtype=dtype)
    assert report.passed, report


@pytest.mark.parametrize(
    ("reference", "fault", "dtype"),
    [*map(in_float32, CASES), *(pytest.param(*case, "float64", marks=SWEEP) for case in CASES)],
)
def test_a_variant_gets_its_own_name_alone_and_can_be_declared(reference, fault, dtype):
    name, faulty = name_of(fault), subject(reference, fault)
    report = verdict(faulty, reference, dtype=dtype)
    if (reference, name) == ("td_errors", "truncation-ignored"):
        # One step has no running sum, so only the stand-in value is left of this fault.
        assert agree(faulty, subject(reference, "truncation-bootstraps-reset-value"))
        assert report.faults == ["truncation-bootstraps-reset-value"], report
    else:
        assert report.faults == [name], report
    assert [finding.kind for finding in report.findings] == ["formula"], report
    declared = verdict(faulty, reference, dtype=dtype, variant=name)
    assert declared.passed, declared


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        quick_if(
            case == ("gae", "terminal-bootstrap"),
            *case,
            otherwise=SLOW if case in BY_DEFAULT[-3:] else SWEEP,
        )
        for case in CASES
        if ":" not in case[1] and case[1] != "rounding-divided-by-eps"  # That one only allows more.
    ],
)
def test_a_declared_variant_is_held_to(reference, name):
    right = subject(reference, takes_case=name == "integer-reward-truncation")
    report = verdict(right, reference, variant=name)
    assert not report.passed
    assert "It would pass without `variant`." in report.hints


PAIRS = [
    ("gae", "truncation-as-termination", "decay-missing-gamma"),
    ("gae", "episode-boundary-leak", "last-value-dropped"),
    ("gae", "truncation-bootstraps-own-value", "first-hop-missing-lambda"),
    ("gae", "terminal-bootstrap", "stale-last-value"),
    ("n_step_returns", "n-step-crosses-episode", "n-step-gamma-not-powered"),
    ("token_gae", "mask-as-terminal", "decay-missing-gamma"),
    ("vtrace", "truncation-drops-step", "last-value-dropped"),
    ("double_q_targets", "illegal-action-in-max", "double-q-as-plain"),
    ("sarsa", "n-step-tail-not-flushed", "sarsa-uses-max"),
    ("sarsa_lambda", "trace-not-reset", "trace-decayed-before-update"),
    ("watkins_q_lambda", "watkins-trace-not-cut", "truncation-as-termination"),
    ("dqn_loss", "target-not-detached", "shape-broadcast"),
    ("double_dqn_loss", "huber-loss", "double-q-as-plain"),
    ("td3_targets", "one-critic-only", "truncation-as-termination"),
    ("sac_targets", "entropy-wrong-sign", "entropy-outside-mask"),
    ("sac_targets", "twin-critics-max", "entropy-missing"),
    ("categorical_targets", "mass-on-atom-lost", "n-step-gamma-not-powered"),
    ("quantile_targets", "max-per-quantile", "terminal-bootstrap"),
    ("ppo_loss", "max-instead-of-min", "policy-loss-wrong-sign"),
    ("ppo_loss", "dual-clip", "masked-tokens-in-denominator"),
]


@pytest.mark.parametrize(
    "case",
    sampled(product(("float32", "float64"), PAIRS), default_every=100, slow_every=11),
    ids=str,
)
def test_two_faults_get_both_names(case):
    dtype, (reference, one, other) = case
    faulty = subject(reference, one, other)
    assert sorted(verdict(faulty, reference, dtype=dtype).faults) == sorted([one, other])
    assert verdict(faulty, reference, dtype=dtype, variant=one).faults == [other]
    assert verdict(faulty, reference, dtype=dtype, variant=[one, other]).passed


@SWEEP
@pytest.mark.parametrize("name", describe("watkins_q_lambda").faults)
def test_a_fault_that_needs_a_rare_path_is_named_on_every_seed(name):
    for seed in range(40 if name.startswith("watkins") else 5):
        report = verdict(subject("watkins_q_lambda", name), "watkins_q_lambda", seed=seed)
        assert report.faults == [name], f"seed {seed}\n{report}"


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        quick_if(case == ("gae", "decay-missing-gamma"), *case, otherwise=SWEEP)
        for case in CASES
        if case[0] in ("gae", "vtrace", "retrace")
        and case[1] in ("decay-missing-gamma", "terminal-bootstrap")
    ],
)
def test_a_fault_is_named_where_the_rates_vary_by_step(reference, name):
    report = verdict(subject(reference, name), reference, per_step=("gamma", "lam"))
    assert report.faults == [name], report


def test_rows_missing_from_a_distribution_are_named():
    def buffer(rewards, next_quantiles, terminated, gamma):
        best = next_quantiles[np.arange(len(rewards)), next_quantiles.sum(2).argmax(1)]
        targets = rewards[:, None] + gamma * best * ~terminated[:, None]
        return np.ma.masked_array(targets, terminated[:, None] | np.zeros(targets.shape, bool))

    assert verdict(buffer, "quantile_targets", max_steps=8).faults == ["steps-never-sampled"]
