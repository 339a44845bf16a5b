"""A table, and its forms as CSV, Markdown and LaTeX. Users' text stays text in each."""

import csv
import io
import re
from dataclasses import dataclass, replace
from itertools import groupby
from textwrap import wrap
from typing import NamedTuple

from nusa.support.spreadsheet import escape_formula
from nusa_experiments.evaluation.intervals import Estimate

Cell = str | float | Estimate | None
HEADING_WIDTH = 12  # characters, beyond which LaTeX stacks a heading
LATEX = {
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
}


class Column(NamedTuple):
    key: str  # its name in CSV
    title: str
    spec: str = ""  # the format of a number; empty for text
    wraps: bool = False  # sentences, which LaTeX must break into lines
    group: str = ""  # the start of its title, which LaTeX sets once above such neighbours

    def value(self, cell: Cell) -> str:
        if cell is None or isinstance(cell, str):
            return cell or ""
        spec = self.spec.replace(".", "z.")  # a number that rounds to zero has no minus
        return format(cell.value if isinstance(cell, Estimate) else cell, spec)

    def interval(self, cell: Cell) -> str:
        if not isinstance(cell, Estimate) or cell.low is None:
            return ""
        return f"[{self.value(cell.low)}, {self.value(cell.high)}]"


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    caption: str
    columns: list[Column]
    rows: list[list[Cell]]
    narrow: bool = False  # leave the intervals out of Markdown and LaTeX
    intervals_over: str = ""  # which LaTeX prints under them, since a caption gets lost

    def pick(self, name: str, keys: list[str], narrow: bool = False) -> "Table":
        """The table with those of these columns that it has."""
        kept = [i for i, column in enumerate(self.columns) if column.key in keys]
        rows = [[row[i] for i in kept] for row in self.rows]
        columns = [self.columns[i] for i in kept]
        return replace(self, name=name, columns=columns, rows=rows, narrow=narrow)

    def texts(self) -> list[list[str]]:
        """Each cell as it is printed."""
        return [
            [
                f"{column.value(cell)} {'' if self.narrow else column.interval(cell)}".strip()
                for column, cell in zip(self.columns, row, strict=True)
            ]
            for row in self.rows
        ]

    def csv(self) -> str:
        """Plain numbers, with an interval's ends in columns of their own."""
        columns: dict[str, list[Cell]] = {}
        for i, column in enumerate(self.columns):
            cells = [row[i] for row in self.rows]
            columns[column.key] = [c.value if isinstance(c, Estimate) else c for c in cells]
            if any(isinstance(cell, Estimate) for cell in cells):
                for end in ("low", "high"):
                    columns[f"{column.key}_{end}"] = [getattr(cell, end, None) for cell in cells]
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows(
            [
                escape_formula(c) if isinstance(c, str) else "" if c is None else f"{c:z.6g}"
                for c in row
            ]
            for row in [list(columns), *zip(*columns.values(), strict=True)]
        )
        return out.getvalue()

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&$~#@])", r"\\\1", " ".join(text.split()))

        lines = [
            [escaped(column.title) for column in self.columns],
            ["--:" if column.spec else "---" for column in self.columns],
            *(
                [
                    text if c.spec else escaped(text)
                    for c, text in zip(self.columns, row, strict=True)
                ]
                for row in self.texts()
            ),
        ]
        return (
            "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(self.caption)}\n"
        )

    def latex(self) -> str:
        """A `tabular` that needs booktabs alone."""

        def escaped(text: str) -> str:
            return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(str.maketrans(LATEX)))

        def cell(column: Column, text: str) -> str:
            return (
                "$" + text.replace("%", r"\%").replace(" [", r"\;[") + "$"
                if column.spec and text
                else escaped(text)
            )

        def line(cells: list[str]) -> str:
            return " & ".join(cells) + r" \\"

        def heading(column: Column) -> str:
            title = column.title.removeprefix(column.group)
            parts = wrap(title, HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
            if len(parts) < 2 or column.wraps:
                return escaped(title)
            stacked = r"\\".join(map(escaped, parts))
            return rf"\shortstack[{'r' if column.spec else 'l'}]{{{stacked}}}"

        groups = [(name, len(list(own))) for name, own in groupby(c.group for c in self.columns)]
        above = [rf"\multicolumn{{{count}}}{{c}}{{{escaped(name)}}}" for name, count in groups]
        note = escaped(f"In brackets: 95% intervals over {self.intervals_over}.")
        below = rf"\multicolumn{{{len(self.columns)}}}{{l}}{{\footnotesize {note}}}"
        kinds = ("r" if c.spec else r"p{0.26\linewidth}" if c.wraps else "l" for c in self.columns)
        lines = [
            f"% {' '.join(self.caption.split())}",
            rf"\begin{{tabular}}{{{''.join(kinds)}}}",
            r"\toprule",
            *[line(above)] * (len(groups) > 1),
            line(list(map(heading, self.columns))),
            r"\midrule",
            *(line(list(map(cell, self.columns, row))) for row in self.texts()),
            r"\bottomrule",
            *[line([below])] * bool(self.intervals_over and not self.narrow),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"
