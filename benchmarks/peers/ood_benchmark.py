"""pytorch-ood's own benchmark loop with ten methods, on the image lists of a nusa benchmark."""

from pathlib import Path

import torch
import yaml
from PIL import Image
from pytorch_ood import detector
from pytorch_ood.benchmark import Benchmark
from torch import nn
from torch.utils.data import DataLoader, Dataset

from peers.network import BATCH_SIZE, PREPROCESSING, load_network

METHODS = ("msp", "max-logit", "energy", "gen", "mds", "rmds", "vim", "cosine-knn", "she", "fdbd")
N_NEIGHBOURS = 50
VIM_DIMENSION = 32
GEN_GAMMA = 0.1
GEN_CLASSES = 10
GEN_FLOOR = 1e-7  # pytorch-ood clamps the probabilities to this

Aurocs = dict[tuple[str, str], float]  # by method and OOD set


class ListedImages(Dataset):
    """The images of a list that has a path and a label on each line."""

    def __init__(self, path: Path) -> None:
        self.lines = path.read_text().splitlines()

    def __len__(self) -> int:
        """Return the number of images."""
        return len(self.lines)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        """Return an image and its label."""
        file, label = self.lines[index].rsplit(maxsplit=1)
        with Image.open(file) as image:
            return PREPROCESSING(image.convert("RGB")), int(label)


class ListedBenchmark(Benchmark):
    """pytorch-ood's benchmark on the lists that `write_specification` has named."""

    def __init__(self, specification: Path) -> None:
        folder = specification.parent
        self.ood_names = list(yaml.safe_load(specification.read_text())["ood"]["all"])
        names = ["train", "test", *self.ood_names]
        self.sets = {name: ListedImages(folder / f"{name}.txt") for name in names}

    def train_set(self) -> Dataset:
        """Return the training images."""
        return self.sets["train"]

    def test_sets(self, known: bool = True, unknown: bool = True) -> list[Dataset]:
        """Return the test images together with each OOD set, as its own benchmarks do."""
        return [self.sets["test"] + self.sets[name] for name in self.ood_names]


def write_specification(folder: Path, ood_names: list[str]) -> Path:
    """Write nusa's YAML for the folder's lists `NAME.txt`, with pytorch-ood's settings."""
    specification = {
        "train": "train.txt",
        "test": "test.txt",
        "ood": {"all": {name: f"{name}.txt" for name in ood_names}},
        "parameters": {
            "gen": {"gamma": GEN_GAMMA, "top_classes": GEN_CLASSES, "min_probability": GEN_FLOOR},
            "vim": {"dimension": VIM_DIMENSION},
            "cosine-knn": {"n_neighbors": N_NEIGHBOURS},
        },
    }
    path = folder / "subset.yaml"
    path.write_text(yaml.safe_dump(specification))
    return path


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


def run_pytorch_ood(checkpoint: str | Path, specification: str | Path) -> Aurocs:
    """Fit each detector, and evaluate all together with pytorch-ood's cache on."""
    benchmark = ListedBenchmark(Path(specification))
    detectors = their_detectors(load_network(checkpoint))
    with torch.no_grad():
        for each in detectors.values():
            if each.requires_fit:
                each.fit(DataLoader(benchmark.train_set(), batch_size=BATCH_SIZE))
        rows = benchmark.evaluate(list(detectors.values()), {"batch_size": BATCH_SIZE}, cache=True)
    names = {type(each).__name__: name for name, each in detectors.items()}
    return {(names[row["Detector"]], row["Dataset"]): row["AUROC"] for row in rows}
