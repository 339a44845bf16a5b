"""Compare a GPU with the CPU for extraction, training and scores, and time each beside plain torch.

It makes its own images and weights, and downloads nothing. The exit status is 1 if the GPU gives
other results than the CPU. The times are only reported.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from nusa import InputError, Model
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.data.image_folders import read_folders
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.network_files import build_from_file
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.user_network import IMAGENET_PREPROCESSING
from nusa.preprocessing.wideresnet import SIDE, WideResNet
from nusa.settings.settings import Extraction
from nusa.support.devices import choose_device
from nusa.support.logger import SILENT
from nusa_experiments.extraction.networks import load_network
from nusa_experiments.extraction.training import BATCH, SHIFT, train_backbone

EXAMPLE = Path(__file__).parents[1] / "docs/examples/cifar_resnet.py"
N_CLASSES = 4
MAX_FILES = 512  # a longer list of images repeats them
MIN_IMAGES = 2 * N_CLASSES
MIN_TRAINING_IMAGES = 100
N_COMPARED = 64  # images, which the CPU must embed too
N_TRAINED_ON_CPU = 4096
N_TRAINED = 32_768
N_SCORED = 16_384
EPOCHS = 2
WRN = "wrn-16-1"
MAX_LOADER_WORKERS = 8

FEATURE_TOLERANCE = 1e-4  # as a share of the largest value; TF32 gives about 1e-3
SCORE_TOLERANCE = 1e-2  # as a share of the scores' standard deviation
ACCURACY_TOLERANCE = 0.1  # training amplifies rounding, and a GPU's is in 16 bits
NO_PROGRESS = SILENT.progress("")


class Network(NamedTuple):
    """A network to extract features with, and the images that it is timed on."""

    backbone: str
    build: Callable[[], nn.Module]
    image_size: int
    resize: int
    file_size: tuple[int, int]
    suffix: str
    n_images: int


NETWORKS = {
    "ResNet-20": Network(
        backbone=f"{EXAMPLE}:resnet20",
        build=partial(build_from_file, f"{EXAMPLE}:resnet20"),
        image_size=32,
        resize=32,
        file_size=(32, 32),
        suffix=".png",
        n_images=65_536,
    ),
    "ResNet-50": Network(
        backbone="torchvision:resnet50",
        build=models.resnet50,
        image_size=224,
        resize=256,
        file_size=(500, 375),
        suffix=".jpg",
        n_images=4096,
    ),
}
SMALL = "ResNet-20"


def paint(n_images: int, size: tuple[int, int]) -> Iterable[tuple[Image.Image, int]]:
    """Yield smooth random images, whose class shows in their colour."""
    rng = np.random.default_rng(0)
    colours = rng.uniform(60, 200, (N_CLASSES, 3))
    for label in np.arange(n_images) % N_CLASSES:
        pixels = rng.normal(colours[label], 40, (8, 8, 3)).clip(0, 255).astype(np.uint8)
        yield Image.fromarray(pixels).resize(size), int(label)


class TorchImages(torch.utils.data.Dataset):
    """Files or PIL images, with their labels, as a plain torch program loads them."""

    def __init__(self, items: list, labels: Iterable[int], transform: Callable) -> None:
        self.items = items
        self.labels = list(labels)
        self.transform = transform

    def __len__(self) -> int:
        """Return the number of samples."""
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        """Return one transformed image and its label."""
        item = self.items[index]
        image = datasets.folder.pil_loader(item) if isinstance(item, Path) else item
        return self.transform(image), self.labels[index]


@dataclass
class GpuCheck:
    """The files and the device of one run of this program."""

    folder: Path
    device: torch.device
    share: float

    @property
    def on_one_thread(self) -> bool:
        """Whether all work is done by one thread, so that CPU time is the less noisy clock."""
        return self.device.type == "cpu" and torch.get_num_threads() == 1

    def count(self, n_images: int, minimum: int = MIN_IMAGES) -> int:
        """Return this run's share of a number of images."""
        return max(minimum, round(self.share * n_images))

    def write_inputs(self, name: str) -> None:
        """Write a network's images and its untrained weights."""
        network = NETWORKS[name]
        n_files = min(self.count(network.n_images), MAX_FILES)
        for number, (image, label) in enumerate(paint(n_files, network.file_size)):
            path = self.folder / name / str(label) / f"{number}{network.suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
        torch.manual_seed(0)
        torch.save(network.build().state_dict(), self.folder / f"{name}.pth")

    def files(self, name: str, n_images: int) -> list[Path]:
        """Return this many of a network's images."""
        paths = sorted((self.folder / name).glob("*/*"))
        return [paths[i % len(paths)] for i in range(n_images)]

    def backbone(self, name: str, device: object) -> Backbone:
        """Return the network as `extract-features` loads it."""
        network = NETWORKS[name]
        plan = Extraction(
            backbone=network.backbone,
            image_size=network.image_size,
            resize=network.resize,
            device=str(device),
        )
        return load_network(plan, self.folder / f"{name}.pth")

    def seconds(self, work: Callable[[], object]) -> float:
        """Return how long the work takes, until the device has finished it."""
        clock = time.process_time if self.on_one_thread else time.perf_counter
        start = clock()
        work()
        if self.device.type != "cpu":
            torch.accelerator.synchronize()
        return clock() - start

    def loader(self, samples: TorchImages, shuffle: bool = False) -> DataLoader:
        """Return the loader of a plain torch program."""
        n_workers = 0 if self.on_one_thread else min(cpu_count(), MAX_LOADER_WORKERS)
        is_cuda = self.device.type == "cuda"
        return DataLoader(samples, BATCH, shuffle, num_workers=n_workers, pin_memory=is_cuda)


