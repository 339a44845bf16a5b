"""How long-running work reports its choices and its progress."""

import logging
import sys
from collections.abc import Callable

from nusa.support.errors import printable

ProgressCallback = Callable[[int, int], None]  # called with the steps done and the steps in all

BAR_DELAY_SECONDS = 3  # quicker work shows no bar
REFRESH_SECONDS_IN_TERMINAL = 0.1
REFRESH_SECONDS_IN_LOG = 5


class ProgressLogger:
    """Receives messages and progress. This base class discards them: subclass it to show them."""

    def warning(self, message: str) -> None:
        """Report a choice that was made for the user, such as a column that was left out.

        Parameters
        ----------
        message : str
            One or two sentences, with the option that changes the choice.
        """

    def info(self, message: str) -> None:
        """Report what is being done.

        Parameters
        ----------
        message : str
            One or two sentences.
        """

    def progress(self, title: str) -> ProgressCallback:
        """Begin a long step.

        Parameters
        ----------
        title : str
            The name of the step.

        Returns
        -------
        callable
            Is called as `callback(done, total)` while the step runs.
        """
        return lambda done, total: None


class PythonLogger(ProgressLogger):
    """Sends messages to the `logging` logger "nusa", and shows progress with tqdm."""

    def warning(self, message: str) -> None:
        """Log at the level WARNING."""
        logging.getLogger("nusa").warning(printable(message))

    def info(self, message: str) -> None:
        """Log at the level INFO."""
        logging.getLogger("nusa").info(printable(message))

    def progress(self, title: str) -> ProgressCallback:
        """Show a progress bar, if the step takes more than a few seconds."""
        from tqdm import tqdm

        in_terminal = sys.stderr is not None and sys.stderr.isatty()
        refresh = REFRESH_SECONDS_IN_TERMINAL if in_terminal else REFRESH_SECONDS_IN_LOG
        bar = tqdm(desc=printable(title), delay=BAR_DELAY_SECONDS, mininterval=refresh, leave=False)

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if done >= total:
                bar.close()

        return update


SILENT = ProgressLogger()
DEFAULT_LOGGER = PythonLogger()
