"""Check each of the NuSA paper's four claims against a study, by a fixed rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, islice
from typing import Literal

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.detectors.registry import PAPER_METHODS
from nusa.pages.tables import Estimate
from nusa.settings.methods import resolve_method
from nusa.support.arrays import Array
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper import cifar

Outcome = Literal["holds", "does not hold", "not enough data"]
HOLDS: Outcome = "holds"
FAILS: Outcome = "does not hold"
NOT_ENOUGH_DATA: Outcome = "not enough data"

CIFAR_LABELS = tuple(range(len(cifar.CLASSES)))
PAPER_SPLIT = (0, 2, 5, 7, 9)  # the class split of the paper's Figure 4
FIGURE_2_SPLITS = 20  # for each number of known classes
FIVE_CLASS_SPLITS = tuple(combinations(CIFAR_LABELS, 5))

NETWORKS = ("nusa", "plain")  # trained with and without the NuSA term
BASELINES = tuple(name for name in PAPER_METHODS if name not in NETWORKS)
STRONGEST_BASELINES = ("abod", "knn", "lof")  # in the paper

# The paper's words, made precise.
MAX_ACCURACY_DIFFERENCE = 0.01  # "little or no effect"
MIN_BASELINES_BEATEN = 3  # "several"
MIN_AUROC_DIFFERENCE = 0.005  # "beats"


@dataclass(frozen=True)
class Finding:
    """What a study shows about a claim.

    `evidence` gives the numbers behind the outcome, or says which results are missing. In that
    case `command` computes them.
    """

    outcome: Outcome
    evidence: str
    command: str = ""


@dataclass(frozen=True)
class Claim:
    """A claim of the paper, the rule by which it is checked, and the finding."""

    statement: str
    rule: str
    finding: Finding


def is_cifar(study: Study) -> bool:
    """Return whether a study has CIFAR-10's classes, under their usual labels."""
    return study.classes.names == cifar.CLASSES and study.classes.values == CIFAR_LABELS


def is_paper_experiment(study: Study) -> bool:
    """Return whether a study is the paper's experiment, a part of it, or an extension of it."""
    if not is_cifar(study) or study.protocol == "unseen":
        return False
    methods = set(study.methods)
    return methods.issubset(PAPER_METHODS) or methods.issuperset(PAPER_METHODS)


def check_claims(study: Study) -> list[Claim]:
    """Return the paper's four claims, each with what this study shows about it."""
    return [
        Claim(
            statement="NuSA has little or no effect on accuracy.",
            rule=(
                "On Figure 2's class splits, the mean accuracies of nusa and plain differ by at "
                f"most {MAX_ACCURACY_DIFFERENCE} for each number of known classes."
            ),
            finding=_check_accuracy(study),
        ),
        Claim(
            statement="NuSA beats several dedicated detectors.",
            rule=(
                "Over the 252 class splits with five known classes, the mean AUROC of nusa is more "
                f"than {MIN_AUROC_DIFFERENCE} above that of at least {MIN_BASELINES_BEATEN} of the "
                "ten baselines."
            ),
            finding=_check_beats_several_baselines(study),
        ),
        Claim(
            statement="ABOD, KNN and LOF beat NuSA.",
            rule=(
                "Over the 252 class splits with five known classes, the mean AUROC of each is more "
                f"than {MIN_AUROC_DIFFERENCE} above that of nusa."
            ),
            finding=_check_beaten_by_strongest_baselines(study),
        ),
        Claim(
            statement=(
                "On class split 0,2,5,7,9, NuSA separates the mean scores of known and unknown "
                "samples more than ABOD, KNN and LOF do."
            ),
            rule=(
                "With each method's scores min-max scaled to [0, 1], the mean score of the unknown "
                "samples minus that of the known samples is largest for nusa."
            ),
            finding=_check_separation(study),
        ),
    ]


def methods_with_changed_parameters(study: Study) -> list[str]:
    """Return the paper's methods that this study ran with other parameters than the paper's."""
    changed = []
    for name in PAPER_METHODS:
        if name not in study.methods:
            continue
        defaults = resolve_method(name, {}).resolved(len(CIFAR_LABELS), True).parameters
        if not defaults.items() <= study.settings[name].items():
            changed.append(name)
    return changed


def _check_accuracy(study: Study) -> Finding:
    splits_by_size = {
        n_known: list(islice(combinations(CIFAR_LABELS, n_known), FIGURE_2_SPLITS))
        for n_known in range(2, len(CIFAR_LABELS))
    }
    all_splits = [split for splits in splits_by_size.values() for split in splits]
    flags = ["--all", "--first", str(FIGURE_2_SPLITS)]
    if missing := _missing_results(study, NETWORKS, all_splits, flags):
        return missing

    differences = {}
    for n_known, splits in splits_by_size.items():
        with_nusa = study.metric_by_split("nusa", splits, "accuracy")
        without_nusa = study.metric_by_split("plain", splits, "accuracy")
        differences[n_known] = (with_nusa - without_nusa).mean()
    n_known, largest = max(differences.items(), key=lambda item: abs(item[1]))
    return Finding(
        outcome=HOLDS if abs(largest) <= MAX_ACCURACY_DIFFERENCE else FAILS,
        evidence=(
            f"The largest difference in accuracy, nusa minus plain, is {largest:+z.4f}, at "
            f"{n_known} known classes."
        ),
    )


