"""The levels of a category, and which of them a cell means."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from nusa.io.cells import GAPS
from nusa.io.names import folded
from nusa.io.numbers import parse_number
from nusa.preprocessing.schema import UNSEEN
from nusa.support.arrays import Array


def loose(text: str) -> tuple[int, float | str]:
    """What stays the same when a cell is saved in another way: its value, or its letters."""
    for mark in ".,":
        if (number := parse_number(text, mark)) is not None and abs(number) < 2**53:
            return 0, number
    return 1, folded(unicodedata.normalize("NFKC", text))


def levels_of(texts: Sequence[str], apart: bool) -> tuple[str, ...]:
    """The levels among these texts. Spellings of one value are one level unless kept `apart`."""
    ordered = sorted((loose(text), text) for text in set(texts) - GAPS)
    if apart:
        return tuple(text for _, text in ordered)
    return tuple(dict(reversed(ordered)).values())[::-1]


class Matcher:
    """A cell means the level that it equals, or else the only one that it loosely equals."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.exact = {level: float(code) for code, level in enumerate(levels)}
        self.exact |= dict.fromkeys(GAPS, np.nan)
        self.loose: dict[object, int] = {}
        for code, key in enumerate(map(loose, levels)):
            self.loose[key] = UNSEEN if key in self.loose else code

    def codes(self, texts: Sequence[str]) -> Array:
        exact = self.exact
        found = (exact[t] if t in exact else self.loose.get(loose(t), UNSEEN) for t in texts)
        return np.fromiter(found, np.float64, len(texts))
