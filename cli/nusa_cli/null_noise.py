"""nusa null-noise"""

from pathlib import Path
from typing import Annotated

import typer

from nusa.support.errors import InputError
from nusa.support.files import atomic_write, check_overwrite
from nusa_cli import options

TITLE = "nusa null-noise"  # in the files' metadata, where a later run knows them by it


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
    for form in ("png", "pdf"):
        check_overwrite(out.with_suffix(f".{form}"), "Figure 1", _is_figure_1)
    with working() as terminal:
        from nusa_experiments.extraction.images import load_images
        from nusa_experiments.paper.null_noise import IMAGES_PER_CLASS, null_noise
        from nusa_experiments.report.paper_figures import figure_1
        from nusa_experiments.report.style import drawing_style, rendered

        images = load_images(data, 0, 0, IMAGES_PER_CLASS, terminal)
        train, test = images.parts["train"], images.parts["test"]
        example = null_noise(train, test, images.classes, images.source, seed, terminal)
        with drawing_style():
            figure = figure_1(example)
            for form in ("png", "pdf"):
                with atomic_write(out.with_suffix(f".{form}")) as scratch:
                    scratch.write_bytes(rendered(figure, form, TITLE))
    print(f"Test accuracy of the network: {example.accuracy:.3f}")
    print(f"Largest change in a logit: {example.logit_change:.1e}")
    print(f"NuSA score: {example.scores[0]:.3f} for the image, {example.scores[1]:.3f} for the sum")
    print(f"Figure: {out}")


def _is_figure_1(path: Path) -> bool:
    """nusa 0.1 wrote no title, so its files are known by Matplotlib's mark and their size."""
    content = path.read_bytes()
    sizes = (b"IHDR\0\0\x03\xfc\0\0\x02\x49", b"/MediaBox [ 0 0 244.8 140.4 ]")
    return TITLE.encode() in content or (
        b"Matplotlib" in content and any(s in content for s in sizes)
    )