def _check_beats_several_baselines(study: Study) -> Finding:
    missing = _missing_five_class_results(study, BASELINES)
    if missing and _missing_five_class_results(study, baselines=()):  # even nusa is incomplete
        return missing

    complete = [name for name in BASELINES if not _missing_five_class_results(study, [name])]
    ranking = _five_class_ranking(study, complete)
    auroc = ranking.mean("nusa")
    beaten = [name for name in complete if auroc - ranking.mean(name) > MIN_AUROC_DIFFERENCE]
    # Incomplete baselines matter only if beating them would change the outcome.
    n_incomplete = len(BASELINES) - len(complete)
    if missing and len(beaten) < MIN_BASELINES_BEATEN <= len(beaten) + n_incomplete:
        return missing

    names = f": {', '.join(beaten)}" if beaten else ""
    return Finding(
        outcome=HOLDS if len(beaten) >= MIN_BASELINES_BEATEN else FAILS,
        evidence=(
            f"With a mean AUROC of {auroc:.3f}, nusa beats {len(beaten)} of {len(complete)} "
            f"baselines{names}."
        ),
    )


def _check_beaten_by_strongest_baselines(study: Study) -> Finding:
    if missing := _missing_five_class_results(study, STRONGEST_BASELINES):
        return missing
    ranking = _five_class_ranking(study, STRONGEST_BASELINES)
    differences = {name: ranking.difference(name, "nusa") for name in STRONGEST_BASELINES}
    smallest = min(difference.value for difference in differences.values())
    listed = ", ".join(f"{name} {_format_difference(value)}" for name, value in differences.items())
    return Finding(
        outcome=HOLDS if smallest > MIN_AUROC_DIFFERENCE else FAILS,
        evidence=f"AUROC minus that of nusa, with 95% confidence intervals over classes: {listed}.",
    )


def _check_separation(study: Study) -> Finding:
    methods = ("nusa", *STRONGEST_BASELINES)
    scores = {name: study.raw_scores(name, PAPER_SPLIT) for name in methods}
    if not all(scores.values()):
        known = ",".join(map(str, PAPER_SPLIT))
        return Finding(
            outcome=NOT_ENOUGH_DATA,
            evidence="The run lacks the scores of this class split.",
            command=study.command_to_extend("--known", known, "--methods", ",".join(methods)),
        )

    is_unknown = study.unknown_mask(PAPER_SPLIT)
    separation = {
        name: np.mean([_separation(seed_scores, is_unknown) for seed_scores in scores[name]])
        for name in methods
    }
    best_baseline = max(separation[name] for name in STRONGEST_BASELINES)
    listed = ", ".join(f"{name} {value:z.3f}" for name, value in separation.items())
    return Finding(
        outcome=HOLDS if separation["nusa"] > best_baseline else FAILS,
        evidence=f"Difference of the means: {listed}.",
    )


def _separation(scores: Array, is_unknown: Array) -> float:
    """Return the mean score of unknown samples minus that of known ones, after min-max scaling."""
    difference = scores[is_unknown].mean() - scores[~is_unknown].mean()
    return float(difference / (np.ptp(scores) or 1))


def _missing_results(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit], flags: Sequence[str]
) -> Finding | None:
    """Return "not enough data" unless the methods have all `splits`, which `flags` select."""
    n_present = len(set(splits) & set(study.common_splits(methods)))
    if n_present == len(splits):
        return None
    return Finding(
        outcome=NOT_ENOUGH_DATA,
        evidence=f"The run has {n_present} of the {len(splits)} class splits.",
        command=study.command_to_extend(*flags, "--methods", ",".join(methods)),
    )


def _missing_five_class_results(study: Study, baselines: Sequence[str]) -> Finding | None:
    return _missing_results(study, ["nusa", *baselines], FIVE_CLASS_SPLITS, ["--n-known", "5"])


def _five_class_ranking(study: Study, baselines: Sequence[str]) -> Ranking:
    return Ranking(study=study, splits=FIVE_CLASS_SPLITS, compared_methods=["nusa", *baselines])


def _format_difference(difference: Estimate) -> str:
    if difference.low is None:
        return f"{difference.value:+z.3f}"
    return f"{difference.value:+z.3f} [{difference.low:+z.3f}, {difference.high:+z.3f}]"
