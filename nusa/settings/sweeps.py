"""Parameter sweeps: the value `{sweep: [1, 5, 50]}` makes one variant of a method per value."""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from nusa.detectors.registry import METHODS
from nusa.settings.user_methods import is_user_method
from nusa.support.errors import InputError

MAX_VARIANTS = 1000

ParametersByMethod = Mapping[str, Mapping[str, Any]]  # the setting `parameters`


class ExpandedSweeps(NamedTuple):
    """The setting `parameters` with its sweeps written out."""

    parameters: dict[str, dict[str, Any]]  # has an entry for each variant, and no sweeps
    variants: dict[str, list[str]]  # for example, "knn": ["knn[n_neighbors=1]", ...]


def expand_sweeps(parameters: ParametersByMethod) -> ExpandedSweeps:
    """Return the setting `parameters` with a variant for each combination of swept values."""
    expanded = ExpandedSweeps(parameters={}, variants={})
    for name, values in parameters.items():
        grid = {
            key: _swept_values(name, key, value)
            for key, value in values.items()
            if isinstance(value, Mapping) and "sweep" in value
        }
        fixed = {key: value for key, value in values.items() if key not in grid}
        expanded.parameters[name] = fixed
        if grid:
            variants = _make_variants(name, fixed, grid)
            expanded.parameters.update(variants)
            expanded.variants[name] = list(variants)
    return expanded


def is_swept(name: str) -> bool:
    """Return whether a name is that of a sweep's variant, such as `knn[n_neighbors=5]`."""
    return "=" in name.partition("[")[2]


def _swept_values(name: str, key: str, sweep: Mapping[str, Any]) -> Sequence[Any]:
    values = sweep["sweep"]
    if len(sweep) > 1 or not isinstance(values, list | tuple) or not values:
        raise InputError(f"parameters of {name}: write {key} as {{sweep: [1, 5, 50]}}.")
    return values


def _make_variants(
    name: str, fixed: dict[str, Any], grid: dict[str, Sequence[Any]]
) -> dict[str, dict[str, Any]]:
    """Return the name and the parameters of each point of the grid."""
    if math.prod(map(len, grid.values())) > MAX_VARIANTS:
        raise InputError(
            f"parameters of {name}: a sweep may have at most {MAX_VARIANTS:,} variants."
        )
    if name in METHODS or is_user_method(name):
        fixed = {"method": name} | fixed
    variants = {}
    for values in product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        suffix = " ".join(f"{key}={_format_value(value)}" for key, value in point.items())
        variants[f"{name}[{suffix}]"] = fixed | point
    return variants


def _format_value(value: Any) -> str:
    if isinstance(value, str):
        return value
    # No commas, because they separate the names in --methods.
    return json.dumps(value, separators=(" ", ":"), default=str)
