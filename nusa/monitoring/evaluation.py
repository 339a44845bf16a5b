"""The evaluation of one or more models on labelled samples."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import pandas as pd

from nusa.monitoring import evaluation_page
from nusa.monitoring.evaluation_page import ModelDetails
from nusa.monitoring.evaluation_wording import describe_caveats, describe_comparison, describe_model
from nusa.monitoring.metrics import METRICS, compare_models, model_figures
from nusa.monitoring.outcomes import Outcomes
from nusa.pages.rendering import in_frame
from nusa.support.errors import InputError, printable
from nusa.support.files import allow_overwrite
from nusa.support.output import Output

PAGE = "evaluation.html"
FIGURES = "evaluation.json"
RECORD = ".evaluation-files.json"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """What `Model.evaluate` measured. In a notebook it shows as its page.

    Attributes
    ----------
    models : list of dict
        The figures of each model, as in evaluation.json.
    comparisons : list of dict
        With several models, the leader against each of the others on the same samples.
    caveats : list of str
        What to know before using the figures, such as that samples were left out.
    first_problem : str
        Why the first sample that could not be scored could not, or "".
    source : str
        The name of the samples' file or folder, or "".
    """

    models: list[dict[str, Any]]
    comparisons: list[dict[str, Any]]
    caveats: list[str]
    first_problem: str
    source: str
    _details: list[ModelDetails]

    @classmethod
    def from_outcomes(cls, outcomes: Mapping[str, Outcomes], source: str, notes: list[str]) -> Self:
        """Return the evaluation of some named models. `notes` are caveats about the samples.

        :meta private:
        """
        models = [model_figures(name, each) for name, each in outcomes.items()]
        caveats = list(notes)
        for figures, each in zip(models, outcomes.values(), strict=True):
            caveats += describe_caveats(figures, each.calibrator.rate_interval())
        problems = [each.first_problem for each in outcomes.values() if each.first_problem]
        return cls(
            models=models,
            comparisons=compare_models(outcomes),
            caveats=caveats,
            first_problem=problems[0] if problems else "",
            source=source,
            _details=[ModelDetails.from_outcomes(each) for each in outcomes.values()],
        )

    @property
    def metrics(self) -> dict[str, Any]:
        """The figures of the first model, such as "accuracy", "caught" and "auroc"."""
        return self.models[0]

    @property
    def answer(self) -> list[str]:
        """Sentences on how the model did, or on which of several is better."""
        if self.comparisons:
            return [describe_comparison(each, self.models) for each in self.comparisons]
        return describe_model(self.metrics)

    def to_frame(self) -> pd.DataFrame:
        """Return the main figures, with a row for each model.

        Returns
        -------
        DataFrame
            What does not apply is NaN.
        """
        frame = pd.DataFrame(self.models, columns=["model", "rows", *METRICS])
        return frame.set_index("model").astype(dict.fromkeys(METRICS, float))

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write evaluation.html and evaluation.json: both, or neither if one fails.

        Parameters
        ----------
        folder : str or Path
            Files of those names in it are replaced only if they are an earlier evaluation's, and
            nobody has changed them. A hidden file there holds their hashes.
        overwrite : bool, default=False
            Replace those files whatever they hold.
        """
        folder = Path(folder)
        figures = {"models": self.models, "comparisons": self.comparisons, "caveats": self.caveats}
        texts = {
            folder / FIGURES: json.dumps(figures, indent=1, ensure_ascii=False, allow_nan=False),
            folder / PAGE: self._page(),
        }
        contents = {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
        with allow_overwrite(overwrite):
            _output(folder).write(contents)

    def __repr__(self) -> str:
        """Show the answer and the caveats."""
        return printable(" ".join([*self.answer, *self.caveats]))

    def _repr_html_(self) -> str:
        return in_frame(self._page())

    def _page(self) -> str:
        return evaluation_page.render(self, self._details, date.today())


def check_overwrite_evaluation(folder: Path) -> None:
    """Refuse a folder in which an evaluation would replace someone else's files, or their edits."""
    _output(folder).check(folder / FIGURES, folder / PAGE)


def _output(folder: Path) -> Output:
    if folder.is_file():
        raise InputError(f"{folder} is a file, and an evaluation is a folder.")
    # Every evaluation has had a record, so a file without one may have been edited.
    return Output(record=folder / RECORD, kind="an evaluation")