# Plain torch, with its default settings


def plain_network(check: GpuCheck, name: str) -> nn.Module:
    """Return the network on the device."""
    net = NETWORKS[name].build()
    net.load_state_dict(torch.load(check.folder / f"{name}.pth"))
    return net.to(check.device).eval()


@torch.no_grad()
def plain_logits(check: GpuCheck, name: str, net: nn.Module, n_images: int) -> Tensor:
    """Return the logits of a loop over a `DataLoader`."""
    network = NETWORKS[name]
    transform = transforms.Compose(
        [
            transforms.Resize(network.resize),
            transforms.CenterCrop(network.image_size),
            transforms.ToTensor(),
            transforms.Normalize(IMAGENET_PREPROCESSING["mean"], IMAGENET_PREPROCESSING["std"]),
        ]
    )
    loader = check.loader(TorchImages(check.files(name, n_images), [0] * n_images, transform))
    return torch.cat([net(images.to(check.device)).cpu() for images, _ in loader])


def plain_training(check: GpuCheck, images: Tensor, labels: Tensor) -> None:
    """Train the WideResNet with SGD, on images that a `DataLoader` crops and mirrors."""
    augment = transforms.Compose(
        [
            transforms.RandomCrop(SIDE, padding=SHIFT, padding_mode="reflect"),
            transforms.RandomHorizontalFlip(),
            np.array,
        ]
    )
    samples = TorchImages(list(map(Image.fromarray, images.numpy())), labels.tolist(), augment)
    net = WideResNet(WRN, N_CLASSES).to(check.device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    for _ in range(EPOCHS):
        for batch, targets in check.loader(samples, shuffle=True):
            optimizer.zero_grad()
            logits = net(batch.to(check.device))
            nn.functional.cross_entropy(logits, targets.to(check.device)).backward()
            optimizer.step()


# nusa


def training_images(n_images: int) -> tuple[Tensor, Tensor]:
    """Return uint8 pixels and their labels."""
    images, labels = zip(*paint(n_images, (SIDE, SIDE)), strict=True)
    return torch.from_numpy(np.stack(images)), torch.tensor(labels)


def train(check: GpuCheck, images: Tensor, labels: Tensor, device: torch.device) -> WideResNet:
    """Return the WideResNet that `extract-features` would train on this device."""
    checkpoint = check.folder / "training.checkpoint"
    checkpoint.unlink(missing_ok=True)
    options = {"epochs": EPOCHS, "seed": 0, "checkpoint": checkpoint, "progress": NO_PROGRESS}
    return train_backbone(WRN, images, labels, device=device, **options)


def fit_energy_model(check: GpuCheck) -> Model:
    """Return a model of the energy score on the small network's logits, fitted on the CPU."""
    backbone = check.backbone(SMALL, "cpu")
    classes, splits = read_folders(check.folder / SMALL, SILENT)
    x = backbone.embed(splits["train"].sources, NO_PROGRESS).x
    weight, bias = backbone.last_layer()
    data = Dataset(
        parts={"train": DataSplit(x=x, y=splits["train"].y)},
        classes=classes,
        schema=Schema(n_features=x.shape[1], kind="image"),
        scale="embedding",
        divide="random",
        embedder=backbone,
        last_layer=LastLayer(weight[:N_CLASSES], bias[:N_CLASSES], classes.names),
    )
    return Model.fit(data, method="energy", false_alarm_rate=0.25, feedback=SILENT)


# The comparisons


class Difference(NamedTuple):
    """How far two results are apart, and how far they may be."""

    what: str
    size: float
    tolerance: float


def relative_difference(found: np.ndarray, expected: np.ndarray) -> float:
    """Return the largest difference, as a share of the largest expected value."""
    return float(np.abs(found - expected).max() / np.abs(expected).max())


def compare_extraction(check: GpuCheck, name: str) -> Iterable[Difference]:
    """Compare the device's features and layers with the CPU's, and with its own on a second run."""
    files = check.files(name, check.count(N_COMPARED))
    on_cpu = check.backbone(name, "cpu").embed(files, NO_PROGRESS)
    backbone = check.backbone(name, check.device)
    first, second = (backbone.embed(files, NO_PROGRESS) for _ in range(2))
    alone = backbone.embed(files[:1], NO_PROGRESS)
    layers = [relative_difference(first.layers[key], x) for key, x in on_cpu.layers.items()]
    sizes = {
        "features, against the CPU": relative_difference(first.x, on_cpu.x),
        "layers, against the CPU": max(layers),
        "one image, against its batch": relative_difference(alone.x, first.x[:1]),
    }
    for what, size in sizes.items():
        yield Difference(f"{name} {what}", size, FEATURE_TOLERANCE)
    yield Difference(f"{name} features, run twice", relative_difference(second.x, first.x), 0)


@torch.no_grad()
def accuracy(net: WideResNet, images: Tensor, labels: Tensor) -> float:
    """Return the network's accuracy, computed on the CPU."""
    predicted = torch.cat([net.cpu()(batch).argmax(dim=1) for batch in images.split(BATCH)])
    return float((predicted == labels).float().mean())


def compare_training(check: GpuCheck) -> Iterable[Difference]:
    """Compare the accuracy that training reaches on the device and the CPU, and repeat it."""
    images, labels = training_images(check.count(N_TRAINED_ON_CPU, MIN_TRAINING_IMAGES))
    devices = (torch.device("cpu"), check.device, check.device)
    on_cpu, first, second = (train(check, images, labels, device) for device in devices)
    difference = abs(accuracy(first, images, labels) - accuracy(on_cpu, images, labels))
    yield Difference("Trained accuracy, against the CPU", difference, ACCURACY_TOLERANCE)
    weights = [net.head.weight.detach().cpu().numpy() for net in (first, second)]
    yield Difference("Trained weights, run twice", relative_difference(*weights), 0)


def compare_scores(check: GpuCheck, model: Model) -> Iterable[Difference]:
    """Compare one model's scores of images on the device and the CPU. It is left on the device."""
    files = check.files(SMALL, check.count(N_COMPARED))
    scores = []
    for device in ("cpu", str(check.device)):
        model.embedder.device = device
        scores.append(model.predict(files, feedback=SILENT).score)
    size = np.abs(scores[1] - scores[0]).max() / scores[0].std()
    yield Difference("Scores, against the CPU", size, SCORE_TOLERANCE)


def time_plain_inference(check: GpuCheck, name: str) -> dict[str, float]:
    """Return the seconds of extraction and of any scores, after a few images to warm up."""
    logits = partial(plain_logits, check, name, plain_network(check, name))
    logits(MIN_IMAGES)
    n_images = check.count(NETWORKS[name].n_images)
    seconds = {f"Extraction, {name}": check.seconds(lambda: logits(n_images))}
    if name == SMALL:
        seconds["Scores"] = check.seconds(lambda: -logits(check.count(N_SCORED)).logsumexp(dim=1))
    return seconds


def time_nusa(check: GpuCheck, images: Tensor, labels: Tensor, model: Model) -> dict[str, float]:
    """Return the seconds of each piece of work. The comparisons have warmed everything up."""
    seconds = {}
    for name, network in NETWORKS.items():
        files = check.files(name, check.count(network.n_images))
        embed = partial(check.backbone(name, check.device).embed, files, NO_PROGRESS)
        seconds[f"Extraction, {name}"] = check.seconds(embed)
    seconds["Training"] = check.seconds(partial(train, check, images, labels, check.device))
    files = check.files(SMALL, check.count(N_SCORED))
    seconds["Scores"] = check.seconds(partial(model.predict, files, feedback=SILENT))
    return seconds


def run(check: GpuCheck) -> bool:
    """Print the differences and the times, and return whether all results agree."""
    # Plain torch goes first, from small to large, so that it finds the memory allocator as a new
    # process does. nusa tunes the allocator for the whole process.
    plain_seconds = {}
    for name in NETWORKS:
        check.write_inputs(name)
        plain_seconds |= time_plain_inference(check, name)
    images, labels = training_images(check.count(N_TRAINED, MIN_TRAINING_IMAGES))
    plain_training(check, images[:MIN_IMAGES], labels[:MIN_IMAGES])
    plain_seconds["Training"] = check.seconds(partial(plain_training, check, images, labels))

    model = fit_energy_model(check)
    comparisons = [compare_extraction(check, name) for name in NETWORKS]
    comparisons += [compare_training(check), compare_scores(check, model)]
    all_agree = True
    print(f"{'':44}{'Difference':>12}{'At most':>10}")
    for comparison in comparisons:
        for what, size, tolerance in comparison:
            agrees = size <= tolerance
            all_agree = all_agree and agrees
            print(
                f"{what:44}{size:12.1e}{tolerance:10.0e}  {'' if agrees else 'FAILED'}", flush=True
            )

    print(f"\n{'Seconds':24}{'Plain torch':>12}{'nusa':>10}{'Speed-up':>10}")
    for what, seconds in time_nusa(check, images, labels, model).items():
        plain = plain_seconds[what]
        print(f"{what:24}{plain:12.2f}{seconds:10.2f}{plain / seconds:10.1f}")
    return all_agree


def main() -> None:
    """Run the check on the device that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:N, mps or cpu")
    parser.add_argument("--share", type=float, default=1, help="of the full numbers of images")
    args = parser.parse_args()
    try:
        device = choose_device(args.device)
    except InputError as error:
        sys.exit(str(error))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}; torch {torch.__version__}; {torch.get_num_threads()} thread(s)\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        all_agree = run(GpuCheck(folder=Path(folder), device=device, share=args.share))
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
