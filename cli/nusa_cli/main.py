"""The entry point: registers the subcommands and turns errors into one-line messages."""

import atexit
import gc
import inspect
import io
import os
import sys
from typing import Annotated

import typer

from nusa import __version__
from nusa.support.errors import InputError, options_as_flags, printable
from nusa.support.optional import explain_missing_libraries
from nusa_cli import (
    benchmark,
    calibrate,
    evaluate,
    export,
    extract_features,
    fit,
    inspect_model,
    methods,
    null_noise,
    predict,
    report,
    review,
    run,
)
from nusa_cli.options import expand_groups
from nusa_cli.terminal import EXIT_INTERRUPTED

# Each module has a function `command`, whose docstring is its help, and `EXAMPLES` for the help.
COMMANDS = {
    "extract-features": extract_features,
    "run": run,
    "report": report,
    "benchmark": benchmark,
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "review": review,
    "calibrate": calibrate,
    "inspect": inspect_model,
    "export": export,
    "null-noise": null_noise,
    "methods": methods,
}

DESCRIPTION = 'Open-set classification: a classifier that can say "none of my classes".'
EXAMPLES = ("nusa run --features bundled --known 0,2,5,7,9", "nusa report")

# At Python's default threshold, garbage collection takes a tenth of a short command's time.
GC_THRESHOLD = 50_000

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _help_text(description: str | None, examples: tuple[str, ...]) -> str:
    """Return a description, followed by its example commands."""
    heading = "Example:" if len(examples) == 1 else "Examples:"
    commands = "".join(f"\n  {example}" for example in examples)
    # A line with only \b tells the help formatter not to rewrap the paragraph.
    return f"{description}\n\n\b\n{heading}{commands}"


for _name, _module in COMMANDS.items():
    _help = _help_text(inspect.getdoc(_module.command), _module.EXAMPLES)
    app.command(_name, help=_help)(expand_groups(_module.command))


def _show_version(requested: bool) -> None:
    if requested:
        print(f"nusa {__version__}")
        raise typer.Exit


@app.callback(help=_help_text(DESCRIPTION, EXAMPLES))
def _global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Declare the flags that come before a subcommand."""


def main() -> None:
    """Run a command. A user's mistake ends in one message and exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe would otherwise get the locale's encoding.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # spares the exit a slow search for garbage among the libraries
    try:
        with options_as_flags(), explain_missing_libraries():
            app(prog_name="nusa")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(printable(f"Error: {location}{error.strerror or error}."))
    except MemoryError:
        sys.exit("Error: out of memory. Use fewer rows, columns or workers.")
    except SystemExit as stop:
        if stop.code == EXIT_INTERRUPTED:
            # Finished work is saved, so do not wait for the threads that are still computing.
            sys.stderr.flush()
            os._exit(EXIT_INTERRUPTED)
        raise
