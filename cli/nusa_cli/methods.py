"""nusa methods"""


def command() -> None:
    """List the methods and their sources.

    \b
    Example:
      nusa methods
    """
    from nusa.detectors.base import LearnsFromOutliers, Savable
    from nusa.detectors.registry import METHODS, PAPER_METHODS, detector_class
    from nusa.settings.methods import SHORTLIST
    from nusa_cli.terminal import print_table

    rows = []
    for name in METHODS:
        cls = detector_class(name)
        sets = ["paper"] * (name in PAPER_METHODS) + ["shortlist"] * (name in SHORTLIST)
        sets += ["fit only"] * issubclass(cls, LearnsFromOutliers)
        rows.append([name + " *" * issubclass(cls, Savable), ", ".join(sets), cls.source])
    print_table(["Method", "Sets", "Source"], rows, text=3)
    print("\n* can be saved by `nusa fit`. Add your own with --methods ./mine.py:Score.")
