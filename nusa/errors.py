"""The error that stands for a user's mistake, and how its message names an option."""

import difflib
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_AS_FLAGS = ContextVar("as_flags", default=False)


class InputError(ValueError):
    """Bad input. The message names the file, row, column or option, and the way out."""


class UnsuitableError(InputError):
    """A method cannot suit data of this size. A study skips it."""


def option(name: str, value: object = None) -> str:
    """An option as the user would write it: `drop='id'` in Python, `--drop id` in a command."""
    if not _AS_FLAGS.get():
        return f"{name}={'' if value is None else repr(value)}"
    flag = f"--{name.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def options_as_flags() -> Iterator[None]:
    """Within this, messages speak to the user of a command."""
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice nearest to a mistyped word, or lists the choices."""
    names = list(choices)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {listed(names, 30)}."


def listed(names: Iterable[object], most: int = 8) -> str:
    """Names for a message, cut short if there are many."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")
