"""Read all of a table's cells: as numbers where they are that, and otherwise as text."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from nusa.io.cells import GAPS, Cells, spellings, written
from nusa.io.limits import check_size
from nusa.io.numbers import BAD, NumberReader, is_number
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option


class Texts(NamedTuple):
    """A column of text, with each different text held once."""

    codes: Array  # (rows,)
    texts: list[str]

    def cells(self) -> list[str]:
        return [self.texts[code] for code in self.codes]

    def filled(self) -> tuple[list[str], Array]:
        """The texts that are not gaps, and how often each occurs."""
        counts = np.bincount(self.codes, minlength=len(self.texts))
        kept = [code for code, text in enumerate(self.texts) if text not in GAPS and counts[code]]
        return [self.texts[code] for code in kept], counts[kept]


class Gathered(NamedTuple):
    rows: Array  # their numbers in the file
    numbers: dict[int, Array]  # by position; NaN is a gap
    texts: dict[int, Texts]


def way_out(name: str) -> str:
    """The end of the message on a cell that is not a number."""
    return f", or pass {spell_option('categories', name)} or {spell_option('drop', name)}"


def gather(
    cells: Cells, reader: NumberReader, positions: Sequence[int], as_text: Collection[int]
) -> Gathered:
    """A column is one of numbers if its first cells are. A later cell that is not is an error."""
    held: dict[int, list[Array]] = {position: [] for position in positions}
    seen: dict[int, dict[str, int]] = {position: {"": 0} for position in as_text}
    undecided, rows, total = set(positions) - set(as_text), [], 0
    for chunk in cells.chunks:
        rows.append(chunk.rows)
        check_size(cells.where, total := total + len(chunk.rows), len(positions), at_least=True)
        likely = [p for p in positions if p not in seen and _has_numbers(chunk.columns[p])]
        reader.settle_mark(chunk, likely)
        for position in positions:
            column, blocks = chunk.columns[position], held[position]
            if position in undecided:
                values = reader.values(column)
                if not np.isnan(values).all():
                    undecided.remove(position)
                if not (values == BAD).any():
                    blocks.append(values)
                    continue
                seen[position], blocks[:] = {"": 0}, [np.zeros(len(b), np.int32) for b in blocks]
            if (known := seen.get(position)) is None:
                blocks.append(reader.checked(chunk, position, way_out(cells.header[position])))
            else:
                codes, texts = spellings(column)
                table = np.array([known.setdefault(text, len(known)) for text in texts], np.int32)
                blocks.append(table[codes])
    if not rows:
        raise InputError(f"{cells.where} has a header but no rows.")
    whole = {position: np.concatenate(held.pop(position)) for position in positions}
    texts_of = {position: Texts(whole.pop(position), list(seen[position])) for position in seen}
    return Gathered(np.concatenate(rows), whole, texts_of)


def _has_numbers(column: Array) -> bool:
    if column.dtype != object:
        return True
    filled = (text for text in map(written, column) if text not in GAPS)
    sample = [text for _, text in zip(range(9), filled, strict=False)]
    return 2 * sum(map(is_number, sample)) > len(sample)
