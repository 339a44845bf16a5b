"""Turn labelled images into a feature file, and save the backbone's weights next to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nusa.data.classes import Classes
from nusa.data.dataset import Dataset, DataSplit, LastLayer
from nusa.data.embedding import (
    MAX_PROBLEM_SHARE,
    blank_and_noise_shares,
    choose_bit_depth,
    report_image_problems,
)
from nusa.io.images import ImageSource
from nusa.preprocessing.architectures import LinearLayer
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.embedder import Embedded
from nusa.preprocessing.schema import Schema
from nusa.preprocessing.user_network import is_user_architecture
from nusa.preprocessing.wideresnet import WideResNet, parse_name
from nusa.settings.settings import Extraction
from nusa.support.devices import choose_device
from nusa.support.errors import InputError
from nusa.support.hashing import hash_arrays
from nusa.support.logger import SILENT, ProgressLogger
from nusa.support.memory import keep_freed_memory
from nusa_experiments.extraction.images import (
    ImageSet,
    find_ood_images,
    hold_out_missing_splits,
    load_given_splits,
)
from nusa_experiments.extraction.networks import (
    configure,
    load_network,
    needs_code,
    refuse_preprocessing,
)
from nusa_experiments.extraction.output import FeatureOutput, choose_output
from nusa_experiments.extraction.trained_backbone import match_training_split, train_new_backbone
from nusa_experiments.extraction.user_network import (
    check_accuracy,
    check_class_order,
    name_classes,
    warn_of_enlarging,
)

DEFAULT_BACKBONE = "wrn-16-1"
TRAINED_VAL_SHARE = 0.05
FROZEN_VAL_SHARE = 0.25  # a pretrained backbone needs no training images, so more can calibrate
ACCURACY_DECIMALS = 4
N_GRAPH_EXAMPLES = 8  # the test images on which an ONNX graph is compared with its network


def extract_features(
    plan: Extraction,
    data: Path | None = None,
    weights: str | None = None,
    out: Path | None = None,
    logger: ProgressLogger = SILENT,
    *,
    root: Path | None = None,
) -> tuple[Path, Dataset]:
    """Train or load a backbone, embed all images, and write the features and the weights.

    Parameters
    ----------
    plan : Extraction
        The settings of the backbone and of the images.
    data : Path, optional
        A folder of class folders, an image list, `torchvision:NAME` or CIFAR-10's files. By
        default CIFAR-10 is downloaded.
    weights : str, optional
        The weights file of an earlier extraction, "bundled", or a user's checkpoint.
    out : Path, optional
        The .npz file, or the folder of .npy files, to write. The default is `DEFAULT_FEATURES`.
    logger : ProgressLogger
        Receives messages and progress.
    root : Path, optional
        Where the paths in image lists start, and where torchvision keeps its data sets.

    Returns
    -------
    path : Path
        The feature file or folder.
    dataset : Dataset
        Its contents.
    """
    output = choose_output(out, has_known_classes=bool(plan.known))
    output.check(data, ood_names=plan.outside)
    device = choose_device(plan.device)
    ood_images = {
        name: find_ood_images(str(source), root, logger) for name, source in plan.outside.items()
    }
    keep_freed_memory()
    checkpoint = output.checkpoint

    existing = _existing_backbone(plan, weights, logger)
    images = _load_images_for(existing, plan, data, root, logger)
    logger.info(f"{images.source}: {len(images.classes.values)} class(es). Device: {device}.")
    if existing:
        backbone = existing
        # A depth that is stored with the weights stays, so that their features can be compared.
        if not backbone.header.get("depth"):
            backbone.header["depth"] = choose_bit_depth(images.splits["train"].sources, logger)
    else:
        name = plan.backbone or DEFAULT_BACKBONE
        backbone = train_new_backbone(name, plan, images, checkpoint, logger)
        configure(backbone, plan, logger)

    dataset = _embed_dataset(backbone, images, ood_images, output, logger)
    stored = _without_code(backbone, images.splits["test"].sources, logger)
    meta = dataset.meta | {"weights": hash_arrays((stored or backbone).weights())}
    dataset = replace(dataset, meta=meta, embedder=stored)
    output.write(dataset, stored)
    if not existing:
        checkpoint.unlink(missing_ok=True)
    return output.path, dataset


def _existing_backbone(
    plan: Extraction, weights: str | None, logger: ProgressLogger
) -> Backbone | None:
    """Return the user's, a stored or a pretrained backbone, or None if one is to be trained."""
    name = plan.backbone or DEFAULT_BACKBONE
    if not weights and not is_user_architecture(name):
        parse_name(name)
        refuse_preprocessing(plan)
        if plan.layers:  # a wrong name is refused before the long training
            untrained = Backbone.from_network(WideResNet(name, n_classes=1), {"backbone": name})
            configure(untrained, plan, SILENT)
        return None
    backbone = load_network(plan, weights, logger)
    if plan.known and not _lacks_class_names(backbone):
        raise InputError(
            "--known trains a new WideResNet, or lists the classes of your own checkpoint. It "
            "cannot be combined with stored --weights or a pretrained encoder."
        )
    return backbone


