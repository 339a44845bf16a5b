"""Find the columns that the option `text` names, and join their cells into one text."""

from collections.abc import Sequence

from nusa.io.cells import MISSING_VALUES, OpenTable
from nusa.io.options import parse_list
from nusa.support.errors import InputError, spell_option


def possible_names(option: str | None) -> list[str]:
    """Return the names to look for in a header: the option as it is, and as a list."""
    return list(dict.fromkeys([option, *parse_list(option)])) if option else []


def find_text_columns(table: OpenTable, option: str | None) -> list[int]:
    """Return the position of the column with the option's name, or else of each that it lists."""
    if not option:
        return []
    names = [option] if table.matches(option) else parse_list(option) or [option]
    positions = [table.find(name, spell_option("text")) for name in names]
    if len(set(positions)) < len(positions):
        raise InputError(f"{spell_option('text')} names a column twice: {option}.")
    return positions


def join_texts(columns: Sequence[list[str]]) -> list[str]:
    """Return each row's cells as one text, without those that are missing."""
    if len(columns) == 1:
        return columns[0]
    return [
        " ".join(cell for cell in row if cell not in MISSING_VALUES)
        for row in zip(*columns, strict=True)
    ]
