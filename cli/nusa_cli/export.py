"""The command `nusa export`."""

from pathlib import Path
from typing import Annotated

from nusa.support.files import protect_inputs
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import command_context, print_line

EXAMPLES = ("nusa export model.safetensors --out model.onnx",)


def command(
    model: options.ModelFile,
    *,
    out: Annotated[Path, option("FILE.onnx", "The file to write.")],
    false_alarm: options.FalseAlarmOverride = None,
    with_encoder: Annotated[
        bool,
        switch("--with-encoder", "Include the encoder: the file then takes token ids or pixels."),
    ] = False,
    with_layers: Annotated[
        bool,
        switch("--with-layers", "Also take as inputs any earlier layers that the model reads."),
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Export a model, with its threshold, as one ONNX file."""
    protect_inputs(out, model)
    with command_context(overwrite) as logger:
        from nusa.api.model import Model

        Model.load(model).export(
            out,
            false_alarm_rate=false_alarm,
            with_encoder=with_encoder,
            with_layers=with_layers,
            feedback=logger,
        )
    print_line(f"ONNX: {out} (checked with onnxruntime: it agrees with `nusa predict`)")
