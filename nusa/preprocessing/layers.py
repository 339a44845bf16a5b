"""Read the pooled outputs of a network's inner layers, and find its early layers."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nusa.support.errors import InputError, did_you_mean, spell_option

EARLY_SHARE = 2 / 3  # of the blocks
MAX_EARLY_COLUMNS = 2048  # beyond this, only some of the early blocks are kept
MIN_BLOCKS = 3  # with fewer, each convolution counts as a block
MIN_WEIGHT_LAYERS = 2  # of a block
MIN_BLOCKS_IN_STAGE = 2

VECTOR_NDIM = 2  # (batch, channels)
TOKENS_NDIM = 3  # (batch, tokens, channels)
MAP_NDIM = 4  # (batch, channels, height, width), or with the channels last

CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
Outputs = dict[str, list[Tensor | None]]  # of each call of each layer, in the order of the calls


def pool(output: Any) -> Tensor | None:
    """Return a layer's output averaged over positions, or None if it has no such form."""
    if isinstance(output, tuple | list) and output:
        output = output[0]
    if not isinstance(output, Tensor) or not output.is_floating_point():
        return None
    if output.ndim == VECTOR_NDIM:
        return output.clone()  # the next layer may change it in place
    if output.ndim == TOKENS_NDIM:
        return output.mean(dim=1)
    if output.ndim != MAP_NDIM:
        return None
    # Images are square, which tells the two positional axes from the channels.
    has_channels_last = output.shape[1] == output.shape[2] != output.shape[3]
    return output.mean(dim=(1, 2) if has_channels_last else (2, 3))


@contextmanager
def record_pooled(net: nn.Module, names: Iterable[str]) -> Iterator[Outputs]:
    """Yield a dict that collects the pooled outputs of these submodules while the network runs."""
    outputs: Outputs = {}

    def record(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        outputs.setdefault(name, []).append(pool(output))

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(
                net.get_submodule(name).register_forward_hook(partial(record, name))
            )
        yield outputs


def named_layers(net: nn.Module, names: Sequence[str], run: Callable[[], Tensor]) -> dict[str, int]:
    """Return the width of each layer that the user named, in the network's order.

    `run` passes a batch of images through the network, and returns its features.
    """
    modules = [name for name, _ in net.named_modules() if name]
    for name in names:
        if name not in modules:
            raise InputError(
                f"{spell_option('layers')}: the network has no module '{name}'. "
                f"{did_you_mean(name, modules)}"
            )
    widths = _widths(net, set(names), run)
    if unusable := [name for name in names if name not in widths]:
        raise InputError(
            f"{spell_option('layers')}: the module '{unusable[0]}' must run exactly once, and give "
            "a feature map, tokens or a vector for each image. Name the block around it."
        )
    return widths


def early_layers(net: nn.Module, run: Callable[[], Tensor]) -> dict[str, int]:
    """Return the width of each of the first two thirds of the network's blocks.

    If those are too wide together, evenly spaced ones are kept. `run` is as in `named_layers`.
    """
    widths = _widths(net, _find_blocks(net), run)
    if len(widths) < MIN_BLOCKS:
        convolutions = [name for name, each in net.named_modules() if isinstance(each, nn.Conv2d)]
        widths = _widths(net, convolutions, run) or widths
    early = list(widths)[: int(EARLY_SHARE * len(widths))]
    for n_kept in range(len(early), 0, -1):
        ends_of_equal_parts = np.arange(1, n_kept + 1) * len(early) // n_kept - 1
        kept = {early[i]: widths[early[i]] for i in ends_of_equal_parts}
        if sum(kept.values()) <= MAX_EARLY_COLUMNS:
            return kept
    return {}


def _widths(net: nn.Module, names: Iterable[str], run: Callable[[], Tensor]) -> dict[str, int]:
    """Return the width of each of these layers that runs once and can be pooled."""
    with torch.no_grad(), record_pooled(net, names) as outputs:
        n_images = len(run())
    return {
        name: first.shape[1]
        for name, (first, *later) in outputs.items()
        if first is not None and len(first) == n_images and not later
    }


def _find_blocks(module: nn.Module, prefix: str = "") -> list[str]:
    """Return the names of the outermost list items that have several layers but no list of blocks.

    Those are the residual blocks of a ResNet, and the attention blocks of a transformer.
    """
    is_list = isinstance(module, CONTAINERS) or _repeats_a_block(module)
    blocks = []
    for name, child in module.named_children():
        is_stage = any(map(_repeats_a_block, child.modules()))
        if is_list and _may_be_block(child) and not is_stage:
            blocks.append(prefix + name)
        else:
            blocks += _find_blocks(child, f"{prefix}{name}.")
    return blocks


def _may_be_block(module: nn.Module) -> bool:
    n_weight_layers = sum(parameter.ndim > 1 for parameter in module.parameters())
    return n_weight_layers >= MIN_WEIGHT_LAYERS and not isinstance(module, CONTAINERS)


def _repeats_a_block(module: nn.Module) -> bool:
    """Return whether the module has several blocks of one class, in a list or numbered by name."""
    counts = Counter(
        type(child)
        for name, child in module.named_children()
        if _may_be_block(child) and (isinstance(module, CONTAINERS) or any(map(str.isdigit, name)))
    )
    return max(counts.values(), default=0) >= MIN_BLOCKS_IN_STAGE
