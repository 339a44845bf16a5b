"""Load one checkpoint, match its logits with the classes, and embed every set with it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nusa.classifiers.linear import LinearHead
from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa.io.options import format_list
from nusa.persistence.tensor_file import kind_of
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.user_network import is_network_file
from nusa.settings.settings import Extraction
from nusa.splitting.images import split_images
from nusa.support.errors import InputError, spell_option
from nusa.support.hashing import hash_arrays
from nusa.support.logger import ProgressLogger
from nusa_experiments.benchmark.features import Features, embed_once, network_folder
from nusa_experiments.benchmark.images import BenchmarkImages, Images
from nusa_experiments.benchmark.results import CheckpointSummary
from nusa_experiments.benchmark.scoring import EmbeddedBenchmark
from nusa_experiments.extraction.networks import load_network, preprocessing_flags
from nusa_experiments.extraction.user_network import check_accuracy, check_class_order

UNKNOWN_CLASSES = "Unknown classes"  # the OOD set that a class split makes of the test images
HOLD_OUT_SHARE = 0.1  # of the training images, where tuning needs a validation set

ClassOrder = tuple[int, ...]  # known classes, in the order of a network's logits


class Checkpoint(NamedTuple):
    """A network as the user names it. Either part may be enough alone."""

    backbone: str | None
    weights: str | None

    @property
    def name(self) -> str:
        """What the results call it."""
        return self.weights or self.backbone or ""

    @property
    def has_own_preprocessing(self) -> bool:
        """Whether it is a published network, or the weights of an earlier extraction."""
        if self.weights is None:
            return not is_network_file(self.backbone or "")
        return self.weights == "bundled" or kind_of(Path(self.weights)) is not None


def pair_checkpoints(backbones: Sequence[str], weights: Sequence[str]) -> list[Checkpoint]:
    """Return the checkpoints, given one network for all of the weights or one for each."""
    if not weights and not backbones:
        raise InputError(
            f"Name the network with {spell_option('backbone')}, and its checkpoints with "
            f"{spell_option('weights')}."
        )
    if not weights:
        checkpoints = [Checkpoint(backbone, None) for backbone in backbones]
    elif len(backbones) <= 1:
        checkpoints = [Checkpoint(backbones[0] if backbones else None, each) for each in weights]
    elif len(backbones) == len(weights):
        checkpoints = list(map(Checkpoint, backbones, weights))
    else:
        raise InputError(
            f"{spell_option('backbone')} names {len(backbones)} networks for {len(weights)} "
            "checkpoint(s). Name one network for all, or one for each."
        )
    for each in weights:
        if each != "bundled" and not Path(each).is_file():
            raise InputError(f"{spell_option('weights', each)}: no such file.")
    names = [checkpoint.name for checkpoint in checkpoints]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The checkpoint {repeated[0]} is named twice.")
    return checkpoints


def embed_checkpoint(
    checkpoint: Checkpoint,
    plan: Extraction,
    images: BenchmarkImages,
    unused_splits: list[ClassOrder],
    cache: Path,
    *,
    logger: ProgressLogger,
) -> tuple[EmbeddedBenchmark, CheckpointSummary]:
    """Return a checkpoint's features of every set, once its accuracy is plausible.

    It takes its class split out of `unused_splits`. If that is empty, all classes are known.
    """
    backbone = load_network(plan, checkpoint.weights, logger)
    order = _take_class_order(backbone, checkpoint, images.classes, unused_splits)
    sets = _for_known_classes(images, order)
    last_layer = _last_layer(backbone, checkpoint, len(order), logger)
    folder = network_folder(cache / "features", backbone)
    hashes = {}

    def embed(name: str, each: Images) -> Features:
        hashes[name] = hash_arrays({"ids": each.ids, "y": each.y})
        return embed_once(backbone, each, folder, f"{checkpoint.name}: {name}", logger)

    # The test set goes first, so that a network with the wrong settings is refused early.
    test = embed("test", sets.test)
    is_correct = None
    if last_layer:
        is_correct = last_layer.classify(test.x).predicted == sets.test.y
        names = tuple(images.classes.name_of[value] for value in order)
        _check_setup(backbone, names, DataSplit(x=test.x, y=sets.test.y), is_correct.mean())
    val = embed("val", sets.val) if sets.val else None
    data = EmbeddedBenchmark(
        test=test,
        is_correct=is_correct,
        train=embed("train", sets.train),
        train_y=sets.train.y,
        val=val,
        val_y=sets.val.y if sets.val else None,
        val_ood=embed("val_ood", sets.val_ood) if sets.val_ood else None,
        ood={name: embed(f"OOD set {name}", each) for name, each in sets.ood.items()},
        last_layer=last_layer,
        key=hash_arrays({}, repr((folder.name, hashes))),
    )

    accuracy_with_val = None
    if last_layer and is_correct is not None and val and images.val:
        val_is_correct = last_layer.classify(val.x).predicted == data.val_y
        accuracy_with_val = float(np.concatenate([is_correct, val_is_correct]).mean())
    is_class_split = UNKNOWN_CLASSES in sets.ood
    summary = CheckpointSummary(
        name=checkpoint.name,
        backbone=backbone.name,
        preprocessing=preprocessing_flags(backbone.header) if "own" in backbone.header else "",
        known=format_list(images.classes.name_of[each] for each in order) if is_class_split else "",
        accuracy=None if is_correct is None else float(is_correct.mean()),
        accuracy_with_val=accuracy_with_val,
    )
    return data, summary


def _take_class_order(
    backbone: Backbone, checkpoint: Checkpoint, classes: Classes, unused_splits: list[ClassOrder]
) -> ClassOrder:
    """Return the class of each logit. A network that names its classes decides that itself."""
    own_names = backbone.header.get("classes", ())
    is_numbered = not backbone.is_wideresnet and all(map(str.isdigit, own_names))
    if is_numbered or not set(own_names) <= set(classes.names):
        return unused_splits.pop(0) if unused_splits else classes.values
    order = tuple(classes.names.index(name) for name in own_names)
    for split in unused_splits or [classes.values]:
        if set(split) == set(order):
            if unused_splits:
                unused_splits.remove(split)
            return order
    raise InputError(
        f"{checkpoint.name} was trained on the classes {format_list(own_names)}, which are not the "
        f"known classes of this benchmark. Name them with {spell_option('known')}."
    )


def _for_known_classes(images: BenchmarkImages, order: ClassOrder) -> BenchmarkImages:
    """Return the images labelled by logit. The other classes' test images become an OOD set."""
    logit_of = np.full(len(images.classes.values), -1)
    logit_of[list(order)] = np.arange(len(order))

    def known(split: str, each: Images) -> Images:
        kept = each.where(np.isin(each.y, order))
        if len(kept.y) == 0:
            raise InputError(f"{split} has no image of the known classes.")
        return kept._replace(y=logit_of[kept.y])

    ood = images.ood
    if len(order) < len(images.classes.values):
        unknown = images.test.where(~np.isin(images.test.y, order))
        if len(unknown.y) == 0:
            raise InputError("test has no image of the unknown classes.")
        ood = {UNKNOWN_CLASSES: unknown, **ood}

    train = known("train", images.train)
    val = known("val", images.val) if images.val else None
    if val is None and images.val_ood:
        shares = {"train": 1 - HOLD_OUT_SHARE, "val": HOLD_OUT_SHARE}
        names = {logit: images.classes.name_of[value] for logit, value in enumerate(order)}
        rows = np.arange(len(train.y))
        is_val = np.isin(rows, split_images(train.y, rows, shares, 0, names)["val"])
        val = train.where(is_val)
        train = train.where(~is_val)
    return replace(images, train=train, val=val, test=known("test", images.test), ood=ood)


def _last_layer(
    backbone: Backbone, checkpoint: Checkpoint, n_classes: int, logger: ProgressLogger
) -> LinearHead | None:
    layer = backbone.last_layer()
    if layer and len(layer.bias) == n_classes:
        return LinearHead(layer.weight.astype(np.float64), layer.bias.astype(np.float64))
    if layer and checkpoint.weights:
        raise InputError(
            f"The network has {len(layer.bias):,} logits, and the benchmark {n_classes:,} known "
            f"classes. List the network's classes, in its order, with {spell_option('known')}."
        )
    logger.warning(
        f"{checkpoint.name} has no logits for the {n_classes:,} known classes, so it serves as an "
        "encoder. Methods that read logits train a small network on its features."
    )
    return None


def _check_setup(
    backbone: Backbone, names: tuple[str, ...], test: DataSplit, accuracy: float
) -> None:
    """Refuse a user's network whose accuracy shows the wrong preprocessing or class order."""
    layer = backbone.last_layer()
    if layer and backbone.is_user_classifier:
        check_class_order(names, layer, Classes(tuple(range(len(names))), names), test)
        check_accuracy(backbone.header | {"classes": names}, accuracy)
