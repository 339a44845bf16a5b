"""Normalise names and labels, so that those which look the same compare equal."""

import unicodedata


def normalize_text(text: str) -> str:
    """Return the text with single spaces between its words, in Unicode form NFC.

    macOS stores an accent apart from its letter, where other systems store one character.
    """
    return unicodedata.normalize("NFC", " ".join(text.split()))


def fold_case(text: str) -> str:
    """Return the normalised text in a form that ignores letter case."""
    return normalize_text(text).casefold()
