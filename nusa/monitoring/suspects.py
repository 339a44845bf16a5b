"""Find the training samples that are probably mislabelled, or of no class.

Each sample is classified and scored by a fit that saw neither it nor its group. It is listed if:

- another class is at least `MIN_ODDS` times as likely as its label;
- its outlier score is beyond Tukey's outer fence, or the range guard flags it; or
- no other sample has its label, which is then probably mistyped.

The list is in order of the label's probability. If labels are wrong at random, a wrong one is the
likelier the lower that is. An outlier that lies t interquartile ranges above the upper quartile
counts as having the probability exp(−t), if that is lower.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from nusa.calibration.class_scaling import ClassScaling
from nusa.data.dataset import Dataset, DataSplit
from nusa.data.reader import Batch
from nusa.fitting import SHARES, ModelConfig, new_range_guard
from nusa.io.limits import check_size
from nusa.pipeline import OpenSetPipeline
from nusa.preprocessing.corrupt_cells import CorruptCells
from nusa.splitting.policy import group_dependent_samples, group_indices, n_calibration_folds
from nusa.splitting.stratified import stratified_folds
from nusa.support.arrays import Array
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
LONE_LABEL_PROBABILITY = 0.05  # its place in the list: after the clear mistakes
SMALLEST_SHOWN = 0.001  # probability


class OutOfFold(NamedTuple):
    """What fits that never saw them say of some samples."""

    scores: Array
    log_probabilities: Array  # (samples, classes); NaN for a class that the fit did not have


def list_suspects(
    data: Dataset,
    config: ModelConfig,
    logger: ProgressLogger,
    *,
    known: Sequence[str] = (),
    outliers: Array | None = None,
    explain_groups: bool = True,
) -> pd.DataFrame:
    """Return the suspects in the training split, the most suspect first.

    The columns are "row" or "file", and `COLUMNS`.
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
    outliers = labelled_outliers if outliers is None else outliers
    result = _out_of_fold(template, samples, outliers, data.division_seed, logger)
    out_of_range = _out_of_range(data, samples, config.false_alarm_rate)
    return _rank(samples, labels, result, out_of_range, data.scale == "embedding")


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
    x, y = samples.x, samples.y
    scores = np.empty(len(y))
    log_probabilities = np.full((len(y), y.max() + 1), np.nan)
    folds = stratified_folds(y, samples.group, n_calibration_folds(len(y)), seed)
    is_lone = np.bincount(y)[y] == 1
    examples = None if outliers is None else Batch(outliers)
    progress = logger.progress("Looking for suspects")
    used_folds = np.unique(folds)
    for n_done, fold in enumerate(used_folds, start=1):
        held_out = folds == fold
        train = samples.take(~held_out & ~is_lone)
        pipeline.fit(Batch(train.x), train.y, groups=train.group, outliers=examples, logger=SILENT)
        scores[held_out], classification = pipeline.forward(Batch(x[held_out]))
        logits = np.zeros((1, 1)) if classification is None else classification.logits
        log_probabilities[np.ix_(held_out, pipeline.classes_)] = log_softmax(logits, axis=1)
        progress(n_done, len(used_folds))
    return OutOfFold(scores=scores, log_probabilities=log_probabilities)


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
    result: OutOfFold,
    out_of_range: Array,
    embeddings: bool,
) -> pd.DataFrame:
    assert samples.ids is not None
    y = samples.y
    rows = np.arange(len(y))
    predicted = np.nanargmax(result.log_probabilities, axis=1)
    log_best = result.log_probabilities[rows, predicted]
    log_own = result.log_probabilities[rows, y]  # NaN if the fit lacked its class
    is_lone = np.bincount(y)[y] == 1
    is_mislabelled = log_best >= log_own + np.log(MIN_ODDS)
    scaling = ClassScaling.fit(result.scores, predicted, len(labels), embeddings)
    excess = _excess_over_upper_quartile(scaling.transform(result.scores, predicted))
    # A sample of a class that the fit lacked is bound to look like an outlier.
    excess[np.isnan(log_own) & ~is_lone] = 0
    excess[out_of_range] += OUTER_FENCE
    is_outlier = out_of_range | (excess > OUTER_FENCE)

    log_plausibility = np.where(is_lone, np.log(LONE_LABEL_PROBABILITY), log_own)
    log_plausibility = np.fmin(log_plausibility, np.where(is_outlier, -excess, 0))
    listed = rows[is_mislabelled | is_outlier | is_lone]
    listed = listed[np.argsort(log_plausibility[listed], kind="stable")]

    def reason(row: int) -> str:
        if out_of_range[row]:
            return "out of the range of the other samples"
        if excess[row] > INNER_FENCE:
            return "unlike every class"
        if is_lone[row]:
            return "no other sample has this label"
        best, own = (_format_probability(np.exp(value[row])) for value in (log_best, log_own))
        return f"probability {best} for the suggested class, and {own} for its label"

    suggested = [None if excess[row] > INNER_FENCE else labels[predicted[row]] for row in listed]
    return pd.DataFrame(
        {
            "file" if samples.ids.dtype == object else "row": samples.ids[listed],
            "label": [labels[label] for label in y[listed]],
            "suggested": pd.Series(suggested, dtype=object),
            "reason": [reason(row) for row in listed],
        }
    )


def _excess_over_upper_quartile(scores: Array) -> Array:
    """Return how many interquartile ranges each score is above it. All 0 if most scores tie."""
    lower, upper = np.percentile(scores, [25, 75])
    return (scores - upper).clip(min=0) / ((upper - lower) or np.inf)


def _format_probability(probability: float) -> str:
    return f"under {SMALLEST_SHOWN}" if probability < SMALLEST_SHOWN else f"{probability:.3f}"
