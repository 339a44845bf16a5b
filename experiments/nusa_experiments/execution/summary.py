"""What a run did, and the ranking and advice that follow from its results."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nusa.settings.methods import Method
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.advice import Advice, advise
from nusa_experiments.evaluation.jobs import Failure, Job
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.store.loading import load_studies


@dataclass(frozen=True)
class RunSummary:
    """What a run did.

    Attributes
    ----------
    folder : Path
        The run folder.
    description : Description
        The data and settings of the run.
    methods : dict
        The methods that ran, by name.
    jobs : list of Job
        All jobs that were selected, including those that already had a result.
    failures : list of Failure
        The jobs that failed.
    skipped : dict
        The reason for each method that does not suit the data, by name.
    requested_by_name : set of str
        The methods that the user named, as opposed to those of a set such as "shortlist".
    """

    folder: Path
    description: Description
    methods: dict[str, Method]
    jobs: list[Job]
    failures: list[Failure]
    skipped: dict[str, str]
    requested_by_name: set[str]

    def failed(self) -> list[tuple[str, str]]:
        """Return what failed, and why. A skipped method counts only if the user named it."""
        failed = [
            (name, reason)
            for name, reason in self.skipped.items()
            if name in self.requested_by_name
        ]
        for failure in self.failures:
            job = failure.job
            known = self.description.classes.format_split(job.split)
            failed.append((f"{job.method} on {known}, seed {job.seed}", failure.message))
        return failed


class AdvisedStudy(NamedTuple):
    """A study, with its ranking and advice if some class split has a result from every method."""

    study: Study
    ranking: Ranking | None
    advice: Advice | None


def advised_studies(summary: RunSummary) -> list[AdvisedStudy]:
    """Return a study for each protocol, of this run's jobs and no others in its folder."""
    advised = []
    for folder_study in load_studies([summary.folder]):
        study = folder_study.restricted_to(summary.jobs)
        if study.results:
            ranking = Ranking.from_study(study)
            advice = advise(ranking) if ranking else None
            advised.append(AdvisedStudy(study=study, ranking=ranking, advice=advice))
    return advised
