"""The classes of a data set: their integer values, and the names that users call them by."""

import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from nusa.io.limits import MAX_CLASSES
from nusa.io.names import fold_case, normalize_text
from nusa.support.arrays import Array
from nusa.support.errors import InputError, did_you_mean, spell_option

ClassSplit = tuple[int, ...]  # the values of the known classes, ascending

# "7" and "7.0" are integer labels, but a code such as "007" is text.
INTEGER_LABEL = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})([.,]0{1,2})?")
INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


class EncodedLabels(NamedTuple):
    """The classes of some samples, and the value of each sample's class."""

    classes: "Classes"
    y: Array


@dataclass(frozen=True)
class Classes:
    """The classes of a data set.

    Attributes
    ----------
    values : tuple of int
        The integer that stands for each class in a label array, ascending.
    names : tuple of str
        The name of each class.
    textual : bool
        Whether the labels were text. If so, the values are 0, 1, ... and are never shown to users.
    given : tuple
        The original label of each class, if the labels were passed in Python.
    """

    values: tuple[int, ...]
    names: tuple[str, ...]
    textual: bool = False
    given: tuple[Any, ...] = field(default=(), compare=False)

    @classmethod
    def encode(
        cls,
        labels: Sequence[str],
        where: object,
        column: str | None = None,
        case_sensitive: bool = False,
    ) -> EncodedLabels:
        """Return the classes of labels that are written as text, and each label's value.

        Labels that differ only in letter case are an error, unless `case_sensitive`. Messages name
        the source `where`, and the label `column` if it is a table.
        """
        normalized = {text: normalize_text(text) for text in set(labels)}
        names = sorted(set(normalized.values()))
        check_class_count(len(names), where)
        if all(INTEGER_LABEL.fullmatch(name) for name in names):
            value_of = {name: int(re.split("[.,]", name)[0]) for name in names}
            values = tuple(sorted(set(value_of.values())))
            classes = cls(values=values, names=tuple(map(str, values)))
        else:
            if not case_sensitive:
                _refuse_case_variants(names, where, column)
            value_of = {name: value for value, name in enumerate(names)}
            classes = cls(values=tuple(range(len(names))), names=tuple(names), textual=True)
        y = np.array([value_of[normalized[text]] for text in labels], dtype=np.int64)
        return EncodedLabels(classes=classes, y=y)

    @cached_property
    def name_of(self) -> dict[int, str]:
        """The name of each class, by its value."""
        return dict(zip(self.values, self.names, strict=True))

    def parse(self, words: Iterable[str], purpose: str) -> ClassSplit:
        """Return the values of classes given by name or by value. Messages begin with `purpose`."""
        chosen: list[int] = []
        for word in words:
            value = self._find(word, purpose)
            if value in chosen:
                raise InputError(f"{purpose} names the class '{self.name_of[value]}' twice.")
            chosen.append(value)
        return tuple(sorted(chosen))

    def subset(self, values: Sequence[int]) -> Self:
        """Return only these classes. Text labels are numbered from 0 again."""
        kept = set(values)
        originals = zip(self.values, self.given, strict=False)  # `given` may be empty
        return replace(
            self,
            values=tuple(range(len(values)) if self.textual else values),
            names=tuple(self.name_of[value] for value in values),
            given=tuple(label for value, label in originals if value in kept),
        )

    def labels(self) -> list[Any]:
        """Return the labels that a model predicts: as the user gave them, integers as integers."""
        if self.given:
            return list(self.given)
        named_by_value = not self.textual and self.names == tuple(map(str, self.values))
        return list(self.values if named_by_value else self.names)

    def others(self, split: ClassSplit) -> ClassSplit:
        """Return the values of the classes that are not in `split`."""
        known = set(split)
        return tuple(value for value in self.values if value not in known)

    def label_texts(self, split: ClassSplit) -> list[str]:
        """Return the labels of these classes as text, as they are written in the user's data."""
        return [self.name_of[value] if self.textual else str(value) for value in split]

    def format_split(self, split: ClassSplit) -> str:
        """Return the labels of these classes, separated by spaces. One with a space is quoted."""
        return " ".join(
            shlex.quote(word) if " " in word else word for word in self.label_texts(split)
        )

    def _find(self, word: str, purpose: str) -> int:
        found = {value for value, name in self.name_of.items() if name == word}
        if not self.textual and INTEGER.fullmatch(word) and int(word) in self.name_of:
            found.add(int(word))
        if not found:
            found = {v for v, name in self.name_of.items() if fold_case(name) == fold_case(word)}
        if len(found) > 1:
            both = " or ".join(
                f"'{self.name_of[value]}' (label {value})" for value in sorted(found)
            )
            raise InputError(f"{purpose}: '{word}' could be the class {both}.")
        if not found:
            meant_as_value = not self.textual and INTEGER_LABEL.fullmatch(word)
            hint = did_you_mean(word, map(str, self.values) if meant_as_value else self.names)
            raise InputError(f"{purpose}: there is no class '{word}'. {hint}")
        return found.pop()


ONE_CLASS = Classes(values=(0,), names=("known",), textual=True)  # of samples without labels


def one_class_labels(n_samples: int) -> EncodedLabels:
    """Return the labels of samples that have none, and so are all of one class."""
    return EncodedLabels(classes=ONE_CLASS, y=np.zeros(n_samples, np.int64))


def check_class_count(count: int, where: object) -> None:
    """Raise `InputError` if there are more classes than the limit."""
    if count > MAX_CLASSES:
        raise InputError(
            f"{where} has {count:,} different labels; the limit is {MAX_CLASSES:,} classes. "
            "Are these really the labels?"
        )


def _refuse_case_variants(names: Sequence[str], where: object, column: str | None) -> None:
    first_spelling: dict[str, str] = {}
    for name in names:
        if len(name) <= 1:  # "a" and "A" are often two classes, as in letter recognition
            continue
        first = first_spelling.setdefault(name.casefold(), name)
        if first != name:
            advice = f"pass {spell_option('categories', column)}" if column else "rename one"
            raise InputError(
                f"{where} has the labels '{first}' and '{name}'. "
                f"Spell them alike if they are one class, or {advice}."
            )
