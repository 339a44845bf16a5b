"""nusa export"""

from pathlib import Path
from typing import Annotated

from nusa_cli import options
from nusa_cli.options import option


def command(
    model: options.ModelFile,
    out: Annotated[Path, option("FILE.onnx", "The file to write.")],
    false_alarm: options.OtherRate = None,
) -> None:
    """Write a model's whole decision as one ONNX file.

    \b
    Example:
      nusa export model.safetensors --out model.onnx
    """
    from nusa_cli.terminal import working

    with working("Stopped. No file was changed.") as terminal:
        from nusa.api.model import Model

        Model.load(model).export(out, false_alarm_rate=false_alarm, feedback=terminal)
    print(f"ONNX: {out}, checked against predict with onnxruntime.")
