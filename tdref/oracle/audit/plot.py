"""Draws where a rollout's wrong rows lie among its episode ends."""

from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from tdref.extras import require
from tdref.files import replacing
from tdref.oracle.audit.context import RowResults
from tdref.oracle.audit.excerpts import first_position
from tdref.oracle.audit.rollout import ParsedRollout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKS = 4000  # Of each kind. Above this, a random sample is drawn.
_CLOSE_UP_STEPS = 120
_RED, _ORANGE, _BLUE = "#d62728", "#e69f00", "C0"


def write_plot(
    title: str, rollout: ParsedRollout, results: RowResults, path: str | PathLike[str]
) -> None:
    """Saves two panels: every environment over time, and a close-up of the first wrong row."""
    figure = require("matplotlib.figure", extra="plot").Figure((10, 6.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    overview, close_up = figure.subplots(2)
    _draw_overview(overview, rollout, results)
    _draw_close_up(close_up, rollout, results)
    for axes in (overview, close_up):
        has_labels = bool(axes.get_legend_handles_labels()[0])
        if has_labels:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params("x", integer=True)
    with replacing(path) as draft:
        figure.savefig(draft, format=draft.suffix[1:] or "png", dpi=120)


def _draw_overview(axes: "Axes", rollout: ParsedRollout, results: RowResults) -> None:
    steps, columns = rollout.shape
    crowding = max(1, columns / 16)  # Marks shrink once there are more than 16 columns.
    for label, rows, marker, size, colour in (
        ("episode end", rollout.ends & ~rollout.time_limits, "|", 160, "0.65"),
        ("time limit", rollout.time_limits, "|", 160, _BLUE),
        ("unverifiable", rollout.kept & ~results.checked, ".", 60, _ORANGE),
        ("wrong", results.wrong, ".", 60, _RED),
    ):
        if count := int(rows.sum()):
            chosen = np.random.default_rng(0).choice(count, min(count, _MOST_MARKS), replace=False)
            t, column = np.divmod(np.flatnonzero(rows)[chosen], columns)
            label = f"{label} ({count:,})"
            axes.scatter(t, column, size / crowding + 4, colour, marker=marker, label=label)
    margin = steps / 100 + 0.5
    axes.set(xlim=(-margin, steps - 1 + margin), ylim=(columns - 0.5, -0.5))
    axes.set(xlabel="t", ylabel="column")
    axes.locator_params("y", integer=True, min_n_ticks=1)


def _draw_close_up(axes: "Axes", rollout: ParsedRollout, results: RowResults) -> None:
    steps = rollout.shape[0]
    first_wrong, column = first_position(results.wrong)
    start = max(0, min(first_wrong - _CLOSE_UP_STEPS // 2, steps - _CLOSE_UP_STEPS))
    t = np.arange(start, min(steps, start + _CLOSE_UP_STEPS))
    errors, wrong, checked = (array[t, column] for array in results)

    for ends, colour in ((rollout.ends, "0.8"), (rollout.time_limits, _BLUE)):
        for end in t[ends[t, column]]:
            axes.axvline(end, color=colour, linewidth=1, zorder=0)
    right, measured = checked & ~wrong, wrong & np.isfinite(errors)
    axes.plot(t[right], errors[right], ".", color="0.3", label="right")
    if measured.any():
        axes.vlines(t[measured], 0, errors[measured], color=_RED)
        axes.plot(t[measured], errors[measured], "o", color=_RED, markersize=4, label="wrong")
    else:  # Without this, the axis would zoom in until rounding errors look large.
        axes.set_ylim(-rollout.magnitude / 10, rollout.magnitude / 10)
    for label, rows, colour in (
        ("wrong, size unknown", wrong & ~measured, _RED),
        ("unverifiable", rollout.kept[t, column] & ~checked, _ORANGE),
    ):
        if rows.any():
            axes.plot(t[rows], np.zeros(rows.sum()), "x", color=colour, label=label)
    title = f"the error that arises in column {column}"
    axes.set(xlabel="t", ylabel="saved − expected", title=title)
