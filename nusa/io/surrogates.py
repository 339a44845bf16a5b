"""Find lone surrogates, which JSON and Python allow in a string but which cannot be encoded."""

from collections.abc import Collection
from dataclasses import replace

from nusa.io.cells import CellBatch, OpenTable
from nusa.support.arrays import Array


def escape_surrogates(table: OpenTable, used_columns: Collection[str]) -> OpenTable:
    """Return the table with each lone surrogate escaped, and a problem if its column is used."""

    def escape_batch(batch: CellBatch) -> CellBatch:
        columns = list(batch.columns)
        problems = dict(batch.problems)
        for position, cells in enumerate(batch.columns):
            if _is_valid_unicode(cells):
                continue
            is_used = table.no_header or any(position in table.matches(n) for n in used_columns)
            columns[position] = cells.copy()
            for row, cell in enumerate(cells):
                if isinstance(cell, str) and (escaped := _escape(cell)) != cell:
                    columns[position][row] = escaped
                    if is_used:
                        why = f"column '{_escape(table.header[position])}' is not valid Unicode"
                        problems.setdefault(row, why)
        return batch._replace(columns=columns, problems=problems)

    return replace(table, batches=map(escape_batch, table.batches))


def _is_valid_unicode(cells: Array) -> bool:
    if cells.dtype != object:
        return True
    try:
        "".join([cell for cell in cells.tolist() if isinstance(cell, str)]).encode()
    except UnicodeEncodeError:
        return False
    return True


def _escape(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
