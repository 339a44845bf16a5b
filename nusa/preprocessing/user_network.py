"""A user's classifier: a torchvision or timm architecture with their checkpoint."""

import pickle
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from nusa.preprocessing.timm_models import TIMM_PREFIX, import_timm
from nusa.support.errors import InputError, did_you_mean, format_names, spell_option

TORCHVISION_PREFIX = "torchvision:"
IMAGENET_PREPROCESSING = {
    "side": 224,
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "interpolation": "bilinear",
}

STATE_DICT_KEYS = ("state_dict", "model_state_dict", "model", "net")  # as training scripts save it
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile, Lightning
WRAPPER_PASSES = 2  # wrappers may be nested in another order than that above
MAX_KEYS_LISTED = 3

# Harmless values that training scripts also save: their flags, and metrics as NumPy scalars.
SAFE_GLOBALS: list[Any] = [
    Namespace,
    np.float64().__reduce__()[0],  # the function that unpickles any NumPy scalar
    np.dtype,
    *(type(np.dtype(name)) for name in ("float32", "float64", "int64")),
]


class PenultimateFeatures(nn.Module):
    """Wraps a classifier, and returns the input of its last linear layer in place of the logits."""

    def __init__(self, name: str, n_classes: int, image_size: int | None) -> None:
        super().__init__()
        self.net = _build_classifier(name, n_classes, image_size)  # stored weights have this name
        layers = [module for module in self.net.modules() if isinstance(module, nn.Linear)]
        if not layers or layers[-1].out_features != n_classes:
            raise InputError(f"{name} is not supported: its logits do not come from an nn.Linear.")
        self._linear_layers = layers  # a plain list, so that `state_dict` has each weight once

    @property
    def last_layer(self) -> nn.Linear:
        """The layer that gives the logits."""
        return self._linear_layers[-1]

    def forward(self, images: Tensor) -> Tensor:
        """Return the features, of shape (batch, features)."""
        captured: list[Tensor] = []
        with self.last_layer.register_forward_pre_hook(lambda _, args: captured.append(args[0])):
            self.net(images)
        return captured[-1]


def load_user_network(
    name: str, checkpoint: Path, classes: Sequence[str], preprocessing: Mapping[str, Any]
) -> tuple[PenultimateFeatures, dict[str, Any]]:
    """Return the network with the checkpoint's weights, and its backbone header.

    Parameters
    ----------
    name : str
        The architecture, as `torchvision:NAME` or `timm:NAME`.
    checkpoint : Path
        A file with the network's `state_dict`.
    classes : sequence of str
        The class name for each logit.
    preprocessing : mapping
        Any of "side", "mean" and "std". The architecture's defaults fill in the rest.
    """
    weights = _read_state_dict(checkpoint)
    model = PenultimateFeatures(name, len(classes), image_size=preprocessing.get("side"))
    _check_weights_match(weights, model, name, checkpoint)
    model.net.load_state_dict(weights, strict=False)
    header = {
        "backbone": name,
        "classes": list(classes),
        "own": _default_preprocessing(model.net) | dict(preprocessing),
    }
    return model, header


def make_transform(preprocessing: Mapping[str, Any]) -> Callable[[Image.Image], Tensor]:
    """Return the function that resizes a whole image, without a crop, and normalises it."""
    from torchvision import transforms

    side = preprocessing["side"]
    interpolation = transforms.InterpolationMode(preprocessing["interpolation"])
    return transforms.Compose(
        [
            transforms.Resize([side, side], interpolation),
            transforms.ToTensor(),
            transforms.Normalize(preprocessing["mean"], preprocessing["std"]),
        ]
    )


def _default_preprocessing(net: nn.Module) -> dict[str, Any]:
    """Return timm's preprocessing for a timm network, and otherwise that of ImageNet."""
    config = getattr(net, "pretrained_cfg", None)
    if not config:
        return IMAGENET_PREPROCESSING
    return {
        "mean": config["mean"],
        "std": config["std"],
        "interpolation": config["interpolation"],
        "side": config["input_size"][-1],
    }


def _build_classifier(name: str, n_classes: int, image_size: int | None) -> nn.Module:
    if name.startswith(TORCHVISION_PREFIX):
        return _build_torchvision(name.removeprefix(TORCHVISION_PREFIX), n_classes, image_size)
    return _build_timm(name, n_classes, image_size)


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


def _build_timm(name: str, n_classes: int, image_size: int | None) -> nn.Module:
    timm = import_timm(name)
    model_name = name.removeprefix(TIMM_PREFIX)
    config = timm.get_pretrained_cfg(model_name)
    options = {}
    if image_size and config and config.fixed_input_size:
        options["img_size"] = image_size
    return timm.create_model(model_name, num_classes=n_classes, **options)


def _check_weights_match(
    weights: Mapping[str, Tensor], model: PenultimateFeatures, name: str, checkpoint: Path
) -> None:
    """Raise `InputError` unless the weights have the keys and shapes of the architecture."""
    shapes = {key: tuple(tensor.shape) for key, tensor in model.net.state_dict().items()}
    # Older checkpoints lack batch norm's `num_batches_tracked`, which inference does not use.
    if missing := [key for key in shapes if key not in weights and "num_batches" not in key]:
        keys = format_names(missing, MAX_KEYS_LISTED)
        raise InputError(f"{checkpoint} does not match {name}: it lacks {keys}.")
    if unexpected := [key for key in weights if key not in shapes]:
        keys = format_names(unexpected, MAX_KEYS_LISTED)
        raise InputError(f"{checkpoint} does not match {name}: it also has {keys}.")
    for key, tensor in weights.items():
        if tuple(tensor.shape) != shapes[key]:
            raise InputError(
                f"{checkpoint}: {key} has shape {tuple(tensor.shape)}, but {name} with "
                f"{model.last_layer.out_features} classes needs {shapes[key]}. List the "
                f"checkpoint's classes with {spell_option('known')}, and set a transformer's "
                f"input size with {spell_option('image_size')}. If you changed the architecture, "
                "write the feature file yourself."
            )


def _read_state_dict(path: Path) -> dict[str, Tensor]:
    """Return the weights in a checkpoint, under the names that the bare network gives them."""
    contents = _load_without_running_code(path)
    if isinstance(contents, Mapping):
        for key in STATE_DICT_KEYS:
            if isinstance(contents.get(key), Mapping):
                contents = contents[key]
                break
    if not _is_state_dict(contents):
        raise InputError(
            f"{path} holds no state_dict, at its top level or under any of the keys "
            f"{format_names(STATE_DICT_KEYS)}."
        )
    weights = dict(contents)
    for prefix in WRAPPER_PREFIXES * WRAPPER_PASSES:
        if all(key.startswith(prefix) for key in weights):
            weights = {key.removeprefix(prefix): tensor for key, tensor in weights.items()}
    return weights


def _is_state_dict(contents: object) -> bool:
    if not isinstance(contents, Mapping):
        return False
    return all(isinstance(value, Tensor) for value in contents.values())


def _load_without_running_code(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(SAFE_GLOBALS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than weights. Save only the network's "
            "state_dict(), with torch.save or as safetensors."
        ) from error
