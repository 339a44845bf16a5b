"""Choose the known/unknown splits of a run."""

import hashlib
import math
import random
from itertools import combinations, islice

from nusa.errors import InputError
from nusa_experiments.data.classes import Classes, Split
from nusa_experiments.data.limits import MAX_SPLITS
from nusa_experiments.settings import SELECTORS, Settings


def split_seed(seed: int, split: Split) -> int:
    """The seed of every random stream of one (seed, split)."""
    return int.from_bytes(hashlib.sha256(repr((seed, split)).encode()).digest()[:4]) // 2


def names_splits(settings: Settings) -> bool:
    """Whether the splits are given one by one; their raw scores are then stored."""
    return bool(settings.known or settings.unknown)


def select_splits(settings: Settings, classes: Classes) -> list[Split]:
    """The splits that the settings select, in the order of `itertools.combinations`."""
    n = len(classes.values)
    given = [
        f"--{name.replace('_', '-')}" for name in SELECTORS if _is_set(getattr(settings, name))
    ]
    if len(given) != 1:
        raise InputError(
            "Choose the splits with one of --known, --unknown, --n-known, --n-unknown and --all"
            + (f", not with {' and '.join(given)}." if given else ".")
        )
    if settings.first and settings.sample:
        raise InputError("Use either --first or --sample.")
    if n < 3:
        raise InputError(f"A study needs two known classes and an unknown one; the data has {n}.")
    if names_splits(settings):
        if settings.first or settings.sample:
            raise InputError(f"--first and --sample do not go with {given[0]}.")
        splits = [classes.parse(words, "--known") for words in settings.known]
        splits += [classes.others(classes.parse(w, "--unknown")) for w in settings.unknown]
        for split in splits:
            _check_size(len(split), n, given[0])
        return list(dict.fromkeys(splits))

    sizes = range(2, n)
    if not settings.all:
        k = n - (settings.n_unknown or 0) if settings.n_known is None else settings.n_known
        _check_size(k, n, given[0])
        sizes = range(k, k + 1)
    most = settings.first or settings.sample or MAX_SPLITS + 1
    if sum(min(math.comb(n, k), most) for k in sizes) > MAX_SPLITS:
        raise InputError(
            f"{given[0]} gives more than {MAX_SPLITS:,} splits of {n} classes. "
            "Draw fewer with --sample N."
        )
    splits = []
    for k in sizes:
        if settings.sample and settings.sample < math.comb(n, k):
            splits += _sample(classes.values, k, settings.sample, settings.division_seed)
        else:
            splits += islice(combinations(classes.values, k), most)
    return splits


def _is_set(selector: object) -> bool:
    return selector is not None and selector is not False and selector != ()


def _check_size(n_known: int, n_classes: int, option: str) -> None:
    if n_known < 2:
        raise InputError(f"{option} leaves fewer than two known classes, of {n_classes}.")
    if n_known >= n_classes:
        raise InputError(f"{option} leaves no unknown class, of {n_classes}.")


def _sample(values: Split, k: int, count: int, seed: int) -> list[Split]:
    """Distinct random splits. A larger sample holds the smaller one, so it extends a run."""
    rng = random.Random(f"{seed} {k}")
    drawn: set[Split] = set()
    while len(drawn) < count:
        drawn.add(tuple(sorted(rng.sample(values, k))))
    return sorted(drawn)
