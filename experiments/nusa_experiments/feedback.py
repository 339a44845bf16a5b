"""How long work tells its caller what is going on."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # done, total


class Feedback:
    """Says nothing. The command line has a subclass that prints."""

    def say(self, message: str) -> None:
        """Tell the user one thing."""

    def stage(self, title: str) -> Progress:
        """Begin a long step, and return the function that reports its progress."""
        return lambda done, total: None


SILENT = Feedback()
