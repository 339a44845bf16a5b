"""The command `nusa review`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from nusa.support.files import allow_overwrite, protect_inputs
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import (
    EXIT_FAILED,
    STOPPED_WITHOUT_CHANGES,
    count_samples,
    print_line,
    print_paragraph,
    terminal_logger,
)

EXAMPLES = ("nusa review model.safetensors new-beans.csv --out review",)

if TYPE_CHECKING:
    from nusa.io.options import DecimalMark


def command(  # noqa: PLR0913 (one parameter for each flag)
    model: options.ModelFile,
    source: options.Input,
    *,
    out: Annotated[Path, option("DIR", "The folder for review.html, groups.csv and review.json.")],
    false_alarm: options.FalseAlarmOverride = None,
    carry: options.Carry = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.TextEncoderCopy = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Check a batch for new classes, and group its outliers."""
    with (
        allow_overwrite(overwrite),
        terminal_logger(on_interrupt=STOPPED_WITHOUT_CHANGES) as logger,
    ):
        from nusa.api.model import Model
        from nusa.monitoring.review import check_overwrite_review

        protect_inputs(out / "groups.csv", source)
        check_overwrite_review(out)
        review = Model.load(model, device=device or "auto", backbone=backbone).review(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            feedback=logger,
            no_header=bool(no_header),
            encoding=encoding,
            decimal=cast("DecimalMark | None", decimal),  # `Model` validates it
        )
        review.save(out)
    print_paragraph(repr(review))
    print_line(f"Review: {out / 'review.html'}")
    if review.problems:
        logger.warning(
            f"Error: {count_samples(review.problems)} could not be scored; the review is of the "
            f"other {review.rows:,}. The first is {review.first_problem}"
        )
        raise typer.Exit(EXIT_FAILED)
