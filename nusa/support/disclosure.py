"""What a stored part shows of the data that it was fitted on. Each part states its own."""

from typing import Literal, NamedTuple

# From the least to the most: averages and fitted weights; cells that are not joined into samples;
# averages of a few samples; whatever a part of the user's holds; the samples themselves.
DisclosureLevel = Literal["summaries", "single values", "mixtures", "unknown", "samples"]


class Disclosure(NamedTuple):
    """A part's statement, which it keeps in its attribute `disclosure`."""

    level: DisclosureLevel
    text: str


UNDESCRIBED = Disclosure("unknown", "It does not say. Assume that it holds training samples.")


def disclosure_of(part: object) -> Disclosure:
    """Return a part's statement. One that it inherits counts only if it stores nothing more."""
    for cls in type(part).__mro__:
        if "disclosure" in vars(cls):
            return getattr(part, "disclosure")  # noqa: B009 (a part may be of any type)
        if {"stored_attributes", "state"} & vars(cls).keys():
            break
    return UNDESCRIBED
