"""Keep users' text as text in a CSV file that a spreadsheet opens."""

import re


def as_text(cell: str) -> str:
    """Put an apostrophe before text that would run as a formula. Numbers stay as they are."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@"))
    numbers = re.fullmatch(r"[-+]?[0-9.]+( [-+]?[0-9.]+)*", cell)
    return f"'{cell}" if formula and not numbers else cell
