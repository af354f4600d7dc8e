"""Checks the old log-probabilities in PPO's ratio, by reading the ratio that the loss clips.

tdref planted each log-probability, so it knows what the ratio should be. It names a fault only if
it also recognises what the script used instead. A script that computes its old log-probabilities in
a way that tdref does not see would otherwise be blamed.
"""

import numpy as np

from tdref.oracle.diagnose.report import told_apart
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.policy_rows import PolicyRows
from tdref.oracle.watch.judge.steps import Flags
from tdref.oracle.watch.planted import Floats

_FEWEST_WRONG_STEPS = 5
_CLEARLY_WRONG = 0.01
_ROUNDING = 2e-6
_NEARLY_ALL = 0.9


def check_old_log_probs(findings: Findings, policy: PolicyRows) -> bool:
    """Whether they are wrong, which leaves the actor's weights unreadable."""
    policy = policy[np.isfinite(policy.clipped_ratios + policy.log_probs)]
    ratios, expected = policy.clipped_ratios, np.exp(policy.log_ratios)
    is_wrong = abs(ratios - expected) > _CLEARLY_WRONG
    wrong_steps = np.unique(policy.rows.steps[is_wrong])
    if len(wrong_steps) < _FEWEST_WRONG_STEPS or not findings.states_are_certain:
        return False

    for fault, description, is_explained in _explanations(policy):
        if is_explained[is_wrong].mean() > _NEARLY_ALL:
            row = np.flatnonzero(is_wrong & is_explained)[0]
            expected_text, got_text = told_apart(expected[row], ratios[row])
            example = (
                f"{findings.steps.describe(policy.rows.steps[row])}, where {description}\n"
                f"  expected a ratio of  {expected_text}\n  the loss has         {got_text}"
            )
            findings.add_fault_that_hides_targets(fault, findings.policy_records, example)
            return True
    return False


def _explanations(policy: PolicyRows) -> list[tuple[str, str, Flags]]:
    """Faults, each with a description and with the rows whose ratio it gives."""
    old, new = policy.log_probs, policy.log_probs + policy.log_ratios
    with np.errstate(divide="ignore", invalid="ignore"):
        subtracted = new - np.log(policy.clipped_ratios)

    def near(first: Floats, second: Floats | float) -> Flags:
        return abs(first - second) <= _ROUNDING * (1 + np.abs(second))

    subtracted_instead = {
        "the old log-probability is the new one": near(subtracted, new),
        "the old log-probability is 0": near(subtracted, 0.0),
        "the old log-probability is added": near(subtracted, -old),
        "the old probability is used in place of its logarithm": near(subtracted, np.exp(old)),
        "the old log-probability is that of another step": near(
            subtracted, _nearest(old, subtracted)
        ),
    }
    return [
        (
            "ratio-of-log-probs",
            "the log-probabilities are divided",
            near(policy.clipped_ratios, new / old),
        ),
        *(("wrong-old-log-probs", text, rows) for text, rows in subtracted_instead.items()),
    ]


def _nearest(candidates: Floats, wanted: Floats) -> Floats:
    ordered = np.unique(candidates)
    middles = (ordered[1:] + ordered[:-1]) / 2
    return ordered[np.searchsorted(middles, wanted)]
