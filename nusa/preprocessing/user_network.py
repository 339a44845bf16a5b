"""A researcher's own classifier: a torchvision or timm architecture with their checkpoint."""

import pickle
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from nusa.support.errors import InputError, did_you_mean, format_names, spell_option
from nusa.support.optional import import_optional

FAMILIES = ("torchvision:", "timm:")
IMAGENET = {"side": 224, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
NESTING = ("state_dict", "model_state_dict", "model", "net")  # where training scripts put weights
WRAPPERS = ("module.", "_orig_mod.", "model.")  # of DataParallel, torch.compile and Lightning
# Plain values that training scripts save too: their flags, and an accuracy as a NumPy number.
BESIDE_WEIGHTS: list[Any] = [Namespace, np.float64().__reduce__()[0], np.dtype]
BESIDE_WEIGHTS += [type(np.dtype(name)) for name in ("float32", "float64", "int64")]


class Penultimate(nn.Module):
    """A classifier, of which we take what reaches its last linear layer."""

    def __init__(self, name: str, n_classes: int, side: int | None) -> None:
        super().__init__()
        self.net = _architecture(name, n_classes, side)
        layers = [m for m in self.net.modules() if isinstance(m, nn.Linear)]
        if not layers or layers[-1].out_features != n_classes:
            raise InputError(f"{name} does not end in a linear layer, which its logits need.")
        self.last = (layers[-1],)  # in a tuple, so that its weights are not listed twice

    def forward(self, images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        hook = self.last[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        try:
            self.net(images)
        finally:
            hook.remove()
        return seen[-1]


def load_own(
    name: str, checkpoint: Path, classes: Sequence[str], given: Mapping[str, Any]
) -> tuple[Penultimate, dict[str, Any]]:
    """The network, and its header. `given` is any of "side", "mean" and "std"."""
    weights, model = (
        _read_checkpoint(checkpoint),
        Penultimate(name, len(classes), given.get("side")),
    )
    shapes = {key: value.shape for key, value in model.net.state_dict().items()}
    if missing := [key for key in shapes if key not in weights and "num_batches" not in key]:
        raise InputError(f"{checkpoint} is not of {name}: it lacks {format_names(missing, 3)}.")
    if extra := [key for key in weights if key not in shapes]:
        raise InputError(f"{checkpoint} is not of {name}: it also has {format_names(extra, 3)}.")
    for key, value in weights.items():
        if value.shape != shapes[key]:
            raise InputError(
                f"{checkpoint}: {key} has shape {tuple(value.shape)}, and {name} for "
                f"{len(classes)} classes needs {tuple(shapes[key])}. {spell_option('known')} lists the "
                f"checkpoint's classes, and {spell_option('image_size')} sets a transformer's input. "
                "For an architecture that you changed, write the feature file yourself."
            )
    model.net.load_state_dict(weights, strict=False)
    usual: dict[str, Any] = IMAGENET | {"interpolation": "bilinear"}
    if config := getattr(model.net, "pretrained_cfg", None):
        usual = {key: config[key] for key in ("mean", "std", "interpolation")}
        usual["side"] = config["input_size"][-1]
    return model, {"backbone": name, "classes": list(classes), "own": usual | dict(given)}


def preprocessing(own: Mapping[str, Any]) -> Any:
    """From a PIL image, whole, to the network's input."""
    from torchvision import transforms

    resize = transforms.Resize(
        [own["side"]] * 2, transforms.InterpolationMode(own["interpolation"])
    )
    return transforms.Compose(
        [resize, transforms.ToTensor(), transforms.Normalize(own["mean"], own["std"])]
    )


def _architecture(name: str, n_classes: int, side: int | None) -> nn.Module:
    family, _, model = name.partition(":")
    if family == "torchvision":
        from torchvision import models

        if model not in (choices := models.list_models(models)):
            raise InputError(
                f"torchvision has no network '{model}'. {did_you_mean(model, choices)}"
            )
        sized = {"image_size": side} if side and model.startswith("vit_") else {}
        return models.get_model(model, num_classes=n_classes, **sized)
    timm = import_optional("timm", "pretrained", "A timm backbone")
    if ":" in model or not timm.is_model(model):
        raise InputError(f"timm has no network '{model}'. Try resnet18.")
    config = timm.get_pretrained_cfg(model)
    sized = {"img_size": side} if side and config and config.fixed_input_size else {}
    return timm.create_model(model, num_classes=n_classes, **sized)


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Tensors alone: nothing in the file is run."""
    try:
        if path.suffix == ".safetensors":
            held: Any = load_file(path)
        else:
            with torch.serialization.safe_globals(BESIDE_WEIGHTS):
                held = torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise InputError(
            f"{path} is damaged, or holds more than weights. Save the network's state_dict() "
            "alone, with torch.save or as safetensors."
        ) from error
    if isinstance(held, Mapping):
        held = next((held[key] for key in NESTING if isinstance(held.get(key), Mapping)), held)
    if not isinstance(held, Mapping) or not all(isinstance(v, Tensor) for v in held.values()):
        raise InputError(
            f"{path} holds no state_dict, at its top or under {format_names(NESTING)}."
        )
    for prefix in WRAPPERS * 2:
        if all(key.startswith(prefix) for key in held):
            held = {key.removeprefix(prefix): value for key, value in held.items()}
    return dict(held)
