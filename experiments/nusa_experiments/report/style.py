"""The look of every figure: one column wide, with one colour-blind-safe style for each method."""

import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nusa.detectors.registry import DEFAULT_METHOD, METHODS

WIDTH = 3.4  # inches
# Okabe and Ito's palette, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9")
KNOWN, UNKNOWN = COLOURS[0], COLOURS[3]
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
MARKERS = "os^DvP*X<>"
RC: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    "text.parse_math": False,  # a `$` in a class name is a dollar
}


@dataclass(frozen=True)
class Drawing:
    name: str  # of its files
    title: str
    caption: str
    figure: Figure
    number: int | None = None  # in the paper
    curves: dict[str, Any] | None = None  # each method's ROC and precision, for the reader to pick


@dataclass(frozen=True)
class Missing:
    """A figure that the store has no data for."""

    title: str
    command: str


class Styles:
    """A built-in method looks the same in every report, and any other throughout one."""

    def __init__(self, methods: Iterable[str]) -> None:
        others = dict.fromkeys([*METHODS, *methods])
        self.order = [name for name in others if name not in ("nusa", "plain")]

    def line(self, method: str) -> dict[str, Any]:
        if method == "nusa":
            return {"color": "black", "linestyle": "-", "linewidth": 1.7, "zorder": 3}
        if method == DEFAULT_METHOD:
            return {"color": "#332288", "linestyle": "-", "linewidth": 1.7, "zorder": 3}
        if method == "plain":
            return {"color": "#777777", "linestyle": DASHES[1]}
        group, colour = divmod(self.order.index(method), len(COLOURS))
        return {"color": COLOURS[colour], "linestyle": DASHES[group % len(DASHES)]}

    def stroke(self, method: str) -> dict[str, Any]:
        """The line as SVG's attributes."""
        look = self.line(method)
        dashes = () if look["linestyle"] == "-" else look["linestyle"][1]
        return {
            "stroke": look["color"],
            "stroke-width": 1.5 * look.get("linewidth", 1.1),
            "stroke-dasharray": " ".join(str(2 * length) for length in dashes) or None,
        }

    def marked(self, method: str) -> dict[str, Any]:
        if method in ("nusa", "plain"):
            return self.line(method) | {"marker": "o" if method == "nusa" else "s"}
        group, colour = divmod(self.order.index(method), len(COLOURS))
        return self.line(method) | {"marker": MARKERS[(colour + 3 * group) % len(MARKERS)]}


@contextmanager
def drawing_style() -> Iterator[None]:
    """Draw and save figures within this."""
    with matplotlib.rc_context(matplotlib.rcParamsDefault | RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def short(name: str, length: int = 24) -> str:
    """A name that leaves room for the plot."""
    return name if len(name) <= length else f"{name[: length - 9]}…{name[-8:]}"


def add_legend(figure: Figure, handles: list[Any], names: Iterable[str]) -> None:
    """Put a legend below the axes, and make the figure taller by its height."""
    labels = [short(name) for name in names]
    columns = 3 if max(map(len, labels)) <= 12 else 2
    figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(labels) // columns))
    # Explicit handles, because matplotlib hides labels that start with an underscore.
    legend = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns,
                           handlelength=2.6, columnspacing=1.2)  # fmt: skip
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def rendered(figure: Figure, form: str, title: str = "") -> bytes:
    """The figure as "png" or "pdf", with any `title` but no date in its metadata."""
    out = io.BytesIO()
    metadata: dict[str, Any] = {"CreationDate": None} if form == "pdf" else {}
    figure.savefig(out, format=form, metadata=metadata | ({"Title": title} if title else {}))
    return out.getvalue()


def count_axis(axes: Axes, counts: list[int]) -> None:
    """Make the x axis one of whole numbers around these."""
    axes.set_xlim(min(counts) - 0.5, max(counts) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
