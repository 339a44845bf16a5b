"""The layers in which `nusa-auto` looks for defects: the tokens and the colours of patches."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor, nn

# The names of the two layers. A row of either holds the patches of an image, line by line.
PATCHES = "defect_patches"
COLOURS = "defect_colours"
N_CHANNELS = 3
GRID = 16  # patches each way
N_PATCHES = GRID * GRID
BLOCK_DEPTHS = (1 / 3, 1 / 2, 2 / 3)  # as shares of all blocks: the 4th, 6th and 8th of 12


def middle_blocks(n_blocks: int) -> list[str]:
    """Return the names of the blocks whose tokens are read, as timm has them."""
    return [f"blocks.{max(round(depth * n_blocks), 1) - 1}" for depth in BLOCK_DEPTHS]


@contextmanager
def record_tokens(net: "nn.Module", blocks: Sequence[str]) -> Iterator[list["Tensor"]]:
    """Yield a list that collects the output of each of these blocks while the network runs."""
    outputs: list[Tensor] = []

    def record(_module: "nn.Module", _inputs: Any, output: "Tensor") -> None:
        outputs.append(output)

    with ExitStack() as hooks:
        for name in blocks:
            hooks.enter_context(net.get_submodule(name).register_forward_hook(record))
        yield outputs


def combine_tokens(outputs: Sequence["Tensor"]) -> "Tensor":
    """Return the sum of each patch's layer-normalized tokens, at unit length."""
    import torch
    from torch.nn import functional

    width = int(outputs[0].shape[-1])
    # The class token and any registers come first.
    normalized = [functional.layer_norm(output[:, -N_PATCHES:], [width]) for output in outputs]
    return functional.normalize(torch.stack(normalized).sum(dim=0), dim=2).flatten(1)


def mean_colours(pixels: "Tensor") -> "Tensor":
    """Return each patch's mean red, green and blue, from pixels with their channels last."""
    from torch.nn import functional

    patch_side = int(pixels.shape[1]) // GRID
    means = functional.avg_pool2d(pixels.permute(0, 3, 1, 2), patch_side)
    return means.permute(0, 2, 3, 1).flatten(1)
