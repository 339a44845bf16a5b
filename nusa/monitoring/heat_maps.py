"""Heat maps, which show where in a photo a defect model finds it unusual."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from nusa.data.batch import Batch
from nusa.detectors.auto.defects import Defects
from nusa.io.images import ImageSource, open_image
from nusa.io.masks import to_pixels
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction, carried_name
from nusa.preprocessing.patches import GRID
from nusa.support.arrays import Array
from nusa.support.errors import InputError, spell_option
from nusa.support.files import protect_inputs
from nusa.support.output import Output, remove_if_unchanged

COLUMN = "heatmap"
RECORD = ".heatmap-files.json"
MAX_SIDE = 1024

# In the units of `Defects.patch_scores`. The colour starts at half of a photo's highest score if
# that is more, so that a strong defect does not tint all around it.
FIRST_COLOURED = 1.0
FULLY_COLOURED = 4.0  # or the photo's highest score, if that is more
FIRST_COLOUR, FULL_COLOUR = np.array([255, 220, 0]), np.array([230, 0, 0])
MAX_OPACITY = 0.7


class HeatMap(NamedTuple):
    """A photo with the score of each of its patches."""

    photo: ImageSource
    scores: Array  # (GRID, GRID)

    def draw(self, max_side: int = MAX_SIDE) -> Image.Image:
        """Return the photo in grey, with its unusual patches from yellow to red."""
        photo = open_image(self.photo, side=max_side)
        photo.thumbnail((max_side, max_side))
        full = max(FULLY_COLOURED, self.scores.max())
        first = max(FIRST_COLOURED, self.scores.max() / 2)
        heat = ((to_pixels(self.scores, photo.size) - first) / (full - first)).clip(0, 1)[..., None]
        colour = FIRST_COLOUR + heat * (FULL_COLOUR - FIRST_COLOUR)
        opacity = MAX_OPACITY * np.sqrt(heat)
        grey = np.asarray(photo.convert("L"))[..., None]
        return Image.fromarray(np.rint(opacity * colour + (1 - opacity) * grey).astype(np.uint8))


def require_defect_term(pipeline: OpenSetPipeline, needed_for: str) -> Defects:
    """Return the pipeline's term for defects, or raise `InputError` if it has none."""
    if pipeline.defect_term is None:
        raise InputError(
            f"{needed_for} needs a model that scores patches. Fit it on photos with "
            f"{spell_option('defects', True)} and the default method."
        )
    return pipeline.defect_term


def score_patches(term: Defects, batch: Batch, prediction: Prediction) -> Array:
    """Return the scores of each photo's patches. They are NaN for a photo with a problem."""
    rows = np.flatnonzero(prediction.problem == "")
    scores = np.full((len(prediction), GRID, GRID), np.nan)
    scores[rows] = term.patch_scores(batch.take(rows).layers, prediction.class_index[rows])
    return scores


class HeatMapFolder:
    """Writes a PNG file for each flagged photo: all of them, or none.

    Parameters
    ----------
    folder : Path
        Its files are replaced only if they are unchanged heat maps. A hidden file there holds
        their hashes. Earlier heat maps of photos that are not flagged now are removed.
    term : Defects
        Scores the patches.
    source : object
        What the photos are read from.
    """

    def __init__(self, folder: Path, term: Defects, source: object) -> None:
        option = spell_option("heatmaps", str(folder))
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{option} is a file, and must be a folder.")
        if isinstance(source, str | Path) and folder.resolve().is_relative_to(
            Path(source).resolve()
        ):
            raise InputError(
                f"{option} is within {source}, so the heat maps would be read as photos next "
                "time. Choose another folder."
            )
        self.folder = folder
        self.term = term
        self.output = Output(record=folder / RECORD, kind="a heat map")
        self.earlier = {
            path: digest
            for path, digest in self.output.recorded_hashes().items()
            if path.suffix == ".png" and path.resolve().is_relative_to(folder.resolve())
        }
        self.maps: dict[Path, HeatMap] = {}
        self._taken: set[str] = set()  # in one case, as some file systems compare them
        self._inputs: set[Path] = set()

    def add_to(self, predicted: Iterable[tuple[Batch, Prediction]]) -> Iterator[Prediction]:
        """Yield each prediction with the paths of its heat maps, and write those after the last."""
        n_before = 0
        for batch, prediction in predicted:
            paths = self._add(batch, prediction, n_before)
            n_before += len(prediction)
            name = carried_name(COLUMN, taken=prediction.extra)  # in case a carried column has it
            extra = {name if key == COLUMN else key: each for key, each in prediction.extra.items()}
            yield replace(prediction, extra={COLUMN: paths} | extra)
        self._write()

    def _add(self, batch: Batch, prediction: Prediction, n_before: int) -> Array:
        if batch.items is None:
            raise InputError(
                f"{spell_option('heatmaps')} needs the photos, and not their features."
            )
        self._inputs |= {item.resolve() for item in batch.items if isinstance(item, Path)}
        scores = score_patches(self.term, batch, prediction)
        paths = np.full(len(prediction), "", object)
        for row in np.flatnonzero(prediction.outlier & (prediction.problem == "")).tolist():
            name = batch.files[row] if batch.files else ""
            path = self._free_path(Path(name or str(n_before + row + 1)))
            self.maps[path] = HeatMap(batch.items[row], scores[row].copy())
            paths[row] = str(path)
        return paths

    def _free_path(self, photo: Path) -> Path:
        """Return the photo's own path below the folder, or its name if that path leads out."""
        subfolder = Path() if photo.anchor or ".." in photo.parts else photo.parent
        stems = (photo.stem if number == 1 else f"{photo.stem}-{number}" for number in count(1))
        paths = (self.folder / subfolder / f"{stem}.png" for stem in stems)
        path = next(path for path in paths if str(path).casefold() not in self._taken)
        self._taken.add(str(path).casefold())
        return path

    def _write(self) -> None:
        for path in self.maps:
            if path.resolve() in self._inputs:
                protect_inputs(path, path, option="heatmaps")
        with self.output.writing(*self.maps) as temporaries:
            for heat_map, temporary in zip(self.maps.values(), temporaries, strict=True):
                heat_map.draw().save(temporary, "PNG")
        for path in self.earlier.keys() - self.maps.keys():
            if path.resolve() not in self._inputs:
                remove_if_unchanged(path, self.earlier[path])
