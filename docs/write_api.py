"""Write api.md from the docstrings of the public names: `make docs`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import nusa
import nusa_experiments
from nusa.monitoring.review import Review

OPENING = """# API reference

Made from the docstrings by `make docs`. [The library](library.md) has examples.
"""
OURS = ("nusa", "nusa_experiments")


def signature(name, function):
    """Without types, which the docstrings say in words."""
    whole = inspect.signature(function)
    shown = [
        parameter.replace(annotation=parameter.empty)
        for parameter in whole.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    text = str(whole.replace(parameters=shown, return_annotation=whole.empty))
    return name + re.sub(r"=<[^>]+>", "=…", text)


def entry(level, title, value):
    text = re.sub("(?m)^>>> ", "    ", inspect.getdoc(value) or "")
    return f"{'#' * level} `{title}`\n\n{text}\n"


def members(cls):
    """The documented methods and properties that this project defines for a class."""
    owners = [base for base in cls.__mro__ if base.__module__.split(".")[0] in OURS]
    for name in dict.fromkeys(name for owner in owners for name in vars(owner)):
        value = getattr(cls, name, None)
        if name.startswith("_") or name.startswith("set_") or not inspect.getdoc(value):
            continue
        if isinstance(value, property | cached_property):
            yield entry(3, f"{cls.__name__}.{name}", value)
        elif inspect.isroutine(value):
            yield entry(3, signature(f"{cls.__name__}.{name}", value), value)


def reference():
    packages = nusa, nusa_experiments
    public = {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}
    parts = [OPENING]
    for name, value in (public | {"Review": Review}).items():
        built = value in (nusa.NuSAClassifier, nusa.OpenSetClassifier, nusa.WithNuSA)
        parts.append(
            entry(2, signature(name, value) if built or inspect.isroutine(value) else name, value)
        )
        if inspect.isclass(value) and value is not nusa.Dataset:  # which is only handed on
            parts += members(value)
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
