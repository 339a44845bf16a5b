"""A user's network: build it, load its checkpoint, and find the layer that gives its logits."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from nusa.preprocessing import hf_models
from nusa.preprocessing.checkpoints import load_weights, read_state_dict, without_prefix
from nusa.preprocessing.embedder import summarize_error
from nusa.preprocessing.network_files import build_from_file
from nusa.preprocessing.timm_models import TIMM_PREFIX, import_timm
from nusa.support.errors import InputError, did_you_mean, spell_option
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
TOLERANCE = 1e-3  # for rounding in float32, as a share of a sample's largest value


class FeaturesAndLogits(NamedTuple):
    """What one pass through a network gives."""

    features: Tensor  # (batch, features)
    output: Any  # as the network returns it


class PenultimateFeatures(nn.Module):
    """Wraps a network, and also returns the input of the linear layer that gives its logits.

    Without `last_layer_name`, the network is an encoder from transformers, and has no logits.
    """

    def __init__(self, net: nn.Module, last_layer_name: str | None) -> None:
        super().__init__()
        self.net = net  # stored weights have this name
        self.last_layer_name = last_layer_name

    @property
    def last_layer(self) -> Any:
        """The `nn.Linear` that gives the logits, or None."""
        if self.last_layer_name is None:
            return None
        return self.net.get_submodule(self.last_layer_name)

    def forward(self, images: Tensor) -> FeaturesAndLogits:
        """Return the features of normalised images, with the network's own output."""
        if self.last_layer_name is None:
            output = self.net(images)
            return FeaturesAndLogits(features=hf_models.pooled_output(output), output=output)
        with _record_inputs({self.last_layer_name: self.last_layer}) as inputs:
            output = self.net(images)
        features = inputs[self.last_layer_name].reshape(images.shape[0], -1)
        return FeaturesAndLogits(features=features, output=output)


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
        last_layer_name = None if class_names == [] else _find_last_layer(net, probe, name)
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


def linear_layers(net: nn.Module) -> dict[str, nn.Linear]:
    """Return the network's linear layers by name, in the order of their definition."""
    return {name: each for name, each in net.named_modules() if isinstance(each, nn.Linear)}


def gives_logits(layer: nn.Linear, features: Tensor, output: Any) -> Tensor:
    """Return whether `layer`'s weight and bias turn the features into the network's output."""
    ours = functional.linear(features, layer.weight, layer.bias)
    matches = torch.zeros((), dtype=torch.bool, device=ours.device)
    for theirs in _candidate_logits(output):
        if theirs.numel() == ours.numel():
            matches = matches | _are_close(ours, theirs.reshape(ours.shape))
    return matches


def not_own_logits(name: str) -> InputError:
    """Return the refusal of a network whose logits its last linear layer does not give."""
    return InputError(
        f"The output of {name} is not that of one nn.Linear on a vector of features, so the logits "
        "that nusa would score are not the network's own. That is so with two heads, as in a "
        "distilled DeiT, with a cosine or convolutional classifier, and with a softmax or a "
        "temperature after the last layer. Build it so that it ends in an nn.Linear, and pass "
        f"{spell_option('backbone', 'FILE.py:NAME')}."
    )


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


def _find_last_layer(net: nn.Module, images: Tensor, name: str) -> str:
    """Return the name of the linear layer whose output the network returns."""
    layers = linear_layers(net)
    with _record_inputs(layers) as inputs:
        output = net(images)
    found = [
        key
        for key, features in inputs.items()
        if features.numel() == len(images) * layers[key].in_features
        and gives_logits(layers[key], features.reshape(len(images), -1), output)
    ]
    if not found:
        raise not_own_logits(name)
    if len(found) > 1:
        raise InputError(
            f"{name} returns the outputs of both {found[0]} and {found[1]}. Make it return only "
            "the logits."
        )
    return found[0]


def _check_images_are_independent(
    model: PenultimateFeatures, images: Tensor, features: Tensor, name: str
) -> None:
    if not _are_close(model(images[:1]).features, features[:1]):
        raise InputError(
            f"{name} gives an image other features alone than in a batch, although it is in "
            "evaluation mode. Look for dropout that ignores self.training, or for batch norm "
            "without running statistics."
        )


def _takes_channels_last(model: PenultimateFeatures, images: Tensor, features: Tensor) -> bool:
    """Return whether the network gives the same features in the faster memory layout."""
    try:
        other = model(images.contiguous(memory_format=torch.channels_last)).features
    except RuntimeError:  # from `view`
        return False
    return bool(_are_close(other, features))


def _are_close(ours: Tensor, theirs: Tensor) -> Tensor:
    """Compare two matrices. Values that are not finite pass, since they have their own message."""
    largest = theirs.abs().amax(dim=1, keepdim=True)
    return ~((ours - theirs).abs() > TOLERANCE * largest).any()


def _candidate_logits(output: Any) -> list[Tensor]:
    """Return the tensors in a network's output that may be its logits."""
    if isinstance(output, Mapping):
        output = [output["logits"]] if "logits" in output else list(output.values())
    output = getattr(output, "logits", output)
    parts = output if isinstance(output, tuple | list) else [output]
    return [part for part in parts if isinstance(part, Tensor)]


@contextmanager
def _record_inputs(layers: Mapping[str, nn.Module]) -> Iterator[dict[str, Tensor]]:
    """Yield a dict that collects the last input of each layer while the network runs."""
    inputs: dict[str, Tensor] = {}

    def record(name: str, _layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs[name] = arguments[0]

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        yield inputs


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
