"""The entry point."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from nusa import __version__
from nusa.support.errors import InputError, options_as_flags
from nusa_cli import (
    export,
    extract_features,
    fit,
    methods,
    null_noise,
    predict,
    report,
    review,
    run,
)

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (extract_features, run, report, fit, predict, review, export, null_noise, methods):
    app.command(module.__name__.rpartition(".")[2].replace("_", "-"))(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"nusa {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Open-set classification: a classifier that can say "none of my classes".

    \b
    Example:
      nusa run --features bundled --known 0,2,5,7,9
      nusa report
    """


def main() -> None:
    """Run a command. A user's mistake ends in one message and status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # also in a pipe
    gc.set_threshold(50_000)  # at the default, a tenth of a short command goes on collecting
    try:
        with options_as_flags():
            app(prog_name="nusa")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {place}{error.strerror or error}.")
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer rows, columns or workers.")
    except SystemExit as stop:
        if stop.code == 130:  # Ctrl-C: all is saved, so do not wait for threads that still compute
            sys.stderr.flush()
            os._exit(130)
        raise
