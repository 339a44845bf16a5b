"""Recognise columns that identify people, even where each person has many rows.

A model stores its categories as text, so such a column would travel with the model file.
"""

import re
from collections.abc import Sequence

from nusa.io.names import split_words

MIN_IDENTIFIER_SHARE = 0.5  # of the distinct texts

_FORMS = (
    r".*[^@\s]@[^@\s]+\.[a-z]{2,}\W*",  # an e-mail address
    r"\{?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?",  # a UUID
    r"[0-9a-f]{32,}",  # a hash
    r"\+\d{1,3}[-. (]+\d[-. ()\d]{6,}|\(?\d{3}\)?[-. ]\d{3}[-.]\d{4}",  # a telephone number
    r"((25[0-5]|2[0-4]\d|1?\d?\d)(\.(?!$)|$)){4}",  # an IP address
    r"\d{3}-\d\d-\d{4}",  # a US social security number
    r"[a-z]{2}\d\d( ?[a-z\d]{4})( ?\d{4}){2,6}( ?[a-z\d]{1,3})?",  # an IBAN
)
IDENTIFIER = re.compile("|".join(_FORMS), re.IGNORECASE)
MAX_IDENTIFIER_LENGTH = 320

_PERSON = (
    "(patient|customer|client|user|person|employee|member|subject|student|participant|account)"
)
PERSONAL_NUMBER_NAME = re.compile(
    rf"{_PERSON} ?(id|no|nr|number)|ssn|mrn|iban|(tele)?phone( number| no)?"
)
PERSONAL_TEXT_NAME = re.compile(
    rf"{PERSONAL_NUMBER_NAME.pattern}|{_PERSON}( ?name)?|(first|last|full|sur) ?name|name"
    r"|e ?mail( address)?|(street |home |ip )?address"
)


def are_identifiers(texts: Sequence[str]) -> bool:
    """Return whether distinct texts are mostly e-mail addresses, telephone numbers or the like."""
    short = [text for text in texts if len(text) <= MAX_IDENTIFIER_LENGTH]
    n_matches = sum(bool(IDENTIFIER.fullmatch(text)) for text in short)
    return n_matches >= MIN_IDENTIFIER_SHARE * len(texts)


def names_people(name: str, *, is_numeric: bool) -> bool:
    """Return whether a column's name says that it identifies people, as "patient_id" does."""
    pattern = PERSONAL_NUMBER_NAME if is_numeric else PERSONAL_TEXT_NAME
    return bool(pattern.fullmatch(split_words(name)))
