"""Train a backbone on an `ImageSet`, and record its training images so that none is held out later.

Besides the keys that `Backbone` describes, the header of such a backbone has:

- "all_classes": the classes of the data, including those that `--known` left out of training.
- "epochs", "seed", "division_seed" and "source": how it was trained, and on what.
- "trained_on": the hash of each training image.
- "val": for CIFAR-10, the hash of each validation image's pixels.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nusa.data.classes import Classes, ClassSplit
from nusa.data.embedding import choose_bit_depth, report_image_problems
from nusa.io.images import read_image
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.wideresnet import SIDE
from nusa.settings.settings import Extraction
from nusa.support.devices import choose_device
from nusa.support.errors import InputError
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.extraction.images import ImageSet, pixel_hashes, with_validation_split
from nusa_experiments.extraction.training import train_backbone
from nusa_experiments.paper import cifar

MIN_CLASSES = 2


def train_new_backbone(
    name: str, plan: Extraction, images: ImageSet, checkpoint: Path, logger: ProgressLogger
) -> Backbone:
    """Return the WideResNet `name`, trained on the training images of the known classes."""
    known = _known_classes(plan, images.classes)
    depth = choose_bit_depth(images.splits["train"].sources, logger)
    pixels, labels = _read_training_images(images, known, depth, logger)
    if checkpoint.exists():
        logger.info(f"Resuming from {checkpoint}.")
    net = train_backbone(
        name,
        pixels,
        labels,
        epochs=plan.epochs,
        seed=plan.seed,
        device=choose_device(plan.device),
        checkpoint=checkpoint,
        progress=logger.progress(f"Training {name}"),
    )
    is_known = np.isin(images.splits["train"].y, known)
    header = {
        "backbone": name,
        "classes": [images.classes.name_of[label] for label in known],
        "all_classes": images.classes.names,
        "mirror": True,
        "depth": depth,
        "epochs": plan.epochs,
        "seed": plan.seed,
        "division_seed": plan.division_seed,
        "source": images.source,
        "trained_on": images.hashes["train"][is_known].tolist(),
    }
    if images.source == cifar.NAME:
        header["val"] = pixel_hashes(images.splits["val"])
    return Backbone.from_network(net, header, plan.device)


def match_training_split(images: ImageSet, header: dict[str, Any]) -> ImageSet:
    """Return the images split as for the training of a stored backbone, or raise `InputError`."""
    trained_on = set(header["trained_on"])
    both_are_cifar = images.source.startswith(cifar.NAME) and header["source"].startswith(
        cifar.NAME
    )
    if both_are_cifar and trained_on.isdisjoint(images.hashes["train"].tolist()):
        # CIFAR-10's archive and its PNG files have the same pixels, in other bytes and order.
        if "val" in header and (matched := with_validation_split(images, set(header["val"]))):
            return matched
    elif not _holds_out_any(images, trained_on):
        return images
    raise InputError(
        "These weights were trained on images that would now be held out, which would make the "
        "results look too good. Use the images unchanged, or train again without --weights."
    )


def _holds_out_any(images: ImageSet, hashes: set[str]) -> bool:
    held_out = [split for split in images.hashes if split != "train"]
    return any(hashes.intersection(images.hashes[split].tolist()) for split in held_out)


def _known_classes(plan: Extraction, classes: Classes) -> ClassSplit:
    known = classes.parse(plan.known[0], "--known") if plan.known else classes.values
    if len(known) < MIN_CLASSES or len(plan.known) > 1:
        raise InputError(
            "A WideResNet is trained on one list of two or more classes, from the folders or "
            "--known. For one class, use --backbone timm:NAME."
        )
    return known


def _read_training_images(
    images: ImageSet, known: ClassSplit, depth: int | None, logger: ProgressLogger
) -> tuple[Tensor, Tensor]:
    """Return the pixels of the known classes' training images, and their labels from 0 to k − 1.

    All other images are decoded too, so that a damaged one is found before the long training.
    """
    progress = logger.progress("Reading images")
    n_images = sum(len(labelled.y) for labelled in images.splits.values())
    n_done = 0
    pixels = []
    labels = []
    for split, labelled in images.splits.items():
        problems = {}
        for row, (source, label) in enumerate(zip(labelled.sources, labelled.y, strict=True)):
            image, problem = read_image(source, depth, SIDE)
            if problem:
                problems[row] = problem
            if split == "train" and label in known:
                pixels.append(np.asarray(image.resize((SIDE, SIDE))))
                labels.append(known.index(label))
            n_done += 1
            progress(n_done, n_images)
        # This may refuse them. The warning of a few comes later, when they are embedded.
        report_image_problems(problems, labelled.sources, SILENT)
    return torch.from_numpy(np.stack(pixels)), torch.tensor(labels)
