"""How far each saved row is from what a hypothesis computes, given the saved row after it.

The error of a whole sum would smear one fault over every earlier row, and could say nothing of an
episode whose bootstrap was not saved. So the part inherited from the next row is taken out.
"""

from typing import Any

import numpy as np

import tdref
from tdref.oracle.audit.excerpts import Excerpt
from tdref.oracle.audit.layout import FINEST
from tdref.oracle.audit.recording import Recording
from tdref.oracle.case import Case
from tdref.oracle.diagnose import tolerance
from tdref.oracle.diagnose.fit import Residuals
from tdref.oracle.diagnose.hypotheses import Hypothesis, Parameters
from tdref.oracle.families.base import horizon
from tdref.oracle.families.sums import carry
from tdref.oracle.plan import Plan, next_rows

_SMALLEST_NORMAL_HALF = 2.0**-14
_FEWEST_NOISY = 32


def varied(hypothesis: Hypothesis, **parameters: Any) -> Hypothesis:
    return hypothesis._replace(parameters=hypothesis.parameters._replace(**parameters))


def growth(recording: Recording, parameters: Parameters) -> float:
    """A backward loop rounds each row once. Other methods round whole sums, each in its own way."""
    return horizon(parameters.gamma * parameters.lam, recording.episode_lengths[1]) ** 0.5


def errors(excerpt: Excerpt, hypothesis: Hypothesis) -> np.ndarray:
    """The residuals alone, as [output, time, column]."""
    return _compare(excerpt, hypothesis)[0]


def judge(excerpt: Excerpt, hypothesis: Hypothesis) -> Residuals:
    recording, checked, parameters = excerpt.recording, excerpt.counted, hypothesis.parameters
    residuals, plan = _compare(excerpt, hypothesis)
    unknown = excerpt.unknown | (excerpt.unkinded & (parameters.ends == "unknown"))
    if unknown.any():  # A row is unverifiable if its residual moves with what was not saved.
        nudge = 1e3 * recording.scale
        rows = excerpt.rows | {"next_values": excerpt.rows["next_values"] + nudge * unknown}
        other = varied(hypothesis, ends=parameters.ends.replace("unknown", "truncated"))
        moved = errors(excerpt._replace(rows=rows), other) - residuals
        checked = checked & ~(np.abs(moved) > 1e-9 * nudge * _gains(excerpt, parameters)).any(0)

    inputs = np.maximum(np.abs(plan.rewards), np.abs(plan.values))
    inputs = np.maximum(inputs, np.abs(np.where(plan.terminal, 0, plan.next_values)))
    gains, saved = _gains(excerpt, parameters), np.array([*excerpt.outputs.values()])
    sizes = gains * inputs + abs(parameters.offset) + np.abs(np.where(np.isfinite(saved), saved, 0))
    allowed = _allowance(FINEST, growth(recording, parameters), sizes + gains * recording.scale)
    allowed += gains * recording.floor
    if recording.epsilon > FINEST:  # The bound itself: half precision leaves no room for a margin.
        allowed += _allowance(recording.epsilon, 0.5, sizes + _SMALLEST_NORMAL_HALF)
    return Residuals(residuals, allowed, checked)


def noise_floor(excerpt: Excerpt, hypothesis: Hypothesis) -> float:
    """A bound on the errors, if they are small, everywhere, and unrelated to the inputs. Else 0.

    A value normaliser leaves such errors, since it rounds at the size of its mean.
    """
    found, rows = judge(excerpt, hypothesis), excerpt.rows
    checked, count = found.checked, found.checked.sum()
    if count < _FEWEST_NOISY:
        return 0.0
    noise = (found.errors / _gains(excerpt, hypothesis.parameters))[:, checked]
    sizes = np.median(np.abs(noise), 1)
    name, saved = [*excerpt.outputs.items()][sizes.argmax()]
    following = next_rows(saved - rows["values"] * (name == "returns"), 0)
    steps = rows["rewards"] + hypothesis.parameters.gamma * rows["next_values"] - rows["values"]
    terms = np.array([rows["rewards"], rows["values"], rows["next_values"], steps, following])
    terms = terms[:, checked]
    signs = np.sign([np.ones(count), *(terms - np.median(terms, 1, keepdims=True))])
    is_unrelated = np.abs(signs @ np.sign(noise[sizes.argmax()])).max() < count / 6 + 2 * count**0.5
    floor = 10 * sizes.max()
    return float(floor) if is_unrelated and floor < np.median(np.abs(terms[3])) / 50 else 0.0


def _gains(excerpt: Excerpt, parameters: Parameters) -> np.ndarray:
    is_scaled = [name == excerpt.recording.scaled for name in excerpt.outputs]
    return np.where(is_scaled, parameters.gain, 1.0)[:, None, None]


def _allowance(epsilon: float, growth: float, sizes: np.ndarray) -> np.ndarray:
    return sizes * tolerance.allowance(epsilon, growth, 1, np.zeros(1))


def _compare(excerpt: Excerpt, hypothesis: Hypothesis) -> tuple[np.ndarray, Plan]:
    recording, reference, rows = excerpt.recording, excerpt.recording.reference, excerpt.rows
    gamma, lam, gain, offset, ends = hypothesis.parameters
    if ends == "truncated":
        rows = rows | {"terminated": rows["terminated"] & ~excerpt.unkinded}
        rows["truncated"] = rows["truncated"] | excerpt.unkinded
    case = Case(rows, {"gamma": gamma, "lam": lam}, integer_rewards=recording.has_integer_rewards)
    plan = hypothesis.applied_to(reference.plan(case))
    predicted, weight = reference.evaluate(plan), carry(plan)

    residuals = []
    for name, saved in excerpt.outputs.items():
        if name == "returns" and recording.returns_style:  # It comes last.
            other = recording.returns_style(plan)
            predicted, weight = reference.evaluate(other), carry(other)
        own = predicted[name.removeprefix("normalized_")]
        error = passed_on = saved - (gain * own + offset if name == recording.scaled else own)
        if recording.is_tokens:  # A gap hands on the error of the kept token after it.
            kept = rows["mask"]
            passed_on = tdref.gae_from_td_errors(
                np.where(kept, error, 0), gamma=weight, lam=1.0, truncated=kept, time_axis=0
            )
        residuals.append(error - np.where(weight > 0, weight * next_rows(passed_on, 0), 0))
    return np.array(residuals), plan
