"""Find the training samples that are probably mislabelled, or of no class.

Each sample is classified and scored by a fit that saw neither it nor its group. That shows a group
that is mislabelled as a whole. But one wrong label shows best against the rest of its group, so
dependent samples are also classified by fits that left out only their identical copies.

A sample is listed if:

- in either fit, another class is at least `MIN_ODDS` times as likely as its label;
- its outlier score is beyond Tukey's outer fence, or the range guard flags it; or
- no other sample has its label, which is then probably mistyped.

The list is in order of the label's probability. If labels are wrong at random, a wrong one is the
likelier the lower that is. An outlier that lies t interquartile ranges above the upper quartile
counts as having the probability (1 + t)⁻², if that is lower: the scores of real known samples
have heavy tails. Samples that look mislabelled only without their group come last, since an
unusual group looks the same.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from nusa.calibration.class_scaling import ClassScaling
from nusa.data.batch import Batch
from nusa.data.dataset import Dataset, DataSplit
from nusa.fitting import SHARES, ModelConfig, new_range_guard, reader_like
from nusa.io.limits import check_size
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.splitting.policy import group_dependent_samples, group_indices, n_calibration_folds
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array, duplicate_ids
from nusa.support.errors import spell_option
from nusa.support.files import starts_with
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.output import Output
from nusa.support.spreadsheet import escape_formula, format_csv

COLUMNS = ("label", "suggested", "reason")
MIN_ODDS = 4
# Tukey's fences, in interquartile ranges above the upper quartile of the scores. Beyond the inner
# one, a sample is too unusual to suggest a class for it.
INNER_FENCE = 1.5
OUTER_FENCE = 3
TAIL_EXPONENT = 2
LONE_LABEL_PROBABILITY = 0.05  # its place in the list: after the clear mistakes
SMALLEST_SHOWN = 0.001  # probability


class OutOfFold(NamedTuple):
    """What fits that never saw them say of some samples."""

    scores: Array
    predicted: Array
    log_best: Array  # the log-probability of the predicted class
    log_own: Array  # and that of the label; NaN if the fit did not have its class

    @property
    def is_mislabelled(self) -> Array:
        """Whether another class is far likelier than the label."""
        return self.log_best >= self.log_own + np.log(MIN_ODDS)

    def describe(self, row: int) -> str:
        """Return a sample's two probabilities in words."""
        best = _format_probability(np.exp(self.log_best[row]))
        own = _format_probability(np.exp(self.log_own[row]))
        return f"probability {best} for the suggested class, and {own} for its label"


def list_suspects(
    data: Dataset,
    config: ModelConfig,
    logger: ProgressLogger,
    *,
    known: Sequence[str] = (),
    outliers: Any = None,
    explain_groups: bool = True,
) -> pd.DataFrame:
    """Return the suspects in the training split, the most suspect first.

    The columns are "row" or "file", and `COLUMNS`. `outliers` is as in `Model.fit`.
    """
    check_size("The training data", *data.parts["train"].x.shape)  # it may be memory-mapped
    if data.meta.get("trained_on_train"):
        logger.warning("The backbone has learned these labels, so wrong ones may not stand out.")
    data, labelled_outliers = _with_ids(data).without_outliers("train")
    classes = data.classes.parse(known, spell_option("known")) if known else data.classes.values
    samples = _grouped_samples(data, logger if explain_groups else SILENT).select_classes(classes)
    samples = replace(samples, y=np.searchsorted(classes, samples.y))
    labels = replace(data.classes.subset(classes), values=classes).labels()

    template = OpenSetPipeline(
        schema=data.schema,
        detector=config.new_detector(classes),
        range_guard=None,
        calibrator=None,
        scale=data.scale,
    )
    outliers = (
        labelled_outliers if outliers is None else reader_like(data, SILENT).read_all(outliers).x
    )
    alone = by_group = _out_of_fold(template, samples, outliers, data.division_seed, logger)
    copies = duplicate_ids(samples.x)
    if copies.max() > group_indices(samples.x, samples.group).max():  # there are dependent samples
        ungrouped = replace(samples, group=copies)
        alone = _out_of_fold(template, ungrouped, outliers, data.division_seed, logger)

    embeddings = data.scale == "embedding"
    scaling = ClassScaling.fit(by_group.scores, by_group.predicted, len(classes), embeddings)
    return _rank(
        samples,
        labels,
        alone=alone,
        by_group=by_group,
        excess=_excess_over_upper_quartile(scaling.transform(by_group.scores, by_group.predicted)),
        out_of_range=_out_of_range(data, samples, config.false_alarm_rate),
    )


def suspects_output(path: Path) -> Output:
    """Return the output that replaces only an unchanged list of suspects."""
    names = ",".join(COLUMNS)
    return Output.for_file(path, "a list of suspects", starts_with(f"row,{names}", f"file,{names}"))


def save_suspects(suspects: pd.DataFrame, path: Path) -> None:
    """Write the list as a CSV file."""
    rows = [
        ["" if cell is None else escape_formula(str(cell)) for cell in row]
        for row in suspects.itertuples(index=False)
    ]
    content = format_csv([suspects.columns, *rows]).encode(errors="backslashreplace")
    suspects_output(path).write({path: content})


def _with_ids(data: Dataset) -> Dataset:
    """Return the training split alone, with ids that its samples keep when others are dropped."""
    train = data.parts["train"]
    ids = np.arange(1, len(train.y) + 1) if train.ids is None else train.ids
    return replace(data, parts={"train": replace(train, ids=ids)})


