"""nusa report"""

from pathlib import Path
from typing import Annotated

import typer

from nusa.support.errors import InputError
from nusa_cli.options import option


def command(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DIR]...", help="Run folders (default: the latest run)."),
    ] = None,
    baseline: Annotated[
        str | None, option("NAME", "The method that others are compared with (default nusa).")
    ] = None,
    link: Annotated[
        list[str] | None, option("TITLE=ADDRESS", "A related page to link to; may be repeated.")
    ] = None,
    out: Annotated[
        Path | None, option("DIR", "Default: the run folder, or results/report for several.")
    ] = None,
) -> None:
    """Write report.html, figures and tables from run folders.

    \b
    Example:
      nusa report results/paper --baseline knn
    """
    from nusa_cli.terminal import print_text, working

    with working() as terminal:
        from nusa.settings.paths import COMBINED_REPORT
        from nusa_experiments.report.page import write_report
        from nusa_experiments.store.loading import latest_run

        if not folders:
            folders = [latest_run()]
            terminal.warning(f"Latest run: {folders[0]}")
        out = out or (folders[0] if len(folders) == 1 else COMBINED_REPORT)
        links = dict(text.partition("=")[::2] for text in link or ())
        if not all([*links, *links.values()]):
            raise InputError("--link takes TITLE=ADDRESS, such as Ablation=ablation/report.html.")
        sections = write_report(folders, out, baseline, links)
    for section in sections:
        study = section.study
        advice = section.advice.text if section.advice and section.advice.method else ""
        print_text(
            " ".join(filter(None, [f"{study.title}:", section.verdict, advice, section.answer]))
        )
        for missing in section.missing:
            terminal.warning(
                f"{missing.title}: no data yet. This supplies it:\n  {missing.command}"
            )
        if study.failures:
            terminal.warning(f"{len(study.failures):,} result(s) failed; the report lists them.")
    print(f"Report: {out / 'report.html'}, with figures/ and tables/ beside it")
