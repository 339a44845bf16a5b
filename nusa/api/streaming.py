"""The work behind `Model.stream`: score in this process or in workers, or with heat maps."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nusa.api.parallel import check_workers, predict_in_parallel, suits_workers
from nusa.api.predicting import model_reader, pipeline_for, predict_batches
from nusa.monitoring.heat_maps import HeatMapFolder, require_defect_term
from nusa.prediction import Prediction
from nusa.support.errors import InputError, spell_option
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.api.model import Model


def stream_predictions(  # noqa: PLR0913 (the options of `Model.stream`)
    model: "Model",
    x: Any,
    *,
    false_alarm_rate: float | None,
    carry: Sequence[str] | str,
    why: bool,
    heatmaps: str | Path | None,
    file_options: Mapping[str, Any],
    workers: int | Literal["auto"] | None,
    logger: ProgressLogger,
) -> Iterator[Prediction]:
    """Check the options at once, and return an iterator of the predictions for each batch."""
    check_workers(workers)
    pipeline = pipeline_for(model.pipeline, [x], false_alarm_rate, logger)
    if why and model.profile is None:
        raise InputError(
            f"{spell_option('why', True)} names columns of numbers or categories, and this "
            "model holds no profile of any. If it has such columns, fit it again."
        )
    reader = model_reader(model, file_options, carry, logger)
    profile = model.profile if why else None
    if workers and heatmaps is None and suits_workers(pipeline):
        return predict_in_parallel(pipeline, reader.batches(x), profile, workers)
    predicted = predict_batches(pipeline, reader.batches(x), profile)
    if heatmaps is None:
        return (prediction for _, prediction in predicted)
    term = require_defect_term(pipeline, spell_option("heatmaps"))
    return HeatMapFolder(Path(heatmaps), term, source=x).add_to(predicted)
