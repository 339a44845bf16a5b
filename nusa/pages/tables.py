"""A table, and its export as CSV, Markdown and LaTeX, with users' text escaped in each."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

from nusa.support.spreadsheet import escape_formula, format_csv


class Estimate(NamedTuple):
    """A value, with the ends of its 95% confidence interval if it has one."""

    value: float
    low: float | None = None
    high: float | None = None


class MeanAndSd(NamedTuple):
    """The mean of repeated results, with their standard deviation if there are several."""

    value: float
    sd: float | None = None


class Abridged(NamedTuple):
    """A long text, which only CSV holds in full, and its short form."""

    value: str
    short: str


Cell = str | float | Estimate | MeanAndSd | Abridged | None
Row = Mapping[str, Cell]  # by the keys of the columns; a key that is left out is an empty cell

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&$~#@]")
LATEX_ESCAPES = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # at the start of a row they would be options
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "−": "$-$",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
    }
)
LATEX_HEADING_WIDTH = 12  # characters; a longer heading is broken into lines
MIN_LATEX_NOTE_WIDTH = 72  # characters in a line of a note, which is otherwise as wide as its table
LATEX_COLUMN_GAP = 3  # in characters
UNCERTAINTY_FIELDS = ("low", "high", "sd")
FILE_SUFFIXES = ("csv", "md", "tex")
PERCENT = 100
PERCENT_DIGITS = 2  # the decimals that move before the point


@dataclass(frozen=True)
class Column:
    """A column of a table.

    Attributes
    ----------
    key : str
        Its key in the rows and its name in CSV, which no other column of the table has.
    title : str
        Its heading.
    number_format : str
        A format specification such as ".3f", or empty for a column of text.
    wraps : bool
        Whether it holds long text, to be broken into lines.
    group : str
        A prefix of the title that neighbouring columns share. Pages and LaTeX set it above them.
    best : {"highest", "lowest"}, optional
        Which value is the best. It is set in bold, and a page sorts it first.
    latex_percent : bool
        Whether it holds shares that LaTeX prints in percent, as papers do: 0.956 as 95.6.
    """

    key: str
    title: str
    _: KW_ONLY
    number_format: str = ""
    wraps: bool = False
    group: str = ""
    best: Literal["highest", "lowest"] | None = None
    latex_percent: bool = False

    @property
    def is_numeric(self) -> bool:
        """Whether the column holds numbers."""
        return bool(self.number_format)

    @property
    def title_in_group(self) -> str:
        """The title without the group's prefix."""
        return self.title.removeprefix(self.group).lstrip()

    def format_value(self, cell: Cell) -> str:
        """Return a cell's text or number, without any interval."""
        value = cell.short if isinstance(cell, Abridged) else _point_value(cell)
        if value is None:
            return ""
        if isinstance(value, str):
            return value
        # With "z", a number that rounds to zero has no minus sign.
        return format(value, self.number_format.replace(".", "z."))

    def format_uncertainty(self, cell: Cell) -> str:
        """Return a cell's interval as "[low, high]", its deviation as "± sd", or else ""."""
        if isinstance(cell, MeanAndSd):
            return "" if cell.sd is None else f"± {self.format_value(cell.sd)}"
        if not isinstance(cell, Estimate) or cell.low is None:
            return ""
        return f"[{self.format_value(cell.low)}, {self.format_value(cell.high)}]"


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table of a page.

    Attributes
    ----------
    name : str
        The stem of its files.
    caption : str
        What it shows.
    columns : sequence of Column
        The columns, from left to right.
    rows : sequence of mapping
        Each row's cells, by the keys of the columns.
    show_intervals : bool
        Whether Markdown and LaTeX show the confidence intervals. CSV always has them.
    interval_coverage : str
        What the intervals cover. LaTeX prints it below the table, since it omits the caption.
    notes : sequence of str
        What must stay with the numbers. Markdown, LaTeX and pages print these below the table.
    csv_constants : mapping
        Further columns of the CSV file, each with one value: what else only a heading would say.
    n_rows_shown : int, optional
        How many rows a page shows until the reader asks for all. The exports have every row.
    """

    name: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Row]
    show_intervals: bool = True
    interval_coverage: str = ""
    notes: Sequence[str] = ()
    csv_constants: Mapping[str, str] = field(default_factory=dict)
    n_rows_shown: int | None = None

    def select(self, name: str, keys: Sequence[str], narrow: bool = False) -> "Table":
        """Return a table with only the columns in `keys`, and if `narrow`, without intervals."""
        columns = [column for column in self.columns if column.key in keys]
        return replace(self, name=name, columns=columns, show_intervals=not narrow)

    def column_groups(self) -> list[tuple[str, int]]:
        """Return the title and the number of columns of each group, or nothing without groups."""
        if not any(column.group for column in self.columns):
            return []
        runs = groupby(self.columns, key=lambda column: column.group)
        return [(group, len(list(columns))) for group, columns in runs]

    def formatted_rows(self) -> list[list[str]]:
        """Return the rows with each cell formatted, but not escaped."""
        return [[self._format_cell(row, column) for column in self.columns] for row in self.rows]

    def best_texts(self) -> dict[str, str]:
        """Return each column's best value as it is printed, so that equal texts are all bold."""
        texts = {}
        for column in self.columns:
            cells = [_point_value(row.get(column.key)) for row in self.rows]
            values = [cell for cell in cells if cell is not None and not isinstance(cell, str)]
            if column.best and len(values) > 1:
                best = max(values) if column.best == "highest" else min(values)
                texts[column.key] = column.format_value(best)
        return texts

    def to_files(self) -> dict[str, str]:
        """Return the table as CSV, Markdown and LaTeX, by the names of their files."""
        texts = (self.to_csv(), self.to_markdown(), self.to_latex())
        names = [f"{self.name}.{suffix}" for suffix in FILE_SUFFIXES]
        return dict(zip(names, texts, strict=True))

    def to_csv(self) -> str:
        """Return the table as CSV. Uncertainty gets the columns NAME_low, NAME_high or NAME_sd."""
        columns: dict[str, Sequence[str | float | None]] = {}
        for column in self.columns:
            cells = [row.get(column.key) for row in self.rows]
            columns[column.key] = [_point_value(cell) for cell in cells]
            for name in UNCERTAINTY_FIELDS:
                if any(hasattr(cell, name) for cell in cells):
                    columns[f"{column.key}_{name}"] = [getattr(cell, name, None) for cell in cells]
        for key, value in self.csv_constants.items():
            columns[key] = [value] * len(self.rows)

        rows = [list(columns), *zip(*columns.values(), strict=True)]
        return format_csv(map(_csv_field, row) for row in rows)

    def to_markdown(self) -> str:
        """Return the table as GitHub's Markdown, followed by its caption."""
        lines = [
            _markdown_row(_escape_markdown(column.title) for column in self.columns),
            _markdown_row("--:" if column.is_numeric else "---" for column in self.columns),
        ]
        for texts, is_best in zip(self.formatted_rows(), self._best_cells(), strict=True):
            lines.append(_markdown_row(map(_markdown_cell, self.columns, texts, is_best)))
        for paragraph in (self.caption, *self.notes):
            lines += ["", _escape_markdown(paragraph)]
        return "\n".join(lines) + "\n"

    def to_latex(self) -> str:
        """Return the table as a `tabular` that needs only booktabs. The caption is a comment."""
        return self._in_percent()._tabular()

    def _in_percent(self) -> "Table":
        """Return the table with its `latex_percent` columns in percent, to the same precision."""
        keys = {column.key for column in self.columns if column.latex_percent}
        columns = [_percent_column(each) if each.key in keys else each for each in self.columns]
        rows = [
            {key: _percent_cell(cell) if key in keys else cell for key, cell in row.items()}
            for row in self.rows
        ]
        return replace(self, columns=columns, rows=rows)

    def _tabular(self) -> str:
        alignments = "".join(map(_latex_alignment, self.columns))
        lines = [f"% {_one_line(self.caption)}", rf"\begin{{tabular}}{{{alignments}}}", r"\toprule"]

        if groups := self.column_groups():
            lines += _latex_group_headings(groups)
        lines.append(_latex_row(map(_latex_heading, self.columns)))
        lines.append(r"\midrule")
        for texts, is_best in zip(self.formatted_rows(), self._best_cells(), strict=True):
            lines.append(_latex_row(map(_latex_cell, self.columns, texts, is_best)))
        lines.append(r"\bottomrule")

        notes = list(self.notes)
        if self.show_intervals and self.interval_coverage:
            notes.append(f"In brackets: 95% confidence intervals over {self.interval_coverage}.")
        width = max(MIN_LATEX_NOTE_WIDTH, self._width_in_characters())
        for note in notes:
            for line in textwrap.wrap(note, width, break_on_hyphens=False):
                footnote = rf"\footnotesize {_escape_latex(line)}"
                lines.append(_latex_row([_latex_multicolumn(len(self.columns), "l", footnote)]))
        lines.append(r"\end{tabular}")
        return "\n".join(lines) + "\n"

    def _width_in_characters(self) -> int:
        columns = zip(*self.formatted_rows(), strict=True)
        return sum(max(map(len, texts)) + LATEX_COLUMN_GAP for texts in columns)

    def _best_cells(self) -> list[list[bool]]:
        best = self.best_texts()
        return [
            [each.format_value(row.get(each.key)) == best.get(each.key) for each in self.columns]
            for row in self.rows
        ]

    def _format_cell(self, row: Row, column: Column) -> str:
        cell = row.get(column.key)
        interval = column.format_uncertainty(cell) if self.show_intervals else ""
        return f"{column.format_value(cell)} {interval}".strip()


