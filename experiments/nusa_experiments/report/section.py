"""All that the report shows of one study."""

from dataclasses import dataclass, field, replace

from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.settings.methods import logit_readers
from nusa_experiments.evaluation.advice import Advice, advise
from nusa_experiments.evaluation.choices import choices, is_ablation, what_matters
from nusa_experiments.evaluation.next_steps import NextSteps, next_steps
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import HOLDS, NO_DATA, is_cifar, is_the_papers, judge_claims
from nusa_experiments.report import paper_figures, study_figures, tables
from nusa_experiments.report.formats import Table
from nusa_experiments.report.style import Drawing, Missing, Styles


@dataclass
class Section:
    study: Study
    ranking: Ranking | None
    about_paper: bool
    answer: str = "No split has a result from every method yet, so there is no ranking."
    ablation: bool = False
    advice: Advice | None = None
    steps: NextSteps | None = None
    tables: dict[str, Table] = field(default_factory=dict)
    drawings: list[Drawing] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)

    @property
    def savable(self) -> list[str]:
        kinds = dict.fromkeys(self.study.settings[m]["method"] for m in self.study.methods)
        return [kind for kind in kinds if kind in methods_that_are(Savable)]

    @property
    def verdict(self) -> str:
        """A sentence on the paper's claims, if the study settles any."""
        verdicts = [row[1] for row in self.tables["claims"].rows] if "claims" in self.tables else []
        held, unsettled = verdicts.count(HOLDS), verdicts.count(NO_DATA)
        if not self.about_paper or unsettled == len(verdicts):
            return ""
        text = f"{held} of the paper's {len(verdicts)} claims hold{'s' * (held == 1)}"
        return text + (f"; {unsettled} cannot be judged on these splits." if unsettled else ".")

    @property
    def own_head_readers(self) -> list[str]:
        """The methods that read the backbone's own last layer on some split."""
        served = {run.own_head_for for run in self.study.runs.values()}
        used = any(job.split in served for job in self.study.results)
        return logit_readers(self.study.settings) if used else []


def section_of(study: Study, baseline: str | None, styles: Styles, alone: bool) -> Section:
    """Only a page of one study, `alone`, can be the paper's."""
    section = Section(study, ranking := Ranking.of(study), alone and is_the_papers(study))
    if not study.results:
        return section
    # The paper's figures show all twelve. Elsewhere that many lines could not be told apart.
    shown = [] if not ranking else ranking.methods if section.about_paper else leaders(ranking)
    figures: list[Drawing | Missing | None] = [
        paper_figures.figure_2(study, styles),
        paper_figures.figure_3(study, ranking, shown, styles),
        paper_figures.figure_4(study, shown or study.methods),
    ]
    settles = is_cifar(study) and any(claim.verdict != NO_DATA for claim in judge_claims(study))
    found = [tables.claims_table(study)] if settles or is_the_papers(study) else []
    if ranking:
        _conclude(section, ranking)
        preferred = baseline, "nusa", ranking.methods[0]
        focus = next(name for name in preferred if name and name in study.methods)
        recommended = section.advice and section.advice.method
        detailed = focus if baseline or section.about_paper else recommended or focus
        unknown = tables.UnknownClasses.of(ranking, detailed)
        found += [
            tables.ranking_table(ranking, focus if len(study.methods) > 1 else None),
            tables.unknown_table(study, unknown),
            tables.splits_table(ranking, detailed),
            *filter(None, [tables.outside_table(ranking), tables.choices_table(ranking)]),
        ]
        figures += [
            None if study.members else study_figures.by_known_classes(ranking, shown, styles),
            study_figures.by_cost(ranking),
            study_figures.unknown_classes(ranking, unknown),
        ]
        figures.insert(0, study_figures.ablation(ranking))
    # A table or figure travels without the page, so it says what it was measured on.
    origin = f" Data: {study.title}."
    section.tables = {t.name: replace(t, caption=t.caption + origin) for t in found}
    section.drawings = [figure for figure in figures if isinstance(figure, Drawing)]
    for drawing in section.drawings if "JPEG copy" in study.description.source else ():
        drawing.figure.suptitle("CIFAR-10, JPEG copy", x=0.99, ha="right", size=6, color="#666666")
    if section.about_paper and "features" in study.description.data_options:
        section.missing = [figure for figure in figures if isinstance(figure, Missing)]
    return section


def leaders(ranking: Ranking) -> list[str]:
    """The best four, and the NuSA methods, in order of AUROC."""
    return [m for i, m in enumerate(ranking.methods) if i < 4 or m in study_figures.NUSA_METHODS]


def _conclude(section: Section, ranking: Ranking) -> None:
    section.ablation = is_ablation(ranking)
    if section.ablation:
        section.answer = what_matters(choices(ranking))
        return
    section.answer, section.advice = ranking.answer(), advise(ranking)
    section.steps = next_steps(section.advice, ranking)
    if not section.advice.method and ranking.contenders:  # else the advice says what to expect
        first = ranking.contenders[0]
        caught = ranking.mean(first, "tpr_at_5")
        section.answer += f" At 5% false alarms {first} catches {caught:.0%} of the unknown rows."
