"""The largest inputs that the product takes."""

from nusa.support.errors import InputError

MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000  # 4 GB in float64
MAX_CLASSES = 1_000
MAX_VALUE = 1e18  # its square still fits in float32
MAX_PIXELS = 150_000_000  # of one image


def check_size(where: object, rows: int, columns: int, at_least: bool = False) -> None:
    """Refuse data of this size if it is past a limit."""
    sizes = [
        (columns, MAX_COLUMNS, "columns"),
        (rows, MAX_ROWS, "rows"),
        (rows * columns, MAX_CELLS, "cells"),
    ]
    for size, limit, unit in sizes:
        if size > limit:
            count = f"{size:,}{' or more' * (at_least and unit != 'columns')} {unit}"
            raise InputError(f"{where} has {count}; the limit is {limit:,}. Use a subset.")
