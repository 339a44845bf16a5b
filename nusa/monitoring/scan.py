"""One pass over the samples under review, which keeps only counts and subsamples in memory."""

import pickle
from collections.abc import Iterator
from typing import IO, NamedTuple, Self

import numpy as np

from nusa.data.batch import Batch
from nusa.io.cells import carried_text
from nusa.monitoring.drift import STOREY_CUTOFF
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction
from nusa.support.arrays import Array

RESERVOIR_SIZE = 2000


class Samples(NamedTuple):
    """Some of the samples under review, with the model's prediction for each."""

    x: Array  # as the schema gives them
    layers: Array  # a structured array, with a field for each of the backbone's earlier layers
    predicted: Array  # class indices
    outlier: Array
    score: Array
    p_value: Array
    items: Array  # the text or the image of each, or None
    keys: Array  # the row number or the file name of each

    def select(self, rows: Array) -> "Samples":
        """Return the samples at these indices, or where this mask is true."""
        return Samples(*(values[rows] for values in self))

    def followed_by(self, others: "Samples") -> "Samples":
        """Return these samples and the others."""
        return Samples(*map(np.concatenate, zip(self, others, strict=True)))

    def rescored(self, x: Array, pipeline: OpenSetPipeline) -> Self:
        """Return these samples with other values, and the predictions for those."""
        layers = {name: self.layers[name] for name in self.layers.dtype.names or ()}
        prediction = pipeline.predict(Batch(x, layers=layers))
        return self._replace(
            x=x,
            predicted=prediction.class_index,
            outlier=prediction.outlier,
            score=prediction.score,
            p_value=prediction.p_value,
        )


class FlaggedBatch(NamedTuple):
    """The outliers of one batch, with the columns of their table if they are from one."""

    samples: Samples
    cells: dict[str, Array]


class Reservoir:
    """A uniform random subsample of a stream, in its order: the lowest random priorities."""

    samples: Samples

    def __init__(self, share_of_size: float = 1) -> None:
        self.size = round(share_of_size * RESERVOIR_SIZE)
        self.n_seen = 0
        self._rng = np.random.default_rng(0)
        self._priorities = np.zeros(0)

    def add(self, new: Samples) -> None:
        """Offer more samples."""
        candidates = self.samples.followed_by(new) if self.n_seen else new
        priorities = np.concatenate([self._priorities, self._rng.random(len(new.x))])
        kept = np.sort(np.argsort(priorities)[: self.size])
        self.samples = candidates.select(kept)
        self._priorities = priorities[kept]
        self.n_seen += len(new.x)

    @property
    def share_kept(self) -> float:
        """The share of the stream that is in the subsample."""
        return len(self._priorities) / self.n_seen if self.n_seen else 1.0


class Scan:
    """Collects what a review needs from batches of samples and their predictions.

    Parameters
    ----------
    n_classes : int
        The number of known classes.
    scratch : binary file
        A private file that takes all flagged samples, so that they need not fit in memory.

    Attributes
    ----------
    all, flagged : Reservoir
        Subsamples of the samples that could be scored, and of the outliers among them.
    class_counts : ndarray of shape (n_classes,)
        The number of samples with each predicted class.
    key_name : {"row", "file"}
        What the keys of the samples are.
    keys, carried : list
        For each batch, the keys and the carried columns of its outliers.
    n_large_p_values : int
        The number of samples with a p-value above `STOREY_CUTOFF`.
    n_problems, first_problem : int, str
        The number of samples that could not be scored, and why the first could not.
    """

    def __init__(self, n_classes: int, scratch: IO[bytes]) -> None:
        self.all = Reservoir()
        self.flagged = Reservoir()
        self.class_counts = np.zeros(n_classes, int)
        self.key_name = "row"
        self.keys: list[Array] = []
        self.carried: list[dict[str, Array]] = []
        self.n_large_p_values = 0
        self.n_problems = 0
        self.first_problem = ""
        self._scratch = scratch

    def add(self, batch: Batch, prediction: Prediction) -> None:
        """Take in the next batch."""
        keys = self.all.n_seen + self.n_problems + 1 + np.arange(len(prediction))
        if batch.files:
            self.key_name = "file"
            keys = np.array(batch.files, object)
        is_scored = prediction.problem == ""
        if not is_scored.all() and not self.n_problems:
            first = is_scored.argmin()
            where = keys[first] if batch.files else f"row {keys[first]}"
            self.first_problem = f"{where}: {prediction.problem[first]}"
        self.n_problems += int((~is_scored).sum())

        items = np.full(len(prediction), None)
        for row, item in enumerate(batch.items or ()):  # NumPy would turn an image into pixels
            items[row] = item
        samples = Samples(
            x=batch.x,
            layers=_as_records(batch),
            predicted=prediction.class_index,
            outlier=prediction.outlier,
            score=prediction.score,
            p_value=prediction.p_value,
            items=items,
            keys=keys,
        )
        scored = samples.select(is_scored)
        self.all.add(scored)
        self.class_counts += np.bincount(scored.predicted, minlength=len(self.class_counts))
        self.n_large_p_values += int((scored.p_value > STOREY_CUTOFF).sum())

        is_flagged = prediction.outlier & is_scored
        flagged = samples.select(is_flagged)
        self.flagged.add(flagged)
        self.keys.append(flagged.keys)
        self.carried.append({name: cells[is_flagged] for name, cells in prediction.extra.items()})
        cells = {name: _storable(cells[is_flagged]) for name, cells in (batch.cells or {}).items()}
        pickle.dump(FlaggedBatch(flagged, cells), self._scratch)

    def flagged_samples(self) -> Iterator[Samples]:
        """Yield all flagged samples again, without their cells."""
        return (batch.samples for batch in self.flagged_batches())

    def flagged_batches(self) -> Iterator[FlaggedBatch]:
        """Yield all flagged samples again, one batch at a time."""
        self._scratch.seek(0)
        for keys in self.keys:
            batch = pickle.load(self._scratch)
            if len(keys):
                yield batch


def _as_records(batch: Batch) -> Array:
    """Return the batch's layers as one structured array, with a record for each sample."""
    fields = [(name, values.dtype, values.shape[1:]) for name, values in batch.layers.items()]
    records = np.zeros(len(batch.x), fields)
    for name, values in batch.layers.items():
        records[name] = values
    return records


def _storable(cells: Array) -> Array:
    """Return a column as numbers or as text. A data frame may hold any object."""
    return carried_text(cells) if cells.dtype.kind == "O" else cells
