"""The names of classes and methods as a page shows them: short, but never two alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, count

from nusa.support.errors import format_names

# Sizes are in characters.
MAX_LABEL_LENGTH = 24
KEPT_SUFFIX_LENGTH = 8  # at the end of a shortened name, where variants differ
KEPT_PREFIX_LENGTH = 5  # at its start, if its middle must be shown
MAX_LIST_LENGTH = 120


def shorten(name: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return the name, with an ellipsis in its middle if it is longer than `max_length`."""
    if len(name) <= max_length:
        return name
    suffix = f"…{name[-KEPT_SUFFIX_LENGTH:]}"
    return name[: max_length - len(suffix)] + suffix


def shorten_all(names: Iterable[str], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Return the names shortened. Those that would become alike keep the part where they differ."""
    names = list(names)
    labels = [shorten(name, max_length) for name in names]
    n_uses = Counter(labels)
    for index, name in enumerate(names):
        if n_uses[labels[index]] > 1 and len(name) > max_length:
            shared = [_common_prefix_length(name, other) for other in names if other != name]
            labels[index] = _shorten_around(name, max(shared, default=0), max_length)
    return distinct_names(labels)


def _common_prefix_length(first: str, second: str) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def _shorten_around(name: str, position: int, max_length: int) -> str:
    """Return the start of the name, and as much as fits around `position`."""
    prefix = f"{name[:KEPT_PREFIX_LENGTH]}…"
    width = max_length - len(prefix)
    start = min(position - width // 2, len(name) - width)
    label = name if start <= len(prefix) else prefix + name[start:]
    return label if len(label) <= max_length else f"{label[: max_length - 1]}…"


def distinct_names(names: Sequence[str], reserved: Sequence[str] = ()) -> list[str]:
    """Return the names, with "(2)", "(3)", … after each that is reserved or was used before."""
    distinct: list[str] = []
    for name in names:
        numbered = (f"{name} ({number})" for number in count(2))
        taken = {*reserved, *distinct}
        if name in taken:
            distinct.append(next(each for each in numbered if each not in {*taken, *names}))
        else:
            distinct.append(name)
    return distinct


def abridge(names: Sequence[str]) -> str:
    """Return as many of the names as fit into a line or two, and how many more there are."""
    lengths = accumulate(len(f"{name}, ") for name in names)
    n_listed = max(1, sum(length <= MAX_LIST_LENGTH for length in lengths))
    return format_names(names, limit=n_listed)
