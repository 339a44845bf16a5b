"""Keep users' text as text in a CSV file that a spreadsheet opens."""

import re

FORMULA_PREFIXES = ("=", "+", "-", "@")
NUMBERS = re.compile(r"[-+]?[0-9.]+( [-+]?[0-9.]+)*")  # one, or several with spaces between


def escape_formula(cell: str) -> str:
    """Return the cell, with an apostrophe before it if a spreadsheet would run it as a formula."""
    if cell.lstrip().startswith(FORMULA_PREFIXES) and not NUMBERS.fullmatch(cell):
        return f"'{cell}"
    return cell
