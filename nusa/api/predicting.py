"""The work behind `Model.predict`, which `stream`, `review` and `evaluate` share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nusa.data.batch import Batch
from nusa.data.feature_files import backbone_id
from nusa.data.reader import Reader
from nusa.io.options import FileOptions, parse_list
from nusa.monitoring.explanation import explain_outliers
from nusa.monitoring.profile import ColumnProfile
from nusa.pipeline import OpenSetPipeline
from nusa.prediction import Prediction, carried_name
from nusa.support.errors import format_count, format_names
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.api.model import Model


def model_reader(
    model: "Model",
    file_options: Mapping[str, Any],
    carry: Sequence[str] | str,
    logger: ProgressLogger,
) -> Reader:
    """Return the reader of a model's new samples, which reports a bad one and goes on."""
    return Reader(
        schema=model.schema,
        embedder=model.embedder,
        backbone=backbone_id(model.metadata.get("features", {})),
        file_options=FileOptions.checked(file_options, "Options"),
        logger=logger,
        lenient=True,
        carry=parse_list(carry),
    )


def pipeline_for(
    pipeline: OpenSetPipeline,
    sources: Sequence[Any],
    false_alarm_rate: float | None,
    logger: ProgressLogger,
) -> OpenSetPipeline:
    """Return the pipeline at this rate, without the encoder's layers if a source lacks them."""
    if names := pipeline.layer_widths:
        reader = Reader(pipeline.schema_)
        if any(reader.lacks_layers(source, names) for source in sources):
            remedy = "To use them, pass the images or texts, or a feature file that has the layers."
            pipeline = leave_out_layers(pipeline, "These features lack", remedy, logger)
    return at_rate(pipeline, false_alarm_rate)


def leave_out_layers(
    pipeline: OpenSetPipeline, subject: str, remedy: str, logger: ProgressLogger
) -> OpenSetPipeline:
    """Return `pipeline.without_layers()`, with a warning that runs from `subject` to `remedy`."""
    reduced = pipeline.without_layers()
    logger.warning(
        f"{subject} the encoder's layers {format_names(pipeline.layer_widths)}, so the score "
        "leaves them out. It is calibrated to the same false-alarm rate, but may catch fewer "
        f"outliers. {remedy}"
    )
    return reduced


def at_rate(pipeline: OpenSetPipeline, false_alarm_rate: float | None) -> OpenSetPipeline:
    """Return a copy of the pipeline with another false-alarm rate, or itself for None."""
    if false_alarm_rate is None:
        return pipeline
    changed = copy(pipeline)
    changed.calibrator_ = pipeline.fitted_calibrator().with_rate(false_alarm_rate)
    return changed


def predict_batches(
    pipeline: OpenSetPipeline, batches: Iterable[Batch], profile: ColumnProfile | None
) -> Iterator[tuple[Batch, Prediction]]:
    """Yield each batch with its prediction, which has "why" if there is a profile."""
    for batch in map(pipeline.read, batches):
        prediction = pipeline.predict(batch)
        extra: dict[str, np.ndarray] = {}
        if profile is not None:
            extra["why"] = explain_outliers(pipeline, profile, batch, prediction)
        for name, cells in (batch.carried or {}).items():
            extra[carried_name(name, taken=extra)] = cells
        yield batch, replace(prediction, extra=extra) if extra else prediction


def join_batches(batches: Sequence[Prediction], x: Any, logger: ProgressLogger) -> Prediction:
    """Return the predictions for all of `x` as one, and warn of samples that were not scored."""
    prediction = batches[0] if len(batches) == 1 else Prediction.concatenate(batches)
    problems = prediction.problem[prediction.problem != ""]
    if len(problems):
        counted = format_count(len(problems), "sample")
        logger.warning(f"{counted} could not be scored. The first: {problems[0]}")
    index = _sample_index(x, len(prediction))
    return prediction if index is None else replace(prediction, index=index)


def _sample_index(x: Any, n_samples: int) -> pd.Index | None:
    """Return the index of a pandas input, if it labels the samples."""
    if isinstance(x, pd.DataFrame) and len(x) == n_samples:
        return x.index
    # A Series that gave one prediction is one record, and its index names the columns.
    if isinstance(x, pd.Series) and len(x) == n_samples > 1:
        return x.index
    return None
