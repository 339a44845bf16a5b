"""Measure by simulation how often `run` advises leaving the default method."""

import argparse
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import stats

from nusa.detectors.registry import DEFAULT_METHOD
from nusa.settings.settings import Selection
from nusa_experiments.config.splits import select_splits
from nusa_experiments.evaluation.advice import advise
from nusa_experiments.evaluation.jobs import Job
from nusa_experiments.evaluation.ranking import Ranking
from simulated_study import as_result, as_study, numbered_classes

RIVALS = ("mahalanobis", "nusa", "knn", "lof", "cosine-knn", "vim", "energy")
DEFAULT_AUROC = 0.75
LEADS = (0, 0.03, 0.1, 0.2)  # of the first rival; the others are as good as the default


@dataclass(frozen=True, kw_only=True)
class Design:
    """A simulated run of eight methods, whose scores each have their own unit normal noise.

    Attributes
    ----------
    class_sizes : tuple of int
        The number of test samples in each class.
    known : tuple of int or None
        The known classes of the only class split, or None for the class splits of a default run.
    n_seeds : int
        The number of seeds.
    seed_sd : float
        How much a method's score of unknown samples varies with the seed.
    class_sd : float
        How much it varies with the unknown class.
    """

    class_sizes: tuple[int, ...]
    known: tuple[int, ...] | None = None
    n_seeds: int = 1
    seed_sd: float = 0
    class_sd: float = 0


DESIGNS = {
    "one unknown class, 300 samples a class": Design(class_sizes=(300,) * 3, known=(0, 1)),
    "one unknown class, 40 samples a class": Design(class_sizes=(40,) * 3, known=(0, 1)),
    "one unknown class, 15 samples a class": Design(class_sizes=(15,) * 3, known=(0, 1)),
    "one class split, 2 seeds that differ": Design(
        class_sizes=(150,) * 5, known=(0, 1, 2), n_seeds=2, seed_sd=0.05
    ),
    "default run, 4 classes, one of 5 samples": Design(class_sizes=(200, 200, 200, 5)),
    "default run, 10 classes": Design(class_sizes=(50,) * 10),
    "default run, 10 classes that favour methods at random": Design(
        class_sizes=(200,) * 10, class_sd=0.15
    ),
}


def simulate(design, trial, lead=0):
    """Return the ranking of one trial, in which the first rival's true AUROC is `lead` higher."""
    rng = np.random.default_rng(trial)
    n_classes = len(design.class_sizes)
    labels = np.repeat(np.arange(n_classes), design.class_sizes)
    if design.known:
        splits = [design.known]
    else:
        splits = select_splits(Selection(), numbered_classes(n_classes))

    methods = (DEFAULT_METHOD, *RIVALS)
    results = {}
    for method in methods:
        auroc = DEFAULT_AUROC + lead if method == RIVALS[0] else DEFAULT_AUROC
        shift = np.sqrt(2) * stats.norm.ppf(auroc)  # of the unknown samples, to give that AUROC
        class_shifts = shift + rng.normal(0, design.class_sd, n_classes)
        seed_shifts = rng.normal(0, design.seed_sd, design.n_seeds)
        noise = rng.normal(size=len(labels))
        for split, seed in product(splits, range(design.n_seeds)):
            is_unknown = ~np.isin(labels, split)
            scores = noise + is_unknown * (class_shifts[labels] + seed_shifts[seed])
            job = Job(split=split, method=method, seed=seed)
            results[job] = as_result(job, scores, labels, keep_scores=bool(design.known))
    settings = {method: {"method": method} for method in methods}
    return Ranking.from_study(as_study(results, labels, settings))


def count_departures(design, n_trials, lead=0):
    """Return in how many trials a method other than the default is recommended."""
    rankings = (simulate(design, trial, lead) for trial in range(n_trials))
    return sum(advise(ranking).method != DEFAULT_METHOD for ranking in rankings)


def main():
    """Print for each design and true lead how often the advice leaves the default."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=200)
    n_trials = parser.parse_args().trials
    for title, design in DESIGNS.items():
        shares = [
            f"lead {lead}: {count_departures(design, n_trials, lead) / n_trials:.3f}"
            for lead in LEADS
        ]
        print(f"{title}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()
