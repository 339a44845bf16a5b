"""The pixel AUROC: how well heat maps tell the pixels in the masks of defects from all others.

The pixels of all test photos are pooled, those of good photos too. Each kind of defect is measured
against the same other pixels, so the overall figure is their mean, weighted by their pixels.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nusa.io.masks import to_pixels
from nusa.support.arrays import Array
from nusa_experiments.evaluation.metrics import JobMetrics

PIXEL_AUROC = "pixel_auroc"
N_PIXELS = "defect_pixels"

MetricsBySet = Mapping[str, Mapping[str, float]]


def pixel_metrics(
    good_maps: Array, defect_maps: Mapping[str, Array], masks: Mapping[str, Array]
) -> MetricsBySet:
    """Return the pixel AUROC and the number of marked pixels of each kind that has any.

    A map is a photo's grid of scores, of any size. The last two arguments are by kind of defect.
    """
    others = [to_pixels(grid).ravel() for grid in good_maps]
    marked = {}
    for kind, of_kind in masks.items():
        pixels = np.stack([to_pixels(grid) for grid in defect_maps[kind]])
        marked[kind] = np.sort(pixels[of_kind])
        others.append(pixels[~of_kind])
    negatives = np.concatenate(others)
    negatives.sort()
    return {
        kind: {PIXEL_AUROC: _auroc(negatives, positives), N_PIXELS: len(positives)}
        for kind, positives in marked.items()
        if len(positives)
    }


def pooled_auroc(by_set: MetricsBySet) -> float | None:
    """Return the pixel AUROC of all kinds of defect together, or None if none has one."""
    measured = [metrics for metrics in by_set.values() if PIXEL_AUROC in metrics]
    if not measured:
        return None
    weights = [metrics[N_PIXELS] for metrics in measured]
    return float(np.average([metrics[PIXEL_AUROC] for metrics in measured], weights=weights))


def with_pixel_metrics(
    evaluation: JobMetrics,
    patch_scores: Array,
    ood_sizes: Mapping[str, int],
    masks: Mapping[str, Array],
) -> JobMetrics:
    """Return the evaluation with `pixel_metrics`, from the good photos and then each OOD set."""
    n_good = len(patch_scores) - sum(ood_sizes.values())
    good, *sets = np.split(patch_scores, np.cumsum([n_good, *ood_sizes.values()])[:-1])
    added = pixel_metrics(good, dict(zip(ood_sizes, sets, strict=True)), masks)
    by_set = {name: {**old, **added.get(name, {})} for name, old in evaluation.ood_metrics.items()}
    return replace(evaluation, ood_metrics=by_set)


def _auroc(sorted_negatives: Array, positives: Array) -> float:
    """Return the share of pairs in which the positive scores higher. A tie is half a pair."""
    n_lower = np.searchsorted(sorted_negatives, positives, side="left").mean()
    n_not_higher = np.searchsorted(sorted_negatives, positives, side="right").mean()
    return float((n_lower + n_not_higher) / 2 / len(sorted_negatives))
