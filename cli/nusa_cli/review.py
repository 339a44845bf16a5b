"""The command `nusa review`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

from nusa.support.files import allow_overwrite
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

MAX_CHANGES_PRINTED = 4
EXAMPLES = ("nusa review model.safetensors new-beans.csv --out review",)

if TYPE_CHECKING:
    from nusa.io.options import DecimalMark


def command(  # noqa: PLR0913 (one parameter for each flag)
    model: options.ModelFile,
    source: options.Input,
    *,
    out: Annotated[Path, option("DIR", "The folder for review.html and the samples to label.")],
    false_alarm: options.FalseAlarmOverride = None,
    carry: options.Carry = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.TextEncoderCopy = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Check a batch for a new class, or a shift of the known ones."""
    with (
        allow_overwrite(overwrite),
        terminal_logger(on_interrupt=STOPPED_WITHOUT_CHANGES) as logger,
    ):
        from nusa.api.model import Model
        from nusa.monitoring.review_folder import check_review_folder

        check_review_folder(out, source)
        review = Model.load(model, device=device or "auto", backbone=backbone).review(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            feedback=logger,
            no_header=bool(no_header),
            encoding=encoding,
            decimal=cast("DecimalMark | None", decimal),  # `Model` validates it
        )
        review = replace(review, details=review.details._replace(model=str(model)))
        review.save(out)
    print_paragraph(repr(review))
    for change in review.changes[:MAX_CHANGES_PRINTED]:
        print_paragraph(f"- {change}", indent=2)
    print_paragraph(review.advice)
    if review.limits:
        logger.warning(review.limits)
    for file in review.details.group_files:
        print_line(f"To label: {out / file.name}")
    print_line(f"Review: {out / 'review.html'}")
    if review.problems:
        logger.warning(
            f"Error: {count_samples(review.problems)} could not be scored; the review is of the "
            f"other {review.rows:,}. The first is {review.first_problem}"
        )
        raise typer.Exit(EXIT_FAILED)