def _grouped_samples(data: Dataset, logger: ProgressLogger) -> DataSplit:
    """Return all training samples with `fit`'s groups. A class too small for that is one group."""
    train = data.parts["train"]
    numbered = replace(data, parts={"train": replace(train, ids=np.arange(len(train.y)))})
    kept = group_dependent_samples(numbered, len(SHARES), logger)[0].parts["train"]
    assert kept.group is not None
    groups = kept.group.max() + 1 + np.unique(train.y, return_inverse=True)[1]
    groups[kept.ids] = kept.group
    return replace(train, group=groups)


def _out_of_fold(
    pipeline: OpenSetPipeline,
    samples: DataSplit,
    outliers: Array | None,
    seed: int,
    logger: ProgressLogger,
) -> OutOfFold:
    assert samples.group is not None
    y = samples.y
    all_samples = Batch(samples.x, layers=samples.layers)
    scores = np.empty(len(y))
    log_probabilities = np.full((len(y), y.max() + 1), np.nan)
    folds = stratified_folds(y, samples.group, n_calibration_folds(len(y)), seed)
    is_lone = _has_lone_label(y)
    examples = None if outliers is None else Batch(outliers)
    progress = logger.progress("Looking for suspects")
    used_folds = np.unique(folds)
    for n_done, fold in enumerate(used_folds, start=1):
        held_out = folds == fold
        train = samples.take(~held_out & ~is_lone)
        batch = Batch(train.x, layers=train.layers)
        pipeline.fit(batch, train.y, groups=train.group, outliers=examples, logger=SILENT)
        scores[held_out], classification = pipeline.forward(all_samples.take(held_out))
        logits = np.zeros((1, 1)) if classification is None else classification.logits
        log_probabilities[np.ix_(held_out, pipeline.classes_)] = log_softmax(logits, axis=1)
        progress(n_done, len(used_folds))
    return OutOfFold(
        scores=scores,
        predicted=np.nanargmax(log_probabilities, axis=1),
        log_best=np.nanmax(log_probabilities, axis=1),
        log_own=log_probabilities[np.arange(len(y)), y],
    )


def _out_of_range(data: Dataset, samples: DataSplit, false_alarm_rate: float) -> Array:
    """Return which samples the range guard flags, given the ranges of the other folds."""
    embeddings = data.scale == "embedding"
    corrupt_cells = CorruptCells().fit(samples.x, samples.y, data.schema, embeddings)
    x = corrupt_cells.transform(samples.x)
    repaired = corrupt_cells.repair(x)
    groups = group_indices(x, samples.group)
    guard = new_range_guard(data, held_out=None).fit(x, groups, data.schema, embeddings, repaired)
    return guard.calibrate_out_of_fold(x, repaired, groups, false_alarm_rate)


def _rank(
    samples: DataSplit,
    labels: list[object],
    *,
    alone: OutOfFold,
    by_group: OutOfFold,
    excess: Array,
    out_of_range: Array,
) -> pd.DataFrame:
    assert samples.ids is not None
    is_lone = _has_lone_label(samples.y)
    # A sample of a class that the fit lacked is bound to have a high score.
    excess = np.where(np.isnan(by_group.log_own) & ~is_lone, 0, excess)
    excess += OUTER_FENCE * out_of_range
    is_outlier = excess >= OUTER_FENCE

    log_probability = np.where(is_lone, np.log(LONE_LABEL_PROBABILITY), alone.log_own)
    log_tail = -TAIL_EXPONENT * np.log1p(excess)
    log_probability = np.fmin(log_probability, np.where(is_outlier, log_tail, 0))
    is_suspect = alone.is_mislabelled | is_outlier | is_lone
    listed = np.concatenate(
        [
            _ascending(log_probability, is_suspect),
            _ascending(by_group.log_own, by_group.is_mislabelled & ~is_suspect),
        ]
    )

    def suggestion_and_reason(row: int) -> tuple[object, str]:
        if out_of_range[row]:
            return None, "out of the range of the other samples"
        if excess[row] > INNER_FENCE:
            return None, "unlike every class"
        if is_lone[row]:
            return labels[alone.predicted[row]], "no other sample has this label"
        if is_suspect[row]:
            return labels[alone.predicted[row]], alone.describe(row)
        return labels[by_group.predicted[row]], f"without its group, {by_group.describe(row)}"

    suspects = pd.DataFrame(
        map(suggestion_and_reason, listed), columns=["suggested", "reason"], dtype=object
    )
    suspects.insert(0, "label", [labels[label] for label in samples.y[listed]])
    suspects.insert(0, "file" if samples.ids.dtype == object else "row", samples.ids[listed])
    return suspects


def _has_lone_label(y: Array) -> Array:
    return np.bincount(y)[y] == 1


def _ascending(values: Array, mask: Array) -> Array:
    """Return the indices at which the mask is true, in the order of their values."""
    rows = np.flatnonzero(mask)
    return rows[np.argsort(values[rows], kind="stable")]


def _excess_over_upper_quartile(scores: Array) -> Array:
    """Return how many interquartile ranges each score is above it. All 0 if most scores tie."""
    lower, upper = np.percentile(scores, [25, 75])
    return (scores - upper).clip(min=0) / ((upper - lower) or np.inf)


def _format_probability(probability: float) -> str:
    return f"under {SMALLEST_SHOWN}" if probability < SMALLEST_SHOWN else f"{probability:.3f}"
