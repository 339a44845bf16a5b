"""Find the images that a column of a table names."""

import os
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from nusa.io.cells import CellBatch, OpenTable, cell_text
from nusa.io.frames import is_pil_image

MAX_PATH_SHOWN = 200  # characters, since a cell may hold a long text


class ImageCells(NamedTuple):
    """The images of a batch of rows."""

    sources: list[Any]  # a `Path` or a PIL image; None in a row with a problem
    names: list[str]  # the paths as the table has them
    problems: dict[int, str]  # why a row has no image, by its index


def base_folder(source: Any) -> Path:
    """Return the folder that a table's paths are relative to: its own, or else the current one."""
    return Path(source).parent if isinstance(source, str | PathLike) else Path()


def find_image_cells(table: OpenTable, batch: CellBatch, position: int, folder: Path) -> ImageCells:
    """Return the image of each row, from the column at `position`."""
    column = f"column '{table.header[position]}'"
    cells = batch.columns[position]
    names = list(map(_path_text, cells))
    sources: list[Any] = [None] * batch.n_rows
    problems = dict(batch.problems)
    for row, (cell, name) in enumerate(zip(cells, names, strict=True)):
        if row in problems:
            continue
        if is_pil_image(cell):
            sources[row] = cell
        elif not name:
            problems[row] = f"{column} is empty"
        elif os.path.isfile(folder / name):  # noqa: PTH113 (Path.is_file raises on a long text)
            sources[row] = folder / name
        else:
            problems[row] = f"{column}: there is no file {folder / name[:MAX_PATH_SHOWN]}"
    return ImageCells(sources=sources, names=names, problems=problems)


def _path_text(cell: Any) -> str:
    """Return a cell's path. It is not normalised, since a file name may have two spaces."""
    if is_pil_image(cell):
        return str(getattr(cell, "filename", ""))
    return str(cell).strip() if isinstance(cell, str | PathLike) else cell_text(cell)
