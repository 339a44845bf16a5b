"""Find a table's separator and header among its first lines, under any title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nusa.io.names import folded, tidy
from nusa.support.arrays import Array

HEADER_WITHIN = 50  # lines
DELIMITERS = ",;\t|"
NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")


class Start(NamedTuple):
    """Where a table begins."""

    fit: tuple[int, int]  # how well: the expected names that it has, then its cells
    row: int  # counted from 0


def split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of each line by itself."""
    rows: list[list[str]] = []
    for line in lines:
        rows.append([])
        with suppress(csv.Error):  # a cell beyond the module's size limit is no header
            rows[-1] = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return rows


def find_delimiter(lines: Sequence[str], expected: set[str] | None, spaces: bool) -> str:
    """The separator under which the table starts best. With `spaces`, blanks are a last resort."""
    if spaces and not any(mark in line for line in lines[-3:] for mark in DELIMITERS):
        cells = {len(line.split()) for line in lines[-10:] if line.strip()}
        if len(cells) == 1 and cells != {1}:
            return " "
    fits = {mark: find_start(split_lines(lines, mark), expected).fit for mark in DELIMITERS}
    if expected is None:  # decimal commas split a row too, but never give it a semicolon
        return max(fits, key=lambda mark: (fits[mark][0], fits[mark][1] > 1, mark != ","))
    return max(fits, key=fits.__getitem__)


def find_start(rows: Sequence[Sequence[str]], expected: set[str] | None) -> Start:
    """The likeliest header; or if none is `expected`, the first row of the usual width."""
    if expected is None:
        widths = [len(cells) if any(cells) else 0 for cells in rows]
        width, count = next(iter(Counter(filter(None, widths)).most_common(1)), (0, 0))
        filled = (n for n, cells in enumerate(rows) if sum(map(bool, cells)) >= min(width, 2))
        return Start((count if width > 1 else 0, width), next(filled, 0))
    best = Start((0, 0), 0)
    for number, cells in enumerate(rows):
        names = {folded(cell) for cell in cells} - {""}
        # A title has fewer cells than the header. Failing a known name, data has less text.
        known = len(names & expected) if len(cells) > 1 or len(expected) == 1 else 0
        size = len(names) if known else sum(not re.match(r"[-+.,]?[0-9]", name) for name in names)
        had, was = best.fit
        if (known, size) > best.fit and (not known or not had or known > had or was < 3):
            best = Start((known, size), number)
    return best


def is_data(header: Sequence[str], columns: Sequence[Array], expected: Collection[str]) -> bool:
    """Whether a supposed header is really a row, given the cells below it."""

    def among(name: str, cells: Any) -> Array:
        return np.array([isinstance(cell, str) and tidy(cell) == name for cell in cells], bool)

    words = {i: name for i, name in enumerate(header) if name and not NUMBER.fullmatch(name)}
    found = {i: among(name, columns[i][:1000]) for i, name in words.items()}
    if len(found) > 1 and len(words) == sum(map(bool, header)):  # the header, given again
        again = np.all(list(found.values()), axis=0)
        found = {i: rows & ~again for i, rows in found.items()}
    alone = [words[i] for i, rows in found.items() if not rows.any()]
    if any(folded(name) in expected for name in alone):
        return False
    numbers = [float(name.replace(",", ".")) for name in header if NUMBER.fullmatch(name)]
    steps = np.diff(numbers)
    # Positions, years and wavelengths rise in even steps.
    scale = len(steps) > 0 and steps.min() > 0 and steps.max() <= 1.5 * steps.min()
    scale = scale and (len(steps) > 1 or steps[0] == 1)
    return bool(words and not alone) or (len(numbers) > len(alone) and not scale)
