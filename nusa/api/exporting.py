"""The work behind `Model.export`: choose what the ONNX file takes as input, and say so."""

from pathlib import Path
from typing import TYPE_CHECKING

from nusa.api.predicting import at_rate, leave_out_layers
from nusa.export.export import encoder_to_export, export_pipeline
from nusa.support.errors import spell_option
from nusa.support.logger import ProgressLogger

if TYPE_CHECKING:
    from nusa.api.model import Model


def export_model(
    model: "Model",
    path: Path,
    *,
    false_alarm_rate: float | None,
    with_encoder: bool,
    with_layers: bool,
    logger: ProgressLogger,
) -> None:
    """Write the model as an ONNX file. `Model.export` describes the arguments."""
    encoder = encoder_to_export(model.schema, model.embedder) if with_encoder else None
    pipeline = model.pipeline
    if pipeline.calibration_without_layers_ is not None and not (with_layers or encoder):
        remedy = f"{spell_option('with_layers', True)} adds them as inputs."
        if model.embedder:
            remedy += f" {spell_option('with_encoder', True)} computes them."
        pipeline = leave_out_layers(pipeline, "The file does not take", remedy, logger)
    pipeline = at_rate(pipeline, false_alarm_rate)
    export_pipeline(path, pipeline, model.profile, model.classes, encoder)
    if encoder:
        if encoder.caveat:
            logger.warning(encoder.caveat)
    elif model.embedder:
        name = model.embedder.header["sentences" if model.schema.kind == "text" else "backbone"]
        logger.warning(
            f"This is the part after the embedding: its input x is the output of {name}. It "
            "cannot see that an image is blank or noise, or that a text is empty."
        )
