"""How long-running work reports its choices and its progress."""

import logging
import sys
from collections.abc import Callable

from nusa.support.errors import printable

# Called with the steps done, and the steps in all or None while that is unknown.
ProgressCallback = Callable[[int, int | None], None]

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
            Is called as `callback(done, total)` while the step runs. `total` is None while it is
            unknown, as for a file that is read in batches.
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

        def update(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)
            if total is not None and done >= total:
                bar.close()

        return update


class RunningCount(ProgressLogger):
    """Shows the progress of consecutive batches as one step of another logger."""

    def __init__(self, logger: ProgressLogger, title: str, total: int | None) -> None:
        self._logger = logger
        self._update = logger.progress(title)
        self._total = total
        self._n_before = 0  # the samples in earlier batches
        self._n_in_batch = 0

    def begin_batch(self, n_samples: int) -> None:
        """Count the last batch as done, and begin one of this size."""
        self._n_before += self._n_in_batch
        self._n_in_batch = n_samples
        self._update(self._n_before, self._total)

    def finish(self) -> None:
        """End the step, whose total is now known."""
        n_done = self._n_before + self._n_in_batch
        self._update(n_done, n_done)

    def warning(self, message: str) -> None:
        """Pass the message on."""
        self._logger.warning(message)

    def info(self, message: str) -> None:
        """Pass the message on."""
        self._logger.info(message)

    def progress(self, title: str) -> ProgressCallback:
        """Return a callback for the current batch, or for the part of it that is left to do."""

        def update(done: int, total: int | None) -> None:
            n_left = (total or self._n_in_batch) - done
            self._update(self._n_before + self._n_in_batch - n_left, self._total)

        return update


SILENT = ProgressLogger()
DEFAULT_LOGGER = PythonLogger()
