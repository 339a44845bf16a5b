"""Recommend a method to deploy, given a ranking."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from nusa.detectors.base import Savable
from nusa.detectors.registry import DEFAULT_METHOD, methods_that_are
from nusa.support.arrays import Array
from nusa.support.errors import format_names
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.significance import Lead

MIN_RELIABLE_SAMPLES = 200  # with fewer, a 5% rate rests on less than ten samples
MIN_RANGE_SHOWN = 0.01  # of the true positive rate over the class splits

# Leads in mean AUROC over the default.
MIN_USEFUL_LEAD = 0.01
CLEAR_LEAD = 0.05
LARGE_LEAD = 0.1
# How often chance alone may give one of a run's methods a large lead that is followed.
LARGE_LEAD_ERROR_RATE = 0.05
MIN_CLASS_STANDARD_ERRORS = 2.5  # for a lead to count as consistent over the unknown classes


class Advice(NamedTuple):
    """The recommended method, if there is one, and a paragraph that gives the reason."""

    method: str | None
    text: str


def advise(ranking: Ranking) -> Advice:
    """Recommend the default method, unless one that can be saved is better on this data.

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
    sentences = [
        reason,
        _describe_expected_rate(ranking, method),
        *_describe_unranked_ood_sets(ranking, method, candidates),
    ]
    return Advice(method=method, text=" ".join(sentences))


def _no_recommendation(reason: str) -> Advice:
    return Advice(method=None, text=f"No recommendation: {reason}")


def _savable_methods(ranking: Ranking, methods: list[str]) -> list[str]:
    kinds = methods_that_are(Savable)
    return [method for method in methods if ranking.study.settings[method]["method"] in kinds]


def _compare_with_default(ranking: Ranking, candidates: list[str]) -> tuple[str, str]:
    """Return the first candidate whose lead is worth following, or the default, and the reason."""
    higher = candidates[: candidates.index(DEFAULT_METHOD)]
    leads = [ranking.lead(method, DEFAULT_METHOD, len(candidates) - 1) for method in higher]
    for lead in leads:
        if _is_worth_following(lead):
            reason = (
                f"Use {lead.method}. Its AUROC is {lead.size:.3f} above that of the default, "
                f"{DEFAULT_METHOD}{_describe_certainty(lead, ranking)}"
            )
            if lead is not leads[0]:
                reason += f" {leads[0].method} ranks higher, but its lead is less certain."
            return lead.method, reason

    if leads:
        first = leads[0]
        reason = (
            f"The AUROC of {first.method} is {first.size:.3f} higher, but "
            f"{_describe_doubt(first, ranking)}."
        )
    else:
        reason = "No method that can be saved has a higher AUROC."
    return DEFAULT_METHOD, f"Use the default, {DEFAULT_METHOD}. {reason}"


def _is_worth_following(lead: Lead) -> bool:
    """Return whether a lead over the default is a reason to leave the default.

    The larger the lead, the less proof it needs. None has to be shown to hold for other classes,
    which a few unknown classes never could show.
    """
    if lead.holds_on_other_classes:
        return True
    if lead.size >= LARGE_LEAD:
        n_standard_errors = stats.norm.isf(LARGE_LEAD_ERROR_RATE / lead.n_comparisons)
        return bool(lead.size > n_standard_errors * lead.standard_error)
    if lead.size >= CLEAR_LEAD:
        return lead.holds_on_these_classes
    is_consistent = lead.size > MIN_CLASS_STANDARD_ERRORS * lead.class_standard_error
    return lead.size >= MIN_USEFUL_LEAD and lead.holds_on_these_classes and is_consistent


def _describe_certainty(lead: Lead, ranking: Ranking) -> str:
    """Return the end of the sentence that states a lead which is followed."""
    scope = ranking.scope
    if not lead.holds_on_these_classes:
        return ". That is a large lead, though not a significant one with so few samples or seeds."
    opening = f", and on {scope.these} the difference is significant."
    if lead.holds_on_other_classes:
        return f"{opening} It should hold for {scope.others} too."
    return f"{opening} {scope.describe_lack_of_evidence()}"


def _describe_doubt(lead: Lead, ranking: Ranking) -> str:
    """Return why a lead is not followed."""
    if lead.size >= LARGE_LEAD:
        return (
            "with so few samples or seeds, chance alone could give such a lead. Compare the two "
            "again with more"
        )
    if not lead.holds_on_these_classes:
        return "the difference is not significant: it may be chance in the samples or seeds"
    if lead.size < MIN_USEFUL_LEAD:
        return f"a lead below {MIN_USEFUL_LEAD} is too small to leave the default for"
    return f"that lead is small, and varies too much among {ranking.scope.these}"


def _first_candidate(ranking: Ranking, candidates: list[str]) -> tuple[str, str]:
    """Return the candidate with the highest AUROC and the reason, for a run without the default."""
    method = candidates[0]
    sentences = [f"Use {method}."]
    leads = ranking.leads(method, candidates)
    if close := [lead.other for lead in leads if not lead.holds_on_these_classes]:
        sentences.append(
            f"It is not significantly better than {format_names(close)} on {ranking.scope.these}."
        )
    higher = ranking.eligible_methods[: ranking.eligible_methods.index(method)]
    if len(higher) == 1:
        sentences.append(f"{higher[0]} ranks higher, but `nusa fit` cannot save it.")
    elif higher:
        sentences.append(f"{format_names(higher)} rank higher, but `nusa fit` cannot save them.")
    sentences.append(f"The default, {DEFAULT_METHOD}, was not run.")
    return method, " ".join(sentences)


def _describe_unranked_ood_sets(ranking: Ranking, method: str, candidates: list[str]) -> list[str]:
    """Return a sentence for each OOD set on which another candidate has a large lead.

    Where classes are held out, the ranking rests on them alone and not on the OOD sets.
    """
    run = ranking.study.description
    if all(len(split) == len(run.classes.values) for split in ranking.splits):
        return []
    sentences = []
    for ood_set in run.ood_sizes:
        auroc = {name: _ood_auroc(ranking, name, ood_set) for name in candidates}
        best = max(candidates, key=auroc.__getitem__)
        if auroc[best] - auroc[method] >= LARGE_LEAD:
            sentences.append(
                f"The ranking leaves out the OOD set {ood_set}. For such outliers consider {best}: "
                f"its AUROC on them is {auroc[best]:.3f}, against {auroc[method]:.3f}."
            )
    return sentences


def _ood_auroc(ranking: Ranking, method: str, ood_set: str) -> float:
    results = ranking.study.by_method[method]
    per_split = [
        np.mean([result.evaluation.ood_metrics[ood_set]["auroc"] for result in results[split]])
        for split in ranking.splits
    ]
    return float(np.mean(per_split))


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
