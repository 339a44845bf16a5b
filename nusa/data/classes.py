"""The classes of a data set, and how users name them."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from nusa.io.limits import MAX_CLASSES
from nusa.io.names import folded, tidy
from nusa.support.arrays import Array
from nusa.support.errors import InputError, did_you_mean, spell_option

ClassSplit = tuple[int, ...]  # the label values of the known classes, ascending
INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})([.,]0{1,2})?")  # a code such as 007 is text


@dataclass(frozen=True)
class Classes:
    """Label values, ascending, and their names."""

    values: tuple[int, ...]
    names: tuple[str, ...]
    textual: bool = False  # the labels were text: the values are ours, and mean nothing to users
    given: tuple[Any, ...] = field(
        default=(), compare=False
    )  # the labels, if they came from Python

    @classmethod
    def encode(
        cls, labels: Sequence[str], where: object, column: str | None = None, apart: bool = False
    ) -> tuple[Self, Array]:
        """The classes that written labels name, and the value of each label.

        Labels that differ only in case are an error, unless they are to be kept `apart`.
        """
        tidied = {text: tidy(text) for text in set(labels)}
        spellings = sorted(set(tidied.values()))
        check_class_count(len(spellings), where)
        if all(INTEGER.fullmatch(text) for text in spellings):
            value = {text: int(re.split("[.,]", text)[0]) for text in spellings}
            values = tuple(sorted(set(value.values())))
            classes = cls(values, tuple(map(str, values)))
        else:
            seen: dict[str, str] = {}
            for text in spellings:  # single letters are often classes in both cases
                if len(text) > 1 and not apart and seen.setdefault(text.casefold(), text) != text:
                    way = f"pass {spell_option('categories', column)}" if column else "rename one"
                    raise InputError(
                        f"{where} has the labels '{seen[text.casefold()]}' and '{text}'. "
                        f"Spell them alike if they are one class, or {way}."
                    )
            value = {text: position for position, text in enumerate(spellings)}
            classes = cls(tuple(value.values()), tuple(spellings), textual=True)
        return classes, np.array([value[tidied[text]] for text in labels], dtype=np.int64)

    @cached_property
    def name(self) -> dict[int, str]:
        """The name of each value."""
        return dict(zip(self.values, self.names, strict=True))

    def parse(self, words: Iterable[str], purpose: str) -> ClassSplit:
        """The values of the classes that `words` give by value or name."""
        chosen: list[int] = []
        for word in words:
            value = self._find(word, purpose)
            if value in chosen:
                raise InputError(f"{purpose} names the class '{self.name[value]}' twice.")
            chosen.append(value)
        return tuple(sorted(chosen))

    def subset(self, values: Sequence[int]) -> Self:
        """These classes alone. Text labels are numbered anew."""
        names = tuple(self.name[value] for value in values)
        kept = set(values)
        given = tuple(g for value, g in zip(self.values, self.given, strict=False) if value in kept)
        numbers = tuple(range(len(names)) if self.textual else values)
        return replace(self, values=numbers, names=names, given=given)

    def labels(self) -> list[Any]:
        """What a model calls the classes: as the user gave them, and whole numbers as such."""
        numbers = not self.textual and self.names == tuple(map(str, self.values))
        return list(self.given or (self.values if numbers else self.names))

    def others(self, split: ClassSplit) -> ClassSplit:
        """The classes that are not in `split`."""
        inside = set(split)
        return tuple(value for value in self.values if value not in inside)

    def words(self, split: ClassSplit) -> list[str]:
        """The labels of these classes, as the user's data has them."""
        return [self.name[value] if self.textual else str(value) for value in split]

    def written(self, split: ClassSplit) -> str:
        """The labels with spaces between them; one that holds a space is quoted."""
        return " ".join(shlex.quote(w) if " " in w else w for w in self.words(split))

    def _find(self, word: str, purpose: str) -> int:
        found = {value for value, name in self.name.items() if name == word}
        if not self.textual and re.fullmatch(r"[-+]?[0-9]{1,19}", word) and int(word) in self.name:
            found.add(int(word))
        found = found or {v for v, name in self.name.items() if folded(name) == folded(word)}
        if len(found) > 1:
            both = " or ".join(f"'{self.name[value]}' (label {value})" for value in sorted(found))
            raise InputError(f"{purpose}: '{word}' could be the class {both}.")
        if not found:
            numeric = not self.textual and INTEGER.fullmatch(word)
            hint = did_you_mean(word, map(str, self.values) if numeric else self.names)
            raise InputError(f"{purpose}: there is no class '{word}'. {hint}")
        return found.pop()


ONE_CLASS = Classes((0,), ("known",), textual=True)  # of rows without labels


def check_class_count(count: int, where: object) -> None:
    """Refuse more classes than the limit."""
    if count > MAX_CLASSES:
        raise InputError(
            f"{where} has {count:,} different labels; the limit is {MAX_CLASSES:,} classes. "
            "Are these really the labels?"
        )
