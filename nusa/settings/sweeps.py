"""`{sweep: [1, 5, 50]}` as a parameter's value makes a variant of its method for each."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from nusa.detectors.registry import METHODS
from nusa.support.errors import InputError

MAX_VARIANTS = 1000

Entries = dict[str, dict[str, Any]]


def expand_sweeps(
    parameters: Mapping[str, Mapping[str, Any]],
) -> tuple[Entries, dict[str, list[str]]]:
    """The setting `parameters` with an entry for each variant, and each swept name's variants."""
    entries: Entries = {}
    variants = {}
    for name, given in parameters.items():
        swept = {
            key: value
            for key, value in given.items()
            if isinstance(value, Mapping) and "sweep" in value
        }
        entries[name] = fixed = {key: value for key, value in given.items() if key not in swept}
        if not swept:
            continue
        lists = [_values(name, key, value) for key, value in swept.items()]
        if math.prod(map(len, lists)) > MAX_VARIANTS:
            raise InputError(f"parameters of {name}: a sweep may have {MAX_VARIANTS:,} variants.")
        base = {"method": name} if name in METHODS or ".py:" in name else {}
        found = {}
        for values in product(*lists):
            chosen = dict(zip(swept, values, strict=True))
            words = " ".join(f"{key}={_written(value)}" for key, value in chosen.items())
            found[f"{name}[{words}]"] = base | fixed | chosen
        entries |= found
        variants[name] = list(found)
    return entries, variants


def is_swept(name: str) -> bool:
    """Whether a method's name is that of a sweep's variant."""
    return "[" in name and "=" in name.partition("[")[2]


def _values(name: str, key: str, sweep: Mapping[str, Any]) -> Sequence[Any]:
    if len(sweep) > 1 or not isinstance(sweep["sweep"], list | tuple) or not sweep["sweep"]:
        raise InputError(f"parameters of {name}: write {key} as {{sweep: [1, 5, 50]}}.")
    return sweep["sweep"]


def _written(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, separators=(" ", ":"), default=str)
    )
