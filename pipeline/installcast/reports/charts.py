"""Charts as inline SVG. Their colours suit both themes, and the style sheet colours their text."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from installcast.reports.formats import number

BLUE, ORANGE, GREEN, RED, GREY = "#3b82d6", "#e08a1e", "#2a9d68", "#dd524c", "#8b94a3"
SMALL = (3.2, 1.7)  # inches

Series = Sequence[float | None]
Format = Callable[[float], str]

_WILD = 4
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "installcast",  # the same results give the same file
    "text.parse_math": False,  # a dollar in a user's value is a dollar
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": GREY,
    "grid.alpha": 0.25,
    "xtick.color": GREY,
    "ytick.left": False,
    "legend.frameon": False,
    "lines.markersize": 4,
}
style.use(["default", _STYLE])  # whatever this machine's matplotlibrc says


def new_chart(x_label: str = "", y_format: Format = number, size: tuple[float, float] = (3.6, 2.4)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").add_subplot(xlabel=x_label)
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(ticks(y_format))
    return axes


def ticks(write: Format) -> FuncFormatter:
    return FuncFormatter(lambda value, _position: write(round(value, 12) + 0))  # a tick at zero may miss it by a bit


def values(series: Series) -> np.ndarray:
    """A missing figure becomes NaN, which leaves a gap."""
    return np.array(series, dtype=float)


def to_svg(axes: Axes, legend: bool = False) -> Markup:
    if legend:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0, columnspacing=1.2)
    text = io.StringIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        no_credits = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_credits)
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])  # matplotlib has escaped the labels


def by_day(
    series: Mapping[date, float | None], y_format: Format = number, *, bars: bool = False, marked: date | None = None
) -> Markup:
    """One figure over the days, from zero, with the `marked` day picked out. At least one must be known."""
    axes = new_chart(y_format=y_format, size=SMALL)
    days, heights = [day.toordinal() for day in series], values(list(series.values()))
    # One wild day must not flatten the rest, so it is drawn at the top with its figure.
    top = min(np.nanmax(heights), _WILD * np.nanmedian(heights) or np.inf)
    for day, height in zip(days, heights, strict=True):
        if height > top:
            axes.annotate(f"{y_format(height)} ↑", (day, top), (-5, 0), textcoords="offset points", ha="right")
    heights = np.minimum(heights, top)
    colours = [ORANGE if day == marked else BLUE for day in series]
    if bars:
        axes.bar(days, heights, color=colours, width=0.7)
    else:
        axes.plot(days, heights, color=BLUE)
        axes.scatter(days, heights, c=colours, zorder=3)
    axes.set(xlim=(min(days) - 0.8, max(days) + 0.8), ylim=(0, 1.15 * top or 1))
    labelled = [date.fromordinal(day) for day in range(max(days), min(days) - 1, -1 - (max(days) - min(days)) // 4)]
    axes.set_xticks([day.toordinal() for day in labelled], [f"{day.day} {day:%b}" for day in labelled])
    return to_svg(axes)


def intervals(rows: Sequence[tuple[str, float, float | None, float | None, str]], x_format: Format) -> Markup:
    """Estimates against zero. A row is a label, the estimate, its bounds and a colour; a missing bound runs off."""
    axes = new_chart(size=(5.6, 0.55 + 0.29 * len(rows)))
    known = [0, *(value for row in rows for value in row[1:4] if value is not None)]
    margin = 0.08 * (max(known) - min(known)) or 0.01
    left, right = min(known) - margin, max(known) + margin
    axes.axvline(0, color=GREY, linewidth=1)
    for position, (_, estimate, low, high, colour) in enumerate(rows):
        span = [left if low is None else low, right if high is None else high]
        axes.plot(span, [position] * 2, color=colour, linewidth=3, alpha=0.45)
        axes.plot(estimate, position, "o", color=colour, markersize=6)
    axes.set_yticks(range(len(rows)), [row[0] if len(row[0]) <= 40 else f"{row[0][:39]}…" for row in rows])
    axes.set(xlim=(left, right), ylim=(len(rows) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(ticks(x_format))
    return to_svg(axes)
