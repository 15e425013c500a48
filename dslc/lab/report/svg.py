"""Drawing with matplotlib into SVG whose labels stay plain text."""

from __future__ import annotations

import io
from collections.abc import Callable

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def draw(paint: Callable[[list[Axes]], object], name: str, size: tuple[float, float], panels: int = 1) -> str:
    """An `<svg>` element, `size` in inches. `name` keeps its ids apart from those of others on a page."""
    style = {
        "svg.fonttype": "none",
        "svg.hashsalt": name,
        "text.parse_math": False,
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.grid": True,
        "grid.color": "#e4e7eb",
        "legend.frameon": False,
    }
    with rc_context(style):  # type: ignore[arg-type, unused-ignore]
        figure = Figure(figsize=size, layout="constrained")
        paint([figure.add_subplot(1, panels, panel + 1) for panel in range(panels)])
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=metadata)
    return "<svg" + text.getvalue().partition("<svg")[2]
