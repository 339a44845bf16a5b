"""What is usual for each class in each column, and which columns make a row an outlier."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.support.arrays import Array, batch_slices

MIN_ROWS = 10  # a smaller class is described by all rows, since its quantiles would be its rows
LOW, MIDDLE, HIGH = range(3)
CANDIDATES, NAMED = 12, 3  # of a row's columns: those that are tried, and named at most


class Profile(NamedTuple):
    """For a number its 5%, 50% and 95% points; for a category its three commonest values.

    The commonest is in the middle, and it stands again for any that would be rare.
    """

    usual: Array  # (classes, 3, columns), in the model's codes

    @classmethod
    def fit(cls, x: Array, y: Array, schema: Schema) -> Self:
        x = x[:, : len(schema.columns) or None]
        overall = _usual(x, schema)
        members = (x[y == label] for label in range(y.max() + 1))
        return cls(np.stack([overall if len(m) < MIN_ROWS else _usual(m, schema) for m in members]))

    def oddness(self, x: Array, labels: Array, schema: Schema) -> Array:
        """(rows, columns): how far each cell is outside what is usual for the row's class."""
        low, middle, high = self.usual[labels].transpose(1, 0, 2)
        x, widest = x[:, : low.shape[1]], np.ptp(np.nan_to_num(self.usual), axis=(0, 1))
        width = np.where(high > low, high - low, np.where(widest > 0, widest, 1e-6))
        odd = np.fmax(np.fmax(low - x, x - high) / width, 0)
        odd[np.isnan(x) != np.isnan(middle)] = 1
        for c in schema.categorical:
            same = np.nan_to_num(self.usual[labels, :, c], nan=-2) == np.nan_to_num(
                x[:, [c]], nan=-2
            )
            odd[:, c] = np.where(same.any(1), 0, 1 + (x[:, c] == UNSEEN))
        return odd

    def describe(
        self, schema: Schema, label: int, column: int, value: float, cell: str = ""
    ) -> str:
        """Such as `Area 250000 (usual 31000 to 52000)`. `cell` is how the input wrote the value."""
        name = schema.columns[column].name if schema.columns else f"column {column + 1}"
        usual = self.usual[label, :, column]
        if (levels := schema.categorical.get(column)) is not None:
            words = ["empty" if np.isnan(c) else levels[int(c)] for c in usual[[MIDDLE, LOW, HIGH]]]
            seen = cell or ("a new value" if value == UNSEEN else "")
            shown = "empty" if np.isnan(value) else seen or levels[int(value)]
            return f"{name} {shown} (usual {' or '.join(dict.fromkeys(words))})"
        shown = "empty" if np.isnan(value) else _written(value)
        return f"{name} {shown} (usual {_span(usual[LOW], usual[HIGH])})"

    def culprits(
        self,
        x: Array,
        labels: Array,
        schema: Schema,
        badness: Callable[[Array], tuple[Array, Array]],
    ) -> list[list[int]]:
        """For each row the columns whose usual value would most lower its `badness`, worst first.

        That is the guard's distance, and then the method's score.
        """
        found: list[list[int]] = []
        count = min(CANDIDATES, self.usual.shape[2])
        for part in batch_slices(len(x), 8 * count * x.shape[1]):
            rows, own = x[part], labels[part]
            odd, index = self.oddness(rows, own, schema), np.arange(len(rows))[:, None]
            tried = np.argsort(-odd, axis=1, kind="stable")[:, :count]
            mended = np.repeat(rows[:, None], count, 1)
            mended[index, np.arange(count), tried] = self.usual[own[:, None], MIDDLE, tried]
            before, after = badness(rows), badness(mended.reshape(-1, x.shape[1]))
            guard, score = (
                b[:, None] - a.reshape(-1, count) for b, a in zip(before, after, strict=True)
            )
            found += map(_worst, tried, odd[index, tried], guard, score, before[0] > 0)
        return found


def _worst(columns: Array, odd: Array, guard: Array, score: Array, far: bool) -> list[int]:
    """In a far row the cells that are far; the method's score may be blind to them."""
    gain = odd * np.where(guard > 0, 1, 0.5) if far else np.where(odd > 0, score, 0)
    if gain.max() <= 0:  # no cell is odd by itself, or mending one alone does not help
        gain = score if score.max() > 0 else odd + 1e-9
    order = np.argsort(-gain, kind="stable")[:NAMED]
    return columns[order[gain[order] >= 0.25 * gain.max()]].tolist()


def _usual(x: Array, schema: Schema) -> Array:
    usual = np.full((3, x.shape[1]), np.nan)
    for column, values in enumerate(x[:: -(-len(x) // 20_000)].T):
        if column in schema.categorical:
            codes, counts = np.unique(values, return_counts=True)
            order = np.argsort(-counts, kind="stable")
            common = [
                codes[c] for c in order[:3] if c == order[0] or counts[c] >= 0.1 * len(values)
            ]
            usual[[MIDDLE, LOW, HIGH], column] = (common + common[:1] * 2)[:3]
        elif len(filled := values[~np.isnan(values)]):
            usual[:, column] = np.quantile(filled, [0.05, 0.5, 0.95])
    return usual


def _span(low: float, high: float) -> str:
    """Rounded to two digits of its width."""
    if not high > low:
        return "empty" if np.isnan(low) else _written(low)
    digits = 1 - math.floor(math.log10(high - low))
    return f"{_written(round(low, digits))} to {_written(round(high, digits))}"


def _written(value: float) -> str:
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value + 0:.6g}"
