"""The error that stands for a user's mistake."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, row, column or option, and the way out."""


def nearest_hint(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the choice nearest to a mistyped word, or lists the choices."""
    names = list(choices)
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
