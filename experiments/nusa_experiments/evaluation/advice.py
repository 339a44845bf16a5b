"""Recommend a method to deploy, given a ranking."""

from typing import NamedTuple

import numpy as np

from nusa.detectors.base import Savable
from nusa.detectors.registry import DEFAULT_METHOD, methods_that_are
from nusa.support.arrays import Array
from nusa.support.errors import format_names
from nusa_experiments.evaluation.ranking import Ranking

MIN_RELIABLE_SAMPLES = 200  # with fewer, a 5% rate rests on less than ten samples
MIN_RANGE_SHOWN = 0.01  # of the true positive rate over the class splits


class Advice(NamedTuple):
    """The recommended method, if there is one, and a paragraph that gives the reason."""

    method: str | None
    text: str


def advise(ranking: Ranking) -> Advice:
    """Recommend the default method, unless one that can be saved is significantly better.

    If the default was not run, recommend the first in the ranking that `nusa fit` can save.
    """
    if ranking.study.protocol == "seen":
        return _no_recommendation(
            "the backbone was trained on the unknown classes. A method that wins under that "
            "protocol can be among the worst on a class that is really new."
        )
    savable = _savable_methods(ranking, ranking.methods)
    if not savable:
        return _no_recommendation("`nusa fit` cannot save any of the methods in this run.")
    candidates = _savable_methods(ranking, ranking.eligible_methods)
    if not candidates:
        return _no_recommendation(
            "the only methods in this run that `nusa fit` can save are the variants of a sweep."
        )

    if DEFAULT_METHOD in candidates:
        method, reason = _compare_with_default(ranking, candidates)
    else:
        method, reason = _first_candidate(ranking, candidates)
    return Advice(method=method, text=f"{reason} {_describe_expected_rate(ranking, method)}")


def _no_recommendation(reason: str) -> Advice:
    return Advice(method=None, text=f"No recommendation: {reason}")


def _savable_methods(ranking: Ranking, methods: list[str]) -> list[str]:
    kinds = methods_that_are(Savable)
    return [method for method in methods if ranking.study.settings[method]["method"] in kinds]


def _compare_with_default(ranking: Ranking, candidates: list[str]) -> tuple[str, str]:
    """Return the default, or the first candidate that is significantly better, and the reason."""
    for method in candidates:
        if ranking.is_significantly_better(method, DEFAULT_METHOD, len(candidates) - 1):
            difference = ranking.mean(method) - ranking.mean(DEFAULT_METHOD)
            reason = (
                f"Use {method}. Its AUROC is {difference:.3f} above that of the default, "
                f"{DEFAULT_METHOD}, and the difference is significant."
            )
            return method, reason

    first = candidates[0]
    if first == DEFAULT_METHOD:
        reason = "No method that can be saved has a higher AUROC."
    else:
        difference = ranking.mean(first) - ranking.mean(DEFAULT_METHOD)
        reason = (
            f"The AUROC of {first} is {difference:.3f} higher, but the difference is not "
            "significant."
        )
    return DEFAULT_METHOD, f"Use the default, {DEFAULT_METHOD}. {reason}"


def _first_candidate(ranking: Ranking, candidates: list[str]) -> tuple[str, str]:
    """Return the candidate with the highest AUROC and the reason, for a run without the default."""
    method = candidates[0]
    sentences = [f"Use {method}."]
    if close_methods := ranking.not_significantly_worse(method, candidates):
        sentences.append(f"It is not significantly better than {format_names(close_methods)}.")
    higher = ranking.eligible_methods[: ranking.eligible_methods.index(method)]
    if len(higher) == 1:
        sentences.append(f"{higher[0]} ranks higher, but `nusa fit` cannot save it.")
    elif higher:
        sentences.append(f"{format_names(higher)} rank higher, but `nusa fit` cannot save them.")
    sentences.append(f"The default, {DEFAULT_METHOD}, was not run.")
    return method, " ".join(sentences)


def _describe_expected_rate(ranking: Ranking, method: str) -> str:
    """Say which true positive rate to expect of the method at a 5% false positive rate."""
    rates = _saved_model_rates(ranking, method)
    if np.isnan(rates).any():
        rates = ranking.study.metric_by_split(method, ranking.splits, "tpr_at_5")
        text = (
            f"At a 5% false positive rate, its raw scores catch about {_format_rates(rates)}. "
            "A saved model also centres the scores by class, so its rate may differ."
        )
    else:
        text = (
            "At a 5% false positive rate, expect the saved model to catch about "
            f"{_format_rates(rates)}."
        )
    n_known, n_unknown = ranking.study.count_samples(ranking.splits)
    if min(n_known, n_unknown) < MIN_RELIABLE_SAMPLES:
        text += (
            f" This is a rough estimate, from only {n_known} known and {n_unknown} unknown samples."
        )
    return text


def _saved_model_rates(ranking: Ranking, method: str) -> Array:
    """Return a saved model's true positive rate on each class split; NaN where not measured."""
    results = ranking.study.by_method[method]
    rates = []
    for split in ranking.splits:
        per_seed = np.array(
            [result.evaluation.calibrated_tpr for result in results[split]], dtype=float
        )
        rates.append(per_seed.mean())
    return np.array(rates)


def _format_rates(rates: Array) -> str:
    text = f"{rates.mean():.0%} of unknown samples"
    if np.ptp(rates) >= MIN_RANGE_SHOWN:
        text += f" ({rates.min():.0%} to {rates.max():.0%}, depending on which classes are unknown)"
    return text
