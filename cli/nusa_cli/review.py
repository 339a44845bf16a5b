"""The command `nusa review`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nusa.support.errors import format_count
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import EXIT_FAILED, command_context, print_line, print_paragraph

MAX_CHANGES_PRINTED = 4
EXAMPLES = ("nusa review model.safetensors new-beans.csv --out review",)


def command(
    model: options.ModelFile,
    source: options.Input,
    *,
    out: Annotated[Path, option("DIR", "The folder for review.html and the samples to label.")],
    false_alarm: options.FalseAlarmOverride = None,
    carry: options.Carry = None,
    reading: options.ReadingFlags,
    overwrite: options.Overwrite = False,
) -> None:
    """Check a batch for a new class, or a shift of the known ones."""
    with command_context(overwrite) as logger:
        from nusa.monitoring.review_folder import check_review_folder

        check_review_folder(out, source)
        review = reading.load_model(model).review(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            feedback=logger,
            **reading.file_options(),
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
            f"Error: {format_count(review.problems, 'sample')} could not be scored; the review is "
            f"of the other {review.rows:,}. The first is {review.first_problem}"
        )
        raise typer.Exit(EXIT_FAILED)
