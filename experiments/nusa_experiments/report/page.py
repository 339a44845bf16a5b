"""Assemble a report: figures/, tables/ and one self-contained report.html."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from jinja2 import Environment

from nusa.pages.rendering import data_url, page_environment
from nusa.pages.tables import Table
from nusa.support.errors import InputError, did_you_mean
from nusa_experiments.config.shell import nusa_command
from nusa_experiments.evaluation.study import PROTOCOL_EXPLANATIONS, Study
from nusa_experiments.report import explanations, tables
from nusa_experiments.report.output import PAGE, write_files
from nusa_experiments.report.section import Section, build_section
from nusa_experiments.report.style import MethodStyles, MissingFigure, drawing_style, render_plot
from nusa_experiments.store.loading import load_studies, pool_backbones

Files = dict[str, bytes]  # contents, by path within the report's folder

FIGURE_FORMATS = ("png", "pdf")
FIGURE_1 = "figures/figure1-null-noise"
MAX_TITLE_LENGTH = 60  # characters of a study's title that name its subfolder


def write_report(
    folders: Sequence[Path],
    out: Path,
    baseline: str | None = None,
    links: Mapping[str, str] | None = None,
) -> list[Section]:
    """Write the report on some run folders, and return its sections.

    Parameters
    ----------
    folders : sequence of Path
        Run folders. Those with the same features and protocol are merged into one study.
    out : Path
        The folder that receives report.html, figures/ and tables/.
    baseline : str, optional
        The method that the others are compared with. By default nusa, or else the best method.
    links : mapping, optional
        The URLs of related pages, by their titles.

    Returns
    -------
    list of Section
        A section for each study.
    """
    links = links or {}
    _check_links(links)
    studies = pool_backbones(load_studies(folders))
    if not studies:
        raise InputError(f"{', '.join(map(str, folders))}: no results yet. `nusa run` makes them.")
    methods = list(dict.fromkeys(method for study in studies for method in study.methods))
    if baseline is not None:
        baseline = _find_baseline(baseline, methods)

    styles = MethodStyles(methods)
    subfolders = _subfolders(studies)
    sections = []
    files: Files = {}
    with drawing_style():
        for study, subfolder in zip(studies, subfolders, strict=True):
            section = build_section(
                study, styles, baseline=baseline, is_only_study=len(studies) == 1
            )
            sections.append(section)
            files |= _section_files(section, subfolder)

    comparison = None
    studies_and_members = [member for study in studies for member in (study, *study.members)]
    if len(studies_and_members) > 1:
        comparison = tables.comparison_table(studies_and_members)
        files |= _table_files(comparison, subfolder="")

    embedded = dict(files)
    if sections[0].reproduces_paper:
        embedded |= _include_figure_1(sections[0], out)
    template = _template_environment(embedded, styles).get_template("report.html")
    page = template.render(
        sections=sections,
        subfolders=subfolders,
        comparison=comparison,
        compared_studies=tables.comparison_columns(studies_and_members),
        terms=explanations.explain_terms(studies),
        methods=explanations.explain_methods(studies, styles),
        links=links,
    )
    write_files(out, files | {PAGE: page.encode()})
    return sections


def _check_links(links: Mapping[str, str]) -> None:
    for url in links.values():
        if urlsplit(url).scheme not in ("", "http", "https"):
            raise InputError(f"--link {url} must be a web address, or a path relative to the page.")


def _find_baseline(name: str, methods: list[str]) -> str:
    """Return the method called `name`. A user's method may be named without its "@hash"."""
    if name in methods:
        return name
    matches = [method for method in methods if method.partition("@")[0] == name]
    if len(matches) != 1:
        raise InputError(
            f"--baseline {name} must name exactly one of the run's methods. "
            f"{did_you_mean(name, methods)}"
        )
    return matches[0]


def _subfolders(studies: Sequence[Study]) -> list[str]:
    """Return each study's subfolder of figures/ and tables/, as a prefix of its file names."""
    if len(studies) == 1:
        return [""]
    subfolders = []
    for number, study in enumerate(studies, start=1):
        words = re.findall("[a-z0-9]+", study.title[:MAX_TITLE_LENGTH].lower())
        subfolders.append("-".join([str(number), *words]) + "/")
    return subfolders


def _include_figure_1(section: Section, out: Path) -> Files:
    """Return the files of Figure 1, or note in `section` that they are missing.

    That figure needs the images, so `nusa null-noise` draws it.
    """
    names = [f"{FIGURE_1}.{file_format}" for file_format in FIGURE_FORMATS]
    if all((out / name).is_file() for name in names):
        return {name: (out / name).read_bytes() for name in names}
    command = nusa_command("null-noise", "--data", "IMAGES", "--out", str(out / f"{FIGURE_1}.png"))
    section.missing.insert(
        0, MissingFigure(title="Null-space noise, from your IMAGES", command=command)
    )
    return {}


def _section_files(section: Section, subfolder: str) -> Files:
    files = {}
    for figure in section.figures:
        for file_format in FIGURE_FORMATS:
            name = f"figures/{subfolder}{figure.name}.{file_format}"
            files[name] = render_plot(figure.figure, file_format)
    for table in section.tables.values():
        for printable in tables.printable_tables(table):
            files |= _table_files(printable, subfolder)
    return files


def _table_files(table: Table, subfolder: str) -> Files:
    return {f"tables/{subfolder}{name}": text.encode() for name, text in table.to_files().items()}


def _template_environment(embedded: Files, styles: MethodStyles) -> Environment:
    """Return the Jinja environment of a page that holds the `embedded` files as data URLs."""
    environment = page_environment(__package__)
    environment.globals.update(
        data_urls={name: data_url(name, content) for name, content in embedded.items()},
        figure_1=FIGURE_1,
        styles=styles,
        explanations=explanations,
        protocols=PROTOCOL_EXPLANATIONS,
    )
    environment.filters["to_json"] = json.dumps
    return environment
