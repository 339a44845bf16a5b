"""Write api.md from the numpydoc docstrings of the public names. `make docs` runs this."""

import inspect
import re
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cached_property
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import nusa
import nusa_experiments
from nusa.monitoring.evaluation import Evaluation
from nusa.monitoring.review import Review

INTRODUCTION = """# API reference

`make docs` writes this page from the docstrings. [The library](library.md) has longer examples."""
PACKAGES = (nusa, nusa_experiments)
LINE_LENGTH = 100
SECTION_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
# Each entry of these sections is "name : type". In the other two, the name is optional.
NAMED_SECTIONS = ("Parameters", "Attributes")
RESULT_SECTIONS = ("Returns", "Yields")


class Entry(NamedTuple):
    """One item of a section such as Parameters."""

    names: list[str]  # several, if they share a line such as "x, y : ndarray"
    type: str
    description: str


def public_objects() -> dict[str, Any]:
    """Return the public classes and functions by name."""
    exported = {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in PACKAGES
        for name in package.__all__
    }
    return exported | {"Evaluation": Evaluation, "Review": Review}  # which `Model` returns


def public_members(cls: type) -> dict[str, Any]:
    """Return a class's public methods and properties, except those inherited from a library."""
    package_names = [package.__name__ for package in PACKAGES]
    our_classes = [base for base in cls.__mro__ if base.__module__.split(".")[0] in package_names]
    members = {name: getattr(cls, name) for base in our_classes for name in vars(base)}
    return {name: member for name, member in members.items() if _is_public(name, member)}


def has_public_constructor(cls: type) -> bool:
    """Return whether users call the class with arguments. The dataclasses are only returned."""
    return inspect.isfunction(cls.__init__) and not is_dataclass(cls)


def parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Return the parameters of a function, method or class, without `self`."""
    every_parameter = inspect.signature(function).parameters.values()
    return [parameter for parameter in every_parameter if parameter.name != "self"]


def split_sections(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text before a docstring's first section, and each section's text by its title."""
    description, *titles_and_texts = SECTION_HEADING.split(docstring)
    titles = titles_and_texts[::2]
    texts = [text.strip() for text in titles_and_texts[1::2]]
    return description.strip(), dict(zip(titles, texts, strict=True))


def parse_entries(text: str) -> list[Entry]:
    """Return a section's entries. Each is an unindented line, then an indented description."""
    entries = []
    for item in re.split(r"\n(?=\S)", text):
        first_line, _, description = item.partition("\n")
        names, _, type_text = first_line.partition(" : ")
        entries.append(
            Entry(
                names=names.split(", "), type=type_text, description=" ".join(description.split())
            )
        )
    return entries


def reference() -> str:
    """Return the text of api.md."""
    objects = public_objects()
    parts = [INTRODUCTION, _format_index(objects)]
    for name, value in objects.items():
        parts.append(_format_object(f"## `{name}`", name, value))
        if inspect.isclass(value) and value is not nusa.Dataset:  # which users only pass on
            for member_name, member in public_members(value).items():
                title = f"{value.__name__}.{member_name}"
                parts.append(_format_object(f"### `{title}`", title, member))
    return "\n\n".join(parts) + "\n"


def _is_public(name: str, member: Any) -> bool:
    is_generated = re.fullmatch(r"set_\w+_request", name)  # by scikit-learn, in every subclass
    if name.startswith("_") or is_generated:
        return False
    if not (inspect.isroutine(member) or isinstance(member, property | cached_property)):
        return False
    return ":meta private:" not in (inspect.getdoc(member) or "")


def _format_index(objects: dict[str, Any]) -> str:
    lines = ["| Name | Summary |", "|---|---|"]
    for name, value in objects.items():
        anchor = name.replace(".", "").lower()
        summary = inspect.getdoc(value).splitlines()[0]
        lines.append(f"| [`{name}`](#{anchor}) | {summary} |")
    return "\n".join(lines)


def _format_object(heading: str, name: str, value: Any) -> str:
    parts = [heading]
    if has_public_constructor(value) if inspect.isclass(value) else callable(value):
        parts.append(_format_signature(name, value))
    description, sections = split_sections(inspect.getdoc(value))
    parts.append(description)
    for title, text in sections.items():
        parts += [f"**{title}**", _format_section(title, text)]
    return "\n\n".join(parts)


def _format_signature(name: str, function: Callable[..., Any]) -> str:
    """Return a code block with the signature. The types are left to the Parameters section."""
    untyped = [parameter.replace(annotation=parameter.empty) for parameter in parameters(function)]
    text = name + str(inspect.Signature(untyped))
    text = re.sub(r"=<[^>]+>", "=...", text)  # such a default would show a memory address
    # The tests run each block that is marked "python", and a signature cannot be run.
    return f"```py\n{_wrap(text, indent='    ')}\n```"


def _format_section(title: str, text: str) -> str:
    if title == "Examples":
        return f"```pycon\n{text}\n```"
    if title in (*NAMED_SECTIONS, *RESULT_SECTIONS, "Raises", "See Also"):
        return "\n".join(_format_entry(title, entry) for entry in parse_entries(text))
    return text


def _format_entry(title: str, entry: Entry) -> str:
    names = ", ".join(f"`{name}`" for name in entry.names)
    description = entry.description
    if title == "See Also":  # its entries are "name : description"
        label = names
        description = f"{entry.type} {description}".strip()
    elif entry.type:
        label = f"{names} (*{entry.type}*)"
    elif title in RESULT_SECTIONS:  # only a type
        label = f"*{', '.join(entry.names)}*"
    else:
        label = names
    return _wrap(f"- {label}: {description}" if description else f"- {label}", indent="  ")


def _wrap(text: str, indent: str) -> str:
    return fill(
        text, LINE_LENGTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
