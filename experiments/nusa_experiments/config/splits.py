"""Choose the known/unknown splits of a run."""

import math
import random
from collections import Counter
from itertools import combinations, islice

from nusa.data.classes import Classes, ClassSplit
from nusa.settings.settings import SELECTORS, Selection
from nusa.support.errors import InputError, format_names, spell_option

MAX_SPLITS = 100_000
HIDDEN_SHARE, USUAL_SPLITS = 0.3, 20


def names_splits(selection: Selection) -> bool:
    """Whether the splits are given one by one."""
    return bool(selection.known or selection.unknown)


def select_splits(
    selection: Selection, classes: Classes, seed: int = 0, has_outside: bool = False
) -> list[ClassSplit]:
    """The splits that are selected, in the order of `itertools.combinations`."""
    n = len(classes.values)
    given = [spell_option(name) for name in SELECTORS if _is_set(getattr(selection, name))]
    if len(given) > 1:
        choices = format_names(map(spell_option, SELECTORS))
        raise InputError(
            f"Choose the splits with one of {choices}, not with {' and '.join(given)}."
        )
    if selection.first and selection.sample:
        raise InputError(f"Use either {spell_option('first')} or {spell_option('sample')}.")
    if n == 1 and not has_outside:
        raise InputError(
            "The data has one class, so none can be hidden, and a study needs an outside set: "
            f"{spell_option('outside', 'NAME=PATH')}. Fitting needs none."
        )
    most = selection.first or selection.sample
    if not given:
        return [classes.values] if has_outside else _balanced(classes.values, most, seed)

    def check_size(k: int) -> None:
        if k < min(2, max(n - 1, 1)):
            raise InputError(f"{given[0]} leaves fewer than two known classes, of {n}.")
        if k > n or (k == n and not has_outside):
            raise InputError(f"{given[0]} leaves no unknown class, of {n}.")

    if names_splits(selection):
        if most:
            raise InputError(
                f"{spell_option('first')} and {spell_option('sample')} do not go with {given[0]}."
            )
        splits = [classes.parse(words, given[0]) for words in selection.known]
        splits += [classes.others(classes.parse(words, given[0])) for words in selection.unknown]
        for split in splits:
            check_size(len(split))
        return list(dict.fromkeys(splits))

    sizes = range(2, n) or range(1, 2)
    if not selection.all:
        k = n - (selection.n_unknown or 0) if selection.n_known is None else selection.n_known
        check_size(k)
        sizes = range(k, k + 1)
    if sum(min(math.comb(n, k), most or MAX_SPLITS + 1) for k in sizes) > MAX_SPLITS:
        raise InputError(
            f"{given[0]} gives more than {MAX_SPLITS:,} splits of {n} classes. "
            f"Draw fewer with {spell_option('sample', 20)}."
        )
    splits = []
    for k in sizes:
        if selection.sample and selection.sample < math.comb(n, k):
            splits += _sample(classes.values, k, selection.sample, seed)
        else:
            splits += islice(combinations(classes.values, k), most)
    return splits


def _balanced(values: ClassSplit, count: int | None, seed: int) -> list[ClassSplit]:
    """Splits that hide about 30% of the classes, each about equally often."""
    hidden, count = (
        max(1, round(HIDDEN_SHARE * len(values))),
        min(count or USUAL_SPLITS, MAX_SPLITS),
    )
    if math.comb(len(values), hidden) <= count:
        return list(combinations(values, len(values) - hidden))
    rng, times, drawn, repeats = random.Random(seed), Counter[int](), set[ClassSplit](), 0
    while len(drawn) < count:
        # Those hidden least often come first. More chance gets past the splits already drawn.
        order = sorted(values, key=lambda value: times[value] + rng.random() * (1 + repeats / 20))
        if (split := tuple(sorted(order[hidden:]))) in drawn:
            repeats += 1
        else:
            drawn.add(split)
            times.update(order[:hidden])
            repeats = 0
    return sorted(drawn)


def _is_set(selector: object) -> bool:
    return selector is not None and selector is not False and selector != ()


def _sample(values: ClassSplit, k: int, count: int, seed: int) -> list[ClassSplit]:
    """Distinct random splits. A larger sample holds the smaller one, so it extends a run."""
    rng = random.Random(f"{seed} {k}")
    drawn: set[ClassSplit] = set()
    while len(drawn) < count:
        drawn.add(tuple(sorted(rng.sample(values, k))))
    return sorted(drawn)
