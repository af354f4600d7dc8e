"""Pictures of a training result."""

import tempfile
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tdref.extras import require
from tdref.maths.tabular import epsilon_greedy
from tdref.training.environments import Grid

if TYPE_CHECKING:
    from tdref.training.result import Result

Figure = require("matplotlib.figure", extra="plot").Figure

_COLOURS = {"S": (0.80, 0.88, 1.0), "G": (0.72, 0.90, 0.72), "H": (0.35, 0.35, 0.38)}
_MOST_POINTS = 2000


def figure_of(result: "Result") -> Any:
    """The learning curve and, for a grid world, the first run's greedy policy."""
    grid = result.grid if result.q is not None else None
    figure = Figure(figsize=(11 if grid else 7, 4), layout="constrained")
    figure.suptitle(f"{result.method} on {result.env}", parse_math=False)
    axes = figure.subplots(1, 2 if grid else 1, squeeze=False)[0]
    _draw_curve(axes[0], result)
    if grid:
        _draw_policy(axes[1], grid, result.q)
    return figure


def _draw_curve(axes: Any, result: "Result") -> None:
    runs = len(result.learned)
    name, curve = (
        ("return", result.returns) if result.errors is None else ("RMS error", result.errors)
    )
    episodes, width = np.arange(1, len(curve) + 1), max(len(curve) // 50, 1)
    every = slice(None, None, len(curve) // _MOST_POINTS + 1)
    totals = np.concatenate([[0], curve.cumsum()])
    smooth = (totals[width:] - totals[:-width]) / width
    marker = "o" if len(curve) <= 20 else ""
    middles = episodes[: len(smooth)] + (width - 1) / 2
    axes.plot(middles[every], smooth[every], marker=marker, label=f"mean of {width} episodes")
    if width > 1:  # The scale stays that of the smooth curve.
        axes.set_ylim(axes.get_ylim())
        axes.plot(episodes[every], curve[every], "C0", alpha=0.2, lw=0.6, label="each episode")
        axes.legend()
    axes.set(xlabel="episode", ylabel=name if runs == 1 else f"{name}, mean of {runs:,} runs")
    axes.locator_params("x", integer=True)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_policy(axes: Any, grid: Grid, q: Any) -> None:
    axes.imshow([[_COLOURS.get(letter, (0.95,) * 3) for letter in row] for row in grid.letters])
    rows, columns = grid.letters.shape
    acts = ~np.isin(grid.letters, ["G", "H"]).ravel()
    states, actions = np.nonzero(acts[:, None] * epsilon_greedy(q, epsilon=0))
    down, right = np.array(grid.moves)[actions].T
    y, x = np.divmod(states, columns)
    axes.quiver(x, y, right, down, angles="xy", scale_units="xy", scale=2.4, units="xy", width=0.05)
    axes.set_xticks(np.arange(columns + 1) - 0.5, labels=[])
    axes.set_yticks(np.arange(rows + 1) - 0.5, labels=[])
    axes.tick_params(length=0)
    axes.grid(color="white")
    axes.set(title="greedy actions", xlabel="blue: start   green: goal   dark: hole or cliff")


def checked_path(path: str | PathLike[str]) -> Path:
    """Where a picture can be written. Call it before a long run, so that no work is lost."""
    path = Path(path).expanduser().resolve()
    formats = Figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise ValueError(f"the plot {path} needs an ending such as .png, .svg or .pdf")
    if path.is_dir():
        raise IsADirectoryError(f"the plot {path} is a folder; expected a file")
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise type(error)(f"cannot write the plot in {path.parent}: {error.strerror}") from None
    return path


def save(figure: Any, path: str | PathLike[str]) -> None:
    """Write the picture whole, or leave an existing file as it was."""
    path = checked_path(path)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, f"draft{path.suffix}")
        figure.savefig(draft, dpi=120)
        draft.replace(path)
