"""One study's section of the report: its conclusions, tables and figures."""

from collections import Counter
from dataclasses import dataclass, field, replace

from nusa.detectors.base import Savable
from nusa.detectors.registry import methods_that_are
from nusa.pages.tables import Table
from nusa.settings.methods import methods_using_backbone_layer
from nusa_experiments.evaluation.ablation import (
    ParameterEffect,
    describe_effects,
    is_ablation,
    parameter_effects,
)
from nusa_experiments.evaluation.advice import Advice, advise
from nusa_experiments.evaluation.next_steps import NextSteps, next_steps
from nusa_experiments.evaluation.ranking import NO_RANKING, Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper.claims import (
    HOLDS,
    NOT_ENOUGH_DATA,
    STRONGEST_BASELINES,
    Claim,
    check_claims,
    is_cifar,
    is_paper_experiment,
)
from nusa_experiments.report import paper_figures, study_figures, tables
from nusa_experiments.report.style import MethodStyles, MissingFigure, ReportFigure
from nusa_experiments.report.unknown_classes import UnknownClassResults

N_BEST_METHODS = 4  # drawn in a figure, since many more lines could not be told apart
DEFAULT_BASELINE = "nusa"


@dataclass
class Section:
    """Everything that the report shows of one study.

    Attributes
    ----------
    study : Study
        The results.
    ranking : Ranking or None
        None if the methods have no class split in common.
    reproduces_paper : bool
        Whether the page is laid out as the reproduction of the NuSA paper.
    is_ablation : bool
        Whether the study holds only one method and its variants. It then gives no advice.
    conclusion : str
        The conclusion: which method is best, or which parameter matters most.
    advice : Advice or None
        The method to deploy.
    next_steps : NextSteps or None
        The commands that follow the advice.
    claims : list of Claim
        The paper's claims, if the study bears on them.
    tables : dict of Table
        The tables, by name.
    figures : list of ReportFigure
        The figures, in the order of the page.
    missing : list of MissingFigure
        The figures of the paper's page that the run has no data for.
    """

    study: Study
    ranking: Ranking | None
    reproduces_paper: bool
    is_ablation: bool = False
    conclusion: str = NO_RANKING
    advice: Advice | None = None
    next_steps: NextSteps | None = None
    claims: list[Claim] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    figures: list[ReportFigure] = field(default_factory=list)
    missing: list[MissingFigure] = field(default_factory=list)

    @property
    def recommended_method(self) -> str | None:
        """The method that the advice recommends, if any."""
        return self.advice.method if self.advice else None

    @property
    def highlighted_methods(self) -> list[str]:
        """The best few methods, the NuSA methods and any that a claim names, in order of AUROC."""
        methods = self.ranking.methods if self.ranking else []
        highlighted = {*methods[:N_BEST_METHODS], *study_figures.NUSA_METHODS}
        if self.reproduces_paper:
            highlighted.update(STRONGEST_BASELINES)
        return [name for name in methods if name in highlighted]

    @property
    def savable_methods(self) -> list[str]:
        """The methods that `nusa fit` can save. A variant counts as the method it varies."""
        kinds = dict.fromkeys(self.study.settings[name]["method"] for name in self.study.methods)
        savable = methods_that_are(Savable)
        return [kind for kind in kinds if kind in savable]

    @property
    def methods_using_backbone_head(self) -> list[str]:
        """The methods that use the backbone's last layer on some class split."""
        splits_with_head = {run.backbone_head_classes for run in self.study.runs.values()}
        if any(job.split in splits_with_head for job in self.study.results):
            return methods_using_backbone_layer(self.study.settings)
        return []

    @property
    def claims_summary(self) -> str:
        """A sentence on how many of the paper's claims hold, or "" if none can be checked."""
        outcomes = Counter(claim.finding.outcome for claim in self.claims)
        n_unchecked = outcomes[NOT_ENOUGH_DATA]
        if not self.reproduces_paper or n_unchecked == len(self.claims):
            return ""
        verb = "holds" if outcomes[HOLDS] == 1 else "hold"
        text = f"{outcomes[HOLDS]} of the paper's {len(self.claims)} claims {verb}"
        if n_unchecked:
            text += f"; {n_unchecked} cannot be checked on these class splits"
        return f"{text}."

    def add_table(self, table: Table | None) -> None:
        """Add a table. Its caption gains the name of the data, since it is also exported alone."""
        if table is not None:
            caption = f"{table.caption} Data: {self.study.title}."
            self.tables[table.name] = replace(table, caption=caption)

    def add_figure(self, figure: ReportFigure | MissingFigure) -> None:
        """Add a figure, or on the paper's page, note that it is missing."""
        run = self.study.description
        if isinstance(figure, MissingFigure):
            # No command can name data that was passed in memory.
            if self.reproduces_paper and "features" in run.data_options:
                self.missing.append(figure)
            return
        if "JPEG copy" in run.source:  # its results are not comparable with published ones
            figure.figure.suptitle(
                "CIFAR-10, JPEG copy", x=0.99, ha="right", size=6, color="#666666"
            )
        self.figures.append(figure)


