"""Load a user's network from its architecture and its checkpoint, and check that it is usable."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nusa.preprocessing import hf_models
from nusa.preprocessing.checkpoints import load_weights, read_state_dict, without_prefix
from nusa.preprocessing.last_layer import (
    PenultimateFeatures,
    find_last_layer,
    linear_layers,
    not_own_logits,
    rows_are_close,
)
from nusa.preprocessing.network_files import build_from_file
from nusa.preprocessing.timm_models import TIMM_PREFIX, import_timm
from nusa.support.errors import InputError, did_you_mean, spell_option, summarize_error
from nusa.support.logger import ProgressLogger

TORCHVISION_PREFIX = "torchvision:"
IMAGENET_PREPROCESSING = {
    "side": 224,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "interpolation": "bilinear",
}
IMAGENET_CLASSES = 1000
# These scale their input again if `transform_input` was set, which a checkpoint does not record.
AMBIGUOUS_NETWORKS = ("torchvision:googlenet", "torchvision:inception_v3")
N_PROBE_IMAGES = 3


def is_network_file(name: str) -> bool:
    """Return whether a backbone's name has the form `FILE.py:NAME`."""
    return ".py:" in name


def is_user_architecture(name: str) -> bool:
    """Return whether a backbone's name has one of the forms that take a user's checkpoint."""
    libraries = (TORCHVISION_PREFIX, TIMM_PREFIX, hf_models.HF_PREFIX)
    return is_network_file(name) or name.startswith(libraries)


def load_user_network(
    name: str, checkpoint: Path | None, given: Mapping[str, Any], logger: ProgressLogger
) -> tuple[PenultimateFeatures, dict[str, Any]]:
    """Return the network with its weights, and its backbone header.

    Parameters
    ----------
    name : str
        The architecture, as `FILE.py:NAME`, `torchvision:NAME`, `timm:NAME` or `hf:NAME`.
    checkpoint : Path or None
        A file with the network's `state_dict`. None keeps the weights that a network from a file
        or from the Hugging Face hub comes with.
    given : mapping
        Any of "side", "resize", "mean" and "std". The architecture's defaults fill in the rest.
    logger : ProgressLogger
        Is told of weights that are left out.

    Returns
    -------
    network : PenultimateFeatures
        In evaluation mode.
    header : dict
        Its "classes" are numbered from 0, unless the network names them.
    """
    class_names = None
    if is_network_file(name):
        net = build_from_file(name)
        if checkpoint:
            weights = without_prefix(read_state_dict(checkpoint), net, checkpoint, logger)
            load_weights(net, weights, name, checkpoint)
    elif checkpoint:
        net = _library_network(name, checkpoint, given.get("side"), logger)
    else:
        net, class_names = hf_models.load_published(name)
    net.eval().float().cpu()

    preprocessing = _default_preprocessing(name, net) | dict(given)
    _check_crop(preprocessing)
    side = preprocessing["side"]
    probe = torch.randn(N_PROBE_IMAGES, 3, side, side, generator=torch.Generator().manual_seed(0))
    header: dict[str, Any] = {"backbone": name, "own": preprocessing, "depth": None}
    with torch.no_grad(), _explain_failure(name, side):
        last_layer_name = None if class_names == [] else find_last_layer(net, probe, name)
        model = PenultimateFeatures(net, last_layer_name).eval()
        features = model(probe).features
        _check_images_are_independent(model, probe, features, name)
        header["channels_last"] = _takes_channels_last(model, probe, features)
    if last_layer_name is not None:
        numbers = list(map(str, range(model.last_layer.out_features)))
        header |= {"last_layer": last_layer_name, "classes": class_names or numbers}
    return model, header


