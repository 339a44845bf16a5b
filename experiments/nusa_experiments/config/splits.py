"""Choose the class splits of a run: which classes are known, and which are held out as unknown."""

import math
import random
from collections import Counter
from itertools import combinations, islice

from nusa.data.classes import Classes, ClassSplit
from nusa.settings.settings import SELECTORS, Selection
from nusa.support.errors import InputError, format_names, spell_option

MAX_SPLITS = 100_000
MIN_KNOWN_CLASSES = 2  # unless the data has no more than two classes
DEFAULT_N_SPLITS = 20
DEFAULT_UNKNOWN_SHARE = 0.3
RETRIES_PER_UNIT_OF_NOISE = 20


def lists_splits(selection: Selection) -> bool:
    """Return whether the class splits are listed one by one, with `known` or `unknown`."""
    return bool(selection.known or selection.unknown)


def select_splits(
    selection: Selection, classes: Classes, seed: int = 0, has_ood_sets: bool = False
) -> list[ClassSplit]:
    """Return the selected class splits, each as the labels of its known classes.

    Listed splits keep their order. All others are in the order of `itertools.combinations`.

    Parameters
    ----------
    selection : Selection
        The options that choose the splits.
    classes : Classes
        The classes of the data.
    seed : int
        The seed for splits that are drawn at random.
    has_ood_sets : bool
        Whether there is an OOD set. Only then may every class be known.
    """
    selector = _selector_in_use(selection)
    if selection.first and selection.sample:
        raise InputError(f"Use either {spell_option('first')} or {spell_option('sample')}.")
    n_classes = len(classes.values)
    if n_classes == 1 and not has_ood_sets:
        raise InputError(
            "The data has one class, so no class can be held out as unknown. A comparison then "
            f"needs an OOD set: {spell_option('outside', 'NAME=PATH')}. Fitting a model does not."
        )

    if selector is None:
        if has_ood_sets:
            return [classes.values]
        n_splits = selection.first or selection.sample or DEFAULT_N_SPLITS
        return _balanced_splits(classes.values, min(n_splits, MAX_SPLITS), seed)

    if lists_splits(selection):
        splits = _listed_splits(selection, classes, selector)
        for split in splits:
            _check_n_known(len(split), n_classes, has_ood_sets, selector)
        return splits

    sizes = _split_sizes(selection, n_classes)
    for n_known in sizes:
        _check_n_known(n_known, n_classes, has_ood_sets, selector)
    _check_n_splits(selection, sizes, n_classes, selector)
    return [
        split
        for n_known in sizes
        for split in _splits_of_size(selection, classes.values, n_known, seed)
    ]


def _selector_in_use(selection: Selection) -> str | None:
    """Return the one option that selects the splits, spelled for a message, or None."""
    given = [spell_option(name) for name in SELECTORS if _is_given(getattr(selection, name))]
    if len(given) > 1:
        choices = format_names(map(spell_option, SELECTORS))
        raise InputError(
            f"Choose the class splits with one of {choices}, not with {' and '.join(given)}."
        )
    return given[0] if given else None


def _is_given(value: object) -> bool:
    """Return whether a selector has a value. `n_known=0` has one, though it is falsy."""
    return value is not None and value is not False and value != ()


def _min_known(n_classes: int) -> int:
    """Return the fewest known classes that a split may have."""
    return MIN_KNOWN_CLASSES if n_classes > MIN_KNOWN_CLASSES else 1


def _check_n_known(n_known: int, n_classes: int, has_ood_sets: bool, selector: str) -> None:
    """Raise `InputError` if a split has too few known classes, or nothing unknown."""
    if n_known < _min_known(n_classes):
        raise InputError(
            f"{selector} leaves fewer than two known classes. The data has {n_classes} class(es)."
        )
    max_known = n_classes if has_ood_sets else n_classes - 1
    if n_known > max_known:
        raise InputError(f"{selector} leaves no unknown class. The data has {n_classes} class(es).")


def _check_n_splits(selection: Selection, sizes: range, n_classes: int, selector: str) -> None:
    """Raise `InputError` if there would be more than `MAX_SPLITS`, without listing them."""
    max_per_size = selection.first or selection.sample or math.inf
    n_splits = sum(min(math.comb(n_classes, n_known), max_per_size) for n_known in sizes)
    if n_splits > MAX_SPLITS:
        raise InputError(
            f"{selector} gives more than {MAX_SPLITS:,} splits of {n_classes} classes. "
            f"Draw fewer with {spell_option('sample', DEFAULT_N_SPLITS)}."
        )


def _listed_splits(selection: Selection, classes: Classes, selector: str) -> list[ClassSplit]:
    """Return the distinct splits that `known` or `unknown` lists."""
    if selection.first or selection.sample:
        raise InputError(
            f"{spell_option('first')} and {spell_option('sample')} do not go with {selector}."
        )
    splits = [classes.parse(names, selector) for names in selection.known]
    splits += [classes.others(classes.parse(names, selector)) for names in selection.unknown]
    return list(dict.fromkeys(splits))


def _split_sizes(selection: Selection, n_classes: int) -> range:
    """Return the numbers of known classes that `n_known`, `n_unknown` or `all` asks for."""
    if selection.n_known is not None:
        fewest = most = selection.n_known
    elif selection.n_unknown is not None:
        fewest = most = n_classes - selection.n_unknown
    else:
        fewest = _min_known(n_classes)
        most = max(n_classes - 1, fewest)
    return range(fewest, most + 1)


def _splits_of_size(
    selection: Selection, labels: ClassSplit, n_known: int, seed: int
) -> list[ClassSplit]:
    """Return the splits with `n_known` known classes: all, the first few, or a random sample."""
    if selection.sample and selection.sample < math.comb(len(labels), n_known):
        return _random_splits(labels, n_known, selection.sample, seed)
    return list(islice(combinations(labels, n_known), selection.first))


def _random_splits(labels: ClassSplit, n_known: int, n_splits: int, seed: int) -> list[ClassSplit]:
    """Return distinct random splits. A larger sample contains a smaller one, so runs can grow."""
    rng = random.Random(f"{seed} {n_known}")
    splits: set[ClassSplit] = set()
    while len(splits) < n_splits:
        splits.add(tuple(sorted(rng.sample(labels, n_known))))
    return sorted(splits)


def _balanced_splits(labels: ClassSplit, n_splits: int, seed: int) -> list[ClassSplit]:
    """Return splits in which about 30% of the classes are unknown, each about equally often."""
    n_unknown = max(1, round(DEFAULT_UNKNOWN_SHARE * len(labels)))
    if math.comb(len(labels), n_unknown) <= n_splits:
        return list(combinations(labels, len(labels) - n_unknown))

    rng = random.Random(seed)
    times_unknown = Counter[int]()
    splits: set[ClassSplit] = set()
    retries = 0
    while len(splits) < n_splits:
        # The classes that were unknown least often are next, and noise breaks ties.
        # The noise grows while that only gives splits that were already drawn.
        noise = 1 + retries / RETRIES_PER_UNIT_OF_NOISE
        order = sorted(labels, key=lambda label: times_unknown[label] + rng.random() * noise)
        split = tuple(sorted(order[n_unknown:]))
        if split in splits:
            retries += 1
        else:
            splits.add(split)
            times_unknown.update(order[:n_unknown])
            retries = 0
    return sorted(splits)
