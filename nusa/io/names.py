"""Compare names as people mean them."""

import unicodedata


def tidy(name: str) -> str:
    """A name without stray spaces, and with accents in one form: macOS stores them apart."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def folded(name: str) -> str:
    """A tidy name without regard to letter case."""
    return tidy(name).casefold()