def _lacks_class_names(backbone: Backbone) -> bool:
    """Return whether this is a user's classifier that has not been matched with any data yet."""
    return backbone.is_user_classifier and "all_classes" not in backbone.header


def _load_images_for(
    backbone: Backbone | None,
    plan: Extraction,
    data: Path | None,
    root: Path | None,
    logger: ProgressLogger,
) -> ImageSet:
    """Return the images, split so that none that the backbone was trained on is held out."""
    header = backbone.header if backbone else {}
    seed = header.get("division_seed", plan.division_seed)  # stored weights keep their split
    trained_on = set(header.get("trained_on", ()))
    images = load_given_splits(
        data, seed, plan.images_per_class, logger, trained_on=trained_on, root=root
    )
    if backbone and _lacks_class_names(backbone):
        name_classes(backbone, plan, images, logger)
        warn_of_enlarging(header, plan, images, logger)
    if backbone and backbone.is_user_classifier:  # only the user knows what it has seen
        if "test" not in images.splits:
            splits = f"{data}/train and {data}/test"
            if images.is_numbered:
                splits = "two image lists, named as train_NAME.txt and test_NAME.txt"
            raise InputError(
                f"Your own network needs {splits}, with the images that it was trained on and "
                "images that it never saw."
            )
        return images
    is_pretrained = backbone is not None and not backbone.is_wideresnet
    val_share = FROZEN_VAL_SHARE if is_pretrained else TRAINED_VAL_SHARE
    images = hold_out_missing_splits(images, val_share, seed)
    return match_training_split(images, header) if "trained_on" in header else images


def _without_code(
    backbone: Backbone, images: Sequence[ImageSource], logger: ProgressLogger
) -> Backbone | None:
    """Return the backbone in a form that a file without code can hold, if it has one."""
    if not needs_code(backbone.name) or backbone.header.get("graph"):
        return backbone
    examples = [images[i] for i in np.linspace(0, len(images) - 1, N_GRAPH_EXAMPLES, dtype=int)]
    try:
        return backbone.as_graph(examples)
    except InputError as error:
        logger.warning(
            "The network is not stored, so a model of these features takes features only, and no "
            f"images. {error}"
        )
        return None


def _embed_dataset(
    backbone: Backbone,
    images: ImageSet,
    ood_images: Mapping[str, Sequence[ImageSource]],
    output: FeatureOutput,
    logger: ProgressLogger,
) -> Dataset:
    """Return the features of all images, with what is known about the backbone."""

    def embed(name: str, sources: Sequence[ImageSource]) -> Embedded:
        progress = logger.progress(f"Embedding {name}")
        embedded = backbone.embed_into(output.allocate, sources, progress)
        max_share = 1.0 if name in ood_images else MAX_PROBLEM_SHARE  # an OOD set may be all odd
        report_image_problems(embedded.problems, sources, logger, max_share)
        return embedded

    # The test split goes first, so that a network with the wrong settings is refused early.
    embedded = {"test": embed("test", images.splits["test"].sources)}
    test = DataSplit(x=embedded["test"].x, y=images.splits["test"].y)
    layer = backbone.last_layer()
    training_meta = _training_meta(backbone.header, layer, images.classes, test) if layer else {}
    if layer and backbone.is_user_classifier:
        check_accuracy(backbone.header, training_meta.get("backbone_accuracy"))
        check_class_order(backbone.header["classes"], layer, images.classes, test)

    splits = {}
    for split, labelled in images.splits.items():
        if split not in embedded:
            embedded[split] = embed(split, labelled.sources)
        splits[split] = DataSplit(x=embedded[split].x, y=labelled.y, layers=embedded[split].layers)

    last_layer = None
    if layer and training_meta.get("backbone_classes"):
        names = tuple(backbone.header["classes"])
        last_layer = LastLayer(weight=layer.weight, bias=layer.bias, names=names)
    resize = backbone.header.get("own", {}).get("resize")
    meta = {
        "source": images.source,
        "backbone": backbone.name,
        "scale": "none",
        "whole_picture": not (backbone.header.get("crop") or resize),
        "featureless": blank_and_noise_shares(embedded["train"].blank_or_noise),
        "layers": list(backbone.header["layers"]),
        **({"resize": resize} if resize else {}),
        **({"tf32": True} if backbone.tf32 else {}),
        **training_meta,
    }
    ood = {name: embed(name, sources) for name, sources in ood_images.items()}
    return Dataset(
        parts=splits,
        classes=images.classes,
        schema=Schema(n_features=test.x.shape[1], kind="image"),
        meta=meta,
        ood_sets={name: each.x for name, each in ood.items()},
        ood_layers={name: each.layers for name, each in ood.items()},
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
    known_test = replace(test, layers={}).select_classes(trained_labels)
    if len(known_test.y):
        predicted = np.array(output_classes, object)[layer.predict(known_test.x)]
        accuracy = float((predicted == known_test.y).mean())
        meta["backbone_accuracy"] = round(accuracy, ACCURACY_DECIMALS)
    return meta
