"""Keep users' text as text in a CSV file that a spreadsheet opens."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace

FORMULA_PREFIXES = ("=", "+", "-", "@")
NUMBERS = re.compile(r"[-+]?[0-9.]+( [-+]?[0-9.]+)*")  # one, or several with spaces between


def escape_formula(cell: str) -> str:
    """Return the cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    if cell.lstrip().startswith(FORMULA_PREFIXES) and not NUMBERS.fullmatch(cell):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    """Return the cell as it was before `escape_formula`, without spaces before the formula."""
    if cell.startswith("'") and (formula := cell[1:].lstrip()).startswith(FORMULA_PREFIXES):
        return formula
    return cell


def format_csv(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Return rows as CSV, with a line feed after each. Text is quoted, but not escaped."""
    lines: list[str] = []
    # Before Python 3.13, a carriage return in a cell is quoted only if lines also end in one.
    file = SimpleNamespace(write=lines.append)
    csv.writer(file, delimiter=delimiter, lineterminator="\r\n").writerows(rows)
    return "".join([line.removesuffix("\r\n") + "\n" for line in lines])