def build_section(
    study: Study, styles: MethodStyles, *, baseline: str | None, is_only_study: bool
) -> Section:
    """Return a study's section, with its figures drawn. Call this within `drawing_style`.

    `baseline` is the method that the user chose to compare the others with. Only a page with a
    single study, `is_only_study`, can be laid out as the reproduction of the paper.
    """
    ranking = Ranking.from_study(study)
    section = Section(
        study=study,
        ranking=ranking,
        reproduces_paper=is_only_study and is_paper_experiment(study),
    )
    if not study.results:
        return section

    _add_claims(section)
    if ranking is None:
        _add_paper_figures(section, methods=study.methods, styles=styles)
        return section

    effects = parameter_effects(ranking)
    _add_conclusions(section, ranking, effects)
    if effects:
        section.add_table(tables.ablation_table(ranking, effects))
        section.add_figure(study_figures.ablation(ranking, effects))

    plotted = ranking.methods if section.reproduces_paper else section.highlighted_methods
    _add_paper_figures(section, methods=plotted, styles=styles)
    if not study.members:  # pooled backbones differ between the class splits
        section.add_figure(study_figures.auroc_by_known_classes(ranking, plotted, styles))
    section.add_figure(study_figures.auroc_and_cost(ranking, styles))
    _add_comparisons(section, ranking, baseline)
    return section


def _add_claims(section: Section) -> None:
    """Add the paper's claims if this is its experiment, or if any of them can be checked."""
    study = section.study
    if not is_cifar(study):
        return
    claims = check_claims(study)
    any_checked = any(claim.finding.outcome != NOT_ENOUGH_DATA for claim in claims)
    if any_checked or is_paper_experiment(study):
        section.claims = claims
        section.add_table(tables.claims_table(study, claims))


def _add_conclusions(section: Section, ranking: Ranking, effects: list[ParameterEffect]) -> None:
    if is_ablation(ranking, effects):
        section.is_ablation = True
        section.conclusion = describe_effects(effects, ranking.scope)
        return
    section.conclusion = ranking.conclusion()
    section.advice = advise(ranking)
    section.next_steps = next_steps(section.advice, ranking)
    # A recommendation already states a true positive rate.
    if not section.recommended_method and ranking.eligible_methods:
        first = ranking.eligible_methods[0]
        rate = ranking.mean(first, "tpr_at_5")
        section.conclusion += (
            f" At a 5% false positive rate, {first} catches {rate:.0%} of unknown samples."
        )


def _add_paper_figures(section: Section, methods: list[str], styles: MethodStyles) -> None:
    section.add_figure(paper_figures.figure_2(section.study, styles))
    section.add_figure(paper_figures.figure_3(section.study, section.ranking, methods, styles))
    section.add_figure(paper_figures.figure_4(section.study, methods, styles))


def _add_comparisons(section: Section, ranking: Ranking, chosen_baseline: str | None) -> None:
    """Add the ranking, and the results by OOD set, by unknown class and by class split."""
    study = section.study
    if chosen_baseline is not None and chosen_baseline in study.methods:
        baseline = chosen_baseline
    elif DEFAULT_BASELINE in study.methods:
        baseline = DEFAULT_BASELINE
    else:
        baseline = ranking.methods[0]
    section.add_table(tables.ranking_table(ranking, baseline if len(study.methods) > 1 else None))
    section.add_table(tables.ood_table(ranking))

    # The remaining results are those of a single method.
    if chosen_baseline or section.reproduces_paper:
        method = baseline
    else:
        method = section.recommended_method or baseline
    unknown_classes = UnknownClassResults.from_ranking(ranking, method)
    section.add_table(tables.unknown_classes_table(study, unknown_classes))
    section.add_figure(study_figures.unknown_classes(ranking, unknown_classes))
    section.add_table(tables.splits_table(ranking, method))
