"""How often the report's 95% intervals cover the truth, in worlds where the truth is known."""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np

from nusa.data.classes import Classes
from nusa_experiments.config.description import Description
from nusa_experiments.evaluation.jobs import Job, Result
from nusa_experiments.evaluation.metrics import evaluate
from nusa_experiments.evaluation.ranking import Ranking
from nusa_experiments.evaluation.study import Study

METHODS = ("a", "b")
# Name: classes, known classes, splits drawn, seeds, rows a class, and what is drawn anew.
DESIGNS = {
    "classes: all 56 splits of 8 with 5 known": (8, 5, 56, 1, 20, "classes"),
    "classes: all 21 splits of 7 with 5 known": (7, 5, 21, 1, 20, "classes"),
    "classes: 20 of 252 splits of 10": (10, 5, 20, 1, 20, "classes"),
    "test rows: one split": (4, 2, 1, 1, 100, "rows"),
    "test rows and seeds: one split, 5 seeds": (4, 2, 1, 5, 100, "rows seeds"),
    "seeds: two splits, 3 seeds": (4, 2, 2, 3, 50, "seeds"),
}


def simulate(design, trial, handicap=0.3):
    """A ranking of two methods in one world. Classes are points; near ones are hard to tell."""
    n_classes, k, n_splits, n_seeds, n_rows, varies = design

    def stream(name, number):
        return np.random.default_rng([number, trial + 1 if name in varies else 0])

    of_classes, of_rows, of_seeds = (
        stream(n, i) for i, n in enumerate(["classes", "rows", "seeds"])
    )
    labels = np.repeat(np.arange(n_classes), n_rows)
    places = of_classes.normal(size=(n_classes, 3))
    levels = of_classes.normal(0, 0.3, (2, n_classes))  # each method's quirk on each class
    noise = (of_classes if varies == "classes" else of_rows).normal(size=(3, len(labels)))
    splits = list(combinations(range(n_classes), k))
    splits = [splits[i] for i in of_classes.permutation(len(splits))[:n_splits]]
    results = {}
    for split in splits:
        novelty = np.linalg.norm(places[:, None] - places[list(split)], axis=2).min(1)
        for m, method in enumerate(METHODS):
            for seed in range(n_seeds):
                skill = 1.2 - handicap * m + (of_seeds.normal(0, 0.1) if n_seeds > 1 else 0)
                scores = (skill * novelty + levels[m])[labels] + 0.8 * noise[2] + 0.6 * noise[m]
                job, evaluation = Job(split, method, seed), evaluate(scores, None, labels, split)
                results[job] = Result(job, evaluation, "fast", 0, scores)
    classes = Classes(tuple(range(n_classes)), tuple(map(str, range(n_classes))))
    run = Description.model_construct(
        classes=classes,
        labels=labels,
        data_options={},
        outside={},
        related_rows=False,
        evaluate_on="test",
    )
    return Ranking.of(Study("", "not stated", {Path(): run}, dict.fromkeys(METHODS, {}), results))  # noqa: RUF024


def coverage(design, trials):
    """For each quantity, the share of intervals that hold its mean over all worlds."""
    estimates = {}
    for trial in range(trials):
        ranking = simulate(design, trial)
        found = {m: ranking.estimate("a", m) for m in ("auroc", "aupr", "fpr95", "tpr_at_5")}
        for name, estimate in (found | {"difference": ranking.difference("a", "b")}).items():
            estimates.setdefault(name, []).append(estimate)
    shares = {}
    for name, found in estimates.items():
        truth = np.mean([estimate.value for estimate in found])
        if shown := [estimate for estimate in found if estimate.low is not None]:
            shares[name] = np.mean([low <= truth <= high for _, low, high in shown])
    return shares


def leads_claimed(design, trials, handicap):
    """The share of worlds in which the first method is said to lead the second."""
    return np.mean(
        [simulate(design, trial, handicap).leads("a", "b", 1) for trial in range(trials)]
    )


if __name__ == "__main__":
    for title, design in DESIGNS.items():
        trials = int(sys.argv[1]) if sys.argv[1:] else 1000
        shares = coverage(design, trials)
        if design[-1] == "classes":
            shares["a lead claimed where there is none"] = leads_claimed(design, trials, 0)
        print(f"{title}: " + ", ".join(f"{name} {share:.3f}" for name, share in shares.items()))
