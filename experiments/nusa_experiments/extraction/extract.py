"""From images to a feature file, with the backbone's weights beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from nusa.api.reading import blank_and_noise_shares
from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.data.feature_files import read_meta, write_features
from nusa.io.images import open_image, thumbnail
from nusa.persistence.tensor_file import check_overwrite_tensors
from nusa.persistence.weights_file import load_backbone, save_backbone
from nusa.preprocessing.backbone import TIMM, Backbone, weights_beside
from nusa.preprocessing.embedder import Embedded
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.wideresnet import SIDE, parse_name
from nusa.settings.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa.settings.settings import Extraction
from nusa.support.devices import choose_device, keep_freed_memory
from nusa.support.errors import InputError
from nusa.support.files import check_overwrite
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT, ProgressLogger
from nusa_experiments.extraction.images import (
    ImageSet,
    load_images,
    outside_images,
    pixel_hashes,
    with_validation,
)
from nusa_experiments.extraction.training import train_backbone
from nusa_experiments.extraction.user_network import (
    check_accuracy,
    check_order,
    is_own_network,
    own_images,
    own_network,
)

DEFAULT_BACKBONE = "wrn-16-1"
# A frozen backbone learns nothing from its rows, so more of them can go to calibration.
TRAINED_VAL_SHARE, FROZEN_VAL_SHARE = 0.05, 0.25


def extract_features(
    plan: Extraction,
    data: Path | None = None,
    weights: str | None = None,
    out: Path | None = None,
    logger: ProgressLogger = SILENT,
) -> tuple[Path, Dataset]:
    """Train or load the backbone, embed all images, and write the features."""
    out = _destination(out, fair=bool(plan.known))
    device = choose_device(plan.device)
    outside = {name: outside_images(Path(str(path)), logger) for name, path in plan.outside.items()}
    keep_freed_memory()
    checkpoint = out.with_suffix(".checkpoint")
    if is_own_network(plan, weights):
        assert weights is not None
        backbone, images = own_network(plan, data, Path(weights), logger)
    else:
        given = _given_backbone(plan, weights)
        images = _images_for(given, plan, data, logger)
        logger.info(f"{images.source}: {len(images.classes.values)} class(es). Device: {device}.")
        backbone = given or _train(plan, images, device, checkpoint, logger)
    embedded: dict[str, Embedded] = {}
    learnt: dict[str, Any] = {}
    for name in sorted(images.parts, key=lambda name: name != "test"):  # a misfit shows at once
        part = images.parts[name]
        embedded[name] = backbone.embed(part.sources, logger.progress(f"Embedding {name}"))
        if name == "test":
            test = DataSplit(embedded[name].x, part.y)
            learnt = _what_it_learnt(backbone, images.classes, test)
            check_accuracy(backbone, learnt.get("backbone_accuracy"))
            check_order(backbone, images.classes, test)
    parts = {name: DataSplit(embedded[name].x, part.y) for name, part in images.parts.items()}
    meta = {
        "source": images.source,
        "backbone": backbone.header["backbone"],
        "scale": "none",
        "weights": hash_arrays(backbone.weights()),
        "whole_picture": not backbone.header.get("crop"),
        "featureless": blank_and_noise_shares(embedded["train"].blank_or_noise),
        **learnt,
    }
    layer = backbone.last_layer() if learnt.get("backbone_classes") else None
    dataset = Dataset(
        parts,
        images.classes,
        Schema(parts["train"].x.shape[1]),
        meta,
        ood_sets={
            n: backbone.embed(s, logger.progress(f"Embedding {n}")).x for n, s in outside.items()
        },
        last_layer=LastLayer(*layer, tuple(backbone.header["classes"])) if layer else None,
    )
    save_backbone(weights_beside(out), backbone)
    write_features(out, dataset)
    if weights is None and backbone.is_wideresnet:
        checkpoint.unlink(missing_ok=True)
    return out, dataset


def _images_for(
    backbone: Backbone | None, plan: Extraction, data: Path | None, logger: ProgressLogger
) -> ImageSet:
    header = backbone.header if backbone else {}
    if "own" in header:
        return own_images(plan, data, logger)
    images = load_images(
        data,
        TRAINED_VAL_SHARE if not backbone or backbone.is_wideresnet else FROZEN_VAL_SHARE,
        # Stored weights bring their division along: their training rows must not become `val`.
        header.get("division_seed", plan.division_seed),
        plan.images_per_class,
        logger,
        set(header.get("trained_on", ())),
    )
    return _held_out_as_in_training(header, images) if "trained_on" in header else images


def _destination(out: Path | None, fair: bool) -> Path:
    if out is None and fair:
        raise InputError("--known needs --out FILE.npz, so that no run takes these unawares.")
    if out is None and DEFAULT_FEATURES.exists():
        raise InputError(f"{DEFAULT_FEATURES} exists. Pass --out, with that name to replace it.")
    out = out or DEFAULT_FEATURES
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out {out} must name an .npz file.")
    check_overwrite(out, "extracted features", lambda path: "weights" in read_meta(path))
    check_overwrite_tensors(weights_beside(out), "backbone")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def _given_backbone(plan: Extraction, weights: str | None) -> Backbone | None:
    """The backbone, unless it is still to be trained."""
    name = plan.backbone or DEFAULT_BACKBONE
    if (
        plan.image_size
        or plan.mean
        or plan.std
        or (name.startswith("torchvision:") and not weights)
    ):
        raise InputError(
            "--image-size, --mean, --std and torchvision:NAME are for your own network: give its "
            "checkpoint with --weights, and its architecture with --backbone."
        )
    if plan.known and (weights or name.startswith(TIMM)):
        raise InputError("--known trains a WideResNet; it cannot go with --weights or timm.")
    if weights:
        path = weights_beside(BUNDLED_FEATURES) if weights == "bundled" else Path(weights)
        backbone = load_backbone(path, plan.device)
        if plan.backbone not in (None, backbone.header["backbone"]):
            raise InputError(f"{path} holds {backbone.header['backbone']}, not {plan.backbone}.")
        backbone.header.pop("bits", None)  # these images are read anew, each at its own depth
        return backbone
    if name.startswith(TIMM):
        return Backbone.pretrained(name, device=plan.device)
    parse_name(name)
    return None


def _held_out_as_in_training(header: dict[str, Any], images: ImageSet) -> ImageSet:
    """Refuse stored weights that were trained on images which would now be held out."""
    trained = set(header["trained_on"])
    # Two copies of CIFAR-10 hold the same images in other bytes.
    both = all(source.startswith("CIFAR-10") for source in (images.source, header["source"]))
    recoded = both and trained.isdisjoint(images.hashes["train"].tolist())
    if recoded and "val" in header and (same := with_validation(images, set(header["val"]))):
        return same
    held_out = (hashes.tolist() for name, hashes in images.hashes.items() if name != "train")
    if recoded or any(trained.intersection(hashes) for hashes in held_out):
        raise InputError(
            "These weights were trained on images that would now be held out, which would flatter "
            "the results. Use the images as they were, or train anew without --weights."
        )
    return images


def _train(
    plan: Extraction,
    images: ImageSet,
    device: torch.device,
    checkpoint: Path,
    logger: ProgressLogger,
) -> Backbone:
    classes, name = images.classes, plan.backbone or DEFAULT_BACKBONE
    known = classes.parse(plan.known[0], "--known") if plan.known else classes.values
    if len(known) < 2 or len(plan.known) > 1:
        raise InputError(
            "A WideResNet is trained on one list of two or more classes, from the folders or "
            "--known. For one class, use --backbone timm:NAME."
        )
    # Every image is opened now, so that a bad one does not surface after an hour of training.
    progress, done = logger.progress("Reading images"), 0
    total = sum(len(part.y) for part in images.parts.values())
    pixels, labels = [], []
    for role, part in images.parts.items():
        for source, label in zip(part.sources, part.y, strict=True):
            if role == "train" and label in known:
                pixels.append(thumbnail(source, SIDE))
                labels.append(known.index(label))
            else:
                open_image(source, side=1)
            progress(done := done + 1, total)
    if checkpoint.exists():
        logger.info(f"Resuming from {checkpoint}.")
    net = train_backbone(
        name,
        torch.from_numpy(np.stack(pixels)),
        torch.tensor(labels),
        epochs=plan.epochs,
        seed=plan.seed,
        device=device,
        checkpoint=checkpoint,
        progress=logger.progress(f"Training {name}"),
    )
    header = {
        "backbone": name,
        "classes": [classes.name[value] for value in known],
        "all_classes": classes.names,
        "mirror": True,  # the features are the mean of an image's and its mirror image's
        "epochs": plan.epochs,
        "seed": plan.seed,
        "division_seed": plan.division_seed,
        "source": images.source,
        "trained_on": images.hashes["train"][np.isin(images.parts["train"].y, known)].tolist(),
    }
    if images.source == "CIFAR-10":  # which comes as an archive too, with other hashes and order
        header["val"] = pixel_hashes(images.parts["val"])
    return Backbone.of(net, header, plan.device)


def _what_it_learnt(backbone: Backbone, classes: Classes, test: DataSplit) -> dict[str, Any]:
    """The classes that the backbone saw and its accuracy on them, where these can be known."""
    value, header = {name: value for value, name in classes.name.items()}, backbone.header
    # On other data, a class of another name may still be one that the backbone saw.
    if not (layer := backbone.last_layer()) or not set(value) <= set(header["all_classes"]):
        return {}
    # In the order of the layer's rows; by name, a class that these images lack.
    labels = [value.get(name, name) for name in header["classes"]]
    if not (seen := [label for label in labels if isinstance(label, int)]):
        return {"backbone_classes": []}
    learnt: dict[str, Any] = {"backbone_classes": labels, "trained_on_train": True}
    learnt |= {"backbone_epochs": header["epochs"]} if "epochs" in header else {}
    if len((rows := test.of(seen)).y):
        guesses = np.array(labels, object)[(rows.x @ layer[0].T + layer[1]).argmax(1)]
        learnt["backbone_accuracy"] = round(float((guesses == rows.y).mean()), 4)
    return learnt
