"""The command `nusa extract-features`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from nusa.support.files import protect_inputs
from nusa_cli import options
from nusa_cli.options import option, switch
from nusa_cli.terminal import command_context, print_line

if TYPE_CHECKING:
    from nusa.data.dataset import Dataset

EXAMPLES = (
    "nusa extract-features --data photos --backbone timm:resnet18.a1_in1k",
    "nusa extract-features --data photos --backbone nets.py:Net --weights a.pt",
)


def command(  # noqa: PLR0913 (one parameter for each flag)
    *,
    data: Annotated[
        Path | None,
        option(
            "PATH",
            "A folder with a subfolder for each class, an image list, torchvision:NAME, or "
            "CIFAR-10's archive or batch folder (default: download CIFAR-10).",
        ),
    ] = None,
    root: Annotated[
        Path | None,
        option("DIR", "Where the paths in image lists start (default: found from the list)."),
    ] = None,
    backbone: Annotated[
        str | None,
        option(
            "NAME",
            "The network: wrn-D-K to train a WideResNet (default wrn-16-1), FILE.py:NAME, "
            "timm:NAME, torchvision:NAME or hf:NAME.",
        ),
    ] = None,
    weights: Annotated[
        str | None,
        option("FILE", "Skip training: use your checkpoint, weights saved earlier, or 'bundled'."),
    ] = None,
    known: Annotated[
        list[str] | None,
        option("CLASSES", "The classes to train on, or your checkpoint's classes in its order."),
    ] = None,
    epochs: Annotated[
        int | None, option("N", "The number of training epochs (default 30).")
    ] = None,
    images_per_class: options.ImagesPerClass = None,
    outside: options.Outside = None,
    preprocessing: options.PreprocessingFlags,
    layers: Annotated[
        str | None,
        option("NAMES", "Also store these modules' outputs, or 'none' (default: early layers)."),
    ] = None,
    tf32: Annotated[
        bool | None, switch("--tf32", "Let a GPU use TF32 and non-deterministic kernels.")
    ] = None,
    general: options.GeneralFlags,
    out: Annotated[
        Path | None,
        option(
            "PATH",
            "The .npz file to write (default results/features.npz), or a folder for .npy files, "
            "which are memory-mapped. The weights are saved with it.",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn labelled images into features."""
    flags = options.as_settings(locals(), exclude={"overwrite", "data", "root", "weights", "out"})
    resume_hint = "Stopped. The same command resumes after the last finished epoch."
    with command_context(overwrite, on_interrupt=resume_hint) as logger:
        from nusa.settings.settings import Extraction, load_settings
        from nusa_experiments.extraction.extract import extract_features

        extraction = load_settings(**flags).only(Extraction)
        if weights:
            _protect_checkpoint(Path(weights), out)
        path, dataset = extract_features(extraction, data, weights, out, logger, root=root)
    _print_summary(path, dataset)


def _protect_checkpoint(weights: Path, out: Path | None) -> None:
    """Refuse to save the weights over the user's own checkpoint that they come from."""
    from nusa.persistence.tensor_file import kind_of
    from nusa.persistence.weights_file import weights_path_for
    from nusa.settings.paths import DEFAULT_FEATURES

    if weights.is_file() and kind_of(weights) != "backbone":
        protect_inputs(weights_path_for(out or DEFAULT_FEATURES), weights)


def _print_summary(path: Path, dataset: "Dataset") -> None:
    from nusa.persistence.weights_file import weights_path_for

    sizes = [f"{len(split.y):,} {name}" for name, split in dataset.parts.items()]
    sizes += [f"{len(x):,} {name}" for name, x in dataset.ood_sets.items()]
    print_line(f"Features: {path} ({dataset.n_columns} columns; {', '.join(sizes)})")
    if dataset.layer_names:
        print_line(f"Layers: {', '.join(dataset.layer_names)}")
    if dataset.embedder:
        print_line(f"Weights: {weights_path_for(path)}")
    if "backbone_accuracy" in dataset.meta:
        accuracy = dataset.meta["backbone_accuracy"]
        print_line(f"Test accuracy: {accuracy:.2%} ({dataset.meta['source']})")
