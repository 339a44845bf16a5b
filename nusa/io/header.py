"""Find the delimiter and the header in the first lines of a table, below any title.

Throughout, `expected` is the set of likely column names, case-folded, or None if the table has no
header.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from nusa.io.cells import MISSING_VALUES
from nusa.io.names import fold_case, normalize_text
from nusa.support.arrays import Array

HEADER_SEARCH_LINES = 50
DELIMITERS = ",;\t|"
CODE_FENCE = "```"  # around a table that was copied from Markdown
NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
STARTS_LIKE_NUMBER = re.compile(r"[-+.,]?[0-9]")

# A file is space-separated if its last few lines have no delimiter, and equally many words.
LINES_WITHOUT_DELIMITER = 3
LINES_OF_EQUAL_WIDTH = 10
MIN_DATA_CELLS = 2  # a line with fewer filled cells may be a title
MIN_CERTAIN_HEADER_CELLS = 3  # a narrower line may be a title that mentions a column
ROWS_COMPARED_WITH_HEADER = 1000
MAX_STEP_RATIO = 1.5  # of the largest to the smallest step between evenly spaced column names


class TableStart(NamedTuple):
    """The line where a table starts, and the evidence for it."""

    row: int  # counted from 0
    n_matches: int  # the expected names in the header; without one, the rows of the usual width
    n_cells: int

    @property
    def score(self) -> tuple[int, int]:
        """A key that is greater for a likelier start."""
        return self.n_matches, self.n_cells


def split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """Return the cells of each line. A quote that is left open does not reach the next line."""
    return [_split_line(line, delimiter) for line in lines]


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell beyond the csv module's size limit, which no header has
        return []


def find_delimiter(lines: Sequence[str], expected: set[str] | None, allow_spaces: bool) -> str:
    """Return the delimiter with which the lines look most like a table."""
    if allow_spaces and _is_space_separated(lines):
        return " "

    def score(delimiter: str) -> tuple[int, ...]:
        start = find_table_start(split_lines(lines, delimiter), expected)
        if expected is not None:
            return start.score
        # Decimal commas also split the rows evenly, so any other delimiter wins a tie.
        return start.n_matches, start.n_cells > 1, delimiter != ","

    return max(DELIMITERS, key=score)


def _is_space_separated(lines: Sequence[str]) -> bool:
    last_lines = "".join(lines[-LINES_WITHOUT_DELIMITER:])
    if any(delimiter in last_lines for delimiter in DELIMITERS):
        return False
    widths = {len(line.split()) for line in lines[-LINES_OF_EQUAL_WIDTH:] if line.strip()}
    return len(widths) == 1 and widths != {1}


def find_table_start(rows: Sequence[Sequence[str]], expected: set[str] | None) -> TableStart:
    """Return the likeliest header among the rows, or without a header the first row of data."""
    if expected is None:
        return _find_first_data_row(rows)
    return _find_header_row(rows, expected)


def most_common_width(widths: Iterable[int]) -> int:
    """Return the width that most rows have; in a tie the greater, since a row may be cut off."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _find_first_data_row(rows: Sequence[Sequence[str]]) -> TableStart:
    widths = [len(cells) for cells in rows if any(cells)]
    if not widths:
        return TableStart(row=0, n_matches=0, n_cells=0)
    usual_width = most_common_width(widths)
    min_filled = min(usual_width, MIN_DATA_CELLS)
    full_rows = [row for row, cells in enumerate(rows) if sum(map(bool, cells)) >= min_filled]
    start = full_rows[0] if full_rows else 0
    sparse_rows = (row for row in range(start) if _is_sparse_sample(rows, row, start, usual_width))
    return TableStart(
        row=next(sparse_rows, start),
        n_matches=widths.count(usual_width) if usual_width > 1 else 0,
        n_cells=usual_width,
    )


def _is_sparse_sample(
    rows: Sequence[Sequence[str]], row: int, first_full_row: int, n_columns: int
) -> bool:
    """Return whether a row with at most one filled cell is a sample, and not a title."""
    cells = rows[row]
    if len(cells) < n_columns or not any(cells):
        return False
    text = cells[0].strip()
    if text in MISSING_VALUES or NUMBER.fullmatch(text):
        return True
    stands_apart = not all(map(any, rows[row:first_full_row]))
    below = [cells[0].strip() for cells in rows[first_full_row:] if cells]
    column_has_words = not all(NUMBER.fullmatch(cell) or cell in MISSING_VALUES for cell in below)
    return column_has_words and not stands_apart


def _find_header_row(rows: Sequence[Sequence[str]], expected: set[str]) -> TableStart:
    best = TableStart(row=0, n_matches=0, n_cells=0)
    for row, cells in enumerate(rows):
        candidate = _score_as_header(row, cells, expected)
        is_certain = best.n_matches > 0 and best.n_cells >= MIN_CERTAIN_HEADER_CELLS
        if candidate.n_matches > best.n_matches or (
            candidate.score > best.score and not is_certain
        ):
            best = candidate
    return best


def _score_as_header(row: int, cells: Sequence[str], expected: set[str]) -> TableStart:
    names = {fold_case(cell) for cell in cells} - {""}
    is_title = len(cells) <= 1 and len(expected) != 1
    n_matches = 0 if is_title else len(names & expected)
    if not n_matches:  # then the header is the row with the most words, since data has numbers
        names = {name for name in names if not STARTS_LIKE_NUMBER.match(name)}
    return TableStart(row=row, n_matches=n_matches, n_cells=len(names))


def header_looks_like_data(
    header: Sequence[str], columns: Sequence[Array], expected: Collection[str]
) -> bool:
    """Return whether a supposed header is really a row of data, given the columns below it.

    It is if all its words occur again in their columns, as categories do, or if it has more
    numbers than real names.
    """
    words = {
        position: name
        for position, name in enumerate(header)
        if name and not NUMBER.fullmatch(name)
    }
    occurs = {position: _equals(columns[position], word) for position, word in words.items()}
    has_only_words = len(words) == sum(map(bool, header))
    if len(words) > 1 and has_only_words:
        # Concatenated files repeat the whole header, which says nothing against it.
        repeats_header = np.all(list(occurs.values()), axis=0)
        occurs = {position: rows & ~repeats_header for position, rows in occurs.items()}
    real_names = [words[position] for position, rows in occurs.items() if not rows.any()]
    if any(fold_case(name) in expected for name in real_names):
        return False
    if words and not real_names:
        return True
    numbers = [float(name.replace(",", ".")) for name in header if NUMBER.fullmatch(name)]
    return len(numbers) > len(real_names) and not _is_evenly_spaced(numbers)


def _equals(column: Array, word: str) -> Array:
    """Return for each of the column's first cells whether it is this word."""
    cells = column[:ROWS_COMPARED_WITH_HEADER]
    return np.array([isinstance(c, str) and normalize_text(c) == word for c in cells], bool)


def _is_evenly_spaced(numbers: Sequence[float]) -> bool:
    """Return whether the numbers rise in even steps, as positions, years and wavelengths do."""
    steps = np.diff(numbers)
    if len(steps) == 0:
        return False
    if len(steps) == 1:
        return bool(steps[0] == 1)
    return bool(steps.min() > 0 and steps.max() <= MAX_STEP_RATIO * steps.min())
