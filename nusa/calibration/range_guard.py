"""The guard: a row far from all training rows is an outlier, whatever the method says.

Scores read from logits or angles fall, or stay, as a row moves away from all data. So a model
also watches for a value well beyond its column's range, a column that never varied and now does,
a new gap and an unseen category. A sign counts only as far as held-out rows almost never show it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from nusa.preprocessing.schema import UNSEEN, Schema
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array, State, apply_in_batches, batch_slices

SHARE = 0.2  # of the false-alarm rate, that the guard may spend
ALWAYS_FAR = 300  # standard deviations beyond a column's range, however heavy its tail
NOTED = 0.25  # a held-out value this many margins beyond the range shows a heavy tail
FOLDS, FOLD_ROWS = 5, 5000
BEYOND, CHANGED, NEW_GAP, NEW_VALUE = range(4)  # the kinds of sign


class Overall(NamedTuple):
    """Two measures of a row as a whole, for one that is far without any one value being so."""

    mean: Array
    spread: Array  # infinite for a constant column
    usual_length: Array  # (1,); zero where the origin lies among the rows

    def joined(self, numbers: Array) -> Array:
        """The numbers, then the logarithms of their distance from the mean and from zero."""
        z = np.nan_to_num((numbers - self.mean) / self.spread)
        distance = np.log1p(np.sqrt((z**2).mean(1))) if z.size else np.zeros(len(z))
        length, usual = np.linalg.norm(z + self.mean / self.spread, axis=1), self.usual_length[0]
        length = np.log(length / usual + 0.05) if usual else np.zeros(len(z))
        return np.column_stack([numbers, distance, length])


class Sightings(NamedTuple):
    """The signs that held-out known rows showed: an entry for each."""

    groups: Array  # of all the rows, with or without a sign
    row: Array
    kind: Array
    place: Array  # among the measures, or for gaps and categories among the columns
    size: Array  # in margins

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *(len(part.groups) for part in parts)])
        rows = [part.row + first for part, first in zip(parts, firsts, strict=False)]
        rest = (np.concatenate([part[field] for part in parts]) for field in (2, 3, 4))
        return cls(np.concatenate([part.groups for part in parts]), np.concatenate(rows), *rest)


@dataclass(frozen=True)
class Guard:
    """Bounds on each number and overall measure, and the columns whose novelties count."""

    numbers: Array  # positions in the coded rows
    mean: Array
    spread: Array
    usual_length: Array
    low: Array
    high: Array
    unit: Array
    gaps: Array  # positions
    categories: Array
    featureless: Array  # the kinds of photo or text that count

    def distance(self, x: Array, featureless: Array | None = None) -> Array:
        """0 for a row that is not far, and otherwise more the farther it is."""

        def of(rows: Array) -> Array:
            overall = Overall(self.mean, self.spread, self.usual_length)
            values = overall.joined(rows[:, self.numbers].astype(np.float64))
            beyond = np.fmax(np.fmax(self.low - values, values - self.high) / self.unit, 0).max(1)
            novel = np.isnan(rows[:, self.gaps]).sum(1) + (rows[:, self.categories] == UNSEEN).sum(
                1
            )
            return beyond + novel

        distance = apply_in_batches(of, x, 4 * x.shape[1])
        return (
            distance if featureless is None else distance + np.isin(featureless, self.featureless)
        )

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}


class Extent:
    """The range of some training rows, with a margin on each side of each measure."""

    def __init__(self, x: Array, schema: Schema, embeddings: bool) -> None:
        self.numbers, self.has_gaps = schema.numeric, np.isnan(x).sum(0) > 0
        self.levels = {position: np.unique(x[:, position]) for position in schema.categorical}
        numbers = np.where(np.isnan(x).all(0), 0, x)[:, self.numbers]
        mean, spread = np.nanmean(numbers, 0), np.nanstd(numbers, 0)
        self.constant = np.r_[spread <= 1e-12 * np.abs(mean), False, False]
        scale = np.where(self.constant[:-2], np.inf, spread)
        offset = ((mean / scale) ** 2).sum()
        off_centre = embeddings or offset > len(mean) / 4
        usual = np.sqrt(offset + (~self.constant[:-2]).sum()) * off_centre
        self.overall = Overall(mean, scale, np.array([usual]))

        ordered = np.sort(apply_in_batches(self.overall.joined, numbers, 4 * x.shape[1]), axis=0)
        last = (~np.isnan(ordered)).sum(0) - 1
        places = np.rint(np.outer([0, 0.01, 0.25, 0.5, 0.75, 0.99, 1], last)).astype(int)
        self.least, low, first, median, third, high, self.most = np.take_along_axis(
            ordered, places, 0
        )
        # A margin is the bulk's width, or its own side's tail: one wild value widens no other.
        bulk = np.where(high > low, high - low, self.most - self.least)
        bulk = np.where(self.constant, np.maximum(np.abs(median), 1), bulk)
        bulk[-2:] = np.maximum(bulk[-2:], 0.5)
        self.below, self.above = np.maximum(bulk, [median - self.least, self.most - median])
        # A Gaussian's tail stays within four of its quartiles' distance, at any number of rows.
        self.tailed = np.maximum(median - self.least, self.most - median) > 4 * (third - first)
        self.least[-2] = -np.inf  # near the mean is not far
        self.limit = ALWAYS_FAR * np.r_[np.where(self.constant[:-2], bulk[:-2], spread), 1, 1]
        self.rounding = 1e-6 * np.abs(median) + 1e-12  # a constant may come back as float32

    def sightings(self, x: Array, groups: Array) -> Sightings:
        """The signs that these held-out rows show."""
        parts = batch_slices(len(x), 8 * x.shape[1])
        return Sightings.joined([self._seen(x[rows], groups[rows]) for rows in parts])

    def guard(self, seen: Sightings, rate: float, featureless: Array) -> tuple[Guard, Array]:
        """The guard that these sightings allow, and which of their rows it would call far."""
        groups = np.unique(seen.groups, return_inverse=True)[1]
        allowance, far = SHARE * rate * (len(groups) + 1), np.zeros(len(groups), bool)
        watched, places = {}, len(self.has_gaps) + 2
        for kind in (CHANGED, NEW_GAP, NEW_VALUE):
            own = seen.kind == kind
            pairs = np.unique(groups[seen.row[own]] * places + seen.place[own])
            times = np.bincount(pairs % places, minlength=places)
            watched[kind] = _rare(times, seen.row[own], seen.place[own], allowance - far.sum())
            far[seen.row[own][watched[kind][seen.place[own]]]] = True

        own = (seen.kind == BEYOND) & ~far[seen.row]
        sizes = np.zeros(len(groups))
        np.maximum.at(sizes, seen.row[own], seen.size[own])
        # A new row passes the kth largest of n with a chance of k / (n + 1), if they are apart.
        k = int((allowance - far.sum()) * (groups.max() + 2) / (len(groups) + 1))
        stretch = max(np.sort(sizes)[-k] if k > 0 else 2 * sizes.max(initial=0), 1)
        far |= sizes > stretch
        tailed = self.tailed | np.isin(np.arange(len(self.most)), seen.place[own])
        margins = np.where(tailed, stretch, 1)
        fixed = self.constant & watched[CHANGED][: len(self.constant)]
        below, above = (
            np.where(fixed, self.rounding, np.minimum(margins * side, self.limit))
            for side in (self.below, self.above)
        )
        gaps = np.flatnonzero(watched[NEW_GAP][:-2] & ~self.has_gaps)
        categories = np.array([p for p in self.levels if watched[NEW_VALUE][p]], int)
        kinds = 1 + np.flatnonzero(featureless <= SHARE * rate / 4)
        bounds = self.least - below, self.most + above, np.minimum(self.below, self.above)
        return Guard(self.numbers, *self.overall, *bounds, gaps, categories, kinds), far

    def _seen(self, x: Array, groups: Array) -> Sightings:
        values = self.overall.joined(x[:, self.numbers])
        size = np.fmax((self.least - values) / self.below, (values - self.most) / self.above)
        unseen = np.zeros(x.shape, bool)
        for position, levels in self.levels.items():
            unseen[:, position] = ~np.isin(x[:, position], levels) & ~np.isnan(x[:, position])
        shown = {
            BEYOND: size > NOTED,
            CHANGED: self.constant & (np.abs(values - self.most) > self.rounding),
            NEW_GAP: np.isnan(x) & ~self.has_gaps,
            NEW_VALUE: unseen,
        }
        entries = []
        for kind, mask in shown.items():
            row, place = np.nonzero(mask)
            sizes = size[mask] if kind == BEYOND else np.ones(len(row))
            entries.append((row, np.full(len(row), kind), place, sizes))
        return Sightings(groups, *map(np.concatenate, zip(*entries, strict=True)))


def fold_sightings(
    x: Array, groups: Array, schema: Schema, embeddings: bool, whole: bool = False
) -> Sightings:
    """The signs that training rows show when held out in turn: all of them, or else a sample."""
    x, groups = (a[:: 1 if whole else -(-len(x) // FOLD_ROWS)] for a in (x, groups))
    fold = stratified_folds(np.zeros(len(x), int), groups, FOLDS, 0)
    held = [np.flatnonzero(fold == f) for f in np.unique(fold)]
    others = [np.delete(x, rows, 0) if len(held) > 1 else x for rows in held]
    seen = Sightings.joined(
        [
            Extent(o, schema, embeddings).sightings(x[r], groups[r])
            for o, r in zip(others, held, strict=True)
        ]
    )
    return seen._replace(groups=groups, row=np.concatenate(held)[seen.row])


def _rare(times: Array, row: Array, place: Array, allowance: float) -> Array:
    """The places seen so seldom that new rows will show them within the allowance.

    By Good and Turing, places seen in up to c groups will take as many rows as those seen in up
    to c + 1 did. A row counts once, however many of them it shows.
    """
    most = -1
    while most < times.max() and len(np.unique(row[times[place] <= most + 2])) <= allowance:
        most += 1
    return times <= most
