"""A spreadsheet's percentages, which are stored as fractions: 17.2% as 0.172."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nusa.support.arrays import Array

SPREADSHEET_DIGITS = 15  # the significant digits of a cell
# Quoted text, a colour or condition, and an escaped, padding or filling character.
FORMAT_LITERALS = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].')


@dataclass(frozen=True, slots=True)
class Percentage:
    """A number in a cell with a percent format. As text it is what the user sees, unrounded."""

    fraction: float

    @property
    def percent(self) -> float:
        """The number before the percent sign."""
        return float(str(self).removesuffix("%"))

    def __str__(self) -> str:
        """Return text such as "17.2%"."""
        return f"{100 * self.fraction:.{SPREADSHEET_DIGITS}g}%"


@lru_cache
def is_percent_format(number_format: str) -> bool:
    """Return whether a cell's number format shows 100 times its value."""
    return "%" in FORMAT_LITERALS.sub("", number_format)


def as_fractions(cells: Array) -> Array:
    """Return the cells with the stored fraction in place of each `Percentage`."""
    values = (cell.fraction if isinstance(cell, Percentage) else cell for cell in cells)
    return np.fromiter(values, object, len(cells))