def _point_value(cell: Cell) -> str | float | None:
    return cell.value if isinstance(cell, tuple) else cell


def _percent_column(column: Column) -> Column:
    sign, _, decimals = column.number_format.removesuffix("f").partition(".")
    number_format = f"{sign}.{int(decimals) - PERCENT_DIGITS}f"
    return replace(column, title=f"{column.title} (%)", number_format=number_format)


def _percent_cell(cell: Cell) -> Cell:
    if cell is None or isinstance(cell, str | Abridged):
        return cell
    if isinstance(cell, tuple):
        uncertainty = [None if number is None else PERCENT * number for number in cell[1:]]
        return type(cell)(PERCENT * cell.value, *uncertainty)
    return PERCENT * cell


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _csv_field(value: str | float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return escape_formula(value)
    return f"{value:z.6g}"


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(text))


def _markdown_cell(column: Column, text: str, is_best: bool) -> str:
    if is_best:
        return f"**{text}**"
    return text if column.is_numeric else _escape_markdown(text)


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escape_latex(text: str) -> str:
    escaped = _one_line(text).translate(LATEX_ESCAPES)
    return re.sub("-(?=-)", "-{}", escaped)  # LaTeX would join two hyphens into a dash


def _latex_alignment(column: Column) -> str:
    if column.is_numeric:
        return "r"
    return r"p{0.26\linewidth}" if column.wraps else "l"


