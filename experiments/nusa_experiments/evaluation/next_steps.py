"""The commands that a user runs next, to follow the advice of a study."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from nusa.data.classes import ClassSplit
from nusa.io.options import format_list
from nusa.settings.methods import Method, non_default_parameters
from nusa_experiments.config.shell import as_flags, nusa_command
from nusa_experiments.evaluation.advice import Advice
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study


class NextSteps(NamedTuple):
    """Shell commands, and a line that introduces them."""

    purpose: str
    commands: list[str]


def next_steps(
    advice: Advice, ranking: Ranking, settings: Mapping[str, Any] | None = None
) -> NextSteps | None:
    """Return the command that fits the recommended method, or those for a fair comparison.

    `settings` are further options for `nusa fit`. The result is None if there is nothing to run,
    or if the data was passed in memory, so that no command can name it.
    """
    if "features" not in ranking.study.description.data_options:
        return None
    if advice.method:
        return _fit_steps(ranking.study, advice.method, settings or {})
    if ranking.study.protocol == "seen":
        return _fair_comparison_steps(ranking)
    return None


def _fit_steps(study: Study, method: str, settings: Mapping[str, Any]) -> NextSteps:
    # Every option is spelt out, since the run's config file also holds settings that are not
    # meant for `nusa fit`, such as its class splits.
    options = dict(study.description.data_options)
    options.pop("outside", None)
    first_seed = min(job.seed for job in study.results)
    options["seed"] = first_seed or None  # the default, 0, needs no flag
    options.update(settings)
    options["method"] = study.settings[method]["method"]
    parameters = _non_default_parameters(study, method)
    options["parameters"] = json.dumps(parameters) if parameters else None

    purpose = "To fit it on all classes:"
    if known := _backbone_class_split(study):
        options["known"] = study.classes.label_texts(known)
        purpose = "To fit it on the classes that the backbone was trained on:"
    command = nusa_command("fit", *as_flags(options), "--out", "model.safetensors")
    return NextSteps(purpose=purpose, commands=[command])


def _non_default_parameters(study: Study, method: str) -> dict[str, Any]:
    parameters = dict(study.settings[method])
    kind = parameters.pop("method")
    parameters.pop("revision", None)
    n_classes = len(study.classes.values)
    return non_default_parameters(
        Method(kind, kind, parameters), n_classes, study.description.embeddings
    )


def _backbone_class_split(study: Study) -> ClassSplit | None:
    """Return the classes that the backbone was trained on, if they are only some of the classes.

    Its features are not meant to tell the other classes apart, so a model should leave them out.
    """
    run = study.description
    trained_on = run.meta.get("backbone_classes", ())
    known = tuple(label for label in run.classes.values if label in trained_on)
    n_classes = len(run.classes.values)
    if "outlier_label" in run.data_options:
        n_classes -= 1  # the outliers are not a class to fit
    return known if 0 < len(known) < n_classes else None


def _fair_comparison_steps(ranking: Ranking) -> NextSteps:
    middle_split = ranking.splits[len(ranking.splits) // 2]
    known = format_list(ranking.study.classes.label_texts(middle_split))
    return NextSteps(
        purpose="For a fair comparison, train a backbone on only the known classes of your IMAGES:",
        commands=[
            nusa_command(
                "extract-features", "--data", "IMAGES", "--known", known, "--out", "fair.npz"
            ),
            nusa_command(
                "run", "--features", "fair.npz", "--known", known, "--methods", "shortlist"
            ),
        ],
    )
