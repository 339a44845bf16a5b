"""Write detectors.md from the registry and the detectors' docstrings. `make docs` runs this.

Sphinx's autodoc cannot do it: the page goes by the methods' names, and has the defaults of their
pydantic parameters and their tuning grids.
"""

import inspect
import json
from pathlib import Path

from numpydoc.docscrape import NumpyDocString

from nusa.classifiers.training import NetworkHyperparameters
from nusa.detectors.base import Savable
from nusa.detectors.registry import METHODS, detector_class

INTRODUCTION = """# Detector reference

Each method's source, formula and parameters. `make docs` writes this page from the docstrings.
[Methods](methods.md) compares them, and [settings](settings.md#parameters) says how to set one."""
NETWORK_SECTION = "The paper's network"


def parameter_descriptions(*classes: type) -> dict[str, str]:
    """Return what the docstrings of these classes and their bases say of each parameter."""
    descriptions: dict[str, str] = {}
    for cls in classes:
        for base in cls.__mro__:
            sections = NumpyDocString(inspect.cleandoc(base.__doc__ or ""))
            for entry in sections["Parameters"] or sections["Attributes"]:
                for name in entry.name.split(", "):
                    descriptions.setdefault(name, " ".join(" ".join(entry.desc).split()))
    return descriptions


def reference() -> str:
    """Return the text of detectors.md."""
    network_table = _parameter_table(
        NetworkHyperparameters().model_dump(mode="json"),
        parameter_descriptions(NetworkHyperparameters),
    )
    parts = [INTRODUCTION, *map(_format_method, METHODS), f"## {NETWORK_SECTION}", network_table]
    return "\n\n".join(parts) + "\n"


def _format_method(name: str) -> str:
    cls = detector_class(name)
    sections = NumpyDocString(inspect.getdoc(cls))
    description = "\n".join([*sections["Summary"], "", *sections["Extended Summary"]]).strip()
    saving = "`nusa fit` can save it." if issubclass(cls, Savable) else "It cannot be saved."
    # In reStructuredText "::" announces an indented formula, which Markdown shows by its indent.
    parts = [f"## `{name}`", f"*{cls.source}.* {saving}", description.replace("::\n", ":\n")]

    defaults = cls.Parameters().model_dump(mode="json")
    if issubclass(cls.Parameters, NetworkHyperparameters):
        shared = NetworkHyperparameters().model_dump(mode="json")
        defaults = {
            key: value for key, value in defaults.items() if (key, value) not in shared.items()
        }
        parts.append("It also takes the parameters of [the network](#the-papers-network).")
    if defaults:
        parts.append(_parameter_table(defaults, parameter_descriptions(cls.Parameters, cls)))
    if cls.tuning_grid:
        grid = "; ".join(
            f"`{key}` {', '.join(map(json.dumps, values))}"
            for key, values in cls.tuning_grid.items()
        )
        parts.append(f"Its [tuning grid](baselines.md#tuning): {grid}.")
    return "\n\n".join(parts)


def _parameter_table(defaults: dict[str, object], descriptions: dict[str, str]) -> str:
    lines = ["| Parameter | Default | Meaning |", "|---|---|---|"]
    for name, default in defaults.items():
        lines.append(f"| `{name}` | `{json.dumps(default)}` | {descriptions.get(name, '')} |")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("detectors.md").write_text(reference(), encoding="utf-8")
