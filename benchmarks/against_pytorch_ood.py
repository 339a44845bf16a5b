"""Time `nusa benchmark` with ten methods beside pytorch-ood's own loop, and compare their AUROCs.

    python benchmarks/against_pytorch_ood.py ROOT [--every N]

ROOT is as benchmarks/public_copies.py lays it out. Both sides get its ResNet-20, every Nth of its
images and the same settings, and neither tunes. The exit status is 1 if any AUROC is too far off.
"""

import argparse
import sys
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from nusa.support.logger import SILENT
from nusa.support.memory import keep_freed_memory
from nusa_experiments import run_benchmark
from nusa_experiments.extraction.sources import open_images
from peers.network import BACKBONE, MEAN, SIDE, STD
from peers.ood_benchmark import METHODS, Aurocs, run_pytorch_ood, write_specification

CHECKPOINT = "resnet20-12fca82f.th"
KNOWN_SETS = {"train": "cifar10/train", "test": "cifar10/test"}
OOD_SETS = {
    "CIFAR-100": "cifar100/test",
    "Tiny ImageNet": "test_tin.txt",
    "MNIST": "mnist",
    "Textures": "textures",
}
AUROC_TOLERANCE = 1e-3


def run_nusa(root: Path, specification: Path) -> Aurocs:
    """Run the whole benchmark with an empty cache: early layers, tables and report included."""
    folder = specification.parent
    result = run_benchmark(
        specification,
        root=folder,
        backbone=[BACKBONE],
        weights=root / CHECKPOINT,
        methods=METHODS,
        image_size=SIDE,
        resize=SIDE,
        mean=MEAN,
        std=STD,
        device="cpu",
        out=folder / "out",
        logger=SILENT,
    )
    return {(row["method"], row["set"]): row["auroc"] for row in result.records()}


def write_lists(root: Path, folder: Path, every: int) -> None:
    """Write a list of every Nth image of each set, and print their sizes."""
    for name, source in (KNOWN_SETS | OOD_SETS).items():
        images = open_images(source, root.resolve())
        labels = images.labels if name in KNOWN_SETS else [-1] * len(images.labels)
        lines = [f"{file} {label}\n" for file, label in zip(images.sources, labels, strict=True)]
        (folder / f"{name}.txt").write_text("".join(lines[::every]))
        print(f"{name}: {len(lines[::every]):,} images")


def main() -> None:
    """Print the two CPU times, their ratio, and each method's largest difference in AUROC."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N")
    arguments = parser.parse_args()

    keep_freed_memory()  # nusa does this anyway, so let the other side gain from it too
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_lists(arguments.root, folder, arguments.every)
        specification = write_specification(folder, list(OOD_SETS))
        start = time.process_time()
        theirs = run_pytorch_ood(arguments.root / CHECKPOINT, specification)
        their_seconds = time.process_time() - start

        start = time.process_time()
        ours = run_nusa(arguments.root, specification)
        our_seconds = time.process_time() - start

    differences: dict[str, float] = defaultdict(float)
    for (method, name), auroc in theirs.items():
        differences[method] = max(differences[method], abs(ours[method, name] - auroc))
    for method, difference in differences.items():
        print(f"{method:12} largest difference in AUROC: {difference:.1e}")
    print(f"CPU seconds: pytorch-ood {their_seconds:.1f}, nusa {our_seconds:.1f}")
    print(f"nusa takes {our_seconds / their_seconds:.2f} of the time.")
    sys.exit(max(differences.values()) > AUROC_TOLERANCE)


if __name__ == "__main__":
    main()
