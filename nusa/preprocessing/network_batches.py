"""Run an image network on a stream of images, a batch at a time: in torch, or as an ONNX graph."""

from collections.abc import Generator, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nusa.preprocessing.architectures import Architecture, NetworkOutput
from nusa.preprocessing.network_graph import PIXELS
from nusa.preprocessing.onnx_graph import StoredGraph
from nusa.support.arrays import Array
from nusa.support.devices import float32_kernels, images_per_batch
from nusa.support.errors import InputError, spell_option

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

PIXELS_PER_GRAPH_BATCH = 2**17


class PreparedImage(NamedTuple):
    """An image that is ready for the network."""

    pixels: Array
    blank_or_noise: int
    problem: str


# Each batch of images, with its features and its layers in the type that they are stored in.
Batches = Generator[tuple[list[PreparedImage], list[Array]], None, None]


def run_graph(
    graph: StoredGraph, architecture: Architecture, images: Iterator[PreparedImage]
) -> Batches:
    """Yield each batch with the outputs of onnxruntime."""
    batch_size = max(PIXELS_PER_GRAPH_BATCH // architecture.side**2, 1)
    while batch := list(islice(images, batch_size)):
        outputs = graph.run({PIXELS: np.stack([image.pixels for image in batch])})
        yield batch, [matrix.astype(architecture.feature_dtype) for matrix in outputs]


def run_network(
    net: "nn.Module",
    architecture: Architecture,
    images: Iterator[PreparedImage],
    device: "torch.device",
    tf32: bool,
) -> Batches:
    """Yield each batch with the outputs of torch. A GPU computes them while the next is decoded."""
    import torch

    with float32_kernels(tf32):
        net = move_network(net, architecture, device)
        batch_size = images_per_batch(device, architecture.side)
        waiting = list(islice(images, batch_size))
        while waiting:
            batch = waiting[:batch_size]
            try:
                with torch.no_grad():
                    output = architecture.run_with_layers(net, stack_pixels(batch).to(device))
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise InputError(
                        f"{architecture.header['backbone']} does not fit into the free memory of "
                        f"{device}. Pass {spell_option('device', 'cpu')}."
                    ) from None
                batch_size = len(batch) // 2
                continue
            waiting = waiting[len(batch) :]
            waiting += islice(images, max(0, batch_size - len(waiting)))
            yield batch, _fetch(output, architecture)


def move_network(
    net: "nn.Module", architecture: Architecture, device: "torch.device | str"
) -> "nn.Module":
    """Return the network in evaluation mode, on the device and in its best memory format."""
    import torch

    net = net.to(device).eval()
    if architecture.takes_channels_last(torch.device(device).type):
        for module in net.modules():
            if isinstance(module, torch.nn.Conv2d):
                module.to(memory_format=torch.channels_last)
    return net


def stack_pixels(images: Sequence[PreparedImage]) -> "Tensor":
    """Return the pixels of some images as one tensor."""
    import torch

    return torch.from_numpy(np.stack([image.pixels for image in images]))


def _fetch(output: NetworkOutput, architecture: Architecture) -> list[Array]:
    """Return the output's matrices from the device, once checked."""
    import torch

    if not output.has_own_logits:
        from nusa.preprocessing.last_layer import not_own_logits

        raise not_own_logits(architecture.header["backbone"])
    dtype = getattr(torch, architecture.feature_dtype)
    return [matrix.to(dtype).cpu().numpy() for matrix in output.matrices]
