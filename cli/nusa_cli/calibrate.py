"""The command `nusa calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from nusa.support.files import protect_inputs
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import command_context, print_line, print_paragraph

if TYPE_CHECKING:
    from nusa.api.model import Model
    from nusa.io.options import Divide

EXAMPLES = ("nusa calibrate model.safetensors recent-beans.csv --out newer.safetensors",)


def command(  # noqa: PLR0913 (one parameter for each flag)
    model: options.ModelFile,
    source: options.Input,
    *,
    out: Annotated[Path, option("NEW-MODEL", "The .safetensors file to write.")],
    false_alarm: options.FalseAlarmOverride = None,
    label: options.ModelsLabel = None,
    group: options.ModelsGroup = None,
    divide: Annotated[
        str | None,
        option("HOW", "Which rows are dependent: auto, random (none), or blocks of consecutive."),
    ] = None,
    reading: options.ReadingFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Give a model a new threshold, from recent known samples."""
    protect_inputs(out, model, source)
    options.check_suffix("--out", out, ".safetensors")
    with command_context(overwrite) as logger:
        from nusa.persistence.tensor_file import check_overwrite_tensors

        check_overwrite_tensors(out, "model")
        newer = reading.load_model(model).calibrate(
            source,
            false_alarm_rate=false_alarm,
            label=label,
            group=group,
            divide=cast("Divide | None", divide),  # `Model` validates these
            feedback=logger,
            **reading.file_options(),
        )
        newer.save(out)
    _print_rates(newer)
    print_line(f"Model: {out}")


def _print_rates(model: "Model") -> None:
    record = model.metadata["calibrated_again"]
    low, high = model.calibrator.rate_interval()
    print_paragraph(
        f"The old model flags {record['flagged_before']:.1%} of these samples. The new one is "
        f"calibrated on {record['samples']:,}. Expect it to flag {low:.1%} to {high:.1%} of known "
        "samples like them (95% interval, all classes together). The target is "
        f"{100 * model.calibrator.false_alarm_rate:g}%."
    )
    counts = model.pipeline.summary_
    if counts and counts.n_correct is not None and len(model.classes) > 1:
        print_paragraph(
            f"{sum(counts.n_correct) / sum(counts.n_samples):.1%} were classified correctly. "
            "Calibrating does not change that; fitting again may."
        )