def _latex_group_headings(groups: Sequence[tuple[str, int]]) -> list[str]:
    """Return the row of the groups' titles, and a line with a rule below each title."""
    titles = []
    rules = []
    first_column = 1
    for title, n_columns in groups:
        titles.append(_latex_multicolumn(n_columns, "c", _escape_latex(title)))
        if title:
            rules.append(rf"\cmidrule(lr){{{first_column}-{first_column + n_columns - 1}}}")
        first_column += n_columns
    return [_latex_row(titles), " ".join(rules)]


def _latex_heading(column: Column) -> str:
    title = column.title_in_group
    lines = textwrap.wrap(
        title, LATEX_HEADING_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    if len(lines) <= 1 or column.wraps:
        return _escape_latex(title)
    stacked = r"\\".join(map(_escape_latex, lines))
    return rf"\shortstack[{_latex_alignment(column)}]{{{stacked}}}"


def _latex_cell(column: Column, text: str, is_best: bool) -> str:
    if not column.is_numeric or not text:
        return _escape_latex(text)
    value, _, uncertainty = text.replace("%", r"\%").partition(" ")
    if is_best:
        value = rf"\mathbf{{{value}}}"
    uncertainty = uncertainty.replace("[", r"\;[").replace("±", r" \pm")
    return f"${value}{uncertainty}$"


def _latex_multicolumn(n_columns: int, alignment: str, content: str) -> str:
    return rf"\multicolumn{{{n_columns}}}{{{alignment}}}{{{content}}}"


def _latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
