"""From coded rows to the numbers that a method sees, fitted on known training rows."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np

from nusa.io.limits import check_size
from nusa.io.options import Scale
from nusa.preprocessing.schema import Schema
from nusa.support.arrays import Array, State, is_varying

MAX_LEVELS = 50  # columns that a category may make; its rarer values share the last
GAP = -2  # a gap in a category is one more value, just below the code of an unseen one


class Encoding(NamedTuple):
    """What an encoder must know of the data set."""

    schema: Schema
    scale: Scale

    def fit(self, x: Array, centre: bool = True) -> "ColumnEncoder":
        """The encoder of these training rows. With `centre` false, it subtracts nothing."""
        numbers, categories = self.schema.numeric, np.array(list(self.schema.categorical), int)
        marked = np.intersect1d(numbers, np.flatnonzero(np.isnan(x).any(0)))
        slots = [
            _one_hot_slots(x[:, position], len(levels))
            for position, levels in self.schema.categorical.items()
        ]
        firsts = np.cumsum([len(numbers) + len(marked), *(table.max() + 1 for table in slots)])
        check_size("The encoded table", len(x), firsts[-1])
        placed = [np.where(t < 0, -1, t + first) for t, first in zip(slots, firsts, strict=False)]
        shift, spread = np.zeros(firsts[-1]), np.ones(firsts[-1])
        encoder = ColumnEncoder(
            numbers,
            _typical_values(x, numbers, np.isin(numbers, marked)),
            marked,
            categories,
            np.cumsum([0, *map(len, slots)]),
            np.concatenate([np.zeros(0, int), *placed]),
            shift,
            spread,
        )
        if self.scale == "standard":
            self._standardise(encoder(x), shift if centre else shift.copy(), spread)
        return encoder

    def _standardise(self, x: Array, shift: Array, spread: Array) -> None:
        """A constant column keeps its unit, and so do marks of 0 and 1, which may be rare."""
        schema, count = self.schema, len(self.schema.numeric)
        shift[:] = x.mean(0)
        spread[:count] = np.where(is_varying(x), x.std(0), 1)[:count]
        if (
            schema.text_column and schema.columns
        ):  # the sentence keeps its shape, and weighs as the rest
            text = np.zeros(len(spread), bool)
            text[len(schema.columns) - len(schema.categorical) : count] = True
            variances = x.var(0)
            rest = max((variances / spread**2)[~text].sum(), 1)
            spread[text] = np.sqrt(variances[text].sum() / rest) or 1


@dataclass(frozen=True)
class ColumnEncoder:
    """Numbers with their gaps filled, then marks for the gaps, then one-hot categories; scaled."""

    numbers: Array  # positions in the coded rows
    fill: Array  # for each of them
    marked: Array  # the positions that had gaps in training
    categories: Array
    starts: Array  # of each category's stretch of `slots`
    slots: Array  # the output column of each code from GAP on, or -1
    shift: Array
    spread: Array

    def __call__(self, x: Array) -> Array:
        if len(self.spread) == len(self.numbers) == x.shape[1]:
            out = x.astype(np.float64, order="C")
        else:
            out = np.zeros((len(x), len(self.spread)))
            out[:, : len(self.numbers)] = x[:, self.numbers]
            out[:, len(self.numbers) :][:, : len(self.marked)] = np.isnan(x[:, self.marked])
        numbers = out[:, : len(self.numbers)]
        np.copyto(numbers, self.fill, where=np.isnan(numbers))
        for position, start in zip(self.categories, self.starts, strict=False):
            slot = self.slots[start + np.nan_to_num(x[:, position], nan=GAP).astype(int) - GAP]
            out[np.flatnonzero(slot >= 0), slot[slot >= 0]] = 1
        out -= self.shift
        out /= self.spread
        return out

    def state(self) -> State:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def scaling(cls, shift: Array, spread: Array) -> Self:
        """An encoder of complete numbers."""
        none = np.zeros(0, int)
        return cls(np.arange(len(shift)), shift, none, none, none, none, shift, spread)


def _typical_values(x: Array, numbers: Array, has_gaps: Array) -> Array:
    fill = x.mean(0)[numbers].astype(np.float64)
    if has_gaps.any():
        from sklearn.impute import SimpleImputer

        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        fill[has_gaps] = np.nan_to_num(imputer.fit(x[:, numbers[has_gaps]]).statistics_)
    return fill


def _one_hot_slots(codes: Array, n_levels: int) -> Array:
    """For each code from GAP on, which of the category's columns is hot, or -1."""
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(max_categories=MAX_LEVELS, handle_unknown="infrequent_if_exist")
    encoder.fit(np.nan_to_num(codes, nan=GAP)[:, None])
    hot = encoder.transform(np.arange(GAP, n_levels, dtype=float)[:, None]).tocoo()
    slots = np.full(n_levels - GAP, -1)
    slots[hot.row] = hot.col
    return slots
