"""Pictures as inline SVG, in the page's own font and colours. Narrow panels fit a phone."""

import io
import re
from collections.abc import Iterator
from functools import cache
from html import escape
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from docs.extension import pictures
from docs.extension.page import Page

# Matplotlib draws in these, and each is then swapped for a variable of the style sheet.
_INK, _SERIES = "#000000", [f"#00000{k}" for k in range(1, 6)]
_VARIABLES = {_INK: "ink", **{colour: f"series-{colour[-1]}" for colour in _SERIES}}
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=_SERIES),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "figure.figsize": (3.9, 2.7),
    "font.size": 9,
    "legend.frameon": False,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "tdref",
}


def figure(page: Page, name: str) -> Iterator[str]:
    """The function `name` of `pictures` draws the panels, and its docstring is the caption."""
    caption = " ".join(getattr(pictures, name).__doc__.split())
    yield page.html(
        f'<figure id="{name}"><div class="panels">{_panels(name)}</div>'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


@cache
def _panels(name: str) -> str:
    panels: list[Figure] = []

    def new_axes(**options: Any) -> Any:
        panels.append(Figure())
        return panels[-1].add_subplot(**options)

    with matplotlib.rc_context(_STYLE):
        getattr(pictures, name)(new_axes)
        return "".join(_svg(panel, f"{name}-{k}") for k, panel in enumerate(panels))


def _svg(panel: Figure, name: str) -> str:
    file = io.StringIO()
    panel.savefig(file, format="svg", transparent=True)
    svg = file.getvalue().partition("<svg ")[2]
    svg = re.sub(r'<(metadata|style).*?</\1>|(?<=<g) id="[^"]*"', "", svg, flags=re.S)
    svg = re.sub(r"""font-family: [^;"]*;?""", "", svg)
    svg = re.sub(r'( id="|url\(#|href="#)', rf"\1{name}-", svg)
    svg = re.sub(r"#00000\d\b", lambda colour: f"var(--{_VARIABLES[colour[0]]})", svg)
    label = escape(panel.axes[0].get_title())
    return f'<svg role="img" aria-label="{label}" data-search-exclude {svg}'
