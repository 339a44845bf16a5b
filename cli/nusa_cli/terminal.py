"""Messages and progress on stderr, results on stdout."""

import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import typer
from rich import progress as bars
from rich.console import Console

from nusa.support.logger import ProgressCallback, ProgressLogger

LOG_EVERY = 30  # seconds between lines of progress, where there is no terminal for a bar
WIDTH = 80


class Terminal(ProgressLogger):
    """A progress bar on a terminal, and a plain line now and then in a log."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.bar: bars.Progress | None = None

    def warning(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    info = warning

    def progress(self, title: str) -> ProgressCallback:
        self.close()
        if not self.console.is_terminal:
            return self._logger(title)
        self.bar = bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            "ETA",
            bars.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=300,
        )
        bar.start()

        def update(done: int, total: int) -> None:
            if not bar.tasks:  # resumed work must not count towards the speed
                bar.add_task(title, total=total, completed=done)
            bar.update(bar.task_ids[0], completed=done)

        return update

    def close(self) -> None:
        if self.bar:
            self.bar.stop()

    def _logger(self, title: str) -> ProgressCallback:
        first: tuple[float, int] | None = None
        shown = time.monotonic()

        def update(done: int, total: int) -> None:
            nonlocal first, shown
            now = time.monotonic()
            first = first or (now, done)
            if now - shown >= LOG_EVERY and done > first[1]:
                left = (now - first[0]) * (total - done) / (done - first[1])
                self.warning(
                    f"{title}: {done:,} of {total:,}, ETA {timedelta(seconds=round(left))}"
                )
                shown = now

        return update


@contextmanager
def working(on_interrupt: str = "Stopped.") -> Iterator[Terminal]:
    """The feedback of a command, and what it says on Ctrl-C."""
    terminal = Terminal()
    try:
        yield terminal
    except KeyboardInterrupt:
        terminal.close()
        print(on_interrupt, file=sys.stderr)
        raise typer.Exit(130) from None
    finally:
        terminal.close()


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text: int = 1) -> None:
    """Plain aligned columns; the first `text` of them to the left, numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        cells = (c.ljust(widths[i]) if i < text else c.rjust(widths[i]) for i, c in enumerate(row))
        print("  ".join(cells).rstrip())


def print_text(text: str) -> None:
    print(textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False))