def build_library_classifier(name: str, n_classes: int, image_size: int | None) -> nn.Module:
    """Return the untrained `torchvision:NAME` or `timm:NAME`. The name may come from a file."""
    if name.startswith(TORCHVISION_PREFIX):
        return _build_torchvision(name.removeprefix(TORCHVISION_PREFIX), n_classes, image_size)
    timm = import_timm(name)
    model_name = name.removeprefix(TIMM_PREFIX)
    config = timm.get_pretrained_cfg(model_name)
    options = {}
    if image_size and config and config.fixed_input_size:
        options["img_size"] = image_size
    return timm.create_model(model_name, num_classes=n_classes, **options)


def _library_network(
    name: str, checkpoint: Path, image_size: int | None, logger: ProgressLogger
) -> nn.Module:
    """Return a library's classifier with the checkpoint's weights, and its number of classes."""
    if name in AMBIGUOUS_NETWORKS:
        raise InputError(
            f"The logits of {name} depend on its option transform_input, which a checkpoint does "
            "not record. Build the network in a function, as it was trained, and pass "
            f"{spell_option('backbone', 'FILE.py:NAME')}."
        )
    build: Callable[[int], nn.Module] = partial(
        build_library_classifier, name, image_size=image_size
    )
    if name.startswith(hf_models.HF_PREFIX):
        build = partial(hf_models.build_classifier, name)
    stored = read_state_dict(checkpoint)
    net = build(IMAGENET_CLASSES)
    weights = without_prefix(stored, net, checkpoint, logger)
    if not (layers := linear_layers(net)):
        raise not_own_logits(name)
    last_weight = weights.get(f"{list(layers)[-1]}.weight")
    if last_weight is not None and last_weight.ndim and len(last_weight) != IMAGENET_CLASSES:
        net = build(len(last_weight))
    load_weights(net, weights, name, checkpoint)
    return net


def _build_torchvision(model_name: str, n_classes: int, image_size: int | None) -> nn.Module:
    from torchvision import models

    classifiers = models.list_models(models)
    if model_name not in classifiers:
        raise InputError(
            f"torchvision has no network '{model_name}'. {did_you_mean(model_name, classifiers)}"
        )
    options = {}
    if image_size and model_name.startswith("vit_"):
        options["image_size"] = image_size
    return models.get_model(model_name, num_classes=n_classes, **options)


def _default_preprocessing(name: str, net: nn.Module) -> dict[str, Any]:
    """Return the preprocessing that timm or the hub states, and otherwise that of ImageNet."""
    if name.startswith(hf_models.HF_PREFIX):
        return IMAGENET_PREPROCESSING | hf_models.published_preprocessing(name)
    config = getattr(net, "pretrained_cfg", None)
    if not config:
        return IMAGENET_PREPROCESSING
    return {
        "mean": config["mean"],
        "std": config["std"],
        "interpolation": config["interpolation"],
        "side": config["input_size"][-1],
    }


def _check_crop(preprocessing: Mapping[str, Any]) -> None:
    side = preprocessing["side"]
    if preprocessing.get("resize", side) < side:
        raise InputError(
            f"{spell_option('resize', preprocessing['resize'])} is less than the {side} pixels "
            f"that are then cut from the centre. Set those with {spell_option('image_size')}."
        )


def _check_images_are_independent(
    model: PenultimateFeatures, images: Tensor, features: Tensor, name: str
) -> None:
    if not rows_are_close(model(images[:1]).features, features[:1]):
        raise InputError(
            f"{name} gives an image other features alone than in a batch, although it is in "
            "evaluation mode. Look for dropout that ignores self.training, or for batch norm "
            "without running statistics."
        )


def _takes_channels_last(model: PenultimateFeatures, images: Tensor, features: Tensor) -> bool:
    """Return whether the network gives the same features in the faster memory format."""
    try:
        other = model(images.contiguous(memory_format=torch.channels_last)).features
    except RuntimeError:  # from `view`
        return False
    return bool(rows_are_close(other, features))


@contextmanager
def _explain_failure(name: str, side: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a user's code may raise anything
        raise InputError(
            f"{name} fails on the CPU on images of shape (batch, 3, {side}, {side}): "
            f"{type(error).__name__}: {summarize_error(error)}. Set its input size with "
            f"{spell_option('image_size')}."
        ) from error
