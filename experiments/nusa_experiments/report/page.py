"""Assemble a report: figures/, tables/ and one self-contained report.html."""

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from nusa.errors import InputError, nearest_hint
from nusa_experiments.config.methods import logit_readers
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import PROTOCOLS, Study
from nusa_experiments.paper.claims import is_cifar
from nusa_experiments.report import paper_figures, study_figures, tables
from nusa_experiments.report.formats import Table
from nusa_experiments.report.output import publish
from nusa_experiments.report.style import Drawing, Missing, Styles, drawing_style, rendered
from nusa_experiments.store.loading import load_studies, pool_backbones

PAIRED = ["method", "auroc", "difference", "won", "seconds"]


@dataclass
class Section:
    """All that the report shows of one study."""

    study: Study
    ranking: Ranking | None
    tables: dict[str, Table] = field(default_factory=dict)
    drawings: list[Drawing] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    images: dict[str, str] = field(default_factory=dict)  # each drawing's PNG, in base 64

    @property
    def own_head_readers(self) -> list[str]:
        """The methods that read the backbone's own last layer on some split."""
        served = {run.own_head_for for run in self.study.runs.values()}
        used = any(job.split in served for job in self.study.results)
        return logit_readers(self.study.settings) if used else []

    @property
    def answer(self) -> str:
        if self.ranking:
            return self.ranking.answer()
        return "No split has a result from every method yet, so there is no ranking."


def write_report(folders: Sequence[Path], out: Path, baseline: str | None = None) -> list[Section]:
    """Report on these run folders, into the folder `out`."""
    studies = pool_backbones(load_studies(folders))
    if not studies:
        raise InputError(f"{', '.join(map(str, folders))}: no results yet. `nusa run` makes them.")
    methods = list(dict.fromkeys(method for study in studies for method in study.methods))
    if baseline is not None:
        baseline = _find_baseline(baseline, methods)
    sections, styles, files = [], Styles(methods), dict[str, bytes]()
    with drawing_style():
        for number, study in enumerate(studies, 1):
            sections.append(section := _section(study, baseline, styles))
            words = re.findall("[A-Za-z0-9]+", f"{number} {study.title[-40:]} {study.protocol}")
            files |= _files(section, "-".join(words) + "/" if len(studies) > 1 else "")
    comparison = None
    if len(studies) > 1 or studies[0].members:
        comparison = tables.comparison_table([s for one in studies for s in (one, *one.members)])
        files |= _table_files(comparison, "")
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html").render(
        sections=sections, comparison=comparison, protocols=PROTOCOLS, dumps=json.dumps
    )
    publish(out, files | {"report.html": page.encode()})
    return sections


def _find_baseline(name: str, methods: list[str]) -> str:
    found = [name] if name in methods else [m for m in methods if m.partition("@")[0] == name]
    if len(found) != 1:
        raise InputError(
            f"--baseline {name} is not one method of the run. {nearest_hint(name, methods)}"
        )
    return found[0]


def _section(study: Study, baseline: str | None, styles: Styles) -> Section:
    section = Section(study, ranking := Ranking.of(study))
    if not study.results:
        return section
    figures: list[Drawing | Missing | None] = [
        paper_figures.figure_2(study, styles),
        paper_figures.figure_3(study, ranking, styles),
        paper_figures.figure_4(study),
    ]
    found = [tables.claims_table(study)] if is_cifar(study) else []
    if ranking:
        focus = next(
            name for name in (baseline, "nusa", ranking.methods[0]) if name in study.methods
        )
        assert focus is not None
        candidates = [focus, *ranking.methods]
        classifier = next((name for name in candidates if ranking.has(name, "accuracy")), None)
        unknown = tables.UnknownClasses.of(ranking, focus, classifier)
        caption = f"The AUROC of {focus} for each unknown class alone, hardest first."
        if classifier:
            caption += (
                f" A share is of the rows that {classifier} gives to a class when that is known."
            )
        found += [
            tables.ranking_table(ranking, focus if len(study.methods) > 1 else None),
            tables.unknown_table(study, unknown, caption),
            tables.splits_table(ranking, focus),
            *filter(None, [tables.outside_table(ranking)]),
        ]
        figures += [
            None if study.members else study_figures.by_known_classes(ranking, styles),
            study_figures.by_cost(ranking, styles),
            study_figures.unknown_classes(ranking, unknown, caption),
            study_figures.ablation(ranking),
        ]
    # A table or figure travels without the page, so it says what it was measured on.
    source = study.description.meta.get("source", study.description.name)
    origin = f" Data: {source}. Protocol: {study.protocol}."
    section.tables = {t.name: replace(t, caption=t.caption + origin) for t in found}
    section.drawings = [figure for figure in figures if isinstance(figure, Drawing)]
    for drawing in section.drawings if "JPEG copy" in source else ():
        drawing.figure.suptitle("CIFAR-10, JPEG copy", x=0.99, ha="right", size=6, color="#666666")
    if len(study.classes.values) > 2 and "features" in study.description.data_options:
        section.missing = [figure for figure in figures if isinstance(figure, Missing)]
    return section


def _files(section: Section, subfolder: str) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for drawing in section.drawings:
        name = f"figures/{subfolder}{drawing.name}"
        files |= {f"{name}.{form}": rendered(drawing.figure, form) for form in ("png", "pdf")}
        section.images[drawing.name] = base64.b64encode(files[f"{name}.png"]).decode()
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
