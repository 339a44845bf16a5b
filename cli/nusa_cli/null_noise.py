"""nusa null-noise"""

from pathlib import Path
from typing import Annotated

import typer

from nusa.errors import InputError
from nusa.files import replacing
from nusa_cli import options


def command(
    data: options.Images = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the net, image and noise.")] = 0,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="A PDF goes beside it.")] = Path(
        "results", "null-noise.png"
    ),
) -> None:
    """Draw Figure 1: noise that a network cannot see.

    \b
    Example:
      nusa null-noise --data photos --out figure1.png
    """
    from nusa_cli.terminal import working

    if out.suffix != ".png":
        raise InputError(f"--out {out} must name a .png file.")
    if data and out.exists() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"Writing {out} would overwrite one of the images. Choose another --out.")
    with working() as terminal:
        from nusa_experiments.null_noise import null_noise
        from nusa_experiments.report.paper_figures import figure_1
        from nusa_experiments.report.style import drawing_style, rendered

        example = null_noise(data, seed, terminal)
        with drawing_style():
            figure = figure_1(example)
            for form in ("png", "pdf"):
                with replacing(out.with_suffix(f".{form}")) as scratch:
                    scratch.write_bytes(rendered(figure, form))
    print(f"Test accuracy of the network: {example.accuracy:.3f}")
    print(f"Largest change in a logit: {example.logit_change:.1e}")
    print(f"NuSA score: {example.scores[0]:.3f} for the image, {example.scores[1]:.3f} for the sum")
    print(f"Figure: {out}")
