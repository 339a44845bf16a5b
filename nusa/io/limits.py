"""The largest inputs that nusa accepts."""

from nusa.support.errors import InputError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
MAX_BYTES = 8 * MAX_CELLS  # 4 GB: that many cells in float64
MAX_LINE_CHARACTERS = 10_000_000  # of a text file
MAX_CLASSES = 1_000
MAX_VALUE = 1e18  # its square still fits in float32
MAX_PIXELS = 150_000_000  # of one image


def check_size(where: object, rows: int, columns: int, at_least: bool = False) -> None:
    """Raise `InputError` if data of this shape is past a limit.

    `where` names the data in the message. `at_least` says that more rows may follow.
    """
    or_more = " or more" if at_least else ""
    limits = [
        (columns, MAX_COLUMNS, " columns"),
        (rows, MAX_ROWS, f"{or_more} rows"),
        (rows * columns, MAX_CELLS, f"{or_more} cells"),
    ]
    for size, limit, unit in limits:
        if size > limit:
            raise InputError(f"{where} has {size:,}{unit}; the limit is {limit:,}. Use a subset.")


def line_too_long(where: object) -> InputError:
    """Return the error for a text file with a line beyond `MAX_LINE_CHARACTERS`."""
    return InputError(
        f"{where} has a line of more than {MAX_LINE_CHARACTERS:,} characters. "
        "A table has one row on each line."
    )
