"""Measures how far each saved advantage or return is from what a hypothesis predicts.

A hypothesis is the reference GAE, perhaps with faults, and values for γ and λ. GAE is the
recursion A[t] = δ[t] + γλ·A[t + 1], so an error in one row (one timestep of one environment)
spreads to all earlier rows. To see where it arises, each row is compared with the recursion
applied to the *saved* A[t + 1]. This also lets the earlier rows of an episode be tested when its
final bootstrap was not saved.
"""

import numpy as np

import tdref
from tdref.horizon import effective_horizon
from tdref.oracle.audit.conversion import FLOAT32_EPSILON
from tdref.oracle.audit.excerpts import Excerpt
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.case import Case
from tdref.oracle.diagnose.fit import Residuals
from tdref.oracle.diagnose.hypotheses import Hypothesis, Parameters
from tdref.oracle.diagnose.tolerance import EPSILONS_PER_STEP
from tdref.oracle.families.sums import carry
from tdref.oracle.plan import Plan, next_rows

# A missing bootstrap is moved by this many times the size of the values, to see which rows move.
_PROBE_SIZE = 1e3
FLOAT64_NOISE = 1e-9  # A relative change below this is the audit's own rounding.
# Half precision gets half the usual allowance. With the full margin, real faults would fit in it.
_HALF_PRECISION_SHARE = 0.5
_SMALLEST_NORMAL_HALF = 2.0**-14  # Below this, float16 rounds to a fixed step.

_FEWEST_NOISY_ROWS = 32  # With fewer rows, noise cannot be told from a fault.
_NOISE_BOUND_IN_MEDIANS = 10
_LARGEST_NOISE_SHARE = 1 / 50  # Of the median TD error. Anything larger is not called noise.
# Signs count as unrelated up to this correlation, plus this many standard errors.
_LARGEST_CORRELATION, _STANDARD_ERRORS = 1 / 6, 2


def errors(excerpt: Excerpt, hypothesis: Hypothesis) -> np.ndarray:
    """The error that arises in each row, as [output, time, column]."""
    return _errors_under(excerpt, _plan(excerpt, hypothesis), hypothesis.parameters)


def residuals(excerpt: Excerpt, hypothesis: Hypothesis) -> Residuals:
    """Each row's error, what rounding allows there, and whether the row can be tested."""
    plan = _plan(excerpt, hypothesis)
    found = _errors_under(excerpt, plan, hypothesis.parameters)
    checked = excerpt.counted & ~_depends_on_unsaved(excerpt, hypothesis, found)
    return Residuals(found, _allowances(excerpt, plan, hypothesis.parameters), checked)


def rounding_growth(rollout: ParsedRollout, parameters: Parameters) -> float:
    """How many times larger than one step's rounding error a row's error may be.

    A backward loop rounds each row once. A matrix product or a convolution rounds each row's
    whole sum separately, and those errors grow as the square root of the number of terms.
    """
    decay = min(parameters.gamma * parameters.lam, 1)  # A fitted rate can exceed 1.
    return effective_horizon(decay, rollout.longest_episode) ** 0.5


def estimate_noise_floor(excerpt: Excerpt, hypothesis: Hypothesis) -> float:
    """A bound on the errors if they look like noise, or else 0.

    Noise is small, lies on most rows, and is unrelated to the inputs. A value normaliser leaves
    such errors, since it rounds at the size of its running mean.
    """
    found = residuals(excerpt, hypothesis)
    checked, count = found.checked, found.checked.sum()
    if count < _FEWEST_NOISY_ROWS:
        return 0.0
    noise = (found.errors / _gains(excerpt, hypothesis.parameters))[:, checked]
    medians = np.median(np.abs(noise), 1)
    noisiest = int(medians.argmax())
    floor = float(_NOISE_BOUND_IN_MEDIANS * medians[noisiest])

    rewards, values, next_values = (excerpt.inputs[n] for n in ("rewards", "values", "next_values"))
    td_errors = rewards + hypothesis.parameters.gamma * next_values - values
    if not floor < _LARGEST_NOISE_SHARE * np.median(np.abs(td_errors[checked])):
        return 0.0

    # A wrong γ or λ also gives small errors on every row, but their sign follows one of these.
    name, saved = list(excerpt.outputs.items())[noisiest]
    advantages = saved - values if name == "returns" else saved
    terms = np.array([rewards, values, next_values, td_errors, next_rows(advantages, 0)])[
        :, checked
    ]
    signs = np.sign([np.ones(count), *(terms - np.median(terms, 1, keepdims=True))])
    correlation = np.abs(signs @ np.sign(noise[noisiest])).max() / count
    return floor if correlation < _LARGEST_CORRELATION + _STANDARD_ERRORS / count**0.5 else 0.0


