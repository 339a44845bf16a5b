"""nusa methods"""


def command() -> None:
    """List the methods and their sources.

    \b
    Example:
      nusa methods
    """
    from nusa.detectors.registry import METHODS, PAPER_METHODS, detector_class
    from nusa_cli.terminal import print_table

    rows = []
    for name in METHODS:
        cls = detector_class(name)
        use = "default" if name in PAPER_METHODS else "fit only" if cls.needs_outliers else ""
        rows.append([name + " *" * cls.offers("state"), use, cls.source])
    print_table(["Method", "Use", "Source"], rows, text=3)
    print("\n* can be saved by `nusa fit`. Add your own with --methods ./mine.py:Score.")
