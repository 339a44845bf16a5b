"""`extract-features` with a user's checkpoint: load it, and check that it is fed correctly."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa.io.options import format_list
from nusa.persistence.tensor_file import kind_of
from nusa.preprocessing.backbone import Backbone, LinearLayer
from nusa.preprocessing.timm_models import TIMM_PREFIX
from nusa.preprocessing.user_network import TORCHVISION_PREFIX, load_user_network
from nusa.settings.settings import Extraction
from nusa.support.errors import InputError, format_names
from nusa.support.logger import ProgressLogger
from nusa_experiments.extraction.images import ImageSet, load_given_splits

MIN_GAIN_OVER_CHANCE = 0.15  # as a share of the way from chance to an accuracy of 1
# The class order is taken to be wrong if another order gains both of these.
MIN_ACCURACY_GAIN = 0.03
MIN_IMAGES_GAINED = 10
MAX_CLASSES_LISTED = 12


def is_user_checkpoint(weights: Path, backbone_name: str | None) -> bool:
    """Return whether `weights` is a user's checkpoint, and not from an earlier extraction."""
    if not backbone_name or not backbone_name.startswith((TORCHVISION_PREFIX, TIMM_PREFIX)):
        return False
    return weights.is_file() and kind_of(weights) is None


def load_user_images(plan: Extraction, data: Path | None, logger: ProgressLogger) -> ImageSet:
    """Return the images in the user's splits, since only they know what the network has seen."""
    images = load_given_splits(data, plan.division_seed, plan.images_per_class, logger)
    if "test" not in images.parts:
        raise InputError(
            f"Your own network needs {data}/train and {data}/test, with the images that it was "
            "trained on and images that it never saw."
        )
    return images


def load_user_backbone(plan: Extraction, checkpoint: Path, classes: Classes) -> Backbone:
    """Return the architecture `plan.backbone` with the checkpoint's weights."""
    assert plan.backbone is not None
    options = {"side": plan.image_size, "mean": plan.mean, "std": plan.std}
    net, header = load_user_network(
        plan.backbone,
        checkpoint,
        classes=_output_classes(plan, classes),
        preprocessing={key: value for key, value in options.items() if value},
    )
    return Backbone.from_network(net, header | {"all_classes": classes.names}, plan.device)


def _output_classes(plan: Extraction, classes: Classes) -> list[str]:
    """Return the class name for each logit: as in `--known`, or as torchvision sorts folders."""
    if not plan.known:
        return sorted(classes.names)
    if len(plan.known) > 1:
        raise InputError("--known takes one list: the checkpoint's classes, in their order.")
    [words] = plan.known
    classes.parse(words, "--known")  # refuses a class that is named twice
    labels = [classes.parse([word], "--known")[0] for word in words]  # singly, as `parse` sorts
    return [classes.name_of[label] for label in labels]


def check_accuracy(header: Mapping[str, Any], accuracy: float | None) -> None:
    """Raise `InputError` if the network's test accuracy is near chance.

    With the wrong preprocessing or class order, a network gives useless features and no error.
    """
    class_names = header["classes"]
    chance = 1 / len(class_names)
    if accuracy is None or accuracy >= chance + MIN_GAIN_OVER_CHANCE * (1 - chance):
        return
    preprocessing = header["own"]
    raise InputError(
        f"The network's test accuracy is {accuracy:.1%}, and chance is {chance:.1%}. It was run "
        f"with --image-size {preprocessing['side']} --mean {_format_rgb(preprocessing['mean'])} "
        f"--std {_format_rgb(preprocessing['std'])}, and with its classes in the order "
        f"{format_names(class_names, MAX_CLASSES_LISTED)}. Set these as in its training; --known "
        "sets the order."
    )


def _format_rgb(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def check_class_order(
    output_classes: Sequence[str], layer: LinearLayer, classes: Classes, test: DataSplit
) -> None:
    """Raise `InputError` if another order of `output_classes` is clearly more accurate.

    An order that is only partly wrong leaves a plausible accuracy, which `check_accuracy` passes.
    """
    n_outputs = len(output_classes)
    label_by_name = dict(zip(classes.names, classes.values, strict=True))
    predicted = layer.predict(test.x)
    confusion = np.zeros((n_outputs, n_outputs), np.int64)  # (network's output, true class)
    for position, name in enumerate(output_classes):
        if name in label_by_name:
            outputs = predicted[test.y == label_by_name[name]]
            confusion[:, position] = np.bincount(outputs, minlength=n_outputs)

    outputs, best_order = linear_sum_assignment(confusion, maximize=True)
    n_images = confusion.sum()
    n_correct = confusion.trace()
    n_correct_at_best = confusion[outputs, best_order].sum()
    if n_correct_at_best - n_correct < max(MIN_IMAGES_GAINED, MIN_ACCURACY_GAIN * n_images):
        return
    better = shlex.quote(format_list([output_classes[position] for position in best_order]))
    raise InputError(
        f"The network's test accuracy is {n_correct / n_images:.1%} with its classes in the order "
        f"{format_names(output_classes, MAX_CLASSES_LISTED)}, and "
        f"{n_correct_at_best / n_images:.1%} with --known {better}. Give the order that it was "
        "trained with, or check --image-size, --mean and --std."
    )
