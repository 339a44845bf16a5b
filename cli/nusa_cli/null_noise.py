"""The command `nusa null-noise`."""

from pathlib import Path
from typing import Annotated

import typer

from nusa.support.output import Output
from nusa_cli import options
from nusa_cli.options import option
from nusa_cli.terminal import STOPPED, command_context, print_line

DEFAULT_OUT = Path("results", "null-noise.png")
FILE_FORMATS = ("png", "pdf")

# Written into the files' metadata, so that a later run recognises them and may replace them.
TITLE = "nusa null-noise"
# Release 0.1 wrote no title. Its files are recognised by the figure's size, in PNG and in PDF.
UNTITLED_SIZE_MARKERS = (b"IHDR\0\0\x03\xfc\0\0\x02\x49", b"/MediaBox [ 0 0 244.8 140.4 ]")

EXAMPLES = ("nusa null-noise --data photos --out figure1.png",)


def command(
    *,
    data: Annotated[
        Path | None,
        option(
            "PATH",
            "A folder with a subfolder for each class, or CIFAR-10's archive or batch folder "
            "(default: download CIFAR-10).",
        ),
    ] = None,
    seed: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="The random seed for the network, image and noise."),
    ] = 0,
    out: Annotated[
        Path, typer.Option(metavar="FILE.png", help="The file to write. A PDF is saved next to it.")
    ] = DEFAULT_OUT,
    overwrite: options.Overwrite = False,
) -> None:
    """Draw the paper's Figure 1: noise that a network ignores."""
    options.check_suffix("--out", out, ".png")
    paths = {file_format: out.with_suffix(f".{file_format}") for file_format in FILE_FORMATS}
    output = Output.for_file(out, "Figure 1", _is_figure_1)
    with command_context(overwrite, on_interrupt=STOPPED) as logger:
        output.check(*paths.values())
        from nusa_experiments.extraction.images import load_images
        from nusa_experiments.paper.null_noise import IMAGES_PER_CLASS, null_noise
        from nusa_experiments.report.paper_figures import figure_1
        from nusa_experiments.report.style import drawing_style, render_figure

        images = load_images(data, 0, 0, IMAGES_PER_CLASS, logger)
        train, test = images.splits["train"], images.splits["test"]
        example = null_noise(train, test, images.classes, images.source, seed=seed, logger=logger)
        with drawing_style():
            figure = figure_1(example)
            contents = {path: render_figure(figure, name, TITLE) for name, path in paths.items()}
        output.write(contents)
    clean_score, noisy_score = example.scores
    print_line(f"Test accuracy of the network: {example.accuracy:.3f}")
    print_line(f"Largest change in a logit: {example.logit_change:.1e}")
    print_line(
        f"NuSA score: {clean_score:.3f} for the image, {noisy_score:.3f} with the noise added"
    )
    print_line(f"Figure: {out}")


def _is_figure_1(path: Path) -> bool:
    """Return whether this command wrote the file."""
    content = path.read_bytes()
    if TITLE.encode() in content:
        return True
    return b"Matplotlib" in content and any(size in content for size in UNTITLED_SIZE_MARKERS)
