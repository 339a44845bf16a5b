"""Select the estimator of confidence intervals that a study's results allow."""

from collections import Counter
from collections.abc import Sequence

from nusa.data.classes import ClassSplit
from nusa_experiments.evaluation.class_intervals import (
    ClassJackknife,
    ClassRoleIntervals,
    usable_splits,
)
from nusa_experiments.evaluation.intervals import (
    DeLongIntervals,
    IntervalEstimator,
    NoIntervals,
    SeedIntervals,
)
from nusa_experiments.evaluation.study import Study

MIN_CLASSES = 5
MIN_USABLE_SHARE = 0.9  # of the class splits, for the jackknife
MIN_CLASS_SPLITS = 20  # if there are more classes than class splits
MIN_SEEDS = 3
MIN_SAMPLES = 20  # known ones, and as many unknown ones


def choose_estimator(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> IntervalEstimator:
    """Return the first estimator that the results allow: over classes, test samples or seeds."""
    classes_lack = _lacking_for_classes(study, splits)
    if not classes_lack:
        if len(usable_splits(study, splits)) >= len(study.classes.values):
            return ClassJackknife(study, methods, splits)
        return ClassRoleIntervals(study, splits)

    seeds_lack = _lacking_for_seeds(study, methods, splits)
    over_seeds = None if seeds_lack else SeedIntervals(study, splits)
    samples_lack = _lacking_for_samples(study, methods, splits)
    if not samples_lack:
        return DeLongIntervals(study, methods, splits[0], over_seeds)
    if over_seeds:
        return over_seeds

    reasons = [
        f"Those over the samples need {samples_lack}.",
        f"Those over seeds need {seeds_lack}.",
    ]
    if len(splits) > 1:
        reasons.insert(0, f"Those over classes need {classes_lack}.")
    return NoIntervals(reasons)


def _lacking_for_classes(study: Study, splits: Sequence[ClassSplit]) -> str | None:
    """Return what the results lack for intervals over the choice of classes, if anything."""
    labels = study.classes.values
    if len(labels) < MIN_CLASSES:
        return f"{MIN_CLASSES} classes, and the data has {len(labels)}"

    usable = usable_splits(study, splits)
    if len(usable) < MIN_USABLE_SHARE * len(splits):
        return (
            "two or more unknown classes in a class split (--n-unknown 2), and "
            f"{len(splits) - len(usable):,} of the {len(splits):,} class splits have fewer"
        )
    n_needed = min(len(labels), MIN_CLASS_SPLITS)
    if len(usable) < n_needed:
        return f"{n_needed} class splits or more, and the run has {len(usable)}"

    n_splits = Counter(len(split) for split in usable)
    times_known = Counter((len(split), label) for split in usable for label in split)
    n_in_one_role = sum(
        any(times_known[k, label] in (0, n_splits[k]) for k in n_splits) for label in labels
    )
    if n_in_one_role:
        among = " of each size" if len(n_splits) > 1 else ""
        return (
            f"every class to be known in some class splits{among} and unknown in others, as in a "
            f"default run, and that fails for {n_in_one_role:,} of the {len(labels):,} classes"
        )
    if len(usable) < len(labels) and len(n_splits) > 1:
        return (
            f"class splits of one size or else {len(labels):,} class splits, and there are "
            f"{len(usable):,} of {len(n_splits)} sizes"
        )
    return None


def _lacking_for_samples(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> str | None:
    """Return what the results lack for intervals over the test samples, if anything."""
    if study.has_dependent_samples:
        return "independent samples, and these come in groups or time blocks"
    if len(splits) > 1:
        return f"a run of one class split, and this has {len(splits):,}"
    [split] = splits
    n_known, n_unknown = study.count_samples(splits)
    if min(n_known, n_unknown) < MIN_SAMPLES:
        return (
            f"{MIN_SAMPLES} known and {MIN_SAMPLES} unknown samples, and there are {n_known:,} "
            f"and {n_unknown:,}"
        )
    for method in methods:
        if len(study.raw_scores(method, split)) < len(study.by_method[method][split]):
            lacking = f"each sample's score, and those of {method} were not stored"
            if len(split) == len(study.classes.values):  # only OOD sets are unknown
                return lacking
            return f"{lacking}: run it with the class split named by --known"
    return None


def _lacking_for_seeds(
    study: Study, methods: Sequence[str], splits: Sequence[ClassSplit]
) -> str | None:
    """Return what the results lack for intervals over the seeds, if anything."""
    seed_sets = {
        frozenset(result.job.seed for result in study.by_method[method][split])
        for method in methods
        for split in splits
    }
    n_seeds = max(map(len, seed_sets))
    if n_seeds < MIN_SEEDS:
        return f"{MIN_SEEDS} seeds (--repeats {MIN_SEEDS}), and the run has {n_seeds}"
    if len(seed_sets) > 1:
        return "the same seeds for every method and class split, and here they differ"
    return None
