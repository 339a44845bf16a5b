"""The command `nusa methods`."""

from nusa_cli.terminal import print_table

EXAMPLES = ("nusa methods",)


def command() -> None:
    """List the methods and their sources."""
    from nusa.detectors.base import LearnsFromOutliers, Savable
    from nusa.detectors.registry import (
        DEFAULT_METHOD,
        METHODS,
        PAPER_METHODS,
        detector_class,
        methods_that_are,
    )
    from nusa.settings.methods import SHORTLIST

    savable = methods_that_are(Savable)
    method_sets = {
        "default": [DEFAULT_METHOD],
        "paper": PAPER_METHODS,
        "shortlist": SHORTLIST,
        "fit only": methods_that_are(LearnsFromOutliers),
    }
    rows = []
    for name in METHODS:
        marked_name = f"{name} *" if name in savable else name
        sets = ", ".join(title for title, members in method_sets.items() if name in members)
        rows.append([marked_name, sets, detector_class(name).source])
    header = ["Method", "Sets", "Source"]
    print_table(header, rows, n_left_aligned=len(header))
    print("\n* can be saved by `nusa fit`. Add your own with --methods ./mine.py:Score.")
