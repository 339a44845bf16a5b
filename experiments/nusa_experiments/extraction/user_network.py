"""`extract-features` with a researcher's own checkpoint."""

import shlex
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from nusa.data.classes import Classes
from nusa.data.dataset import DataSplit
from nusa.io.options import format_list
from nusa.persistence.tensor_file import kind_of
from nusa.preprocessing.backbone import Backbone
from nusa.preprocessing.user_network import FAMILIES, load_own
from nusa.settings.settings import Extraction
from nusa.support.errors import InputError, format_names
from nusa.support.logger import ProgressLogger
from nusa_experiments.extraction.images import ImageSet, load_images

ABOVE_CHANCE = 0.15  # of the way from chance to perfect, that a rightly fed network passes
ORDER_GAIN = 0.03  # of accuracy, from ten rows or more, by which another order shows a mistake


def is_own_network(plan: Extraction, weights: str | None) -> bool:
    """Whether `weights` is a checkpoint, and not the output of an earlier extraction."""
    if not weights or not (plan.backbone or "").startswith(FAMILIES):
        return False
    return Path(weights).is_file() and kind_of(Path(weights)) is None


def own_images(plan: Extraction, data: Path | None, logger: ProgressLogger) -> ImageSet:
    """The user's own division. We cannot know what the network saw, so we make none."""
    images = load_images(data, 0, plan.division_seed, plan.images_per_class, logger, as_given=True)
    if "test" not in images.parts:
        raise InputError(
            f"Your own network needs {data}/train and {data}/test, with the images that it was "
            "trained on and images that it never saw."
        )
    return images


def own_network(
    plan: Extraction, data: Path | None, checkpoint: Path, logger: ProgressLogger
) -> tuple[Backbone, ImageSet]:
    """Its classes are those of --known in that order, or the folders as torchvision sorts them."""
    images = own_images(plan, data, logger)
    classes, order = images.classes, sorted(images.classes.names)
    if len(plan.known) > 1:
        raise InputError("--known takes one list: the checkpoint's classes, in their order.")
    if plan.known:
        classes.parse(plan.known[0], "--known")
        order = [classes.name[classes.parse([word], "--known")[0]] for word in plan.known[0]]
    asked = {"side": plan.image_size, "mean": plan.mean, "std": plan.std}
    given = {key: value for key, value in asked.items() if value}
    net, header = load_own(plan.backbone or "", checkpoint, order, given)
    return Backbone.of(net, header | {"all_classes": classes.names}, plan.device), images


def check_accuracy(backbone: Backbone, accuracy: float | None) -> None:
    """A network that is fed wrongly gives features that mean nothing, without any error."""
    if "own" not in backbone.header or accuracy is None:
        return
    own, classes = backbone.header["own"], backbone.header["classes"]
    chance = 1 / len(classes)
    if accuracy < chance + ABOVE_CHANCE * (1 - chance):
        mean, std = (",".join(f"{value:g}" for value in own[key]) for key in ("mean", "std"))
        raise InputError(
            f"The network's test accuracy is {accuracy:.1%}, and chance is {chance:.1%}. It was "
            f"fed with --image-size {own['side']} --mean {mean} --std {std}, and its classes were "
            f"taken in the order {format_names(classes, 12)}. Set those as in its training; --known "
            "gives the order."
        )


def check_order(backbone: Backbone, classes: Classes, test: DataSplit) -> None:
    """Refuse an order of the classes that is partly wrong, which leaves a plausible accuracy."""
    if "own" not in backbone.header or not (layer := backbone.last_layer()):
        return
    names, value = backbone.header["classes"], {name: v for v, name in classes.name.items()}
    outputs = (test.x @ layer[0].T + layer[1]).argmax(1)
    counts = np.array(  # (true class, output)
        [np.bincount(outputs[test.y == value.get(name)], minlength=len(names)) for name in names]
    )
    best = linear_sum_assignment(counts.T, maximize=True)[1]
    right, total = counts[best, np.arange(len(names))].sum(), counts.sum()
    if right - counts.trace() >= max(10, ORDER_GAIN * total):
        raise InputError(
            f"The network's test accuracy is {counts.trace() / total:.1%} with its classes in the "
            f"order {format_names(names, 12)}, and {right / total:.1%} with "
            f"--known {shlex.quote(format_list([names[i] for i in best]))}. Give the order of its "
            "training, or check --image-size, --mean and --std."
        )
