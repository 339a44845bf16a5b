"""Find the linear layer that gives a user's network its logits, and read that layer's input."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from nusa.preprocessing import hf_models
from nusa.support.errors import InputError, spell_option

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


def find_last_layer(net: nn.Module, images: Tensor, name: str) -> str:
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


def linear_layers(net: nn.Module) -> dict[str, nn.Linear]:
    """Return the network's linear layers by name, in the order of their definition."""
    return {name: each for name, each in net.named_modules() if isinstance(each, nn.Linear)}


def gives_logits(layer: nn.Linear, features: Tensor, output: Any) -> Tensor:
    """Return whether `layer`'s weight and bias turn the features into the network's output."""
    ours = functional.linear(features, layer.weight, layer.bias)
    matches = torch.zeros((), dtype=torch.bool, device=ours.device)
    for theirs in _candidate_logits(output):
        if theirs.numel() == ours.numel():
            matches = matches | rows_are_close(ours, theirs.reshape(ours.shape))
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


def rows_are_close(ours: Tensor, theirs: Tensor) -> Tensor:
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
