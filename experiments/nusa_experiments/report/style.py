"""The look of every figure: one column wide, with a colour-blind-safe style for each method."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from nusa.detectors.registry import DEFAULT_METHOD, METHODS
from nusa.pages.names import MAX_LABEL_LENGTH, shorten_all
from nusa.support.arrays import Array
from nusa_experiments.report.method_titles import METHOD_TITLES

# Sizes are in inches.
FIGURE_WIDTH = 3.4
TEXT_LINE_HEIGHT = 0.15  # of a line in a legend, or of a tick label
MAX_LABEL_LENGTH_IN_THREE_COLUMNS = 12  # characters
MAX_LABEL_LENGTH_IN_TWO_COLUMNS = 24

# Okabe and Ito's palette, without its yellow, which is faint on white.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
SKY_BLUE = "#56B4E9"
COLOURS = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY_BLUE)
VIOLET = "#6A3DE8"
GREY = "#777777"

SOLID = "-"
DASHED = (0, (4, 1.5))
DASH = (5, 1.2)  # the lengths of a stroke and of the space after it
DOT = (1, 1.2)
DOTTED = (0, DOT)
DASH_DOTTED = (0, DASH + DOT)
LONG_DASHED = (0, (9, 2))
SPARSELY_DOTTED = (0, (1.5, 3.5))
LINE_STYLES = (SOLID, DASHED, DOTTED, DASH_DOTTED, LONG_DASHED, SPARSELY_DOTTED)
MARKERS = "os^DvP*X<>"
MARKER_SHIFT = 3  # for each further line style, so that a colour does not repeat its marker
LINE_WIDTH = 1.1
BOLD_LINE = {"linestyle": SOLID, "linewidth": 1.7, "zorder": 3}
GRID_LINES: dict[str, Any] = {"color": "#E5E5E5", "linewidth": 0.6}

FIXED_LINES: dict[str, dict[str, Any]] = {
    "nusa": {"color": "black", **BOLD_LINE},
    DEFAULT_METHOD: {"color": VIOLET, **BOLD_LINE},
    "plain": {"color": GREY, "linestyle": DASHED},
}
FIXED_MARKERS = {"nusa": "o", "plain": "s"}
SVG_WIDTH_SCALE = 1.5
SVG_DASH_SCALE = 2

RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": LINE_WIDTH,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # TrueType, which publishers accept
    "savefig.dpi": 300,
    "text.parse_math": False,  # a `$` in a class name is a dollar sign
}


@dataclass(frozen=True)
class Curves:
    """A method's mean ROC and precision-recall curves, at the x values of `metrics.GRID`.

    `auroc` is its mean AUROC on the same class splits.
    """

    auroc: float
    true_positive_rate: Array
    precision: Array


@dataclass(frozen=True, kw_only=True)
class ReportFigure:
    """A Matplotlib figure, with what the page says about it.

    Attributes
    ----------
    name : str
        The stem of its files.
    title, caption : str
        The text below it on the page.
    figure : Figure
        The figure itself.
    paper_number : int or None
        The number of the paper's figure that it reproduces.
    curves : mapping or None
        All methods' curves. If given, the page draws them, and lets the reader choose among them.
    """

    name: str
    title: str
    caption: str
    figure: Figure
    paper_number: int | None = None
    curves: Mapping[str, Curves] | None = None


@dataclass(frozen=True, kw_only=True)
class MissingFigure:
    """A figure that the run has no data for, and the command that computes the data."""

    title: str
    command: str


class MethodStyles:
    """The title, colour, line style and marker of each of a report's methods. No two look alike.

    A built-in method looks the same in every report, and any other method throughout one report.
    """

    def __init__(self, methods: Iterable[str]) -> None:
        methods = list(methods)
        built_in = [method for method in METHODS if method not in FIXED_MARKERS]
        self._numbers = {name: number for number, name in enumerate(built_in) if name in methods}
        taken = set(self._numbers.values())
        free = (number for number in count() if number not in taken)
        others = [method for method in methods if method not in METHODS]
        self._numbers.update(zip(others, free, strict=False))
        # A user's variant may have taken a title as its name.
        self._titles = {
            method: title for method, title in METHOD_TITLES.items() if title not in methods
        }

    def title(self, method: str) -> str:
        """Return the method's name as the literature writes it."""
        return self._titles.get(method, method)

    def labels(self, methods: Iterable[str], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
        """Return the methods' titles, shortened for a figure."""
        return shorten_all(map(self.title, methods), max_length)

    def line(self, method: str) -> dict[str, Any]:
        """Return Matplotlib's keywords for the method's line."""
        if method in FIXED_LINES:
            return dict(FIXED_LINES[method])
        cycle, colour = divmod(self._numbers[method], len(COLOURS))
        return {"color": COLOURS[colour], "linestyle": _line_style(cycle)}

    def line_with_marker(self, method: str) -> dict[str, Any]:
        """Return Matplotlib's keywords for the method's line, with a marker at each point."""
        if method in FIXED_MARKERS:
            marker = FIXED_MARKERS[method]
        else:
            cycle, colour = divmod(self._numbers[method], len(COLOURS))
            marker = MARKERS[(colour + MARKER_SHIFT * cycle) % len(MARKERS)]
        return {**self.line(method), "marker": marker}

    def svg_attributes(self, method: str) -> dict[str, Any]:
        """Return the method's line as the attributes of an SVG element."""
        line = self.line(method)
        attributes = {
            "stroke": line["color"],
            "stroke-width": SVG_WIDTH_SCALE * line.get("linewidth", LINE_WIDTH),
        }
        if line["linestyle"] != SOLID:
            _offset, dashes = line["linestyle"]
            attributes["stroke-dasharray"] = " ".join(str(SVG_DASH_SCALE * dash) for dash in dashes)
        return attributes


def _line_style(number: int) -> Any:
    """Return one of `LINE_STYLES`, or beyond them a dash with two, three or more dots."""
    if number < len(LINE_STYLES):
        return LINE_STYLES[number]
    n_dots = 2 + number - len(LINE_STYLES)
    return (0, DASH + DOT * n_dots)


@contextmanager
def drawing_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings. Figures must be both drawn and saved within it."""
    with matplotlib.rc_context(matplotlib.rcParamsDefault | RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(height: float) -> Figure:
    """Return an empty figure that is one column wide and `height` inches high."""
    return Figure(figsize=(FIGURE_WIDTH, height), layout="constrained")


def add_legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Put a legend below the axes, and make the figure taller by its height."""
    longest = max(map(len, labels))
    if longest <= MAX_LABEL_LENGTH_IN_THREE_COLUMNS:
        n_columns = 3
    elif longest <= MAX_LABEL_LENGTH_IN_TWO_COLUMNS:
        n_columns = 2
    else:
        n_columns = 1
    n_lines = math.ceil(len(labels) / n_columns)
    figure.set_figheight(figure.get_figheight() + TEXT_LINE_HEIGHT * n_lines)
    # Matplotlib would hide a label that starts with an underscore, so the labels are set later.
    placeholders = ["x"] * len(labels)
    legend = figure.legend(
        handles,
        placeholders,
        loc="outside lower center",
        ncols=n_columns,
        handlelength=2.6,
        columnspacing=1.2,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def set_known_classes_axis(axes: Axes, counts: Sequence[int]) -> None:
    """Make the x axis show these numbers of known classes, with ticks at whole numbers."""
    axes.set_xlabel("Number of known classes")
    axes.set_xlim(min(counts) - 0.5, max(counts) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def render_figure(figure: Figure, file_format: str, title: str = "") -> bytes:
    """Return the figure as a "png" or "pdf" file, with any `title` in its metadata."""
    metadata: dict[str, Any] = {}
    if file_format == "pdf":
        metadata["CreationDate"] = None  # so that the same figure gives the same bytes
    if title:
        metadata["Title"] = title
    file = io.BytesIO()
    figure.savefig(file, format=file_format, metadata=metadata)
    return file.getvalue()


def render_plot(figure: Figure, file_format: str) -> bytes:
    """Return `render_figure` of a figure without photos. Its PNG has a palette of 256 colours.

    A plot looks the same with those, and its file is a third of the size.
    """
    content = render_figure(figure, file_format)
    if file_format != "png":
        return content
    image = Image.open(io.BytesIO(content))
    with_palette = image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    file = io.BytesIO()
    with_palette.save(file, format="png", dpi=image.info["dpi"])
    return file.getvalue()
