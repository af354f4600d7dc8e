"""A picture of where a rollout's errors lie."""

from os import PathLike
from typing import Any

import numpy as np

from tdref.extras import require
from tdref.files import replacing
from tdref.oracle.audit.inquiry import Survey
from tdref.oracle.audit.recording import Recording

_MOST_MARKS, _CLOSE_UP = 4000, 120
_WRONG, _UNVERIFIABLE = "#d62728", "#e69f00"


def write_plot(title: str, recording: Recording, survey: Survey, path: str | PathLike[str]) -> None:
    """Every column over time, and below it a close-up of the first wrong row."""
    figure = require("matplotlib.figure", extra="plot").Figure((10, 6.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    overview, close_up = figure.subplots(2)
    _draw_overview(overview, recording, survey)
    t, column = divmod(int(survey.wrong.argmax()), recording.shape[1])
    first = max(0, min(t - _CLOSE_UP // 2, recording.shape[0] - _CLOSE_UP))
    _draw_close_up(close_up, recording, survey, slice(first, first + _CLOSE_UP), column)
    for axes in (overview, close_up):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", integer=True)
    with replacing(path) as draft:
        figure.savefig(draft, format=draft.suffix[1:] or "png", dpi=120)


def _draw_overview(axes: Any, recording: Recording, survey: Survey) -> None:
    steps, columns = recording.shape
    for label, rows, style in (
        ("episode end", recording.ends & ~recording.time_limits, {"marker": "|", "c": "0.65"}),
        ("time limit", recording.time_limits, {"marker": "|", "c": "C0"}),
        ("unverifiable", recording.kept & ~survey.checked, {"marker": ".", "c": _UNVERIFIABLE}),
        ("wrong", survey.wrong, {"marker": ".", "c": _WRONG}),
    ):
        if count := int(rows.sum()):
            chosen = np.random.default_rng(0).choice(count, min(count, _MOST_MARKS), replace=False)
            size = (160 if style["marker"] == "|" else 60) / max(1, columns / 16) + 4
            places = np.divmod(np.flatnonzero(rows)[chosen], columns)
            axes.scatter(*places, size, label=f"{label} ({count:,})", **style)
    margin = steps / 100 + 0.5
    axes.set(xlim=(-margin, steps - 1 + margin), ylim=(columns - 0.5, -0.5))
    axes.set(xlabel="t", ylabel="column")
    axes.locator_params("y", integer=True, min_n_ticks=1)


def _draw_close_up(axes: Any, recording: Recording, survey: Survey, times: slice, b: int) -> None:
    t, errors = np.arange(recording.shape[0])[times], survey.errors[times, b]
    wrong, checked = survey.wrong[times, b], survey.checked[times, b]
    for rows, colour in ((recording.ends, "0.8"), (recording.time_limits, "C0")):
        for end in t[rows[times, b]]:
            axes.axvline(end, color=colour, linewidth=1, zorder=0)
    axes.plot(t[checked & ~wrong], errors[checked & ~wrong], ".", color="0.3", label="right")
    sized = wrong & np.isfinite(errors)
    if sized.any():
        axes.vlines(t[sized], 0, errors[sized], color=_WRONG)
        axes.plot(t[sized], errors[sized], "o", color=_WRONG, markersize=4, label="wrong")
    for label, rows, colour in (
        ("wrong, size unknown", wrong & ~sized, _WRONG),
        ("unverifiable", recording.kept[times, b] & ~checked, _UNVERIFIABLE),
    ):
        if rows.any():
            axes.plot(t[rows], 0 * t[rows], "x", color=colour, label=label)
    if not sized.any():  # Rounding should look as small as it is.
        axes.set_ylim(-recording.scale / 10, recording.scale / 10)
    axes.set(xlabel="t", ylabel="saved − expected", title=f"the error that arises in column {b}")
