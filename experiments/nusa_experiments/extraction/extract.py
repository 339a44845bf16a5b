"""Turn labelled images into a feature file, and save the backbone's weights next to it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.data.embedding import MAX_PROBLEM_SHARE, blank_and_noise_shares, report_image_problems
from nusa.data.feature_files import read_meta, write_features
from nusa.io.images import ImageSource
from nusa.persistence.tensor_file import check_overwrite_tensors
from nusa.persistence.weights_file import load_backbone, save_backbone
from nusa.preprocessing.backbone import Backbone, LinearLayer, choose_bit_depth, weights_path_for
from nusa.preprocessing.embedder import Embedded
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.timm_models import TIMM_PREFIX
from nusa.preprocessing.user_network import TORCHVISION_PREFIX
from nusa.preprocessing.wideresnet import parse_name
from nusa.settings.paths import BUNDLED_FEATURES, DEFAULT_FEATURES
from nusa.settings.settings import Extraction
from nusa.support.devices import choose_device, keep_freed_memory
from nusa.support.errors import InputError
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.output import Output
from nusa_experiments.extraction.images import ImageSet, find_ood_images, load_images
from nusa_experiments.extraction.trained_backbone import match_training_split, train_new_backbone
from nusa_experiments.extraction.user_network import (
    check_accuracy,
    check_class_order,
    is_user_checkpoint,
    load_user_backbone,
    load_user_images,
)

DEFAULT_BACKBONE = "wrn-16-1"
TRAINED_VAL_SHARE = 0.05
FROZEN_VAL_SHARE = 0.25  # a pretrained backbone needs no training images, so more can calibrate
ACCURACY_DECIMALS = 4


def extract_features(
    plan: Extraction,
    data: Path | None = None,
    weights: str | None = None,
    out: Path | None = None,
    logger: ProgressLogger = SILENT,
) -> tuple[Path, Dataset]:
    """Train or load a backbone, embed all images, and write the features and the weights.

    Parameters
    ----------
    plan : Extraction
        The settings of the backbone and of the images.
    data : Path, optional
        A folder of class folders, or CIFAR-10's files. By default CIFAR-10 is downloaded.
    weights : str, optional
        The weights file of an earlier extraction, "bundled", or a user's checkpoint.
    out : Path, optional
        The .npz file to write. The default is `DEFAULT_FEATURES`.
    logger : ProgressLogger
        Receives messages and progress.

    Returns
    -------
    path : Path
        The feature file.
    dataset : Dataset
        Its contents.
    """
    out = _output_path(out, has_known_classes=bool(plan.known))
    device = choose_device(plan.device)
    ood_images = {
        name: find_ood_images(Path(str(folder)), logger) for name, folder in plan.outside.items()
    }
    keep_freed_memory()
    checkpoint = out.with_suffix(".checkpoint")

    if weights and is_user_checkpoint(Path(weights), plan.backbone):
        images = load_user_images(plan, data, logger)
        backbone = load_user_backbone(plan, Path(weights), images.classes)
    else:
        existing = _existing_backbone(plan, weights)
        images = _load_images_for(existing, plan, data, logger)
        logger.info(f"{images.source}: {len(images.classes.values)} class(es). Device: {device}.")
        name = plan.backbone or DEFAULT_BACKBONE
        backbone = existing or train_new_backbone(name, plan, images, checkpoint, logger)

    # A depth that is stored with the weights stays, so that all their features can be compared.
    is_newly_trained = weights is None and backbone.is_wideresnet
    if not is_newly_trained and not backbone.header.get("depth"):
        backbone.header["depth"] = choose_bit_depth(images.parts["train"].sources, logger)
    dataset = _embed_dataset(backbone, images, ood_images, logger)
    with _features_output(out).writing(out) as [temporary]:
        write_features(temporary, dataset)
        save_backbone(weights_path_for(out), backbone)
    if is_newly_trained:
        checkpoint.unlink(missing_ok=True)
    return out, dataset


def _output_path(out: Path | None, has_known_classes: bool) -> Path:
    """Return the path of the feature file, after checking that both outputs may be written."""
    if out is None:
        if has_known_classes:
            raise InputError(
                "--known needs --out FILE.npz. Other commands read the default file unasked, and "
                "these features suit only one class split."
            )
        if DEFAULT_FEATURES.exists():
            raise InputError(
                f"{DEFAULT_FEATURES} exists. Choose another file with --out, or pass "
                f"--out {DEFAULT_FEATURES} to replace it."
            )
        out = DEFAULT_FEATURES
    if out.suffix != ".npz" or out.is_dir():
        raise InputError(f"--out {out} must name an .npz file.")
    _features_output(out).check(out)
    check_overwrite_tensors(weights_path_for(out), "backbone")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def _features_output(path: Path) -> Output:
    return Output.for_file(path, "a feature file", lambda path: "weights" in read_meta(path))


def _existing_backbone(plan: Extraction, weights: str | None) -> Backbone | None:
    """Return the stored or pretrained backbone, or None if a WideResNet is to be trained."""
    name = plan.backbone or DEFAULT_BACKBONE
    is_timm = name.startswith(TIMM_PREFIX)
    sets_preprocessing = plan.image_size or plan.mean or plan.std
    if sets_preprocessing or (name.startswith(TORCHVISION_PREFIX) and not weights):
        raise InputError(
            "--image-size, --mean, --std and torchvision:NAME are for your own network: give its "
            "checkpoint with --weights, and its architecture with --backbone."
        )
    if plan.known and (weights or is_timm):
        raise InputError(
            "--known trains a new WideResNet, so it cannot be combined with --weights or timm:NAME."
        )
    if weights:
        return _stored_backbone(plan, weights)
    if is_timm:
        return Backbone.pretrained(name, device=plan.device)
    parse_name(name)  # refuses a wrong name before any image is read
    return None


def _stored_backbone(plan: Extraction, weights: str) -> Backbone:
    path = weights_path_for(BUNDLED_FEATURES) if weights == "bundled" else Path(weights)
    backbone = load_backbone(path, plan.device)
    if plan.backbone not in (None, backbone.name):
        raise InputError(f"{path} holds {backbone.name}, not {plan.backbone}.")
    # All features are computed anew, so a depth that was only assumed need not be matched.
    backbone.header.pop("bits", None)
    return backbone


def _load_images_for(
    backbone: Backbone | None, plan: Extraction, data: Path | None, logger: ProgressLogger
) -> ImageSet:
    """Return the images, split so that none that the backbone was trained on is held out."""
    if backbone and backbone.is_user_network:
        return load_user_images(plan, data, logger)
    header = backbone.header if backbone else {}
    is_pretrained = backbone is not None and not backbone.is_wideresnet
    images = load_images(
        data,
        val_share=FROZEN_VAL_SHARE if is_pretrained else TRAINED_VAL_SHARE,
        seed=header.get("division_seed", plan.division_seed),  # stored weights keep their split
        per_class=plan.images_per_class,
        logger=logger,
        trained_on=set(header.get("trained_on", ())),
    )
    return match_training_split(images, header) if "trained_on" in header else images


def _embed_dataset(
    backbone: Backbone, images: ImageSet, ood_images: dict[str, list[Path]], logger: ProgressLogger
) -> Dataset:
    """Return the features of all images, with what is known about the backbone."""

    def embed(name: str, sources: Sequence[ImageSource]) -> Embedded:
        embedded = backbone.embed(sources, logger.progress(f"Embedding {name}"))
        max_share = 1.0 if name in ood_images else MAX_PROBLEM_SHARE  # an OOD set may be all odd
        report_image_problems(embedded.problems, sources, logger, max_share)
        return embedded

    # The test split goes first, so that a network with the wrong settings is refused early.
    embedded = {"test": embed("test", images.parts["test"].sources)}
    test = DataSplit(x=embedded["test"].x, y=images.parts["test"].y)
    layer = backbone.last_layer()
    training_meta = _training_meta(backbone.header, layer, images.classes, test) if layer else {}
    if layer and backbone.is_user_network:
        check_accuracy(backbone.header, training_meta.get("backbone_accuracy"))
        check_class_order(backbone.header["classes"], layer, images.classes, test)

    parts = {}
    for split, part in images.parts.items():
        if split not in embedded:
            embedded[split] = embed(split, part.sources)
        parts[split] = DataSplit(x=embedded[split].x, y=part.y)

    last_layer = None
    if layer and training_meta.get("backbone_classes"):
        names = tuple(backbone.header["classes"])
        last_layer = LastLayer(weight=layer.weight, bias=layer.bias, names=names)
    meta = {
        "source": images.source,
        "backbone": backbone.name,
        "scale": "none",
        "weights": hash_arrays(backbone.weights()),
        "whole_picture": not backbone.header.get("crop"),
        "featureless": blank_and_noise_shares(embedded["train"].blank_or_noise),
        **training_meta,
    }
    return Dataset(
        parts=parts,
        classes=images.classes,
        schema=Schema(n_features=test.x.shape[1], kind="image"),
        meta=meta,
        ood_sets={name: embed(name, files).x for name, files in ood_images.items()},
        last_layer=last_layer,
    )


def _training_meta(
    header: dict[str, Any], layer: LinearLayer, classes: Classes, test: DataSplit
) -> dict[str, Any]:
    """Return the `meta` entries on the classes that the backbone was trained on, if known."""
    # In other data, a class may be one that the backbone saw under another name.
    if not set(classes.names) <= set(header["all_classes"]):
        return {}
    label_by_name = dict(zip(classes.names, classes.values, strict=True))
    trained_labels = [label_by_name[name] for name in header["classes"] if name in label_by_name]
    if not trained_labels:
        return {"backbone_classes": []}

    # For each logit, its class's label, or its name if these images lack that class.
    output_classes = [label_by_name.get(name, name) for name in header["classes"]]
    meta: dict[str, Any] = {"backbone_classes": output_classes, "trained_on_train": True}
    if "epochs" in header:
        meta["backbone_epochs"] = header["epochs"]
    known_test = test.select_classes(trained_labels)
    if len(known_test.y):
        predicted = np.array(output_classes, object)[layer.predict(known_test.x)]
        accuracy = float((predicted == known_test.y).mean())
        meta["backbone_accuracy"] = round(accuracy, ACCURACY_DECIMALS)
    return meta
