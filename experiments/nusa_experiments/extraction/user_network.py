"""`extract-features` with a user's network: name its classes, and check that it is fed right."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa.io.images import open_image
from nusa.io.options import format_list
from nusa.preprocessing.architectures import LinearLayer
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.hf_models import HF_PREFIX
from nusa.settings.settings import Extraction
from nusa.support.errors import InputError, format_names
from nusa.support.logger import ProgressLogger
from nusa_experiments.extraction.images import ImageSet
from nusa_experiments.extraction.networks import preprocessing_flags

MIN_GAIN_OVER_CHANCE = 0.15  # as a share of the way from chance to an accuracy of 1
# The class order is taken to be wrong if another order gains both of these.
MIN_ACCURACY_GAIN = 0.03
MIN_IMAGES_GAINED = 10
MAX_CLASSES_LISTED = 12
MAX_ENLARGEMENT = 2


def name_classes(
    backbone: Backbone, plan: Extraction, images: ImageSet, logger: ProgressLogger
) -> None:
    """Set the class of each logit of a network that was just loaded, in its header.

    A published classifier of another number of classes becomes an encoder, without logits.
    """
    header = backbone.header
    n_logits = len(header["classes"])
    names = _output_classes(plan, images, header["classes"])
    if len(names) == n_logits:
        header |= {"classes": names, "all_classes": images.classes.names}
    elif backbone.name.startswith(HF_PREFIX) and not plan.known:
        logger.warning(
            f"{backbone.name} has {n_logits:,} classes and the data {len(names):,}, so it serves "
            "as an encoder, without its logits. --known lists the classes of its logits."
        )
        del header["classes"]
    else:
        layer = backbone.last_layer()
        assert layer is not None
        raise InputError(
            f"{header['last_layer']}.weight has shape {layer.weight.shape}, so the network has "
            f"{n_logits:,} classes, and not {len(names):,}. List its classes, in its order, with "
            "--known."
        )


def _output_classes(plan: Extraction, images: ImageSet, own_names: Sequence[str]) -> list[str]:
    """Return the class name for each logit: as in `--known`, in the network, or in the data."""
    classes = images.classes
    if not plan.known:
        is_named = not all(map(str.isdigit, own_names))
        if is_named and sorted(own_names) == sorted(classes.names):
            return list(own_names)
        return list(classes.names) if images.is_numbered else sorted(classes.names)
    if len(plan.known) > 1:
        raise InputError("--known takes one list: the checkpoint's classes, in their order.")
    [words] = plan.known
    classes.parse(words, "--known")  # refuses a class that is named twice
    labels = [classes.parse([word], "--known")[0] for word in words]  # singly, as `parse` sorts
    return [classes.name_of[label] for label in labels]


def warn_of_enlarging(
    header: Mapping[str, Any], plan: Extraction, images: ImageSet, logger: ProgressLogger
) -> None:
    """Warn if the default input size is far above that of the images, as for CIFAR's."""
    side = header["own"]["side"]
    width, height = open_image(images.splits["train"].sources[0]).size
    if not plan.image_size and MAX_ENLARGEMENT * max(width, height) < side:
        logger.warning(
            f"The first image has {width} × {height} pixels, and is enlarged to {side} × {side}. "
            "If the network was trained on another size, give that with --image-size."
        )


def check_accuracy(header: Mapping[str, Any], accuracy: float | None) -> None:
    """Raise `InputError` if the network's test accuracy is near chance.

    With the wrong preprocessing or class order, a network gives useless features and no error.
    """
    class_names = header["classes"]
    chance = 1 / len(class_names)
    if accuracy is None or accuracy >= chance + MIN_GAIN_OVER_CHANCE * (1 - chance):
        return
    raise InputError(
        f"The network's test accuracy is {accuracy:.1%}, and chance is {chance:.1%}. It was run "
        f"with {preprocessing_flags(header)}, and with its classes in the order "
        f"{format_names(class_names, MAX_CLASSES_LISTED)}. Set these as in its training; --known "
        "sets the order, and --weights gives its checkpoint."
    )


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
