"""Terminal output: messages and progress go to stderr, results to stdout."""

import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

import typer

from nusa.support.errors import printable
from nusa.support.files import allow_overwrite
from nusa.support.logger import ProgressCallback, ProgressLogger

if TYPE_CHECKING:
    from rich.progress import Progress

EXIT_FAILED = 1
EXIT_INTERRUPTED = 130  # the shell's convention for Ctrl-C
STOPPED = "Stopped."
STOPPED_WITHOUT_CHANGES = "Stopped. No file was changed."

LINE_WIDTH = 80
MAX_CLASSES_PRINTED = 30
SECONDS_BETWEEN_LOG_LINES = 30
SPEED_ESTIMATE_SECONDS = 300


class TerminalLogger(ProgressLogger):
    """Prints messages to stderr. Progress is a bar in a terminal, and occasional lines in a log."""

    def __init__(self) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bar: Progress | None = None

    def warning(self, message: str) -> None:
        """Print the message."""
        self._console.print(printable(message), soft_wrap=True)

    def info(self, message: str) -> None:
        """Print the message."""
        self.warning(message)

    def progress(self, title: str) -> ProgressCallback:
        """Show the progress of a new step, in place of the last one."""
        self.close()
        if self._console.is_terminal:
            return self._progress_bar(title)
        return self._progress_lines(title)

    def close(self) -> None:
        """Remove the progress bar, if there is one."""
        if self._bar:
            self._bar.stop()

    def _progress_bar(self, title: str) -> ProgressCallback:
        from rich import progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[eta_title]}"),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=SPEED_ESTIMATE_SECONDS,
        )
        self._bar = bar
        bar.start()

        def update(done: int, total: int | None) -> None:
            if not bar.tasks:  # work that was resumed must not count towards the speed
                eta_title = "" if total is None else "ETA"
                bar.add_task(printable(title), total=total, completed=done, eta_title=eta_title)
            bar.update(bar.task_ids[0], completed=done)

        return update

    def _progress_lines(self, title: str) -> ProgressCallback:
        started_at: float | None = None
        done_at_start = 0
        printed_at = time.monotonic()

        def update(done: int, total: int | None) -> None:
            nonlocal started_at, done_at_start, printed_at
            now = time.monotonic()
            if started_at is None:
                started_at = now
                done_at_start = done
            if now - printed_at < SECONDS_BETWEEN_LOG_LINES or done <= done_at_start:
                return
            printed_at = now
            if total is None:
                self.info(f"{title}: {done:,} so far")
            else:
                seconds_left = (now - started_at) * (total - done) / (done - done_at_start)
                eta = timedelta(seconds=round(seconds_left))
                self.info(f"{title}: {done:,} of {total:,}, ETA {eta}")

        return update


@contextmanager
def terminal_logger(on_interrupt: str) -> Iterator[TerminalLogger]:
    """Provide the logger for a command's work. On Ctrl-C, print `on_interrupt` and exit."""
    logger = TerminalLogger()
    try:
        yield logger
    except KeyboardInterrupt:
        logger.close()
        print(on_interrupt, file=sys.stderr)
        raise typer.Exit(EXIT_INTERRUPTED) from None
    finally:
        logger.close()


@contextmanager
def command_context(
    overwrite: bool, on_interrupt: str = STOPPED_WITHOUT_CHANGES
) -> Iterator[TerminalLogger]:
    """Provide `terminal_logger`, and apply `--overwrite` to each file written within the block."""
    with allow_overwrite(overwrite), terminal_logger(on_interrupt) as logger:
        yield logger


def describe_resuming(saved: str, has_redo: bool) -> str:
    """Return the message on Ctrl-C of a command that keeps what it has finished."""
    command = "the same command without --redo" if has_redo else "the same command"
    return f"Stopped. Finished {saved} are saved; {command} resumes."


def print_line(text: str = "") -> None:
    """Print to stdout. Escape codes, as in a label or a file's name, are shown and not obeyed."""
    print(printable(text))


def write_data(text: str) -> None:
    """Write to stdout: exactly to a file or a pipe, and without escape codes to a terminal."""
    sys.stdout.write(printable(text) if sys.stdout.isatty() else text)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], n_left_aligned: int = 1
) -> None:
    """Print a table. The first `n_left_aligned` columns align left, and the others right."""
    table = [[printable(cell).replace("\n", r"\n") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = [
            cell.ljust(widths[column]) if column < n_left_aligned else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        ]
        print("  ".join(cells).rstrip())


def print_paragraph(text: str, indent: int = 0) -> None:
    """Print the text, wrapped at spaces so that flags and paths stay whole.

    All lines but the first are indented by `indent` spaces.
    """
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False
    )
    print(wrapper.fill(printable(text)))
