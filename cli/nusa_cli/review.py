"""nusa review"""

from pathlib import Path
from typing import Annotated

import typer

from nusa_cli import options
from nusa_cli.options import option


def command(
    model: options.ModelFile,
    source: options.Input,
    out: Annotated[Path, option("DIR", "For review.html, groups.csv and review.json.")],
    false_alarm: options.OtherRate = None,
    carry: options.Carry = None,
    no_header: options.NoHeader = None,
    encoding: options.Encoding = None,
    decimal: options.Decimal = None,
    backbone: options.BackboneCopy = None,
    device: options.Device = None,
) -> None:
    """Tell whether a batch holds something new, and group it.

    \b
    Example:
      nusa review model.safetensors new-beans.csv --out review
    """
    from nusa_cli.terminal import print_text, working

    with working("Stopped. No file was changed.") as terminal:
        from nusa.api.model import Model
        from nusa.monitoring.review import check_overwrite_review
        from nusa.support.files import protect_inputs

        protect_inputs(out / "groups.csv", source)
        check_overwrite_review(out)
        loaded = Model.load(model, device or "auto", backbone)
        notation = {"no_header": bool(no_header), "encoding": encoding, "decimal": decimal}
        review = loaded.review(
            source,
            false_alarm_rate=false_alarm,
            carry=",".join(carry or ()),
            feedback=terminal,
            **notation,
        )
        review.save(out)
    print_text(repr(review))
    print(f"Review: {out / 'review.html'}")
    if review.problems:
        terminal.warning(
            f"Error: {review.problems:,} could not be scored, and have no part in the review. "
            f"The first is {review.first_problem}"
        )
        raise typer.Exit(1)
