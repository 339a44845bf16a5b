"""nusa extract-features"""

from pathlib import Path
from typing import Annotated

from nusa_cli import options
from nusa_cli.options import option


def command(
    data: options.Images = None,
    backbone: Annotated[
        str | None,
        option("NAME", "wrn-D-K (default wrn-16-1) to train, timm:NAME or torchvision:NAME."),
    ] = None,
    weights: Annotated[
        str | None, option("FILE", "Your own checkpoint, an earlier extraction's, or 'bundled'.")
    ] = None,
    known: Annotated[
        list[str] | None,
        option("CLASSES", "The classes to train on; or a checkpoint's, in its order."),
    ] = None,
    epochs: Annotated[int | None, option("N", "Epochs of training (default 30).")] = None,
    images_per_class: options.ImagesPerClass = None,
    outside: options.Outside = None,
    image_size: Annotated[int | None, option("N", "The side of your own network's input.")] = None,
    mean: Annotated[str | None, option("R,G,B", "Its normalisation, of pixels in 0 to 1.")] = None,
    std: Annotated[str | None, option("R,G,B", "The same.")] = None,
    config: options.Config = None,
    seed: options.Seed = None,
    division_seed: options.DivisionSeed = None,
    device: options.Device = None,
    out: Annotated[
        Path | None, option("FILE.npz", "Default results/features.npz; the weights go beside it.")
    ] = None,
) -> None:
    """Turn labelled images into features.

    \b
    Example:
      nusa extract-features --data photos --backbone timm:resnet18.a1_in1k
    """
    flags = options.flags(locals(), "data", "weights", "out")
    from nusa_cli.terminal import working

    with working("Stopped. The same command resumes after the last finished epoch.") as terminal:
        from nusa.preprocessing.backbone import weights_beside
        from nusa.settings.settings import Extraction, load_settings
        from nusa_experiments.extraction.extract import extract_features

        plan = load_settings(**flags).only(Extraction)
        path, dataset = extract_features(plan, data, weights, out, terminal)
    sizes = [(len(part.y), name) for name, part in dataset.parts.items()]
    sizes += [(len(x), name) for name, x in dataset.ood_sets.items()]
    rows = ", ".join(f"{size:,} {name}" for size, name in sizes)
    print(f"Features: {path} ({dataset.n_columns} columns; {rows})")
    print(f"Weights: {weights_beside(path)}")
    if "backbone_accuracy" in dataset.meta:
        print(f"Test accuracy: {dataset.meta['backbone_accuracy']:.2%} ({dataset.meta['source']})")
