"""How long work tells its caller what is going on."""

import logging
import sys
from collections.abc import Callable

Progress = Callable[[int, int], None]  # done, total


class Feedback:
    """Says nothing. Python users get `Logged`, and the command has a subclass that prints."""

    def say(self, message: str) -> None:
        """Tell the user of a choice that was made for them."""

    def status(self, message: str) -> None:
        """Tell the user what is being done."""

    def stage(self, title: str) -> Progress:
        """Begin a long step, and return the function that reports its progress."""
        return lambda done, total: None


class Logged(Feedback):
    """Speaks through the logger `nusa`, and shows a bar for a step that takes a while."""

    def say(self, message: str) -> None:
        logging.getLogger("nusa").warning(message)

    def status(self, message: str) -> None:
        logging.getLogger("nusa").info(message)

    def stage(self, title: str) -> Progress:
        from tqdm import tqdm

        pause = 0.1 if sys.stderr and sys.stderr.isatty() else 5  # a notebook, or a log
        bar = tqdm(desc=title, delay=3, mininterval=pause, leave=False)

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if done >= total:
                bar.close()

        return update


SILENT, LOGGED = Feedback(), Logged()
