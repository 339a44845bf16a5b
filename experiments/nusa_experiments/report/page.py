"""Assemble a report: figures/, tables/ and one self-contained report.html."""

import base64
import json
import mimetypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined

from nusa.support.errors import InputError, did_you_mean
from nusa_experiments.config.shell import nusa_command
from nusa_experiments.evaluation.study import PROTOCOLS
from nusa_experiments.report import tables
from nusa_experiments.report.formats import Table
from nusa_experiments.report.output import publish
from nusa_experiments.report.section import Section, leaders, section_of
from nusa_experiments.report.style import Missing, Styles, drawing_style, rendered
from nusa_experiments.store.loading import load_studies, pool_backbones

PAIRED = ["method", "auroc", "difference", "won", "seconds"]
FIGURE_1 = "figures/figure1-null-noise"


def write_report(
    folders: Sequence[Path],
    out: Path,
    baseline: str | None = None,
    links: Mapping[str, str] | None = None,
) -> list[Section]:
    """Report on these run folders, into the folder `out`. `links` are addresses by their titles."""
    for address in (links := links or {}).values():
        if urlsplit(address).scheme not in ("", "http", "https"):
            raise InputError(f"--link {address} must be a web address, or a path from the page.")
    studies = pool_backbones(load_studies(folders))
    if not studies:
        raise InputError(f"{', '.join(map(str, folders))}: no results yet. `nusa run` makes them.")
    methods = list(dict.fromkeys(method for study in studies for method in study.methods))
    if baseline is not None:
        baseline = _find_baseline(baseline, methods)
    sections, subfolders, styles, files = [], [], Styles(methods), dict[str, bytes]()
    with drawing_style():
        for number, study in enumerate(studies, 1):
            sections.append(section := section_of(study, baseline, styles, len(studies) == 1))
            words = re.findall("[a-z0-9]+", f"{number} {study.title[:60].lower()}")
            subfolders.append("-".join(words) + "/" if len(studies) > 1 else "")
            files |= _files(section, subfolders[-1])
    comparison = None
    if len(studies) > 1 or studies[0].members:
        comparison = tables.comparison_table([s for one in studies for s in (one, *one.members)])
        files |= _table_files(comparison, "")
    embedded = files | (_figure_1(sections[0], out) if sections[0].about_paper else {})
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "files": {name: _data_address(name, content) for name, content in embedded.items()},
        "styles": styles,
        "leaders": leaders,
        "protocols": PROTOCOLS,
        "dumps": json.dumps,
    }
    page = templates.get_template("report.html").render(
        sections=sections, subfolders=subfolders, comparison=comparison, links=links
    )
    publish(out, files | {"report.html": page.encode()})
    return sections


def _find_baseline(name: str, methods: list[str]) -> str:
    found = [name] if name in methods else [m for m in methods if m.partition("@")[0] == name]
    if len(found) != 1:
        raise InputError(
            f"--baseline {name} is not one method of the run. {did_you_mean(name, methods)}"
        )
    return found[0]


def _figure_1(section: Section, out: Path) -> dict[str, bytes]:
    """It needs the images, so another command draws it."""
    names = [f"{FIGURE_1}.{form}" for form in ("png", "pdf")]
    if all((out / name).is_file() for name in names):
        return {name: (out / name).read_bytes() for name in names}
    command = nusa_command("null-noise", "--data", "IMAGES", "--out", str(out / names[0]))
    section.missing.insert(0, Missing("Noise that a network cannot see, from your IMAGES", command))
    return {}


def _files(section: Section, subfolder: str) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for drawing in section.drawings:
        name = f"figures/{subfolder}{drawing.name}"
        files |= {f"{name}.{form}": rendered(drawing.figure, form) for form in ("png", "pdf")}
    for table in section.tables.values():
        parts = [table]
        if table.name == "ranking":  # too wide for paper as one table
            summary = table.pick("summary", ["method", *tables.METRIC_TITLES], narrow=True)
            parts = [table.pick("ranking", PAIRED), summary]
        for part in parts:
            files |= _table_files(part, subfolder)
    return files


def _table_files(table: Table, subfolder: str) -> dict[str, bytes]:
    forms = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
    return {f"tables/{subfolder}{table.name}.{form}": text.encode() for form, text in forms.items()}


def _data_address(name: str, content: bytes) -> str:
    """The page holds its downloads, so that it can be passed on alone."""
    kind = mimetypes.types_map.get(Path(name).suffix, "text/plain")
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
