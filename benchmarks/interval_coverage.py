"""Measure by simulation how often the report's 95% confidence intervals cover the true value."""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nusa.settings.settings import Selection
from nusa_experiments.config.splits import select_splits
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.evaluation.ranking import Ranking
from simulated_study import as_result, as_study, numbered_classes

METHODS = ("a", "b")
METRICS = ("auroc", "aupr", "fpr95", "tpr_at_5")
SOURCES_OF_VARIATION = ("classes", "samples", "seeds")

# A score is skill × distance to the nearest known class + an offset for the class + noise.
N_DIMENSIONS = 3  # of the space in which each class is a point
SKILL = 1.2  # of method a
SKILL_DIFFERENCE = 0.3  # by which b is worse
SKILL_SD = 0.1  # over the seeds
CLASS_OFFSET_SD = 0.3
SHARED_NOISE_SD = 0.8  # the same for both methods, so that their errors are correlated
METHOD_NOISE_SD = 0.6


@dataclass(frozen=True, kw_only=True)
class Design:
    """The size of a simulated study, and the sources of variation that each trial draws anew.

    Without `n_known`, the class splits are those of a default run.
    """

    n_classes: int
    n_known: int | None = None
    n_splits: int
    n_seeds: int = 1
    samples_per_class: int
    resampled: tuple[str, ...]


DESIGNS = {
    "classes: all 56 class splits of 8 with 5 known": Design(
        n_classes=8, n_known=5, n_splits=56, samples_per_class=20, resampled=("classes",)
    ),
    "classes: all 21 class splits of 7 with 5 known": Design(
        n_classes=7, n_known=5, n_splits=21, samples_per_class=20, resampled=("classes",)
    ),
    "classes: 20 of the 252 class splits of 10": Design(
        n_classes=10, n_known=5, n_splits=20, samples_per_class=20, resampled=("classes",)
    ),
    "classes: the 20 class splits of a default run on 30": Design(
        n_classes=30, n_splits=20, samples_per_class=10, resampled=("classes",)
    ),
    "test samples: one class split": Design(
        n_classes=4, n_known=2, n_splits=1, samples_per_class=100, resampled=("samples",)
    ),
    "test samples and seeds: one class split, 5 seeds": Design(
        n_classes=4,
        n_known=2,
        n_splits=1,
        n_seeds=5,
        samples_per_class=100,
        resampled=("samples", "seeds"),
    ),
    "seeds: two class splits, 3 seeds": Design(
        n_classes=4, n_known=2, n_splits=2, n_seeds=3, samples_per_class=50, resampled=("seeds",)
    ),
}


def simulate(design, trial, skill_difference=SKILL_DIFFERENCE):
    """Return the ranking of the methods a and b in one trial.

    Each class is a random point, and an unknown class near a known one is hard to detect.
    """
    # A source that is not resampled has the same random numbers in every trial.
    rngs = {
        source: np.random.default_rng([number, trial + 1 if source in design.resampled else 0])
        for number, source in enumerate(SOURCES_OF_VARIATION)
    }
    labels = np.repeat(np.arange(design.n_classes), design.samples_per_class)
    centres = rngs["classes"].normal(size=(design.n_classes, N_DIMENSIONS))
    class_offsets = rngs["classes"].normal(0, CLASS_OFFSET_SD, (len(METHODS), design.n_classes))
    # New classes bring new samples with them.
    noise_rng = rngs["classes"] if "classes" in design.resampled else rngs["samples"]
    method_noise = METHOD_NOISE_SD * noise_rng.normal(size=(len(METHODS), len(labels)))
    shared_noise = SHARED_NOISE_SD * noise_rng.normal(size=len(labels))

    results = {}
    for split in _draw_splits(design, rngs["classes"]):
        distances = np.linalg.norm(centres[:, None] - centres[list(split)], axis=2).min(axis=1)
        for number, method in enumerate(METHODS):
            for seed in range(design.n_seeds):
                skill = SKILL - skill_difference * number
                if design.n_seeds > 1:
                    skill += rngs["seeds"].normal(0, SKILL_SD)
                class_scores = skill * distances + class_offsets[number]
                scores = class_scores[labels] + shared_noise + method_noise[number]
                job = Job(split=split, method=method, seed=seed)
                results[job] = as_result(job, scores, labels)
    return Ranking.from_study(as_study(results, labels, {method: {} for method in METHODS}))


def _draw_splits(design, rng):
    if design.n_known is None:
        selection = Selection(sample=design.n_splits)
        return select_splits(selection, numbered_classes(design.n_classes))
    all_splits = list(combinations(range(design.n_classes), design.n_known))
    return [all_splits[index] for index in rng.permutation(len(all_splits))[: design.n_splits]]


def coverage(design, n_trials):
    """Return the share of intervals that hold the true value, by metric and for the difference.

    The true value is taken to be the mean over all trials.
    """
    estimates = defaultdict(list)
    for trial in range(n_trials):
        ranking = simulate(design, trial)
        for metric in METRICS:
            estimates[metric].append(ranking.estimate("a", metric))
        estimates["difference"].append(ranking.difference("a", "b"))

    shares = {}
    for name, per_trial in estimates.items():
        true_value = np.mean([estimate.value for estimate in per_trial])
        is_covered = [
            estimate.low <= true_value <= estimate.high
            for estimate in per_trial
            if estimate.low is not None
        ]
        if is_covered:
            shares[name] = np.mean(is_covered)
    return shares


def type_1_error_rate(design, n_trials):
    """Return how often a is said to beat b on other classes too, when both are equally good."""
    rankings = (simulate(design, trial, skill_difference=0) for trial in range(n_trials))
    return np.mean([ranking.lead("a", "b", 1).holds_on_other_classes for ranking in rankings])


def main():
    """Print the coverage of each design."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=1000)
    n_trials = parser.parse_args().trials
    for title, design in DESIGNS.items():
        shares = coverage(design, n_trials)
        if "classes" in design.resampled:
            shares["type I error rate"] = type_1_error_rate(design, n_trials)
        print(f"{title}: " + ", ".join(f"{name} {share:.3f}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
