"""The command `nusa report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nusa.support.errors import InputError
from nusa.support.logger import ProgressLogger
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import STOPPED, command_context, print_line, print_paragraph

if TYPE_CHECKING:
    from nusa_experiments.report.section import Section

EXAMPLES = ("nusa report results/paper --baseline knn",)


def command(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Run folders (default: the latest run)."),
    ] = None,
    *,
    baseline: Annotated[
        str | None, option("NAME", "The method to compare the others with (default nusa).")
    ] = None,
    link: Annotated[
        list[str] | None, option("TITLE=ADDRESS", "Link to a related page. May be repeated.")
    ] = None,
    out: Annotated[
        Path | None,
        option(
            "DIR",
            "The folder to write to (default: the run folder, or results/report for several runs).",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write report.html, figures and tables from run folders."""
    with command_context(overwrite, on_interrupt=STOPPED) as logger:
        from nusa.settings.paths import COMBINED_REPORT
        from nusa_experiments.report.page import write_report
        from nusa_experiments.store.loading import latest_run

        if not folders:
            folders = [latest_run()]
            logger.warning(f"Latest run: {folders[0]}")
        if out is None:
            out = folders[0] if len(folders) == 1 else COMBINED_REPORT
        sections = write_report(folders, out, baseline, _parse_links(link or []))
    for section in sections:
        _print_section(section, logger)
    print_line(f"Report: {out / 'report.html'}, with figures/ and tables/ next to it")


def _parse_links(arguments: list[str]) -> dict[str, str]:
    """Return the address for each title, from arguments of the form TITLE=ADDRESS."""
    links = {}
    for argument in arguments:
        title, _, address = argument.partition("=")
        if not title or not address:
            raise InputError("--link takes TITLE=ADDRESS, such as Ablation=ablation/report.html.")
        links[title] = address
    return links


def _print_section(section: "Section", logger: ProgressLogger) -> None:
    """Print a section's conclusions, and warn of missing or failed results."""
    study = section.study
    advice = section.advice.text if section.advice and section.advice.method else ""
    sentences = [f"{study.title}:", section.claims_summary, advice, section.conclusion]
    print_paragraph(" ".join(filter(None, sentences)))
    for missing in section.missing:
        logger.warning(f"{missing.title}: no data yet. To compute it, run:\n  {missing.command}")
    if study.failures:
        logger.warning(f"{len(study.failures):,} result(s) failed. The report lists them.")