def _plan(excerpt: Excerpt, hypothesis: Hypothesis) -> Plan:
    """How code that follows the hypothesis would compute this excerpt."""
    rollout, inputs, parameters = excerpt.rollout, excerpt.inputs, hypothesis.parameters
    if parameters.ends == "truncated":
        inputs = inputs | {
            "terminated": inputs["terminated"] & ~excerpt.unknown_end,
            "truncated": inputs["truncated"] | excerpt.unknown_end,
        }
    rates = {"gamma": parameters.gamma, "lam": parameters.lam}
    case = Case(inputs, rates, integer_rewards=rollout.has_integer_rewards)
    return hypothesis.applied_to(rollout.reference.plan(case))


def _errors_under(excerpt: Excerpt, plan: Plan, parameters: Parameters) -> np.ndarray:
    rollout = excerpt.rollout
    predictions, decay = rollout.reference.evaluate(plan), carry(plan)
    found = []
    for name, saved in excerpt.outputs.items():
        if name == "returns" and rollout.returns_style:  # "returns" is always the last output.
            returns_plan = rollout.returns_style(plan)
            predictions, decay = rollout.reference.evaluate(returns_plan), carry(returns_plan)
        predicted = predictions[name.removeprefix("normalized_")]
        if name == rollout.scaled_output:
            predicted = parameters.gain * predicted + parameters.offset
        total_error = saved - predicted
        found.append(total_error - _inherited(excerpt, total_error, decay))
    return np.array(found)


def _inherited(excerpt: Excerpt, total_error: np.ndarray, decay: np.ndarray) -> np.ndarray:
    """The part of each row's error that the recursion brings in from the next row."""
    if excerpt.rollout.is_tokens:
        # What is saved at a masked token means nothing. Use the next kept token's error there.
        kept = excerpt.inputs["mask"]
        total_error = tdref.gae_from_td_errors(
            np.where(kept, total_error, 0), gamma=decay, lam=1.0, truncated=kept, time_axis=0
        )
    return np.where(decay > 0, decay * next_rows(total_error, 0), 0)


def _depends_on_unsaved(excerpt: Excerpt, hypothesis: Hypothesis, found: np.ndarray) -> np.ndarray:
    """The rows whose error, `found`, would change with a bootstrap or flag that was not saved."""
    parameters, unsaved = hypothesis.parameters, excerpt.missing_bootstrap
    if parameters.ends == "unknown":  # These were read as terminations. Try the other kind.
        unsaved = unsaved | excerpt.unknown_end
        hypothesis = hypothesis.with_parameters(ends="truncated")
    if not unsaved.any():
        return unsaved
    shift = _PROBE_SIZE * excerpt.rollout.magnitude
    inputs = excerpt.inputs | {"next_values": excerpt.inputs["next_values"] + shift * unsaved}
    change = errors(excerpt._replace(inputs=inputs), hypothesis) - found
    return (np.abs(change) > FLOAT64_NOISE * shift * _gains(excerpt, parameters)).any(0)


def _allowances(excerpt: Excerpt, plan: Plan, parameters: Parameters) -> np.ndarray:
    """The error that rounding could explain, as [output, time, column]."""
    rollout, gains = excerpt.rollout, _gains(excerpt, parameters)
    bootstraps = np.where(plan.terminal, 0, plan.next_values)
    inputs = np.maximum(np.maximum(np.abs(plan.rewards), np.abs(plan.values)), np.abs(bootstraps))
    saved = np.array(list(excerpt.outputs.values()))
    sizes = gains * inputs + abs(parameters.offset) + np.abs(np.where(np.isfinite(saved), saved, 0))

    relative_error = EPSILONS_PER_STEP * FLOAT32_EPSILON * rounding_growth(rollout, parameters)
    allowed = (sizes + gains * rollout.magnitude) * relative_error + gains * rollout.noise_floor
    if rollout.epsilon > FLOAT32_EPSILON:
        relative_error = EPSILONS_PER_STEP * rollout.epsilon * _HALF_PRECISION_SHARE
        allowed += (sizes + _SMALLEST_NORMAL_HALF) * relative_error
    return allowed


def _gains(excerpt: Excerpt, parameters: Parameters) -> np.ndarray:
    """The factor by which normalisation scales each output, as [output, 1, 1]."""
    is_scaled = [name == excerpt.rollout.scaled_output for name in excerpt.outputs]
    return np.where(is_scaled, parameters.gain, 1.0)[:, None, None]
