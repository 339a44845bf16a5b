"""A verdict on each of the paper's claims, by a fixed rule."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from nusa.data.classes import ClassSplit
from nusa.detectors.registry import PAPER_METHODS
from nusa.settings.methods import resolve_method
from nusa.support.arrays import Array
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study
from nusa_experiments.paper import cifar

HOLDS, FAILS, NO_DATA = "holds", "does not hold", "not enough data"
PAPER_SPLIT = (0, 2, 5, 7, 9)
FIGURE_2_SPLITS = 20  # for each number of known classes
BASELINES, RIVALS = PAPER_METHODS[2:], ("abod", "knn", "lof")
LITTLE, SEVERAL, MARGIN = 0.01, 3, 0.005


class Claim(NamedTuple):
    claim: str
    verdict: str
    number: str
    rule: str


def is_cifar(study: Study) -> bool:
    return study.classes.names == cifar.CLASSES and study.classes.values == tuple(range(10))


def is_the_papers(study: Study) -> bool:
    """Whether a study is the paper's experiment, or a part of it."""
    own, papers = set(study.methods), set(PAPER_METHODS)
    return is_cifar(study) and study.protocol != "unseen" and (own <= papers or own >= papers)


def judge_claims(study: Study) -> list[Claim]:
    return [_accuracy(study), _beats_several(study), _is_beaten(study), _separation(study)]


def departing_methods(study: Study) -> list[str]:
    """The paper's methods that this study ran with other parameters."""
    usual = {name: resolve_method(name, {}).resolved(10, True).parameters for name in PAPER_METHODS}
    return [
        name
        for name, parameters in usual.items()
        if name in study.methods and study.settings[name] | parameters != study.settings[name]
    ]


def _lacking(
    study: Study, methods: tuple[str, ...], splits: Sequence[ClassSplit], *selector: str
) -> str:
    """What is missing for these methods on these splits, or nothing."""
    held = len(set(splits) & set(study.common_splits(methods)))
    if held == len(splits):
        return ""
    command = study.supply(*selector, "--methods", ",".join(methods))
    return f"The run has {held} of the {len(splits)} splits. Add them with: {command}"


def _accuracy(study: Study) -> Claim:
    claim = "NuSA has little or no effect on accuracy."
    rule = (
        f"On Figure 2's splits, the mean accuracies of nusa and plain differ by at most {LITTLE} "
        "for each number of known classes."
    )
    by_size = {k: list(islice(combinations(range(10), k), FIGURE_2_SPLITS)) for k in range(2, 10)}
    splits = [split for group in by_size.values() for split in group]
    if lack := _lacking(study, ("nusa", "plain"), splits, "--all", "--first", str(FIGURE_2_SPLITS)):
        return Claim(claim, NO_DATA, lack, rule)
    gaps = {
        k: (
            study.values("nusa", group, "accuracy") - study.values("plain", group, "accuracy")
        ).mean()
        for k, group in by_size.items()
    }
    k = max(gaps, key=lambda size: abs(gaps[size]))
    number = f"The largest difference, nusa minus plain, is {gaps[k]:+z.4f}, at {k} known classes."
    return Claim(claim, HOLDS if abs(gaps[k]) <= LITTLE else FAILS, number, rule)


def _five_class(study: Study, others: tuple[str, ...]) -> Ranking | str:
    splits, methods = list(combinations(range(10), 5)), ("nusa", *others)
    return _lacking(study, methods, splits, "--n-known", "5") or Ranking(study, splits, methods)


def _beats_several(study: Study) -> Claim:
    claim = "NuSA beats several dedicated detectors."
    rule = (
        f"Over the 252 five-class splits, nusa's mean AUROC is more than {MARGIN} above that of "
        f"{SEVERAL} or more of the ten baselines."
    )
    complete = tuple(name for name in BASELINES if isinstance(_five_class(study, (name,)), Ranking))
    ranking, everything = _five_class(study, complete), _five_class(study, BASELINES)
    if isinstance(ranking, str):
        return Claim(claim, NO_DATA, str(everything), rule)
    beaten = [name for name in complete if ranking.difference("nusa", name).value > MARGIN]
    if len(beaten) < SEVERAL <= len(beaten) + len(BASELINES) - len(complete):
        return Claim(claim, NO_DATA, str(everything), rule)
    names = f": {', '.join(beaten)}" if beaten else ""
    number = f"At {ranking.mean('nusa'):.3f}, it beats {len(beaten)} of {len(complete)}{names}."
    return Claim(claim, HOLDS if len(beaten) >= SEVERAL else FAILS, number, rule)


def _is_beaten(study: Study) -> Claim:
    claim = "ABOD, KNN and LOF beat NuSA."
    rule = f"Over the 252 five-class splits, each has a mean AUROC more than {MARGIN} above nusa's."
    ranking = _five_class(study, RIVALS)
    if isinstance(ranking, str):
        return Claim(claim, NO_DATA, ranking, rule)
    gaps = {name: ranking.difference(name, "nusa") for name in RIVALS}
    parts = [
        f"{name} {gap.value:+z.3f}"
        + ("" if gap.low is None else f" [{gap.low:+z.3f}, {gap.high:+z.3f}]")
        for name, gap in gaps.items()
    ]
    number = f"AUROC minus nusa's, with 95% intervals for other classes: {', '.join(parts)}."
    return Claim(
        claim, HOLDS if min(g.value for g in gaps.values()) > MARGIN else FAILS, number, rule
    )


def _separation(study: Study) -> Claim:
    claim = "On split 0,2,5,7,9, NuSA separates the two means more than those three do."
    rule = (
        "With each method's scores scaled from their minimum and maximum to 0 and 1, the mean of "
        "the unknown rows minus that of the known rows is largest for nusa."
    )
    methods, unknown = ("nusa", *RIVALS), study.unknown_rows(PAPER_SPLIT)
    if not all(study.raw_scores(name, PAPER_SPLIT) for name in methods):
        command = study.supply("--known", "0,2,5,7,9", "--methods", ",".join(methods))
        return Claim(claim, NO_DATA, f"The run lacks the scores. Add them with: {command}", rule)

    def gap(scores: Array) -> float:
        return float((scores[unknown].mean() - scores[~unknown].mean()) / (np.ptp(scores) or 1))

    gaps = {
        name: np.mean([gap(s) for s in study.raw_scores(name, PAPER_SPLIT)]) for name in methods
    }
    number = ", ".join(f"{name} {value:z.3f}" for name, value in gaps.items()) + "."
    return Claim(
        claim, HOLDS if gaps["nusa"] > max(gaps[n] for n in RIVALS) else FAILS, number, rule
    )
