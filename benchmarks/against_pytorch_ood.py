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

import torch
import yaml
from PIL import Image
from pytorch_ood import detector
from pytorch_ood.benchmark import Benchmark
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from nusa.io.image_lists import read_image_list
from nusa.preprocessing.network_files import build_from_file
from nusa.support.devices import keep_freed_memory
from nusa.support.logger import SILENT
from nusa_experiments import run_benchmark
from nusa_experiments.extraction.sources import open_images

NETWORK = f"{Path(__file__).parents[1] / 'docs/examples/cifar_resnet.py'}:resnet20"
CHECKPOINT = "resnet20-12fca82f.th"
SIDE = 32
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
KNOWN_SETS = {"train": "cifar10/train", "test": "cifar10/test"}
OOD_SETS = {
    "CIFAR-100": "cifar100/test",
    "Tiny ImageNet": "test_tin.txt",
    "MNIST": "mnist",
    "Textures": "textures",
}
N_NEIGHBOURS = 50
VIM_DIMENSION = 32
GEN_GAMMA = 0.1
GEN_CLASSES = 10
GEN_FLOOR = 1e-7  # pytorch-ood clamps the probabilities to this
BATCH_SIZE = 64
AUROC_TOLERANCE = 1e-3

Aurocs = dict[tuple[str, str], float]  # by method and OOD set


class ListedImages(Dataset):
    """The images of a list, preprocessed as OpenOOD does."""

    def __init__(self, path: Path) -> None:
        self.files, self.labels = read_image_list(path)
        steps = [transforms.Resize(SIDE), transforms.CenterCrop(SIDE), transforms.ToTensor()]
        self.transform = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        """Return an image and its label."""
        with Image.open(self.files[index]) as image:
            return self.transform(image.convert("RGB")), int(self.labels[index])


class ListedBenchmark(Benchmark):
    """pytorch-ood's benchmark on the lists in a folder."""

    def __init__(self, folder: Path) -> None:
        self.sets = {name: ListedImages(folder / f"{name}.txt") for name in KNOWN_SETS | OOD_SETS}
        self.ood_names = list(OOD_SETS)

    def train_set(self) -> Dataset:
        """Return the training images."""
        return self.sets["train"]

    def test_sets(self, known: bool = True, unknown: bool = True) -> list[Dataset]:
        """Return the test images together with each OOD set, as its own benchmarks do."""
        return [self.sets["test"] + self.sets[name] for name in OOD_SETS]


def their_detectors(net: nn.Module) -> dict[str, object]:
    """Return pytorch-ood's detectors, by our names. Sharing an encoder lets it cache features."""
    pooling = [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    encoder = nn.Sequential(
        net.conv1, net.bn1, nn.ReLU(), net.layer1, net.layer2, net.layer3, *pooling
    )
    head = net.linear
    return {
        "msp": detector.MaxSoftmax(net),
        "max-logit": detector.MaxLogit(net),
        "energy": detector.EnergyBased(net),
        "gen": detector.GEN(net, gamma=GEN_GAMMA, M=GEN_CLASSES),
        "mds": detector.Mahalanobis(encoder),
        "rmds": detector.RMD(encoder),
        "vim": detector.ViM(encoder, d=VIM_DIMENSION, w=head.weight, b=head.bias),
        "cosine-knn": detector.KNN(encoder, k=N_NEIGHBOURS),
        "she": detector.SHE(encoder, head),
        "fdbd": detector.fDBD(encoder, head),
    }


def run_pytorch_ood(root: Path, folder: Path) -> Aurocs:
    """Fit each detector, and evaluate all together with pytorch-ood's cache on."""
    net = build_from_file(NETWORK)
    weights = torch.load(root / CHECKPOINT, map_location="cpu")["state_dict"]
    net.load_state_dict({key.removeprefix("module."): value for key, value in weights.items()})
    net.eval().requires_grad_(False)
    benchmark = ListedBenchmark(folder)
    detectors = their_detectors(net)
    with torch.no_grad():
        for each in detectors.values():
            if each.requires_fit:
                each.fit(DataLoader(benchmark.train_set(), batch_size=BATCH_SIZE))
        rows = benchmark.evaluate(list(detectors.values()), {"batch_size": BATCH_SIZE}, cache=True)
    names = {type(each).__name__: name for name, each in detectors.items()}
    return {(names[row["Detector"]], row["Dataset"]): row["AUROC"] for row in rows}


def run_nusa(root: Path, folder: Path, methods: list[str]) -> Aurocs:
    """Run the whole benchmark with an empty cache: early layers, tables and report included."""
    specification = {name: f"{name}.txt" for name in KNOWN_SETS} | {
        "ood": {"all": {name: f"{name}.txt" for name in OOD_SETS}},
        "parameters": {
            "gen": {"gamma": GEN_GAMMA, "top_classes": GEN_CLASSES, "min_probability": GEN_FLOOR},
            "vim": {"dimension": VIM_DIMENSION},
            "cosine-knn": {"n_neighbors": N_NEIGHBOURS},
        },
    }
    (folder / "subset.yaml").write_text(yaml.safe_dump(specification))
    result = run_benchmark(
        folder / "subset.yaml",
        root=folder,
        backbone=[NETWORK],
        weights=root / CHECKPOINT,
        methods=methods,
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
        start = time.process_time()
        theirs = run_pytorch_ood(arguments.root, folder)
        their_seconds = time.process_time() - start

        start = time.process_time()
        ours = run_nusa(arguments.root, folder, list(dict.fromkeys(name for name, _ in theirs)))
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
