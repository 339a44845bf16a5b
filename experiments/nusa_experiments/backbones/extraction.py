"""From images to a feature file, with the backbone's weights beside it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from nusa.errors import InputError
from nusa.tensor_file import digest, read_tensors, write_tensors
from nusa_experiments.backbones.embedding import TIMM, Backbone
from nusa_experiments.backbones.training import train_backbone
from nusa_experiments.backbones.wideresnet import SIDE, WideResNet, parse_name
from nusa_experiments.data.dataset import Dataset, Part
from nusa_experiments.data.features import write_features
from nusa_experiments.data.images import ImageSet, load_images
from nusa_experiments.data.photos import open_image, thumbnail
from nusa_experiments.devices import choose_device, keep_freed_memory
from nusa_experiments.feedback import SILENT, Feedback
from nusa_experiments.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa_experiments.settings import Settings

# A frozen backbone learns nothing from its rows, so more of them can go to calibration.
TRAINED_VAL_SHARE, FROZEN_VAL_SHARE = 0.05, 0.25


def weights_beside(features: Path) -> Path:
    return features.with_suffix(".safetensors")


def extract_features(
    settings: Settings,
    data: Path | None = None,
    weights: str | None = None,
    out: Path | None = None,
    feedback: Feedback = SILENT,
) -> tuple[Path, Dataset]:
    """Train or load the backbone, embed all images, and write the features."""
    out = _destination(out, settings)
    device = choose_device(settings.device)
    backbone = _given_backbone(settings, weights)
    keep_freed_memory()
    frozen = backbone is not None and not isinstance(backbone.net, WideResNet)
    images = load_images(
        data,
        FROZEN_VAL_SHARE if frozen else TRAINED_VAL_SHARE,
        # Stored weights bring their division along: their training rows must not become `val`.
        (backbone.header if backbone else {}).get("division_seed", settings.division_seed),
        settings.images_per_class,
        feedback,
    )
    feedback.say(f"{images.source}: {len(images.classes.values)} classes. Device: {device}.")
    if backbone and not frozen:
        _check_held_out(backbone, images)
    checkpoint = out.with_suffix(".checkpoint")
    backbone = backbone or _train(settings, images, device, checkpoint, feedback)
    parts = {
        name: Part(
            backbone.embed(part.sources, device, feedback.stage(f"Embedding {name}")), part.y
        )
        for name, part in images.parts.items()
    }
    arrays = backbone.weights()
    meta = {
        "source": images.source,
        "backbone": backbone.header["backbone"],
        "scale": "none",
        "weights": digest(arrays),
        **_what_it_learnt(backbone, images, parts["test"]),
    }
    dataset = Dataset(parts, images.classes, meta)
    write_tensors(weights_beside(out), "backbone", backbone.header, arrays)
    write_features(out, dataset)
    if weights is None:
        checkpoint.unlink(missing_ok=True)
    return out, dataset


def _destination(out: Path | None, settings: Settings) -> Path:
    if out is None and settings.known:
        raise InputError("--known needs --out FILE.npz, so that no run takes these unawares.")
    if out is None and DEFAULT_FEATURES.exists():
        raise InputError(f"{DEFAULT_FEATURES} exists. Pass --out, with that name to replace it.")
    out = out or DEFAULT_FEATURES
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out {out} must name an .npz file.")
    if weights_beside(out).exists():  # replace earlier weights, but never a model
        read_tensors(weights_beside(out), "backbone")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def _given_backbone(settings: Settings, weights: str | None) -> Backbone | None:
    """The backbone, unless it is still to be trained."""
    if settings.known and (weights or settings.backbone.startswith(TIMM)):
        raise InputError("--known trains a WideResNet; it cannot go with --weights or timm.")
    if weights:
        path = weights_beside(BUNDLED_FEATURES) if weights == "bundled" else Path(weights)
        header, arrays = read_tensors(path, "backbone")
        if "backbone" in settings.model_fields_set and settings.backbone != header["backbone"]:
            raise InputError(f"{path} holds {header['backbone']}, not {settings.backbone}.")
        return Backbone.restored(header, arrays)
    if settings.backbone.startswith(TIMM):
        return Backbone.pretrained(settings.backbone)
    parse_name(settings.backbone)
    return None


def _check_held_out(backbone: Backbone, images: ImageSet) -> None:
    """Refuse stored weights that were trained on images which would now be held out."""
    held_out = {h for name, part in images.hashes.items() if name != "train" for h in part.tolist()}
    sources = {
        source.partition(", at most")[0] for source in (images.source, backbone.header["source"])
    }
    # Two copies of CIFAR-10 hold the same images in other bytes.
    recoded = len(sources) == 2 and all(source.startswith("CIFAR-10") for source in sources)
    if recoded or held_out & set(backbone.header["trained_on"]):
        raise InputError(
            "These weights were trained on images that would now be held out, which would flatter "
            "the results. Use the images as they were, or train anew without --weights."
        )


def _train(
    settings: Settings, images: ImageSet, device: torch.device, checkpoint: Path, feedback: Feedback
) -> Backbone:
    classes = images.classes
    known = classes.parse(settings.known[0], "--known") if settings.known else classes.values
    if len(known) < 2 or len(settings.known) > 1:
        raise InputError("--known takes one list of two or more classes.")
    # Every image is opened now, so that a bad one does not surface after an hour of training.
    progress, done = feedback.stage("Reading images"), 0
    total = sum(len(part.y) for part in images.parts.values())
    pixels, labels = [], []
    for name, part in images.parts.items():
        for source, label in zip(part.sources, part.y, strict=True):
            if name == "train" and label in known:
                pixels.append(thumbnail(source, SIDE))
                labels.append(known.index(label))
            else:
                open_image(source)
            progress(done := done + 1, total)
    if checkpoint.exists():
        feedback.say(f"Resuming from {checkpoint}.")
    net = train_backbone(
        settings.backbone,
        torch.from_numpy(np.stack(pixels)),
        torch.tensor(labels),
        epochs=settings.epochs,
        seed=settings.seed,
        device=device,
        checkpoint=checkpoint,
        progress=feedback.stage(f"Training {settings.backbone}"),
    )
    header = {
        "backbone": settings.backbone,
        "classes": [classes.name[value] for value in known],
        "all_classes": classes.names,
        "epochs": settings.epochs,
        "seed": settings.seed,
        "division_seed": settings.division_seed,
        "source": images.source,
        "trained_on": images.hashes["train"][np.isin(images.parts["train"].y, known)].tolist(),
    }
    return Backbone(net, header)


def _what_it_learnt(backbone: Backbone, images: ImageSet, test: Part) -> dict[str, Any]:
    """The classes that the backbone saw and its accuracy on them, where these can be known."""
    value = {name: value for value, name in images.classes.name.items()}
    net, header = backbone.net, backbone.header
    # On other data, a class of another name may still be one that the backbone saw.
    if not isinstance(net, WideResNet) or not set(value) <= set(header["all_classes"]):
        return {}
    labels = [value.get(name) for name in header["classes"]]
    seen = tuple(label for label in labels if label is not None)
    x, y = test.of(seen)
    learnt = {"backbone_classes": sorted(seen), "backbone_epochs": header["epochs"]}
    if len(y):
        with torch.no_grad():
            guesses = net.head.cpu()(torch.tensor(x, dtype=torch.float32)).argmax(1).numpy()
        learnt["backbone_accuracy"] = round(float((np.array(labels)[guesses] == y).mean()), 4)
    return learnt
