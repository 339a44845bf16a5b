"""A labelled table as a data set: its label, groups, row numbers and features."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.arrays import Array, identical_rows
from nusa.errors import InputError
from nusa_experiments.data.cells import Cells, open_cells
from nusa_experiments.data.classes import Classes
from nusa_experiments.data.dataset import Dataset, Part
from nusa_experiments.data.division import divide, join_groups
from nusa_experiments.data.limits import check_size
from nusa_experiments.data.names import folded, tidy
from nusa_experiments.data.numbers import NumberReader
from nusa_experiments.feedback import Feedback
from nusa_experiments.settings import Settings

LABEL_NAMES = ("label", "class", "target")
UNNAMED = re.compile(r"|unnamed: [0-9]+|__index_level_[0-9]+__|\.\.\.[0-9]+")  # by pandas and R
COUNTER_NAMES = re.compile(r"(.*[ _.-])?(id|idx|index|row|rowid|no|nr|number|#)\.?")


def read_table(
    path: Path, settings: Settings, shares: Mapping[str, float], feedback: Feedback
) -> Dataset:
    """Read the table at `path` and divide its rows by `shares`."""
    expected = [settings.label] if settings.label else LABEL_NAMES
    with open_cells(path, expected, whole=True) as cells:
        label = _label_position(cells, settings.label)
        group = cells.find(settings.group, "--group") if settings.group else None
        kept = {cells.find(name, "--keep") for name in settings.keep}
        positions = _feature_positions(cells, settings.drop, {label, group}, feedback)
        blocks, labels, groups = [], list[str](), list[str]()
        reader = NumberReader(cells, positions, settings.decimal, ", or use --drop '{name}'")
        for (numbers, columns), block in reader.chunks():
            blocks.append(block)
            labels += _texts(cells, columns[label], label, numbers)
            if group is not None:
                groups += _texts(cells, columns[group], group, numbers)
            check_size(path, len(labels), len(positions))
    if not blocks:
        raise InputError(f"{path} has a header but no rows.")
    x = np.concatenate(blocks)
    classes, y = Classes.encode(labels, f"{path}, column '{cells.header[label]}',")

    real = [
        position in kept or not _counts_rows(x[:, i], y, cells, position, feedback)
        for i, position in enumerate(positions)
    ]
    if not any(real):
        raise InputError(f"{path} has no feature column beside its row numbers.")
    x = x[:, real]
    together = identical_rows(x)
    if groups:
        together = join_groups(
            together, np.unique(list(map(folded, groups)), return_inverse=True)[1]
        )
    rows = divide(y, together, shares, settings.division_seed, classes.name)
    return Dataset(
        {name: Part(x[index], y[index]) for name, index in rows.items()},
        classes,
        {"source": path.name},
        [cells.header[position] for position in np.array(positions)[real]],
    )


def _label_position(cells: Cells, label: str | None) -> int:
    if label:
        return cells.find(label, "--label")
    found = [position for name in LABEL_NAMES for position in cells.matches(name)]
    if len(found) != 1:
        names = ", ".join(filter(None, cells.header[:30]))
        raise InputError(f"Name the label column of {cells.path} with --label. It has: {names}.")
    return found[0]


def _feature_positions(
    cells: Cells, drop: Sequence[str], taken: set[int | None], feedback: Feedback
) -> list[int]:
    taken = taken | {
        p for name in drop for p in cells.matches(name) or [cells.find(name, "--drop")]
    }
    positions = []
    for position, name in enumerate(cells.header):
        if position in taken:
            continue
        if UNNAMED.fullmatch(folded(name)):
            feedback.say(f"Column {position + 1} has no name (row numbers?) and is left out.")
        else:
            positions.append(cells.find(name, "a feature"))
    if not positions:
        raise InputError(f"{cells.path} has no feature column.")
    return positions


def _texts(cells: Cells, column: Sequence[Any], position: int, numbers: Array) -> list[str]:
    texts = [tidy(str(cell)) for cell in column]
    for number, cell, text in zip(numbers, column, texts, strict=True):
        if not text or cell != cell or text in ("NA", "NaN", "nan", "#N/A"):
            raise InputError(
                f"{cells.path}, row {number}, column '{cells.header[position]}' is "
                f"{f'{text}, which marks a missing value' if text else 'empty'}. "
                "Fill it in or remove the row."
            )
    return texts


def _counts_rows(values: Array, y: Array, cells: Cells, position: int, feedback: Feedback) -> bool:
    """Whether a column numbers the rows. Where that is open to doubt, the user must say."""
    if len(values) < 6 or (values != np.rint(values)).any():
        return False
    name, steps, count = cells.header[position], np.diff(values), len(np.unique(values))
    distinct = count == len(values)
    within_class = steps[y[1:] == y[:-1]]
    counts_up = len(within_class) > len(values) / 2 and (np.abs(within_class) == 1).all()
    if (
        (steps == 1).mean() >= 0.9
        or (counts_up and abs(within_class.mean()) == 1)
        or (distinct and (np.ptp(values) == count - 1 or COUNTER_NAMES.fullmatch(folded(name))))
    ):
        feedback.say(f"Column '{name}' numbers the rows and is left out; --keep would keep it.")
        return True
    rising = max((steps > 0).mean(), (steps < 0).mean()) >= 0.95
    dense = np.ptp(values) < 3 * count  # chance would repeat many values in so short a range
    if len(values) >= 20 and count >= 0.99 * len(values) and (rising or dense):
        raise InputError(
            f"{cells.path}: column '{name}' looks like row numbers, which can leak the labels. "
            f"Use --drop '{name}', or --keep '{name}' if it is a measurement."
        )
    return False
