"""The NuSA loss term and score for any torch model."""

from typing import Any

import torch
from torch import Tensor, nn

from nusa.classifiers.projection import null_space_dimension, row_space_ratio
from nusa.support.errors import InputError


class WithNuSA(nn.Module):
    """Wraps a model, and measures the input of each `nn.Linear` in it that has a null space.

    >>> net = WithNuSA(model)
    >>> logits, term = net(x)  # add `term` to the loss
    >>> scores = net.outlier_score(x)

    A layer's input must have the batch as its first axis; any middle axes are averaged.
    """

    def __init__(self, model: nn.Module, strength: float = 0.1) -> None:
        super().__init__()
        self.model, self.strength = model, strength

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
        """The model's output, and the term −λ Σ ratio of Eq. 7, averaged over the batch."""
        output, ratios = self._measure(*args, **kwargs)
        return output, -self.strength * ratios.sum(0).mean()

    @torch.no_grad()
    def outlier_score(self, *args: Any, **kwargs: Any) -> Tensor:
        """Layers − Σ ratio for each row, with the model in evaluation mode."""
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            return (1 - self._measure(*args, **kwargs)[1]).sum(0)
        finally:
            for module, mode in modes.items():
                module.training = mode

    def _measure(self, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
        """The output and the ratios (layers, batch)."""
        ratios = []

        def record(layer: nn.Linear, inputs: tuple[Tensor, ...], _output: Tensor) -> None:
            if null_space_dimension(*layer.weight.shape):
                x, dtype = inputs[0], torch.promote_types(layer.weight.dtype, torch.float32)
                with torch.autocast(x.device.type, enabled=False):  # QR has no 16-bit form
                    ratio = row_space_ratio(layer.weight.to(dtype), x.to(dtype))
                ratios.append(ratio.reshape(len(x), -1).mean(1))

        layers = [module for module in self.model.modules() if isinstance(module, nn.Linear)]
        hooks = [layer.register_forward_hook(record) for layer in layers]
        try:
            output = self.model(*args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()
        if not ratios:
            raise InputError(
                "The model ran no nn.Linear layer with a null space. "
                "NuSA needs one with fewer outputs than inputs."
            )
        return output, torch.stack(ratios)
