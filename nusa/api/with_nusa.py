"""The NuSA loss term and outlier score for any torch model."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from nusa.classifiers.projection import null_space_dimension, row_space_ratio
from nusa.support.errors import InputError


class WithNuSA(nn.Module):
    """Add null space analysis (NuSA) to a torch model.

    A linear layer with fewer outputs than inputs has a null space: directions of its input that
    do not change its output. NuSA trains a model to keep known samples out of these null spaces,
    and takes a sample that lies largely in them for an outlier.

    1. On each call, the wrapper runs the model and computes the ratio ‖P(W) x‖ / ‖x‖ at each
       `nn.Linear` with a null space. Here x is the layer's input, and P(W) projects onto the row
       space of its weight (Eq. 4).
    2. `forward` returns the model's output and a loss term that rewards ratios near 1 (Eq. 7).
       Add it to your training loss. Its gradient also reaches all earlier layers.
    3. `outlier_score` returns the sum of 1 − ratio over those layers.

    The input of each such layer must have the batch as its first axis. The ratio is averaged
    over any axes between the first and the last, such as tokens.

    Parameters
    ----------
    model : torch.nn.Module
        Any model that calls at least one `nn.Linear` with fewer outputs than inputs. It is not
        copied, so training the wrapper trains the model.
    strength : float, default=0.1
        The weight λ of the loss term.

    Attributes
    ----------
    model : torch.nn.Module
        The wrapped model.
    strength : float
        The weight of the loss term. It may be changed during training.

    See Also
    --------
    row_space_ratio : The ratio for a single layer.
    NuSAClassifier : The paper's network as a scikit-learn classifier.

    References
    ----------
    Cook, Zare and Gader, "Outlier Detection through Null Space Analysis of Neural Networks",
    2020, arXiv:2007.01263.

    Examples
    --------
    >>> import torch
    >>> from torch import nn
    >>> from nusa import WithNuSA
    >>> net = WithNuSA(nn.Sequential(nn.Linear(20, 8), nn.Sigmoid(), nn.Linear(8, 3)))
    >>> x = torch.randn(16, 20)
    >>> y = torch.randint(3, (16,))
    >>> logits, nusa_term = net(x)
    >>> loss = nn.functional.cross_entropy(logits, y) + nusa_term
    >>> loss.backward()
    >>> net.outlier_score(x).shape
    torch.Size([16])
    """

    def __init__(self, model: nn.Module, strength: float = 0.1) -> None:
        super().__init__()
        self.model = model
        self.strength = strength

    def forward(self, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
        """Run the model, and return its output with the NuSA loss term.

        Parameters
        ----------
        *args, **kwargs
            The model's inputs, which are passed on unchanged.

        Returns
        -------
        output : Any
            What the model returns.
        nusa_term : torch.Tensor of shape ()
            −λ times the sum of the layers' ratios, averaged over the batch (Eq. 7).

        Raises
        ------
        InputError
            If the model calls no `nn.Linear` with fewer outputs than inputs.
        """
        output, ratios = self._run_with_ratios(*args, **kwargs)
        return output, -self.strength * ratios.sum(dim=0).mean()

    @torch.no_grad()
    def outlier_score(self, *args: Any, **kwargs: Any) -> Tensor:
        """Return the NuSA score of each sample. A higher score is more outlying.

        The model runs in evaluation mode and without gradients. Its mode is then restored.

        Parameters
        ----------
        *args, **kwargs
            The model's inputs, which are passed on unchanged.

        Returns
        -------
        torch.Tensor of shape (n_samples,)
            The sum of 1 − ratio over the layers: from 0 to the number of layers with a null space.

        Raises
        ------
        InputError
            If the model calls no `nn.Linear` with fewer outputs than inputs.
        """
        was_training = {module: module.training for module in self.modules()}
        self.eval()
        try:
            _, ratios = self._run_with_ratios(*args, **kwargs)
        finally:
            for module, training in was_training.items():
                module.training = training
        return (1 - ratios).sum(dim=0)

    def _run_with_ratios(self, *args: Any, **kwargs: Any) -> tuple[Any, Tensor]:
        """Return the model's output, and the ratios of shape (layers, samples)."""
        ratios = []

        def record_ratio(layer: nn.Linear, inputs: tuple[Tensor, ...], _output: Tensor) -> None:
            # Checked at each call, since a lazy layer has no shape before its first one.
            if null_space_dimension(*layer.weight.shape):
                ratios.append(_ratio_per_sample(layer.weight, inputs[0]))

        with ExitStack() as hooks:
            for module in self.model.modules():
                if isinstance(module, nn.Linear):
                    hooks.enter_context(module.register_forward_hook(record_ratio))
            output = self.model(*args, **kwargs)
        if not ratios:
            raise InputError(
                "The model called no nn.Linear layer with a null space. "
                "NuSA needs one with fewer outputs than inputs."
            )
        return output, torch.stack(ratios)


def _ratio_per_sample(weight: Tensor, x: Tensor) -> Tensor:
    # The QR decomposition is not implemented for 16-bit types.
    dtype = torch.promote_types(weight.dtype, torch.float32)
    with torch.autocast(x.device.type, enabled=False):
        ratio = row_space_ratio(weight.to(dtype), x.to(dtype))
    return ratio.reshape(len(x), -1).mean(dim=1)
