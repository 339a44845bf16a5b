"""The errors for a user's mistakes, and helpers for their messages."""

import difflib
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_CHOICES_LISTED = 30
MAX_QUOTED_ERROR_LENGTH = 200
# What a terminal obeys: control characters but tab and line feed, and changes of text direction.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_AS_FLAGS = ContextVar("as_flags", default=False)


class InputError(ValueError):
    """Bad input. The message names the file, row, column or option, and how to fix it."""

    def __str__(self) -> str:
        """Return the message, which is safe to print whatever data it quotes."""
        return printable(super().__str__())


class UnsuitableError(InputError):
    """A method cannot work on data of this size. A comparison of methods skips it."""


def printable(text: str) -> str:
    """Return the text with its control characters spelled out, so that a terminal shows them."""
    return CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spell_option(name: str, value: object = None) -> str:
    """Return an option as the user writes it: `drop='id'` in Python, `--drop id` in a command."""
    if not _AS_FLAGS.get():
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = f"--{name.replace('_', '-')}"
    if value is None or value is True:
        return flag
    return f"{flag} {shlex.quote(str(value))}"


@contextmanager
def options_as_flags() -> Iterator[None]:
    """Make `spell_option` write command-line flags within this block."""
    token = _AS_FLAGS.set(True)
    try:
        yield
    finally:
        _AS_FLAGS.reset(token)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice nearest to a mistyped word, or lists them all."""
    names = list(choices)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {format_names(names, MAX_CHOICES_LISTED)}."


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 seed" or "3 seeds"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Iterable[object], limit: int = 8) -> str:
    """Return the names separated by commas; of those past `limit`, only their number."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:limit])
    if len(texts) > limit:
        return f"{shown} and {len(texts) - limit:,} more"
    return shown


def summarize_error(error: BaseException) -> str:
    """Return the start of another library's long error message, to quote in ours."""
    return str(error).strip()[:MAX_QUOTED_ERROR_LENGTH]
