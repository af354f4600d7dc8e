"""A scale and a shift are fitted to normalised advantages, and must then follow from the inputs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tdref.oracle.audit import excerpts
from tdref.oracle.audit.fitting import least_squares
from tdref.oracle.audit.inquiry import Inquiry
from tdref.oracle.audit.recording import Recording
from tdref.oracle.audit.residuals import errors, judge, varied

BY_VARIANCE = "divided-by-variance"


def scalings(recording: Recording) -> Iterator[Recording]:
    """The ways in which its advantages may have been scaled, the likeliest first."""
    fitted = replace(recording, up_to=("gain", "offset"))
    if recording.scaled == "normalized_advantages":
        saved = recording.outputs[recording.scaled][recording.kept]
        # A gain of 0 would explain any constant.
        is_flat = np.ptp(saved) <= 8 * recording.epsilon * np.abs(saved).max()
        yield replace(recording, up_to=("offset",)) if is_flat else fitted
    elif "advantages" in recording.outputs and _looks_normalized(recording, axis=None):
        if not recording.is_tokens and recording.shape[1] > 1 and _looks_normalized(recording, 0):
            yield from _by_column(fitted)
        yield fitted
    else:
        yield recording


def _moments(recording: Recording, axis: int | None) -> tuple[Any, Any, Any]:
    saved, kept = recording.outputs[recording.scaled], recording.kept
    where = bool(kept.all()) or kept  # A mask makes it several times slower.
    return kept.sum(axis), saved.mean(axis, float, where=where), saved.std(axis, float, where=where)


def _looks_normalized(recording: Recording, axis: int | None) -> bool:
    """Whether the mean is 0 or the deviation 1, or both are nearly so."""
    count, mean, deviation = _moments(recording, axis)
    off_centre = abs(mean) / deviation
    off_one = np.minimum(abs(deviation - 1), abs(deviation * np.sqrt(count / (count - 1)) - 1))
    looks = (off_centre < 2e-4) | (off_one < 2e-4) | ((off_centre < 2e-2) & (off_one < 2e-2))
    return bool(np.all(looks & (count >= 4)))


def method(recording: Recording, gain: Any, offset: Any, axis: int | None = None) -> str | None:
    """How the true advantages' own mean and deviation give this gain and offset, if they do.

    The deviation may use either ddof, with up to 1e-4 added to it or 1e-5 to the variance.
    """
    count, mean, deviation = _moments(recording, axis)
    true_mean, spread = (mean - offset) / gain, deviation / gain
    slack = 1e-4 + 4 * recording.epsilon * (1 + (abs(true_mean) + recording.scale) / spread)
    ddofs = spread, spread * np.sqrt(count / (count - 1))

    def divides(power: int) -> Any:
        ranges = [(each, np.maximum(each + 1e-4, np.sqrt(each**2 + 1e-5))) for each in ddofs]
        fits = [(gain * a**power <= 1 + slack) & (gain * b**power >= 1 - slack) for a, b in ranges]
        return fits[0] | fits[1]

    is_centred, keeps_mean = (
        abs(mean) <= slack * deviation,
        abs(mean - true_mean) <= slack * deviation,
    )
    is_unscaled, is_unshifted = abs(gain - 1) <= slack, abs(offset) <= slack * deviation
    methods = {
        "as computed": is_unscaled & is_unshifted,
        "normalised": is_centred & divides(1),
        "centred": is_centred & is_unscaled,
        "divided by their deviation": (is_unshifted | keeps_mean) & divides(1),
        BY_VARIANCE: is_centred & divides(2),
    }
    return next((name for name, fits in methods.items() if np.all(fits)), None)


def _by_column(recording: Recording) -> Iterator[Recording]:
    """The recording with each column's own normalisation undone."""
    arrays = {name: getattr(recording, name)[:, :1] for name in ("kept", "unknown", "unkinded")}
    for name in ("rows", "outputs"):
        arrays[name] = {key: array[:, :1] for key, array in getattr(recording, name).items()}
    hypothesis = varied(Inquiry(replace(recording, **arrays)).baseline, gain=1.0, offset=0.0)
    whole = excerpts.excerpt(recording, np.arange(recording.shape[0]), slice(None), True)
    base = judge(whole, hypothesis)
    changed = varied(hypothesis, gain=2.0), varied(hypothesis, offset=1.0)
    slopes = np.stack([(errors(whole, each) - base.errors)[0].T for each in changed], -1)
    usable = base.checked.T & np.isfinite(slopes).all(-1)
    slopes, residuals = (
        np.where(usable[..., None], slopes, 0),
        np.where(usable, base.errors[0].T, 0),
    )
    # Faults gather around the ends, so the other rows are heard first.
    near_ends = recording.ends | np.roll(recording.ends, 1, 0) | np.roll(recording.ends, -1, 0)
    near_ends[-1] = True
    weights = np.where(near_ends.T, 1.0, 1e3)
    for _ in range(12):  # Each round listens less to the rows that disagree.
        steps = least_squares(slopes * weights[..., None], residuals * weights)
        weights = 1e3 / (np.abs(residuals + (slopes @ steps[..., None])[..., 0]) + 1e-4)
    gain, offset = 1 + steps[:, 0], steps[:, 1]
    found = method(recording, gain, offset, 0)
    if (gain > 0).all() and found not in (None, BY_VARIANCE):
        outputs = {"advantages": (recording.outputs["advantages"] - offset) / gain}
        notes = (f"The advantages are {found} for each environment, and were scaled back.",)
        yield replace(recording, outputs=recording.outputs | outputs, up_to=(), notes=notes)
