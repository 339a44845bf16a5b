"""Normalise names and labels, so that those which look the same compare equal."""

import re
import unicodedata

WORD_BREAK = re.compile(r"[\s_.-]+|(?<=[a-z])(?=[A-Z])")


def normalize_text(text: str) -> str:
    """Return the text with single spaces between its words, in Unicode form NFC.

    macOS stores an accent apart from its letter, where other systems store one character.
    """
    return unicodedata.normalize("NFC", " ".join(text.split()))


def fold_case(text: str) -> str:
    """Return the normalised text in a form that ignores letter case."""
    return normalize_text(text).casefold()


def split_words(name: str) -> str:
    """Return a name such as "patientID" or "patient_id" as lower-case words: "patient id"."""
    return fold_case(WORD_BREAK.sub(" ", name))
