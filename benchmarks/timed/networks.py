"""Time `extract-features` and `benchmark` with a user's network: a ResNet-20 on small images."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from nusa.support.logger import SILENT
from nusa_experiments import run_benchmark
from peers import network, ood_benchmark
from peers.network import BACKBONE
from timed.inputs import write_images
from timed.timing import SCRATCH, Row, command_seconds, cpu_seconds, script_seconds

N_CLASSES = 10
N_EXTRACTED_IMAGES = (600, 10_000)
N_BENCHMARK_IMAGES = (600, 3000)
N_CHECKPOINT_IMAGES = 300
IMAGE_SIZE = (network.SIDE, network.SIDE)
LABELS = {
    "train": range(N_CLASSES),
    "test": range(N_CLASSES),
    "other": range(N_CLASSES, 2 * N_CLASSES),
}


@cache
def checkpoint() -> Path:
    """Write random weights with a fitted last layer: nusa refuses a network that only guesses."""
    torch.manual_seed(0)
    net = network.untrained_network().eval().requires_grad_(False)
    images = write_images(Path("checkpoint"), N_CHECKPOINT_IMAGES, LABELS["train"], IMAGE_SIZE)
    head = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    head.fit(*network.features_of(net, images))
    net.linear.weight.copy_(torch.from_numpy(head.coef_))
    net.linear.bias.copy_(torch.from_numpy(head.intercept_))
    path = Path("checkpoint.pt")
    torch.save({"state_dict": net.state_dict()}, path)
    return path


def write_sets(folder: Path, names: list[str], n_images: int) -> Path:
    """Write the images as equal sets, each with its class folders and its list."""
    for name in names:
        files = write_images(folder / name, n_images // len(names), LABELS[name], IMAGE_SIZE)
        lines = [
            f"{file.resolve()} {-1 if name == 'other' else file.parent.name}\n"
            for file in sorted(files.glob("*/*"))
        ]
        (folder / f"{name}.txt").write_text("".join(lines))
    return folder


def network_flags() -> list[object]:
    """Return the flags that name the network."""
    return ["--backbone", BACKBONE, "--weights", checkpoint(), "--image-size", network.SIDE]


def time_extraction() -> Iterator[Row]:
    """Time `extract-features`, which is only a command."""
    out = SCRATCH / "features.npz"
    for n_images in N_EXTRACTED_IMAGES:
        folder = write_sets(Path(f"extraction-{n_images}"), ["train", "test"], n_images)
        ours = command_seconds("extract-features", "--data", folder, *network_flags(), "--out", out)
        theirs = script_seconds(network.extract_file, checkpoint(), folder, out)
        size = f"{n_images:,} images"
        yield Row("Extract features", "command", size, "A torch loop", ours, theirs)


def time_benchmark() -> Iterator[Row]:
    """Time a benchmark of ten methods, untuned and with an empty cache."""
    out = SCRATCH / "out"
    methods = ",".join(ood_benchmark.METHODS)
    for n_images in N_BENCHMARK_IMAGES:
        folder = write_sets(Path(f"benchmark-{n_images}"), list(LABELS), n_images)
        specification = ood_benchmark.write_specification(folder, ["other"])
        size = f"{n_images:,} images"

        flags = [*network_flags(), "--root", folder, "--methods", methods, "--out", out]
        ours = command_seconds("benchmark", specification, *flags)
        theirs = script_seconds(ood_benchmark.run_pytorch_ood, checkpoint(), specification)
        yield Row("Benchmark", "command", size, "pytorch-ood", ours, theirs)

        options = {"backbone": [BACKBONE], "weights": checkpoint(), "image_size": network.SIDE}
        options |= {"root": folder, "methods": methods, "out": out, "logger": SILENT}
        ours = cpu_seconds(partial(run_benchmark, specification, **options))
        theirs = cpu_seconds(partial(ood_benchmark.run_pytorch_ood, checkpoint(), specification))
        yield Row("Benchmark", "Python", size, "pytorch-ood", ours, theirs)
