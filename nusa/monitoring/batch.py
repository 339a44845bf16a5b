"""Pass a batch through a model once, keeping counts, samples and each flagged row's place."""

from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import numpy as np

from nusa.data.reader import Batch
from nusa.decision import Decision
from nusa.detectors.nusa_kernel import NuSAKernel
from nusa.preprocessing.schema import Schema
from nusa.scoring import score_block
from nusa.support.arrays import Array

SAMPLE = 2000  # rows, of the flagged and of the others


class Rows(NamedTuple):
    x: Array  # coded
    point: Array  # where they lie, for grouping
    nearest: Array
    item: Array  # the sentence or the photo, if any


class Sample:
    """A uniform sample of all the rows added: those with the lowest of some seeded lots."""

    def __init__(self) -> None:
        self.rng, self.lots, self.seen = np.random.default_rng(0), np.zeros(0), 0
        self.rows: Rows | None = None

    def add(self, rows: Rows) -> None:
        lots = np.r_[self.lots, self.rng.random(len(rows.x))]
        kept, self.seen = np.sort(np.argsort(lots)[:SAMPLE]), self.seen + len(rows.x)
        joined = map(np.concatenate, zip(self.rows, rows, strict=True)) if self.rows else rows
        self.lots, self.rows = lots[kept], Rows(*(values[kept] for values in joined))


class ScannedBatch:
    """The flagged rows' points go to `spill`, so that memory does not follow their number."""

    def __init__(
        self, blocks: Iterable[Batch], decision: Decision, schema: Schema, spill: IO[bytes]
    ) -> None:
        self.flagged, self.passed = Sample(), Sample()
        self.keys: list[Array] = []  # of the flagged rows, a block at a time
        self.carried: list[dict[str, Array]] = []
        self.by_file, self.usual, self.problems, self.first_problem = False, 0, 0, ""
        done, labels = 0, np.arange(len(decision.rule.centres))
        for block in blocks:
            prediction, nearest = score_block(block, decision, schema, labels)
            keys = (
                np.array(block.files, object) if block.files else done + 1 + np.arange(len(nearest))
            )
            done, self.by_file = done + len(nearest), bool(block.files)
            if (bad := nearest < 0).any() and not self.problems:
                where = keys[bad][0] if block.files else f"row {keys[bad][0]}"
                self.first_problem = f"{where}: {prediction.problem[bad][0]}"
            self.problems += int(bad.sum())
            self.usual += int((prediction.p_value[~bad] > 0.5).sum())
            items: Any = np.empty(len(nearest), object)
            for row, item in enumerate(block.items or ()):
                items[row] = item
            flagged = prediction.outlier & ~bad
            for sample, mask in ((self.flagged, flagged), (self.passed, ~prediction.outlier)):
                points = _points(decision, block.x[mask])
                sample.add(Rows(block.x[mask], points, nearest[mask], items[mask]))
                if sample is self.flagged:
                    np.save(spill, points)
                    self.keys.append(keys[mask])
                    self.carried.append({name: c[mask] for name, c in prediction.extra.items()})


def _points(decision: Decision, x: Array) -> Array:
    """In the kernel head's space if the model has one. A wild value must not dwarf all others."""
    encoder, detector = decision.scorer.beside or decision.scorer.stage
    points = encoder(x)
    if isinstance(detector, NuSAKernel):
        points = detector.head.metric.place(points)
        length = np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
        return (points * 5 * np.arcsinh(length / 5) / length).astype(np.float32)
    return (5 * np.arcsinh(points / 5)).astype(np.float32)
